"""get_tiling: a legal, good tiling at once, in plain Python."""

import dataclasses
import math
from collections.abc import Iterator

from ascendjax.conv import geometry
from ascendjax.conv.geometry import ACCUMULATOR_BYTES, C0, ITEM_BYTES, Buffer
from ascendjax.conv.problem import Conv3DProblem, problem_fields, require_problem
from ascendjax.conv.rules import MAX_KAL1, complaints, host_rules, structure_rules
from ascendjax.conv.setting import Setting, resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import ceil_div, round_up
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError


def get_tiling(problem: Conv3DProblem, *, soc: SocLike = "A2") -> TConv3DApiTiling:
    """A legal tiling that spreads the problem over the chip's cores, or the reason for none.

    The heuristic is this project's own: the vendor's GetTiling will choose differently.
    """
    setting = resolve_setting("get_tiling", require_problem("get_tiling", problem), soc)
    smallest = smallest_tiling("get_tiling", problem, setting)
    return _grow_tiles(_split_over_cores(smallest, setting), setting)


def smallest_tiling(api: str, problem: Conv3DProblem, setting: Setting) -> TConv3DApiTiling:
    """Single fractals on one core. If this does not fit, nothing does, and the reason is raised."""
    fields = problem_fields(problem)
    t = TConv3DApiTiling(
        **fields,
        singleCoreDo=fields["orgDo"],
        singleCoreCo=fields["orgCo"],
        singleCoreM=fields["orgHo"] * fields["orgWo"],
        kAL1=fields["kernelH"] * fields["kernelW"] * C0,
        **dict.fromkeys(("mL0", "kL0", "nL0", "mAL1"), C0),
        **dict.fromkeys(("kBL1", "nBL1", "al1FullLoad", "bl1FullLoad"), 0),
        iterateMNOrder=0,
        biasFullLoadFlag=0,
    )
    limits = host_rules(t, setting.batch, setting.bias_bytes, setting.soc.l1_usable_bytes)
    if broken := complaints(t, limits) or complaints(t, structure_rules(t)):
        raise AscendError(f"{api}: no tiling exists: {'; '.join(text for _, text in broken)}.")
    return t


def _split_over_cores(t: TConv3DApiTiling, setting: Setting) -> TConv3DApiTiling:
    cores = setting.soc.cube_cores
    m1, n1 = ceil_div(geometry.m_total(t), C0), ceil_div(t.orgCo, C0)

    def splits() -> Iterator[tuple[float, int, int, int]]:
        for per_item in {cores // math.gcd(cores, setting.batch), max(cores // setting.batch, 1)}:
            for d_parts in range(1, min(per_item, t.orgDo) + 1):
                for n_parts in range(1, min(per_item // d_parts, n1) + 1):
                    d, n = ceil_div(t.orgDo, d_parts), ceil_div(n1, n_parts)
                    m = ceil_div(m1, per_item // (d_parts * n_parts))
                    blocks = (
                        setting.batch * ceil_div(t.orgDo, d) * ceil_div(n1, n) * ceil_div(m1, m)
                    )
                    yield ceil_div(blocks, cores) * d * (m + 1) * (n + 1), d, n, m

    _, d, n, m = min(splits())
    return dataclasses.replace(
        t,
        singleCoreDo=d,
        singleCoreCo=min(n * C0, t.orgCo),
        singleCoreM=min(m * C0, t.singleCoreM),
    )


def _grow_tiles(t: TConv3DApiTiling, setting: Setting) -> TConv3DApiTiling:
    soc, unit, c1 = setting.soc, geometry.k_unit(t), geometry.c1(t)
    n = _even_tile(t.singleCoreCo, min(256, soc.l0b_bytes // 64))
    room = soc.l1_usable_bytes - n * setting.bias_bytes
    if geometry.l1_input_bytes(t, 1, C0) > room:
        return t
    m = _even_tile(
        t.singleCoreM, min(soc.l0c_bytes // (ACCUMULATOR_BYTES * n), soc.l0a_bytes // 128)
    )
    while geometry.l1_input_bytes(t, 1, m) > room:
        m = round_up(m // 2, C0)
    per_unit = geometry.l1_input_bytes(t, 1, m)
    copies = 2 if 2 * per_unit <= room else 1
    most = min(room // (copies * per_unit), MAX_KAL1 // unit)
    if most >= c1:
        units = c1 * min(most // c1, t.kernelD)
    else:
        units = max(part for part in range(1, most + 1) if c1 % part == 0)
    deepest = min(soc.l0a_bytes // m, soc.l0b_bytes // n) // (2 * ITEM_BYTES)
    k = max(k for k in range(C0, deepest + 1, C0) if units * unit % k == 0)
    flags = 1 << Buffer.L0A | 1 << Buffer.L0B | (copies - 1) << Buffer.AL1
    return dataclasses.replace(t, mL0=m, nL0=n, kL0=k, mAL1=m, kAL1=units * unit, pBufferFlag=flags)


def _even_tile(size: int, most: int) -> int:
    """The smallest multiple of 16 that covers `size` in as few tiles as `most` allows."""
    return round_up(ceil_div(size, ceil_div(size, most // C0 * C0)), C0)
