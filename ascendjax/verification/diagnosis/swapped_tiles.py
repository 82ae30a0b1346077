"""The cause of right values in the wrong places: parts of a result that changed places."""

import numpy as np

from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.functions import noise_of
from ascendjax.verification.diagnosis.value_causes import holds_real_numbers

_TESTED = 64
"""This many wrong outputs must all be found elsewhere."""
_FEWEST_EACH = 4
"""Each distance must account for this many of them."""
_MOST_CANDIDATES = 2**13
_MOST_PIECES = 64


def swapped_tiles(errors: ErrorMap) -> list[Cause]:
    """Test whether each wrong output's right value stands at another wrong output.

    The two must lie one of a few distances apart, as they do when tiles are swapped.
    """
    if errors.count < 2 * _FEWEST_EACH or not holds_real_numbers(errors.actual.dtype):
        return []
    sample = errors.sample
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(sample.wrong))[:_TESTED]
    points = sample.points[chosen]
    wanted = np.asarray(sample.expected.values)[chosen].astype(float)
    noise = noise_of(wanted, errors.actual.dtype)
    # Values that are nearly all alike would be found anywhere.
    is_alike = np.abs(wanted[:, None] - wanted) <= noise
    is_small = np.abs(sample.actual[chosen].astype(float) - wanted) <= noise
    if len(np.unique(wanted)) < FEWEST_ERRORS or max(is_alike.mean(), is_small.mean()) > 0.25:
        return []

    def is_found(shifts: np.ndarray, signs: tuple[int, ...] = (1, -1)) -> np.ndarray:
        """Flag, as (shift, output), whose value stands that far away in either direction."""
        found = np.zeros((len(shifts), len(points)), bool)
        for sign in signs:
            sources = points + sign * shifts[:, None]
            inside = sources.clip(0, np.subtract(errors.shape, 1))
            values = errors.actual.at(np.moveaxis(inside, -1, 0)).astype(float)
            found |= (sources == inside).all(axis=-1) & (np.abs(values - wanted) <= noise)
        return found

    first_pair = None
    is_left = np.ones(len(points), bool)
    while is_left.any():
        row = int(is_left.argmax())
        shifts = _errors_with_value(errors, wanted[row], noise[row]) - points[row]
        if not len(shifts):
            return []
        found = is_found(shifts) & is_left
        best = int(found.sum(axis=1).argmax())
        # Among many candidates, chance accounts for a few outputs.
        least = max(_FEWEST_EACH, len(points) // 4) if first_pair is None else 1
        if found[best].sum() < max(least, min(is_left.sum(), len(points) // 8)):
            return []
        first_pair = first_pair or (points[row].tolist(), shifts[best].tolist())
        is_left &= ~found[best]

    assert first_pair is not None
    point, shift = first_pair
    # A result that only moved one way is more likely read from the wrong place.
    if is_found(np.array([shift]), signs=(-1,)).sum() < _FEWEST_EACH:
        return []
    partner = tuple(index + step for index, step in zip(point, shift, strict=True))
    text = (
        "The values are right, but parts of the result changed places: that of "
        f"{tuple(point)} stands at {partner}."
    )
    return [Cause("misplaced", text, {"shift": shift}, tuple(point))]


def _errors_with_value(errors: ErrorMap, value: float, noise: float) -> np.ndarray:
    """Return the indices of the first wrong outputs that hold about this value."""
    found = [np.empty((0, len(errors.shape)), int)]
    for number, (box, wrong) in enumerate(errors.pieces()):
        if number == _MOST_PIECES or sum(map(len, found)) > _MOST_CANDIDATES:
            break
        values = errors.actual[box].astype(np.float32)
        is_match = wrong & (np.abs(values - np.float32(value)) <= noise)
        found.append(np.argwhere(is_match) + [part.start for part in box])
    return np.concatenate(found)[:_MOST_CANDIDATES]
