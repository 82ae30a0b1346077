"""The tiling's geometry, stated once, for Python ints and traced arrays alike.

M counts the positions of one output plane, N the output channels, and K the products of one
output, in the order (kd, c1, kh, kw, c0).
"""

from enum import IntEnum
from typing import NamedTuple

from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import (
    Size,
    Truth,
    ceil_div,
    maximum,
    minimum,
    product,
    round_up,
    total,
    where,
)
from ascendjax.core.chips import Soc

C0 = 16
"""The side of a fractal: channels per block, and the granule of every tile."""

ITEM_BYTES = 2
ACCUMULATOR_BYTES = 4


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
