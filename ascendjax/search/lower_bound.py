"""The least that a legal tiling in a box can cost, or infinity if it holds none worth trying.

Each count of `counts.py` is taken at its most hopeful end of the box, and priced by the same
`block_cycles`.
"""

import jax
import jax.numpy as jnp

from ascendjax.core.arith import Real
from ascendjax.cube.mode import ACCUMULATOR_BYTES
from ascendjax.search.counts import Stream, Work
from ascendjax.search.facts import ceil_ratio, is_multiple
from ascendjax.search.narrowing import NarrowedBox
from ascendjax.search.space import DOUBLE_BUFFERS
from ascendjax.search.timing import block_cycles, rounds_of


def lower_bound(box: NarrowedBox) -> jax.Array:
    f, soc = box.facts, box.soc
    d_parts, n_parts = ceil_ratio(f.planes, box.planes), ceil_ratio(f.channels, box.n)
    blocks = f.batch * f.merged_groups * (d_parts * n_parts * ceil_ratio(f.m, box.m))
    doubled = {buffer: box.high[name] > 0 for name, buffer in DOUBLE_BUFFERS.items()}

    work = _LeastWork(box).work()
    through_l1 = block_cycles(work, doubled, False, blocks, f.layer, soc).total
    work = work._replace(weight=Stream(work.l0b_bytes, work.steps, 0))
    past_l1 = block_cycles(work, doubled, True, blocks, f.layer, soc).total
    least = jnp.minimum(
        jnp.where(box.high["kBL1"] > 0, through_l1, jnp.inf),
        jnp.where(box.low["kBL1"] + box.low["nBL1"] == 0, past_l1, jnp.inf),
    )
    return jnp.where(box.is_possible, rounds_of(blocks, soc) * least, jnp.inf)


