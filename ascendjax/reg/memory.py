"""LoadAlign and StoreAlign: between a register and a buffer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from ascendjax.core.bits import move_bits
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import TensorLike, as_tensor
from ascendjax.reg.register import checked_mask, governed, lane_count, register_lanes
from ascendjax.vector.lanes import chosen, overwritten
from ascendjax.vector.operand import Operand, as_operand, common_soc


def load_align(src: TensorLike | Operand, *, pair: bool = False, soc: SocLike | None = None) -> Any:
    """One register from the start of an array, or from `LocalTensor(array)[offset]`.

    The load has no mask, so the buffer must hold a whole register even at a tail.
    """
    view = as_operand(src, "load_align: src")
    lanes = lane_count("load_align", view.dtype, pair, _chip("load_align", soc, view))
    view.require_room("load_align: src", "reads", lanes)
    return _load(view.buffer, view.offset, lanes)


def store_align(
    dst: TensorLike | Operand,
    src: TensorLike,
    mask: npt.ArrayLike | None = None,
    *,
    soc: SocLike | None = None,
) -> Any:
    """The whole buffer of `dst`, with the register's enabled lanes written from its offset on.

    Lanes past the end of the buffer must be off, and so the mask must then not be traced.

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
        reach = governed(np.asarray(enabled), lanes).nonzero()[-1].max(initial=-1) + 1
    view.require_room("store_align: dst", "writes", reach)
    return _store(view.buffer, register, enabled, view.offset, min(lanes, view.size))


def _chip(api: str, soc: SocLike | None, view: Operand) -> SocLike:
    return "350" if soc is None and view.soc is None else common_soc(api, soc, view)


# Offsets are run-time data, so that a loop over a buffer compiles once.
@functools.partial(jax.jit, static_argnums=2)
def _load(buffer: Any, offset: jax.Array, lanes: int) -> Any:
    return move_bits(functools.partial(_window, size=lanes), buffer, by=(offset,))


def _window(offset: jax.Array, buffer: jax.Array, size: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(buffer, offset.astype(jnp.int32), size, axis=-1)


@functools.partial(jax.jit, static_argnums=4)
def _store(buffer: Any, register: Any, mask: jax.Array, offset: jax.Array, size: int) -> Any:
    def move(enabled: jax.Array, start: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
        choices = enabled[..., :size], new[..., :size], _window(start, old, size)
        return overwritten(old, chosen(*choices), start)

    return move_bits(move, buffer, register, by=(governed(mask, register.shape[-1]), offset))
