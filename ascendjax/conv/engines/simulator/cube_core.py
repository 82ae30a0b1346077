"""One cube core, step by step: its buffers, and the copies between them.

Buffers have the static sizes of `bounds`. The tiling says how much of each is in use, and the rest
is zero. Values are held widened to the accumulator's type, which changes none of them.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer, Occupancy
from ascendjax.conv.tiling.loop_nest import CoreBlock, Span, Tile, whole
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import arange32, ceil_div, round_up, varying_zeros, where
from ascendjax.cube.mode import GRANULE, CubeMode


class State(NamedTuple):
    """What a core's buffers hold, and what has been counted."""

    al1: Array
    """The input's block, as (channel blocks of K, input rows, Wi, C0)."""
    bl1: Array
    l0a: Array
    l0b: Array
    l0c: Array
    traffic: Traffic
    """The counts of the current tile alone, which fit 32 bits."""
    peak: Occupancy[Array]
    """The most bytes that each buffer has held."""

    def add_traffic(self, **amounts: Array | int) -> "State":
        """Add to the named counts of `traffic`."""
        sums = {path: getattr(self.traffic, path) + amount for path, amount in amounts.items()}
        return self._replace(traffic=self.traffic._replace(**sums))

    def raise_peaks(self, **sizes: Array | int) -> "State":
        """Note that the named buffers now hold so many bytes."""
        peaks = {name: jnp.maximum(getattr(self.peak, name), size) for name, size in sizes.items()}
        return self._replace(peak=self.peak._replace(**peaks))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CubeCore:
    """One core, and the tensors in global memory. Its methods turn one `State` into the next."""

    tiling: Tiling[Array]
    """The tiling that is followed. Its fields may also be plain ints."""
    bounds: Tiling
    """A static tiling of the same problem, whose tile sizes are at least as large."""
    mode: CubeMode
    x: Array
    """The input, in NDC1HWC0."""
    weight: Array
    """The weight, as a matrix of K by all of the output channels."""
    bias: Array
    bias_bytes: int
    """The size of one element of the bias on the chip, or 0 if the layer has none."""

    @property
    def k_total(self) -> int:
        """The number of products in each sum."""
        return geometry.k_total(self.bounds, self.mode)

    @property
    def k_unit(self) -> int:
        """The K of one channel block of one depth plane."""
        return geometry.k_unit(self.bounds, self.mode)

    def initial_state(self) -> State:
        """Return a state with empty buffers, and nothing counted yet."""
        bounds = self.bounds

        def empty(*shape: int) -> Array:
            return varying_zeros([self.x], shape, self.mode.accumulator_dtype)

        input_rows = geometry.l1_rows(bounds, min(bounds.mAL1, bounds.singleCoreM))
        weight_columns = min(bounds.nBL1, self.weight.shape[1])
        zero = varying_zeros([self.x], (), np.int32)
        return State(
            al1=empty(bounds.kAL1 // self.k_unit, input_rows, bounds.orgWi, self.mode.c0),
            # Weights that bypass L1 take no room there, but an empty array cannot be indexed.
            bl1=empty(max(bounds.kBL1, 1), max(weight_columns, 1)),
            l0a=empty(bounds.mL0, bounds.kL0),
            l0b=empty(bounds.kL0, bounds.nL0),
            l0c=empty(bounds.mL0, bounds.nL0),
            traffic=Traffic(**dict.fromkeys(Traffic._fields, zero)),
            peak=Occupancy(**dict.fromkeys(Occupancy._fields, zero)),
        )

    def start_tile(
        self, state: State, block: CoreBlock[Array], tile: Tile[Array], is_first: Array
    ) -> State:
        """Load the bias, which is the accumulator's starting value."""
        width = round_up(tile.n.size, GRANULE)

        # A fully loaded bias comes into L1 once, with the first tile of its core block.
        is_fully_loaded = self.tiling.biasFullLoadFlag == 1
        lanes_in_l1 = where(is_fully_loaded, round_up(block.channels.size, GRANULE), width)
        bytes_in_l1 = lanes_in_l1 * self.bias_bytes
        is_already_there = is_fully_loaded & ~is_first
        state = state.add_traffic(gm_to_l1_bias=jnp.where(is_already_there, 0, bytes_in_l1))

        sum_bytes = self.mode.accumulator_dtype.itemsize
        l0c_bytes = round_up(tile.m.size, GRANULE) * width * sum_bytes
        state = state.raise_peaks(
            bias=bytes_in_l1,
            BT=width * sum_bytes if self.bias_bytes else 0,
            L0C=l0c_bytes * geometry.copies(self.tiling, Buffer.L0C),
        )

        rows, columns = _indices(state.l0c)
        valid = (rows < tile.m.size) & (columns < width)
        channel = jnp.broadcast_to(tile.n.start + columns, valid.shape)
        return state._replace(l0c=_read(self.bias, channel, valid=valid))

    def step(self, state: State, block: CoreBlock[Array], tile: Tile[Array], index: Array) -> State:
        """Take one step of K: refill L1 where a block of it begins, fill L0A and L0B, multiply."""
        tiling = self.tiling
        all_of_k = whole(jnp.int32(self.k_total))
        k = all_of_k.part(index, tiling.kL0)
        input_k = all_of_k.part(k.start // tiling.kAL1, tiling.kAL1)
        # kBL1 is 0 if the weights bypass L1.
        weight_step = jnp.maximum(tiling.kBL1, 1)
        weight_k = all_of_k.part(k.start // weight_step, weight_step)

        state = lax.cond(
            tile.loads_input & (k.start == input_k.start),
            lambda: self._load_al1(state, block, tile, input_k),
            lambda: state,
        )
        state = lax.cond(
            tile.loads_weight & (k.start == weight_k.start),
            lambda: self._load_bl1(state, tile, weight_k),
            lambda: state,
        )
        state = self._load_l0a(state, tile, Span(k.start - input_k.start, k.size))
        state = self._load_l0b(state, tile, k, weight_k)
        sums = state.l0c + _cube_matmul(state.l0a, state.l0b, self.mode)
        return state._replace(l0c=sums).add_traffic(cube_steps=1)

    def write_back(
        self, out: Array, state: State, item: Array, tile: Tile[Array], is_done: Array
    ) -> tuple[Array, State]:
        """Store the tile in `out`, which is (batch, Dout, M, N), if it is done."""
        width = round_up(tile.n.size, GRANULE)
        rows, columns = _indices(state.l0c)
        # What must not be written is sent past the end of `out`, where it is dropped.
        m = jnp.where(is_done & (rows < tile.m.size), tile.m.start + rows, out.shape[2])
        n = jnp.where(columns < width, tile.n.start + columns, out.shape[3])
        out = out.at[item, tile.plane, m, n].set(state.l0c, mode="drop", unique_indices=True)

        values = tile.m.size * round_up(tile.n.size, self.mode.output_c0)
        written_bytes = values * self.mode.output_dtype.itemsize
        return out, state.add_traffic(l0c_to_gm=jnp.where(is_done, written_bytes, 0))

    def _input_rows(self, tile: Tile[Array]) -> Span[Array]:
        """Return the input rows that the tile's mAL1 block reaches, less the padding."""
        height = over_arrays(geometry.axes(self.bounds)[1])
        positions = tile.m_block
        first_output_row = positions.start // self.bounds.orgWo
        last_output_row = (positions.start + positions.size - 1) // self.bounds.orgWo
        top = jnp.clip(height.source(first_output_row, 0), 0, height.size)
        bottom = jnp.clip(height.source(last_output_row, 0) + height.span, 0, height.size)
        return Span(top, bottom - top)

    def _load_al1(
        self, state: State, block: CoreBlock[Array], tile: Tile[Array], k: Span[Array]
    ) -> State:
        """Copy the input rows under the tile's mAL1 block into L1, for the span `k`."""
        depth = over_arrays(geometry.axes(self.bounds)[0])
        rows = self._input_rows(tile)
        unit, row = _indices(state.al1)
        blocks_per_group = geometry.c1(self.bounds, self.mode)
        kd, c1 = jnp.divmod(k.start // self.k_unit + unit, blocks_per_group)
        c1 += block.group * blocks_per_group
        di = depth.source(tile.plane, kd)

        # Padding planes, and blocks that only fill up a merged group, take room but no traffic.
        is_held = (unit < k.size // self.k_unit) & (row < rows.size)
        is_copied = is_held & depth.holds(di) & (c1 < self.x.shape[2])
        row_bytes = self.bounds.orgWi * self.mode.block_bytes
        state = state.add_traffic(gm_to_l1_input=is_copied.sum(dtype=jnp.int32) * row_bytes)
        held_bytes = is_held.sum(dtype=jnp.int32) * row_bytes
        state = state.raise_peaks(AL1=held_bytes * geometry.copies(self.tiling, Buffer.AL1))

        al1 = _read(self.x, block.item, di, c1, rows.start + row, valid=is_copied)
        return state._replace(al1=al1)

    def _load_bl1(self, state: State, tile: Tile[Array], k: Span[Array]) -> State:
        """Copy the weights of the tile's nBL1 block into L1, for the span `k`."""
        n = Span(tile.n_block.start, round_up(tile.n_block.size, GRANULE))
        size = k.size * n.size * self.mode.item_bytes
        state = state.add_traffic(gm_to_l1_weight=size)
        state = state.raise_peaks(BL1=size * geometry.copies(self.tiling, Buffer.BL1))
        return state._replace(bl1=_window(self.weight, k, n, like=state.bl1))

    def _load_l0a(self, state: State, tile: Tile[Array], k: Span[Array]) -> State:
        """Gather the tile's patches from L1, by img2col. `k` counts from the L1 block's start."""
        _, height, width = map(over_arrays, geometry.axes(self.bounds))
        c0 = self.mode.c0
        # Each block of C0 columns holds the lanes under one tap, so it is read as one piece.
        position, piece = _indices(state.l0a[:, ::c0])
        ho, wo = jnp.divmod(tile.m.start + position, self.bounds.orgWo)
        unit, tap = jnp.divmod(k.start // c0 + piece, self.k_unit // c0)
        kh, kw = jnp.divmod(tap, width.kernel)
        hi = height.source(ho, kh)
        wi = width.source(wo, kw)
        is_in_tile = (position < tile.m.size) & (piece < ceil_div(k.size, c0))
        valid = is_in_tile & height.holds(hi) & width.holds(wi)
        pieces = _read(state.al1, unit, hi - self._input_rows(tile).start, wi, valid=valid)

        size = round_up(tile.m.size, GRANULE) * k.size * self.mode.item_bytes
        state = state.add_traffic(l1_to_l0a=size)
        state = state.raise_peaks(L0A=size * geometry.copies(self.tiling, Buffer.L0A))
        return state._replace(l0a=pieces.reshape(state.l0a.shape))

    def _load_l0b(
        self, state: State, tile: Tile[Array], k: Span[Array], k_in_l1: Span[Array]
    ) -> State:
        """Copy the tile's weights for the span `k` into L0B, from L1 or from global memory."""
        n = Span(tile.n.start, round_up(tile.n.size, GRANULE))
        size = k.size * n.size * self.mode.item_bytes

        def from_global_memory() -> State:
            l0b = _window(self.weight, k, n, like=state.l0b)
            return state.add_traffic(gm_to_l0b=size)._replace(l0b=l0b)

        def from_l1() -> State:
            rows = Span(k.start - k_in_l1.start, k.size)
            columns = Span(n.start - tile.n_block.start, n.size)
            l0b = _window(state.bl1, rows, columns, like=state.l0b)
            return state.add_traffic(l1_to_l0b=size)._replace(l0b=l0b)

        state = lax.cond(geometry.bypasses_l1(self.tiling), from_global_memory, from_l1)
        return state.raise_peaks(L0B=size * geometry.copies(self.tiling, Buffer.L0B))


def _indices(buffer: Array) -> tuple[Array, Array]:
    """Return the indices along a buffer's first two axes, shaped to broadcast."""
    return arange32(buffer.shape[0])[:, None], arange32(buffer.shape[1])[None, :]


def _read(array: Array, *index: Array, valid: Array) -> Array:
    """Return `array[index]`, with zeros wherever `valid` is false."""
    values = array.at[index].get(mode="clip")
    trailing_axes = tuple(range(valid.ndim, values.ndim))
    return jnp.where(jnp.expand_dims(valid, trailing_axes), values, 0)


def _window(source: Array, rows: Span[Array], columns: Span[Array], like: Array) -> Array:
    """Return those rows and columns of `source`, in the corner of a buffer shaped as `like`."""
    row, column = _indices(like)
    valid = (row < rows.size) & (column < columns.size)
    return _read(source, rows.start + row, columns.start + column, valid=valid)


def _matmul(a: Array, b: Array, mode: CubeMode) -> Array:
    """Multiply two matrices with every digit, adding in the accumulator's type."""
    return jnp.matmul(a, b, precision="highest", preferred_element_type=mode.accumulator_dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _cube_matmul(a: Array, b: Array, mode: CubeMode) -> Array:
    """Multiply two buffers. An accelerator gets them narrow again, for its matrix units."""

    def narrow(a: Array, b: Array) -> Array:
        return _matmul(a.astype(mode.operand_dtype), b.astype(mode.operand_dtype), mode)

    return lax.platform_dependent(a, b, cpu=functools.partial(_matmul, mode=mode), default=narrow)


@_cube_matmul.defjvp
def _cube_matmul_jvp(
    mode: CubeMode, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Keep the tangents wide, because the operands' type need not hold them exactly."""
    _, tangent = jax.jvp(functools.partial(_matmul, mode=mode), primals, tangents)
    return _cube_matmul(*primals, mode), tangent
