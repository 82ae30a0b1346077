"""Select: each lane from one source or the other, as a bitmask says."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, cast

import jax
import numpy as np

from ascendjax.core.args import as_enum
from ascendjax.core.arith import AnyArray, array_module, ceil_div
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, require_ub
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import ProductLine, require_api, require_dtype
from ascendjax.core.words import Tensor, Words64
from ascendjax.vector.addressing import Mask, lanes_per_repeat
from ascendjax.vector.bitmask import bits_of
from ascendjax.vector.lanes import Form, Lanes, chosen, plan_lanes
from ascendjax.vector.operand import (
    OperandLike,
    as_operand,
    as_sources,
    buffer_sizes,
    common_batch,
    common_soc,
    source_dtype,
    with_dst,
)
from ascendjax.vector.params import BinaryRepeatParams


class SelMode(IntEnum):
    """The vendor's SELMODE."""

    VSEL_CMPMASK_SPR = 0
    VSEL_TENSOR_SCALAR_MODE = 1
    VSEL_TENSOR_TENSOR_MODE = 2


def select(
    sel_mask: OperandLike,
    src0: OperandLike,
    src1: OperandLike,
    sel_mode: SelMode | str | int | None = None,
    *,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: BinaryRepeatParams | Sequence[int] | None = None,
    dst: OperandLike | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> jax.Array | Words64:
    """Take `src0` where the bit of `sel_mask` is 1, else `src1`. It is differentiable.

    Every bit of a value is kept, NaN payloads and -0 included. Leading axes are a batch.

    Args:
        sel_mask: a bitmask as `compare` gives it, in unsigned integers of any width.
        src0: an array or a `LocalTensor`; on the 350 also a scalar.
        src1: another of the same type, or a scalar.
        sel_mode: 2, one bit per element; 1, the same with a scalar source; or 0, where every
            256-byte repeat reuses the first repeat's bits. By default 2, or 1 for a scalar.
        count: select only the first elements, however many.
        mask: the lanes of each repeat, as in `compare`. The others keep `dst`, or are zero.
        repeat_time: the number of 256-byte repeats, 0 to 255.
        repeat_params: the strides, those of the result included.
        dst: a buffer to write into, or a `LocalTensor` view of one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        The selected values; or the whole buffer of `dst`. NumPy 64-bit input gives a `Words64`.

    >>> select(np.uint8([0b0101]), np.float32([1, 2, 3, 4]), 0).tolist()
    [1.0, 0.0, 3.0, 0.0]
    """
    form = Form(count, mask, repeat_time, repeat_params, dst, soc, strict)
    stream, lanes, buffers = plan_select(sel_mask, src0, src1, sel_mode, form)
    return cast("jax.Array | Words64", _execute(stream, lanes, *buffers))


class _BitStream(NamedTuple):
    """The words of `sel_mask` that are read, and after how many lanes their bits start again."""

    start: int
    stop: int
    period: int

    def lane_by_lane(self, sel_mask: Tensor, count: int) -> AnyArray:
        bits = bits_of(sel_mask[..., self.start : self.stop])[..., : self.period]
        xp = array_module(bits)
        # Lanes that the mask turns off need no bit.
        bits = xp.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, self.period - bits.shape[-1])])
        return xp.tile(bits, ceil_div(count, max(self.period, 1)))[..., :count]


class Selection(NamedTuple):
    """A checked call."""

    stream: _BitStream
    lanes: Lanes
    buffers: tuple[Tensor, ...]
    """`sel_mask` first."""


def plan_select(
    sel_mask: OperandLike,
    src0: OperandLike,
    src1: OperandLike,
    sel_mode: SelMode | str | int | None,
    form: Form,
) -> Selection:
    bits = as_operand(sel_mask, "select: sel_mask")
    if bits.dtype.kind != "u":
        raise AscendError(
            f"select: sel_mask is {bits.dtype}; give unsigned integers, from compare or pack_bits."
        )
    sources = as_sources("select", {"src0": src0, "src1": src1})
    operands = with_dst("select", sources, form.dst)
    chip = common_soc("select", form.soc, bits, *operands.values())
    dtype, is_strided = source_dtype("select", sources, chip.product), form.repeat_time is not None
    require_dtype(
        "select with repeat_time" if is_strided else "select",
        chip.product,
        dtype,
        lambda p: p.select + (() if is_strided else p.select_unstrided_only),
    )
    mode = _checked_mode(sel_mode, any(s.is_scalar for s in sources.values()), chip.product)
    lanes = plan_lanes("select", operands, form, BinaryRepeatParams, dtype)
    common_batch("select", sel_mask=bits, **operands)

    period = lanes_per_repeat(dtype) if mode is SelMode.VSEL_CMPMASK_SPR else lanes.count
    bits_in_use = min(lanes.count, period)
    if lanes.enabled is not None:
        bits_in_use = np.trim_zeros(np.asarray(lanes.enabled[:period]), "b").size
    words = ceil_div(bits_in_use, 8 * bits.dtype.itemsize)
    bits.require_room("select: sel_mask", "reads", words)
    if form.strict:
        scratch = {"scratch": chip.product.select_scratch_bytes * (mode != 0)}
        sizes = buffer_sizes(operands | {"sel_mask": bits}) | scratch
        require_ub("select", chip, {"dst": lanes.count * dtype.itemsize} | sizes)
    buffers = tuple(operand.buffer for operand in (bits, *operands.values()))
    return Selection(_BitStream(bits.offset, bits.offset + words, period), lanes, buffers)


def _checked_mode(
    given: SelMode | str | int | None, has_scalar: bool, product: ProductLine
) -> SelMode:
    usual = SelMode.VSEL_TENSOR_SCALAR_MODE if has_scalar else SelMode.VSEL_TENSOR_TENSOR_MODE
    mode = usual if given is None else as_enum(SelMode, given, "select: sel_mode")
    if has_scalar != (mode is SelMode.VSEL_TENSOR_SCALAR_MODE):
        raise AscendError(
            f"select: sel_mode={mode.value} takes {'two tensors' if has_scalar else 'a scalar'}; "
            f"for these sources use {usual.value}."
        )
    if mode is not SelMode.VSEL_CMPMASK_SPR and product.select:
        require_api(
            f"select with sel_mode={mode.value}",
            product,
            lambda p: p.select and p.select_has_every_mode,
        )
    return mode


@jit_borrowing
def _execute(stream: _BitStream, lanes: Lanes, sel_mask: Tensor, *buffers: Tensor) -> Tensor:
    return move_bits(selected, *buffers, by=(lanes, stream.lane_by_lane(sel_mask, lanes.count)))


def selected(
    lanes: Lanes, takes_first: AnyArray, src0: AnyArray, src1: AnyArray, *dst: AnyArray
) -> AnyArray:
    sides = lanes.read("src0", src0), lanes.read("src1", src1)
    return lanes.write(chosen(takes_first, *sides), *dst)
