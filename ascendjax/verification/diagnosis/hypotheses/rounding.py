"""Right products, rounded in the wrong way or the wrong place."""

import ml_dtypes
import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.cube.mode import BFLOAT16, FLOAT16, FLOAT32, hf32_mode
from ascendjax.verification.diagnosis.probe import MARGIN_BITS, Cause, Probe, dot

_MOST_ROUNDINGS, _LONGEST_PERIOD = 1024, 128
_AGREEING = 0.75
"""The device's own order of addition within a step tips a few of its roundings."""


def truncation(probe: Probe) -> Cause | None:
    """Each output tells only a direction, which is one bit."""
    true = probe.products + probe.bias
    lost = np.abs(true) - np.abs(probe.actual)
    is_cut = (
        (true * probe.actual >= 0)
        & (lost > 0)
        & (lost < 2 * probe.half_step(probe.actual) + probe.allowed)
    )
    if is_cut.all() and len(lost) >= MARGIN_BITS:
        return probe.cause("truncation", "The results were rounded toward zero, not to nearest.")
    if probe.problem.dtype == np.float32:
        operands = (
            each.astype(np.float32).view(np.uint32) >> 12 << 12
            for each in (probe.raw_inputs, probe.raw_weights)
        )
        if (
            probe.first_fitting([dot(*(bits.view(np.float32).astype(float) for bits in operands))])
            == 0
        ):
            return probe.cause("truncation", "The operands were cut to HF32, toward zero.")
    return None


def precision_mode(probe: Probe) -> Cause | None:
    if probe.problem.dtype != np.float32:
        return None
    modes = {
        "float32": FLOAT32,
        "HF32": hf32_mode(11),
        "HF32 with the 950's 10 bits": hf32_mode(10),
    }
    modes |= {"float16": FLOAT16, "bfloat16": BFLOAT16}
    sums = []
    for mode in modes.values():
        inputs, weights, bias = (
            mode.round_operand(each.astype(np.float32)).astype(float)
            for each in (probe.raw_inputs, probe.raw_weights, probe.bias)
        )
        sums += [dot(inputs, weights), dot(inputs, weights) + bias - probe.bias]
    if (found := probe.first_fitting(sums)) is None:
        return None
    used, wanted = (
        list(modes)[found // 2],
        next(k for k, v in modes.items() if v.reads_operands_like(probe.mode)),
    )
    return probe.cause("precision_mode", f"The cube ran in {used}, not {wanted}.", mode=used)


def narrow_accumulator(probe: Probe) -> Cause | None:
    steps, own = probe.step_sums.shape[1], probe.reference.dtype
    sizes = np.abs(probe.step_sums).sum(axis=1) + np.abs(probe.bias)
    if len(probe.points) < MARGIN_BITS or (np.abs(probe.residual) > steps * 2.0**-7 * sizes).any():
        return None
    types = [own] if own.itemsize == 2 else [FLOAT16.dtype, BFLOAT16.dtype]
    types += [FLOAT16.dtype] * (own == BFLOAT16.dtype)
    unit = steps // probe.problem.weight_shape[2] // (probe.lanes.shape[1] // probe.mode.c0)
    periods = {*range(1, min(steps, _LONGEST_PERIOD) + 1), *range(unit, steps + 1, unit)}
    shares = {
        (period, dtype): _share_reproduced(probe, period, dtype)
        for period in sorted(periods)
        for dtype in types
        if ceil_div(steps, period) <= _MOST_ROUNDINGS
    }
    period, dtype = max(shares, key=shares.__getitem__)
    # With few outputs, one of so many tries would fit most of them by chance.
    if shares[period, dtype] >= (_AGREEING if len(probe.points) >= 3 * MARGIN_BITS else 0.95):
        every = period * probe.mode.c0
        text = f"Partial sums were rounded to {dtype}, after every {every} of K."
        return probe.cause("narrow_accumulator", text, every - 1, dtype=dtype.name, every=every)
    for dtype in types if own == np.float32 else ():
        is_near = np.abs(probe.residual) <= steps * float(ml_dtypes.finfo(dtype).eps) * sizes
        if (probe.actual.astype(dtype) == probe.actual).all() and is_near.all():
            return probe.cause(
                "narrow_accumulator", f"The sums were rounded to {dtype}.", dtype=dtype.name
            )
    return None


def _share_reproduced(probe: Probe, period: int, dtype: np.dtype) -> float:
    """By the best of five ways. The bias comes first or last, and parts, totals or both round."""

    def rounded(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).astype(dtype).astype(np.float32)

    parts = np.add.reduceat(probe.step_sums, np.arange(0, probe.step_sums.shape[1], period), 1).T
    first, last = np.array([[1], [0]]) * probe.bias, np.array([[0], [1]]) * probe.bias
    totals = np.stack([first, rounded(first)])
    for pair in np.stack([parts, rounded(parts)], axis=1)[:, :, None]:
        totals = rounded(totals + pair)
    sums = np.concatenate([*(totals + last), [rounded(parts).sum(axis=0) + probe.bias]])
    return float((np.abs(sums - probe.actual) <= probe.tolerance).mean(axis=1).max())
