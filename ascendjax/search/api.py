"""search_tiling: the cheapest legal tiling under the cost model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.heuristic import get_tiling, smallest_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.branch_and_bound import BranchAndBound
from ascendjax.search.cost import Estimate, estimate
from ascendjax.search.pins import resolve_pins
from ascendjax.search.scoring import Scorer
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
            L0B are single-buffered.

    Returns:
        The `.best` tiling and its `.cost`, and the `top_k` best as `.tilings` and `.costs`.
    """
    api = "search_tiling"
    setting = resolve_setting(api, require_problem(api, problem), soc)
    top_k = as_int(top_k, f"{api}: top_k", 1, MAX_TOP_K)
    base = smallest_tiling(api, problem, setting)
    pins = resolve_pins(base, setting, pin or {}, preset)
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
    found = (geometry.with_full_load_flags(tiling_at(base, at), setting.precision) for at in points)
    tilings = [dataclasses.replace(tiling, **flags) for tiling in found]
    costs = {tiling: estimate(tiling, problem, soc=soc) for tiling in tilings}
    tilings.sort(key=lambda tiling: float(costs[tiling].cycles))
    return SearchResult(tuple(tilings), tuple(costs[t] for t in tilings), scorer.evaluated)
