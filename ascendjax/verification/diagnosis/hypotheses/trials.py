"""Deciding which faults are named: those that give the wrong outputs, and the right ones too.

The steps are these, and the first that names a cause ends the search:

1. Every hypothesis is tried on wrong outputs from all over the result. The faults that also give
   the right outputs are named. If several do so equally, all are.
2. A fault that gives all wrong outputs, but not the right ones, is named for its own part.
3. Hypotheses are tried on a few neighbours at a time, since a fault may differ from tile to tile,
   or share the result with another. One that is found is taken out, and the search starts again.
4. Faults that would hide any other are taken out on suspicion, and the search starts again.
"""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.cube.reference import Reference
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, Hypothesis
from ascendjax.verification.diagnosis.hypotheses.k_orders import KOrders
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, Scene
from ascendjax.verification.diagnosis.hypotheses.sampling import Sampler
from ascendjax.verification.diagnosis.tile_counts import TileCounts
from ascendjax.verification.diagnosis.tile_map import TileMap

LONGEST_K = 2**23
"""A probe holds every product of its outputs, which would take too much memory beyond this K."""
_LONG_K = 2**17
"""Beyond this K, the first fit ends the search, and only two places are tried."""

_MOST_PLACES = 6
_ENOUGH_PLACES = 3
_DISGUISES = {"k_missing": "wrong_k_step", "bias_missing": "stale_accumulator"}
"""Each first cause is how the second looks where the wrong partner, or the stale value, is zero."""
_WITNESS_TOLERANCES = 2
"""A fault's own sums round otherwise than the true ones, so right outputs get this much room."""


class Hypotheses(NamedTuple):
    """All that may be tried, in order."""

    everywhere: list[Hypothesis]
    """These are tried on outputs from all over the result."""
    otherwise: list[Hypothesis]
    """These can mimic those, so they are tried only if none of those holds."""
    tile_by_tile: list[Hypothesis]
    """These are tried on a few neighbours at a time, as their parameters may differ by tile."""
    suspects: list[Callable[[Probe], list[Fault]]]
    """These give the faults that may be taken out with no proof, if another then fits."""


def can_recompute(reference: Reference) -> bool:
    """Tell whether a probe can hold the sums."""
    return KOrders(reference.contraction).cube.length <= LONGEST_K


class Trials:
    """Tries hypotheses on samples of a result, in each mode in which the device may have run."""

    def __init__(
        self,
        errors: ErrorMap,
        reference: Reference,
        tiles: TileCounts | None,
        hypotheses: Hypotheses,
    ) -> None:
        orders = KOrders(reference.contraction)
        step = max(tiles.tiling.kL0, orders.c0) if isinstance(tiles, TileMap) else orders.c0
        scenes = (
            Scene(reference, mode, errors.actual, tiles, step, orders) for mode in reference.modes
        )
        self._samplers = [Sampler(errors, scene) for scene in scenes]
        self._hypotheses = hypotheses

    def try_on_nans(self, hypothesis: Callable[[Probe], Cause | None]) -> list[Cause]:
        """Try a hypothesis if the wrong outputs are all NaN."""
        probe = self._samplers[0].wrong
        if not np.isnan(probe.scene.result.take(probe.points)).all():
            return []
        cause = hypothesis(probe)
        return [] if cause is None else [cause]

    def try_on_numbers(self) -> list[Cause]:
        """Return the causes that give the finite outputs, the main one first."""
        for sampler in self._samplers:
            wrong = sampler.wrong.beyond_noise()
            if not len(wrong):
                return []
            causes = _Search(sampler, self._hypotheses).causes(wrong)
            if causes:
                return _one_for_each_code(causes)
        return []


