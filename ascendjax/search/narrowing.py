"""Shrink a box of tilings to the sizes that the rules and the buffers leave possible.

This restates R3 to R6 of `conv/tiling/rules.py`, and `occupancy` of `conv/tiling/geometry.py`.
Those judge one tiling; a bound needs them solved for each size in turn, given the smallest values
of the others, and in float32. `tests/search/test_narrowing.py` holds the two to the same verdicts.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ascendjax.conv.tiling import geometry
from ascendjax.core.arith import Real, Truth, all_of
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import ACCUMULATOR_BYTES, GRANULE, CubeMode
from ascendjax.search.facts import Facts, ceil_ratio, floor_ratio, is_multiple
from ascendjax.search.space import VARIABLES

Ends = Sequence[Sequence[jax.Array]]
"""A box as `space.Boxes` holds it: each variable's low end, then its negated high end."""


class NarrowedBox:
    """A `low` and a `high` end for each variable, within a core split that is already fixed."""

    def __init__(self, ends: Ends, facts: Facts, p: CubeMode, soc: Soc) -> None:
        self.facts, self.p, self.soc = facts, p, soc
        self.low = dict(zip(VARIABLES, ends[0], strict=True))
        self.high = {name: -end for name, end in zip(VARIABLES, ends[1], strict=True)}
        self.planes, self.m = self.low["singleCoreDo"], self.low["singleCoreM"]
        self.n = self.low["singleCoreCo"]
        self.m_padded = GRANULE * ceil_ratio(self.m, GRANULE)
        self.n_padded = GRANULE * ceil_ratio(self.n, GRANULE)
        self.uses_l1 = self.low["kBL1"] > 0

        sizes_nest = self._fixed_sizes_nest()
        self._raise_blocks_to_their_contents()
        self._cap_at_the_cores_share()
        self._cap_by_l0()
        self._cap_by_l1()
        is_left = (self.low[name] <= self.high[name] for name in VARIABLES)
        self.is_possible = all_of(sizes_nest, *is_left)

    def is_fixed(self, name: str) -> jax.Array:
        return self.low[name] == self.high[name]

    def copies(self, buffer: str) -> jax.Array:
        """The fewest that a buffer may have."""
        return 1 + self.low[f"double{buffer}"]

    def room(self, buffer: str) -> jax.Array:
        """The most bytes that one copy of an L0 buffer may have."""
        return geometry.capacities(self.soc)[buffer] / self.copies(buffer)

    def longest_input_block(self, k_block: Real) -> jax.Array:
        """The most output positions whose input L1 can hold, at that depth of K."""
        f = self.facts
        row_bytes = ceil_ratio(k_block, f.unit) * f.row_bytes * self.copies("AL1")
        rows = floor_ratio(self.input_room, row_bytes)
        longest = floor_ratio(rows - f.span_h, f.stride_h) * f.output_width - 1
        return jnp.where(rows >= f.input_height, jnp.inf, jnp.maximum(longest, 1))

    def _fixed_sizes_nest(self) -> Truth:
        """R3 to R5: a tile divides its block, unless that covers the core's share."""

        def nests(tile: str, block: str, share: Real) -> jax.Array:
            is_open = ~(self.is_fixed(tile) & self.is_fixed(block))
            size = self.low[block]
            return is_open | is_multiple(size, self.low[tile]) | (size >= share)

        return all_of(
            nests("kL0", "kAL1", jnp.inf),
            nests("kL0", "kBL1", jnp.inf),
            nests("mL0", "mAL1", self.m),
            nests("nL0", "nBL1", self.n_padded),
        )

    def _raise_blocks_to_their_contents(self) -> None:
        """A block holds at least a tile (R3 to R5), and everything if a flag says so (R6)."""
        low, k = self.low, self.facts.k
        self._raise("kAL1", jnp.maximum(low["kL0"], k * low["al1FullLoad"]))
        self._raise("mAL1", jnp.maximum(low["mL0"], self.m_padded * low["al1FullLoad"]))
        self._raise("kBL1", k * low["bl1FullLoad"])
        self._raise("nBL1", jnp.where(self.uses_l1, low["nL0"], 0))
        self._raise("nBL1", self.n_padded * low["bl1FullLoad"])

    def _cap_at_the_cores_share(self) -> None:
        """No rule, but a larger tile takes more room to do the same work. A pin overrides it."""
        pinned = self.facts.pinned
        for tile, block, share in (("mL0", "mAL1", self.m_padded), ("nL0", "nBL1", self.n_padded)):
            useful = jnp.maximum(share, pinned[tile])
            self._cap(tile, useful, GRANULE)
            self._cap(block, jnp.maximum(useful, pinned[block]), GRANULE)

    def _cap_by_l0(self) -> None:
        """A tile fits its block, L0A, L0B, L0C and the bias table."""
        low, high = self.low, self.high
        by_l0c = self.room("L0C") / ACCUMULATOR_BYTES / low["nL0"]
        self._cap("mL0", jnp.minimum(high["mAL1"], by_l0c), GRANULE)
        table_lanes = self.soc.bias_table_bytes // ACCUMULATOR_BYTES
        by_bias_table = jnp.where(self.facts.bias_bytes > 0, table_lanes, jnp.inf)
        by_block = jnp.where(self.uses_l1, high["nBL1"], jnp.inf)
        self._cap("nL0", jnp.minimum(by_bias_table, by_block), GRANULE)
        depth_bytes = jnp.minimum(self.room("L0A") / low["mL0"], self.room("L0B") / low["nL0"])
        self._cap("kL0", depth_bytes / self.p.item_bytes, self.p.c0)

    def _cap_by_l1(self) -> None:
        """Each operand has the room that the bias and the other's smallest block leave."""
        low, high, f = self.low, self.high, self.facts
        bias_lanes = jnp.where(low["biasFullLoadFlag"] > 0, self.n_padded, low["nL0"])
        room = self.soc.l1_usable_bytes - bias_lanes * f.bias_bytes
        further_rows = floor_ratio(jnp.minimum(low["mAL1"], self.m), f.output_width) + 1
        input_rows = jnp.minimum(f.input_height, further_rows * f.stride_h + f.span_h)
        bytes_per_unit = input_rows * f.row_bytes * self.copies("AL1")
        bytes_per_weight = self.p.item_bytes * self.copies("BL1")

        self.input_room = room - low["kBL1"] * low["nBL1"] * bytes_per_weight
        least_input = ceil_ratio(low["kAL1"], f.unit) * bytes_per_unit
        self.most_weights = (room - least_input) / bytes_per_weight
        self._cap("kAL1", f.unit * floor_ratio(self.input_room, bytes_per_unit), f.unit)
        narrowest = jnp.maximum(low["nBL1"], low["nL0"])
        self._cap("kBL1", jnp.maximum(self.most_weights, 0) / narrowest, f.unit)
        by_weight_block = jnp.where(self.uses_l1, high["kBL1"], jnp.inf)
        self._cap("kL0", jnp.minimum(high["kAL1"], by_weight_block), self.p.c0)

    def _raise(self, name: str, least: Real) -> None:
        self.low[name] = jnp.maximum(self.low[name], least)

    def _cap(self, name: str, most: Real, granule: Real) -> None:
        self.high[name] = jnp.minimum(self.high[name], granule * floor_ratio(most, granule))
