"""The tiling's geometry, stated once, for Python ints and traced arrays alike.

M counts the positions of one output plane, N the output channels, and K the products of one
output, in the order (kd, c1, kh, kw, c0). With groups, N and K are those of one merged group.
Throughout, `t` is a tiling and `p` its precision.
"""

import dataclasses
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
from ascendjax.cube.mode import ACCUMULATOR_BYTES, GRANULE, CubeMode
from ascendjax.layout.groups import Merging, merge_groups

_SLOWEST_IMG2COL_CYCLES = 16


class Buffer(IntEnum):
    """The bit of `pBufferFlag` that double-buffers each."""

    L0A = 0
    L0B = 1
    L0C = 2
    AL1 = 3
    BL1 = 4


def axes(t: Tiling[Size]) -> tuple[Axis[Size], Axis[Size], Axis[Size]]:
    """D, H and W."""
    return (
        Axis(t.orgDi, t.kernelD, t.strideD, t.dilationD, t.padHead, t.padTail),
        Axis(t.orgHi, t.kernelH, t.strideH, t.dilationH, t.padUp, t.padDown),
        Axis(t.orgWi, t.kernelW, t.strideW, t.dilationW, t.padLeft, t.padRight),
    )


def merging(t: Tiling[Size], p: CubeMode) -> Merging[Size]:
    return merge_groups(t.orgCi, t.orgCo, t.groups, p.c0)


def one_merged_group(t: Tiling, p: CubeMode) -> Tiling:
    """The same tiles, for the ordinary convolution that each merged group is."""
    merged = merging(t, p)
    return dataclasses.replace(t, groups=1, orgCi=merged.inputs, orgCo=merged.outputs)


def needs_operator(t: Tiling[Size], p: CubeMode) -> Truth:
    """Whether the convolution is beyond the API, which takes 16-bit data in one group."""
    return (t.groups > 1) | (not p.is_in_api)


def c1(t: Tiling[Size], p: CubeMode) -> Size:
    """The blocks of input channels along K."""
    return ceil_div(merging(t, p).inputs, p.c0)


def n_total(t: Tiling[Size], p: CubeMode) -> Size:
    return merging(t, p).outputs


def k_unit(t: Tiling[Size], p: CubeMode) -> Size:
    """U: the K of one channel block of one depth plane, and the granule of kAL1 and kBL1."""
    return product(t.kernelH, t.kernelW, p.c0)


def k_total(t: Tiling[Size], p: CubeMode) -> Size:
    return product(t.kernelD, c1(t, p), k_unit(t, p))


def m_total(t: Tiling[Size]) -> Size:
    return product(t.orgHo, t.orgWo)


def bypasses_l1(t: Tiling[Size]) -> Truth:
    """Whether the weights go from global memory straight to L0B."""
    return (t.kBL1 == 0) & (t.nBL1 == 0)


def copies(t: Tiling[Size], buffer: Buffer) -> Size:
    """2 if it is double-buffered, else 1."""
    return 1 + (t.pBufferFlag >> buffer.value & 1)


def core_splits(t: Tiling[Size], p: CubeMode) -> tuple[Size, Size, Size]:
    """Into how many core blocks Dout, N and M are cut."""
    return (
        ceil_div(t.orgDo, t.singleCoreDo),
        ceil_div(n_total(t, p), t.singleCoreCo),
        ceil_div(m_total(t), t.singleCoreM),
    )


def core_blocks(t: Tiling[Size], p: CubeMode, batch: int) -> Size:
    d_parts, n_parts, m_parts = core_splits(t, p)
    return product(d_parts, n_parts, m_parts, merging(t, p).count, batch)


def n_block(t: Tiling[Size]) -> Size:
    """nBL1, or under bypass the single block that covers the core's channels."""
    return where(bypasses_l1(t), round_up(t.singleCoreCo, t.nL0), t.nBL1)


def holds_whole_input(t: Tiling[Size], p: CubeMode) -> Truth:
    """What `al1FullLoad` claims."""
    return (t.kAL1 == k_total(t, p)) & (t.mAL1 >= t.singleCoreM)


def holds_whole_weight(t: Tiling[Size], p: CubeMode) -> Truth:
    """What `bl1FullLoad` claims."""
    return (t.kBL1 == k_total(t, p)) & (t.nBL1 >= t.singleCoreCo)


