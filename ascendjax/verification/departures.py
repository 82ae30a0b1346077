"""Passing a result by the few elements that depart from its golden.

The golden is the true sum, rounded once, so an element that equals it passes any rule. In 16 bits
nearly all of a correct kernel's do, and the rest are quicker to sum one by one than to convolve.
"""

import dataclasses
import functools

import numpy as np

from ascendjax.conv.reference import Reference
from ascendjax.cube.mode import saturated
from ascendjax.layout.view import TensorView
from ascendjax.verification.bound import bounds_of
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.errors import ErrorMap
from ascendjax.verification.golden import Golden
from ascendjax.verification.measurement import Outcome
from ascendjax.verification.pieces import PIECE, padding_of
from ascendjax.verification.standards import Standard
from ascendjax.verification.verdict import as_one_piece

_MOST_POINTS = 2**20


@dataclasses.dataclass(frozen=True)
class Departures:
    actual: TensorView
    golden: TensorView
    saturate: bool
    points: np.ndarray
    """Those that differ, and the largest finite one, which tells whether zeros would pass too."""
    count: int
    """Of those that differ."""
    finite_elsewhere: int

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return self.actual.take(self.points)

    def pass_by_bound(self, reference: Reference, slack: float) -> Diagnosis | None:
        """None unless it passes and zeros would not. The errors are those of `points` alone."""
        sums = reference.at(self.points)
        bounds = bounds_of(sums, reference, slack, self.saturate, self.actual.dtype)
        with np.errstate(all="ignore"):
            figures = bounds.measure(self._values).figures
        if figures["wrong"] or not bounds.measure_zeros(self._values)["wrong"]:
            return None
        figures["finite_compared"] += self.finite_elsewhere
        figures |= {"zeros_pass": np.zeros((), bool)} | padding_of(self.actual)
        return Diagnosis(
            Outcome(np.ones((), bool), figures), bounds.standard, ErrorMap(self.actual)
        )

    def passes(self, standard: Standard) -> bool:
        """For a rule that only counts and caps errors, as `mixed` does."""
        if not self.count:
            return True
        values = self.golden.take(self.points)
        expected = Golden(saturated(values) if self.saturate else values, standard)
        with np.errstate(all="ignore"):
            figures = as_one_piece(expected.measure(self._values).figures)
            return bool(expected.conclude(figures, self.actual.size).passed)


def find_departures(actual: TensorView, golden: TensorView, saturate: bool) -> Departures | None:
    """None if there are so many that convolving would be quicker."""
    bits = np.dtype(f"u{actual.dtype.itemsize}")
    infinity, unsigned = np.array(np.inf, actual.dtype).view(bits), np.iinfo(bits).max >> 1
    most = min(actual.size // 64 + 64, _MOST_POINTS)
    points, count, finite = [], 0, 0
    for box in actual.boxes(PIECE):
        got, true = actual[box].view(bits), golden[box]
        expected = (saturated(true) if saturate else true).view(bits)
        sizes = true.view(bits) & unsigned
        is_finite = sizes < infinity
        both_nan = np.minimum(got & unsigned, expected & unsigned) > infinity
        is_chosen = (got != expected) & ~both_nan
        if (count := count + int(np.count_nonzero(is_chosen))) > most:
            return None
        is_chosen.flat[np.argmax(sizes * is_finite)] = True
        finite += int(np.count_nonzero(is_finite & ~is_chosen))
        inside = np.unravel_index(np.flatnonzero(is_chosen), is_chosen.shape)
        points.append(np.transpose(inside) + [part.start for part in box])
    return Departures(actual, golden, saturate, np.concatenate(points), count, finite)
