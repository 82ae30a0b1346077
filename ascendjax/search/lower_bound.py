"""A lower bound on the cost of the legal tilings in a box.

Each count of `counts.py` is taken at whichever end of the box makes it smallest, and priced by the
same `block_cycles`. `test_search.py` checks that no bound exceeds the cost of a tiling under it.
"""

import jax
import jax.numpy as jnp

from ascendjax.conv.tiling import traffic
from ascendjax.conv.tiling.traffic import OnChipWork, TiledAxis
from ascendjax.core.arith import Real
from ascendjax.search.counts import Transfer, Work, select_transfer
from ascendjax.search.narrowing import NarrowedBox, ceil_ratio, is_multiple
from ascendjax.search.space import DOUBLE_BUFFERS
from ascendjax.search.timing import BlockJob, block_cycles, count_rounds


def lower_bound(box: NarrowedBox) -> jax.Array:
    """Return the fewest cycles that a tiling in the box can take, or infinity if it has none."""
    layer = box.layer
    d_parts = ceil_ratio(layer.planes, box.planes)
    n_parts = ceil_ratio(layer.n, box.n)
    m_parts = ceil_ratio(layer.m, box.m)
    blocks = layer.batch * layer.merged_groups * (d_parts * n_parts * m_parts)

    work = _LeastWork(box).work()
    may_be_doubled = {buffer: box.high[name] > 0 for name, buffer in DOUBLE_BUFFERS.items()}
    through_l1 = BlockJob(
        work=work, doubled=may_be_doubled, bypass=False, blocks=blocks, layer=layer.figures
    )
    # Under bypass, every step of the cube copies its own weights.
    bypassed_weight = Transfer(bytes=work.on_chip.l0b_bytes, copies=work.steps, bytes_per_copy=0)
    bypassing = through_l1._replace(work=work._replace(weight=bypassed_weight), bypass=True)

    may_use_l1 = box.high["kBL1"] > 0
    may_bypass = box.low["kBL1"] + box.low["nBL1"] == 0
    one_block = jnp.minimum(
        jnp.where(may_use_l1, block_cycles(through_l1, box.soc).total, jnp.inf),
        jnp.where(may_bypass, block_cycles(bypassing, box.soc).total, jnp.inf),
    )
    return jnp.where(box.is_possible, count_rounds(blocks, box.soc) * one_block, jnp.inf)


