"""Views of floats as integers, where XLA would change their bits."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from ascendjax.core.dtypes import bit_width, is_float


def to_bits(x: jax.Array) -> jax.Array:
    """The same bits as unsigned integers."""
    return lax.bitcast_convert_type(x, np.dtype(f"uint{bit_width(x.dtype)}"))


def from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    # `b | (b & 1)` is `b`. Without it XLA hoists the bitcast above a pad, which it then does in
    # float32 and so rewrites bfloat16 NaN payloads.
    return lax.bitcast_convert_type(bits | (bits & 1), dtype)


def move_bits(move: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Apply `move`, which only rearranges elements and inserts zeros, leaving every bit as it is.

    The arrays share a dtype. The derivative is the same move on the tangents.
    """
    dtype = arrays[0].dtype
    if not is_float(dtype) or bit_width(dtype) < 8:
        return move(*arrays)

    @jax.custom_jvp
    def exact(*values: jax.Array) -> jax.Array:
        return from_bits(move(*map(to_bits, values)), dtype)

    exact.defjvp(lambda primals, tangents: (exact(*primals), move(*tangents)))
    return exact(*arrays)
