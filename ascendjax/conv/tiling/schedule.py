"""tile_schedule: the loop nest as a table."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import runnable
from ascendjax.conv.tiling.loop_nest import core_block, core_of, counting_within, tile_of
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import cube_mode

MAX_SCHEDULE_TILES = 2**22


class TileSchedule(NamedTuple):
    """One row per L0 output tile, block by block in walk order. Each takes ceil(K / kL0) steps.

    Attributes:
        block: the number of the tile's core block.
        core: that block's core, if blocks are dealt to the cores in turn.
        item: its batch item.
        plane: its output plane.
        m_start, m_size: its positions in that plane.
        n_start, n_size: its output channels.
        loads_input, loads_weight: whether L1 is filled with that operand for this tile.
    """

    block: np.ndarray
    core: np.ndarray
    item: np.ndarray
    plane: np.ndarray
    m_start: np.ndarray
    m_size: np.ndarray
    n_start: np.ndarray
    n_size: np.ndarray
    loads_input: np.ndarray
    loads_weight: np.ndarray

    def __repr__(self) -> str:
        blocks = np.unique(self.block).size
        cores = np.unique(self.core).size
        return f"<TileSchedule: {self.block.size} tiles in {blocks} blocks on {cores} cores>"


def tile_schedule(
    tiling: TConv3DApiTiling, *, batch: int = 1, soc: SocLike = "A2", dtype: DTypeLike = "float16"
) -> TileSchedule:
    """List the tiles that `simulate_conv3d` walks, up to 2**22 of them.

    Args:
        tiling: a static tiling that obeys R1 to R7.
        batch: the number of items in the batch.
        soc: the chip, for its number of cores.
        dtype: the data's type, on which C0 and the merging of groups depend.

    Returns:
        NumPy columns, with a row for each tile.
    """
    mode = cube_mode("tile_schedule", soc, as_dtype(dtype, "tile_schedule: dtype"))
    t = runnable("tile_schedule", tiling, mode)
    batch = as_int(batch, "tile_schedule: batch", low=1)
    block_count = geometry.core_blocks(t, mode, batch)
    # No block is larger than the first.
    most_tiles = block_count * core_block(t, mode, 0).tile_count(t)
    if most_tiles > MAX_SCHEDULE_TILES:
        raise AscendError(
            f"tile_schedule: there are up to {most_tiles} tiles, and the limit is "
            f"{MAX_SCHEDULE_TILES}."
        )

    # The loop nest takes NumPy arrays wherever it takes ints.
    all_blocks = np.arange(block_count)
    tile_counts = np.asarray(core_block(t, mode, cast(int, all_blocks)).tile_count(t))
    block_numbers = cast(int, np.repeat(all_blocks, tile_counts))
    blocks = core_block(t, mode, block_numbers)
    tiles = tile_of(t, mode, blocks, cast(int, counting_within(tile_counts)))
    return TileSchedule(
        block=np.asarray(block_numbers),
        core=np.asarray(core_of(block_numbers, get_soc(soc).cube_cores)),
        item=np.asarray(blocks.item),
        plane=np.asarray(tiles.plane),
        m_start=np.asarray(tiles.m.start),
        m_size=np.asarray(tiles.m.size),
        n_start=np.asarray(tiles.n.start),
        n_size=np.asarray(tiles.n.size),
        loads_input=np.asarray(tiles.loads_input),
        loads_weight=np.asarray(tiles.loads_weight),
    )
