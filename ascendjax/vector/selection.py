"""Select: each lane from one source or the other, as a bitmask says."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, cast

import jax
import numpy as np

from ascendjax.core.args import as_enum
from ascendjax.core.arith import AnyArray, array_module, ceil_div, pad_last_axis
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import ProductLine, Types, require_api, require_dtype
from ascendjax.core.words import Tensor, Words64
from ascendjax.vector.addressing import BinaryRepeatParams, Mask, lanes_per_repeat
from ascendjax.vector.bitmask import unpack_tensor
from ascendjax.vector.lanes import CallForm, Lanes, broadcast_where, plan_lanes
from ascendjax.vector.operand import (
    Operand,
    OperandLike,
    as_operand,
    as_sources,
    common_batch,
    common_soc,
    require_buffers_fit,
    source_dtype,
    with_dst,
)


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
    form = CallForm(
        count=count,
        mask=mask,
        repeat_time=repeat_time,
        repeat_params=repeat_params,
        dst=dst,
        soc=soc,
        strict=strict,
    )
    call = plan_select(sel_mask, src0, src1, sel_mode, form)
    return cast("jax.Array | Words64", _execute(call.stream, call.lanes, *call.buffers))


class _BitStream(NamedTuple):
    """This says which bit of `sel_mask` each lane reads."""

    start: int
    """This is the index of the first word that is read."""
    stop: int
    period: int
    """After this many lanes, the bits start again from the first."""

    def lane_by_lane(self, sel_mask: Tensor, count: int) -> AnyArray:
        """Return a boolean for each of `count` lanes, which is True where it takes `src0`."""
        words = sel_mask[..., self.start : self.stop]
        bits = unpack_tensor(words)[..., : self.period]
        # The words may end early, because lanes that the mask turns off need no bit.
        bits = pad_last_axis(bits, self.period)
        periods = ceil_div(count, max(self.period, 1))
        return array_module(bits).tile(bits, periods)[..., :count]


class Selection(NamedTuple):
    """This is a checked call of Select."""

    stream: _BitStream
    lanes: Lanes
    buffers: tuple[Tensor, ...]
    """These are sel_mask, src0, src1, and then dst if there is one."""


def plan_select(
    sel_mask: OperandLike,
    src0: OperandLike,
    src1: OperandLike,
    sel_mode: SelMode | str | int | None,
    form: CallForm,
) -> Selection:
    """Check the arguments of `select`."""
    bitmask = as_operand(sel_mask, "select: sel_mask")
    if bitmask.dtype.kind != "u":
        raise AscendError(
            f"select: sel_mask is {bitmask.dtype}; give unsigned integers, from compare or "
            "pack_bits."
        )
    sources = as_sources("select", {"src0": src0, "src1": src1})
    operands = with_dst("select", sources, form.dst)
    all_operands = {"sel_mask": bitmask} | operands
    chip = common_soc("select", form.soc, *all_operands.values())
    dtype = source_dtype("select", sources, chip.product)
    _check_dtype(dtype, chip.product, form.is_strided)
    has_scalar = any(source.is_scalar for source in sources.values())
    mode = _checked_mode(sel_mode, has_scalar, chip.product)
    lanes = plan_lanes("select", operands, form, BinaryRepeatParams, result_dtype=dtype)
    common_batch("select", all_operands)
    stream = _plan_bit_stream(bitmask, lanes, mode, dtype)

    if form.strict:
        needs_scratch = mode is not SelMode.VSEL_CMPMASK_SPR
        require_buffers_fit(
            "select",
            chip,
            operands | {"sel_mask": bitmask},
            result_bytes=lanes.count * dtype.itemsize,
            scratch_bytes=chip.product.select_scratch_bytes if needs_scratch else 0,
        )
    buffers = tuple(operand.buffer for operand in all_operands.values())
    return Selection(stream, lanes, buffers)


def _check_dtype(dtype: np.dtype, product: ProductLine, is_strided: bool) -> None:
    """Refuse a type that the product does not select in this form."""

    def types_of(line: ProductLine) -> Types:
        if is_strided:
            return line.select
        return line.select + line.select_unstrided_only

    require_dtype("select with repeat_time" if is_strided else "select", product, dtype, types_of)


def _checked_mode(
    given: SelMode | str | int | None, has_scalar: bool, product: ProductLine
) -> SelMode:
    """Return the mode that is given, or the default, if the sources and the product allow it."""
    default = SelMode.VSEL_TENSOR_SCALAR_MODE if has_scalar else SelMode.VSEL_TENSOR_TENSOR_MODE
    mode = default if given is None else as_enum(SelMode, given, "select: sel_mode")
    takes_scalar = mode is SelMode.VSEL_TENSOR_SCALAR_MODE
    if has_scalar != takes_scalar:
        expected = "a scalar" if takes_scalar else "two tensors"
        raise AscendError(
            f"select: sel_mode={mode.value} takes {expected}; for these sources use "
            f"{default.value}."
        )
    if mode is not SelMode.VSEL_CMPMASK_SPR:
        require_api(
            f"select with sel_mode={mode.value}",
            product,
            lambda line: line.select and line.select_has_every_mode,
        )
    return mode


def _plan_bit_stream(bitmask: Operand, lanes: Lanes, mode: SelMode, dtype: np.dtype) -> _BitStream:
    """Find the words of `sel_mask` that the call reads, and refuse one that has too few."""
    period = lanes_per_repeat(dtype) if mode is SelMode.VSEL_CMPMASK_SPR else lanes.count
    if lanes.enabled is None:
        bits_needed = min(lanes.count, period)
    else:
        # Lanes after the last enabled one need no bit.
        bits_needed = np.trim_zeros(np.asarray(lanes.enabled[:period]), trim="b").size
    words = ceil_div(bits_needed, 8 * bitmask.dtype.itemsize)
    bitmask.require_room("select: sel_mask", "reads", words)
    return _BitStream(start=bitmask.offset, stop=bitmask.offset + words, period=period)


@jit_borrowing
def _execute(stream: _BitStream, lanes: Lanes, sel_mask: Tensor, *buffers: Tensor) -> Tensor:
    takes_src0 = stream.lane_by_lane(sel_mask, lanes.count)
    return move_bits(select_lanes, *buffers, by=(lanes, takes_src0))


def select_lanes(
    lanes: Lanes, takes_src0: AnyArray, src0: AnyArray, src1: AnyArray, dst: AnyArray | None = None
) -> AnyArray:
    """Return the result of Select, given a boolean for each lane. NumPy data stays on the host."""
    values = broadcast_where(takes_src0, lanes.read("src0", src0), lanes.read("src1", src1))
    return lanes.write(values, dst)
