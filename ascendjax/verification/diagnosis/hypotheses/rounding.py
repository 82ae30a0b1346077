"""Right products that were rounded in the wrong way, or in the wrong place."""

import itertools

import ml_dtypes
import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import get_soc
from ascendjax.cube.mode import BFLOAT16, FLOAT16, FLOAT32, hf32_mode
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import MARGIN_BITS, Probe, sum_products

_HF32_BITS = get_soc("A2").product.hf32_mantissa_bits
_HF32_BITS_OF_950 = get_soc("950").product.hf32_mantissa_bits

_MODES_FOR_FLOAT32 = {
    "float32": FLOAT32,
    "HF32": hf32_mode(_HF32_BITS),
    f"HF32 with the 950's {_HF32_BITS_OF_950} bits": hf32_mode(_HF32_BITS_OF_950),
    "float16": FLOAT16,
    "bfloat16": BFLOAT16,
}
"""These are the modes in which a kernel might multiply float32 operands, under their names."""

_MOST_ROUNDINGS = 1024
_LONGEST_PERIOD = 128
"""Every period of up to this many blocks is tried. Longer ones must be whole kernel planes."""


def results_truncated(probe: Probe) -> Cause | None:
    """Test whether each sum was rounded toward zero, to the result's type."""
    true = probe.sums + probe.bias
    lost = np.abs(true) - np.abs(probe.actual)
    one_step = 2 * probe.half_step(probe.actual)
    has_same_sign = true * probe.actual >= 0
    is_truncated = has_same_sign & (lost > 0) & (lost < one_step + probe.addition_error)
    # Each output tells only a direction, which is one bit of evidence.
    if is_truncated.all() and len(lost) >= MARGIN_BITS:
        return probe.cause("truncation", "The results were rounded toward zero, not to nearest.")
    return None


def operands_truncated(probe: Probe) -> Cause | None:
    """Test whether float32 operands were rounded toward zero, to HF32."""
    if probe.problem.dtype != np.float32:
        return None
    dropped_bits = np.finfo(np.float32).nmant - (probe.mode.hf32_mantissa_bits or _HF32_BITS)

    def truncated(factors: np.ndarray) -> np.ndarray:
        bits = factors.astype(np.float32).view(np.uint32)
        kept = (bits >> dropped_bits) << dropped_bits
        return kept.view(np.float32).astype(float)

    sums = sum_products(truncated(probe.raw_inputs), truncated(probe.raw_weights))
    if probe.is_reproduced_by(sums):
        return probe.cause("truncation", "The operands were cut to HF32, toward zero.")
    return None


def precision_mode(probe: Probe) -> Cause | None:
    """Test whether the cube multiplied float32 operands in another mode than the layer's."""
    if probe.problem.dtype != np.float32:
        return None
    names = []
    candidates = []
    for name, mode in _MODES_FOR_FLOAT32.items():
        inputs, weights, bias = (
            mode.round_operand(values.astype(np.float32)).astype(float)
            for values in (probe.raw_inputs, probe.raw_weights, probe.bias)
        )
        # The bias may have been rounded with the operands, or not.
        sums = sum_products(inputs, weights)
        candidates += [sums, sums + bias - probe.bias]
        names += [name, name]

    found = probe.best_sums(candidates)
    if found is None:
        return None
    wanted = next(
        name for name, mode in _MODES_FOR_FLOAT32.items() if mode.reads_operands_like(probe.mode)
    )
    text = f"The cube ran in {names[found]}, not {wanted}."
    return probe.cause("precision_mode", text, {"mode": names[found]})


