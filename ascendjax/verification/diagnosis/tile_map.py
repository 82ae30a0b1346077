"""In which of a tiling's core blocks and tiles the errors of a convolution lie."""

from typing import cast

import numpy as np

from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.loop_nest import (
    block_number,
    core_block,
    core_of,
    m_edges,
    n_edges,
)
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import FLOAT16, MODES, CubeMode, cube_mode
from ascendjax.cube.reference import Reference
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.result_axes import volume_axes
from ascendjax.verification.diagnosis.tile_counts import (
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
        m = AxisTiles(m_edges(tiling))
        n = AxisTiles(n_edges(tiling, mode))
        super().__init__(errors, volume_axes(errors.shape), m, n, (tiling.mL0, tiling.nL0))
        self.tiling = tiling
        self._mode = mode
        self._cube_cores = cube_cores
        self._split = split

        items = errors.shape[0]
        # The geometry is typed for single numbers, and works on arrays of them too.
        corners = np.ix_(np.arange(items), self.n.starts, np.arange(tiling.orgDo), self.m.starts)
        item, channel, plane, position = cast(tuple[int, ...], corners)
        self.blocks = np.asarray(block_number(tiling, mode, item, channel, plane, position))
        """The number of each tile's core block."""

    @property
    def cores(self) -> np.ndarray:
        """The number of each tile's core."""
        return np.asarray(self._core_of(cast(int, self.blocks)))

    def _core_of(self, block: int) -> int:
        if self._split is None:
            return core_of(block, self._cube_cores)
        return self._split.core_of(self.tiling, self._mode, self.errors.shape[0], block)

    def _as_data(self, tile: tuple[int, ...]) -> dict[str, int]:
        return {"block": int(self.blocks[tile]), **super()._as_data(tile)}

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
