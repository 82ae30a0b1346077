"""The tiling's geometry, stated once, for Python ints and traced arrays alike.

M counts the positions of one output plane, N the output channels, and K the products of one
output, in the order (kd, c1, kh, kw, c0). With groups, N and K are those of one merged group.
Throughout this package, `t` is a tiling.

The tiling need not be legal, because the checker calls these functions. So a divisor that could be
0 is raised to 1 first.
"""

import dataclasses
import math
from enum import IntEnum
from typing import Generic, NamedTuple, cast

import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import (
    Real,
    Size,
    Truth,
    as_real,
    ceil_div,
    divides,
    maximum,
    minimum,
    product,
    round_up,
    total,
    where,
)
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.layout.groups import Merging, merge_groups

_SLOWEST_IMG2COL_CYCLES = 16


class Buffer(IntEnum):
    """The buffers that can be doubled. Each value is the buffer's bit in `pBufferFlag`."""

    L0A = 0
    L0B = 1
    L0C = 2
    AL1 = 3
    BL1 = 4


class Parts(NamedTuple, Generic[Size]):
    """Into how many core blocks the output's depth, N and M are cut."""

    d: Size
    n: Size
    m: Size


def depth_axis(t: Tiling[Size]) -> Axis[Size]:
    """Return the layer's sizes along D."""
    return Axis(t.orgDi, t.kernelD, t.strideD, t.dilationD, t.padHead, t.padTail)


def height_axis(t: Tiling[Size]) -> Axis[Size]:
    """Return the layer's sizes along H."""
    return Axis(t.orgHi, t.kernelH, t.strideH, t.dilationH, t.padUp, t.padDown)


def axes(t: Tiling[Size]) -> tuple[Axis[Size], Axis[Size], Axis[Size]]:
    """Return the layer's sizes along D, H and W."""
    width = Axis(t.orgWi, t.kernelW, t.strideW, t.dilationW, t.padLeft, t.padRight)
    return depth_axis(t), height_axis(t), width


def merging(t: Tiling[Size], mode: CubeMode) -> Merging[Size]:
    """Return how the layer's groups are merged to fill whole blocks of channels."""
    return merge_groups(t.orgCi, t.orgCo, t.groups, mode.c0)


def one_merged_group(t: Tiling, mode: CubeMode) -> Tiling:
    """Return the same tiles for a single merged group, which is an ordinary convolution."""
    merged = merging(t, mode)
    return dataclasses.replace(t, groups=1, orgCi=merged.inputs, orgCo=merged.outputs)


def needs_operator(t: Tiling[Size], mode: CubeMode) -> Truth:
    """Say whether the convolution is beyond the API, which takes 16-bit data in one group."""
    return (t.groups > 1) | (not mode.is_in_api)


def c1(t: Tiling[Size], mode: CubeMode) -> Size:
    """Return C1, the number of blocks of input channels in one merged group."""
    return ceil_div(merging(t, mode).inputs, mode.c0)


def m_total(t: Tiling[Size]) -> Size:
    """Return M, the number of positions in one output plane."""
    return product(t.orgHo, t.orgWo)


def n_total(t: Tiling[Size], mode: CubeMode) -> Size:
    """Return N, the number of output channels in one merged group."""
    return merging(t, mode).outputs


def k_unit(t: Tiling[Size], mode: CubeMode) -> Size:
    """Return the K of one channel block of one depth plane. kAL1 and kBL1 are multiples of it."""
    return product(t.kernelH, t.kernelW, mode.c0)


def k_total(t: Tiling[Size], mode: CubeMode) -> Size:
    """Return K, the number of products in one output, with the channels padded to whole blocks."""
    return product(t.kernelD, c1(t, mode), k_unit(t, mode))


def bypasses_l1(t: Tiling[Size]) -> Truth:
    """Say whether the weights go from global memory straight to L0B."""
    return (t.kBL1 == 0) & (t.nBL1 == 0)


def copies(t: Tiling[Size], buffer: Buffer) -> Size:
    """Return 2 if the buffer is doubled, and otherwise 1."""
    bit = (t.pBufferFlag >> buffer.value) & 1
    return 1 + bit


