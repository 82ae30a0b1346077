"""How the tiled engine merges a tiling's tiles into blocks that suit the processor."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from ascendjax.conv.axis import live_taps
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import m_edges, n_edges
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, divisors
from ascendjax.core.processors import Processor
from ascendjax.cube.mode import GRANULE, CubeMode

_MAX_SIZES_TRIED = 8
"""Of the window sizes that end on a tile's edge, about so many are tried."""


class KRun(NamedTuple):
    """Successive kAL1 blocks of one size.

    A deep block is summed in several steps before it joins the total.
    """

    first_tap: int
    """The depth tap at which the run starts."""
    blocks: int
    steps: int
    """The number of steps in each block."""
    planes: int
    """The number of depth taps in each step."""
    c1: int
    """The number of channel blocks that each step takes of each of its depth taps."""


class Windows(NamedTuple):
    """Equal windows along one axis. Neighbours may overlap, and every tile lies whole in one."""

    size: int
    starts: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Walk:
    """The output blocks, as windows along three axes, and the K blocks that each sums in order."""

    planes: Windows
    """The windows over batch x Dout."""
    positions: Windows
    """The windows over an output plane, row after row."""
    rows: int
    """The most output rows that a window of positions touches."""
    granules: Windows
    """The windows over the output channels, in granules of 16."""
    k_runs: tuple[KRun, ...]
    live_taps: range
    """Depth taps outside this range only ever meet padding."""

    @property
    def outputs(self) -> int:
        """The number of positions in a block, over all its planes."""
        return self.planes.size * self.positions.size

    @property
    def channels(self) -> int:
        """The number of output channels in a block."""
        return self.granules.size * GRANULE

    @property
    def channels_first(self) -> bool:
        """Whether a block's sums are (channels, positions), and not the other way round.

        A matrix product transposes one of its operands, which had better be the smaller.
        """
        return self.outputs < 2 * self.channels

    def origins(self) -> np.ndarray:
        """Return a row for each output block, with its first plane, position and granule."""
        starts = (self.planes.starts, self.positions.starts, self.granules.starts)
        grids = np.meshgrid(*starts, indexing="ij")
        return np.stack(grids, -1).reshape(-1, 3).astype(np.int32)


def plan_walk(tiling: Tiling, mode: CubeMode, batch: int, processor: Processor) -> Walk:
    """Merge neighbouring tiles until a block fills the working set."""
    taps = live_taps(geometry.axes(tiling)[0])
    k_runs = _k_runs(tiling, mode, taps, processor.step_depth)
    granules = _cover(n_edges(tiling, mode), GRANULE, processor.block_channels // GRANULE)

    # Each position needs room for its patch, the block's sums and one step's sums.
    depths = [_step_depth(tiling, mode, run.planes, run.c1) for run in k_runs]
    values_per_position = max(depths, default=0) + 2 * GRANULE * granules.size
    bytes_per_position = mode.accumulator_dtype.itemsize * values_per_position
    max_positions = processor.working_set // bytes_per_position

    positions = _cover(m_edges(tiling), 1, max_positions)
    last_first_column = int((positions.starts % tiling.orgWo).max())
    plane_edges = np.arange(batch * tiling.orgDo + 1)
    return Walk(
        planes=_cover(plane_edges, 1, max_positions // geometry.m_total(tiling)),
        positions=positions,
        rows=ceil_div(last_first_column + positions.size, tiling.orgWo),
        granules=granules,
        k_runs=k_runs,
        live_taps=taps,
    )


def _cover(edges: np.ndarray, unit: int, max_size: int) -> Windows:
    """Cover the tiles between `edges` with windows, whose sizes and starts count in `unit`s.

    A window has `max_size` units at most, unless a single tile is larger.
    """
    tile_starts = edges[:-1] // unit
    tile_ends = -(-edges[1:] // unit)
    length = int(tile_ends[-1])
    min_size = int((tile_ends - tile_starts).max())
    max_size = min(max(max_size, min_size), length)

    def window_starts(size: int) -> list[int]:
        starts = []
        tile = 0
        while tile < tile_starts.size:
            # Start at the first tile not yet covered, or earlier if the axis would end too soon.
            start = min(int(tile_starts[tile]), length - size)
            starts.append(start)
            tile = int(np.searchsorted(tile_ends, start + size, side="right"))
        return starts

    def work(size: int) -> int:
        return size * len(window_starts(size))

    # Somewhat smaller windows often cover the axis with less overlap. So also try an even share
    # of the axis, and some sizes that end on a tile's edge.
    even_share = max(ceil_div(length, ceil_div(length, max_size)), min_size)
    is_large = tile_ends >= max(min_size, 2 * max_size // 3)
    on_an_edge = tile_ends[is_large & (tile_ends <= max_size)]
    sampled = on_an_edge[:: ceil_div(on_an_edge.size + 1, _MAX_SIZES_TRIED)].tolist()
    # Of sizes with equal work, the largest comes first, and so wins.
    size = min(sorted({even_share, max_size, *sampled}, reverse=True), key=work)
    return Windows(size, np.array(window_starts(size)))


def _step_depth(tiling: Tiling, mode: CubeMode, planes: int, c1: int) -> int:
    """Count an output's real products in so many depth taps by so many channel blocks."""
    channels = min(c1 * mode.c0, tiling.orgCi)
    return planes * channels * tiling.kernelH * tiling.kernelW


def _k_runs(tiling: Tiling, mode: CubeMode, taps: range, max_depth: int) -> tuple[KRun, ...]:
    """Sort the kAL1 blocks of the live depth taps into runs of equal blocks."""
    blocks_per_plane = geometry.c1(tiling, mode)
    blocks_per_k_block = tiling.kAL1 // geometry.k_unit(tiling, mode)

    def make_run(first_tap: int, blocks: int, planes: int, c1: int) -> KRun:
        """Cut K blocks of `planes` depth taps by `c1` channel blocks into the deepest steps."""
        parts_of_a_plane = [(1, part) for part in divisors(c1)]
        whole_planes = [(part, c1) for part in divisors(planes)]
        shapes = parts_of_a_plane + whole_planes
        fitting = [shape for shape in shapes if _step_depth(tiling, mode, *shape) <= max_depth]
        step_planes, step_c1 = max(fitting, default=(1, 1))
        steps = planes * c1 // (step_planes * step_c1)
        return KRun(first_tap=first_tap, blocks=blocks, steps=steps, planes=step_planes, c1=step_c1)

    if not taps:
        return ()
    if blocks_per_k_block < blocks_per_plane:
        count = len(taps) * blocks_per_plane // blocks_per_k_block
        return (make_run(taps.start, count, planes=1, c1=blocks_per_k_block),)

    # Dead taps can shorten the first K block and the last, so there are up to three sizes.
    taps_per_k_block = blocks_per_k_block // blocks_per_plane
    by_k_block = itertools.groupby(taps, key=lambda kd: kd // taps_per_k_block)
    k_blocks = [list(its_taps) for _, its_taps in by_k_block]
    runs = []
    for planes, same_size in itertools.groupby(k_blocks, key=len):
        first_taps = [its_taps[0] for its_taps in same_size]
        runs.append(make_run(first_taps[0], len(first_taps), planes, blocks_per_plane))
    return tuple(runs)
