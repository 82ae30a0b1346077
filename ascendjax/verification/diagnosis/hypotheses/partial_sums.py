"""Partial sums that were rounded to 16 bits: in the accumulator, or before an atomic add."""

import functools

import ml_dtypes
import numpy as np

from ascendjax.cube.mode import BFLOAT16, FLOAT16
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS
from ascendjax.verification.diagnosis.hypotheses.fitting import MARGIN_BITS, Fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.k_orders import KOrder, Split
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

_MOST_PARTS = 4096
_LONGEST_PERIOD = 128
"""Every period of up to this many blocks is tried. Longer ones must be round numbers."""
_SCREENING_OUTPUTS = 6
_FINALISTS = 8
_LEAST_SHARE = 0.75
"""The device's own order of addition within a part tips a few of its roundings."""


def narrow_accumulator(probe: Probe) -> Fault | None:
    """Test whether K was cut into parts, whose sums or running total were rounded to 16 bits."""
    is_wide = probe.reference.dtype == np.float32
    # A wide result matches closely or not at all. A narrow one gives about a bit of evidence.
    if probe.mode.adds_exactly or len(probe) < (FEWEST_ERRORS if is_wide else MARGIN_BITS):
        return None
    # With few outputs, one of so many tries would fit most of them by chance.
    least_share = _LEAST_SHARE if is_wide or len(probe) >= 3 * MARGIN_BITS else 0.95

    dtypes = [dtype for dtype in _likely_types(probe) if _could_lose_as_much(probe, dtype)]
    splits = _splits(probe) if dtypes else []
    for dtype in dtypes:
        screened = _shares_reproduced(probe.select(slice(-_SCREENING_OUTPUTS, None)), splits, dtype)
        ranking = np.argsort(-screened.max(axis=0), kind="stable")[:_FINALISTS]
        finalists = [splits[number] for number in sorted(ranking)]
        shares = _shares_reproduced(probe, finalists, dtype)
        way, number = np.unravel_index(shares.argmax(), shares.shape)
        if shares[way, number] >= least_share:
            return _described(probe, finalists[number], dtype, int(way))
    return None


def _likely_types(probe: Probe) -> list[np.dtype]:
    if probe.reference.dtype == FLOAT16.dtype:
        return [FLOAT16.dtype]
    if BFLOAT16.dtype in (probe.reference.dtype, probe.mode.operand_dtype):
        return [BFLOAT16.dtype, FLOAT16.dtype]
    return [FLOAT16.dtype, BFLOAT16.dtype]


def _could_lose_as_much(probe: Probe, dtype: np.dtype) -> bool:
    """Tell whether rounding to a type could have moved the sums so far.

    Errors of either sign grow as the root of their number. A sum of one sign may stall altogether.
    """
    roundings = min(probe.orders.cube.length / probe.orders.c0 + 1, _MOST_PARTS)
    eps = float(ml_dtypes.finfo(dtype).eps)
    by_chance = 2 * np.sqrt(roundings) * eps * probe.sum_sizes
    by_stalling = (roundings * eps > 0.1) * np.abs(probe.sums)
    return bool((np.abs(probe.residual) <= by_chance + by_stalling).all())


def _splits(probe: Probe) -> list[Split]:
    """List the ways in which a kernel might cut K, with the likeliest first."""
    orders = probe.orders
    cube = orders.cube
    short = orders.c0 * np.arange(1, _LONGEST_PERIOD + 1)
    powers_of_two = orders.c0 * 2 ** np.arange(20)
    multiples = np.outer([unit for unit in cube.units if unit > 1], np.arange(1, 33))
    periods = np.unique(np.concatenate([short, powers_of_two, multiples.ravel(), [cube.length]]))
    splits = _periodic(cube, periods.astype(int))
    # Steps may also start afresh in each plane.
    if orders.lanes is None and len(cube.units) > 2:
        for period in powers_of_two[powers_of_two < cube.units[-3]]:
            plane = cube.units[-3]
            starts = np.arange(0, cube.length, plane)[:, None] + np.arange(0, plane, period)
            splits.append(Split(cube, np.append(starts, cube.length)))
    for order in orders.likely:
        if order != cube:
            splits += _periodic(order, np.array([*order.units, *powers_of_two[:6]]))
        # Only a long K is shared out along its inner loops, or in turn.
        if order == cube or orders.lanes is None:
            splits += orders.even_splits(order)
    splits = [split for split in splits if len(split.edges) <= _MOST_PARTS]
    return splits + (orders.dealt_splits if orders.lanes is None else [])


