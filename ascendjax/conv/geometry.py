"""The tiling's geometry, stated once, for Python ints and traced arrays alike.

M counts the positions of one output plane, N the output channels, and K the products of one
output, in the order (kd, c1, kh, kw, c0).
"""

import dataclasses
from enum import IntEnum
from typing import Any, NamedTuple

from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import (
    Size,
    Truth,
    ceil_div,
    divisors,
    maximum,
    minimum,
    product,
    round_up,
    total,
    where,
    wide,
)
from ascendjax.core.chips import Soc

C0 = 16
"""The side of a fractal: channels per block, and the granule of every tile."""

ITEM_BYTES = 2
ACCUMULATOR_BYTES = 4
_SLOWEST_IMG2COL_CYCLES = 16


class Buffer(IntEnum):
    """The bit of `pBufferFlag` that double-buffers each."""

    L0A = 0
    L0B = 1
    L0C = 2
    AL1 = 3
    BL1 = 4


class Axis(NamedTuple):
    """One spatial axis of a convolution."""

    size: Size
    kernel: Size
    stride: Size
    dilation: Size
    before: Size
    after: Size

    @property
    def padded(self) -> Size:
        return total(self.size, self.before, self.after)

    @property
    def span(self) -> Size:
        """The dilated kernel."""
        return product(self.kernel - 1, self.dilation) + 1

    @property
    def out(self) -> Size:
        return (self.padded - self.span) // maximum(self.stride, 1) + 1

    def reach(self, outputs: Size) -> Size:
        """The padded input positions that a run of outputs covers."""
        return total(product(outputs - 1, self.stride), self.span)


def axes(t: TConv3DApiTiling) -> tuple[Axis, Axis, Axis]:
    """D, H and W."""
    return (
        Axis(t.orgDi, t.kernelD, t.strideD, t.dilationD, t.padHead, t.padTail),
        Axis(t.orgHi, t.kernelH, t.strideH, t.dilationH, t.padUp, t.padDown),
        Axis(t.orgWi, t.kernelW, t.strideW, t.dilationW, t.padLeft, t.padRight),
    )


def c1(t: TConv3DApiTiling) -> Size:
    return ceil_div(t.orgCi, C0)


def k_unit(t: TConv3DApiTiling) -> Size:
    """U: the K of one channel block of one depth plane, and the granule of kAL1 and kBL1."""
    return product(t.kernelH, t.kernelW, C0)


def k_total(t: TConv3DApiTiling) -> Size:
    return product(t.kernelD, c1(t), k_unit(t))


def m_total(t: TConv3DApiTiling) -> Size:
    return product(t.orgHo, t.orgWo)


def bypasses_l1(t: TConv3DApiTiling) -> Truth:
    return (t.kBL1 == 0) & (t.nBL1 == 0)


def copies(t: TConv3DApiTiling, buffer: Buffer) -> Size:
    return 1 + (t.pBufferFlag >> buffer.value & 1)


def core_splits(t: TConv3DApiTiling) -> tuple[Size, Size, Size]:
    """Into how many core blocks Dout, Cout and M are cut."""
    return (
        ceil_div(t.orgDo, t.singleCoreDo),
        ceil_div(t.orgCo, t.singleCoreCo),
        ceil_div(m_total(t), t.singleCoreM),
    )


def core_blocks(t: TConv3DApiTiling, batch: Size) -> Size:
    return product(batch, *core_splits(t))


def n_block(t: TConv3DApiTiling) -> Size:
    """nBL1, or under bypass the single block that covers the core's channels."""
    return where(bypasses_l1(t), round_up(t.singleCoreCo, t.nL0), t.nBL1)


def with_full_load_flags(t: TConv3DApiTiling) -> TConv3DApiTiling:
    """A static tiling, with the two flags set wherever they are true."""
    k = k_total(t)
    return dataclasses.replace(
        t,
        al1FullLoad=t.kAL1 == k and t.mAL1 >= t.singleCoreM,
        bl1FullLoad=t.kBL1 == k and t.nBL1 >= t.singleCoreCo,
    )


def k_block_sizes(t: TConv3DApiTiling, most: int) -> list[int]:
    """Values of kAL1 or kBL1, up to `most`: even parts of one depth plane, then whole planes."""
    unit, plane = k_unit(t), c1(t) * k_unit(t)
    parts = [count * unit for count in divisors(c1(t)) if count * unit <= most]
    return [*parts, *range(2 * plane, min(k_total(t), most) + 1, plane)]


def img2col_cycles(t: TConv3DApiTiling) -> Any:
    """To load one fractal into L0A: 2 x strideW, and 1 for each output row if it spans several."""
    crossings = (C0 - 1) / wide(t.orgWo)
    rows = where(t.orgWo >= C0, 2 * crossings, minimum(1 + crossings, wide(t.orgHo)))
    extra = where((t.orgWo % C0 == 0) | (t.orgHo == 1), 0, rows)
    is_fast = (t.strideW <= 8) & (t.strideW & (t.strideW - 1) == 0)
    cycles = minimum(2 * wide(t.strideW) + extra, _SLOWEST_IMG2COL_CYCLES)
    return where(is_fast, cycles, _SLOWEST_IMG2COL_CYCLES)


def l1_rows(t: TConv3DApiTiling, positions: Size) -> Size:
    """Input rows reserved in L1 for a run of output positions, wherever in a row it starts."""
    height = axes(t)[1]
    return minimum(height.size, height.reach(total(positions // maximum(t.orgWo, 1), 2)))


def l1_input_bytes(t: TConv3DApiTiling, channel_blocks: Size, positions: Size) -> Size:
    """L1 holds whole unpadded rows; img2col and padding happen on the way to L0A."""
    return product(channel_blocks, l1_rows(t, positions), t.orgWi, C0 * ITEM_BYTES)


class Occupancy(NamedTuple):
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


def occupancy(t: TConv3DApiTiling, bias_bytes: Size) -> Occupancy:
    """`bias_bytes` is the size of one bias element, or 0 with no bias."""
    channel_blocks = t.kAL1 // maximum(k_unit(t), 1)
    one_input = l1_input_bytes(t, channel_blocks, minimum(t.mAL1, t.singleCoreM))
    bias_lanes = where(t.biasFullLoadFlag != 0, round_up(t.singleCoreCo, C0), t.nL0)
    return Occupancy(
        AL1=product(one_input, copies(t, Buffer.AL1)),
        BL1=product(t.kBL1, t.nBL1, ITEM_BYTES, copies(t, Buffer.BL1)),
        bias=product(bias_lanes, bias_bytes),
        L0A=product(t.mL0, t.kL0, ITEM_BYTES, copies(t, Buffer.L0A)),
        L0B=product(t.kL0, t.nL0, ITEM_BYTES, copies(t, Buffer.L0B)),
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
