"""Closed-form counts of what the loop nest does, for Python ints and traced arrays alike.

M and N are cut independently, so each count is a product of one sum along M and one along N.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import (
    Real,
    Size,
    Truth,
    as_real,
    ceil_div,
    is_static,
    maximum,
    minimum,
    round_up,
    where,
)
from ascendjax.cube.mode import GRANULE, CubeMode


class Cut(NamedTuple):
    """Sums along one axis. An L1 block's extent is in input rows for M, and channels for N."""

    cores: Real
    size: Real
    padded: Real
    """Rounded up to the cube's granule."""
    stored: Real
    """Rounded up to C0, as channels are in global memory."""
    tiles: Real
    blocks: Real
    extent_once: Real
    """Over the L1 blocks."""
    extent_per_tile: Real
    """Over the tiles, of the block around each."""


class Stream(NamedTuple):
    """Copies out of global memory."""

    bytes: Real
    copies: Real
    typical: Real
    """The bytes of one copy."""

    @classmethod
    def of(cls, size: Real, copies: Real) -> "Stream":
        return cls(size, copies, size / copies)

    def unless(self, condition: Truth, other: "Stream") -> "Stream":
        """This, or `other` where the condition holds."""
        return Stream._make(where(condition, b, a) for a, b in zip(self, other, strict=True))


class Work(NamedTuple):
    """What some core blocks do. No pipe's time falls as any of these grows."""

    input: Stream
    weight: Stream
    """Into L1, or under bypass into L0B."""
    bias: Stream
    l0a_bytes: Real
    l0b_bytes: Real
    output_bytes: Real
    multiply_cycles: Real
    """The cube's, without the overhead of its steps."""
    steps: Real
    tiles: Real


class RowModel(NamedTuple):
    """The input that a run of output positions reads, on average over where in a row it starts.

    That is `per_position * positions + halo` rows, each of `bytes` over all of K. Padding is spread
    evenly over the rows. The sum is exact for whole planes.
    """

    per_position: Real
    aligned_halo: Real
    ragged_halo: Real
    bytes: Real


def row_model(t: Tiling[Size], p: CubeMode) -> RowModel:
    height = geometry.axes(t)[1]
    reach = height.reach(t.orgHo)
    real_share = as_real(minimum(maximum(reach - height.before, 0), height.size)) / as_real(reach)
    stride, span, width = as_real(height.stride), as_real(height.span), as_real(t.orgWo)
    live_planes = _live_depth_pairs(t) / as_real(t.orgDo)
    row_bytes = as_real(geometry.c1(t, p)) * as_real(t.orgWi) * p.block_bytes
    return RowModel(
        per_position=stride / width,
        aligned_halo=span - stride,
        ragged_halo=span - stride / width,
        bytes=real_share * live_planes * row_bytes,
    )


def _live_depth_pairs(t: Tiling[Size]) -> Real:
    """The pairs of an output plane and a depth tap that fall on data, not on padding."""
    depth = geometry.axes(t)[0]

    def planes(tap: Size | int) -> Real:
        return as_real(depth.live_outputs(tap, t.orgDo))

    if isinstance(t.kernelD, int):
        return sum(map(planes, range(t.kernelD)))

    def add_tap(tap: Size, live: jax.Array) -> jax.Array:
        return live + jnp.where(tap < t.kernelD, planes(tap), 0)

    zeros = jnp.zeros_like(planes(t.kernelD))
    return lax.fori_loop(jnp.int32(0), jnp.max(t.kernelD), add_tap, zeros)


