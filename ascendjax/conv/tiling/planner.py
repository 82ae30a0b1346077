"""The default tiling: the best of a thousand sensible candidates, by a rough count of cycles.

Candidates are NumPy arrays that broadcast over five axes: the core split, nL0, mL0, the policy for
the weights, and kAL1. They are float64, because a layer's sizes can be vast.

The work inside a core is counted by `traffic.py`, as it is for `estimate`. The copies out of global
memory, and how they overlap with that work, are a rougher form of `search/counts.py` and
`search/timing.py`: every tile is taken as full, and every core as busy. The planner only has to
rank, and must be quick without compiling anything. `test_planner.py` holds the two forms together.
"""

import dataclasses
import functools
import math
from enum import IntEnum
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry, rules, traffic
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, divisors
from ascendjax.cube.mode import GRANULE

_SPLIT_AXIS, _N_TILE_AXIS, _M_TILE_AXIS, _POLICY_AXIS, _K_BLOCK_AXIS = range(5)

_SPLITS_KEPT = 4
"""So many core splits go on from the first round to the second."""

_MOST_DEPTH_TAPS_COUNTED = 16
"""Counting the padding along D takes a step for each tap, so a deeper kernel's is ignored."""

_SINGLE_BUFFER_STALL = 1.4
"""With a single buffer, the cube waits for each copy, and then for the first load out of it."""


class WeightPolicy(IntEnum):
    """How the weights reach the cube."""

    KEPT = 0
    """L1 keeps all of K for all of the core's channels."""
    KEPT_BY_TILE = 1
    """L1 keeps all of K for one column of tiles at a time."""
    STREAMED = 2
    """They pass through L1 again for every tile, in blocks of K."""
    BYPASSED = 3
    """They go from global memory straight to L0B."""


class Choices(NamedTuple):
    """What to try within each core split."""

    n_tile_limits: tuple[int, ...]
    m_tile_shares: tuple[float, ...]
    """Limits for mL0, as shares of the most that L0 holds."""
    policies: tuple[WeightPolicy, ...]
    k_blocks: list[int]
    """The values of kAL1."""


class _CoreBlock(NamedTuple):
    """A core split, as the size of one core's block and the number of such blocks."""

    planes: int
    channels: int
    positions: int
    blocks: int


class _Copies(NamedTuple):
    """One core block's copies of one operand out of global memory."""

    bytes: np.ndarray
    number: np.ndarray
    cycles_alone: np.ndarray
    """Their time if no other core were reading."""
    cold_bytes: np.ndarray
    """The bytes that no core has read yet, which come from HBM and not from L2."""


@functools.lru_cache(maxsize=1024)
def plan_tiling(smallest: Tiling, setting: Setting) -> Tiling:
    """Return the default tiling of the layer whose smallest legal tiling is given."""
    layer = Layer(smallest, setting)
    largest_block = rules.max_kal1(smallest, setting.mode)
    k_blocks = _pick_evenly(geometry.k_block_sizes(smallest, setting.mode, largest_block), 8)

    # The first round ranks all core splits by a few choices.
    splits = layer.core_splits()
    few_choices = Choices(
        n_tile_limits=(128,),
        m_tile_shares=(1, 0.5),
        policies=(WeightPolicy.KEPT_BY_TILE, WeightPolicy.BYPASSED),
        k_blocks=_pick_evenly(k_blocks, 4),
    )
    cycles = Candidates(layer, splits, few_choices).cycles()
    best_of_each_split = cycles.reshape(len(splits), -1).min(axis=1)
    ranking = np.argsort(best_of_each_split, kind="stable")

    # The second round tries every choice on the best splits.
    all_choices = Choices(
        n_tile_limits=(64, 128, 256),
        m_tile_shares=(1, 0.5, 0.25, 0.1),
        policies=tuple(WeightPolicy),
        k_blocks=k_blocks,
    )
    candidates = Candidates(layer, splits[ranking[:_SPLITS_KEPT]], all_choices)
    cycles = candidates.cycles()
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    if cycles[best] == np.inf:
        return smallest
    return candidates.tiling_at(best)


def _pick_evenly(values: list[int], most: int) -> list[int]:
    """Pick up to `most` values: the first, the last, and some evenly spaced between them."""
    last = len(values) - 1
    return sorted({values[round(step * last / (most - 1))] for step in range(most)})


