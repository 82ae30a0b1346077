"""Views of floats as integers, where XLA would change their bits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from ascendjax.core.dtypes import bit_width, is_float
from ascendjax.core.words import Words64


def to_bits(x: jax.Array) -> jax.Array:
    """The same bits as unsigned integers."""
    return lax.bitcast_convert_type(x, np.dtype(f"uint{bit_width(x.dtype)}"))


def from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    # `b | (b & 1)` is `b`. Without it XLA hoists the bitcast above a pad, which it then does in
    # float32 and so rewrites bfloat16 NaN payloads.
    return lax.bitcast_convert_type(bits | (bits & 1), dtype)


def narrowed(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`x.astype(dtype)`, with a rounding that a caller's `jit` cannot drop."""
    return x if x.dtype == dtype else from_bits(to_bits(x.astype(dtype)), dtype)


def move_bits(move: Callable[..., jax.Array], *tensors: Any, by: tuple[Any, ...] = ()) -> Any:
    """Apply `move`, which only rearranges elements and inserts zeros, leaving every bit as it is.

    The tensors share a dtype, and may be `Words64`. `by` holds any masks or indices, which `move`
    gets first. The derivative is the same move on the tangents.
    """
    dtype = tensors[0].dtype
    if any(isinstance(tensor, Words64) for tensor in tensors):
        words = (t if isinstance(t, Words64) else Words64(t) for t in tensors)
        return jax.tree.map(lambda *halves: move(*by, *halves), *words)
    if not is_float(dtype) or bit_width(dtype) < 8:
        return move(*by, *tensors)

    @jax.custom_jvp
    def exact(guides: tuple[Any, ...], *values: jax.Array) -> jax.Array:
        return from_bits(move(*guides, *map(to_bits, values)), dtype)

    @exact.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
        return kept_whole(exact, *primals), move(*primals[0], *tangents[1:])

    return exact(by, *tensors)


def kept_whole(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """Call a `custom_jvp` function from within a derivative rule.

    When jax 0.10 hoists constants out of a `scan`, it inlines a bare call. That loses the rule, and
    second derivatives come out as zero. Differentiating peels one checkpoint; the other shields.
    """
    shield = functools.partial(jax.checkpoint, prevent_cse=False)
    return shield(shield(function))(*arguments)


def straight_through(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """`function(x)`, with the derivative of the identity."""
    rounded = jax.custom_jvp(function)

    @rounded.defjvp
    def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        out = kept_whole(rounded, *primals)
        return out, tangents[0].astype(out.dtype)

    return rounded(x)
