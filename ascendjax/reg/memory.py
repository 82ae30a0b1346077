"""LoadAlign and StoreAlign: between a register and a buffer."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.bits import move_bits
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, Tensor, TensorLike, Words64, as_tensor
from ascendjax.reg.register import checked_mask, lane_count, lane_flags, register_lanes
from ascendjax.vector.lanes import chosen, overwritten
from ascendjax.vector.operand import Operand, OperandLike, as_operand, common_soc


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
    lanes = lane_count("load_align", view.dtype, pair, _chip("load_align", soc, view))
    view.require_room("load_align: src", "reads", lanes)
    return _load(view.buffer, view.offset, lanes)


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
    view, register = as_operand(dst, "store_align: dst"), as_tensor(src, "store_align: src")
    lane_count("store_align", register.dtype, False, _chip("store_align", soc, view))
    if view.dtype != register.dtype:
        raise AscendError(f"store_align: dst is {view.dtype} and src is {register.dtype}.")
    lanes = reach = register_lanes("store_align", register)
    given = np.ones(lanes, bool) if mask is None else mask
    enabled = checked_mask("store_align", given, lanes, view.buffer, register)
    if view.size < lanes and not isinstance(enabled, jax.core.Tracer):
        reach = int(lane_flags(np.asarray(enabled), lanes).nonzero()[-1].max(initial=-1)) + 1
    view.require_room("store_align: dst", "writes", reach)
    return _store(view.buffer, register, enabled, view.offset, min(lanes, view.size))


def _chip(api: str, soc: SocLike | None, view: Operand) -> SocLike:
    return "350" if soc is None and view.soc is None else common_soc(api, soc, view)


# Offsets are run-time data, so that a loop over a buffer compiles once.
@functools.partial(jax.jit, static_argnums=2)
def _load(buffer: Tensor, offset: jax.Array, lanes: int) -> Tensor:
    return move_bits(functools.partial(_window, size=lanes), buffer, by=(offset,))


def _window(offset: jax.Array, buffer: jax.Array, size: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(buffer, offset.astype(jnp.int32), size, axis=-1)


@functools.partial(jax.jit, static_argnums=4)
def _store(
    buffer: Tensor, register: Tensor, mask: jax.Array, offset: jax.Array, size: int
) -> Tensor:
    def move(enabled: jax.Array, start: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
        choices = enabled[..., :size], new[..., :size], _window(start, old, size)
        return overwritten(old, chosen(*choices), start)

    return move_bits(move, buffer, register, by=(lane_flags(mask, register.shape[-1]), offset))