def _along(axis: int, values: object) -> np.ndarray:
    """Lay values along one of the five axes of the candidates."""
    shape = [1] * 5
    shape[axis] = -1
    return np.array(values, float).reshape(shape)


def _cut_evenly(granules: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut granules into as few tiles of up to `limit` elements as possible.

    Return the number of tiles, and the smallest size of a tile that needs no more of them.
    """
    most_granules = np.maximum(limit // GRANULE, 1)
    tiles = np.ceil(granules / most_granules)
    return tiles, GRANULE * np.ceil(granules / tiles)


class Layer:
    """The figures that all candidates for one layer have in common."""

    def __init__(self, t: Tiling, setting: Setting) -> None:
        self.t = t
        self.setting = setting
        self.mode = mode = setting.mode
        self.k = float(geometry.k_total(t, mode))
        self.k_unit = geometry.k_unit(t, mode)
        self.rows = traffic.row_model(t)

        figures = traffic.layer_figures(t, mode, setting.batch)
        self.beyond_l2 = float(traffic.share_beyond_l2(figures, setting.soc))
        cold_input, cold_weight = traffic.cold_bytes(figures, setting.soc)
        self.cold_input_bytes = float(cold_input)
        self.cold_weight_bytes = float(cold_weight)
        self.cycles_per_fractal = float(figures.cycles_per_fractal)

        channel_blocks = self.k / self.k_unit
        self.row_bytes = channel_blocks * t.orgWi * mode.block_bytes * self._share_of_data()
        # A stride longer than the kernel skips input rows, but only between whole output rows.
        self.skips_rows = t.strideH > geometry.height_axis(t).span

    def _share_of_data(self) -> float:
        """Return roughly which share of the rows that outputs reach is data, and not padding."""
        t = self.t
        share_of_planes = 1.0
        if t.kernelD <= _MOST_DEPTH_TAPS_COUNTED:
            share_of_planes = cast(int, traffic.live_depth_pairs(t)) / (t.kernelD * t.orgDo)
        height = geometry.height_axis(t)
        share_of_rows = min(height.size / height.reach(t.orgHo), 1)
        return share_of_planes * share_of_rows

    def core_splits(self) -> np.ndarray:
        """List the splits that fill the cores in a few rounds. Each row is a `_CoreBlock`."""
        cores = self.setting.soc.cube_cores
        # An item is one merged group of one batch item. Items never share a block.
        items = self.setting.batch * geometry.merging(self.t, self.mode).count
        parts_for_full_rounds = cores // math.gcd(cores, items)
        parts_for_one_round = max(cores // items, 1)
        found = set()
        for most_parts in {parts_for_full_rounds, parts_for_one_round}:
            found |= self._cut_items(items, most_parts)
        return np.array(sorted(found), float)

    def _cut_items(self, items: int, most_parts: int) -> set[_CoreBlock]:
        """Return ways to cut each item into up to `most_parts` blocks: D first, then N, then M."""
        d_all = self.t.orgDo
        n_all = geometry.n_total(self.t, self.mode)
        m_all = geometry.m_total(self.t)
        # 5 and 7 divide the sizes of many networks, though seldom the number of cores.
        counts = {*divisors(most_parts), 5, 7}
        found = set()
        for planes in {ceil_div(d_all, min(count, most_parts)) for count in counts}:
            d_parts = ceil_div(d_all, planes)
            parts_left = most_parts // d_parts
            for granules in {ceil_div(n_all, GRANULE * min(count, parts_left)) for count in counts}:
                channels = min(GRANULE * granules, n_all)
                n_parts = ceil_div(n_all, channels)
                for positions in self._cut_plane(m_all, parts_left // n_parts):
                    blocks = items * d_parts * n_parts * ceil_div(m_all, positions)
                    found.add(_CoreBlock(planes, channels, positions, blocks))
        return found

    def _cut_plane(self, m_all: int, most_parts: int) -> list[int]:
        """Return values of singleCoreM that cut a plane evenly into up to `most_parts` parts."""
        whole_granules = min(GRANULE * ceil_div(m_all, GRANULE * most_parts), m_all)
        if not self.skips_rows:
            return [whole_granules]
        parts = most_parts
        while self.t.orgHo % parts != 0:
            parts -= 1
        whole_rows = m_all // parts
        return [whole_granules, whole_rows]


class Candidates:
    """Every choice within every core split. L0A and L0B are doubled, and mAL1 equals mL0.

    The tiles and double buffers are chosen to fit, which solves `geometry.occupancy` for them.
    """

    def __init__(self, layer: Layer, splits: np.ndarray, choices: Choices) -> None:
        self.layer = layer
        self.mode = layer.mode
        self.soc = layer.setting.soc

        planes, channels, positions, blocks = splits.T
        self.planes = _along(_SPLIT_AXIS, planes)
        self.channels = _along(_SPLIT_AXIS, channels)
        self.positions = _along(_SPLIT_AXIS, positions)
        self.blocks = _along(_SPLIT_AXIS, blocks)

        self.k_block = _along(_K_BLOCK_AXIS, choices.k_blocks)
        policy = _along(_POLICY_AXIS, choices.policies)
        self.keeps_all_weights = policy == WeightPolicy.KEPT
        self.keeps_weights_by_tile = policy == WeightPolicy.KEPT_BY_TILE
        self.keeps_weights = self.keeps_all_weights | self.keeps_weights_by_tile
        self.streams_weights = policy == WeightPolicy.STREAMED
        self.weights_use_l1 = policy != WeightPolicy.BYPASSED

        self._choose_tiles(choices)
        self._choose_k_steps(choices.k_blocks)
        self._fill_l1()

    def _choose_tiles(self, choices: Choices) -> None:
        """Choose nL0 and mL0, and double L0C where it has room."""
        soc = self.soc
        n_granules = np.ceil(self.channels / GRANULE)
        m_granules = np.ceil(self.positions / GRANULE)
        self.n_padded = GRANULE * n_granules
        self.m_padded = GRANULE * m_granules

        widest = np.inf
        if self.layer.setting.bias:
            widest = geometry.bias_table_channels(soc, self.mode)
        n_limit = np.minimum(_along(_N_TILE_AXIS, choices.n_tile_limits), widest)
        self.n_tiles, self.n_tile = _cut_evenly(n_granules, n_limit)

        l0c_rows = geometry.l0c_elements(soc, self.mode) / self.n_tile
        # Each of L0A's two copies should still hold two blocks of K.
        l0a_rows = soc.l0a_bytes / (4 * self.mode.block_bytes)
        m_limit = np.minimum(l0c_rows, l0a_rows) * _along(_M_TILE_AXIS, choices.m_tile_shares)
        m_tiles, self.m_tile = _cut_evenly(m_granules, m_limit)
        if self.layer.skips_rows:
            whole_rows = m_limit - m_limit % math.lcm(GRANULE, self.layer.t.orgWo)
            self.m_tile = np.where((m_tiles > 1) & (whole_rows > 0), whole_rows, self.m_tile)

        self.m_tiles = np.ceil(self.positions / self.m_tile)
        self.m_tiles_in_all_planes = self.m_tiles * self.planes
        self.tiles = self.m_tiles_in_all_planes * self.n_tiles
        self.tile_fits = (self.m_tile <= l0c_rows) & (self.n_tile <= widest)
        self.doubles_l0c = 2 * self.m_tile <= l0c_rows

    def _choose_k_steps(self, k_blocks: list[int]) -> None:
        """Choose the longest kL0 that fits L0 and divides both L1 blocks (R3), or 0 if none does.

        Lengths are counted in blocks of C0.
        """
        c0 = self.mode.c0
        row_bytes = np.minimum(self.soc.l0a_bytes / self.m_tile, self.soc.l0b_bytes / self.n_tile)
        longest_that_fits = (row_bytes // (2 * self.mode.block_bytes)).astype(int)

        # The step must divide kAL1, and where the weights are kept, also all of K.
        k_all = geometry.k_total(self.layer.t, self.mode)
        common_with_k = [math.gcd(size, k_all) for size in k_blocks]
        to_divide = np.array([k_blocks, common_with_k]) // c0

        # table[row, block, n] is the largest divisor of to_divide[row, block] that is at most n.
        lengths = np.arange(longest_that_fits.max() + 1)
        is_divisor = to_divide[..., None] % np.maximum(lengths, 1) == 0
        table = np.maximum.accumulate(np.where(is_divisor, lengths, 0), axis=-1)

        row = np.where(self.keeps_weights, 1, 0)
        self.k_step = c0 * table[row, np.arange(len(k_blocks)), longest_that_fits]
        self.steps = self.tiles * self.layer.k / np.maximum(self.k_step, 1)

    def _fill_l1(self) -> None:
        """Choose the weight's block, and double each block in L1 where there is room."""
        layer = self.layer
        k_weight = np.where(self.keeps_weights, layer.k, self.k_block)
        n_weight = np.where(self.keeps_all_weights, self.n_padded, self.n_tile)
        self.k_weight = np.where(self.weights_use_l1, k_weight, 0)
        self.n_weight = np.where(self.weights_use_l1, n_weight, 0)
        weight_bytes = self.k_weight * self.n_weight * self.mode.item_bytes

        self.block_positions = np.minimum(self.m_tile, self.positions)
        channel_blocks = self.k_block / layer.k_unit
        input_bytes = geometry.l1_input_bytes(
            layer.t, self.mode, cast(int, channel_blocks), cast(int, self.block_positions)
        )

        # Streamed weights are always doubled. The input's second copy has the next claim to room.
        room = self.soc.l1_usable_bytes - self.n_padded * layer.setting.bias_bytes
        room = room - weight_bytes * np.where(self.streams_weights, 2, 1)
        self.fits_l1 = input_bytes <= room
        self.doubles_input = 2 * input_bytes <= room
        has_room_for_both = 2 * input_bytes + weight_bytes <= room
        self.doubles_weight = self.weights_use_l1 & (self.streams_weights | has_room_for_both)

    def input_copies(self) -> _Copies:
        """Count one core block's copies of the input into L1."""
        layer = self.layer
        pipes = self.soc.pipes
        width = layer.t.orgWo
        is_aligned = (self.block_positions % width == 0) & (self.positions % width == 0)
        halo = np.where(is_aligned, layer.rows.aligned_halo, layer.rows.ragged_halo)
        rows = self.planes * self.positions * cast(float, layer.rows.per_position)
        rows = rows + self.m_tiles_in_all_planes * halo

        # A block that holds all of K serves every tile along N, unless N is the outer loop.
        is_read_once = (self.k_block == layer.k) & ~self.keeps_weights_by_tile
        reads = np.where(is_read_once, 1, self.n_tiles)
        size = rows * layer.row_bytes * reads
        number = self.m_tiles_in_all_planes * reads * np.ceil(layer.k / self.k_block)
        return _Copies(
            bytes=size,
            number=number,
            cycles_alone=size / pipes.gm_rate + number * pipes.gm_copy_overhead,
            cold_bytes=np.minimum(size, layer.cold_input_bytes / self.blocks),
        )

    def weight_copies(self) -> _Copies:
        """Count one core block's copies of the weights into L1, or under bypass into L0B."""
        k = self.layer.k
        pipes = self.soc.pipes
        reads = np.where(self.keeps_weights, 1, self.m_tiles_in_all_planes)
        size = self.n_padded * (k * self.mode.item_bytes) * reads

        number_if_kept = self.n_padded / np.maximum(self.n_weight, 1)
        number_if_streamed = self.tiles * k / self.k_block
        number_through_l1 = np.where(self.keeps_weights, number_if_kept, number_if_streamed)
        number = np.where(self.weights_use_l1, number_through_l1, self.steps)

        rate = np.where(self.weights_use_l1, pipes.gm_rate, pipes.bypass_rate)
        overhead = np.where(self.weights_use_l1, pipes.gm_copy_overhead, pipes.bypass_overhead)
        return _Copies(
            bytes=size,
            number=number,
            cycles_alone=size / rate + number * overhead,
            cold_bytes=self.layer.cold_weight_bytes / self.blocks,
        )

    def _compute_cycles(self, cold_per_byte: np.ndarray) -> np.ndarray:
        """Return one core block's time on the busiest of its pipes, MTE2 aside."""
        layer = self.layer
        m = traffic.TiledAxis(stored=self.positions, padded=self.m_padded, tiles=self.m_tiles)
        n = traffic.TiledAxis(stored=self.n_padded, padded=self.n_padded, tiles=self.n_tiles)
        work = traffic.on_chip_work(self.mode, self.planes, m, n, layer.k)
        busy = traffic.on_chip_cycles(
            work, self.steps, self.tiles, layer.cycles_per_fractal, self.soc.pipes
        )
        spilled_bytes = work.output_bytes * layer.beyond_l2 * self.soc.pipes.write_misses
        fixpipe = busy.fixpipe + spilled_bytes * cold_per_byte
        # With a single L0C, the cube waits while the fixpipe empties it.
        cube = busy.cube + np.where(self.doubles_l0c, 0, fixpipe)
        mte1 = busy.load_l0a + np.where(self.weights_use_l1, busy.load_l0b, 0)
        return np.maximum(np.maximum(cube, mte1), np.maximum(fixpipe, busy.scalar))

    def cycles(self) -> np.ndarray:
        """Return each candidate's time without the start-up, or infinity if it does not fit."""
        soc = self.soc
        inputs = self.input_copies()
        weights = self.weight_copies()
        share_of_cores_reading = np.minimum(self.blocks / soc.cube_cores, 1)
        shared_per_byte = share_of_cores_reading / soc.pipes.gm_shared_rate
        cold_per_byte = share_of_cores_reading * (1 + soc.pipes.memory_slowdown) / soc.memory_rate
        extra_per_cold_byte = cold_per_byte - shared_per_byte
        misses = self.layer.beyond_l2 * soc.pipes.reread_misses
        inputs, weights = (
            each._replace(cold_bytes=each.cold_bytes + (each.bytes - each.cold_bytes) * misses)
            for each in (inputs, weights)
        )

        def copy_cycles(alone: np.ndarray, size: np.ndarray, cold: np.ndarray) -> np.ndarray:
            return np.maximum(alone, size * shared_per_byte) + cold * extra_per_cold_byte

        def wait_for(copies: _Copies, is_doubled: np.ndarray) -> np.ndarray:
            # With a double buffer, the cube waits only for the first copy.
            share = np.where(is_doubled, 1 / copies.number, _SINGLE_BUFFER_STALL)
            return copy_cycles(copies.cycles_alone, copies.bytes, copies.cold_bytes) * share

        input_wait = wait_for(inputs, self.doubles_input)
        weight_wait = np.where(self.weights_use_l1, wait_for(weights, self.doubles_weight), 0)
        waits = input_wait + weight_wait
        mte2 = copy_cycles(
            alone=inputs.cycles_alone + weights.cycles_alone,
            size=inputs.bytes + weights.bytes,
            cold=inputs.cold_bytes + weights.cold_bytes,
        )
        compute = self._compute_cycles(cold_per_byte)
        from_memory = (inputs.cold_bytes + weights.cold_bytes) * cold_per_byte
        unhidden = soc.pipes.cold_stall * np.minimum(from_memory, compute)
        one_block = np.maximum(compute + waits, mte2) + unhidden
        rounds = np.ceil(self.blocks / soc.cube_cores)
        fits = self.tile_fits & (self.k_step > 0) & self.fits_l1
        return np.where(fits, rounds * one_block, np.inf)

    def tiling_at(self, index: tuple[int | np.intp, ...]) -> Tiling:
        """Build the tiling of the candidate that has this index in the result of `cycles`."""

        def pick(values: np.ndarray) -> int:
            # An axis along which the values do not vary has length 1.
            own_index = tuple(at % size for at, size in zip(index, values.shape, strict=True))
            return int(values[own_index])

        is_doubled = {
            Buffer.L0A: 1,
            Buffer.L0B: 1,
            Buffer.L0C: pick(self.doubles_l0c),
            Buffer.AL1: pick(self.doubles_input),
            Buffer.BL1: pick(self.doubles_weight),
        }
        smallest = self.layer.t
        tiling = dataclasses.replace(
            smallest,
            # Past 2**53, float64 may have rounded a size up beyond the whole.
            singleCoreDo=min(pick(self.planes), smallest.singleCoreDo),
            singleCoreM=min(pick(self.positions), smallest.singleCoreM),
            singleCoreCo=pick(self.channels),
            mL0=pick(self.m_tile),
            kL0=pick(self.k_step),
            nL0=pick(self.n_tile),
            mAL1=pick(self.m_tile),
            kAL1=pick(self.k_block),
            kBL1=pick(self.k_weight),
            nBL1=pick(self.n_weight),
            # Weights that are kept belong in the outer loop, so M is walked first.
            iterateMNOrder=0 if pick(self.keeps_weights) else 1,
            biasFullLoadFlag=int(self.layer.setting.bias),
            pBufferFlag=sum(bit << buffer for buffer, bit in is_doubled.items()),
        )
        return geometry.with_full_load_flags(tiling, self.mode)
