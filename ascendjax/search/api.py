"""search_tiling: the cheapest legal tiling under the cost model."""

import dataclasses
from collections.abc import Mapping

from ascendjax.conv import geometry
from ascendjax.conv.default_tiling import get_tiling, smallest_tiling
from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.setting import resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.branch_and_bound import BranchAndBound
from ascendjax.search.cost import Estimate, estimate
from ascendjax.search.scoring import Scorer
from ascendjax.search.space import FULL_LOADS, boxes, build_space, point_of, resolve_pins, tiling_at

MAX_TOP_K = 1000


@dataclasses.dataclass(frozen=True)
class SearchResult:
    tilings: tuple[TConv3DApiTiling, ...]
    """The best found, cheapest first."""
    costs: tuple[Estimate, ...]
    evaluated: int
    """Tilings priced, and groups of them bounded."""

    @property
    def best(self) -> TConv3DApiTiling:
        return self.tilings[0]

    @property
    def cost(self) -> Estimate:
        return self.costs[0]


def search_tiling(
    problem: Conv3DProblem,
    *,
    soc: SocLike = "A2",
    top_k: int = 1,
    pin: Mapping[str, int] | None = None,
    preset: str | None = None,
) -> SearchResult:
    """The optimum of `estimate` over every legal tile size and flag, with even core splits.

    The same call always gives the same result. The vendor's API does not let users set these
    fields; a result suits hand-written kernels, tuning entries, and choosing layer shapes.

    Args:
        top_k: how many tilings to return, if there are so many.
        pin: values for any fields. Single bits of `pBufferFlag` go by the names `doubleL0A`,
            `doubleL0B`, `doubleL0C`, `doubleAL1` and `doubleBL1`.
        preset: "api" pins what the vendor's shipped kernel fixes: weights bypass L1, and L0A and
            L0B are single-buffered.
    """
    api = "search_tiling"
    setting = resolve_setting(api, require_problem(api, problem), soc)
    top_k = as_int(top_k, f"{api}: top_k", 1, MAX_TOP_K)
    base = smallest_tiling(api, problem, setting)
    pins = resolve_pins(base, pin or {}, preset)
    space = build_space(base, setting, pins)

    # The default tiling, bent to the pins, gives the first cost to beat if it is still legal.
    default = point_of(get_tiling(problem, soc=soc)) | dict.fromkeys(FULL_LOADS, 0) | pins
    scorer = Scorer(base, setting, pins)
    points = BranchAndBound(space, scorer, top_k).run(boxes(**{k: [v] for k, v in default.items()}))
    if not points:
        pinned = listed(f"{name}={value}" for name, value in pins.items())
        raise AscendError(
            f"{api}: no legal tiling has {pinned}; pin fewer fields, or smaller sizes."
        )

    flags = {name: pins[name] for name in FULL_LOADS if name in pins}
    tilings = [
        dataclasses.replace(geometry.with_full_load_flags(tiling_at(base, point)), **flags)
        for point in points
    ]
    costs = {tiling: estimate(tiling, problem, soc=soc) for tiling in tilings}
    tilings.sort(key=lambda tiling: costs[tiling].cycles)
    return SearchResult(tuple(tilings), tuple(costs[t] for t in tilings), scorer.evaluated)
