"""One step of K for one output block, as a core takes it: load rows, img2col, multiply.

K keeps the device's order, (kd, c1, kh, kw, lane). If the processor multiplies the operands' own
type, they travel as bits, since XLA would widen bfloat16 to move it. Otherwise they are loaded as
float32, which holds the values of every mode exactly.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.engines.tiled.walk import KRun, Walk
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import arange32
from ascendjax.core.fusion import gather_pieces, unfused
from ascendjax.cube.mode import GRANULE, CubeMode


@dataclasses.dataclass(frozen=True)
class Step:
    """The sizes that all the steps of one run of K blocks share, and the work of such a step."""

    tiling: Tiling
    mode: CubeMode
    walk: Walk
    run: KRun
    lanes: int
    """The lanes in each of the input's channel blocks: C0, unless the pad lanes were dropped."""
    keeps_bits: bool
    """Whether the operands come as unsigned integers, and stay so until the product."""

    def load_weights(self, weight: Array, kd: Array, c1: Array, granule: Array) -> Array:
        """Return the step's weights as (channels, K).

        `kd`, `c1` and `granule` are its first depth tap, channel block and granule of outputs.
        """
        taps = self.tiling.kernelH * self.tiling.kernelW
        channels = self.walk.channels
        c0 = self.mode.c0

        def cut_and_load(fractals: Array, first_row: Array, granule: Array) -> Array:
            corner = (first_row, granule * GRANULE * c0)
            shape = (self._blocks * taps, channels * c0)
            return self._loaded(lax.dynamic_slice(fractals, corner, shape))

        # Each row holds one (kd, c1, kh, kw): a block of lanes for every output channel.
        fractals = weight.reshape(-1, weight.shape[4] * GRANULE * c0)
        first_row = (kd * weight.shape[1] + c1) * taps
        rows = unfused(cut_and_load, fractals, first_row, granule)
        if self._has_pad_lanes:
            block = arange32(len(rows))[:, None] // taps % self.run.c1
            rows = unfused(self._keep_lanes, rows, self._real_lanes(c1 + block))
        # A gather, since XLA follows a transposition of such short pieces with a second copy.
        starts = arange32(channels)[:, None] * c0 + arange32(len(rows))[None] * channels * c0
        return gather_pieces(rows.ravel(), starts.ravel(), self.lanes).reshape(channels, -1)

    def load_rows(self, x: Array, planes: Array, first_row: Array, c1: Array) -> Array:
        """Return the input's rows under the block, by output plane, kd, c1 and row.

        `planes` numbers the planes of `x` over all its items, with -1 for one of padding.
        `first_row` is the block's first output row. Rows of padding come back as zeros.
        """
        height = over_arrays(geometry.axes(self.tiling)[1])
        rows = height.source(first_row, 0) + arange32(self._input_rows)
        blocks = c1 + arange32(self.run.c1)
        plane, block, row = jnp.meshgrid(planes.ravel(), blocks, rows, indexing="ij")
        index = (plane * x.shape[2] + block) * height.size + row
        is_data = (plane >= 0) & height.holds(row)
        kept_lanes = jnp.where(is_data, self._real_lanes(block), 0)

        def load(all_rows: Array, index: Array, kept_lanes: Array) -> Array:
            rows = self._loaded(jnp.take(all_rows, index, axis=0, mode="clip"))
            return self._keep_lanes(rows, kept_lanes[:, None])

        all_rows = x.reshape(-1, x.shape[4] * self.lanes)
        return unfused(load, all_rows, index.ravel(), kept_lanes.ravel())

    def piece_starts(self, first_column: Array) -> Array:
        """Return where each piece of each patch starts among the loaded rows, or -1 for padding.

        `first_column` is the column of the block's first output.
        """
        tiling = self.tiling
        _, height, width = map(over_arrays, geometry.axes(tiling))

        # The pieces of one patch.
        pieces = (self._blocks, tiling.kernelH, tiling.kernelW // self._taps_per_piece)
        block, kh, kw = jnp.asarray(np.indices(pieces).reshape(3, -1), jnp.int32)
        piece_row = block * self._input_rows + kh * height.dilation

        # The patches of the block.
        outputs = (self.walk.planes.size, self.walk.positions.size)
        plane = lax.broadcasted_iota(jnp.int32, outputs, 0).ravel()
        position = lax.broadcasted_iota(jnp.int32, outputs, 1).ravel()
        ho, wo = jnp.divmod(first_column + position, tiling.orgWo)
        patch_row = plane * self._blocks * self._input_rows + ho * height.stride

        def every_pair(patch_row: Array, wo: Array) -> Array:
            row = patch_row[:, None] + piece_row[None]
            column = width.source(wo[:, None], kw[None])
            return jnp.where(width.holds(column), (row * width.size + column) * self.lanes, -1)

        return unfused(every_pair, patch_row, wo).ravel()

    def multiply(self, rows: Array, piece_starts: Array, weights: Array) -> Array:
        """Gather the patches from the loaded rows, and multiply them by the weights."""
        pieces = gather_pieces(rows.ravel(), piece_starts, self._taps_per_piece * self.lanes)
        patches = self.values_of(pieces.reshape(self.walk.outputs, -1))
        weights = self.values_of(weights)
        dtype = self.mode.accumulator_dtype
        if self.walk.channels_first:
            return dot_rows(weights, patches, dtype)
        return dot_rows(patches, weights, dtype)

    def values_of(self, loaded: Array) -> Array:
        """Give loaded operands the type in which they are multiplied."""
        if self.keeps_bits:
            return lax.bitcast_convert_type(loaded, self.mode.operand_dtype)
        return loaded.astype(self.mode.accumulator_dtype)

    def _loaded(self, operand: Array) -> Array:
        """Give a part of an operand the type in which it travels."""
        return operand if self.keeps_bits else operand.astype(jnp.float32)

    @property
    def _blocks(self) -> int:
        """The number of channel blocks in a step, over all its depth taps."""
        return self.run.planes * self.run.c1

    @property
    def _input_rows(self) -> int:
        """The number of input rows under one plane of the output block."""
        return geometry.axes(self.tiling)[1].reach(self.walk.rows)

    @property
    def _taps_per_piece(self) -> int:
        """How many taps along W always read neighbouring memory, and so are copied together."""
        width = geometry.axes(self.tiling)[2]
        has_padding = width.padded > width.size
        return 1 if has_padding or width.dilation > 1 else width.kernel

    @property
    def _has_pad_lanes(self) -> bool:
        """Whether the input's last channel block is only partly real."""
        return self.tiling.orgCi % self.lanes != 0

    def _real_lanes(self, c1: Array) -> Array:
        """Return the number of real channels from this block on, which may be more than C0."""
        return self.tiling.orgCi - c1 * self.mode.c0

    def _keep_lanes(self, rows: Array, kept_lanes: Array) -> Array:
        """Keep so many lanes of each channel block in each row, and set the others to zero."""
        if not self._has_pad_lanes:
            return jnp.where(kept_lanes > 0, rows, 0)
        # C0 is a power of two, so the mask gives the remainder without a division.
        lane = lax.broadcasted_iota(jnp.int32, rows.shape, 1) & (self.mode.c0 - 1)
        return jnp.where(lane < kept_lanes, rows, 0)


def dot_rows(left: Array, right: Array, dtype: np.dtype) -> Array:
    """Multiply each row of `left` by each row of `right`, with every digit, adding in `dtype`."""
    return jnp.einsum("ik,jk->ij", left, right, precision="highest", preferred_element_type=dtype)
