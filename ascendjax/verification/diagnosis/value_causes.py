"""Causes that show in what became of the wrong values.

Each function takes the errors and returns the causes that fit, which is mostly one or none. A guess
is tested on the sample, or a piece at a time until it fails, so a wrong one costs little.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ascendjax.core.bits import narrowed
from ascendjax.core.boxes import box_shape
from ascendjax.core.dtypes import is_coded, is_float
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from ascendjax.verification.bound import Bounds, ranks
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause, is_beyond_chance
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.driver import judge_at_once
from ascendjax.verification.measurement import bit_patterns

_QUICK_LOOK = 64
"""A layout is tried on this many errors before it is tried on the whole sample."""
_SCANNED_AT_ONCE = 2**20


class BiasFault(NamedTuple):
    """One way to add the bias the wrong number of times."""

    code: str
    text: str
    extra: int
    """The output is off by this many times the bias."""


BIAS_FAULTS = (
    BiasFault("bias_missing", "Every wrong value is right if the bias is missing.", -1),
    BiasFault("bias_doubled", "Every wrong value is right if the bias is added twice.", 1),
)


def holds_real_numbers(dtype: np.dtype) -> bool:
    """Tell whether a type is a float or an integer, and not a boolean, complex or a code."""
    return is_float(dtype) or (dtype.kind in "iu" and not is_coded(dtype))


def wrong_layout(errors: ErrorMap) -> list[Cause]:
    """Test whether the result is right when its bytes are read in another format."""
    sample = errors.sample
    first = sample.first_errors(_QUICK_LOOK)
    for name, reread in _rereadings(errors):
        _, is_still_wrong = judge_at_once(reread.take(first.points), first.expected)
        if is_still_wrong.mean() >= 0.5:
            continue
        outcome, _ = judge_at_once(reread.take(sample.points), sample.expected)
        if outcome.passed:
            text = f"The result is right if read with {name}: its layout is wrong."
            return [Cause("layout", text)]
    return []


def _rereadings(errors: ErrorMap) -> Iterator[tuple[str, TensorView]]:
    """Give the other ways to read a result's bytes, each with the words for how it differs."""
    actual = errors.actual
    if actual.storage is not None:
        for name, storage in actual.storage.lookalikes().items():
            if math.prod(storage.shape) == actual.stored.size:
                yield name, TensorView(actual.stored, storage)

    # A few errors, or a few values, could fall into place by accident.
    wrong_values = errors.sample.first_errors(_QUICK_LOOK).actual
    if len(np.unique(bit_patterns(wrong_values)[0])) < FEWEST_ERRORS:
        return
    if actual.stored.size != actual.size:
        return
    names = errors.axis_names
    # In a volume or a weight any two axes may be swapped, and elsewhere those of a matrix.
    axes = range(len(names)) if len(names) == 5 else range(len(names))[-2:]
    for first, second in itertools.combinations(axes, 2):
        sizes = list(errors.shape)
        sizes[first], sizes[second] = sizes[second], sizes[first]
        swapped = actual.stored.reshape(sizes).swapaxes(first, second)
        yield f"{names[first]} and {names[second]} transposed", TensorView(swapped)


def wrong_bias(errors: ErrorMap, reference: Reference) -> list[Cause]:
    """Test whether the bound accepts the wrong values if each channel's bias is off."""
    wrong = errors.sample.select(errors.sample.wrong)
    bounds = wrong.expected
    if errors.count < FEWEST_ERRORS or not isinstance(bounds, Bounds):
        return []
    bias = np.asarray(reference.start)
    channels = wrong.points[:, reference.contraction.column_dimension]
    found = []
    for fault in BIAS_FAULTS:
        sums = bounds.values + fault.extra * bias[channels]
        if bounds.would_accept(wrong.actual, sums).all():
            found.append(Cause(fault.code, fault.text))
    return found


