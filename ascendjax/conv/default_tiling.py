"""get_tiling: a legal, good tiling at once, in plain Python."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from ascendjax.conv import geometry
from ascendjax.conv.geometry import ACCUMULATOR_BYTES, C0, ITEM_BYTES, Buffer
from ascendjax.conv.problem import Conv3DProblem, problem_fields, require_problem
from ascendjax.conv.rules import MAX_KAL1, complaints, host_rules, range_rules
from ascendjax.conv.setting import Setting, resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import ceil_div, divisors, round_up
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError


def get_tiling(problem: Conv3DProblem, *, soc: SocLike = "A2") -> TConv3DApiTiling:
    """A legal tiling that spreads the problem over the chip's cores, or the reason for none.

    The heuristic is this project's own: the vendor's GetTiling will choose differently.
    """
    setting = resolve_setting("get_tiling", require_problem("get_tiling", problem), soc)
    smallest = smallest_tiling("get_tiling", problem, setting)
    return _Planner(smallest, setting).plan()


def plain_tiling(problem: Conv3DProblem) -> TConv3DApiTiling:
    """Single fractals on one core. It is no heuristic, so it never changes."""
    fields = problem_fields(problem)
    return TConv3DApiTiling(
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


def smallest_tiling(api: str, problem: Conv3DProblem, setting: Setting) -> TConv3DApiTiling:
    """`plain_tiling`, if the chip can run it. If not, it can run none, and the reason is raised."""
    t = plain_tiling(problem)
    is_vast = max(vars(t).values()) >= 2**32
    limits = host_rules(t, setting.batch, setting.bias_bytes, setting.soc.l1_usable_bytes)
    if broken := complaints(t, itertools.chain(limits, range_rules(t) if is_vast else ())):
        raise AscendError(f"{api}: no tiling exists: {'; '.join(text for _, text in broken)}.")
    return t


class _Planner:
    """Picks a core split, then the best of a few tile shapes, by a rough count of cycles.

    The count ignores most of what `estimate` models. It only has to rank, and to be quick.
    """

    def __init__(self, t: TConv3DApiTiling, setting: Setting) -> None:
        self.t, self.setting, self.soc = t, setting, setting.soc
        self.k, self.unit = geometry.k_total(t), geometry.k_unit(t)
        self.k_blocks = geometry.k_block_sizes(t, MAX_KAL1)
        self.row_bytes = self.k // self.unit * t.orgWi * C0 * ITEM_BYTES
        self.span = geometry.axes(t)[1].span
        self.img2col_cycles = geometry.img2col_cycles(t)

    def plan(self) -> TConv3DApiTiling:
        _, d, m, n = min(self._splits())
        cycles_and_fields = (
            self._fill_buffers(d, m, n, m_tile, n_tile)
            for n_tile in {_even_tile(n, most) for most in (64, 128, 256)}
            for m_tile in {_even_tile(m, self._tallest(n_tile) // part) for part in (1, 2)}
        )
        _, fields = min(cycles_and_fields, key=lambda pair: pair[0])
        split = {"singleCoreDo": d, "singleCoreM": m, "singleCoreCo": n}
        return geometry.with_full_load_flags(dataclasses.replace(self.t, **split, **fields))

    def _splits(self) -> Iterator[tuple[float, int, int, int]]:
        """Even splits that fill the cores, in one round or in a few."""
        t, cores, batch = self.t, self.soc.cube_cores, self.setting.batch
        m_all, n1 = geometry.m_total(t), ceil_div(t.orgCo, C0)
        for per_item in {cores // math.gcd(cores, batch), max(cores // batch, 1)}:
            cuts = divisors(per_item)
            for d in {ceil_div(t.orgDo, parts) for parts in (*cuts, min(t.orgDo, per_item))}:
                d_parts = ceil_div(t.orgDo, d)
                spare = per_item // d_parts
                for n in {min(C0 * ceil_div(n1, parts), t.orgCo) for parts in divisors(spare)}:
                    n_parts = ceil_div(t.orgCo, n)
                    m = min(round_up(ceil_div(m_all, spare // n_parts), C0), m_all)
                    rounds = ceil_div(batch * d_parts * n_parts * ceil_div(m_all, m), cores)
                    n_tile = _even_tile(n, 128)
                    m_tile = _even_tile(m, self._tallest(n_tile))
                    kept = self.k * n_tile * ITEM_BYTES < self.soc.l1_usable_bytes // 2
                    yield rounds * self._cycles(d, m, n, m_tile, n_tile, 64, kept), d, m, n

    def _tallest(self, n_tile: int) -> int:
        """The largest mL0 that fits L0C, and leaves a double-buffered L0A a depth of 32."""
        return min(self.soc.l0c_bytes // (ACCUMULATOR_BYTES * n_tile), self.soc.l0a_bytes // 128)

    def _cycles(
        self, d: int, m: int, n: int, m_tile: int, n_tile: int, k_step: int, kept: bool
    ) -> float:
        """Of one core block, by its busiest pipe. `kept` is whether the weights stay in L1."""
        pipes, m_tiles, n_tiles = self.soc.pipes, d * ceil_div(m, m_tile), ceil_div(n, n_tile)
        m1, n1, k1 = d * ceil_div(m, C0), ceil_div(n, C0), self.k // C0
        steps = m_tiles * n_tiles * ceil_div(self.k, k_step)
        weight_bytes = n1 * C0 * self.k * ITEM_BYTES
        rows = min(m_tile / self.t.orgWo * self.t.strideH + self.span - 0.5, self.t.orgHi)
        read = m_tiles * n_tiles * rows * self.row_bytes + weight_bytes * (1 if kept else m_tiles)
        return max(
            m1 * n1 * k1 + steps * pipes.cube_step_overhead,
            m1 * k1 * n_tiles * self.img2col_cycles + m_tiles * weight_bytes / pipes.l0b_rate,
            read / pipes.gm_shared_rate,
        )

    def _fill_buffers(
        self, d: int, m: int, n: int, m_tile: int, n_tile: int
    ) -> tuple[float, dict[str, int]]:
        soc, bias_bytes = self.soc, self.setting.bias_bytes
        room = soc.l1_usable_bytes - round_up(n, C0) * bias_bytes
        while (
            per_unit := geometry.l1_input_bytes(self.t, 1, min(m_tile, m))
        ) > room and m_tile > C0:
            m_tile = round_up(m_tile // 2, C0)
        l0_depth = min(soc.l0a_bytes // m_tile, soc.l0b_bytes // n_tile) // (2 * ITEM_BYTES)
        fits_bias_table = not bias_bytes or n_tile * ACCUMULATOR_BYTES <= soc.bias_table_bytes
        if per_unit > room or l0_depth < C0 or not fits_bias_table:
            return math.inf, {}
        input_copies = 2 if 2 * per_unit <= room else 1
        per_k_input, per_k_weight = input_copies * per_unit / self.unit, n_tile * ITEM_BYTES
        is_reused = d * m > m_tile
        kept = is_reused and self.unit * per_k_input + self.k * per_k_weight <= room
        if kept:
            deepest = (room - self.k * per_k_weight) / per_k_input
        elif streams := is_reused and self.unit * (per_k_input + 2 * per_k_weight) <= room:
            deepest = room / (per_k_input + 2 * per_k_weight)
        else:
            deepest = room / per_k_input
        if not is_reused:
            # With a single tile, loading overlaps computing only if K comes in several blocks.
            deepest = min(deepest, self.k / 3)

        def step_for(k_block: int) -> int:
            common = math.gcd(k_block, self.k if kept else 0) // C0
            return C0 * next(
                k for k in range(min(l0_depth // C0, common), 0, -1) if common % k == 0
            )

        k_blocks = [size for size in self.k_blocks if size <= max(deepest, self.unit)]
        k_step, k_block = max((step_for(size), size) for size in k_blocks[-3:])
        k_weight = self.k if kept else k_block if streams else 0
        doubled = {
            Buffer.L0A: True,
            Buffer.L0B: True,
            Buffer.L0C: 2 * m_tile * n_tile * ACCUMULATOR_BYTES <= soc.l0c_bytes,
            Buffer.AL1: input_copies == 2,
            Buffer.BL1: bool(k_weight) and not kept,
        }
        cycles = self._cycles(d, m, n, m_tile, n_tile, k_step, kept) * (3 - input_copies)
        if not doubled[Buffer.L0C]:
            cycles += d * m * n * ITEM_BYTES / soc.pipes.fixpipe_rate
        return cycles, {
            "mL0": m_tile,
            "kL0": k_step,
            "nL0": n_tile,
            "mAL1": m_tile,
            "kAL1": k_block,
            "kBL1": k_weight,
            "nBL1": n_tile if k_weight else 0,
            "biasFullLoadFlag": bias_bytes > 0,
            "pBufferFlag": sum(is_doubled << buffer for buffer, is_doubled in doubled.items()),
        }


def _even_tile(size: int, most: int) -> int:
    """The smallest multiple of 16 that covers `size` in as few tiles as `most` allows."""
    return round_up(ceil_div(size, ceil_div(size, max(most // C0, 1) * C0)), C0)
