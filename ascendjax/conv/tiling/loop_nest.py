"""The device's loop nest, as a map from a tile's number to its place.

Order 0 nests nBL1 block, Dout, mAL1 block, nL0 tile, mL0 tile. Order 1 nests Dout, mAL1 block, nBL1
block, mL0 tile, nL0 tile. Only a loop's last turn is ever short, so division finds a tile.
"""

from typing import Generic, NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Size, Truth, ceil_div, maximum, minimum, where
from ascendjax.cube.mode import CubeMode


# mypy misreads `self` in the methods of a NamedTuple whose type variable is constrained.
class Span(NamedTuple, Generic[Size]):
    start: Size
    size: Size

    def part(self, index: Size, step: Size) -> "Span[Size]":  # type: ignore[misc]
        """The `index`th piece when this is cut every `step`."""
        return Span(self.start + index * step, minimum(step, self.size - index * step))

    def label(self, dash: str = "..") -> str:  # type: ignore[misc]
        """Its first and last element, for a report."""
        last = self.start + self.size - 1
        return f"{self.start}{dash}{last}" if self.size > 1 else str(self.start)


def whole(size: Size) -> Span[Size]:
    return Span(cast(Size, 0), size)


class CoreBlock(NamedTuple, Generic[Size]):
    """The part of the output that one core computes in one go."""

    item: Size
    group: Size
    """The merged group."""
    planes: Span[Size]
    channels: Span[Size]
    """Counted in the whole layer. In a short last group, a block may have none."""
    positions: Span[Size]

    def tile_count(self, t: Tiling[Size]) -> Size:  # type: ignore[misc]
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
    """Whether L1 is filled anew for this tile. So it is for every tile, unless all of K fits."""
    loads_weight: Truth


def core_block(t: Tiling[Size], p: CubeMode, number: Size) -> CoreBlock[Size]:
    """Blocks are numbered over batch x merged groups x Dout x N x M, with M fastest."""
    merged, (d_parts, n_parts, m_parts) = geometry.merging(t, p), geometry.core_splits(t, p)
    rest, m = divmod(number, m_parts)
    rest, n = divmod(rest, n_parts)
    rest, d = divmod(rest, d_parts)
    item, group = divmod(rest, merged.count)
    channels = whole(t.orgCo).part(group, merged.outputs).part(n, t.singleCoreCo)
    return CoreBlock(
        item,
        group,
        whole(t.orgDo).part(d, t.singleCoreDo),
        Span(channels.start, maximum(channels.size, 0)),
        whole(geometry.m_total(t)).part(m, t.singleCoreM),
    )


def block_number(
    t: Tiling, p: CubeMode, item: Size, channel: Size, plane: Size, position: Size
) -> Size:
    """The inverse of `core_block`: the block that holds an output. The tiling need not be legal."""
    merged, (d_parts, n_parts, m_parts) = geometry.merging(t, p), geometry.core_splits(t, p)
    group, channel = divmod(channel, merged.outputs)
    d = (item * merged.count + group) * d_parts + plane // min(t.singleCoreDo, t.orgDo)
    n = d * n_parts + channel // min(t.singleCoreCo, merged.outputs)
    return n * m_parts + position // min(t.singleCoreM, geometry.m_total(t))


def core_of(number: Size, cores: int) -> Size:
    """A block's core, if blocks are dealt to the cores in turn."""
    return number % cores


class _Turns(NamedTuple, Generic[Size]):
    """How far each loop has come. `m` and `n` count tiles within their L1 blocks."""

    plane: Size
    m_block: Size
    n_block: Size
    m: Size
    n: Size


def tile_of(t: Tiling[Size], p: CubeMode, block: CoreBlock[Size], index: Size) -> Tile[Size]:
    """The `index`th tile that the block's core computes."""
    n_step, is_m_first = geometry.n_block(t), t.iterateMNOrder == 0
    m_tiles, n_tiles = ceil_div(block.positions.size, t.mL0), ceil_div(block.channels.size, t.nL0)
    m_per_block = minimum(ceil_div(t.mAL1, t.mL0), m_tiles)
    n_per_block = minimum(ceil_div(n_step, t.nL0), n_tiles)

    def m_first() -> _Turns[Size]:
        n_block, rest = divmod(index, block.planes.size * m_tiles * n_per_block)
        n_here = whole(n_tiles).part(n_block, n_per_block).size
        plane, rest = divmod(rest, m_tiles * n_here)
        m_block, rest = divmod(rest, m_per_block * n_here)
        n, m = divmod(rest, whole(m_tiles).part(m_block, m_per_block).size)
        return _Turns(plane, m_block, n_block, m, n)

    def n_first() -> _Turns[Size]:
        plane, rest = divmod(index, m_tiles * n_tiles)
        m_block, rest = divmod(rest, m_per_block * n_tiles)
        m_here = whole(m_tiles).part(m_block, m_per_block).size
        n_block, rest = divmod(rest, m_here * n_per_block)
        m, n = divmod(rest, whole(n_tiles).part(n_block, n_per_block).size)
        return _Turns(plane, m_block, n_block, m, n)

    both = zip(m_first(), n_first(), strict=True)
    turns: _Turns[Size] = _Turns(*(where(is_m_first, a, b) for a, b in both))
    m_block = block.positions.part(turns.m_block, t.mAL1)
    n_block = block.channels.part(turns.n_block, n_step)

    # An operand's block is new just where all the loops inside it are on their first turn.
    inside_both = turns.m + turns.n
    is_new_input = inside_both + where(is_m_first, 0, turns.n_block) == 0
    is_new_weight = inside_both + where(is_m_first, turns.plane + turns.m_block, 0) == 0
    k = geometry.k_total(t, p)
    return Tile(
        plane=block.planes.start + turns.plane,
        m=m_block.part(turns.m, t.mL0),
        n=n_block.part(turns.n, t.nL0),
        m_block=m_block,
        n_block=n_block,
        loads_input=(t.kAL1 < k) | is_new_input,
        loads_weight=(t.kBL1 > 0) & ((t.kBL1 < k) | is_new_weight),
    )


def m_edges(t: Tiling) -> np.ndarray:
    """Where the L0 tiles start along M, and then its end. The tiling need not be legal."""
    return _edges(geometry.m_total(t), t.singleCoreM, t.mAL1, t.mL0)


def n_edges(t: Tiling, p: CubeMode) -> np.ndarray:
    """The same along all of the output channels."""
    l1_block = t.nBL1 if t.nBL1 > 0 else t.singleCoreCo
    return _edges(t.orgCo, geometry.n_total(t, p), t.singleCoreCo, l1_block, t.nL0)


def _edges(size: int, *steps: int) -> np.ndarray:
    """Cut an axis by each step in turn. A cut starts afresh in each piece of the last."""
    edges = np.array([0, size])
    for step in (min(step, size) for step in steps):
        counts = -(-np.diff(edges) // step)
        edges = np.append(np.repeat(edges[:-1], counts) + step * counting_within(counts), size)
    return edges


def counting_within(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on, starting again after each count.

    >>> counting_within(np.array([3, 2])).tolist()
    [0, 1, 2, 0, 1]
    """
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