def doubled_buffers(t: Tiling[Size]) -> dict[Buffer, Truth]:
    """Say for each buffer whether it is doubled."""
    return {buffer: copies(t, buffer) == 2 for buffer in Buffer}


def core_splits(t: Tiling[Size], mode: CubeMode) -> Parts[Size]:
    """Return into how many core blocks the output's depth, N and M are cut."""
    return Parts(
        d=ceil_div(t.orgDo, t.singleCoreDo),
        n=ceil_div(n_total(t, mode), t.singleCoreCo),
        m=ceil_div(m_total(t), t.singleCoreM),
    )


def core_blocks(t: Tiling[Size], mode: CubeMode, batch: int) -> Size:
    """Return the number of core blocks in the whole convolution."""
    parts = core_splits(t, mode)
    return product(parts.d, parts.n, parts.m, merging(t, mode).count, batch)


def n_block(t: Tiling[Size]) -> Size:
    """Return the width of a weight block: nBL1, or under bypass all of the core's channels."""
    return where(bypasses_l1(t), round_up(t.singleCoreCo, t.nL0), t.nBL1)


def holds_whole_input(t: Tiling[Size], mode: CubeMode) -> Truth:
    """Say whether L1 holds all the input of a core's output plane, as `al1FullLoad` claims."""
    return (t.kAL1 == k_total(t, mode)) & (t.mAL1 >= t.singleCoreM)


def holds_whole_weight(t: Tiling[Size], mode: CubeMode) -> Truth:
    """Say whether L1 holds all of a core's weights, as `bl1FullLoad` claims."""
    return (t.kBL1 == k_total(t, mode)) & (t.nBL1 >= t.singleCoreCo)


def with_full_load_flags(t: Tiling, mode: CubeMode) -> Tiling:
    """Return a static tiling with `al1FullLoad` and `bl1FullLoad` set just where they are true."""
    return dataclasses.replace(
        t,
        al1FullLoad=int(holds_whole_input(t, mode)),
        bl1FullLoad=int(holds_whole_weight(t, mode)),
    )


def is_k_block(t: Tiling[Size], mode: CubeMode, units: Size) -> Truth:
    """Say whether `units` times `k_unit` is a legal value of kAL1 or kBL1.

    A block must be an even part of one depth plane, or a whole number of planes.
    """
    units_per_plane = c1(t, mode)
    is_part_of_a_plane = divides(units, units_per_plane)
    planes = units // maximum(units_per_plane, 1)
    is_whole_planes = divides(units_per_plane, units) & (planes <= t.kernelD)
    return (units >= 1) & (is_part_of_a_plane | is_whole_planes)


def k_block_sizes(t: Tiling, mode: CubeMode, most: int) -> list[int]:
    """List every legal value of kAL1 or kBL1 up to `most`, in rising order."""
    unit = k_unit(t, mode)
    most_units = min(k_total(t, mode), most) // unit
    units = np.arange(1, most_units + 1)
    is_legal = is_k_block(t, mode, cast(int, units))
    return (unit * units[is_legal]).tolist()


def img2col_cycles(t: Tiling[Size]) -> Real:
    """Return the average number of cycles that loading one fractal from L1 into L0A takes.

    That is 2 x strideW, and one more for each output row if the fractal's positions span several.
    """
    row_ends_crossed = (GRANULE - 1) / as_real(t.orgWo)
    # Where rows are as long as a fractal, one that crosses the end of a row lies in two of them.
    rows_if_wide = 2 * row_ends_crossed
    rows_if_narrow = minimum(1 + row_ends_crossed, as_real(t.orgHo))
    rows: Real = where(t.orgWo >= GRANULE, rows_if_wide, rows_if_narrow)
    stays_in_one_row = (t.orgWo % GRANULE == 0) | (t.orgHo == 1)
    cycles = 2 * as_real(t.strideW) + where(stays_in_one_row, 0, rows)

    is_power_of_two = (t.strideW & (t.strideW - 1)) == 0
    is_fast = (t.strideW <= 8) & is_power_of_two
    return where(is_fast, minimum(cycles, _SLOWEST_IMG2COL_CYCLES), _SLOWEST_IMG2COL_CYCLES)


