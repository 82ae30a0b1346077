"""Shrink a box of tilings to the sizes that the rules and the buffers leave possible.

This restates R3 to R6 of `conv/tiling/rules.py`, and `occupancy` of `conv/tiling/geometry.py`.
Those judge one tiling, where a bound needs them solved for each size in turn, given the smallest
values of the others. `test_narrowing.py` holds the two to the same verdicts.

Whole numbers are held in float32 here. The search scores millions of boxes, and float32 vectorises
where integer division does not.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.tiling import geometry, traffic
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import LayerFigures, RowModel
from ascendjax.core.arith import Real, Truth, all_of
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.search.counts import input_row_bytes
from ascendjax.search.space import LOW, NEGATED_HIGH, VARIABLES

_M_AND_N_SIZES = ("mL0", "mAL1", "nL0", "nBL1")


def ceil_ratio(a: Real, b: Real) -> jax.Array:
    """Divide whole numbers, and round up."""
    # Half a unit off, an inexact division cannot land on the wrong side of a whole number.
    return jnp.ceil((a - 0.5) / b)


def floor_ratio(a: Real, b: Real) -> jax.Array:
    """Divide whole numbers, and round down. The half unit is there as in `ceil_ratio`."""
    return jnp.floor((a + 0.5) / b)


def is_multiple(a: Real, of: Real) -> jax.Array:
    """Say whether one whole number is a multiple of another."""
    return floor_ratio(a, of) * of == a


class LayerSizes(NamedTuple):
    """A layer as run-time numbers, so that searching another layer compiles nothing."""

    batch: Real
    merged_groups: Real
    planes: Real
    m: Real
    n: Real
    k: Real
    k_unit: Real
    output_width: Real
    input_height: Real
    stride_h: Real
    span_h: Real
    """The height of the dilated kernel."""
    l1_row_bytes: Real
    """The room that one input row of one channel block takes in L1."""
    copied_row_bytes: Real
    """The average bytes that are copied for one row of the padded input, over all of K."""
    bias_bytes: Real
    """The size of one bias element, or 0 if there is no bias."""
    rows: RowModel
    figures: LayerFigures
    pinned: Mapping[str, Real]
    """The pinned values of mL0, mAL1, nL0 and nBL1, with 0 for each that is free."""


def pack_layer_sizes(t: Tiling, setting: Setting, pins: Mapping[str, int]) -> np.ndarray:
    """Return a layer's `LayerSizes` as one array, which reaches a device sooner than many do."""
    mode = setting.mode
    height = geometry.height_axis(t)
    sizes = LayerSizes(
        batch=setting.batch,
        merged_groups=geometry.merging(t, mode).count,
        planes=t.orgDo,
        m=geometry.m_total(t),
        n=geometry.n_total(t, mode),
        k=geometry.k_total(t, mode),
        k_unit=geometry.k_unit(t, mode),
        output_width=t.orgWo,
        input_height=height.size,
        stride_h=height.stride,
        span_h=height.span,
        l1_row_bytes=t.orgWi * mode.block_bytes,
        copied_row_bytes=input_row_bytes(t, mode),
        bias_bytes=setting.bias_bytes,
        rows=traffic.row_model(t),
        figures=traffic.layer_figures(t, mode, setting.batch),
        pinned={name: pins.get(name, 0) for name in _M_AND_N_SIZES},
    )
    return np.array(jax.tree.leaves(sizes), np.float32)


def unpack_layer_sizes(packed: jax.Array) -> LayerSizes:
    """Turn the array from `pack_layer_sizes` back into a record."""
    zeros = LayerSizes._make(0 for _ in LayerSizes._fields)._replace(
        rows=RowModel._make(0 for _ in RowModel._fields),
        figures=LayerFigures._make(0 for _ in LayerFigures._fields),
        pinned=dict.fromkeys(_M_AND_N_SIZES, 0),
    )
    return jax.tree.unflatten(jax.tree.structure(zeros), list(packed))


