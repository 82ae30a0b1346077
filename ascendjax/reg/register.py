"""Registers: loading and storing one, its number of lanes, and which of them a mask turns on."""

from __future__ import annotations

import functools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import is_traced
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import (
    ArrayLike,
    Tensor,
    TensorLike,
    Words64,
    as_array,
    as_tensor,
    described,
)
from ascendjax.vector.lanes import broadcast_where, overwrite
from ascendjax.vector.operand import Operand, OperandLike, as_operand, common_soc

REGISTER_BYTES = 256


def load_align(
    src: OperandLike, *, pair: bool = False, soc: SocLike | None = None
) -> jax.Array | Words64:
    """Load one register from a buffer.

    The load has no mask, so the buffer must hold a whole register even at a tail.

    Args:
        src: an array, to load from its start, or `LocalTensor(array)[offset]`.
        pair: whether two registers hold the 64 lanes of a 64-bit type.
        soc: the chip. By default, the one that a `LocalTensor` names, else the 350.

    Returns:
        The register: a `Words64` for NumPy 64-bit input, else a JAX array.
    """
    view = as_operand(src, "load_align: src")
    chip = _chip_of_call("load_align", soc, view)
    lanes = lanes_of_dtype("load_align", view.dtype, pair, chip)
    view.require_room("load_align: src", "reads", lanes)
    return cast("jax.Array | Words64", _load(lanes, view.buffer, view.offset))


def store_align(
    dst: OperandLike,
    src: TensorLike,
    mask: ArrayLike | None = None,
    *,
    soc: SocLike | None = None,
) -> jax.Array | Words64:
    """Store a register's enabled lanes in a buffer.

    Args:
        dst: an array, to store at its start, or `LocalTensor(array)[offset]`.
        src: the register.
        mask: a mask register, or one boolean a lane; by default all. Lanes past the end of the
            buffer must be off, and the mask must then not be traced.
        soc: the chip. By default, the one that a `LocalTensor` names, else the 350.

    Returns:
        The whole buffer of `dst`.

    >>> store_align(np.zeros(4, "int32"), jnp.full(64, 7, "int32"), np.arange(64) < 3).tolist()
    [7, 7, 7, 0]
    """
    view = as_operand(dst, "store_align: dst")
    register = as_tensor(src, "store_align: src")
    _require_register_dtype("store_align", register.dtype, _chip_of_call("store_align", soc, view))
    if view.dtype != register.dtype:
        raise AscendError(f"store_align: dst is {view.dtype} and src is {register.dtype}.")
    lanes = lanes_of_register("store_align", register)
    if mask is None:
        mask = np.ones(lanes, bool)
    mask = checked_mask("store_align", mask, lanes, view.buffer, register)

    needed = lanes
    if view.size < lanes and not is_traced(mask):
        # A short buffer is enough if it reaches the last enabled lane.
        enabled = lane_flags(np.asarray(mask), lanes).nonzero()[-1]
        needed = int(enabled.max(initial=-1)) + 1
    view.require_room("store_align: dst", "writes", needed)
    stored = _store(min(lanes, view.size), view.buffer, register, mask, view.offset)
    return cast("jax.Array | Words64", stored)


def lanes_of_dtype(api: str, dtype: np.dtype, pair: bool, soc: SocLike) -> int:
    """Return the number of `dtype` lanes in one register, or in a pair of them."""
    _require_register_dtype(api, dtype, soc)
    lanes = REGISTER_BYTES // dtype.itemsize
    if not pair:
        return lanes
    if dtype.itemsize != 8:
        raise AscendError(f"{api}: a register pair holds a 64-bit type, not {dtype}.")
    return 2 * lanes


def lanes_of_register(api: str, src: Tensor) -> int:
    """Return the size of the last axis. It must be one register or, for 64-bit types, a pair."""
    lanes = REGISTER_BYTES // src.dtype.itemsize
    may_be_pair = src.dtype.itemsize == 8
    allowed = (lanes, 2 * lanes) if may_be_pair else (lanes,)
    if src.ndim == 0 or src.shape[-1] not in allowed:
        pair = f" (or {2 * lanes}, for a pair)" if may_be_pair else ""
        raise AscendError(
            f"{api}: src has shape {src.shape}, but its last axis must be one "
            f"{REGISTER_BYTES}-byte register of {lanes} {src.dtype} lanes{pair}; reshape it to "
            f"(-1, {lanes})."
        )
    return src.shape[-1]


def checked_mask(api: str, mask: ArrayLike, lanes: int, *others: Tensor) -> AnyArray:
    """Return `mask` as an array. It must be a mask register, or have one boolean a lane.

    Its batch axes must broadcast with those of the `others`.
    """
    mask = as_array(mask, f"{api}: mask")
    has_right_size = mask.ndim > 0 and mask.shape[-1] in (REGISTER_BYTES, lanes)
    if mask.dtype != np.bool_ or not has_right_size:
        raise AscendError(
            f"{api}: mask is {described(mask)}; give the {REGISTER_BYTES} booleans "
            f"of create_mask or update_mask, or one for each of the {lanes} lanes."
        )
    batches = [array.shape[:-1] for array in (mask, *others)]
    try:
        np.broadcast_shapes(*batches)
    except ValueError:
        raise AscendError(f"{api}: the batch axes {batches} do not broadcast.") from None
    return mask


def lane_flags(mask: AnyArray, lanes: int) -> AnyArray:
    """Return one boolean a lane. In a mask register, only the bit of a lane's first byte acts."""
    flags_per_lane = mask.shape[-1] // lanes
    return mask[..., ::flags_per_lane]


def _require_register_dtype(api: str, dtype: np.dtype, soc: SocLike) -> None:
    require_dtype(api, get_soc(soc).product, dtype, lambda line: line.registers)


def _chip_of_call(api: str, soc: SocLike | None, view: Operand) -> SocLike:
    """Return the chip that the call or its buffer names, or the 350 if neither does."""
    if soc is None and view.soc is None:
        return "350"
    return common_soc(api, soc, view)


def _window(offset: jax.Array, buffer: jax.Array, size: int) -> jax.Array:
    """Return `size` elements of the buffer's last axis, from `offset` on."""
    return jax.lax.dynamic_slice_in_dim(buffer, offset.astype(jnp.int32), size, axis=-1)


# Offsets are run-time data, so that a loop over a buffer compiles once.
@jit_borrowing
def _load(lanes: int, buffer: Tensor, offset: jax.Array) -> Tensor:
    return move_bits(functools.partial(_window, size=lanes), buffer, by=(offset,))


@jit_borrowing
def _store(
    size: int, buffer: Tensor, register: Tensor, mask: jax.Array, offset: jax.Array
) -> Tensor:
    """Return the buffer with the enabled ones among the register's first `size` lanes stored."""

    def store(enabled: jax.Array, start: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
        merged = broadcast_where(enabled[..., :size], new[..., :size], _window(start, old, size))
        return overwrite(old, merged, start)

    enabled = lane_flags(mask, register.shape[-1])
    return move_bits(store, buffer, register, by=(enabled, offset))