class _LeastWork:
    """Of one core block, if its weights go through L1."""

    def __init__(self, box: NarrowedBox) -> None:
        self.box = box
        self.m_tiles = ceil_ratio(box.m, box.high["mL0"])
        self.n_tiles = ceil_ratio(box.n_padded, box.high["nL0"])
        # Both sides of a tile cannot be at their longest at once.
        by_area = ceil_ratio(box.m_padded * box.n_padded, box.room("L0C") / ACCUMULATOR_BYTES)
        self.tiles = box.planes * jnp.maximum(self.m_tiles * self.n_tiles, by_area)

    def work(self) -> Work:
        box, p, k = self.box, self.box.p, self.box.facts.k
        l0a_bytes = box.planes * box.m_padded * self.n_tiles * k * p.item_bytes
        l0b_bytes = box.planes * self.m_tiles * box.n_padded * k * p.item_bytes
        steps_by_size = jnp.maximum(l0a_bytes / box.room("L0A"), l0b_bytes / box.room("L0B"))
        return Work(
            input=self._input(),
            weight=self._weight(),
            bias=self._bias(),
            l0a_bytes=l0a_bytes,
            l0b_bytes=l0b_bytes,
            output_bytes=box.planes * box.m * ceil_ratio(box.n, p.c0) * p.block_bytes,
            multiply_cycles=box.planes * box.m_padded * box.n_padded * k / p.products_per_cycle,
            steps=jnp.maximum(self.tiles * ceil_ratio(k, box.high["kL0"]), steps_by_size),
            tiles=self.tiles,
        )

    def _fewest_m_blocks(self, k_block: Real) -> jax.Array:
        box = self.box
        return ceil_ratio(box.m, jnp.minimum(box.longest_input_block(k_block), box.high["mAL1"]))

    def _fewest_n_blocks(self) -> jax.Array:
        box = self.box
        widest = jnp.minimum(box.high["nBL1"], box.most_weights / jnp.maximum(box.low["kBL1"], 1))
        return jnp.where(box.low["kBL1"] > 0, ceil_ratio(box.n_padded, widest), 1)

    def _input(self) -> Stream:
        box, low, high, f = self.box, self.box.low, self.box.high, self.box.facts
        block_is_aligned = is_multiple(jnp.minimum(low["mAL1"], box.m), f.output_width)
        is_ragged = (box.is_fixed("mAL1") & ~block_is_aligned) | ~is_multiple(box.m, f.output_width)
        halo = jnp.where(is_ragged, f.rows.ragged_halo, f.rows.aligned_halo)
        most_blocks, most_tiles = ceil_ratio(box.m, low["mAL1"]), ceil_ratio(box.m, low["mL0"])

        def bytes_read(positions: Real, fewest_runs: Real, most_runs: Real) -> jax.Array:
            # A stride longer than the kernel skips rows, and then more runs read less.
            halos = halo * jnp.where(halo < 0, most_runs, fewest_runs)
            return jnp.maximum(f.rows.per_position * positions + halos, 0) * f.rows.bytes

        blocks = self._fewest_m_blocks(f.k)
        once = bytes_read(box.m, blocks, most_blocks)
        visits = box.planes * jnp.where(high["iterateMNOrder"] > 0, 1, self._fewest_n_blocks())
        kept = Stream(visits * once, visits * blocks, once / most_blocks)

        extents = _least_extents(box.m, high["mL0"], most_blocks)
        per_n_tile = bytes_read(extents, self.m_tiles, most_tiles)
        streamed = Stream(
            box.planes * self.n_tiles * per_n_tile,
            self.tiles * jnp.maximum(ceil_ratio(f.k, high["kAL1"]), 2),
            per_n_tile / (most_tiles * ceil_ratio(f.k, low["kAL1"])),
        )
        return _lesser(high["kAL1"] >= f.k, kept, low["kAL1"] < f.k, streamed)

    def _weight(self) -> Stream:
        box, low, high, f = self.box, self.box.low, self.box.high, self.box.facts
        channel_bytes = f.k * box.p.item_bytes
        most_blocks = ceil_ratio(box.n_padded, jnp.maximum(low["nBL1"], low["nL0"]))
        m_blocks = box.planes * self._fewest_m_blocks(low["kAL1"])
        visits = jnp.where(low["iterateMNOrder"] > 0, m_blocks, 1)
        once = box.n_padded * channel_bytes
        kept = Stream(visits * once, visits * self._fewest_n_blocks(), once / most_blocks)

        shallowest = jnp.maximum(low["kBL1"], f.unit)
        per_m_tile = _least_extents(box.n_padded, high["nL0"], most_blocks) * channel_bytes
        streamed = Stream(
            box.planes * self.m_tiles * per_m_tile,
            self.tiles * jnp.maximum(ceil_ratio(f.k, high["kBL1"]), 2),
            per_m_tile / (ceil_ratio(box.n_padded, low["nL0"]) * ceil_ratio(f.k, shallowest)),
        )
        return _lesser(high["kBL1"] >= f.k, kept, shallowest < f.k, streamed)

    def _bias(self) -> Stream:
        box, element_bytes = self.box, self.box.facts.bias_bytes
        may_load_once = box.high["biasFullLoadFlag"] > 0
        loads = jnp.where(may_load_once, 1, box.planes * self.m_tiles)
        copies = jnp.where(may_load_once, 1, self.tiles) * jnp.sign(element_bytes)
        return Stream(loads * box.n_padded * element_bytes, copies, 0)


def _least_extents(size: Real, tile: Real, most_blocks: Real) -> jax.Array:
    """The least sum, over tiles, of the block around each: equal blocks make it smallest."""
    return size * jnp.maximum(size / (tile * most_blocks), 1)


def _lesser(a_is_possible: jax.Array, a: Stream, b_is_possible: jax.Array, b: Stream) -> Stream:
    """Figure by figure, the least of those streams that are possible."""
    least = Stream._make(jnp.minimum(x, y) for x, y in zip(a, b, strict=True))
    return b.unless(a_is_possible, a).unless(a_is_possible & b_is_possible, least)