class NarrowedBox:
    """The tilings that two boxes have in common, less those that cannot be legal.

    It has a `low` and a `high` end for each variable. The core split must be fixed already.
    """

    def __init__(
        self, first: jax.Array, second: jax.Array, layer: LayerSizes, mode: CubeMode, soc: Soc
    ) -> None:
        self.layer = layer
        self.mode = mode
        self.soc = soc
        self.low: dict[str, jax.Array] = {}
        self.high: dict[str, jax.Array] = {}
        for index, name in enumerate(VARIABLES):
            self.low[name] = jnp.maximum(first[LOW, index], second[LOW, index])
            self.high[name] = -jnp.maximum(first[NEGATED_HIGH, index], second[NEGATED_HIGH, index])

        # These are the sizes of one core's block.
        self.planes = self.low["singleCoreDo"]
        self.m = self.low["singleCoreM"]
        self.n = self.low["singleCoreCo"]
        self.m_padded = GRANULE * ceil_ratio(self.m, GRANULE)
        self.n_padded = GRANULE * ceil_ratio(self.n, GRANULE)
        self.weights_must_use_l1 = self.low["kBL1"] > 0

        sizes_nest = self._fixed_sizes_nest()
        self._raise_blocks_to_their_contents()
        self._cap_at_the_cores_share()
        self._cap_by_l0()
        self._cap_by_l1()
        has_values_left = [self.low[name] <= self.high[name] for name in VARIABLES]
        self.is_possible = all_of(sizes_nest, *has_values_left)

    def is_fixed(self, name: str) -> jax.Array:
        """Say whether a variable has only one value left."""
        return self.low[name] == self.high[name]

    def fewest_copies(self, buffer: str) -> jax.Array:
        """Return 2 if a buffer must be doubled, and otherwise 1."""
        return 1 + self.low[f"double{buffer}"]

    def room(self, buffer: str) -> jax.Array:
        """Return the most bytes that one copy of L0A, L0B or L0C may have."""
        return geometry.capacities(self.soc)[buffer] / self.fewest_copies(buffer)

    def largest_tile(self) -> jax.Array:
        """Return the most sums that one tile may have, which L0C limits."""
        return self.room("L0C") / self.mode.accumulator_dtype.itemsize

    def longest_input_block(self, k_block: Real) -> jax.Array:
        """Return the most output positions whose input L1 can hold, if kAL1 is `k_block`."""
        layer = self.layer
        channel_blocks = ceil_ratio(k_block, layer.k_unit)
        row_bytes = channel_blocks * layer.l1_row_bytes * self.fewest_copies("AL1")
        rows = floor_ratio(self.input_room, row_bytes)
        # This solves `geometry.l1_rows` for the positions.
        longest = floor_ratio(rows - layer.span_h, layer.stride_h) * layer.output_width - 1
        return jnp.where(rows >= layer.input_height, jnp.inf, jnp.maximum(longest, 1))

    def _fixed_sizes_nest(self) -> Truth:
        """Check R3 to R5 for the sizes that are fixed: a tile must divide its block."""

        def nests(tile: str, block: str, waived_from: Real) -> jax.Array:
            is_undecided = ~(self.is_fixed(tile) & self.is_fixed(block))
            size = self.low[block]
            return is_undecided | is_multiple(size, self.low[tile]) | (size >= waived_from)

        # Along M and N, the rule is waived for a block that covers the core's share.
        return all_of(
            nests("kL0", "kAL1", waived_from=jnp.inf),
            nests("kL0", "kBL1", waived_from=jnp.inf),
            nests("mL0", "mAL1", waived_from=self.m),
            nests("nL0", "nBL1", waived_from=self.n_padded),
        )

    def _raise_blocks_to_their_contents(self) -> None:
        """Make each block hold at least a tile (R3 to R5), and all that a flag claims (R6)."""
        low = self.low
        k = self.layer.k
        # A flag is 0 or 1, so a size times a flag is what that flag demands.
        self._raise("kAL1", jnp.maximum(low["kL0"], k * low["al1FullLoad"]))
        self._raise("mAL1", jnp.maximum(low["mL0"], self.m_padded * low["al1FullLoad"]))
        self._raise("kBL1", k * low["bl1FullLoad"])
        self._raise("nBL1", jnp.where(self.weights_must_use_l1, low["nL0"], 0))
        self._raise("nBL1", self.n_padded * low["bl1FullLoad"])

    def _cap_at_the_cores_share(self) -> None:
        """Drop the tiles and blocks that are larger than the core's share, unless they are pinned.

        They are legal, but they take more room to do the same work.
        """
        pinned = self.layer.pinned
        for tile, block, share in (("mL0", "mAL1", self.m_padded), ("nL0", "nBL1", self.n_padded)):
            largest_useful = jnp.maximum(share, pinned[tile])
            self._cap(tile, largest_useful, GRANULE)
            self._cap(block, jnp.maximum(largest_useful, pinned[block]), GRANULE)

    def _cap_by_l0(self) -> None:
        """Make the tile fit its blocks, L0A, L0B, L0C and the bias table."""
        low = self.low
        high = self.high
        by_l0c = self.largest_tile() / low["nL0"]
        self._cap("mL0", jnp.minimum(high["mAL1"], by_l0c), GRANULE)

        table_channels = geometry.bias_table_channels(self.soc, self.mode)
        by_bias_table = jnp.where(self.layer.bias_bytes > 0, table_channels, jnp.inf)
        by_block = jnp.where(self.weights_must_use_l1, high["nBL1"], jnp.inf)
        self._cap("nL0", jnp.minimum(by_bias_table, by_block), GRANULE)

        step_bytes = jnp.minimum(self.room("L0A") / low["mL0"], self.room("L0B") / low["nL0"])
        self._cap("kL0", step_bytes / self.mode.item_bytes, self.mode.c0)

    def _cap_by_l1(self) -> None:
        """Give each operand the room in L1 that the bias and the other's smallest block leave."""
        low = self.low
        high = self.high
        layer = self.layer
        bias_channels = jnp.where(low["biasFullLoadFlag"] > 0, self.n_padded, low["nL0"])
        room = self.soc.l1_usable_bytes - bias_channels * layer.bias_bytes

        # This is `geometry.l1_rows` for the shortest block.
        further_rows = floor_ratio(jnp.minimum(low["mAL1"], self.m), layer.output_width) + 1
        input_rows = jnp.minimum(layer.input_height, further_rows * layer.stride_h + layer.span_h)
        bytes_per_k_unit = input_rows * layer.l1_row_bytes * self.fewest_copies("AL1")
        bytes_per_weight = self.mode.item_bytes * self.fewest_copies("BL1")

        self.input_room = room - low["kBL1"] * low["nBL1"] * bytes_per_weight
        most_k_units = floor_ratio(self.input_room, bytes_per_k_unit)
        self._cap("kAL1", layer.k_unit * most_k_units, layer.k_unit)

        smallest_input = ceil_ratio(low["kAL1"], layer.k_unit) * bytes_per_k_unit
        self.most_weights = (room - smallest_input) / bytes_per_weight
        narrowest = jnp.maximum(low["nBL1"], low["nL0"])
        self._cap("kBL1", jnp.maximum(self.most_weights, 0) / narrowest, layer.k_unit)

        by_weight_block = jnp.where(self.weights_must_use_l1, high["kBL1"], jnp.inf)
        self._cap("kL0", jnp.minimum(high["kAL1"], by_weight_block), self.mode.c0)

    def _raise(self, name: str, least: Real) -> None:
        """Raise a variable's low end to at least `least`."""
        self.low[name] = jnp.maximum(self.low[name], least)

    def _cap(self, name: str, most: Real, granule: Real) -> None:
        """Lower a variable's high end to at most `most`, rounded down to whole granules."""
        self.high[name] = jnp.minimum(self.high[name], granule * floor_ratio(most, granule))
