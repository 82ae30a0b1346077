"""search_tiling and search_tilings: the cheapest legal tiling under the cost model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import operator_split
from ascendjax.conv.tiling.heuristic import smallest_tiling
from ascendjax.conv.tiling.planner import plan_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import CEILING
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.branch_and_bound import BranchAndBound, run_together
from ascendjax.search.cost import Estimate, estimate_in
from ascendjax.search.facts import facts_of
from ascendjax.search.pins import resolve_pins
from ascendjax.search.scoring import Scorer, Subject
from ascendjax.search.space import FULL_LOADS, boxes, build_space, point_of, tiling_at

MAX_TOP_K = 1000


@dataclasses.dataclass(frozen=True, repr=False)
class SearchResult:
    """What `search_tiling` found.

    Attributes:
        tilings: the best, cheapest first.
        costs: the estimate of each.
        evaluated: how many tilings were priced, and groups of them bounded.
    """

    tilings: tuple[TConv3DApiTiling, ...]
    costs: tuple[Estimate, ...]
    evaluated: int

    @property
    def best(self) -> TConv3DApiTiling:
        """The cheapest tiling."""
        return self.tilings[0]

    @property
    def cost(self) -> Estimate:
        """Its estimate."""
        return self.costs[0]

    def __repr__(self) -> str:
        t, cost = self.best, self.cost
        return (
            f"<SearchResult: {cost.microseconds:.1f} us on {cost.setting.soc.name} with "
            f"mL0={t.mL0} kL0={t.kL0} nL0={t.nL0}; {len(self.tilings)} tiling(s) kept>"
        )


def search_tiling(
    problem: Conv3DProblem,
    *,
    soc: SocLike = "A2",
    top_k: int = 1,
    pin: Mapping[str, int] | None = None,
    preset: str | None = None,
    distinct: bool = False,
) -> SearchResult:
    """The optimum of `estimate` over every legal tile size and flag, with even core splits.

    The same call always gives the same result. The vendor's API does not let users set these
    fields; a result suits hand-written kernels, tuning entries, and choosing layer shapes.

    Args:
        problem: the layer.
        soc: the chip.
        top_k: how many tilings to return, if there are so many.
        pin: values for any fields. Single bits of `pBufferFlag` go by the names `doubleL0A`,
            `doubleL0B`, `doubleL0C`, `doubleAL1` and `doubleBL1`.
        preset: "api" pins what the vendor's shipped kernel fixes: weights bypass L1, and L0A and
            L0B are single-buffered. "operator" keeps to the core splits that the operator can run.
        distinct: give the best tiling of each of the `top_k` best L0 tile shapes, as candidates to
            time on a device. Otherwise the next best mostly differ in a flag.

    Returns:
        The `.best` tiling and its `.cost`, and the `top_k` best as `.tilings` and `.costs`.
    """
    return _search_all("search_tiling", [problem], soc, top_k, pin, preset, distinct, None)[0]


def search_tilings(
    problems: Iterable[Conv3DProblem],
    *,
    soc: SocLike = "A2",
    top_k: int = 1,
    pin: Mapping[str, int] | None = None,
    preset: str | None = None,
    distinct: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[SearchResult]:
    """`search_tiling` for many layers, which go through the devices together.

    Args:
        problems: the layers. One that stands twice is searched once.
        soc, top_k, pin, preset, distinct: as for `search_tiling`.
        progress: called after each layer, with the number done and the number to do.

    Returns:
        For each layer, in order, just what `search_tiling` gives.
    """
    if isinstance(problems, Conv3DProblem):
        raise AscendError("search_tilings: give a list of problems, or call search_tiling.")
    return _search_all("search_tilings", [*problems], soc, top_k, pin, preset, distinct, progress)


class ProblemError(AscendError):
    """Says which of many problems was refused."""

    def __init__(self, index: int, reason: AscendError, among: int) -> None:
        super().__init__(f"problem {index}: {reason}" if among > 1 else str(reason))
        self.index, self.reason = index, reason


def _search_all(
    api: str,
    problems: Sequence[Conv3DProblem],
    soc: SocLike,
    top_k: int,
    pin: Mapping[str, int] | None,
    preset: str | None,
    distinct: bool,
    progress: Callable[[int, int], None] | None,
) -> list[SearchResult]:
    chip, top_k = get_soc(soc), as_int(top_k, f"{api}: top_k", 1, MAX_TOP_K)
    unique = dict.fromkeys(require_problem(api, problem) for problem in problems)
    by_scorer, results = collections.defaultdict(list), {}
    for problem in unique:
        by_scorer[Scorer.of(problem.precision, chip)].append(problem)

    @contextlib.contextmanager
    def blaming(problem: Conv3DProblem) -> Iterator[None]:
        try:
            yield
        except AscendError as error:
            raise ProblemError(problems.index(problem), error, len(problems)) from None

    def begin(problem: Conv3DProblem) -> _Search:
        with blaming(problem):
            return _Search(api, problem, chip, pin or {}, preset, top_k, bool(distinct))

    for scorer, own in by_scorer.items():
        for search in cast(Iterator[_Search], run_together(map(begin, own), scorer)):
            with blaming(search.problem):
                results[search.problem] = search.result()
            if progress is not None:
                progress(len(results), len(unique))
    return [results[problem] for problem in problems]


class _Search(BranchAndBound):
    def __init__(
        self,
        api: str,
        problem: Conv3DProblem,
        soc: Soc,
        pin: Mapping[str, int],
        preset: str | None,
        top_k: int,
        distinct: bool,
    ) -> None:
        self.api, self.problem, self.for_operator = api, problem, preset == "operator"
        self.setting = setting = resolve_setting(api, problem, soc)
        self.base = base = smallest_tiling(api, problem, setting)
        self.pins = pins = resolve_pins(base, setting, pin, preset)
        space = build_space(base, setting, pins, self.for_operator)
        # The default tiling, bent to the pins, gives the first cost to beat if it is still legal.
        default = point_of(plan_tiling(base, setting)) | dict.fromkeys(FULL_LOADS, 0) | pins
        start = boxes(**{name: [value] for name, value in default.items()})
        fields = np.array([min(value, CEILING) for value in vars(base).values()], np.int32)
        subject = Subject(facts_of(base, setting, pins).packed(), fields)
        super().__init__(subject, space, start[..., : 1 - self.for_operator], top_k, distinct)

    def result(self) -> SearchResult:
        if not len(self.points):
            pinned = listed(f"{name}={value}" for name, value in self.pins.items())
            raise AscendError(
                f"{self.api}: no legal tiling has {pinned}; pin fewer fields, or smaller sizes."
            )
        setting, p, costs = self.setting, self.setting.mode, {}
        flags = {name: self.pins[name] for name in FULL_LOADS if name in self.pins}
        for point in self.points.tolist():
            t = dataclasses.replace(
                geometry.with_full_load_flags(tiling_at(self.base, point), p), **flags
            )
            split = (
                operator_split(t, p, setting.batch, setting.soc.cube_cores)
                if self.for_operator
                else None
            )
            costs[t] = estimate_in(dataclasses.replace(setting, split=split), t)
        tilings = sorted(costs, key=lambda tiling: float(costs[tiling].cycles))
        return SearchResult(tuple(tilings), tuple(costs[t] for t in tilings), self.evaluated)
