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
        blocks, cores = np.unique(self.block).size, np.unique(self.core).size
        return f"<TileSchedule: {self.block.size} tiles in {blocks} blocks on {cores} cores>"


def tile_schedule(
    tiling: TConv3DApiTiling, *, batch: int = 1, soc: SocLike = "A2", dtype: DTypeLike = "float16"
) -> TileSchedule:
    """List the tiles that `simulate_conv3d` walks, up to 2**22 of them.

    Args:
        tiling: a static one that obeys R1 to R7.
        batch: the number of items.
        soc: the chip, for its number of cores.
        dtype: the data's type, on which C0 and the merging of groups depend.

    Returns:
        NumPy columns, with a row for each tile.
    """
    p = cube_mode("tile_schedule", "A2", as_dtype(dtype, "tile_schedule: dtype"))
    t = runnable("tile_schedule", tiling, p)
    blocks = geometry.core_blocks(t, p, as_int(batch, "tile_schedule: batch", low=1))
    if (most := blocks * core_block(t, p, 0).tile_count(t)) > MAX_SCHEDULE_TILES:
        raise AscendError(
            f"tile_schedule: there are up to {most} tiles, and the limit is {MAX_SCHEDULE_TILES}."
        )
    # The loop nest takes NumPy arrays wherever it takes ints.
    counts = np.asarray(core_block(t, p, cast(int, np.arange(blocks))).tile_count(t))
    number = cast(int, np.repeat(np.arange(blocks), counts))
    block = core_block(t, p, number)
    tile = tile_of(t, p, block, cast(int, counting_within(counts)))
    places = number, core_of(number, get_soc(soc).cube_cores), block.item, tile.plane
    columns = *places, *tile.m, *tile.n, tile.loads_input, tile.loads_weight
    return TileSchedule._make(map(np.asarray, columns))