def never_written(errors: ErrorMap) -> list[Cause]:
    """Test whether all wrong elements have one value, as memory that nothing wrote to would."""
    actual = errors.actual
    sample = errors.sample
    wrong_values = sample.actual[sample.wrong]
    fill = wrong_values[0]
    fill_bits = bit_patterns(wrong_values[:1])[0][0]

    def is_fill(values: np.ndarray) -> np.ndarray:
        # Bits are compared, so that NaN equals itself.
        return np.asarray(bit_patterns(values)[0] == fill_bits)

    if errors.count < min(FEWEST_ERRORS, errors.size) or not is_fill(wrong_values).all():
        return []
    for box, wrong in errors.pieces():
        if (wrong & ~is_fill(actual[box])).any():
            return []

    # The fill may happen to be right in places, so the elements that passed are looked at too.
    is_everywhere = errors.count == errors.size
    if not is_everywhere and is_fill(sample.actual).all():
        is_everywhere = all(is_fill(actual[box]).all() for box in actual.boxes(_SCANNED_AT_ONCE))
    # Overflow and NaN spread through sums, so a part full of them may well have been written.
    if not is_everywhere and not np.isfinite(fill):
        return []
    part = "The output" if is_everywhere else "Part of the output"
    return [Cause("never_written", f"{part} looks never written: every wrong value is {fill}.")]


def saturation(errors: ErrorMap) -> list[Cause]:
    """Test whether the errors lie just where the golden reaches the limits of the type."""
    dtype = errors.actual.dtype
    if not holds_real_numbers(dtype):
        return []
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    lowest = float(limits.min)
    highest = float(limits.max)

    sample = errors.sample
    golden = np.asarray(sample.expected.values).astype(float)
    is_high = golden >= highest
    is_low = golden <= lowest
    is_at_limit = is_high | is_low | np.isnan(golden)
    # Zero is the lower limit of unsigned types, but mostly it is just zero.
    is_extreme = is_high if dtype.kind == "u" else is_high | is_low
    if not is_at_limit[sample.wrong].all() or not is_extreme[sample.wrong].any():
        return []

    got = sample.actual[sample.wrong].astype(float)
    wanted = golden[sample.wrong]
    if not is_float(dtype):
        if not is_beyond_chance(is_at_limit.mean(), errors.count):
            return []
        text = "Every wrong value should be at the type's limit: the device did not clamp."
    elif np.array_equal(got, np.nan_to_num(wanted).clip(lowest, highest)):
        text = "The device clamped to the finite limits, where the golden overflows."
    elif np.array_equal(got, wanted * np.inf):
        text = "The device overflowed, where the golden is clamped to the finite limits."
    else:
        return []
    return [Cause("saturation", text)]


class _Rounding(NamedTuple):
    """One way to round, and how well it matches errors of one step."""

    text: str
    explains: np.ndarray
    """For each error, whether this rounding could have made it."""
    chance: float
    """The share of random errors of one step that it would explain."""


def rounding_mode(errors: ErrorMap) -> list[Cause]:
    """Test whether every wrong value is the golden's neighbour, on a side that follows a rule."""
    dtype = errors.actual.dtype
    if not holds_real_numbers(dtype):
        return []
    sample = errors.sample
    actual = _in_steps(sample.actual)[sample.wrong]
    golden = _in_steps(narrowed(np.asarray(sample.expected.values), dtype))[sample.wrong]
    if (np.abs(actual - golden) != 1).any():
        return []
    # Another rounding leaves some values as they are, and an offset of one would not.
    if errors.count > 0.9 * math.prod(box_shape(errors.bounding_box())):
        return []

    is_away = np.abs(actual) > np.abs(golden)
    is_from_even = is_away & (golden % 2 == 0)
    is_to_even = ~is_away & (actual % 2 == 0)
    roundings = (
        _Rounding("ties away from zero, where the golden rounds them to even", is_from_even, 0.25),
        _Rounding("ties to even, where the golden rounds them away from zero", is_to_even, 0.25),
        _Rounding("toward zero", ~is_away, 0.5),
        _Rounding("away from zero", is_away, 0.5),
        _Rounding("up", actual > golden, 0.5),
        _Rounding("down", actual < golden, 0.5),
        _Rounding("to odd", actual % 2 == 1, 0.5),
    )
    for rounding in roundings:
        if rounding.explains.all() and is_beyond_chance(rounding.chance, errors.count):
            text = f"Every wrong value is one step off: the device rounds {rounding.text}."
            return [Cause("rounding_mode", text)]
    return []


def _in_steps(values: np.ndarray) -> np.ndarray:
    """Count how many steps of its type each value lies from zero, with its sign."""
    steps = ranks(values) if is_float(values.dtype) else values
    return np.asarray(steps, np.int64)
