"""In which of a tiling's core blocks and tiles the errors of a convolution lie."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.loop_nest import (
    Span,
    block_number,
    core_block,
    core_of,
    m_edges,
    n_edges,
)
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape
from ascendjax.core.boxes import Box
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import FLOAT16, MODES, CubeMode, cube_mode
from ascendjax.cube.reference import Reference
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.tile_counts import (
    MOST_AS_DATA,
    MOST_LISTED,
    AxisTiles,
    TileCounts,
    listing,
)


def require_same_output(shape: Shape, t: Tiling) -> None:
    """Refuse a tiling whose output does not have a result's logical `shape`."""
    if len(shape) < 5 or shape[-4:] != (t.orgCo, t.orgDo, t.orgHo, t.orgWo):
        raise AscendError(
            f"verify: the result's logical shape is {shape}, but the tiling's output is "
            f"(N, {t.orgCo}, {t.orgDo}, {t.orgHo}, {t.orgWo})."
        )


def can_locate(t: Tiling) -> bool:
    """Tell whether a tiling cuts the output into tiles at all. It need not be legal."""
    return min(t.singleCoreDo, t.singleCoreCo, t.singleCoreM, t.mL0, t.nL0, t.mAL1) >= 1


def mode_for_tiles(
    t: Tiling, result_dtype: np.dtype, reference: Reference | None = None
) -> CubeMode:
    """Give the mode in which to lay a tiling's tiles over a result.

    It is the mode of `reference`, if the inputs are known. Otherwise it follows from the result's
    type.
    """
    if reference is not None:
        return reference.contraction.mode
    if t.groups <= 1:
        # The mode only decides how groups merge, so here any will do, for a result of any type.
        return FLOAT16
    for mode in MODES.values():
        if mode.output_dtype == result_dtype:
            return mode
    return cube_mode("verify: a tiling with groups", "A2", result_dtype)


class TileMap(TileCounts):
    """Counts the errors of a result in NCDHW by tile. The tiling need not be legal.

    Its arrays have the axes (item, N tile, plane, M tile), and a tile is an index into them. The
    blocks are shared among the cores by `split`, or else dealt to `cube_cores` cores in turn.
    """

    def __init__(
        self,
        errors: ErrorMap,
        tiling: Tiling,
        mode: CubeMode,
        cube_cores: int,
        split: CoreSplit | None,
    ) -> None:
        self.errors = errors
        self.full_sizes = (tiling.mL0, tiling.nL0)
        self.tiling = tiling
        self._mode = mode
        self._cube_cores = cube_cores
        self._split = split
        self.m = AxisTiles(m_edges(tiling))
        self.n = AxisTiles(n_edges(tiling, mode))

        items = errors.shape[0]
        self.counts = np.zeros((items, len(self.n), tiling.orgDo, len(self.m)), np.int32)
        for box, wrong in errors.pieces():
            self._count_piece(box, wrong)

        # The geometry is typed for single numbers, and works on arrays of them too.
        corners = np.ix_(np.arange(items), self.n.starts, np.arange(tiling.orgDo), self.m.starts)
        item, channel, plane, position = cast(tuple[int, ...], corners)
        self.blocks = np.asarray(block_number(tiling, mode, item, channel, plane, position))
        """The number of each tile's core block."""

    def _count_piece(self, box: Box, wrong: np.ndarray) -> None:
        """Add the errors of one piece to the counts of the tiles that it meets."""
        items, channels, planes, rows, columns = box
        # A piece is whole rows, or part of one, so its positions are one run of M.
        wrong = wrong.reshape(*wrong.shape[:3], -1)
        first_position = rows.start * self.tiling.orgWo + columns.start
        m_tiles, m_starts = self.m.cut(first_position, wrong.shape[3])
        n_tiles, n_starts = self.n.cut(channels.start, wrong.shape[1])

        parts = np.split(wrong, n_starts[1:], axis=1)
        by_n_tile = np.stack([part.sum(axis=1, dtype=np.int32) for part in parts], axis=1)
        self.counts[items, n_tiles, planes, m_tiles] += np.add.reduceat(by_n_tile, m_starts, axis=3)

    @property
    def cores(self) -> np.ndarray:
        """The number of each tile's core."""
        return np.asarray(self._core_of(cast(int, self.blocks)))

    def _core_of(self, block: int) -> int:
        if self._split is None:
            return core_of(block, self._cube_cores)
        return self._split.core_of(self.tiling, self._mode, self.errors.shape[0], block)

    def wrong_tiles(self) -> list[dict[str, int]]:
        """Return the worst tiles as plain data, under the names that `tile_schedule` uses."""
        records = []
        for item, n, plane, m in self.worst_first[:MOST_AS_DATA].tolist():
            positions = self.m.span(m)
            channels = self.n.span(n)
            record = {
                "block": int(self.blocks[item, n, plane, m]),
                "item": item,
                "plane": plane,
                "m_start": positions.start,
                "m_size": positions.size,
                "n_start": channels.start,
                "n_size": channels.size,
                "wrong": int(self.counts[item, n, plane, m]),
            }
            records.append(record)
        return records

    def lines(self) -> list[str]:
        return self._block_lines() + super().lines()

    def _block_lines(self) -> list[str]:
        """Return lines that say how many core blocks have errors, and list the worst."""
        counts = np.bincount(self.blocks.ravel(), weights=self.counts.ravel()).astype(int)
        wrong_count = int(np.count_nonzero(counts))
        worst_first = np.argsort(-counts, kind="stable")[:wrong_count]
        worst = []
        for block in worst_first[:MOST_LISTED].tolist():
            worst.append(f"{self.block_name(block)}: {counts[block]} wrong")
        return listing(worst, wrong_count, f"{counts.size} core blocks")

    def block_name(self, number: int) -> str:
        """Name the block with this number by its ranges, and say which core computes it."""
        block = core_block(self.tiling, self._mode, number)
        core = f"core {self._core_of(number)}"
        if self._split is None:
            core += ", if blocks are dealt in turn"
        return (
            f"block n={block.item} d={block.planes.label()} c={block.channels.label()} "
            f"m={block.positions.label()} ({core})"
        )

    def tile_name(self, tile: Sequence[int]) -> str:
        """Name a tile by its ranges."""
        item, n, plane, m = tile
        return OutputTile(item, plane, channels=self.n.span(n), positions=self.m.span(m)).name


class OutputTile(NamedTuple):
    """The outputs of one L0 tile."""

    item: int
    plane: int
    channels: Span
    positions: Span

    @property
    def name(self) -> str:
        channels = self.channels.label()
        return f"tile n={self.item} d={self.plane} c={channels} m={self.positions.label()}"


def tile_around(point: Sequence[int], t: Tiling, mode: CubeMode) -> OutputTile:
    """Return the tile that holds the output at `point`, when the cube runs a tiling in a mode."""
    item, channel, plane, row, column = point
    n = AxisTiles(n_edges(t, mode))
    m = AxisTiles(m_edges(t))
    channels = n.span(n.tile_at(channel))
    positions = m.span(m.tile_at(row * t.orgWo + column))
    return OutputTile(item, plane, channels, positions)
