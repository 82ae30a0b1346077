"""Right values in the wrong places: rows that were written, or read, at another pitch."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.causes import Causes
from ascendjax.verification.diagnosis.errors import ErrorMap

_WINDOW, _MOST_STORED = 2**19, 2**24
_KEY, _MOST_MATCHES, _FEWEST, _FEWEST_KINDS = 4, 6, 8, 3
_BY_ACCIDENT = 3
"""So many values at the edge of a row may be right although they are misplaced."""


class _Rows(NamedTuple):
    """Rows of `length` that are dense on one side, and each `gap` further apart on the other."""

    mended: int
    """The wrong elements that they account for."""
    length: int
    gap: int
    number: int


def misplaced(errors: ErrorMap, golden: TensorView, is_bitwise: bool) -> Causes:
    actual = errors.actual
    if errors.count < _FEWEST or not (is_float(actual.dtype) or actual.dtype.kind in "iu"):
        return
    stored = golden.stored
    if actual.storage is not None and golden.storage is None:
        if golden.size > _MOST_STORED:
            return
        stored = actual.storage.store(stored)
    is_exact = is_bitwise or not is_float(actual.dtype)
    slack = 0.0 if is_exact else max(2 * float(ml_dtypes.finfo(actual.dtype).eps), 2.0**-14)
    ours, theirs = _window(actual.stored.reshape(-1), stored.reshape(-1), slack)
    if not (is_wrong := ~_same(ours, theirs, slack)).any():
        return
    written, read = (
        _best_rows(theirs, ours, is_wrong, slack),
        _best_rows(ours, theirs, is_wrong, slack),
    )
    verb, rows = max(("written", written), ("read", read), key=lambda pair: pair[1].mended)
    is_pattern = rows.number > 1 and rows.mended >= 4 * _FEWEST
    if rows.mended < _FEWEST or not (is_pattern or 4 * rows.mended >= is_wrong.sum()):
        return
    length, gap = rows.length * actual.dtype.itemsize, rows.gap * actual.dtype.itemsize
    text = f"rows of {length} bytes were {verb} at a pitch of {length + gap} bytes"
    if rows.number == 1 and int(is_wrong.argmax()) // rows.length != 1:
        text = f"{length} bytes were {verb} {abs(gap)} bytes too {'late' if gap > 0 else 'early'}"
    yield "misplaced", f"The values are right, but {text}."


def _same(a: np.ndarray, b: np.ndarray, slack: float) -> np.ndarray:
    return (a == b) | (np.abs(a - b) <= slack * np.abs(b)) | (np.isnan(a) & np.isnan(b))


def _window(ours: np.ndarray, theirs: np.ndarray, slack: float) -> list[np.ndarray]:
    """Of both, around their first difference."""
    for start in range(0, ours.size, _WINDOW // 2):
        parts = [side[start : start + _WINDOW].astype(float) for side in (ours, theirs)]
        if not _same(parts[0], parts[1], slack)[: _WINDOW // 2].all():
            break
    return parts


def _best_rows(dense: np.ndarray, spread: np.ndarray, is_wrong: np.ndarray, slack: float) -> _Rows:
    """The first wrong values are looked for on the other side, which gives the gap."""
    first, best = int(is_wrong.argmax()), _Rows(0, 1, 0, 0)
    key = dense[first : first + _KEY]
    places = np.arange(len(spread) - len(key) + 1)
    for offset, value in enumerate(key):
        places = places[_same(spread[places + offset], value, slack)]
    for place in places[np.argsort(np.abs(places - first), kind="stable")[:_MOST_MATCHES]].tolist():
        room = len(dense) - max(first, place)
        is_same = _same(dense[first:][:room], spread[place:][:room], slack)
        run = room if is_same.all() else int(is_same.argmin())
        starts = range(first, max(first - _BY_ACCIDENT, 0) - 1, -1)
        lengths = [
            (at, first + run - less - at) for at in starts for less in range(_BY_ACCIDENT + 1)
        ]
        # If the very first row is in place, the second starts at its length.
        for start, length in [*((at, at) for at in starts), *lengths]:
            if length > 0:
                rows = _follow(dense, spread, is_wrong, slack, (start, length, place - first))
                best = max(best, rows, key=lambda rows: rows.mended)
    return best


def _follow(
    dense: np.ndarray,
    spread: np.ndarray,
    is_wrong: np.ndarray,
    slack: float,
    guess: tuple[int, int, int],
) -> _Rows:
    """For as long as whole rows agree."""
    start, length, gap = guess
    for end in (start + 3 * length, len(dense)):
        index = np.arange(start, min(end, len(dense)))
        row = (index - start) // length
        there = index + (row + 1) * gap
        agrees = (there >= 0) & (there < len(spread))
        is_inside = agrees.copy()
        agrees[is_inside] = _same(dense[index[is_inside]], spread[there[is_inside]], slack)
        if not agrees.all():
            stop = int(agrees.argmin())
            index = index[: stop if not is_inside[stop] else row[stop] * length]
            break
    mended = index[is_wrong[index]]
    # Runs of zeros would match anywhere.
    is_varied = len(np.unique(dense[mended[:4096]])) >= _FEWEST_KINDS
    return _Rows(len(mended) * is_varied, length, gap, -(-len(index) // length))
