"""How the operator deals a convolution to the cores: one block for each, and no more."""

from typing import NamedTuple

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, round_up
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import GRANULE, CubeMode


class CoreSplit(NamedTuple):
    """Into how many chunks each axis is cut. A core loops over its chunk's items and groups."""

    batchDim: int
    groupDim: int
    doDim: int
    nDim: int
    mDim: int

    def rounds(self, batch: int, merged_groups: int) -> int:
        return ceil_div(batch, self.batchDim) * ceil_div(merged_groups, self.groupDim)

    def core_of(self, t: Tiling, p: CubeMode, batch: int, block: int) -> int:
        """For a block as `loop_nest` numbers them, or an array of such."""
        (d_parts, n_parts, m_parts), groups = (
            geometry.core_splits(t, p),
            geometry.merging(t, p).count,
        )
        rest, m = divmod(block, m_parts)
        rest, n = divmod(rest, n_parts)
        rest, d = divmod(rest, d_parts)
        item, group = divmod(rest, groups)
        outer = item // ceil_div(batch, self.batchDim) * self.groupDim + group // ceil_div(
            groups, self.groupDim
        )
        return ((outer * self.doDim + d) * self.nDim + n) * self.mDim + m


def split_with(
    parts: tuple[int, int, int], batch: int, merged_groups: int, cores: int
) -> CoreSplit:
    """Dout, N and M are cut into `parts`. The batch and the groups share the cores left over."""
    room = cores // (parts[0] * parts[1] * parts[2])
    splits = (
        CoreSplit(_fewest(batch, items), _fewest(merged_groups, room // items), *parts)
        for items in range(1, room + 1)
    )
    return min(splits, key=lambda split: split.rounds(batch, merged_groups))


def _fewest(size: int, most: int) -> int:
    """Of up to `most` chunks, as few as are no longer."""
    return ceil_div(size, ceil_div(size, most))


def chunks_of(t: Tiling, p: CubeMode, parts: tuple[int, int, int]) -> tuple[int, int, int]:
    """singleCoreDo, singleCoreCo and singleCoreM."""
    n = geometry.n_total(t, p)
    channels = n if parts[1] == 1 else ceil_div(round_up(n, GRANULE), parts[1])
    return ceil_div(t.orgDo, parts[0]), channels, ceil_div(geometry.m_total(t), parts[2])


def operator_split(t: Tiling, p: CubeMode, batch: int, cores: int) -> CoreSplit:
    """Refuses a tiling whose blocks the operator would not cut."""
    parts = geometry.core_splits(t, p)
    own = t.singleCoreDo, t.singleCoreCo, t.singleCoreM
    if parts[0] * parts[1] * parts[2] > cores or chunks_of(t, p, parts) != own:
        raise AscendError(
            f"the operator cannot run singleCoreDo, singleCoreCo and singleCoreM = {own}: it cuts "
            f'even chunks, one for each of {cores} cores. Search with preset="operator".'
        )
    return split_with(parts, batch, geometry.merging(t, p).count, cores)
