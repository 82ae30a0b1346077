"""Which of a kernel's loops, tails and branches a tiling reaches.

A *path* is a piece of a kernel that only some tilings run, such as the second turn of a loop or its
short last turn. A bug on a path shows only in the cases that take it.
"""

from enum import StrEnum

from ascendjax.conv.problem import Conv3DProblem, mode_of
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import CubeMode


class KernelPath(StrEnum):
    """A path through a kernel. Its value is its code, which reports store and so never changes."""

    M_TILES = "m_tiles"
    M_TILE_TAIL = "m_tile_tail"
    M_BLOCKS = "m_blocks"
    M_BLOCK_TAIL = "m_block_tail"
    M_CORE_TAIL = "m_core_tail"
    N_TILES = "n_tiles"
    N_TILE_TAIL = "n_tile_tail"
    N_CORE_TAIL = "n_core_tail"
    K_BLOCKS = "k_blocks"
    K_BLOCK_TAIL = "k_block_tail"
    K_STEP_TAIL = "k_step_tail"
    PLANES = "planes"
    PLANE_TAIL = "plane_tail"
    ROUNDS = "rounds"
    ROUND_TAIL = "round_tail"
    BYPASS = "bypass"

    @property
    def sentence(self) -> str:
        """Return what happens on this path, in plain words."""
        return _SENTENCES[self]


_SENTENCES = {
    KernelPath.M_TILES: "A core computes several tiles along M in one output plane.",
    KernelPath.M_TILE_TAIL: "The last of a core's several tiles along M is short.",
    KernelPath.M_BLOCKS: "A core loads the input of one plane into L1 in several blocks along M.",
    KernelPath.M_BLOCK_TAIL: "The last of a core's several L1 blocks along M is short.",
    KernelPath.M_CORE_TAIL: "The cores share M unevenly, so the last gets fewer positions.",
    KernelPath.N_TILES: "A core computes several tiles along N.",
    KernelPath.N_TILE_TAIL: "The last of a core's several tiles along N is short.",
    KernelPath.N_CORE_TAIL: "The cores share N unevenly, so the last gets fewer channels.",
    KernelPath.K_BLOCKS: "The input or the weights reach L1 in several blocks along K.",
    KernelPath.K_BLOCK_TAIL: "The last of several L1 blocks along K is short.",
    KernelPath.K_STEP_TAIL: "The last of the cube's several steps along K is short.",
    KernelPath.PLANES: "A core computes several output planes in one go.",
    KernelPath.PLANE_TAIL: "The cores share the output planes unevenly, so the last gets fewer.",
    KernelPath.ROUNDS: "The cores work in several rounds, so some compute more than one block.",
    KernelPath.ROUND_TAIL: "Some cores have no block in the last of several rounds.",
    KernelPath.BYPASS: "The weights bypass L1, and go from global memory straight to L0B.",
}


def paths_taken(
    t: Tiling, problem: Conv3DProblem, soc: Soc, split: CoreSplit | None = None
) -> frozenset[KernelPath]:
    """Return the paths that at least one core takes.

    Args:
        t: a static tiling of the problem, which obeys R1 to R7.
        problem: the layer, for its batch and its type.
        soc: the chip, for its number of cores.
        split: the operator's split, if it is known. Otherwise blocks go to the cores in turn.
    """
    mode = mode_of(problem, soc)
    m = {geometry.m_total(t)}
    positions = _piece_sizes(m, t.singleCoreM)
    group_channels = _piece_sizes({t.orgCo}, geometry.n_total(t, mode))
    channels = _piece_sizes(group_channels, t.singleCoreCo)
    k = {geometry.k_total(t, mode)}
    # Under bypass kBL1 is 0, and the weights have no blocks.
    k_blocks = [size for size in (t.kAL1, t.kBL1) if size > 0]
    has_rounds, has_round_tail = _rounds(t, mode, problem.batch, soc, split)

    is_taken = {
        KernelPath.M_TILES: _repeats(positions, t.mL0),
        KernelPath.M_TILE_TAIL: _has_tail(positions, t.mL0),
        KernelPath.M_BLOCKS: _repeats(positions, t.mAL1),
        KernelPath.M_BLOCK_TAIL: _has_tail(positions, t.mAL1),
        KernelPath.M_CORE_TAIL: _has_tail(m, t.singleCoreM),
        KernelPath.N_TILES: _repeats(channels, t.nL0),
        KernelPath.N_TILE_TAIL: _has_tail(channels, t.nL0),
        KernelPath.N_CORE_TAIL: _has_tail(group_channels, t.singleCoreCo),
        KernelPath.K_BLOCKS: any(_repeats(k, size) for size in k_blocks),
        KernelPath.K_BLOCK_TAIL: any(_has_tail(k, size) for size in k_blocks),
        KernelPath.K_STEP_TAIL: _has_tail(k, t.kL0),
        KernelPath.PLANES: min(t.singleCoreDo, t.orgDo) > 1,
        KernelPath.PLANE_TAIL: _has_tail({t.orgDo}, t.singleCoreDo),
        KernelPath.ROUNDS: has_rounds,
        KernelPath.ROUND_TAIL: has_round_tail,
        KernelPath.BYPASS: geometry.bypasses_l1(t),
    }
    return frozenset(path for path in KernelPath if is_taken[path])


def _piece_sizes(sizes: set[int], step: int) -> set[int]:
    """Return the sizes that the pieces have, if lengths of these sizes are cut every `step`."""
    first_pieces = {min(size, step) for size in sizes}
    remainders = {size % step for size in sizes}
    return (first_pieces | remainders) - {0}


def _repeats(sizes: set[int], step: int) -> bool:
    """Say whether a loop over any of these sizes takes more than one turn."""
    return max(sizes) > step


def _has_tail(sizes: set[int], step: int) -> bool:
    """Say whether a loop over any of these sizes takes a full turn, and later a short one."""
    return any(size > step and size % step != 0 for size in sizes)


def _rounds(
    t: Tiling, mode: CubeMode, batch: int, soc: Soc, split: CoreSplit | None
) -> tuple[bool, bool]:
    """Say whether there are several rounds, and whether some core that works sits out the last."""
    if split is None:
        blocks = {geometry.core_blocks(t, mode, batch)}
        return _repeats(blocks, soc.cube_cores), _has_tail(blocks, soc.cube_cores)

    # Each core loops over its own chunk of the items and of the merged groups.
    groups = geometry.merging(t, mode).count
    has_item_tail = _has_tail({batch}, ceil_div(batch, split.batchDim))
    has_group_tail = _has_tail({groups}, ceil_div(groups, split.groupDim))
    return split.rounds(batch, groups) > 1, has_item_tail or has_group_tail