class _Search:
    """Takes the steps of the module's docstring, in one mode."""

    def __init__(self, sampler: Sampler, hypotheses: Hypotheses) -> None:
        self._sampler = sampler
        self._hypotheses = hypotheses
        self._is_long = sampler.wrong.orders.cube.length > _LONG_K

    def causes(self, wrong: Probe) -> list[Cause]:
        faults = self._fits(wrong)
        return (
            self._that_hold_everywhere(faults, wrong)
            or _for_a_part([fault for fault in faults if fault.may_be_local], wrong)
            or self._place_by_place(wrong)
            or _for_a_part([fault for fault in faults if self._holds_in_tiles(fault, wrong)], wrong)
            or self._behind_a_suspect(wrong)
        )

    def _fits(self, wrong: Probe) -> list[Fault]:
        """Return a fault from each hypothesis that gives all of these outputs."""
        faults = []
        for fault in _each_fit(self._hypotheses.everywhere, wrong):
            faults.append(fault)
            if self._is_long:
                break
        if not any(self._holds_everywhere(fault, wrong) for fault in faults):
            faults += _each_fit(self._hypotheses.otherwise, wrong)
        return faults

    def _that_hold_everywhere(self, faults: list[Fault], wrong: Probe) -> list[Cause]:
        """Name the faults that give the right outputs too, and that account for the most."""
        holding = [fault for fault in faults if self._holds_everywhere(fault, wrong)]
        if len(holding) < 2:
            return [fault.cause for fault in holding]
        counts = [np.count_nonzero(fault.misses(wrong) <= 1) for fault in holding]
        main, *others = (
            fault.cause
            for fault, count in zip(holding, counts, strict=True)
            if count == max(counts)
        )
        return [main, *(_prefixed("Or, fitting equally well", cause) for cause in others)]

    def _holds_everywhere(self, fault: Fault, wrong: Probe) -> bool:
        return self._holds_in_tiles(fault, wrong) and _holds(fault, wrong, self._sampler.right)

    def _holds_in_tiles(self, fault: Fault, wrong: Probe) -> bool:
        return _holds(fault, wrong, self._sampler.right_beside(wrong))

    def _place_by_place(self, wrong: Probe) -> list[Cause]:
        """Name the faults that fit around two of the wrong outputs, or that leave only another."""
        centres = wrong.points[: 2 if self._is_long else _MOST_PLACES]
        found: list[Fault] = []
        for tried, centre in enumerate(centres, start=1):
            neighbours = self._sampler.neighbours(centre).beyond_noise()
            hypotheses = self._hypotheses.tile_by_tile
            # Where some tiles have a second fault, only the others show the first.
            if tried <= 2 and not self._is_long:
                hypotheses = self._hypotheses.everywhere + hypotheses
            fault = self._first_that_holds(dict.fromkeys(hypotheses), neighbours)
            if fault is not None:
                causes = [] if len(found) > 1 else self._with_a_second(fault, wrong)
                if causes:
                    return causes
                found.append(fault)
            is_hopeless = tried > _ENOUGH_PLACES and not found
            codes = {fault.cause.code for fault in found}
            is_settled = len(found) >= _ENOUGH_PLACES and len(codes) == 1
            if is_hopeless or (is_settled and codes.isdisjoint(_DISGUISES)):
                break
        return _found_twice(found, wrong, least=min(2, len(centres)))

    def _first_that_holds(self, hypotheses: Iterable[Hypothesis], probe: Probe) -> Fault | None:
        for fault in _each_fit(hypotheses, probe):
            if fault.may_be_local or self._holds_in_tiles(fault, probe):
                return fault
        return None

    def _with_a_second(self, fault: Fault, wrong: Probe) -> list[Cause]:
        """Take out a fault that gives many of the wrong outputs, and look for one in the rest."""
        is_explained = fault.misses(wrong) <= 1
        if not 1 / 8 <= is_explained.mean() < 1 or self._is_long:
            return []
        rest = wrong.select(~is_explained)
        if self._holds_everywhere(fault, wrong):
            second = self._second_causes(rest.without(fault.change))
            if _is_another(fault.cause, second):
                return _both(fault.cause, second)
            # Such a fault is no accident of one tile, even if the rest stays unexplained.
            if not fault.may_be_local and is_explained.mean() > 1 / 2:
                return [_suffixed(fault.cause, "That leaves some of the errors unexplained.")]
        second = self._second_causes(rest)
        if not _is_another(fault.cause, second):
            return []
        return _both(_in_its_tile(fault.cause, wrong), second)

    def _second_causes(self, rest: Probe) -> list[Cause]:
        """Explain what a first fault leaves. A second is not asked to give the right outputs."""
        rest = rest.beyond_noise()
        faults = self._fits(rest)
        everywhere = self._that_hold_everywhere(faults, rest)
        local = [each for each in faults if each.may_be_local or self._holds_in_tiles(each, rest)]
        return everywhere or [_in_its_tile(fault.cause, rest) for fault in local[:1]]

    def _behind_a_suspect(self, wrong: Probe) -> list[Cause]:
        """Take out each suspect in turn, and name it if another fault then gives every output."""
        for suspects in self._hypotheses.suspects:
            for suspect in suspects(wrong):
                second = self._second_causes(wrong.without(suspect.change))
                if second:
                    return _both(suspect.cause, second)
        return []


