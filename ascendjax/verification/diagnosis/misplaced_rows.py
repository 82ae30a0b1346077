"""The cause of right values in the wrong places: rows that were written, or read, at another pitch.

A copy takes rows that follow each other on its *dense* side, and that lie a gap apart on its
*spread* side. If the device wrote at the wrong pitch, its result is the spread side and the golden
is the dense one. If it read at the wrong pitch, it is the other way round.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.core.dtypes import is_float
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import CANCELLATION_NOISE, ErrorMap
from ascendjax.verification.diagnosis.value_causes import holds_real_numbers

_WINDOW = 2**19
"""The search looks at this many elements around the first error."""
_MOST_CONVERTED = 2**24
"""A golden of up to this many elements is converted to the result's format."""
_KEY_LENGTH = 4
"""This many values, from the first error on, are looked for on the other side."""
_MOST_MATCHES = 6
_FEWEST_EXPLAINED = 8
_FEWEST_DISTINCT = 3
"""The rows must hold this many different values, because a run of zeros would match anywhere."""
_RIGHT_BY_ACCIDENT = 3
"""This many values at the edge of a row may be right although they are misplaced."""


class _Rows(NamedTuple):
    """A guess at the rows, in elements."""

    start: int
    """Where the first misplaced row starts on the dense side."""
    length: int
    gap: int
    """On the spread side, the first row lies this much later, the second twice as much, and on."""


class _Fit(NamedTuple):
    """How much a guess explains."""

    rows: _Rows
    row_count: int
    explained: int
    """The number of wrong elements in those rows."""


_NO_FIT = _Fit(_Rows(start=0, length=1, gap=0), row_count=0, explained=0)


def misplaced(errors: ErrorMap, golden: TensorView, is_bitwise: bool) -> list[Cause]:
    """Test whether the wrong values stand elsewhere in `golden`, and return that cause or none.

    If `is_bitwise`, they must be equal to the golden's. Otherwise floats may differ by rounding.
    """
    actual = errors.actual
    if errors.count < _FEWEST_EXPLAINED or not holds_real_numbers(actual.dtype):
        return []
    # A pitch is a distance in memory, so both must be in the same format.
    stored_golden = golden.stored
    if actual.storage is not None and golden.storage is None:
        if golden.size > _MOST_CONVERTED:
            return []
        stored_golden = actual.storage.store(stored_golden)

    rtol = 0.0
    if is_float(actual.dtype) and not is_bitwise:
        rtol = max(2 * float(ml_dtypes.finfo(actual.dtype).eps), CANCELLATION_NOISE)
    got, wanted = _around_first_error(actual.stored.reshape(-1), stored_golden.reshape(-1), rtol)
    is_wrong = ~_is_close(got, wanted, rtol)
    if not is_wrong.any():
        return []

    fits = {
        "written": _RowSearch(dense=wanted, spread=got, is_wrong=is_wrong, rtol=rtol).best_fit(),
        "read": _RowSearch(dense=got, spread=wanted, is_wrong=is_wrong, rtol=rtol).best_fit(),
    }
    verb = max(fits, key=lambda verb: fits[verb].explained)
    fit = fits[verb]
    repeats = fit.row_count > 1 and fit.explained >= 4 * _FEWEST_EXPLAINED
    explains_a_quarter = 4 * fit.explained >= is_wrong.sum()
    if fit.explained < _FEWEST_EXPLAINED or not (repeats or explains_a_quarter):
        return []
    text = _describe(fit, verb, int(is_wrong.argmax()), actual.dtype.itemsize)
    return [Cause("misplaced", f"The values are right, but {text}.")]


def _describe(fit: _Fit, verb: str, first_error: int, item_bytes: int) -> str:
    """Say in bytes how the rows were "written" or "read"."""
    length = fit.rows.length * item_bytes
    gap = fit.rows.gap * item_bytes
    # A single misplaced row shows a pitch only if just one row, which is in place, precedes it.
    is_second_row = first_error // fit.rows.length == 1
    if fit.row_count > 1 or is_second_row:
        return f"rows of {length} bytes were {verb} at a pitch of {length + gap} bytes"
    direction = "late" if gap > 0 else "early"
    return f"{length} bytes were {verb} {abs(gap)} bytes too {direction}"


def _is_close(a: np.ndarray, b: np.ndarray, rtol: float) -> np.ndarray:
    both_nan = np.isnan(a) & np.isnan(b)
    return (a == b) | (np.abs(a - b) <= rtol * np.abs(b)) | both_nan