def with_full_load_flags(t: Tiling, p: CubeMode) -> Tiling:
    """A static tiling, with the two flags set wherever they are true."""
    return dataclasses.replace(
        t, al1FullLoad=int(holds_whole_input(t, p)), bl1FullLoad=int(holds_whole_weight(t, p))
    )


def is_k_block(t: Tiling[Size], p: CubeMode, units: Size) -> Truth:
    """Whether so many units of U may be kAL1 or kBL1: an even part of a depth plane, or planes."""
    per_plane = c1(t, p)
    is_whole_planes = divides(per_plane, units) & (units // maximum(per_plane, 1) <= t.kernelD)
    return (units >= 1) & (divides(units, per_plane) | is_whole_planes)


def k_block_sizes(t: Tiling, p: CubeMode, most: int) -> list[int]:
    """Every value of kAL1 or kBL1 up to `most`, in rising order."""
    unit = k_unit(t, p)
    units = np.arange(1, min(k_total(t, p), most) // unit + 1)
    return (unit * units[is_k_block(t, p, cast(int, units))]).tolist()


def img2col_cycles(t: Tiling[Size]) -> Real:
    """To load one fractal into L0A: 2 x strideW, and 1 for each output row if it spans several."""
    crossings = (GRANULE - 1) / as_real(t.orgWo)
    rows: Real = where(t.orgWo >= GRANULE, 2 * crossings, minimum(1 + crossings, as_real(t.orgHo)))
    stays_in_one_row = (t.orgWo % GRANULE == 0) | (t.orgHo == 1)
    cycles = 2 * as_real(t.strideW) + where(stays_in_one_row, 0, rows)
    is_fast = (t.strideW <= 8) & (t.strideW & (t.strideW - 1) == 0)
    return where(is_fast, minimum(cycles, _SLOWEST_IMG2COL_CYCLES), _SLOWEST_IMG2COL_CYCLES)


def l1_rows(t: Tiling[Size], positions: Size | int) -> Size:
    """Input rows reserved in L1 for a run of output positions, wherever in a row it starts."""
    height = axes(t)[1]
    output_rows = total(positions // maximum(t.orgWo, 1), 2)
    return minimum(height.size, height.reach(output_rows))


def l1_input_bytes(
    t: Tiling[Size], p: CubeMode, channel_blocks: Size | int, positions: Size | int
) -> Size:
    """L1 holds whole unpadded rows; img2col and padding happen on the way to L0A."""
    return product(l1_rows(t, positions), channel_blocks, t.orgWi, p.block_bytes)


class Occupancy(NamedTuple, Generic[Size]):
    """Bytes in use on one core, double buffers included. BT is the bias table."""

    AL1: Size
    BL1: Size
    bias: Size
    L0A: Size
    L0B: Size
    L0C: Size
    BT: Size

    @property
    def L1(self) -> Size:
        return total(self.AL1, self.BL1, self.bias)


def occupancy(t: Tiling[Size], p: CubeMode, bias_bytes: Size | int) -> Occupancy[Size]:
    """`bias_bytes` is the size of one bias element, or 0 with no bias.

    `search/narrowing.py` solves these formulas for each size, so a change here is one there too.
    """
    channel_blocks = t.kAL1 // maximum(k_unit(t, p), 1)
    one_input = l1_input_bytes(t, p, channel_blocks, minimum(t.mAL1, t.singleCoreM))
    bias_lanes: Size = where(t.biasFullLoadFlag != 0, round_up(t.singleCoreCo, GRANULE), t.nL0)
    return Occupancy(
        AL1=product(one_input, copies(t, Buffer.AL1)),
        BL1=product(t.kBL1, t.nBL1, p.item_bytes, copies(t, Buffer.BL1)),
        bias=product(bias_lanes, bias_bytes),
        L0A=product(t.mL0, t.kL0, p.item_bytes, copies(t, Buffer.L0A)),
        L0B=product(t.kL0, t.nL0, p.item_bytes, copies(t, Buffer.L0B)),
        L0C=product(t.mL0, t.nL0, ACCUMULATOR_BYTES, copies(t, Buffer.L0C)),
        BT=where(bias_bytes > 0, product(t.nL0, ACCUMULATOR_BYTES), 0),
    )


def capacities(soc: Soc) -> dict[str, int]:
    """The five buffers, under the names that `Occupancy` gives them."""
    return {
        "L1": soc.l1_usable_bytes,
        "L0A": soc.l0a_bytes,
        "L0B": soc.l0b_bytes,
        "L0C": soc.l0c_bytes,
        "BT": soc.bias_table_bytes,
    }
