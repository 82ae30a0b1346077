"""Choosing the outputs on which hypotheses are tried, and the single cause that fits them."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ascendjax.conv.contractions import ForwardContraction
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.hypotheses.probe import Probe
from ascendjax.verification.diagnosis.tile_map import tile_around

Hypothesis: TypeAlias = Callable[[Probe], Cause | None]

_SCATTERED_OUTPUTS = 64
_NEIGHBOURS = 32

_MOST_PLACES = 6
"""Hypotheses that differ by tile are tried around this many wrong outputs at the most."""
_ENOUGH_PLACES = 3

_LONGEST_K = 2**16
"""A probe holds every product of its outputs, which would take too long beyond this K."""


def can_recompute(reference: Reference) -> bool:
    """Tell whether the sums are those of a forward convolution that a probe can hold."""
    if not isinstance(reference.contraction, ForwardContraction) or reference.scale is not None:
        return False
    _, channels, *kernel = reference.contraction.problem.weight_shape
    return max(channels, GRANULE) * math.prod(kernel) <= _LONGEST_K


class Trials:
    """Tries hypotheses on a sample of a convolution's wrong outputs."""

    def __init__(self, errors: ErrorMap, reference: Reference, tiling: Tiling | None) -> None:
        self._errors = errors
        self._reference = reference
        self._tiling = tiling
        wrong_points = errors.sample.points[errors.sample.wrong]
        shuffled = np.random.default_rng(0).permutation(wrong_points)
        self._scattered_points = shuffled[:_SCATTERED_OUTPUTS]

    def try_on_nans(self, hypothesis: Hypothesis) -> Cause | None:
        """Try a hypothesis if the wrong outputs are all NaN. Otherwise return None."""
        if not np.isnan(self._errors.actual.take(self._scattered_points)).all():
            return None
        return hypothesis(self._probe(self._scattered_points, self._reference.modes[0]))

    def try_on_numbers(
        self, everywhere: list[Hypothesis], tile_by_tile: list[Hypothesis]
    ) -> Cause | None:
        """Return the first cause that fits the finite outputs, in any mode that may have run."""
        for mode in self._reference.modes:
            scattered = self._probe(self._scattered_points, mode).beyond_noise()
            if not scattered.points.size:
                return None
            cause = _first_fit(everywhere, scattered)
            if cause is None:
                cause = self._try_tile_by_tile(tile_by_tile, scattered)
            if cause is not None:
                return cause
        return None

    def _probe(self, points: np.ndarray, mode: CubeMode) -> Probe:
        return Probe(self._reference, mode, self._errors.actual, points, self._tiling)

    def _try_tile_by_tile(self, hypotheses: list[Hypothesis], scattered: Probe) -> Cause | None:
        """Return a cause that fits around two of the scattered outputs, or around the only one."""
        centres = scattered.points[:_MOST_PLACES].tolist()
        found: list[Cause] = []
        for tried, centre in enumerate(centres, start=1):
            neighbours = self._probe(self._neighbours(centre, scattered.mode), scattered.mode)
            cause = _first_fit(hypotheses, neighbours.beyond_noise())
            if cause is not None:
                found.append(cause)
            is_hopeless = tried > _ENOUGH_PLACES and not found
            if len(found) == _ENOUGH_PLACES or is_hopeless:
                break
        if len(found) < min(2, len(centres)):
            return None

        # Where a step's wrong partner is padding, the step looks as if it was left out.
        if {cause.code for cause in found} == {"k_missing", "wrong_k_step"}:
            found = [cause for cause in found if cause.code == "wrong_k_step"]
        first = found[0]
        if any(cause.code != first.code for cause in found):
            return None
        # A stale accumulator's text names its tiles already.
        if first.code == "stale_accumulator" or first.point is None:
            return first
        place = scattered.tile_name(first.point)
        text = f"{first.text} That is in {place}; other tiles have other steps."
        return first._replace(text=text)

    def _neighbours(self, centre: list[int], mode: CubeMode) -> np.ndarray:
        """Return the wrong outputs nearest to `centre` that share its tile, or are likely to."""
        item, channel, plane, row, column = centre
        _, channels, _, height, width = self._errors.shape
        first_channel = channel - channel % GRANULE
        reach = _NEIGHBOURS // width + 1
        surroundings = (
            slice(item, item + 1),
            slice(first_channel, min(first_channel + GRANULE, channels)),
            slice(plane, plane + 1),
            slice(max(row - reach, 0), min(row + reach + 1, height)),
            slice(0, width),
        )
        points = self._errors.points_in(surroundings)
        positions = points[:, 3] * width + points[:, 4]
        if self._tiling is not None:
            start, size = tile_around(centre, self._tiling, mode).positions
            is_in_tile = (positions >= start) & (positions < start + size)
            points = points[is_in_tile]
            positions = positions[is_in_tile]
        distances = np.abs(positions - (row * width + column))
        return points[np.argsort(distances, kind="stable")[:_NEIGHBOURS]]


def _first_fit(hypotheses: list[Hypothesis], probe: Probe) -> Cause | None:
    for hypothesis in hypotheses:
        cause = hypothesis(probe)
        if cause is not None:
            return cause
    return None
