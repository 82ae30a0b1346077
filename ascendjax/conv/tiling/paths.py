"""Which of a kernel's loops, tails and branches a tiling reaches.

A *path* is a piece of a kernel that only some tilings run, such as the second turn of a loop or its
short last turn. A bug on a path shows only in the cases that take it.
"""

from ascendjax.conv.problem import Conv3DProblem, mode_of
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.kernel_path import KernelPath
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import CubeMode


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
