"""How `conv3d` groups a tiling's tiles into blocks that suit a host processor."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.geometry import C0, Axis
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import ceil_div, divisors

_MOST_CHANNELS = 1024


@dataclasses.dataclass(frozen=True)
class Backend:
    """What suits one kind of processor."""

    working_set: int
    """Bytes for a block's patches and sums, unless one tile takes more."""
    step_depth: int
    """Products per output in one step, unless one channel block has more."""
    is_cpu: bool


CPU = Backend(working_set=14 * 2**20, step_depth=2048, is_cpu=True)
ACCELERATOR = Backend(working_set=2**29, step_depth=2**16, is_cpu=False)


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
    rows: Windows
    channel_blocks: Windows
    k_runs: tuple[KRun, ...]
    live_taps: range
    """Depth taps outside this range only ever meet padding."""

    @property
    def block_rows(self) -> int:
        return self.planes.size * self.rows.size

    def origins(self) -> np.ndarray:
        """(plane, row, channel block) of every output block."""
        starts = (self.planes.starts, self.rows.starts, self.channel_blocks.starts)
        return np.stack(np.meshgrid(*starts, indexing="ij"), -1).reshape(-1, 3).astype(np.int32)


def plan_walk(t: TConv3DApiTiling, batch: int, backend: Backend) -> Walk:
    """Merge neighbouring tiles until a block fills the backend's working set."""
    taps = live_taps(geometry.axes(t)[0])
    k_runs = _k_runs(t, taps, backend.step_depth)
    n_edges = tile_edges(t.orgCo, t.singleCoreCo, t.nL0)
    channel_blocks = _cover(n_edges, C0, _MOST_CHANNELS // C0)
    depth = max((_depth(t, run.planes, run.c1) for run in k_runs), default=0)
    per_position = 4 * (depth + 2 * C0 * channel_blocks.size)
    positions = backend.working_set // per_position
    m = geometry.m_total(t)
    rows = _cover(tile_edges(m, t.singleCoreM, t.mL0), t.orgWo, positions // t.orgWo)
    planes = _cover(np.arange(batch * t.orgDo + 1), 1, positions // m)
    return Walk(planes, rows, channel_blocks, k_runs, taps)


def tile_edges(whole: int, per_core: int, tile: int) -> np.ndarray:
    """Where the L0 tiles of an axis start, and its end. They start afresh in each core block."""
    per_core = min(per_core, whole)
    starts = (np.arange(0, whole, per_core)[:, None] + np.arange(0, per_core, tile)).ravel()
    return np.append(starts[starts < whole], whole)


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
    even = ceil_div(whole, ceil_div(whole, most))
    smaller = np.linspace(max(least, 2 * most // 3), most, 8).astype(int).tolist()
    size = min(sorted({max(even, least), *smaller}, reverse=True), key=lambda s: s * len(starts(s)))
    return Windows(size, np.array(starts(size)))


def live_taps(axis: Axis) -> range:
    """From the first tap that ever meets the input to the last."""
    origins = np.arange(axis.kernel) * axis.dilation - axis.before
    first_inside = np.maximum(ceil_div(-origins, axis.stride), 0)
    is_live = (first_inside < axis.out) & (origins + first_inside * axis.stride < axis.size)
    live = np.flatnonzero(is_live)
    return range(int(live[0]), int(live[-1]) + 1) if live.size else range(0)


def _depth(t: TConv3DApiTiling, planes: int, c1: int) -> int:
    return planes * min(c1 * C0, t.orgCi) * t.kernelH * t.kernelW


def _k_runs(t: TConv3DApiTiling, taps: range, step_depth: int) -> tuple[KRun, ...]:
    units, c1 = t.kAL1 // geometry.k_unit(t), geometry.c1(t)

    def run(first_tap: int, blocks: int, planes: int, lanes: int) -> KRun:
        shapes = [(1, part) for part in divisors(lanes)] + [(p, lanes) for p in divisors(planes)]
        step = max((shape for shape in shapes if _depth(t, *shape) <= step_depth), default=(1, 1))
        return KRun(first_tap, blocks, planes * lanes // math.prod(step), *step)

    if units < c1:
        return (run(taps.start, len(taps) * c1 // units, 1, units),) if taps else ()
    blocks = [list(block) for _, block in itertools.groupby(taps, lambda kd: kd // (units // c1))]
    alike = (list(group) for _, group in itertools.groupby(blocks, len))
    return tuple(run(group[0][0], len(group), len(group[0]), c1) for group in alike)
