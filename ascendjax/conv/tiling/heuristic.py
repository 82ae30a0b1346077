"""get_tiling: a legal, good tiling at once, in plain Python."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ascendjax.conv.precision import ACCUMULATOR_BYTES, GRANULE
from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling import geometry, rules
from ascendjax.conv.tiling.check import require_same_problem, runnable
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.problem_fields import problem_fields
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling
from ascendjax.core.arith import ceil_div, divisors, round_up
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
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
    setting = resolve_setting(
        "get_tiling", require_problem("get_tiling", problem), soc, strict=strict
    )
    smallest = smallest_tiling("get_tiling", problem, setting)
    return _Planner(smallest, setting).plan()


def tiling_for(api: str, problem: Conv3DProblem, tiling: Tiling | None, soc: SocLike) -> Tiling:
    """The default tiling, or the given one if it can run this problem."""
    if tiling is None:
        return get_tiling(problem, soc=soc)
    tiling = runnable(api, tiling, problem.precision)
    require_same_problem(api, tiling, problem)
    return tiling


def plain_tiling(problem: Conv3DProblem) -> Tiling:
    """Single fractals on one core. It is no heuristic, so it never changes."""
    fields, c0 = problem_fields(problem), problem.precision.c0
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
    """`plain_tiling`, if the chip can run it. If not, it can run none, and the reason is raised."""
    t = plain_tiling(problem)
    limits = rules.host_rules(t, setting)
    # Checking every field's range takes as long as planning, and only vast ones can be outside it.
    if max(vars(t).values()) >= 2**32:
        limits = itertools.chain(limits, rules.range_rules(t))
    if reasons := rules.joined_complaints(t, limits):
        raise AscendError(f"{api}: no tiling exists: {reasons}.")
    return t


class _Share(NamedTuple):
    """One core's block."""

    planes: int
    positions: int
    channels: int


class _Candidate(NamedTuple):
    cycles: float
    fields: dict[str, int]