def _around_first_error(
    actual: np.ndarray, golden: np.ndarray, rtol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a window of each flat array, in float64, whose first half holds their first error."""
    half = _WINDOW // 2
    for start in range(0, actual.size, half):
        got = actual[start : start + _WINDOW].astype(float)
        wanted = golden[start : start + _WINDOW].astype(float)
        if not _is_close(got[:half], wanted[:half], rtol).all():
            break
    return got, wanted


@dataclasses.dataclass(frozen=True)
class _RowSearch:
    """Searches for the rows that lead from one flat array to another of the same size."""

    dense: np.ndarray
    spread: np.ndarray
    is_wrong: np.ndarray
    """Where the two differ."""
    rtol: float

    def best_fit(self) -> _Fit:
        """Return the fit of the guess that explains the most errors."""
        fits = [_NO_FIT, *map(self._fit, self._guesses())]
        return max(fits, key=lambda fit: fit.explained)

    def _guesses(self) -> Iterator[_Rows]:
        """Guess the gap from where the first wrong values went, and a row from how many did."""
        first = int(self.is_wrong.argmax())
        earliest = max(first - _RIGHT_BY_ACCIDENT, 0)
        starts = range(first, earliest - 1, -1)
        for match in self._nearest_matches(first):
            gap = match - first
            # If the very first row is in place, the second starts at its length.
            for start in starts:
                if start > 0:
                    yield _Rows(start, length=start, gap=gap)

            # Otherwise the row ends about where the two sides stop agreeing.
            end = first + self._length_of_match(first, match)
            for start in starts:
                for accidents in range(_RIGHT_BY_ACCIDENT + 1):
                    length = end - accidents - start
                    if length > 0:
                        yield _Rows(start, length, gap)

    def _nearest_matches(self, start: int) -> list[int]:
        """List the nearest places on the spread side that have the dense values from `start` on."""
        key = self.dense[start : start + _KEY_LENGTH]
        places = np.arange(len(self.spread) - len(key) + 1)
        for offset, value in enumerate(key):
            places = places[_is_close(self.spread[places + offset], value, self.rtol)]
        nearest_first = np.argsort(np.abs(places - start), kind="stable")
        return places[nearest_first[:_MOST_MATCHES]].tolist()

    def _length_of_match(self, in_dense: int, in_spread: int) -> int:
        """Count for how many elements the two sides agree, from a place in each."""
        room = len(self.dense) - max(in_dense, in_spread)
        dense = self.dense[in_dense : in_dense + room]
        spread = self.spread[in_spread : in_spread + room]
        agrees = _is_close(dense, spread, self.rtol)
        return room if agrees.all() else int(agrees.argmin())

    def _fit(self, rows: _Rows) -> _Fit:
        """Follow a guess for as long as whole rows agree, and count the errors that it explains."""
        # Most guesses fail at once, so three rows are tried before all the rest.
        room = len(self.dense) - rows.start
        first_rows = min(3 * rows.length, room)
        size = self._count_agreeing(rows, first_rows)
        if size == first_rows:
            size = self._count_agreeing(rows, room)

        covered = slice(rows.start, rows.start + size)
        explained = self.dense[covered][self.is_wrong[covered]]
        if len(np.unique(explained[:4096])) < _FEWEST_DISTINCT:
            return _NO_FIT
        return _Fit(rows, row_count=ceil_div(size, rows.length), explained=len(explained))

    def _count_agreeing(self, rows: _Rows, size: int) -> int:
        """Count how many of the rows' first `size` elements lie where the guess puts them."""
        offsets = np.arange(size)
        row_numbers = offsets // rows.length
        in_dense = rows.start + offsets
        in_spread = in_dense + (row_numbers + 1) * rows.gap
        is_inside = (in_spread >= 0) & (in_spread < len(self.spread))

        agrees = np.zeros(size, bool)
        dense = self.dense[in_dense[is_inside]]
        spread = self.spread[in_spread[is_inside]]
        agrees[is_inside] = _is_close(dense, spread, self.rtol)
        if agrees.all():
            return size
        stop = int(agrees.argmin())
        # A row that the array's end cuts short still counts, but one with a wrong value does not.
        if not is_inside[stop]:
            return stop
        return int(row_numbers[stop]) * rows.length
