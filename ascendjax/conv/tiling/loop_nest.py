"""The device's loop nest, as a map from a tile's number to its place.

From the outermost loop inward, the two values of `iterateMNOrder` nest like this:

    0 (M first): nBL1 block, output plane, mAL1 block, nL0 tile, mL0 tile
    1 (N first): output plane, mAL1 block, nBL1 block, mL0 tile, nL0 tile

Only the last turn of a loop is ever short, so a tile can be found by division.
"""

from typing import Generic, NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Size, Truth, ceil_div, maximum, minimum, where
from ascendjax.cube.mode import CubeMode


# mypy misreads `self` in the methods of a NamedTuple whose type variable is constrained.
class Span(NamedTuple, Generic[Size]):
    """A run of neighbouring indices along one axis."""

    start: Size
    size: Size

    def part(self, index: Size, step: Size) -> "Span[Size]":  # type: ignore[misc]
        """Cut this span every `step` elements, and return the piece that has this index."""
        offset = index * step
        return Span(self.start + offset, minimum(step, self.size - offset))

    def label(self, dash: str = "..") -> str:  # type: ignore[misc]
        """Return the first and the last index as text for a report, as in "16..31"."""
        if self.size <= 1:
            return str(self.start)
        last = self.start + self.size - 1
        return f"{self.start}{dash}{last}"


def whole(size: Size) -> Span[Size]:
    """Return the span that covers a whole axis."""
    return Span(cast(Size, 0), size)


class BlockIndex(NamedTuple, Generic[Size]):
    """The place of a core block among all of them, along each axis that is cut."""

    item: Size
    group: Size
    """The index of the merged group."""
    d: Size
    n: Size
    m: Size


class CoreBlock(NamedTuple, Generic[Size]):
    """The part of the output that one core computes in one go."""

    item: Size
    group: Size
    """The index of the merged group."""
    planes: Span[Size]
    channels: Span[Size]
    """These are counted in the whole layer. In a short last group, a block may have none."""
    positions: Span[Size]

    def tile_count(self, t: Tiling[Size]) -> Size:  # type: ignore[misc]
        """Return the number of L0 tiles in this block."""
        per_plane = ceil_div(self.positions.size, t.mL0) * ceil_div(self.channels.size, t.nL0)
        return self.planes.size * per_plane


class Tile(NamedTuple, Generic[Size]):
    """An L0 output tile, and the L1 blocks around it."""

    plane: Size
    m: Span[Size]
    n: Span[Size]
    m_block: Span[Size]
    n_block: Span[Size]
    loads_input: Truth
    """Whether the input is copied into L1 for this tile. It always is, unless all of K fits."""
    loads_weight: Truth
    """Whether the weights are copied into L1 for this tile. They never are under bypass."""


def block_index(t: Tiling[Size], mode: CubeMode, number: Size) -> BlockIndex[Size]:
    """Split a block's number, which counts over batch x merged groups x D x N x M, M fastest."""
    parts = geometry.core_splits(t, mode)
    rest, m = divmod(number, parts.m)
    rest, n = divmod(rest, parts.n)
    rest, d = divmod(rest, parts.d)
    item, group = divmod(rest, geometry.merging(t, mode).count)
    return BlockIndex(item=item, group=group, d=d, n=n, m=m)


def core_block(t: Tiling[Size], mode: CubeMode, number: Size) -> CoreBlock[Size]:
    """Return the part of the output that the block with this number covers."""
    index = block_index(t, mode, number)
    group_channels = whole(t.orgCo).part(index.group, geometry.n_total(t, mode))
    channels = group_channels.part(index.n, t.singleCoreCo)
    return CoreBlock(
        item=index.item,
        group=index.group,
        planes=whole(t.orgDo).part(index.d, t.singleCoreDo),
        channels=Span(channels.start, maximum(channels.size, 0)),
        positions=whole(geometry.m_total(t)).part(index.m, t.singleCoreM),
    )


def block_number(
    t: Tiling, mode: CubeMode, item: Size, channel: Size, plane: Size, position: Size
) -> Size:
    """Return the number of the block that holds an output. The tiling need not be legal."""
    merged = geometry.merging(t, mode)
    parts = geometry.core_splits(t, mode)
    group, channel_in_group = divmod(channel, merged.outputs)
    # An illegal block size may be too large for an array's type, so each is cut to the whole.
    d = plane // min(t.singleCoreDo, t.orgDo)
    n = channel_in_group // min(t.singleCoreCo, merged.outputs)
    m = position // min(t.singleCoreM, geometry.m_total(t))
    number = item * merged.count + group
    number = number * parts.d + d
    number = number * parts.n + n
    return number * parts.m + m


def core_of(number: Size, cores: int) -> Size:
    """Return the core that computes a block, if blocks are dealt to the cores in turn."""
    return number % cores


class _LoopLengths(NamedTuple, Generic[Size]):
    """How many planes and tiles one core block has."""

    planes: Size
    m_tiles: Size
    n_tiles: Size
    m_tiles_per_block: Size
    """The tiles in a full L1 block. The last block may have fewer."""
    n_tiles_per_block: Size


class _LoopIndices(NamedTuple, Generic[Size]):
    """The turn that each of the five loops is on. Tiles are counted within their L1 blocks."""

    plane: Size
    m_block: Size
    n_block: Size
    m_tile: Size
    n_tile: Size