class _Planner:
    """Picks a core split, then the best of a few tile shapes, by a rough count of cycles.

    The count ignores most of what `estimate` models. It only has to rank, and to be quick.
    """

    def __init__(self, t: Tiling, setting: Setting) -> None:
        self.t, self.setting, self.soc = t, setting, setting.soc
        self.precision = p = setting.precision
        self.k, self.unit = geometry.k_total(t, p), geometry.k_unit(t, p)
        self.k_blocks = geometry.k_block_sizes(t, p, rules.max_kal1(t, p))
        self.row_bytes = self.k // self.unit * t.orgWi * p.block_bytes
        self.span = geometry.axes(t)[1].span
        self.img2col_cycles = float(geometry.img2col_cycles(t))

    def plan(self) -> Tiling:
        _, share = min(self._splits())
        candidates = (
            self._fill_buffers(share, m_tile, n_tile)
            for n_tile in {_even_tile(share.channels, most) for most in (64, 128, 256)}
            for m_tile in {
                _even_tile(share.positions, self._tallest(n_tile) // part) for part in (1, 2)
            }
        )
        best = min(candidates, key=lambda candidate: candidate.cycles)
        tiling = dataclasses.replace(
            self.t,
            singleCoreDo=share.planes,
            singleCoreM=share.positions,
            singleCoreCo=share.channels,
            **best.fields,
        )
        return geometry.with_full_load_flags(tiling, self.precision)

    def _splits(self) -> Iterator[tuple[float, _Share]]:
        """Even splits that fill the cores, in one round or in a few, each after its cycles."""
        cores, batch = (
            self.soc.cube_cores,
            self.setting.batch * geometry.merging(self.t, self.precision).count,
        )
        for blocks_per_item in {cores // math.gcd(cores, batch), max(cores // batch, 1)}:
            for share, blocks in self._shares(blocks_per_item):
                n_tile = _even_tile(share.channels, 128)
                m_tile = _even_tile(share.positions, self._tallest(n_tile))
                weight_bytes = self.k * n_tile * self.precision.item_bytes
                keeps_weights = weight_bytes < self.soc.l1_usable_bytes // 2
                cycles = self._cycles(share, m_tile, n_tile, 64, keeps_weights)
                yield ceil_div(batch * blocks, cores) * cycles, share

    def _shares(self, most: int) -> Iterator[tuple[_Share, int]]:
        """Ways to cut one batch item into up to `most` blocks: Dout first, then Cout, then M."""
        t, n_all = self.t, geometry.n_total(self.t, self.precision)
        m_all, n_granules = geometry.m_total(t), ceil_div(n_all, GRANULE)
        for planes in {ceil_div(t.orgDo, parts) for parts in (*divisors(most), min(t.orgDo, most))}:
            d_parts = ceil_div(t.orgDo, planes)
            spare = most // d_parts
            widths = {GRANULE * ceil_div(n_granules, parts) for parts in divisors(spare)}
            for channels in {min(width, n_all) for width in widths}:
                n_parts = ceil_div(n_all, channels)
                positions = min(round_up(ceil_div(m_all, spare // n_parts), GRANULE), m_all)
                blocks = d_parts * n_parts * ceil_div(m_all, positions)
                yield _Share(planes, positions, channels), blocks

    def _tallest(self, n_tile: int) -> int:
        """The largest mL0 that fits L0C, and leaves a double-buffered L0A two blocks of K."""
        by_l0c = self.soc.l0c_bytes // (ACCUMULATOR_BYTES * n_tile)
        return min(by_l0c, self.soc.l0a_bytes // (4 * self.precision.block_bytes))

    def _cycles(
        self, share: _Share, m_tile: int, n_tile: int, k_step: int, keeps_weights: bool
    ) -> float:
        """Of one core block, by its busiest pipe."""
        t, p, pipes = self.t, self.precision, self.soc.pipes
        m_tiles = share.planes * ceil_div(share.positions, m_tile)
        n_tiles = ceil_div(share.channels, n_tile)
        m_granules = share.planes * ceil_div(share.positions, GRANULE)
        n_granules = ceil_div(share.channels, GRANULE)
        steps = m_tiles * n_tiles * ceil_div(self.k, k_step)
        weight_bytes = n_granules * GRANULE * self.k * p.item_bytes
        rows = min(m_tile / t.orgWo * t.strideH + self.span - 0.5, t.orgHi)

        cube = m_granules * n_granules * (self.k // p.k_per_cycle)
        load_l0a = m_granules * (self.k // p.c0) * n_tiles * self.img2col_cycles
        load_l0b = m_tiles * weight_bytes / pipes.l0b_rate
        input_read = m_tiles * n_tiles * rows * self.row_bytes
        weight_read = weight_bytes * (1 if keeps_weights else m_tiles)
        return max(
            cube + steps * pipes.cube_step_overhead,
            load_l0a + load_l0b,
            (input_read + weight_read) / pipes.gm_shared_rate,
        )

    def _fill_buffers(self, share: _Share, m_tile: int, n_tile: int) -> _Candidate:
        """The sizes along K and the flags that suit a tile. It costs infinity if it cannot fit."""
        soc, p, bias_bytes = self.soc, self.precision, self.setting.bias_bytes
        room = soc.l1_usable_bytes - round_up(share.channels, GRANULE) * bias_bytes

        def bytes_per_unit(m_tile: int) -> int:
            return geometry.l1_input_bytes(self.t, p, 1, min(m_tile, share.positions))

        while (per_unit := bytes_per_unit(m_tile)) > room and m_tile > GRANULE:
            m_tile = round_up(m_tile // 2, GRANULE)
        l0_depth = min(soc.l0a_bytes // m_tile, soc.l0b_bytes // n_tile) // (2 * p.item_bytes)
        fits_bias_table = not bias_bytes or n_tile * ACCUMULATOR_BYTES <= soc.bias_table_bytes
        if per_unit > room or l0_depth < p.c0 or not fits_bias_table:
            return _Candidate(math.inf, {})

        input_copies = 2 if 2 * per_unit <= room else 1
        weights, deepest = self._share_l1(
            room,
            input_per_k=input_copies * per_unit / self.unit,
            weight_per_k=n_tile * p.item_bytes,
            is_one_tile=share.planes * share.positions <= m_tile,
        )
        k_step, k_block = self._k_sizes(deepest, l0_depth, weights == "kept")
        k_weight = {"kept": self.k, "streamed": k_block, "bypassed": 0}[weights]
        doubled = {
            Buffer.L0A: True,
            Buffer.L0B: True,
            Buffer.L0C: 2 * m_tile * n_tile * ACCUMULATOR_BYTES <= soc.l0c_bytes,
            Buffer.AL1: input_copies == 2,
            Buffer.BL1: weights == "streamed",
        }
        cycles = self._cycles(share, m_tile, n_tile, k_step, weights == "kept")
        if not doubled[Buffer.AL1]:
            cycles *= 2
        if not doubled[Buffer.L0C]:
            cycles += math.prod(share) * p.item_bytes / soc.pipes.fixpipe_rate
        fields = {
            "mL0": m_tile,
            "kL0": k_step,
            "nL0": n_tile,
            "mAL1": m_tile,
            "kAL1": k_block,
            "kBL1": k_weight,
            "nBL1": n_tile if k_weight else 0,
            "biasFullLoadFlag": int(bias_bytes > 0),
            "pBufferFlag": sum(is_doubled << buffer for buffer, is_doubled in doubled.items()),
        }
        return _Candidate(cycles, fields)

    def _share_l1(
        self, room: int, input_per_k: float, weight_per_k: int, is_one_tile: bool
    ) -> tuple[str, float]:
        """Whether the weights are kept in L1, streamed or bypassed; and the deepest kAL1 then."""
        if is_one_tile:
            # Nothing is reused, and loading overlaps computing only if K comes in several blocks.
            return "bypassed", min(room / input_per_k, self.k / 3)
        if self.unit * input_per_k + self.k * weight_per_k <= room:
            return "kept", (room - self.k * weight_per_k) / input_per_k
        if self.unit * (input_per_k + 2 * weight_per_k) <= room:
            return "streamed", room / (input_per_k + 2 * weight_per_k)
        return "bypassed", room / input_per_k

    def _k_sizes(self, deepest: float, l0_depth: int, keeps_weights: bool) -> tuple[int, int]:
        """kL0 and kAL1: of the three deepest blocks that fit, the one with the longest step."""
        c0 = self.precision.c0

        def longest_step(k_block: int) -> int:
            # A step must divide both L1 blocks (R3).
            granules = (math.gcd(k_block, self.k) if keeps_weights else k_block) // c0
            most = min(l0_depth // c0, granules)
            return c0 * next(count for count in range(most, 0, -1) if granules % count == 0)

        k_blocks = [size for size in self.k_blocks if size <= max(deepest, self.unit)]
        return max((longest_step(size), size) for size in k_blocks[-3:])


def _even_tile(size: int, most: int) -> int:
    """The smallest multiple of 16 that covers `size` in as few tiles as `most` allows."""
    tiles = ceil_div(size, max(most // GRANULE, 1) * GRANULE)
    return round_up(ceil_div(size, tiles), GRANULE)
