"""Faults that a golden alone can show, from what became of the wrong values."""

import ml_dtypes
import numpy as np

from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import is_float
from ascendjax.verification.bound import ranks
from ascendjax.verification.diagnosis.causes import Causes
from ascendjax.verification.diagnosis.errors import ErrorMap
from ascendjax.verification.diagnosis.places import is_no_chance


def saturation(errors: ErrorMap) -> Causes:
    dtype, sample = errors.actual.dtype, errors.sample
    if not (is_float(dtype) or dtype.kind in "iu"):
        return
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    golden, actual = np.asarray(sample.expected.values).astype(float), sample.actual.astype(float)
    is_high, is_low = golden >= float(limits.max), golden <= float(limits.min)
    at_limit = is_high | is_low | np.isnan(golden)
    # Zero is the lower limit of unsigned types, but mostly it is just zero.
    is_extreme = is_high | (is_low & (dtype.kind != "u"))
    if not at_limit[sample.wrong].all() or not is_extreme[sample.wrong].any():
        return
    golden, actual = golden[sample.wrong], actual[sample.wrong]
    if not is_float(dtype):
        if is_no_chance(at_limit.mean(), errors.count):
            yield (
                "saturation",
                "Every wrong value should be at the type's limit: the device did not clamp.",
            )
    elif np.array_equal(actual, np.nan_to_num(golden).clip(float(limits.min), float(limits.max))):
        yield "saturation", "The device clamped to the finite limits, where the golden overflows."
    elif np.array_equal(actual, golden * np.inf):
        yield (
            "saturation",
            "The device overflowed, where the golden is clamped to the finite limits.",
        )


def rounding_mode(errors: ErrorMap) -> Causes:
    """Every wrong value is the golden's neighbour, on a side that follows a rule."""
    dtype, sample = errors.actual.dtype, errors.sample
    if not (is_float(dtype) or dtype.kind in "iu"):
        return
    values = sample.actual, narrowed(np.asarray(sample.expected.values), dtype)
    actual, golden = (
        (ranks(v) if is_float(dtype) else v)[sample.wrong].astype(np.int64) for v in values
    )
    # Rounding leaves some values as they are, and an offset would not.
    within = np.prod([last - first + 1 for first, last in errors.extents()])
    if (np.abs(actual - golden) != 1).any() or errors.count > 0.9 * within:
        return
    is_away = np.abs(actual) > np.abs(golden)
    patterns = {
        "ties away from zero, where the golden rounds them to even": (
            is_away & (golden % 2 == 0),
            0.25,
        ),
        "ties to even, where the golden rounds them away from zero": (
            ~is_away & (actual % 2 == 0),
            0.25,
        ),
        "toward zero": (~is_away, 0.5),
        "away from zero": (is_away, 0.5),
        "up": (actual > golden, 0.5),
        "down": (actual < golden, 0.5),
        "to odd": (actual % 2 == 1, 0.5),
    }
    for text, (holds, chance) in patterns.items():
        if holds.all() and is_no_chance(chance, errors.count):
            yield "rounding_mode", f"Every wrong value is one step off: the device rounds {text}."
            return
