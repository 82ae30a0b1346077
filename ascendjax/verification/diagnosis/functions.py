"""Results that are a simple function of the right values: an activation, or a multiple."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause, is_beyond_chance
from ascendjax.verification.diagnosis.error_map import CANCELLATION_NOISE, ErrorMap, Sample
from ascendjax.verification.diagnosis.value_causes import holds_real_numbers

_FEWEST_NEIGHBOURS = 16
_LEAST_SPREAD = 4
"""A factor is told from an offset only if the errors vary by this many tolerances."""


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: x.clip(0, 6),
    "a leaky ReLU of slope 0.01": lambda x: np.maximum(x, 0.01 * x),
    "a leaky ReLU of slope 0.1": lambda x: np.maximum(x, 0.1 * x),
    "a leaky ReLU of slope 0.2": lambda x: np.maximum(x, 0.2 * x),
    "an absolute value": np.abs,
    "a sigmoid": _sigmoid,
    "tanh": np.tanh,
    "SiLU": lambda x: x * _sigmoid(x),
}


def noise_of(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return how far two correct results of a type may differ, at each of these values."""
    if not is_float(dtype):
        return np.full(values.shape, 0.5)
    sizes = np.abs(values)
    typical = sizes[np.isfinite(sizes)].sum() / sizes.size
    return 2 * float(ml_dtypes.finfo(dtype).eps) * sizes + CANCELLATION_NOISE * typical


def _finite_sample(errors: ErrorMap) -> Sample | None:
    """Return the sample in float64, or None if it has too few errors or one that is not finite."""
    if errors.count < FEWEST_ERRORS or not holds_real_numbers(errors.actual.dtype):
        return None
    sample = errors.sample._replace(actual=errors.sample.actual.astype(float))
    is_finite = np.isfinite(sample.actual) & np.isfinite(_golden(sample))
    # A factor above 1 may well make some results overflow.
    if np.count_nonzero(is_finite & sample.wrong) < max(sample.wrong.sum() / 2, FEWEST_ERRORS):
        return None
    return sample.select(is_finite)


def _golden(sample: Sample) -> np.ndarray:
    return np.asarray(sample.expected.values).astype(float)


def activation(errors: ErrorMap) -> list[Cause]:
    """Test whether an activation function gives the wrong values, and the right ones near them."""
    sample = _finite_sample(errors)
    if sample is None:
        return []
    golden = _golden(sample)
    noise = noise_of(golden, errors.actual.dtype)
    for name, function in _ACTIVATIONS.items():
        activated = function(golden)
        fits = np.abs(activated - sample.actual) <= noise
        # An error that the function does not make is merely small.
        acts = np.abs(activated - golden) > np.abs(activated - sample.actual)
        if not fits[sample.wrong].all() or acts[sample.wrong].mean() < 0.9:
            continue
        # Zeros for negative values alone are no accident, if there are positive ones among them.
        are_distinct = len(np.unique(sample.actual[sample.wrong])) >= FEWEST_ERRORS
        if fits.all() and (are_distinct or is_beyond_chance(sample.wrong.mean(), errors.count)):
            return [Cause("activation", f"The result went through {name}.", {"function": name})]
        next_to_an_error = fits[1:][sample.wrong[:-1] & ~sample.wrong[1:]]
        if len(next_to_an_error) >= _FEWEST_NEIGHBOURS and next_to_an_error.mean() > 0.85:
            text = f"A part of the result went through {name}."
            return [Cause("activation", text, {"function": name})]
    return []


def common_factor(actual: np.ndarray, right: np.ndarray, tolerance: np.ndarray) -> float | None:
    """Return a number by which `right` gives `actual`, unless there is none or an offset fits."""
    if len(actual) < FEWEST_ERRORS or not right.all():
        return None
    factor = common_ratio(actual, right, tolerance)
    errors = actual - right
    spread = np.abs(errors - np.median(errors)) / tolerance
    is_distinct = np.count_nonzero(spread > _LEAST_SPREAD) >= max(len(actual) // 8, FEWEST_ERRORS)
    # Errors of about one step would fit some factor, whatever made them.
    is_clear = np.median(np.abs(errors) / tolerance) > 2
    return factor if factor and is_distinct and is_clear else None


def common_ratio(actual: np.ndarray, unit: np.ndarray, tolerance: np.ndarray) -> float | None:
    """Return the simplest number that, times `unit`, is within `tolerance` of every `actual`."""
    one_end = (actual - tolerance) / unit
    other_end = (actual + tolerance) / unit
    lowest = np.minimum(one_end, other_end).max()
    highest = np.maximum(one_end, other_end).min()
    if lowest <= 0 <= highest:
        return 0.0
    for digits in range(1, 10):
        number = float(f"{(lowest + highest) / 2:.{digits}g}")
        if lowest <= number <= highest:
            return number
    return None


def scaled(errors: ErrorMap) -> list[Cause]:
    """Test whether the wrong values are the golden's times one number."""
    sample = _finite_sample(errors)
    if sample is None:
        return []
    golden = _golden(sample)
    dtype = errors.actual.dtype
    # Both sides were rounded, the golden before it was scaled.
    noise = noise_of(sample.actual, dtype) / (2 if is_float(dtype) else 1)
    factor = common_factor(sample.actual[sample.wrong], golden[sample.wrong], noise[sample.wrong])
    if factor is None:
        return []
    is_everywhere = (np.abs(factor * golden - sample.actual) <= 2 * noise).all()
    # Lone outputs that are off by a power of two are more likely flipped bits.
    if not is_everywhere and sample.wrong[1:][sample.wrong[:-1]].mean() < 0.5:
        return []
    text = f"{'The result' if is_everywhere else 'A part of the result'} is scaled by {factor:g}."
    return [Cause("scaled", text, {"factor": factor})]