def _product(first: Size, *others: Size | int) -> Size:
    """Multiply as `product` does, but leave the planner's float64 NumPy arrays on the host."""
    factors = (first, *others)
    if np.ndarray in map(type, factors):
        return cast(Size, math.prod(factors))
    return product(first, *others)


def l1_rows(t: Tiling[Size], positions: Size | int) -> Size:
    """Return the input rows that L1 reserves for a run of output positions."""
    height = height_axis(t)
    # The run may start anywhere in a row, so it can end in one more row than it would fill.
    output_rows = total(positions // maximum(t.orgWo, 1), 2)
    input_rows = total(_product(output_rows - 1, height.stride), height.span)
    return minimum(height.size, input_rows)


def l1_input_bytes(
    t: Tiling[Size], mode: CubeMode, channel_blocks: Size | int, positions: Size | int
) -> Size:
    """Return the bytes of one input block in L1, for so many channel blocks and output positions.

    L1 holds whole unpadded rows, because img2col and padding happen on the way to L0A. For a static
    tiling, the last two arguments may also be float64 NumPy arrays.
    """
    return _product(l1_rows(t, positions), channel_blocks, t.orgWi, mode.block_bytes)


def l0c_elements(soc: Soc, mode: CubeMode) -> int:
    """Return how many sums L0C holds."""
    return soc.l0c_bytes // mode.accumulator_dtype.itemsize


def bias_table_channels(soc: Soc, mode: CubeMode) -> int:
    """Return for how many channels the bias table has room. It holds them in the type of a sum."""
    return soc.bias_table_bytes // mode.accumulator_dtype.itemsize


class Occupancy(NamedTuple, Generic[Size]):
    """The bytes in use on one core, with both copies of a doubled buffer."""

    AL1: Size
    """The input's part of L1."""
    BL1: Size
    """The weight's part of L1."""
    bias: Size
    """The bias's part of L1."""
    L0A: Size
    L0B: Size
    L0C: Size
    BT: Size
    """The bias table."""

    @property
    def L1(self) -> Size:
        """Return the sum of L1's three parts."""
        return total(self.AL1, self.BL1, self.bias)


def occupancy(t: Tiling[Size], mode: CubeMode, bias_bytes: Size | int) -> Occupancy[Size]:
    """Return the bytes that a tiling takes of each buffer.

    `bias_bytes` is the size of one bias element, or 0 if there is no bias.

    Two places solve these formulas for a size, so a change here is a change there too:
    `planner.py` picks the tiles and double buffers that fit, and `search/narrowing.py` limits whole
    ranges of sizes. `test_planner.py` and `test_narrowing.py` hold them to this function.
    """
    channel_blocks = t.kAL1 // maximum(k_unit(t, mode), 1)
    input_block = l1_input_bytes(t, mode, channel_blocks, minimum(t.mAL1, t.singleCoreM))
    bias_channels: Size = where(t.biasFullLoadFlag != 0, round_up(t.singleCoreCo, GRANULE), t.nL0)
    sum_bytes = mode.accumulator_dtype.itemsize
    return Occupancy(
        AL1=product(input_block, copies(t, Buffer.AL1)),
        BL1=product(t.kBL1, t.nBL1, mode.item_bytes, copies(t, Buffer.BL1)),
        bias=product(bias_channels, bias_bytes),
        L0A=product(t.mL0, t.kL0, mode.item_bytes, copies(t, Buffer.L0A)),
        L0B=product(t.kL0, t.nL0, mode.item_bytes, copies(t, Buffer.L0B)),
        L0C=product(t.mL0, t.nL0, sum_bytes, copies(t, Buffer.L0C)),
        BT=where(bias_bytes > 0, product(t.nL0, sum_bytes), 0),
    )


def capacities(soc: Soc) -> dict[str, int]:
    """Return the size in bytes of the chip's five buffers, under their names in `Occupancy`."""
    return {
        "L1": soc.l1_usable_bytes,
        "L0A": soc.l0a_bytes,
        "L0B": soc.l0b_bytes,
        "L0C": soc.l0c_bytes,
        "BT": soc.bias_table_bytes,
    }