def _periodic(order: KOrder, periods: np.ndarray) -> list[Split]:
    usable = periods[(periods <= order.length) & (order.length // periods < _MOST_PARTS)]
    return [Split(order, np.append(np.arange(0, order.length, p), order.length)) for p in usable]


def _rounded_sums(probe: Probe, splits: list[Split], dtype: np.dtype) -> np.ndarray:
    """Return the outputs as (way, split, output), for five ways to round the parts of each split.

    In the first, only the parts are rounded. In the others the running total is, the parts are too
    or are not, and the bias comes first or last.
    """

    def rounded(values: np.ndarray) -> np.ndarray:
        return values.astype(dtype).astype(np.float32)

    parts = [split.parts(probe.running_totals(split.order)).T for split in splits]
    # All splits run side by side. With the longest first, those that are left are the first few.
    lengths = np.array([len(each) for each in parts])
    longest_first = np.argsort(-lengths, kind="stable")
    joined = np.concatenate(parts).astype(np.float32)
    starts = lengths.cumsum() - lengths
    both = np.stack([joined, rounded(joined)])

    bias = np.broadcast_to(probe.bias.astype(np.float32), (len(splits), len(probe)))
    at_the_start = np.stack([bias, np.zeros_like(bias)])
    # The axes are (parts are rounded, bias is last, split, output).
    totals = np.stack([at_the_start, rounded(at_the_start)])
    for number in range(lengths.max()):
        left = longest_first[: np.count_nonzero(lengths > number)]
        totals[:, :, left] = rounded(totals[:, :, left] + both[:, None, starts[left] + number])
    totals += at_the_start[::-1]
    only_parts_rounded = np.add.reduceat(both[1].astype(float), starts) + bias
    return np.concatenate([only_parts_rounded[None], *totals])


def _shares_reproduced(probe: Probe, splits: list[Split], dtype: np.dtype) -> np.ndarray:
    """Return the share of the outputs that each way and split reproduces."""
    misses = np.abs(_rounded_sums(probe, splits, dtype) - probe.sums - probe.bias - probe.residual)
    tolerance = probe.tolerance
    if probe.reference.dtype == np.float32:
        # A long sum's tolerance is nearly as large as these errors, so chance would meet it.
        tolerance = np.minimum(tolerance, np.abs(probe.residual) / 64 + probe.rounding_error)
    return np.asarray((misses <= tolerance).mean(axis=-1))


def _described(probe: Probe, split: Split, dtype: np.dtype, way: int) -> Fault:
    first = range(*split.edges[:2].tolist())
    details: dict[str, object] = {"dtype": dtype.name}
    is_periodic = not (split.edges[:-1] % len(first)).any() and not split.cores
    if split.order == probe.orders.cube and is_periodic:
        details["every"] = len(first)
        how = f"after every {probe.orders.describe_step(len(first))}"
    else:
        details["parts"] = split.cores or len(split.edges) - 1
        how = f"in {details['parts']} parts. The first has {split.order.describe(first)}"
    text = f"Partial sums were rounded to {dtype}, {how}."
    k = first[-1] if split.order == probe.orders.cube else None

    def change(probe: Probe) -> np.ndarray:
        return _rounded_sums(probe, [split], dtype)[way, 0] - probe.sums - probe.bias

    cause = cause_at(probe, "narrow_accumulator", text, details, k)
    return Fault(cause, change, least_share=_LEAST_SHARE)


def narrow_values(probe: Probe) -> Fault | None:
    """Test whether float32 outputs are all values of a narrower type, which the true sums are not.

    Atomic adds in that type leave such values, in whatever order they came.
    """
    if probe.reference.dtype != np.float32 or len(probe) < FEWEST_ERRORS:
        return None
    for dtype in _likely_types(probe):
        is_narrow = probe.actual.astype(dtype) == probe.actual
        could_be = probe.expected.astype(dtype) == probe.expected
        is_near = np.abs(probe.residual) <= 16 * float(ml_dtypes.finfo(dtype).eps) * probe.sum_sizes
        if is_narrow.all() and is_near.all() and not could_be.any():
            text = f"The sums were rounded to {dtype}."
            cause = cause_at(probe, "narrow_accumulator", text, {"dtype": dtype.name})
            return Fault(cause, functools.partial(_to_narrow_values, dtype))
    return None


def _to_narrow_values(dtype: np.dtype, probe: Probe) -> np.ndarray:
    return np.asarray(probe.actual.astype(dtype).astype(float) - probe.expected)
