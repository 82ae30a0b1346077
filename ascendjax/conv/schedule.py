"""The device's loop nest, as a map from a tile's number to its place.

Order 0 nests nBL1 block, Dout, mAL1 block, nL0 tile, mL0 tile. Order 1 nests Dout, mAL1 block, nBL1
block, mL0 tile, nL0 tile. Only a loop's last turn is ever short, so division finds a tile.
"""

from typing import NamedTuple

import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.operands import runnable
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import Size, Truth, ceil_div, minimum, where
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError

MAX_SCHEDULE_TILES = 2**22


class Span(NamedTuple):
    start: Size
    size: Size

    def part(self, index: Size, step: Size) -> "Span":
        """The `index`th piece when this is cut every `step`."""
        return Span(self.start + index * step, minimum(step, self.size - index * step))


class CoreBlock(NamedTuple):
    item: Size
    planes: Span
    channels: Span
    positions: Span

    def tile_count(self, t: TConv3DApiTiling) -> Size:
        per_plane = ceil_div(self.positions.size, t.mL0) * ceil_div(self.channels.size, t.nL0)
        return self.planes.size * per_plane


class Tile(NamedTuple):
    """An L0 output tile, and the L1 blocks around it."""

    plane: Size
    m: Span
    n: Span
    m_block: Span
    n_block: Span
    loads_input: Truth
    """Whether L1 is filled anew for this tile. So it is for every tile, unless all of K fits."""
    loads_weight: Truth


def core_block(t: TConv3DApiTiling, index: Size) -> CoreBlock:
    """Blocks are numbered over batch x Dout x Cout x M, with M fastest."""
    d_parts, n_parts, m_parts = geometry.core_splits(t)
    index, m = divmod(index, m_parts)
    index, n = divmod(index, n_parts)
    item, d = divmod(index, d_parts)
    return CoreBlock(
        item,
        Span(0, t.orgDo).part(d, t.singleCoreDo),
        Span(0, t.orgCo).part(n, t.singleCoreCo),
        Span(0, geometry.m_total(t)).part(m, t.singleCoreM),
    )


def tile_of(t: TConv3DApiTiling, block: CoreBlock, index: Size) -> Tile:
    """The `index`th tile that the block's core computes."""
    n_step = geometry.n_block(t)
    m_tiles, n_tiles = ceil_div(block.positions.size, t.mL0), ceil_div(block.channels.size, t.nL0)
    m_per_block = minimum(ceil_div(t.mAL1, t.mL0), m_tiles)
    n_per_block = minimum(ceil_div(n_step, t.nL0), n_tiles)
    m_blocks, n_blocks = Span(0, m_tiles), Span(0, n_tiles)

    def m_first() -> tuple[Size, ...]:
        nb, rest = divmod(index, block.planes.size * m_tiles * n_per_block)
        n_here = n_blocks.part(nb, n_per_block).size
        plane, rest = divmod(rest, m_tiles * n_here)
        mb, rest = divmod(rest, m_per_block * n_here)
        n, m = divmod(rest, m_blocks.part(mb, m_per_block).size)
        return plane, mb, nb, m, n, m + n, plane + mb + m + n

    def n_first() -> tuple[Size, ...]:
        plane, rest = divmod(index, m_tiles * n_tiles)
        mb, rest = divmod(rest, m_per_block * n_tiles)
        nb, rest = divmod(rest, m_blocks.part(mb, m_per_block).size * n_per_block)
        m, n = divmod(rest, n_blocks.part(nb, n_per_block).size)
        return plane, mb, nb, m, n, nb + m + n, m + n

    # The last two are zero just where the loops inside an input or a weight block start over.
    plane, mb, nb, m, n, into_input, into_weight = (
        where(t.iterateMNOrder == 0, *pair) for pair in zip(m_first(), n_first(), strict=True)
    )
    m_block, n_block = block.positions.part(mb, t.mAL1), block.channels.part(nb, n_step)
    k = geometry.k_total(t)
    return Tile(
        block.planes.start + plane,
        m_block.part(m, t.mL0),
        n_block.part(n, t.nL0),
        m_block,
        n_block,
        (t.kAL1 < k) | (into_input == 0),
        (t.kBL1 > 0) & ((t.kBL1 < k) | (into_weight == 0)),
    )


class TileSchedule(NamedTuple):
    """One row per L0 output tile, block by block in walk order. Each takes ceil(K / kL0) steps."""

    block: np.ndarray
    core: np.ndarray
    """If blocks are dealt to the cores in turn."""
    item: np.ndarray
    plane: np.ndarray
    m_start: np.ndarray
    m_size: np.ndarray
    n_start: np.ndarray
    n_size: np.ndarray
    loads_input: np.ndarray
    loads_weight: np.ndarray


def tile_schedule(tiling: TConv3DApiTiling, *, batch: int = 1, soc: SocLike = "A2") -> TileSchedule:
    """The walk of `simulate_conv3d`, as NumPy arrays."""
    t, batch = runnable("tile_schedule", tiling), as_int(batch, "tile_schedule: batch", low=1)
    blocks = geometry.core_blocks(t, batch)
    if (most := blocks * core_block(t, 0).tile_count(t)) > MAX_SCHEDULE_TILES:
        raise AscendError(
            f"tile_schedule: there are up to {most} tiles, and the limit is {MAX_SCHEDULE_TILES}."
        )
    return schedule_of(t, np.arange(blocks), get_soc(soc).cube_cores)


def schedule_of(t: TConv3DApiTiling, blocks: np.ndarray, cores: int) -> TileSchedule:
    counts = np.asarray(core_block(t, blocks).tile_count(t))
    number = np.repeat(blocks, counts)
    index = np.arange(number.size) - np.repeat(np.cumsum(counts) - counts, counts)
    block = core_block(t, number)
    tile = tile_of(t, block, index)
    columns = number, number % cores, block.item, tile.plane, *tile.m, *tile.n, *tile[-2:]
    return TileSchedule._make(columns)
