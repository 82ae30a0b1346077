"""get_tiling: a legal, good tiling at once, in plain Python."""

from __future__ import annotations

from ascendjax.conv.problem import Conv3DProblem, mode_of, require_problem
from ascendjax.conv.tiling import rules
from ascendjax.conv.tiling.check import require_same_problem, runnable
from ascendjax.conv.tiling.planner import plan_tiling
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, problem_fields
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import GRANULE
from ascendjax.layout.groups import merge_groups


def get_tiling(
    problem: Conv3DProblem, *, soc: SocLike = "A2", strict: bool = False
) -> TConv3DApiTiling:
    """Pick a legal tiling that spreads the problem over the chip's cores, or say why none exists.

    The heuristic is this project's own: the vendor's GetTiling will choose differently.

    Args:
        problem: the layer.
        soc: the chip.
        strict: refuse float32 and groups, which the operator takes and the API does not.

    Returns:
        A static tiling.
    """
    require_problem("get_tiling", problem)
    setting = resolve_setting("get_tiling", problem, soc, strict=strict)
    smallest = smallest_tiling("get_tiling", problem, setting)
    return plan_tiling(smallest, setting)


def tiling_for(api: str, problem: Conv3DProblem, tiling: Tiling | None, soc: SocLike) -> Tiling:
    """Return the default tiling if none is given, or else the given one if it can run the layer."""
    if tiling is None:
        return get_tiling(problem, soc=soc)
    tiling = runnable(api, tiling, mode_of(problem, soc))
    require_same_problem(api, tiling, problem)
    return tiling


def plain_tiling(problem: Conv3DProblem) -> Tiling:
    """Return the tiling that computes single fractals on one core.

    It involves no choice, so it stays the same when the planner changes.
    """
    fields = problem_fields(problem)
    c0 = problem.precision.c0
    merged = merge_groups(fields["orgCi"], fields["orgCo"], problem.groups, c0)
    return Tiling(
        **fields,
        singleCoreDo=fields["orgDo"],
        singleCoreCo=merged.outputs,
        singleCoreM=fields["orgHo"] * fields["orgWo"],
        mL0=GRANULE,
        kL0=c0,
        nL0=GRANULE,
        mAL1=GRANULE,
        kAL1=fields["kernelH"] * fields["kernelW"] * c0,
        kBL1=0,
        nBL1=0,
        al1FullLoad=0,
        bl1FullLoad=0,
        iterateMNOrder=0,
        biasFullLoadFlag=0,
    )


def smallest_tiling(api: str, problem: Conv3DProblem, setting: Setting) -> Tiling:
    """Return `plain_tiling`, or refuse the layer: a chip that cannot run that one can run none."""
    t = plain_tiling(problem)
    limits = list(rules.host_rules(t, setting))
    # Checking every field's range takes as long as planning, and only vast ones can be outside it.
    if max(vars(t).values()) >= 2**32:
        limits.extend(rules.range_rules(t))
    reasons = rules.describe_violations(t, limits)
    if reasons:
        raise AscendError(f"{api}: no tiling exists: {reasons}.")
    return t
