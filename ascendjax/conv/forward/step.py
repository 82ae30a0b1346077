"""One step of K for one output block, as a core takes it: load rows, img2col, multiply.

K keeps the device's order, (kd, c1, kh, kw, lane). Everything is float32, in which products of
16-bit values are exact.
"""

import dataclasses

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.forward.walk import KRun, Walk
from ascendjax.conv.precision import GRANULE, Precision
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import counting
from ascendjax.core.fusion import apart, gather_pieces


def without_idle_lanes(x: Array, t: Tiling, p: Precision) -> tuple[Array, Tiling]:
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
    p: Precision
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
        return geometry.axes(self.t)[1].reach(self.walk.rows.size)

    def weights(self, weight: Array, kd: Array, c1: Array, n1: Array) -> Array:
        """As (K, channels); or as (channels, K), if the sums are held that way round."""
        taps, channels = self.t.kernelH * self.t.kernelW, self.walk.channel_blocks.size * GRANULE

        def load(weight: Array, first: Array, c1: Array, n1: Array) -> Array:
            corner = first, n1 * GRANULE, jnp.zeros_like(n1)
            part = lax.dynamic_slice(weight, corner, (self._blocks * taps, channels, self.lanes))
            block, lane = (lax.broadcasted_iota(jnp.int32, part.shape, axis) for axis in (0, 2))
            part = part.astype(jnp.float32)
            if self.t.orgCi % self.lanes:
                part = jnp.where(lane < self._real_lanes(c1 + block // taps % self.run.c1), part, 0)
            return part

        first = (kd * weight.shape[1] + c1) * taps
        flat = weight.reshape(-1, weight.shape[4] * GRANULE, self.p.c0)
        if self.walk.channels_first:
            return apart(lambda *a: load(*a).swapaxes(0, 1), flat, first, c1, n1).reshape(
                channels, -1
            )
        return apart(lambda *a: load(*a).swapaxes(1, 2), flat, first, c1, n1).reshape(-1, channels)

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
            lane = lax.broadcasted_iota(jnp.int32, rows.shape, 1) & self.p.c0 - 1
            return jnp.where(
                (lane if self.t.orgCi % self.lanes else 0) < kept_lanes[:, None], rows, 0
            )

        return apart(
            load, x.reshape(-1, x.shape[4] * self.lanes), index.ravel(), kept_lanes.ravel()
        )

    @property
    def _columns_in_a_piece(self) -> int:
        """Taps along W that always read neighbouring memory are copied together."""
        width = geometry.axes(self.t)[2]
        return width.kernel if width.dilation == 1 and width.padded == width.size else 1

    def piece_starts(self) -> Array:
        """Where each piece of each patch starts among the loaded rows, or -1 for padding."""
        _, height, width = map(over_arrays, geometry.axes(self.t))
        positions = self.walk.planes.size, self.walk.rows.size, self.t.orgWo
        shape = (*positions, self._blocks, height.kernel, width.kernel // self._columns_in_a_piece)
        plane, ho, wo, block, kh, kw = (lax.broadcasted_iota(jnp.int32, shape, d) for d in range(6))
        first_row = (plane * self._blocks + block) * self._rows
        row, column = first_row + ho * height.stride + kh * height.dilation, width.source(wo, kw)
        return jnp.where(width.holds(column), (row * width.size + column) * self.lanes, -1).ravel()

    def multiply(self, rows: Array, starts: Array, weights: Array) -> Array:
        pieces = gather_pieces(rows.ravel(), starts, self._columns_in_a_piece * self.lanes)
        patches = pieces.reshape(self.walk.block_rows * self.t.orgWo, -1)
        if self.walk.channels_first:
            return jnp.einsum("nk,mk->nm", weights, patches, precision="highest")
        return jnp.matmul(patches, weights, precision="highest")