def narrow_accumulator(probe: Probe) -> Cause | None:
    """Test whether partial sums were rounded to 16 bits, at fixed intervals along K."""
    if probe.mode.adds_exactly or len(probe.points) < MARGIN_BITS:
        return None
    # Even a rounding to bfloat16 after every block could not lose more than this.
    if (np.abs(probe.residual) > _most_lost(probe, BFLOAT16.dtype)).any():
        return None

    result_dtype = probe.reference.dtype
    dtypes = [FLOAT16.dtype, BFLOAT16.dtype]
    if result_dtype == FLOAT16.dtype:
        dtypes = [FLOAT16.dtype]
    elif result_dtype == BFLOAT16.dtype:
        dtypes = [BFLOAT16.dtype, FLOAT16.dtype]
    shares = {
        (period, dtype): _share_reproduced(probe, period, dtype)
        for period, dtype in itertools.product(_periods(probe), dtypes)
    }
    period, dtype = max(shares, key=shares.__getitem__)

    # The device's own order of addition within a block tips a few of its roundings. But with few
    # outputs, one of so many tries would fit most of them by chance.
    least_share = 0.75 if len(probe.points) >= 3 * MARGIN_BITS else 0.95
    if shares[period, dtype] >= least_share:
        every = period * probe.mode.c0
        text = f"Partial sums were rounded to {dtype}, after every {every} of K."
        details = {"dtype": dtype.name, "every": every}
        return probe.cause("narrow_accumulator", text, details, k=every - 1)
    if result_dtype == np.float32:
        return _narrow_values(probe, dtypes)
    return None


def _narrow_values(probe: Probe, dtypes: list[np.dtype]) -> Cause | None:
    """Test whether float32 outputs are nearly right, and are all values of a narrower type."""
    for dtype in dtypes:
        is_near = np.abs(probe.residual) <= _most_lost(probe, dtype)
        is_narrow = probe.actual.astype(dtype) == probe.actual
        if is_near.all() and is_narrow.all():
            text = f"The sums were rounded to {dtype}."
            return probe.cause("narrow_accumulator", text, {"dtype": dtype.name})
    return None


def _most_lost(probe: Probe, dtype: np.dtype) -> np.ndarray:
    """Return how far each sum could move if it were rounded to `dtype` after every block."""
    sizes = np.abs(probe.block_sums).sum(axis=1) + np.abs(probe.bias)
    return probe.block_count * float(ml_dtypes.finfo(dtype).eps) * sizes


def _periods(probe: Probe) -> list[int]:
    """List the numbers of blocks after which a kernel might round its partial sum."""
    _, _, _, kh, kw = probe.problem.weight_shape
    block_count = probe.block_count
    short = range(1, min(block_count, _LONGEST_PERIOD) + 1)
    whole_planes = range(kh * kw, block_count + 1, kh * kw)
    periods = sorted({*short, *whole_planes})
    return [period for period in periods if ceil_div(block_count, period) <= _MOST_ROUNDINGS]


def _share_reproduced(probe: Probe, period: int, dtype: np.dtype) -> float:
    """Return the share of the outputs that a rounding after every `period` blocks reproduces.

    It is the best of five ways. In four, the running total is rounded, the parts are too or are
    not, and the bias comes first or last. In the fifth, only the parts are rounded.
    """

    def rounded(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).astype(dtype).astype(np.float32)

    part_starts = np.arange(0, probe.block_count, period)
    parts = np.add.reduceat(probe.block_sums, part_starts, axis=1).T
    rounded_parts = rounded(parts)

    # The four ways run side by side, along the axes (parts are rounded, bias is last, output).
    zeros = np.zeros_like(probe.bias)
    at_the_start = np.stack([probe.bias, zeros])
    at_the_end = np.stack([zeros, probe.bias])
    totals = np.stack([at_the_start, rounded(at_the_start)])
    for part in np.stack([parts, rounded_parts], axis=1):
        totals = rounded(totals + part[:, None])

    only_parts_rounded = rounded_parts.sum(axis=0) + probe.bias
    ways = np.vstack([*(totals + at_the_end), only_parts_rounded])
    is_reproduced = np.abs(ways - probe.actual) <= probe.tolerance
    return float(is_reproduced.mean(axis=1).max())
