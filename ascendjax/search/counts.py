"""Closed-form counts of what the loop nest does, for Python ints and traced arrays alike.

M and N are cut independently, so each count is a product of one sum along M and one along N.

The work inside a core is counted by `conv/tiling/traffic.py`. The copies out of global memory are
counted here, and in a rougher form by `conv/tiling/planner.py`, which may not import this package.
`test_planner.py` holds the two forms together.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from ascendjax.conv.tiling import geometry, traffic
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import OnChipWork, TiledAxis, Traffic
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


class Transfer(NamedTuple):
    """The copies of one operand out of global memory."""

    bytes: Real
    copies: Real
    bytes_per_copy: Real
    """This prices the wait for a double buffer's first copy. It is 0 where none is waited for."""


def even_transfer(size: Real, copies: Real) -> Transfer:
    """Return the transfer of `size` bytes in copies of equal length."""
    return Transfer(bytes=size, copies=copies, bytes_per_copy=size / copies)


def select_transfer(condition: Truth, if_true: Transfer, if_false: Transfer) -> Transfer:
    """Choose between two transfers, as `where` does between two numbers."""
    pairs = zip(if_true, if_false, strict=True)
    return Transfer._make(where(condition, a, b) for a, b in pairs)


class Work(NamedTuple):
    """What some core blocks do. No pipe's time falls as any of these counts grows."""

    input: Transfer
    weight: Transfer
    """The weights go into L1, or under bypass into L0B."""
    bias: Transfer
    on_chip: OnChipWork[Real]
    steps: Real
    """The number of the cube's steps, each of mL0 x kL0 x nL0."""
    tiles: Real
    """The number of output tiles, each of mL0 x nL0."""


class WorkCounts(NamedTuple):
    """The work of a convolution's largest core block, and of all its blocks together."""

    largest_block: Work
    all_blocks: Work


class _AxisSums(NamedTuple):
    """Sums along M or N, over one core's share of the axis or over all of it.

    The extent of an L1 block is how much of an operand it holds: input rows along M, and padded
    channels along N.
    """

    cores: Real
    """The number of core blocks."""
    size: Real
    padded: Real
    """The size, with each core's share rounded up to the cube's granule."""
    stored: Real
    """The size, with each core's share rounded up to the output's C0. Only N is stored so."""
    tiles: Real
    blocks: Real
    """The number of L1 blocks."""
    extent_once: Real
    """The sum of the extents of the L1 blocks."""
    extent_per_tile: Real
    """The sum, over the tiles, of the extent of the L1 block around each."""


class _Blocks(NamedTuple):
    """Some core blocks, summed along each axis."""

    d_parts: Real
    """Into how many blocks their planes are cut, over all batch items."""
    planes: Real
    m: _AxisSums
    n: _AxisSums


def input_row_bytes(t: Tiling[Size], mode: CubeMode) -> Real:
    """Return the average bytes that one row of the padded input has, over all of K.

    Padding is not copied. It is spread evenly over the rows, which is exact for whole planes.
    """
    height = geometry.height_axis(t)
    rows_reached = height.reach(t.orgHo)
    rows_of_data = minimum(maximum(rows_reached - height.before, 0), height.size)
    share_of_data = as_real(rows_of_data) / as_real(rows_reached)
    planes_per_output = traffic.live_depth_pairs(t) / as_real(t.orgDo)
    row_of_one_plane = as_real(geometry.c1(t, mode)) * as_real(t.orgWi) * mode.block_bytes
    return share_of_data * planes_per_output * row_of_one_plane


