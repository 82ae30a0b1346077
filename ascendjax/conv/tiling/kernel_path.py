"""The names of the paths through a kernel. Reports need them, so this must not import JAX."""

from enum import StrEnum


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
