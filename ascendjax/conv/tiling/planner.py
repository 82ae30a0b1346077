"""The default tiling: the best of a thousand sensible candidates, by a rough count of cycles.

The count follows `estimate`, but takes every tile as full and every core as busy. It only has to
rank, and to be quick. Candidates are NumPy arrays that broadcast over (split, nL0, mL0, policy,
kAL1), in float64, since a layer's sizes can be vast.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ascendjax.conv.tiling import geometry, rules
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, divisors
from ascendjax.cube.mode import ACCUMULATOR_BYTES, GRANULE

_FINALISTS, _MOST_K_BLOCKS = 4, 8
_SINGLE_BUFFER_STALL = 1.4
"""The cube waits for the copy, and then for the first load out of it."""


class _Weights(IntEnum):
    """How the weights reach the cube."""

    KEPT = 0
    """In L1, for all of the core's channels."""
    KEPT_BY_TILE = 1
    """In L1, for one column of tiles at a time."""
    STREAMED = 2
    BYPASSED = 3


class _Choices(NamedTuple):
    """What to try within each core split."""

    widest: tuple[int, ...]
    """Limits for nL0."""
    shares: tuple[float, ...]
    """Limits for mL0, as shares of what L0C holds."""
    policies: tuple[_Weights, ...]
    k_blocks: list[int]


@functools.lru_cache(maxsize=1024)
def plan_tiling(smallest: Tiling, setting: Setting) -> Tiling:
    """First a few choices rank the core splits, and then all are tried on the best of those."""
    planner, p = _Planner(smallest, setting), setting.mode
    blocks = _spread(
        geometry.k_block_sizes(smallest, p, rules.max_kal1(smallest, p)), _MOST_K_BLOCKS
    )
    few = _Choices((128,), (1, 0.5), (_Weights.KEPT_BY_TILE, _Weights.BYPASSED), _spread(blocks, 4))
    splits = planner.splits()
    cycles = _Candidates(planner, splits, few).cycles().reshape(len(splits), -1).min(axis=1)
    splits = splits[np.argsort(cycles, kind="stable")[:_FINALISTS]]
    every = _Choices((64, 128, 256), (1, 0.5, 0.25, 0.1), tuple(_Weights), blocks)
    candidates = _Candidates(planner, splits, every)
    cycles, fields = candidates.cycles(), candidates.fields()
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    if cycles[best] == np.inf:
        return smallest
    chosen = {
        name: int(values[tuple(at % size for at, size in zip(best, values.shape, strict=True))])
        for name, values in fields.items()
    }
    # Past 2**53, float64 may round a size up.
    for name in ("singleCoreDo", "singleCoreM"):
        chosen[name] = min(chosen[name], getattr(smallest, name))
    tiling = dataclasses.replace(smallest, **chosen, biasFullLoadFlag=int(setting.bias))
    return geometry.with_full_load_flags(tiling, p)


def _spread(values: list[int], most: int) -> list[int]:
    """The first, the last, and some evenly between them."""
    return sorted({values[round(step * (len(values) - 1) / (most - 1))] for step in range(most)})


def _along(axis: int, values: object) -> np.ndarray:
    return np.array(values, float).reshape((1,) * axis + (-1,) + (1,) * (4 - axis))