def _is_another(first: Cause, second: list[Cause]) -> bool:
    """Tell whether a second cause was found that is not the first, even in disguise."""
    return len({_DISGUISES.get(cause.code, cause.code) for cause in (first, *second[:1])}) == 2


def _each_fit(hypotheses: Iterable[Hypothesis], probe: Probe) -> Iterator[Fault]:
    if len(probe):
        yield from filter(None, (hypothesis(probe) for hypothesis in hypotheses))


def _holds(fault: Fault, wrong: Probe, right: Probe | None) -> bool:
    """Tell whether a fault, beside those that `wrong` assumes, gives some right outputs."""
    if right is None:
        return True
    for change in wrong.assumed:
        right = right.without(change)
    is_refuted = fault.misses(right) > _WITNESS_TOLERANCES
    return bool(1 - is_refuted.mean() >= fault.least_share)


def _for_a_part(faults: list[Fault], wrong: Probe) -> list[Cause]:
    """Name the first of some faults that give the wrong outputs, and say where it acts."""
    if not faults:
        return []
    tiles = wrong.scene.tiles
    if tiles is None or len(tiles.worst_first) == tiles.counts.size:
        place = "only in the outputs that are wrong"
    elif len(tiles.worst_first) == 1:
        place = f"only in {tiles.tile_name(tiles.worst_first[0].tolist())}"
    else:
        place = f"only in {len(tiles.worst_first)} of {tiles.counts.size} tiles"
    return [_suffixed(faults[0].cause, f"That is so {place}.")]


def _found_twice(found: list[Fault], wrong: Probe, least: int) -> list[Cause]:
    """Name each kind of fault that was found in `least` places."""
    causes = [fault.cause for fault in found if fault.may_be_local]
    codes = {cause.code for cause in causes}
    disguises = {code: real for code, real in _DISGUISES.items() if real in codes}
    counts = collections.Counter(disguises.get(cause.code, cause.code) for cause in causes)
    named = [cause for cause in _one_for_each_code(causes) if counts[cause.code] >= least]
    if not named:
        return []
    main, *others = (_in_its_tile(cause, wrong) for cause in named)
    return _both(main, others)


def _in_its_tile(cause: Cause, wrong: Probe) -> Cause:
    """Add the place in which a cause was found, unless its text names its tiles already."""
    if "source" in cause.details or cause.point is None:
        return cause
    return _suffixed(cause, f"That is in {wrong.scene.tile_name(cause.point)}; others may differ.")


def _both(first: Cause, second: list[Cause]) -> list[Cause]:
    return [first, *(_prefixed("Besides", cause) for cause in second[:1]), *second[1:]]


def _prefixed(words: str, cause: Cause) -> Cause:
    return cause._replace(text=f"{words}: {cause.text}")


def _suffixed(cause: Cause, sentence: str) -> Cause:
    return cause._replace(text=f"{cause.text} {sentence}")


def _one_for_each_code(causes: list[Cause]) -> list[Cause]:
    first: dict[str, Cause] = {}
    for cause in causes:
        first.setdefault(cause.code, cause)
    return list(first.values())
