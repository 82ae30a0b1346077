"""Choosing the outputs on which to try each hypothesis, and the single cause that fits them."""

import math

import numpy as np

from ascendjax.conv.contractions import ForwardContraction
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.verification.diagnosis.errors import ErrorMap
from ascendjax.verification.diagnosis.hypotheses import EVERYWHERE, NEAR_BY, Hypothesis
from ascendjax.verification.diagnosis.hypotheses.lanes import spoilt_by_pad_lanes
from ascendjax.verification.diagnosis.places import name_of_place, tile_around
from ascendjax.verification.diagnosis.probe import Cause, Probe

_SPREAD, _NEIGHBOURS = 64, 32
_ENOUGH_PLACES, _MOST_PLACES = 3, 6
_LONGEST_K = 2**16


class Recomputation:
    def __init__(self, errors: ErrorMap, reference: Reference, tiling: Tiling | None) -> None:
        self.errors, self.reference, self.tiling = errors, reference, tiling
        wrong = errors.sample.points[errors.sample.wrong]
        self.spread = np.random.default_rng(0).permutation(wrong)[:_SPREAD]

    @staticmethod
    def can_try(reference: Reference) -> bool:
        if not isinstance(reference.contraction, ForwardContraction):
            return False
        _, ci, *kernel = reference.contraction.problem.weight_shape
        return max(ci, GRANULE) * math.prod(kernel) <= _LONGEST_K

    def cause_of_nans(self) -> Cause | None:
        if not np.isnan(self.errors.actual.take(self.spread)).all():
            return None
        return spoilt_by_pad_lanes(self._probe(self.spread, self.reference.modes[0]))

    def cause(self) -> Cause | None:
        for precision in self.reference.modes:
            probe = self._probe(self.spread, precision).beyond_noise()
            if not probe.points.size:
                return None
            if cause := _first(EVERYWHERE, probe) or self._near_by(probe):
                return cause
        return None

    def _probe(self, points: np.ndarray, precision: CubeMode) -> Probe:
        return Probe(self.reference, precision, self.errors.actual, points, self.tiling)

    def _near_by(self, spread: Probe) -> Cause | None:
        """One cause must fit several places, or the only ones that there are."""
        found, seeds = list[Cause](), spread.points[:_MOST_PLACES].tolist()
        for tried, seed in enumerate(seeds, start=1):
            probe = self._probe(self._neighbours(seed, spread.mode), spread.mode)
            found += filter(None, [_first(NEAR_BY, probe.beyond_noise())])
            if len(found) == _ENOUGH_PLACES or (tried > _ENOUGH_PLACES and not found):
                break
        # Where a step's wrong partner is padding, it looks left out.
        codes = {cause.code for cause in found}
        if codes == {"k_missing", "wrong_k_step"}:
            codes.remove("k_missing")
        if len(found) < min(2, len(seeds)) or len(codes) > 1:
            return None
        first = next(cause for cause in found if cause.code in codes)
        if first.code == "stale_accumulator" or first.point is None:
            return first
        place = name_of_place(first.point, self.tiling, spread.mode)
        return first._replace(
            text=f"{first.text} That is in {place}; other tiles have other steps."
        )

    def _neighbours(self, seed: list[int], precision: CubeMode) -> np.ndarray:
        """The nearest wrong outputs that share the seed's tile, or are likely to."""
        (item, channel, plane, row, column), (*_, height, width) = seed, self.errors.shape
        reach, first = _NEIGHBOURS // width + 1, channel - channel % GRANULE
        box = (
            slice(item, item + 1),
            slice(first, min(first + GRANULE, self.errors.shape[1])),
            slice(plane, plane + 1),
            slice(max(row - reach, 0), min(row + reach + 1, height)),
            slice(0, width),
        )
        points = self.errors.points_in(box)
        distance = points[:, 3] * width + points[:, 4] - (row * width + column)
        if self.tiling is not None:
            start, size = tile_around(seed, self.tiling, precision)[1]
            positions = points[:, 3] * width + points[:, 4]
            is_inside = (start <= positions) & (positions < start + size)
            points, distance = points[is_inside], distance[is_inside]
        return points[np.argsort(np.abs(distance), kind="stable")[:_NEIGHBOURS]]


def _first(hypotheses: list[Hypothesis], probe: Probe) -> Cause | None:
    return next(filter(None, (hypothesis(probe) for hypothesis in hypotheses)), None)