def _walk_m_first(lengths: _LoopLengths[Size], index: Size) -> _LoopIndices[Size]:
    """Return where the loops stand at a tile, if `iterateMNOrder` is 0."""
    n_block, rest = divmod(index, lengths.planes * lengths.m_tiles * lengths.n_tiles_per_block)
    n_tiles_here = whole(lengths.n_tiles).part(n_block, lengths.n_tiles_per_block).size
    plane, rest = divmod(rest, lengths.m_tiles * n_tiles_here)
    m_block, rest = divmod(rest, lengths.m_tiles_per_block * n_tiles_here)
    m_tiles_here = whole(lengths.m_tiles).part(m_block, lengths.m_tiles_per_block).size
    n_tile, m_tile = divmod(rest, m_tiles_here)
    return _LoopIndices(plane, m_block=m_block, n_block=n_block, m_tile=m_tile, n_tile=n_tile)


def _walk_n_first(lengths: _LoopLengths[Size], index: Size) -> _LoopIndices[Size]:
    """Return where the loops stand at a tile, if `iterateMNOrder` is 1."""
    plane, rest = divmod(index, lengths.m_tiles * lengths.n_tiles)
    m_block, rest = divmod(rest, lengths.m_tiles_per_block * lengths.n_tiles)
    m_tiles_here = whole(lengths.m_tiles).part(m_block, lengths.m_tiles_per_block).size
    n_block, rest = divmod(rest, m_tiles_here * lengths.n_tiles_per_block)
    n_tiles_here = whole(lengths.n_tiles).part(n_block, lengths.n_tiles_per_block).size
    m_tile, n_tile = divmod(rest, n_tiles_here)
    return _LoopIndices(plane, m_block=m_block, n_block=n_block, m_tile=m_tile, n_tile=n_tile)


def tile_of(t: Tiling[Size], mode: CubeMode, block: CoreBlock[Size], index: Size) -> Tile[Size]:
    """Return the tile of a block that its core computes at this index in the walk."""
    n_block_size = geometry.n_block(t)
    m_tiles = ceil_div(block.positions.size, t.mL0)
    n_tiles = ceil_div(block.channels.size, t.nL0)
    lengths = _LoopLengths(
        planes=block.planes.size,
        m_tiles=m_tiles,
        n_tiles=n_tiles,
        m_tiles_per_block=minimum(ceil_div(t.mAL1, t.mL0), m_tiles),
        n_tiles_per_block=minimum(ceil_div(n_block_size, t.nL0), n_tiles),
    )

    # The order may be traced, so both walks are computed and one is selected.
    is_m_first = t.iterateMNOrder == 0
    both_walks = zip(_walk_m_first(lengths, index), _walk_n_first(lengths, index), strict=True)
    selected: list[Size] = [where(is_m_first, m_first, n_first) for m_first, n_first in both_walks]
    turn: _LoopIndices[Size] = _LoopIndices._make(selected)
    m_block = block.positions.part(turn.m_block, t.mAL1)
    n_block = block.channels.part(turn.n_block, n_block_size)

    # An operand's block is new just where all the loops inside it are on their first turn.
    # No index is negative, so that is where the indices of those loops add up to 0.
    inside_both = turn.m_tile + turn.n_tile
    inside_input = inside_both + where(is_m_first, 0, turn.n_block)
    inside_weight = inside_both + where(is_m_first, turn.plane + turn.m_block, 0)
    k = geometry.k_total(t, mode)
    return Tile(
        plane=block.planes.start + turn.plane,
        m=m_block.part(turn.m_tile, t.mL0),
        n=n_block.part(turn.n_tile, t.nL0),
        m_block=m_block,
        n_block=n_block,
        loads_input=(t.kAL1 < k) | (inside_input == 0),
        loads_weight=(t.kBL1 > 0) & ((t.kBL1 < k) | (inside_weight == 0)),
    )


def m_edges(t: Tiling) -> np.ndarray:
    """Return where each L0 tile starts along M, and then M itself. The tiling need not be legal."""
    return _edges(geometry.m_total(t), steps=(t.singleCoreM, t.mAL1, t.mL0))


def n_edges(t: Tiling, mode: CubeMode) -> np.ndarray:
    """Return where each L0 tile starts along all output channels, and then their number."""
    l1_block = t.nBL1 if t.nBL1 > 0 else t.singleCoreCo
    return _edges(t.orgCo, steps=(geometry.n_total(t, mode), t.singleCoreCo, l1_block, t.nL0))


def _edges(size: int, steps: tuple[int, ...]) -> np.ndarray:
    """Cut an axis by each step in turn. A cut starts afresh in each piece of the one before."""
    edges = np.array([0, size])
    for step in steps:
        # An illegal step may be too large for an array's type.
        step = min(step, size)
        counts = np.asarray(ceil_div(cast(int, np.diff(edges)), step))
        starts = np.repeat(edges[:-1], counts) + step * counting_within(counts)
        edges = np.append(starts, size)
    return edges


def counting_within(counts: np.ndarray) -> np.ndarray:
    """Count 0, 1, 2 and so on, and start again after each of the counts.

    >>> counting_within(np.array([3, 2])).tolist()
    [0, 1, 2, 0, 1]
    """
    starts = np.cumsum(counts) - counts
    return np.arange(counts.sum()) - np.repeat(starts, counts)
