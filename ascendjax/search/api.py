"""search_tiling and search_tilings: the cheapest legal tiling under the cost model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem, mode_of, require_problem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import operator_split
from ascendjax.conv.tiling.heuristic import smallest_tiling
from ascendjax.conv.tiling.planner import plan_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling
from ascendjax.core.args import as_int
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.branch_and_bound import BranchAndBound, run_together
from ascendjax.search.cost import Estimate, estimate_in
from ascendjax.search.pins import resolve_pins
from ascendjax.search.scoring import pack_layer, scorer_for
from ascendjax.search.space import (
    FULL_LOADS,
    Boxes,
    build_space,
    make_boxes,
    tiling_at,
    variables_of,
)

MAX_TOP_K = 1000


@dataclasses.dataclass(frozen=True, repr=False)
class SearchResult:
    """What `search_tiling` found.

    Attributes:
        tilings: the best tilings, cheapest first.
        costs: the estimate of each.
        evaluated: how many tilings were priced, and groups of them bounded.
    """

    tilings: tuple[TConv3DApiTiling, ...]
    costs: tuple[Estimate, ...]
    evaluated: int

    @property
    def best(self) -> TConv3DApiTiling:
        """Return the cheapest tiling."""
        return self.tilings[0]

    @property
    def cost(self) -> Estimate:
        """Return the estimate of the cheapest tiling."""
        return self.costs[0]

    def __repr__(self) -> str:
        t = self.best
        cost = self.cost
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
    """Find the optimum of `estimate` over every legal tile size and flag, with even core splits.

    The same call always gives the same result. The vendor's API does not let users set these
    fields; a result suits hand-written kernels, tuning entries, and choosing layer shapes.

    Args:
        problem: the layer.
        soc: the chip.
        top_k: how many tilings to return, if there are so many.
        pin: values for any fields. Single bits of `pBufferFlag` go by the names `doubleL0A`,
            `doubleL0B`, `doubleL0C`, `doubleAL1` and `doubleBL1`.
        preset: "api" pins what the vendor's shipped kernel fixes: weights bypass L1, and L0A and
            L0B are single-buffered. "operator" keeps to the core splits that the operator can run,
            and passes the weights through L1 if they fit, as a tuned entry must.
        distinct: give the best tiling of each of the `top_k` best L0 tile shapes, as candidates to
            time on a device. Otherwise the next best mostly differ in a flag.

    Returns:
        The `.best` tiling and its `.cost`, and the `top_k` best as `.tilings` and `.costs`.
    """
    options = _check_options("search_tiling", soc, top_k, pin, preset, distinct)
    (result,) = _search_all([problem], options, progress=None)
    return result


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
    """Run `search_tiling` for many layers, which go through the devices together.

    Args:
        problems: the layers. One that stands twice is searched once.
        soc, top_k, pin, preset, distinct: as for `search_tiling`.
        progress: called after each layer, with the number done and the number to do.

    Returns:
        For each layer, in order, just what `search_tiling` gives.
    """
    if isinstance(problems, Conv3DProblem):
        raise AscendError("search_tilings: give a list of problems, or call search_tiling.")
    problems = list(problems)
    options = _check_options("search_tilings", soc, top_k, pin, preset, distinct)
    return _search_all(problems, options, progress)


class ProblemError(AscendError):
    """The refusal of one of several problems, with its `index` in the list and the `reason`."""

    def __init__(self, index: int, reason: AscendError, among: int) -> None:
        super().__init__(f"problem {index}: {reason}" if among > 1 else str(reason))
        self.index = index
        self.reason = reason


class _Options(NamedTuple):
    """The arguments that hold for every layer of a call."""

    api: str
    """The name of the public function, for messages."""
    soc: Soc
    top_k: int
    pin: Mapping[str, int]
    preset: str | None
    distinct: bool


def _check_options(
    api: str,
    soc: SocLike,
    top_k: int,
    pin: Mapping[str, int] | None,
    preset: str | None,
    distinct: bool,
) -> _Options:
    """Check the arguments that need no layer. The pins are checked for each layer in turn."""
    return _Options(
        api=api,
        soc=get_soc(soc),
        top_k=as_int(top_k, f"{api}: top_k", 1, MAX_TOP_K),
        pin=pin or {},
        preset=preset,
        distinct=bool(distinct),
    )


def _search_all(
    problems: Sequence[Conv3DProblem],
    options: _Options,
    progress: Callable[[int, int], None] | None,
) -> list[SearchResult]:
    """Search each different layer once, and return a result for every entry of `problems`."""
    unique = dict.fromkeys(require_problem(options.api, problem) for problem in problems)
    problems_by_scorer = collections.defaultdict(list)
    for problem in unique:
        scorer = scorer_for(mode_of(problem, options.soc), options.soc)
        problems_by_scorer[scorer].append(problem)

    @contextlib.contextmanager
    def errors_name(problem: Conv3DProblem) -> Iterator[None]:
        """Add the problem's place in the list to any refusal."""
        try:
            yield
        except AscendError as error:
            raise ProblemError(problems.index(problem), error, len(problems)) from None

    def start_search(problem: Conv3DProblem) -> _LayerSearch:
        with errors_name(problem):
            return _LayerSearch(problem, options)

    results = {}
    for scorer, its_problems in problems_by_scorer.items():
        # A search is set up only when its turn comes, because its space can be large.
        searches = (start_search(problem) for problem in its_problems)
        for search in run_together(searches, scorer):
            with errors_name(search.problem):
                results[search.problem] = search.result()
            if progress is not None:
                progress(len(results), len(unique))
    return [results[problem] for problem in problems]


