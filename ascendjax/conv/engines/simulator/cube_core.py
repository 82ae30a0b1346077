"""One cube core, step by step: its buffers, and the copies between them.

Buffers have the static sizes of `bounds`. The tiling says how much of each is in use, and the rest
is zero. Values are held widened to float32, which changes none of them.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.engines.simulator.matmul import exact_matmul
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer, Occupancy
from ascendjax.conv.tiling.loop_nest import CoreBlock, Span, Tile, whole
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import ceil_div, counting, round_up, varying_zeros, where
from ascendjax.cube.mode import ACCUMULATOR_BYTES, GRANULE, CubeMode


class State(NamedTuple):
    al1: Array
    """(channel blocks of K, input rows, Wi, C0)."""
    bl1: Array
    l0a: Array
    l0b: Array
    l0c: Array
    traffic: Traffic
    peak: Occupancy[Array]

    def moved(self, **amounts: Array | int) -> "State":
        sums = {path: getattr(self.traffic, path) + amount for path, amount in amounts.items()}
        return self._replace(traffic=self.traffic._replace(**sums))

    def holding(self, **sizes: Array | int) -> "State":
        peaks = {name: jnp.maximum(getattr(self.peak, name), size) for name, size in sizes.items()}
        return self._replace(peak=self.peak._replace(**peaks))


def _read(array: Array, *index: Array, valid: Array) -> Array:
    """`array[index]`, with zeros wherever `valid` is false."""
    values = array.at[index].get(mode="clip")
    return jnp.where(valid[(...,) + (None,) * (values.ndim - valid.ndim)], values, 0)


@dataclasses.dataclass(frozen=True)
class CubeCore:
    t: Tiling[Array]
    """Its fields may also be plain ints."""
    bounds: Tiling
    x: Array
    """NDC1HWC0."""
    weight: Array
    """As a matrix of K by all of the output channels."""
    bias: Array
    bias_bytes: int
    p: CubeMode

    @property
    def k(self) -> int:
        return geometry.k_total(self.bounds, self.p)

    @property
    def unit(self) -> int:
        return geometry.k_unit(self.bounds, self.p)

    def idle(self) -> State:
        """Empty buffers, and nothing counted yet."""
        b, zero = self.bounds, varying_zeros([self.x], (), np.int32)
        rows = geometry.l1_rows(b, min(b.mAL1, b.singleCoreM))
        shapes = [
            (b.kAL1 // self.unit, rows, b.orgWi, self.p.c0),
            (max(b.kBL1, 1), max(min(b.nBL1, self.weight.shape[1]), 1)),
            (b.mL0, b.kL0),
            (b.kL0, b.nL0),
            (b.mL0, b.nL0),
        ]
        al1, bl1, l0a, l0b, l0c = (varying_zeros([self.x], shape, np.float32) for shape in shapes)
        traffic = Traffic(*[zero] * len(Traffic._fields))
        peak = Occupancy(*[zero] * len(Occupancy._fields))
        return State(al1, bl1, l0a, l0b, l0c, traffic, peak)

    def start_tile(
        self, state: State, block: CoreBlock[Array], tile: Tile[Array], is_first: Array
    ) -> State:
        """Load the bias, which is the accumulator's starting value."""
        t, width = self.t, round_up(tile.n.size, GRANULE)
        is_full = t.biasFullLoadFlag == 1
        in_l1 = where(is_full, round_up(block.channels.size, GRANULE), width) * self.bias_bytes
        state = state.moved(gm_to_l1_bias=jnp.where(is_full & ~is_first, 0, in_l1))
        one_l0c = round_up(tile.m.size, GRANULE) * width * ACCUMULATOR_BYTES
        state = state.holding(
            bias=in_l1,
            BT=width * ACCUMULATOR_BYTES if self.bias_bytes else 0,
            L0C=one_l0c * geometry.copies(t, Buffer.L0C),
        )
        rows, columns = self._lanes(state.l0c)
        valid = (rows < tile.m.size) & (columns < width)
        channel = jnp.broadcast_to(tile.n.start + columns, valid.shape)
        return state._replace(l0c=_read(self.bias, channel, valid=valid))

    def step(self, state: State, block: CoreBlock[Array], tile: Tile[Array], index: Array) -> State:
        """One step of K: refill L1 where a block ends, fill L0A and L0B, multiply."""
        t, all_of_k = self.t, whole(jnp.int32(self.k))
        k = all_of_k.part(index, t.kL0)
        weight_step = jnp.maximum(t.kBL1, 1)
        a_block = all_of_k.part(k.start // t.kAL1, t.kAL1)
        b_block = all_of_k.part(k.start // weight_step, weight_step)
        state = lax.cond(
            tile.loads_input & (k.start == a_block.start),
            lambda: self._load_input(state, block, tile, a_block),
            lambda: state,
        )
        state = lax.cond(
            tile.loads_weight & (k.start == b_block.start),
            lambda: self._load_weight(state, tile, b_block),
            lambda: state,
        )
        state = self._img2col(state, tile, Span(k.start - a_block.start, k.size))
        state = self._load_l0b(state, tile, k, b_block)
        products = exact_matmul(state.l0a, state.l0b, self.p.dtype)
        return state._replace(l0c=state.l0c + products).moved(cube_steps=1)

    def write_back(
        self, out: Array, state: State, item: Array, tile: Tile[Array], done: Array
    ) -> tuple[Array, State]:
        """Store a finished tile in `out`, which is (batch, Dout, M, N)."""
        width, (rows, columns) = round_up(tile.n.size, GRANULE), self._lanes(state.l0c)
        m = jnp.where(done & (rows < tile.m.size), tile.m.start + rows, out.shape[2])
        n = jnp.where(columns < width, tile.n.start + columns, out.shape[3])
        out = out.at[item, tile.plane, m, n].set(state.l0c, mode="drop", unique_indices=True)
        written = tile.m.size * round_up(tile.n.size, self.p.c0) * self.p.item_bytes
        return out, state.moved(l0c_to_gm=jnp.where(done, written, 0))

    def _input_rows(self, tile: Tile[Array]) -> Span[Array]:
        """The rows that the tile's mAL1 block reaches, less the padding."""
        height, (start, size) = over_arrays(geometry.axes(self.bounds)[1]), tile.m_block
        first, last = start // self.bounds.orgWo, (start + size - 1) // self.bounds.orgWo
        top = jnp.clip(height.source(first, 0), 0, height.size)
        bottom = jnp.clip(height.source(last, 0) + height.span, 0, height.size)
        return Span(top, bottom - top)

    def _load_input(
        self, state: State, block: CoreBlock[Array], tile: Tile[Array], k: Span[Array]
    ) -> State:
        depth, rows = over_arrays(geometry.axes(self.bounds)[0]), self._input_rows(tile)
        unit, row = self._lanes(state.al1)
        per_group = geometry.c1(self.bounds, self.p)
        kd, c1 = jnp.divmod(k.start // self.unit + unit, per_group)
        c1 += block.group * per_group
        di = depth.source(tile.plane, kd)
        in_block = (unit < k.size // self.unit) & (row < rows.size)
        copied = in_block & depth.holds(di) & (c1 < self.x.shape[2])
        row_bytes = self.bounds.orgWi * self.p.block_bytes
        state = state.moved(gm_to_l1_input=copied.sum(dtype=jnp.int32) * row_bytes)
        held = in_block.sum(dtype=jnp.int32) * row_bytes * geometry.copies(self.t, Buffer.AL1)
        al1 = _read(self.x, block.item, di, c1, rows.start + row, valid=copied)
        return state.holding(AL1=held)._replace(al1=al1)

    def _load_weight(self, state: State, tile: Tile[Array], k: Span[Array]) -> State:
        width = round_up(tile.n_block.size, GRANULE)
        bl1 = self._window(self.weight, state.bl1, k, Span(tile.n_block.start, width))
        size = k.size * width * self.p.item_bytes
        state = state.holding(BL1=size * geometry.copies(self.t, Buffer.BL1))
        return state.moved(gm_to_l1_weight=size)._replace(bl1=bl1)

    def _img2col(self, state: State, tile: Tile[Array], k: Span[Array]) -> State:
        """`k` counts from the start of the L1 block."""
        _, height, width = map(over_arrays, geometry.axes(self.bounds))
        c0 = self.p.c0
        position, fractal = self._lanes(state.l0a[:, ::c0])
        ho, wo = jnp.divmod(tile.m.start + position, self.bounds.orgWo)
        unit, tap = jnp.divmod(k.start // c0 + fractal, self.unit // c0)
        kh, kw = jnp.divmod(tap, width.kernel)
        hi, wi = height.source(ho, kh), width.source(wo, kw)
        is_in_tile = (position < tile.m.size) & (fractal < ceil_div(k.size, c0))
        valid = is_in_tile & height.holds(hi) & width.holds(wi)
        l0a = _read(state.al1, unit, hi - self._input_rows(tile).start, wi, valid=valid)
        size = round_up(tile.m.size, GRANULE) * k.size * self.p.item_bytes
        state = state.holding(L0A=size * geometry.copies(self.t, Buffer.L0A))
        return state.moved(l1_to_l0a=size)._replace(l0a=l0a.reshape(state.l0a.shape))

    def _load_l0b(
        self, state: State, tile: Tile[Array], k: Span[Array], b_block: Span[Array]
    ) -> State:
        n = Span(tile.n.start, round_up(tile.n.size, GRANULE))
        size = k.size * n.size * self.p.item_bytes

        def from_gm() -> State:
            return state.moved(gm_to_l0b=size)._replace(
                l0b=self._window(self.weight, state.l0b, k, n)
            )

        def from_l1() -> State:
            rows = Span(k.start - b_block.start, k.size)
            columns = Span(n.start - tile.n_block.start, n.size)
            l0b = self._window(state.bl1, state.l0b, rows, columns)
            return state.moved(l1_to_l0b=size)._replace(l0b=l0b)

        state = lax.cond(geometry.bypasses_l1(self.t), from_gm, from_l1)
        return state.holding(L0B=size * geometry.copies(self.t, Buffer.L0B))

    def _window(self, source: Array, like: Array, rows: Span[Array], columns: Span[Array]) -> Array:
        """Those rows and columns of `source`, in the corner of a buffer shaped as `like`."""
        row, column = self._lanes(like)
        valid = (row < rows.size) & (column < columns.size)
        return _read(source, rows.start + row, columns.start + column, valid=valid)

    @staticmethod
    def _lanes(buffer: Array) -> tuple[Array, Array]:
        """Indices along a buffer's first two axes, shaped to broadcast."""
        return counting(buffer.shape[0])[:, None], counting(buffer.shape[1])[None, :]