def _even_tile(granules: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As few tiles as `most` elements allow, and the smallest size that needs no more."""
    tiles = np.ceil(granules / np.maximum(most // GRANULE, 1))
    return tiles, GRANULE * np.ceil(granules / tiles)


class _Planner:
    """What the problem alone decides."""

    def __init__(self, t: Tiling, setting: Setting) -> None:
        self.t, self.setting, self.soc, self.p = t, setting, setting.soc, setting.mode
        self.k, self.unit = float(geometry.k_total(t, self.p)), geometry.k_unit(t, self.p)
        self.items = setting.batch * geometry.merging(t, self.p).count
        volume = setting.batch * t.orgDi * t.orgHi * t.orgWi
        self.input_bytes = float(volume * ceil_div(t.orgCi, self.p.c0) * self.p.block_bytes)
        self.weight_bytes = self.k * t.orgCo * self.p.item_bytes
        self.span = geometry.axes(t)[1].span
        self.row_bytes = self.k / self.unit * t.orgWi * self.p.block_bytes * self._share_of_data()
        self.img2col_cycles = float(geometry.img2col_cycles(t))
        # A stride longer than the kernel skips input rows, but only between whole output rows.
        self.skips_rows = t.strideH > self.span

    def splits(self) -> np.ndarray:
        """Rows of (planes, channels, positions, blocks) that fill the cores in a few rounds."""
        t, cores, found = self.t, self.soc.cube_cores, set()
        n_all, m_all = geometry.n_total(t, self.p), geometry.m_total(t)
        for most in {cores // math.gcd(cores, self.items), max(cores // self.items, 1)}:
            counts = {*divisors(most), 5, 7}
            for planes in {ceil_div(t.orgDo, min(parts, most)) for parts in counts}:
                d_parts = ceil_div(t.orgDo, planes)
                spare = most // d_parts
                for granules in {ceil_div(n_all, GRANULE * min(parts, spare)) for parts in counts}:
                    channels = min(GRANULE * granules, n_all)
                    n_parts = ceil_div(n_all, channels)
                    for positions in self._runs_of_m(spare // n_parts):
                        blocks = self.items * d_parts * n_parts * ceil_div(m_all, positions)
                        found.add((planes, channels, positions, blocks))
        return np.array(sorted(found), float)

    def _runs_of_m(self, most: int) -> Iterator[int]:
        """Even cuts of a plane into up to `most` parts."""
        m_all, rows = geometry.m_total(self.t), self.t.orgHo
        yield min(GRANULE * ceil_div(m_all, GRANULE * most), m_all)
        if self.skips_rows:
            yield m_all // next(parts for parts in range(most, 0, -1) if rows % parts == 0)

    def _share_of_data(self) -> float:
        """Of the rows that outputs reach, roughly those that are not padding."""
        depth, height, _ = geometry.axes(self.t)
        planes = 1.0
        if depth.kernel <= GRANULE:
            live = sum(depth.live_outputs(tap, self.t.orgDo) for tap in range(depth.kernel))
            planes = live / (depth.kernel * self.t.orgDo)
        return planes * min(height.size / height.reach(self.t.orgHo), 1)

    def longest_steps(
        self, k_blocks: list[int], is_kept: np.ndarray, depth: np.ndarray
    ) -> np.ndarray:
        """kL0 must divide both L1 blocks (R3), and hold at most `depth` blocks of C0. Else 0."""
        c0, whole = self.p.c0, geometry.k_total(self.t, self.p)
        common = np.array([k_blocks, [math.gcd(size, whole) for size in k_blocks]]) // c0
        lengths = np.arange(int(depth.max()) + 1)
        longest = np.maximum.accumulate(
            lengths * (common[..., None] % lengths.clip(1) == 0), axis=-1
        )
        return c0 * longest[is_kept.astype(int), np.arange(len(k_blocks)), depth.astype(int)]


class _Copies(NamedTuple):
    """Of one operand, out of global memory."""

    bytes: np.ndarray
    number: np.ndarray
    cycles_alone: np.ndarray
    unique_bytes: np.ndarray
    """Those that no core has read yet, and so come from HBM."""


class _Candidates:
    """Every choice within every split. L0A and L0B are double-buffered, and mAL1 is mL0."""

    def __init__(self, planner: _Planner, splits: np.ndarray, choices: _Choices) -> None:
        self.planner, self.t, self.p, self.soc = planner, planner.t, planner.p, planner.soc
        self.planes, self.channels, self.positions, self.blocks = splits.T.reshape(
            4, -1, 1, 1, 1, 1
        )
        self.policy, self.k_block = _along(3, choices.policies), _along(4, choices.k_blocks)
        self.is_kept = self.policy <= _Weights.KEPT_BY_TILE
        self.is_streamed = self.policy == _Weights.STREAMED
        self.uses_l1 = self.policy != _Weights.BYPASSED
        self._cut_tiles(choices)
        self._fill_l1()

    def _cut_tiles(self, choices: _Choices) -> None:
        soc, block_bytes = self.soc, self.p.block_bytes
        self.n_granules, self.m_granules = (
            np.ceil(self.channels / GRANULE),
            np.ceil(self.positions / GRANULE),
        )
        table = soc.bias_table_bytes // ACCUMULATOR_BYTES if self.planner.setting.bias else np.inf
        widest = np.minimum(_along(1, choices.widest), table)
        self.n_tiles, self.n_tile = _even_tile(self.n_granules, widest)
        self.l0c_rows = soc.l0c_bytes / ACCUMULATOR_BYTES / self.n_tile
        # A double-buffered L0A should still hold two blocks of K.
        tallest = np.minimum(self.l0c_rows, soc.l0a_bytes / (4 * block_bytes))
        tallest = tallest * _along(2, choices.shares)
        m_tiles, self.m_tile = _even_tile(self.m_granules, tallest)
        if self.planner.skips_rows:
            whole_rows = tallest - tallest % math.lcm(GRANULE, self.t.orgWo)
            self.m_tile = np.where((m_tiles > 1) & (whole_rows > 0), whole_rows, self.m_tile)
        self.m_tiles = np.ceil(self.positions / self.m_tile) * self.planes
        self.tiles = self.m_tiles * self.n_tiles
        depth = np.minimum(soc.l0a_bytes / self.m_tile, soc.l0b_bytes / self.n_tile)
        self.k_step = self.planner.longest_steps(
            choices.k_blocks, self.is_kept, depth // (2 * block_bytes)
        )
        self.steps = self.tiles * self.planner.k / np.maximum(self.k_step, 1)
        self.fits_l0 = (self.k_step > 0) & (self.m_tile <= self.l0c_rows) & (self.n_tile <= table)

    def _fill_l1(self) -> None:
        t, p, width = self.t, self.p, GRANULE * self.n_granules
        self.k_weight = np.where(self.is_kept, self.planner.k, self.k_block * self.uses_l1)
        self.n_weight = np.where(self.policy == _Weights.KEPT, width, self.n_tile * self.uses_l1)
        further_rows = np.minimum(self.m_tile, self.positions) // t.orgWo + 1
        rows = np.minimum(further_rows * t.strideH + self.planner.span, t.orgHi)
        inputs = rows * self.k_block * (t.orgWi * p.block_bytes) / self.planner.unit
        weights = self.k_weight * self.n_weight * p.item_bytes
        room = self.soc.l1_usable_bytes - width * self.planner.setting.bias_bytes
        room = room - weights * (1 + self.is_streamed)
        self.fits_l1 = inputs <= room
        self.doubled = {
            Buffer.L0C: 2 * self.m_tile <= self.l0c_rows,
            Buffer.AL1: 2 * inputs <= room,
            Buffer.BL1: self.uses_l1 & (self.is_streamed | (2 * inputs + weights <= room)),
        }

    def _input_copies(self) -> _Copies:
        t, planner, pipes = self.t, self.planner, self.soc.pipes
        held = np.minimum(self.m_tile, self.positions)
        is_aligned = (held % t.orgWo == 0) & (self.positions % t.orgWo == 0)
        halo = planner.span - t.strideH * np.where(is_aligned, 1, 1 / t.orgWo)
        rows = self.planes * self.positions * (t.strideH / t.orgWo) + self.m_tiles * halo
        is_read_once = (self.k_block == planner.k) & (self.policy != _Weights.KEPT_BY_TILE)
        visits = np.where(is_read_once, 1, self.n_tiles)
        size = rows * planner.row_bytes * visits
        number = self.m_tiles * visits * np.ceil(planner.k / self.k_block)
        alone = size / pipes.gm_rate + number * pipes.gm_copy_overhead
        return _Copies(size, number, alone, np.minimum(size, planner.input_bytes / self.blocks))

    def _weight_copies(self) -> _Copies:
        k, pipes = self.planner.k, self.soc.pipes
        size = (
            self.n_granules
            * (GRANULE * k * self.p.item_bytes)
            * np.where(self.is_kept, 1, self.m_tiles)
        )
        kept = GRANULE * self.n_granules / np.maximum(self.n_weight, 1)
        streamed = self.tiles * k / self.k_block
        number = np.where(self.is_kept, kept, np.where(self.is_streamed, streamed, self.steps))
        rate = np.where(self.uses_l1, pipes.gm_rate, pipes.bypass_rate)
        overhead = np.where(self.uses_l1, pipes.gm_copy_overhead, pipes.bypass_overhead)
        return _Copies(
            size, number, size / rate + number * overhead, self.planner.weight_bytes / self.blocks
        )

    def _computing(self) -> np.ndarray:
        """The busiest of the cube, MTE1 and the fixpipe."""
        k, p, pipes = self.planner.k, self.p, self.soc.pipes
        rows, issue = self.planes * self.m_granules, self.steps * pipes.l0_load_overhead
        column_bytes = self.n_granules * (GRANULE * p.item_bytes)
        load_l0a = rows * self.n_tiles * (k / p.c0 * self.planner.img2col_cycles) + issue
        load_l0b = (self.m_tiles * column_bytes * (k / pipes.l0b_rate) + issue) * self.uses_l1
        fixpipe = self.planes * self.positions * column_bytes / pipes.fixpipe_rate
        fixpipe = fixpipe + self.tiles * pipes.fixpipe_overhead
        cube = rows * self.n_granules * (k / p.k_per_cycle) + fixpipe * ~self.doubled[Buffer.L0C]
        cube = cube + self.steps * pipes.cube_step_overhead
        return np.maximum(np.maximum(cube, load_l0a + load_l0b), fixpipe)

    def cycles(self) -> np.ndarray:
        """Infinite for those that do not fit."""
        soc, inputs, weights = self.soc, self._input_copies(), self._weight_copies()
        crowding = np.minimum(self.blocks / soc.cube_cores, 1)
        per_byte = crowding / soc.pipes.gm_shared_rate
        more_if_cold = crowding / soc.memory_rate - per_byte

        def wait(copies: _Copies, buffer: Buffer) -> np.ndarray:
            whole = np.maximum(copies.cycles_alone, copies.bytes * per_byte)
            whole = whole + copies.unique_bytes * more_if_cold
            return whole * np.where(self.doubled[buffer], 1 / copies.number, _SINGLE_BUFFER_STALL)

        waits = wait(inputs, Buffer.AL1) + wait(weights, Buffer.BL1) * self.uses_l1
        alone, size = inputs.cycles_alone + weights.cycles_alone, inputs.bytes + weights.bytes
        mte2 = np.maximum(alone, size * per_byte)
        mte2 = mte2 + (inputs.unique_bytes + weights.unique_bytes) * more_if_cold
        one_block = np.maximum(self._computing() + waits, mte2)
        rounds = np.ceil(self.blocks / soc.cube_cores)
        return np.where(self.fits_l0 & self.fits_l1, rounds * one_block, np.inf)

    def fields(self) -> dict[str, np.ndarray]:
        flags = sum(is_on * 2**buffer for buffer, is_on in self.doubled.items())
        return {
            "singleCoreDo": self.planes,
            "singleCoreCo": self.channels,
            "singleCoreM": self.positions,
            "mL0": self.m_tile,
            "kL0": self.k_step,
            "nL0": self.n_tile,
            "mAL1": self.m_tile,
            "kAL1": self.k_block,
            "kBL1": self.k_weight,
            "nBL1": self.n_weight,
            "iterateMNOrder": ~self.is_kept,
            "pBufferFlag": flags + 2**Buffer.L0A + 2**Buffer.L0B,
        }