class _LayerSearch(BranchAndBound):
    """The search for one layer, from the user's arguments to a `SearchResult`."""

    def __init__(self, problem: Conv3DProblem, options: _Options) -> None:
        self.api = options.api
        self.problem = problem
        self.for_operator = options.preset == "operator"
        self.setting = resolve_setting(self.api, problem, options.soc)
        self.base = smallest_tiling(self.api, problem, self.setting)
        self.pins = resolve_pins(self.base, self.setting, options.pin, options.preset)
        super().__init__(
            space=build_space(self.base, self.setting, self.pins, self.for_operator),
            layer=pack_layer(self.base, self.setting, self.pins),
            # The operator may be unable to run the default tiling's core split.
            start=None if self.for_operator else self._default_point(),
            keep=options.top_k,
            distinct=options.distinct,
        )

    def _default_point(self) -> Boxes:
        """Return the default tiling with the pinned values put in. That may make it illegal."""
        values = variables_of(plan_tiling(self.base, self.setting))
        values.update(dict.fromkeys(FULL_LOADS, 0))
        values.update(self.pins)
        return make_boxes(**{name: [value] for name, value in values.items()})

    def result(self) -> SearchResult:
        """Return what the finished search found, or refuse pins that leave no legal tiling."""
        if len(self.points) == 0:
            pinned = listed(f"{name}={value}" for name, value in self.pins.items())
            raise AscendError(
                f"{self.api}: no legal tiling has {pinned}; pin fewer fields, or smaller sizes."
            )
        costs = {}
        for point in self.points.tolist():
            tiling = self._build_tiling(point)
            costs[tiling] = self._estimate(tiling)
        # The search ranked in float32, and the estimates are in float64.
        tilings = sorted(costs, key=lambda tiling: float(costs[tiling].cycles))
        return SearchResult(
            tilings=tuple(tilings),
            costs=tuple(costs[tiling] for tiling in tilings),
            evaluated=self.evaluated,
        )

    def _build_tiling(self, point: list[int]) -> Tiling:
        """Build a point's tiling, with each full-load flag set where it is true and not pinned."""
        tiling = geometry.with_full_load_flags(tiling_at(self.base, point), self.setting.mode)
        pinned_flags = {name: self.pins[name] for name in FULL_LOADS if name in self.pins}
        return dataclasses.replace(tiling, **pinned_flags)

    def _estimate(self, tiling: Tiling) -> Estimate:
        """Price a tiling. For the operator, the rounds are those of its own core split."""
        setting = self.setting
        if self.for_operator:
            split = operator_split(tiling, setting.mode, setting.batch, setting.soc.cube_cores)
            setting = dataclasses.replace(setting, split=split)
        return estimate_in(setting, tiling)
