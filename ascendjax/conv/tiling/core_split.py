"""How the operator deals a convolution to the cores: one chunk for each, and no more."""

import math
from typing import NamedTuple

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Parts
from ascendjax.conv.tiling.loop_nest import block_index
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
        """Return how many core blocks the busiest core computes."""
        return ceil_div(batch, self.batchDim) * ceil_div(merged_groups, self.groupDim)

    def core_of(self, t: Tiling, mode: CubeMode, batch: int, block: int) -> int:
        """Return the core that computes a block, given the block's number or an array of them."""
        index = block_index(t, mode, block)
        items_per_core = ceil_div(batch, self.batchDim)
        groups_per_core = ceil_div(geometry.merging(t, mode).count, self.groupDim)
        core = index.item // items_per_core
        core = core * self.groupDim + index.group // groups_per_core
        core = core * self.doDim + index.d
        core = core * self.nDim + index.n
        return core * self.mDim + index.m


def split_spare_cores(parts: Parts[int], batch: int, merged_groups: int, cores: int) -> CoreSplit:
    """Share the cores that `parts` leave between the batch and the groups, in the fewest rounds."""
    spare = cores // math.prod(parts)
    splits = [
        CoreSplit(
            batchDim=_fewest_chunks(batch, most=for_batch),
            groupDim=_fewest_chunks(merged_groups, most=spare // for_batch),
            doDim=parts.d,
            nDim=parts.n,
            mDim=parts.m,
        )
        for for_batch in range(1, spare + 1)
    ]
    return min(splits, key=lambda split: split.rounds(batch, merged_groups))


def _fewest_chunks(size: int, most: int) -> int:
    """Return the fewest chunks that are as short as those of a cut into `most` chunks."""
    chunk = ceil_div(size, most)
    return ceil_div(size, chunk)


def chunk_sizes(t: Tiling, mode: CubeMode, parts: Parts[int]) -> dict[str, int]:
    """Return the singleCoreDo, singleCoreCo and singleCoreM that the operator gives `parts`."""
    channels = geometry.n_total(t, mode)
    if parts.n > 1:
        channels = ceil_div(round_up(channels, GRANULE), parts.n)
    return {
        "singleCoreDo": ceil_div(t.orgDo, parts.d),
        "singleCoreCo": channels,
        "singleCoreM": ceil_div(geometry.m_total(t), parts.m),
    }


def operator_split(t: Tiling, mode: CubeMode, batch: int, cores: int) -> CoreSplit:
    """Return the operator's split for a tiling, or refuse one whose blocks it would not cut."""
    parts = geometry.core_splits(t, mode)
    is_even = all(getattr(t, name) == size for name, size in chunk_sizes(t, mode, parts).items())
    if math.prod(parts) > cores or not is_even:
        sizes = (t.singleCoreDo, t.singleCoreCo, t.singleCoreM)
        raise AscendError(
            f"the operator cannot run singleCoreDo, singleCoreCo and singleCoreM = {sizes}: it "
            f'cuts even chunks, one for each of {cores} cores. Search with preset="operator".'
        )
    return split_spare_cores(parts, batch, geometry.merging(t, mode).count, cores)