class _LeastWork:
    """The least work that one core block can have, if its weights go through L1."""

    def __init__(self, box: NarrowedBox) -> None:
        self.box = box
        self.layer = box.layer
        self.low = box.low
        self.high = box.high
        self.m_tiles = ceil_ratio(box.m, box.high["mL0"])
        self.n_tiles = ceil_ratio(box.n_padded, box.high["nL0"])
        # L0C may not let both sides of a tile be at their longest at once.
        tiles_by_area = ceil_ratio(box.m_padded * box.n_padded, box.largest_tile())
        self.tiles = box.planes * jnp.maximum(self.m_tiles * self.n_tiles, tiles_by_area)

    def work(self) -> Work:
        """Return the least value of every count. No single tiling need reach them all."""
        box = self.box
        n_stored = ceil_ratio(box.n, box.mode.output_c0) * box.mode.output_c0
        m: TiledAxis[Real] = TiledAxis(stored=box.m, padded=box.m_padded, tiles=self.m_tiles)
        n: TiledAxis[Real] = TiledAxis(stored=n_stored, padded=box.n_padded, tiles=self.n_tiles)
        on_chip: OnChipWork[Real] = traffic.on_chip_work(box.mode, box.planes, m, n, self.layer.k)

        steps_by_length = self.tiles * ceil_ratio(self.layer.k, self.high["kL0"])
        # No step loads more than L0A or L0B holds.
        steps_by_bytes = jnp.maximum(
            on_chip.l0a_bytes / box.room("L0A"), on_chip.l0b_bytes / box.room("L0B")
        )
        return Work(
            input=self._least_input(),
            weight=self._least_weight(),
            bias=self._least_bias(),
            on_chip=on_chip,
            steps=jnp.maximum(steps_by_length, steps_by_bytes),
            tiles=self.tiles,
        )

    def _fewest_m_blocks(self, k_block: Real) -> jax.Array:
        """Return the fewest L1 blocks along M, if kAL1 is `k_block`."""
        longest = jnp.minimum(self.box.longest_input_block(k_block), self.high["mAL1"])
        return ceil_ratio(self.box.m, longest)

    def _fewest_n_blocks(self) -> jax.Array:
        """Return the fewest L1 blocks along N. Under bypass, one block covers it all."""
        widest_that_fits = self.box.most_weights / jnp.maximum(self.low["kBL1"], 1)
        widest = jnp.minimum(self.high["nBL1"], widest_that_fits)
        return jnp.where(self.low["kBL1"] > 0, ceil_ratio(self.box.n_padded, widest), 1)

    def _least_input(self) -> Transfer:
        """Return the least copying of the input, whether L1 keeps it or streams it."""
        box = self.box
        layer = self.layer
        core_is_aligned = is_multiple(box.m, layer.output_width)
        block_is_aligned = is_multiple(jnp.minimum(self.low["mAL1"], box.m), layer.output_width)
        must_be_ragged = (box.is_fixed("mAL1") & ~block_is_aligned) | ~core_is_aligned
        halo = jnp.where(must_be_ragged, layer.rows.ragged_halo, layer.rows.aligned_halo)

        def bytes_read(positions: Real, fewest_runs: Real, most_runs: Real) -> jax.Array:
            # A stride longer than the kernel skips rows, and then more runs read less.
            halos = halo * jnp.where(halo < 0, most_runs, fewest_runs)
            rows = jnp.maximum(layer.rows.per_position * positions + halos, 0)
            return rows * layer.copied_row_bytes

        fewest_blocks = self._fewest_m_blocks(layer.k)
        most_blocks = ceil_ratio(box.m, self.low["mAL1"])
        bytes_once = bytes_read(box.m, fewest_blocks, most_blocks)
        may_walk_n_first = self.high["iterateMNOrder"] > 0
        reads = box.planes * jnp.where(may_walk_n_first, 1, self._fewest_n_blocks())
        kept = Transfer(
            bytes=reads * bytes_once,
            copies=reads * fewest_blocks,
            bytes_per_copy=bytes_once / most_blocks,
        )

        most_tiles = ceil_ratio(box.m, self.low["mL0"])
        positions = _least_extent_per_tile(box.m, self.high["mL0"], most_blocks)
        bytes_per_n_tile = bytes_read(positions, self.m_tiles, most_tiles)
        most_copies_per_tile = ceil_ratio(layer.k, self.low["kAL1"])
        streamed = Transfer(
            bytes=box.planes * self.n_tiles * bytes_per_n_tile,
            copies=self._fewest_streamed_copies("kAL1"),
            bytes_per_copy=bytes_per_n_tile / (most_tiles * most_copies_per_tile),
        )
        may_keep = self.high["kAL1"] >= layer.k
        may_stream = self.low["kAL1"] < layer.k
        return _least_of(kept, streamed, may_keep, may_stream)

    def _least_weight(self) -> Transfer:
        """Return the least copying of the weights, whether L1 keeps them or streams them."""
        box = self.box
        layer = self.layer
        bytes_per_channel = layer.k * box.mode.item_bytes
        most_blocks = ceil_ratio(box.n_padded, jnp.maximum(self.low["nBL1"], self.low["nL0"]))

        m_blocks = box.planes * self._fewest_m_blocks(self.low["kAL1"])
        must_walk_n_first = self.low["iterateMNOrder"] > 0
        reads = jnp.where(must_walk_n_first, m_blocks, 1)
        bytes_once = box.n_padded * bytes_per_channel
        kept = Transfer(
            bytes=reads * bytes_once,
            copies=reads * self._fewest_n_blocks(),
            bytes_per_copy=bytes_once / most_blocks,
        )

        channels = _least_extent_per_tile(box.n_padded, self.high["nL0"], most_blocks)
        bytes_per_m_tile = channels * bytes_per_channel
        most_tiles = ceil_ratio(box.n_padded, self.low["nL0"])
        shortest_k_block = jnp.maximum(self.low["kBL1"], layer.k_unit)
        most_copies_per_tile = ceil_ratio(layer.k, shortest_k_block)
        streamed = Transfer(
            bytes=box.planes * self.m_tiles * bytes_per_m_tile,
            copies=self._fewest_streamed_copies("kBL1"),
            bytes_per_copy=bytes_per_m_tile / (most_tiles * most_copies_per_tile),
        )
        may_keep = self.high["kBL1"] >= layer.k
        may_stream = shortest_k_block < layer.k
        return _least_of(kept, streamed, may_keep, may_stream)

    def _fewest_streamed_copies(self, k_block: str) -> jax.Array:
        """Return the fewest copies of a streamed operand, given the name of its K in L1."""
        # With a single copy for each tile, the operand would be kept and not streamed.
        per_tile = jnp.maximum(ceil_ratio(self.layer.k, self.high[k_block]), 2)
        return self.tiles * per_tile

    def _least_bias(self) -> Transfer:
        """Return the least copying of the bias."""
        bias_bytes = self.layer.bias_bytes
        may_load_once = self.high["biasFullLoadFlag"] > 0
        reads = jnp.where(may_load_once, 1, self.box.planes * self.m_tiles)
        one_if_bias = jnp.sign(bias_bytes)
        return Transfer(
            bytes=reads * self.box.n_padded * bias_bytes,
            copies=jnp.where(may_load_once, 1, self.tiles) * one_if_bias,
            bytes_per_copy=0,
        )


def _least_extent_per_tile(size: Real, tile: Real, most_blocks: Real) -> jax.Array:
    """Return the least sum, over the tiles along an axis, of the L1 block around each."""
    # Equal blocks make the sum smallest. Each is then counted once for every tile in it.
    tiles_per_block = jnp.maximum(size / (tile * most_blocks), 1)
    return size * tiles_per_block


def _least_of(
    kept: Transfer, streamed: Transfer, may_keep: jax.Array, may_stream: jax.Array
) -> Transfer:
    """Return the least of each count, over those of the two transfers that are possible."""
    least = Transfer._make(jnp.minimum(a, b) for a, b in zip(kept, streamed, strict=True))
    if_only_one = select_transfer(may_keep, kept, streamed)
    return select_transfer(may_keep & may_stream, least, if_only_one)