def _sum_one_core(
    size: Size, block: Size, tile: Size, extent: Callable[[Size], Real], mode: CubeMode
) -> _AxisSums:
    """Cut one core's `size` elements into L1 blocks, and those into tiles. `size` may be 0."""
    full_blocks = as_real(size // block)
    rest = size % block
    short_blocks = as_real(minimum(rest, 1))
    tiles_in_full_blocks = full_blocks * as_real(ceil_div(block, tile))
    tiles_in_rest = as_real(ceil_div(rest, tile))
    return _AxisSums(
        cores=as_real(minimum(size, 1)),
        size=as_real(size),
        padded=as_real(round_up(size, GRANULE)),
        stored=as_real(round_up(size, mode.output_c0)),
        tiles=tiles_in_full_blocks + tiles_in_rest,
        blocks=full_blocks + short_blocks,
        extent_once=full_blocks * extent(block) + short_blocks * extent(rest),
        extent_per_tile=tiles_in_full_blocks * extent(block) + tiles_in_rest * extent(rest),
    )


def _sum_over_cores(
    whole: Size, per_core: Size, sum_one_core: Callable[[Size], _AxisSums]
) -> tuple[_AxisSums, _AxisSums]:
    """Return the sums for the largest core's share of an axis, and then those for all cores."""
    per_core = minimum(per_core, whole)
    full_core = sum_one_core(per_core)
    short_core = sum_one_core(whole % per_core)
    full_cores = as_real(whole // per_core)
    pairs = zip(full_core, short_core, strict=True)
    return full_core, _AxisSums._make(full_cores * full + short for full, short in pairs)


def count_work(t: Tiling[Size], mode: CubeMode, batch: Real, bias_bytes: Real) -> WorkCounts:
    """Count the work of a tiling's largest core block, and of all of its blocks."""
    m_all = geometry.m_total(t)
    m_core = minimum(t.singleCoreM, m_all)
    rows = traffic.row_model(t)
    is_aligned = (m_core % t.orgWo == 0) & (minimum(t.mAL1, m_core) % t.orgWo == 0)
    halo: Real = where(is_aligned, rows.aligned_halo, rows.ragged_halo)

    def rows_read(positions: Size) -> Real:
        return rows.per_position * as_real(positions) + halo

    def channels_read(channels: Size) -> Real:
        return as_real(round_up(channels, GRANULE))

    def sum_m(size: Size) -> _AxisSums:
        return _sum_one_core(size, t.mAL1, t.mL0, rows_read, mode)

    def sum_n(size: Size) -> _AxisSums:
        return _sum_one_core(size, geometry.n_block(t), t.nL0, channels_read, mode)

    merged = geometry.merging(t, mode)
    m_largest, m_sums = _sum_over_cores(m_all, m_core, sum_m)
    n_largest, n_sums = _sum_over_cores(merged.outputs, t.singleCoreCo, sum_n)
    largest = _Blocks(
        d_parts=1, planes=as_real(minimum(t.singleCoreDo, t.orgDo)), m=m_largest, n=n_largest
    )
    one_group = _Blocks(
        d_parts=as_real(batch) * as_real(geometry.core_splits(t, mode).d),
        planes=as_real(batch) * as_real(t.orgDo),
        m=m_sums,
        n=n_sums,
    )
    row_bytes = input_row_bytes(t, mode)
    largest_work = _count_blocks(t, mode, largest, row_bytes, bias_bytes)
    group_work = _count_blocks(t, mode, one_group, row_bytes, bias_bytes)
    if is_static(merged.count) and merged.count == 1:
        return WorkCounts(largest_block=largest_work, all_blocks=group_work)

    # The last merged group may be short of output channels, and of input channels too.
    full_groups = merged.count - 1
    last_outputs = t.orgCo - full_groups * merged.outputs
    _, last_n_sums = _sum_over_cores(last_outputs, t.singleCoreCo, sum_n)
    c1 = geometry.c1(t, mode)
    last_c1 = ceil_div(t.orgCi, mode.c0) - full_groups * c1
    last_row_bytes = row_bytes * (as_real(last_c1) / as_real(c1))
    last_group = one_group._replace(n=last_n_sums)
    last_work = _count_blocks(t, mode, last_group, last_row_bytes, bias_bytes)
    all_work = jax.tree.map(
        lambda full, last: as_real(full_groups) * full + last, group_work, last_work
    )
    return WorkCounts(largest_block=largest_work, all_blocks=all_work)


def _count_blocks(
    t: Tiling[Size], mode: CubeMode, blocks: _Blocks, row_bytes: Real, bias_bytes: Real
) -> Work:
    """Count the work of some core blocks of one merged group."""
    planes = blocks.planes
    m = blocks.m
    n = blocks.n
    k_size = geometry.k_total(t, mode)
    k = as_real(k_size)
    tiles = planes * m.tiles * n.tiles
    steps = tiles * as_real(ceil_div(k_size, t.kL0))
    on_chip: OnChipWork[Real] = traffic.on_chip_work(
        mode,
        planes,
        m=TiledAxis(stored=m.size, padded=m.padded, tiles=m.tiles),
        n=TiledAxis(stored=n.stored, padded=n.padded, tiles=n.tiles),
        k=k,
    )

    # A block that holds all of K is kept, so it is copied once for each turn of the loops around
    # it. Any other block is streamed, so it is copied again for every tile.
    is_m_first = t.iterateMNOrder == 0
    input_reads = planes * where(is_m_first, n.blocks, n.cores)
    kept_input = even_transfer(input_reads * m.extent_once * row_bytes, input_reads * m.blocks)
    streamed_input = even_transfer(
        size=planes * n.tiles * m.extent_per_tile * row_bytes,
        copies=tiles * as_real(ceil_div(k_size, t.kAL1)),
    )

    weight_reads = where(is_m_first, blocks.d_parts * m.cores, planes * m.blocks)
    kept_weight = even_transfer(
        size=weight_reads * n.padded * k * mode.item_bytes, copies=weight_reads * n.blocks
    )
    streamed_weight = even_transfer(
        size=planes * m.tiles * n.extent_per_tile * k * mode.item_bytes,
        copies=tiles * as_real(ceil_div(k_size, maximum(t.kBL1, 1))),
    )
    weight_through_l1 = select_transfer(t.kBL1 >= k_size, kept_weight, streamed_weight)
    bypassed_weight = even_transfer(on_chip.l0b_bytes, steps)

    # The bias is copied once for each core block, or else once for each tile.
    is_full_load = t.biasFullLoadFlag != 0
    bias_reads: Real = where(is_full_load, blocks.d_parts * m.cores, planes * m.tiles)
    one_if_bias = as_real(minimum(bias_bytes, 1))
    bias = Transfer(
        bytes=bias_reads * n.padded * as_real(bias_bytes),
        copies=bias_reads * where(is_full_load, n.cores, n.tiles) * one_if_bias,
        bytes_per_copy=0,
    )
    return Work(
        input=select_transfer(t.kAL1 >= k_size, kept_input, streamed_input),
        weight=select_transfer(geometry.bypasses_l1(t), bypassed_weight, weight_through_l1),
        bias=bias,
        on_chip=on_chip,
        steps=steps,
        tiles=tiles,
    )


def as_traffic(work: Work, bypass: Truth) -> Traffic:
    """Sort the bytes of some work by the paths that they take."""
    return Traffic(
        gm_to_l1_input=work.input.bytes,
        gm_to_l1_weight=where(bypass, 0, work.weight.bytes),
        gm_to_l1_bias=work.bias.bytes,
        l1_to_l0a=work.on_chip.l0a_bytes,
        l1_to_l0b=where(bypass, 0, work.on_chip.l0b_bytes),
        gm_to_l0b=where(bypass, work.on_chip.l0b_bytes, 0),
        l0c_to_gm=work.on_chip.output_bytes,
        cube_steps=work.steps,
    )
