"""Select: each lane from one source or the other, as a bitmask says."""

import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.args import as_enum
from ascendjax.core.arith import ceil_div
from ascendjax.core.bits import move_bits
from ascendjax.core.chips import SocLike, require_ub
from ascendjax.core.errors import AscendError
from ascendjax.core.products import Product, require_api, require_dtype
from ascendjax.core.words import TensorLike
from ascendjax.vector.addressing import Mask, lanes_per_repeat
from ascendjax.vector.bitmask import unpack_lanes
from ascendjax.vector.lanes import Form, Lanes, chosen, plan_lanes
from ascendjax.vector.operand import (
    Operand,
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
    sel_mask: TensorLike | Operand,
    src0: TensorLike | Operand,
    src1: TensorLike | Operand,
    sel_mode: SelMode | str | int | None = None,
    *,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: BinaryRepeatParams | Sequence[int] | None = None,
    dst: TensorLike | Operand | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> Any:
    """Take `src0` where the bit of `sel_mask` is 1, else `src1`. It is differentiable.

    Every bit of a value is kept, NaN payloads and -0 included. The keywords are those of
    `compare`, but any `count` is allowed, and the dst strides act. Lanes that `mask` turns off keep
    `dst`, or are zero without one.

    Args:
        sel_mask: a bitmask as `compare` gives it, in unsigned integers of any width.
        sel_mode: 2, one bit per element; 1, the same with a scalar source; or 0, where every
            256-byte repeat reuses the first repeat's bits. By default 2, or 1 for a scalar.

    >>> select(np.uint8([0b0101]), np.float32([1, 2, 3, 4]), 0).tolist()
    [1.0, 0.0, 3.0, 0.0]
    """
    bits = as_operand(sel_mask, "select: sel_mask")
    if bits.dtype.kind != "u":
        raise AscendError(
            f"select: sel_mask is {bits.dtype}; give unsigned integers, from compare or pack_bits."
        )
    sources = as_sources("select", {"src0": src0, "src1": src1})
    operands = with_dst("select", sources, dst)
    chip = common_soc("select", soc, bits, *operands.values())
    dtype, is_strided = source_dtype("select", sources, chip.product), repeat_time is not None
    require_dtype(
        "select with repeat_time" if is_strided else "select",
        chip.product,
        dtype,
        lambda p: p.select + (() if is_strided else p.select_unstrided_only),
    )
    mode = _checked_mode(sel_mode, any(s.is_scalar for s in sources.values()), chip.product)
    lanes = plan_lanes("select", operands, Form(count, mask, repeat_time, repeat_params), dtype)
    common_batch("select", sel_mask=bits, **operands)

    period = lanes_per_repeat(dtype) if mode is SelMode.VSEL_CMPMASK_SPR else lanes.count
    in_use = lanes.count if lanes.enabled is None else np.trim_zeros(lanes.enabled, "b").size
    if mode is SelMode.VSEL_CMPMASK_SPR and lanes.enabled is not None:
        in_use = np.trim_zeros(lanes.enabled[:period], "b").size
    words = ceil_div(min(in_use, period), 8 * bits.dtype.itemsize)
    bits.require_room("select: sel_mask", "reads", words)
    if strict:
        scratch = {"scratch": chip.product.select_scratch_bytes * (mode != 0)}
        sizes = buffer_sizes(operands | {"sel_mask": bits}) | scratch
        require_ub("select", chip, {"dst": lanes.count * dtype.itemsize} | sizes)
    buffers = (operand.buffer for operand in operands.values())
    return _execute((bits.offset, bits.offset + words), period, lanes, bits.buffer, *buffers)


def _checked_mode(given: Any, has_scalar: bool, product: Product) -> SelMode:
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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _execute(words: tuple[int, int], period: int, lanes: Lanes, bits: Any, *buffers: Any) -> Any:
    stream = unpack_lanes(bits[..., slice(*words)])[..., :period]
    stream = jnp.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, period - stream.shape[-1])])
    takes_first = jnp.tile(stream, ceil_div(lanes.count, max(period, 1)))[..., : lanes.count]
    return move_bits(_choose, *buffers, by=(lanes, takes_first))


def _choose(lanes: Lanes, takes_first: Any, src0: Any, src1: Any, *dst: Any) -> jax.Array:
    sides = lanes.read("src0", src0), lanes.read("src1", src1)
    return lanes.write(chosen(takes_first, *sides), *dst)
