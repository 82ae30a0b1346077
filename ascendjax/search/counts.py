"""Closed-form counts of what the loop nest does, for Python ints and traced arrays alike.

M and N are cut independently, so each count is a product of one sum along M and one along N.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from ascendjax.conv import geometry
from ascendjax.conv.geometry import C0, ITEM_BYTES
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.conv.traffic import Traffic
from ascendjax.core.arith import Size, ceil_div, is_static, maximum, minimum, round_up, where, wide


class Cut(NamedTuple):
    """Sums along one axis. An L1 block's extent is in input rows for M, and channels for N."""

    cores: Any
    size: Any
    padded: Any
    tiles: Any
    blocks: Any
    extent_once: Any
    """Over the L1 blocks."""
    extent_per_tile: Any
    """Over the tiles, of the block around each."""


class Stream(NamedTuple):
    """Copies out of global memory."""

    bytes: Any
    copies: Any
    typical: Any
    """The bytes of one copy."""


class Work(NamedTuple):
    """What some core blocks do. No pipe's time falls as any of these grows."""

    input: Stream
    weight: Stream
    """Into L1, or under bypass into L0B."""
    bias: Stream
    l0a_bytes: Any
    l0b_bytes: Any
    output_bytes: Any
    fractals: Any
    """16 x 16 x 16 products, each one cycle of the cube."""
    steps: Any
    tiles: Any


class RowModel(NamedTuple):
    """The input that a run of output positions reads, on average over where in a row it starts.

    That is `per_position * positions + halo` rows, each of `bytes` over all of K. Padding is spread
    evenly over the rows. The sum is exact for whole planes.
    """

    per_position: Any
    aligned_halo: Any
    ragged_halo: Any
    bytes: Any


def row_model(t: TConv3DApiTiling) -> RowModel:
    height = geometry.axes(t)[1]
    reach = height.reach(t.orgHo)
    real_share = wide(minimum(maximum(reach - height.before, 0), height.size)) / wide(reach)
    stride, span, width = wide(height.stride), wide(height.span), wide(t.orgWo)
    live_planes = _live_depth_taps(t) / wide(t.orgDo)
    row_bytes = wide(geometry.c1(t)) * wide(t.orgWi) * C0 * ITEM_BYTES
    return RowModel(
        stride / width, span - stride, span - stride / width, real_share * live_planes * row_bytes
    )


def _live_depth_taps(t: TConv3DApiTiling) -> Any:
    """The pairs of an output plane and a depth tap that fall on data, not on padding."""
    depth = geometry.axes(t)[0]

    def planes(tap: Size) -> Any:
        offset = tap * depth.dilation - depth.before
        first = maximum(ceil_div(-offset, depth.stride), 0)
        return wide(
            maximum(minimum(ceil_div(depth.size - offset, depth.stride), t.orgDo) - first, 0)
        )

    if is_static(t.kernelD):
        return sum(map(planes, range(t.kernelD)))
    zeros = jnp.zeros_like(planes(t.kernelD))
    return lax.fori_loop(
        jnp.int32(0),
        jnp.max(t.kernelD),
        lambda tap, live: live + jnp.where(tap < t.kernelD, planes(tap), 0),
        zeros,
    )


def _cut(size: Size, block: Size, tile: Size, extent: Any) -> Cut:
    """One core's `size` elements, in L1 blocks and then in tiles."""
    whole, rest = size // block, size % block
    has_rest = wide(minimum(rest, 1))
    in_whole, in_rest = wide(whole) * wide(ceil_div(block, tile)), wide(ceil_div(rest, tile))
    return Cut(
        cores=wide(minimum(size, 1)),
        size=wide(size),
        padded=wide(round_up(size, C0)),
        tiles=in_whole + in_rest,
        blocks=wide(whole) + has_rest,
        extent_once=wide(whole) * extent(block) + has_rest * extent(rest),
        extent_per_tile=in_whole * extent(block) + in_rest * extent(rest),
    )