def _cut(size: Size, block: Size, tile: Size, extent: Callable[[Size], Real], c0: int) -> Cut:
    """One core's `size` elements, in L1 blocks and then in tiles."""
    whole_blocks, rest = as_real(size // block), size % block
    has_rest = as_real(minimum(rest, 1))
    tiles_in_whole = whole_blocks * as_real(ceil_div(block, tile))
    tiles_in_rest = as_real(ceil_div(rest, tile))
    return Cut(
        cores=as_real(minimum(size, 1)),
        size=as_real(size),
        padded=as_real(round_up(size, GRANULE)),
        stored=as_real(round_up(size, c0)),
        tiles=tiles_in_whole + tiles_in_rest,
        blocks=whole_blocks + has_rest,
        extent_once=whole_blocks * extent(block) + has_rest * extent(rest),
        extent_per_tile=tiles_in_whole * extent(block) + tiles_in_rest * extent(rest),
    )


def _over_cores(whole: Size, per_core: Size, cut: Callable[[Size], Cut]) -> tuple[Cut, Cut]:
    """The largest core's share of an axis, and the sums over all cores."""
    per_core = minimum(per_core, whole)
    full, last = cut(per_core), cut(whole % per_core)
    count = as_real(whole // per_core)
    return full, Cut._make(count * a + b for a, b in zip(full, last, strict=True))


def count_work(t: Tiling[Size], p: CubeMode, batch: Real, bias_bytes: Real) -> tuple[Work, Work]:
    """The work of the largest core block, and of all of them."""
    rows, m_all = row_model(t, p), geometry.m_total(t)
    m_core = minimum(t.singleCoreM, m_all)
    is_aligned = (m_core % t.orgWo == 0) & (minimum(t.mAL1, m_core) % t.orgWo == 0)
    halo: Real = where(is_aligned, rows.aligned_halo, rows.ragged_halo)

    def rows_read(positions: Size) -> Real:
        return rows.per_position * as_real(positions) + halo

    def channels_read(channels: Size) -> Real:
        return as_real(round_up(channels, GRANULE))

    def cut_m(size: Size) -> Cut:
        return _cut(size, t.mAL1, t.mL0, rows_read, p.c0)

    def cut_n(size: Size) -> Cut:
        return _cut(size, geometry.n_block(t), t.nL0, channels_read, p.c0)

    merged = geometry.merging(t, p)
    m_one, m_sum = _over_cores(m_all, m_core, cut_m)
    n_one, n_sum = _over_cores(merged.outputs, t.singleCoreCo, cut_n)
    largest = _Blocks(1, as_real(minimum(t.singleCoreDo, t.orgDo)), m_one, n_one)
    d_parts = as_real(batch) * as_real(geometry.core_splits(t, p)[0])
    every = _Blocks(d_parts, as_real(batch) * as_real(t.orgDo), m_sum, n_sum)
    one, of_a_group = (_work(t, p, rows, bias_bytes, blocks) for blocks in (largest, every))
    if is_static(merged.count) and merged.count == 1:
        return one, of_a_group

    # The last merged group may be short of channels, on both sides.
    others, c1 = merged.count - 1, geometry.c1(t, p)
    _, n_last = _over_cores(t.orgCo - others * merged.outputs, t.singleCoreCo, cut_n)
    share_loaded = as_real(ceil_div(t.orgCi, p.c0) - others * c1) / as_real(c1)
    last_rows = rows._replace(bytes=rows.bytes * share_loaded)
    of_the_last = _work(t, p, last_rows, bias_bytes, every._replace(n=n_last))
    return one, jax.tree.map(lambda a, b: as_real(others) * a + b, of_a_group, of_the_last)


class _Blocks(NamedTuple):
    """Some core blocks, summed along each axis."""

    d_parts: Real
    planes: Real
    m: Cut
    n: Cut


def _work(t: Tiling[Size], p: CubeMode, rows: RowModel, bias_bytes: Real, blocks: _Blocks) -> Work:
    d_parts, planes, m, n = blocks
    k_size, is_m_first = geometry.k_total(t, p), t.iterateMNOrder == 0
    k, tiles = as_real(k_size), planes * m.tiles * n.tiles
    steps = tiles * as_real(ceil_div(k_size, t.kL0))
    l0b_bytes = planes * m.tiles * n.padded * k * p.item_bytes

    # With all of K in L1, an operand is kept for a visit of its block. Else each tile streams it.
    visits = planes * where(is_m_first, n.blocks, n.cores)
    kept_input = Stream.of(visits * m.extent_once * rows.bytes, visits * m.blocks)
    streamed_input = Stream.of(
        planes * n.tiles * m.extent_per_tile * rows.bytes, tiles * as_real(ceil_div(k_size, t.kAL1))
    )
    visits = where(is_m_first, d_parts * m.cores, planes * m.blocks)
    kept_weight = Stream.of(visits * n.padded * k * p.item_bytes, visits * n.blocks)
    streamed_weight = Stream.of(
        planes * m.tiles * n.extent_per_tile * k * p.item_bytes,
        tiles * as_real(ceil_div(k_size, maximum(t.kBL1, 1))),
    )
    through_l1 = streamed_weight.unless(t.kBL1 >= k_size, kept_weight)

    is_full = t.biasFullLoadFlag != 0
    bias_loads: Real = where(is_full, d_parts * m.cores, planes * m.tiles)
    bias_copies = bias_loads * where(is_full, n.cores, n.tiles) * as_real(minimum(bias_bytes, 1))
    return Work(
        input=streamed_input.unless(t.kAL1 >= k_size, kept_input),
        weight=through_l1.unless(geometry.bypasses_l1(t), Stream.of(l0b_bytes, steps)),
        bias=Stream(bias_loads * n.padded * as_real(bias_bytes), bias_copies, 0),
        l0a_bytes=planes * m.padded * n.tiles * k * p.item_bytes,
        l0b_bytes=l0b_bytes,
        output_bytes=planes * m.size * n.stored * p.item_bytes,
        multiply_cycles=planes * m.padded * n.padded * k / p.products_per_cycle,
        steps=steps,
        tiles=tiles,
    )


def traffic_of(work: Work, bypass: Truth) -> Traffic:
    return Traffic(
        gm_to_l1_input=work.input.bytes,
        gm_to_l1_weight=where(bypass, 0, work.weight.bytes),
        gm_to_l1_bias=work.bias.bytes,
        l1_to_l0a=work.l0a_bytes,
        l1_to_l0b=where(bypass, 0, work.l0b_bytes),
        gm_to_l0b=where(bypass, work.l0b_bytes, 0),
        l0c_to_gm=work.output_bytes,
        cube_steps=work.steps,
    )
