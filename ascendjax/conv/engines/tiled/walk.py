"""How `conv3d` groups a tiling's tiles into blocks that suit a host processor."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from ascendjax.conv.axis import live_taps
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import m_edges, n_edges
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, divisors
from ascendjax.cube.mode import GRANULE, CubeMode

_MOST_CHANNELS = 1024


class Limits(NamedTuple):
    """What suits a CPU's caches."""

    working_set: int = 6 * 2**20
    """Bytes for a block's patches and sums, unless one tile takes more."""
    step_depth: int = 2048
    """Products per output in one step, unless one channel block has more."""


CPU_LIMITS = Limits()


class KRun(NamedTuple):
    """Successive kAL1 blocks of one size, from a given depth tap on.

    A deep block is summed in several steps, of `planes` depth taps by `c1` channel blocks each,
    before it joins the total.
    """

    first_tap: int
    blocks: int
    steps: int
    planes: int
    c1: int


class Windows(NamedTuple):
    """Equal windows along one axis. Neighbours may overlap, and every tile lies whole in one."""

    size: int
    starts: np.ndarray


@dataclasses.dataclass(frozen=True)
class Walk:
    """Output blocks, as windows along three axes, and the K blocks that each sums in order."""

    planes: Windows
    """Over batch x Dout."""
    positions: Windows
    """Over an output plane, row after row."""
    rows: int
    """The most output rows that a window of positions touches."""
    channel_blocks: Windows
    """Over the output channels, in granules of 16."""
    k_runs: tuple[KRun, ...]
    live_taps: range
    """Depth taps outside this range only ever meet padding."""
    channels_first: bool
    """Whether a block's sums are (channels, positions), and not the other way round.

    A matrix product transposes one of its operands, which had better be the smaller.
    """

    @property
    def outputs(self) -> int:
        """A block's positions, over all its planes."""
        return self.planes.size * self.positions.size

    @property
    def channels(self) -> int:
        return self.channel_blocks.size * GRANULE

    def origins(self) -> np.ndarray:
        """(plane, position, channel block) of every output block."""
        starts = (self.planes.starts, self.positions.starts, self.channel_blocks.starts)
        return np.stack(np.meshgrid(*starts, indexing="ij"), -1).reshape(-1, 3).astype(np.int32)


def plan_walk(t: Tiling, p: CubeMode, batch: int, limits: Limits) -> Walk:
    """Merge neighbouring tiles until a block fills the working set."""
    taps = live_taps(geometry.axes(t)[0])
    k_runs = _k_runs(t, p, taps, limits.step_depth)
    channel_blocks = _cover(n_edges(t, p), GRANULE, _MOST_CHANNELS // GRANULE)
    depth = max((_depth(t, p, run.planes, run.c1) for run in k_runs), default=0)
    # One patch, the block's sums, and a step's sums, all in float32.
    bytes_per_position = 4 * (depth + 2 * GRANULE * channel_blocks.size)
    most = limits.working_set // bytes_per_position
    positions = _cover(m_edges(t), 1, most)
    rows = ceil_div(int((positions.starts % t.orgWo).max()) + positions.size, t.orgWo)
    planes = _cover(np.arange(batch * t.orgDo + 1), 1, most // geometry.m_total(t))
    channels_first = planes.size * positions.size < 2 * GRANULE * channel_blocks.size
    return Walk(planes, positions, rows, channel_blocks, k_runs, taps, channels_first)


def _cover(edges: np.ndarray, unit: int, most: int) -> Windows:
    """Cover the tiles between `edges` with windows of `most` units at most, or of one tile."""
    first, last = edges[:-1] // unit, -(-edges[1:] // unit)
    whole, least = int(last[-1]), int((last - first).max())

    def starts(size: int) -> list[int]:
        found, tile = [], 0
        while tile < first.size:
            found.append(min(int(first[tile]), whole - size))
            tile = int(np.searchsorted(last, found[-1] + size, side="right"))
        return found

    # Somewhat smaller windows often cover the axis with less overlap.
    most = min(max(most, least), whole)
    even = max(ceil_div(whole, ceil_div(whole, most)), least)
    whole_tiles = last[(last >= max(least, 2 * most // 3)) & (last <= most)]
    sizes = sorted(
        {even, most, *whole_tiles[:: ceil_div(whole_tiles.size + 1, 8)].tolist()}, reverse=True
    )
    size = min(sizes, key=lambda size: size * len(starts(size)))
    return Windows(size, np.array(starts(size)))


def _depth(t: Tiling, p: CubeMode, planes: int, c1: int) -> int:
    """The real products per output in so many depth taps by so many channel blocks."""
    return planes * min(c1 * p.c0, t.orgCi) * t.kernelH * t.kernelW


def _k_runs(t: Tiling, p: CubeMode, taps: range, step_depth: int) -> tuple[KRun, ...]:
    units, c1 = t.kAL1 // geometry.k_unit(t, p), geometry.c1(t, p)

    def run(first_tap: int, blocks: int, planes: int, channel_blocks: int) -> KRun:
        """Blocks of so many depth taps by so many channel blocks, in the deepest steps that fit."""
        parts_of_a_plane = [(1, part) for part in divisors(channel_blocks)]
        whole_planes = [(part, channel_blocks) for part in divisors(planes)]
        fitting = [s for s in parts_of_a_plane + whole_planes if _depth(t, p, *s) <= step_depth]
        step = max(fitting, default=(1, 1))
        return KRun(first_tap, blocks, planes * channel_blocks // math.prod(step), *step)

    if not taps:
        return ()
    if units < c1:
        return (run(taps.start, len(taps) * c1 // units, 1, units),)
    # Dead taps can shorten the first block and the last, so there are up to three sizes.
    taps_per_block = units // c1
    blocks = [list(block) for _, block in itertools.groupby(taps, lambda kd: kd // taps_per_block)]
    same_size = (list(group) for _, group in itertools.groupby(blocks, len))
    return tuple(run(group[0][0], len(group), len(group[0]), c1) for group in same_size)
