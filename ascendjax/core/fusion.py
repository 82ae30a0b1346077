"""Keeping XLA's CPU backend from merging loops that are quicker apart."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.core.arith import varying_zeros

_PIECES = lax.GatherDimensionNumbers(
    offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,)
)


def apart(function: Callable[..., jax.Array], *arguments: jax.Array) -> jax.Array:
    """`function(*arguments)`, in a loop of its own.

    A copy that is merged with a reshape finds each element by division, and is then not
    vectorised: up to ten times slower. XLA merges through a barrier, but never through a branch.
    """
    function = jax.jit(function)
    result = jax.eval_shape(function, *arguments)

    def never(*arguments: jax.Array) -> jax.Array:
        return varying_zeros(arguments, result.shape, result.dtype)

    return lax.cond(lax.optimization_barrier(jnp.bool(True)), function, never, *arguments)


def gather_pieces(source: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """From a flat array, a row of float32 values for each start. A negative one gives zeros."""

    def gather(source: jax.Array, starts: jax.Array) -> jax.Array:
        pieces = lax.gather(source, starts, _PIECES, (length,), mode="clip")
        return jnp.where(starts >= 0, pieces.astype(jnp.float32), 0)

    return apart(gather, source, starts[:, None])