def _cuts(whole: Size, per_core: Size, block: Size, tile: Size, extent: Any) -> tuple[Cut, Cut]:
    """The largest core's share of an axis, and the sums over all cores."""
    per_core = minimum(per_core, whole)
    first, last = (_cut(size, block, tile, extent) for size in (per_core, whole % per_core))
    count = wide(whole // per_core)
    return first, Cut._make(count * a + b for a, b in zip(first, last, strict=True))


def count_work(t: TConv3DApiTiling, batch: Size, bias_bytes: Size) -> tuple[Work, Work]:
    """The work of the largest core block, and of all of them."""
    rows, m_all = row_model(t), geometry.m_total(t)
    m_core = minimum(t.singleCoreM, m_all)
    is_aligned = (m_core % t.orgWo == 0) & (minimum(t.mAL1, m_core) % t.orgWo == 0)
    halo = where(is_aligned, rows.aligned_halo, rows.ragged_halo)
    m_one, m_sum = _cuts(m_all, m_core, t.mAL1, t.mL0, lambda m: rows.per_position * wide(m) + halo)
    n_one, n_sum = _cuts(
        t.orgCo, t.singleCoreCo, geometry.n_block(t), t.nL0, lambda n: wide(round_up(n, C0))
    )
    d_parts = wide(batch) * wide(ceil_div(t.orgDo, t.singleCoreDo))
    return (
        _work(t, rows, bias_bytes, 1, wide(minimum(t.singleCoreDo, t.orgDo)), m_one, n_one),
        _work(t, rows, bias_bytes, d_parts, wide(batch) * wide(t.orgDo), m_sum, n_sum),
    )


def _work(
    t: TConv3DApiTiling, rows: RowModel, bias_bytes: Size, d_parts: Any, planes: Any, m: Cut, n: Cut
) -> Work:
    k_size = geometry.k_total(t)
    k, tiles, is_m_first = wide(k_size), planes * m.tiles * n.tiles, t.iterateMNOrder == 0
    steps = tiles * wide(ceil_div(k_size, t.kL0))
    l0b_bytes = planes * m.tiles * n.padded * k * ITEM_BYTES

    visits = planes * where(is_m_first, n.blocks, n.cores)
    kept_input = visits * m.extent_once * rows.bytes, visits * m.blocks
    streamed_input = (
        planes * n.tiles * m.extent_per_tile * rows.bytes,
        tiles * wide(ceil_div(k_size, t.kAL1)),
    )
    visits = where(is_m_first, d_parts * m.cores, planes * m.blocks)
    kept_weight = visits * n.padded * k * ITEM_BYTES, visits * n.blocks
    streamed_weight = (
        planes * m.tiles * n.extent_per_tile * k * ITEM_BYTES,
        tiles * wide(ceil_div(k_size, maximum(t.kBL1, 1))),
    )
    weight = choose(t.kBL1 >= k_size, kept_weight, streamed_weight)

    is_full = t.biasFullLoadFlag != 0
    bias_loads = where(is_full, d_parts * m.cores, planes * m.tiles)
    bias_copies = bias_loads * where(is_full, n.cores, n.tiles) * wide(minimum(bias_bytes, 1))
    return Work(
        input=_stream(*choose(t.kAL1 >= k_size, kept_input, streamed_input)),
        weight=_stream(*choose(geometry.bypasses_l1(t), (l0b_bytes, steps), weight)),
        bias=Stream(bias_loads * n.padded * wide(bias_bytes), bias_copies, 0),
        l0a_bytes=planes * m.padded * n.tiles * k * ITEM_BYTES,
        l0b_bytes=l0b_bytes,
        output_bytes=planes * m.size * n.padded * ITEM_BYTES,
        fractals=planes * m.padded * n.padded * k / C0**3,
        steps=steps,
        tiles=tiles,
    )


def choose(condition: Any, a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    return [where(condition, *pair) for pair in zip(a, b, strict=True)]


def _stream(size: Any, copies: Any) -> Stream:
    return Stream(size, copies, size / copies)


def traffic_of(work: Work, bypass: Any) -> Traffic:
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
