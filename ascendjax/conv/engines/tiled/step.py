"""One step of K for one output block, as a core takes it: load rows, img2col, multiply.

K keeps the device's order, (kd, c1, kh, kw, lane). Everything is float32, in which products of
16-bit values are exact.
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
from ascendjax.core.arith import counting
from ascendjax.core.fusion import gather_pieces, unfused
from ascendjax.cube.mode import GRANULE, CubeMode


def without_idle_lanes(x: Array, t: Tiling, p: CubeMode) -> tuple[Array, Tiling]:
    """A picture's few channels leave their pad lanes behind, and take their padding along W."""
    if 2 * t.orgCi > p.c0:
        return x, t
    width = geometry.axes(t)[2]
    sides = [(0, 0)] * 4 + [(width.before, width.after), (0, 0)]
    padded = dataclasses.replace(t, orgWi=width.padded, padLeft=0, padRight=0)
    return jnp.pad(x[..., : t.orgCi], sides), padded


@dataclasses.dataclass(frozen=True)
class Step:
    """What all the steps of a run of K blocks share."""

    t: Tiling
    p: CubeMode
    walk: Walk
    run: KRun
    lanes: int
    """In each of the input's channel blocks."""

    @property
    def _blocks(self) -> int:
        return self.run.planes * self.run.c1

    @property
    def _rows(self) -> int:
        """Of the input, under one plane of the block."""
        return geometry.axes(self.t)[1].reach(self.walk.rows)

    def weights(self, weight: Array, kd: Array, c1: Array, n1: Array) -> Array:
        """As (channels, K)."""
        taps, channels, c0 = self.t.kernelH * self.t.kernelW, self.walk.channels, self.p.c0

        def widened(weight: Array, first: Array, n1: Array) -> Array:
            shape = self._blocks * taps, channels * c0
            return lax.dynamic_slice(weight, (first, n1 * GRANULE * c0), shape).astype(jnp.float32)

        first = (kd * weight.shape[1] + c1) * taps
        part = unfused(widened, weight.reshape(-1, weight.shape[4] * GRANULE * c0), first, n1)
        if self.t.orgCi % self.lanes:
            block = counting(len(part))[:, None] // taps % self.run.c1
            part = unfused(self._without_pad_lanes, part, self._real_lanes(c1 + block))
        # A gather, since XLA follows a transposition of such short pieces with a second copy.
        starts = counting(channels)[:, None] * c0 + counting(len(part))[None] * channels * c0
        return gather_pieces(part.ravel(), starts.ravel(), self.lanes).reshape(channels, -1)

    def _without_pad_lanes(self, rows: Array, kept_lanes: Array) -> Array:
        """Each row holds whole channel blocks, and keeps so many lanes of each."""
        lane = lax.broadcasted_iota(jnp.int32, rows.shape, 1) & self.p.c0 - 1
        return jnp.where((lane if self.t.orgCi % self.lanes else 0) < kept_lanes, rows, 0)

    def _real_lanes(self, c1: Array) -> Array:
        return self.t.orgCi - c1 * self.p.c0

    def load_rows(self, x: Array, planes: Array, first_row: Array, c1: Array) -> Array:
        """The input's rows under the block, by plane, kd, c1 and row. Those of padding are zero.

        `planes` numbers those of `x` over all its items, with -1 for one of padding.
        """
        height = over_arrays(geometry.axes(self.t)[1])
        rows = height.source(first_row, 0) + counting(self._rows)
        plane, block, row = jnp.meshgrid(
            planes.ravel(), c1 + counting(self.run.c1), rows, indexing="ij"
        )
        index = (plane * x.shape[2] + block) * height.size + row
        kept_lanes = jnp.where((plane >= 0) & height.holds(row), self._real_lanes(block), 0)

        def load(x: Array, index: Array, kept_lanes: Array) -> Array:
            rows = jnp.take(x, index, axis=0, mode="clip").astype(jnp.float32)
            return self._without_pad_lanes(rows, kept_lanes[:, None])

        return unfused(
            load, x.reshape(-1, x.shape[4] * self.lanes), index.ravel(), kept_lanes.ravel()
        )

    @property
    def _columns_in_a_piece(self) -> int:
        """Taps along W that always read neighbouring memory are copied together."""
        width = geometry.axes(self.t)[2]
        return width.kernel if width.dilation == 1 and width.padded == width.size else 1

    def piece_starts(self, first_column: Array) -> Array:
        """Where each piece of each patch starts among the loaded rows, or -1 for padding.

        `first_column` is that of the block's first output.
        """
        _, height, width = map(over_arrays, geometry.axes(self.t))
        pieces = self._blocks, self.t.kernelH, self.t.kernelW // self._columns_in_a_piece
        block, kh, kw = jnp.asarray(np.indices(pieces).reshape(3, -1), jnp.int32)
        outputs = self.walk.planes.size, self.walk.positions.size
        plane, position = (
            lax.broadcasted_iota(jnp.int32, outputs, axis).ravel() for axis in (0, 1)
        )
        ho, wo = jnp.divmod(first_column + position, self.t.orgWo)
        corner_row = plane * self._blocks * self._rows + ho * height.stride
        piece_row = block * self._rows + kh * height.dilation

        def combined(corner_row: Array, wo: Array) -> Array:
            row = corner_row[:, None] + piece_row[None]
            column = width.source(wo[:, None], kw[None])
            return jnp.where(width.holds(column), (row * width.size + column) * self.lanes, -1)

        return unfused(combined, corner_row, wo).ravel()

    def multiply(self, rows: Array, starts: Array, weights: Array) -> Array:
        pieces = gather_pieces(rows.ravel(), starts, self._columns_in_a_piece * self.lanes)
        patches = pieces.reshape(self.walk.outputs, -1)
        order = "nk,mk->nm" if self.walk.channels_first else "mk,nk->mn"
        operands = (weights, patches) if self.walk.channels_first else (patches, weights)
        return jnp.einsum(order, *operands, precision="highest")
