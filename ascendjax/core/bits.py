"""Views of floats as integers, where XLA would change their bits."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, ArrayKind
from ascendjax.core.dtypes import bit_width, is_float
from ascendjax.core.words import TensorKind, Words64

_Arrays = tuple[jax.Array, ...]


def to_bits(x: AnyArray) -> jax.Array:
    """The same bits as unsigned integers."""
    return lax.bitcast_convert_type(x, np.dtype(f"uint{bit_width(x.dtype)}"))


def from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    # `b | (b & 1)` is `b`. Without it XLA hoists the bitcast above a pad, which it then does in
    # float32 and so rewrites bfloat16 NaN payloads.
    return lax.bitcast_convert_type(bits | (bits & 1), dtype)


def narrowed(x: ArrayKind, dtype: np.dtype) -> ArrayKind:
    """`x.astype(dtype)`, with a rounding that a caller's `jit` cannot drop."""
    if x.dtype == dtype:
        return x
    if isinstance(x, jax.Array):
        return cast(ArrayKind, from_bits(to_bits(x.astype(dtype)), dtype))
    values = np.asarray(x)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        is_from_ml_dtypes = dtype.type.__module__ == "ml_dtypes"
        if values.dtype == np.float64 and is_from_ml_dtypes and is_float(dtype):
            values = _float32_rounded_to_odd(values)
        return cast(ArrayKind, values.astype(dtype))


def _float32_rounded_to_odd(values: np.ndarray) -> np.ndarray:
    """Cut float64 values toward zero, and set the last bit of those that lost anything.

    Some versions of ml_dtypes narrow float64 by way of the nearest float32, which rounds twice:
    257 + 2**-30 becomes the tie 257, and then bfloat16's 256. An odd last bit is never a tie.
    """
    nearest = values.astype(np.float32)
    was_rounded_away = np.abs(nearest) > np.abs(values)
    toward_zero = nearest.view(np.uint32) - was_rounded_away
    is_inexact = nearest != values
    return np.asarray(toward_zero | is_inexact).view(np.float32)


def move_bits(
    move: Callable[..., AnyArray], *tensors: TensorKind, by: tuple[object, ...] = ()
) -> TensorKind:
    """Apply `move`, which only rearranges elements and inserts zeros, leaving every bit as it is.

    The tensors share a dtype, and may be `Words64`. `by` holds any masks or indices, which `move`
    gets first. The derivative is the same move on the tangents.
    """
    dtype = tensors[0].dtype
    if any(isinstance(tensor, Words64) for tensor in tensors):
        words = (t if isinstance(t, Words64) else Words64(t) for t in tensors)
        return jax.tree.map(lambda *halves: move(*by, *halves), *words)
    if not is_float(dtype) or bit_width(dtype) < 8:
        return cast(TensorKind, move(*by, *tensors))

    @jax.custom_jvp
    def exact(guides: tuple[object, ...], values: _Arrays) -> jax.Array:
        moved = move(*guides, *map(to_bits, values))
        return from_bits(cast(jax.Array, moved), dtype)

    @exact.defjvp
    def _(
        primals: tuple[tuple[object, ...], _Arrays], tangents: tuple[object, _Arrays]
    ) -> tuple[jax.Array, jax.Array]:
        guides, changes = primals[0], tangents[1]
        return call_keeping_rule(exact, *primals), cast(jax.Array, move(*guides, *changes))

    return cast(TensorKind, exact(by, tensors))


def call_keeping_rule(function: Callable[..., jax.Array], *arguments: object) -> jax.Array:
    """Call a `custom_jvp` function from within a derivative rule, so that it keeps its own rule.

    When jax 0.10 hoists constants out of a `scan`, it inlines a bare call. That loses the rule, and
    second derivatives come out as zero. Differentiating peels one checkpoint; the other shields.
    """
    shield = functools.partial(jax.checkpoint, prevent_cse=False)
    return shield(shield(function))(*arguments)


def straight_through(function: Callable[[jax.Array], AnyArray], x: jax.Array) -> jax.Array:
    """`function(x)`, with the derivative of the identity."""
    rounded = jax.custom_jvp(cast(Callable[[jax.Array], jax.Array], function))

    @rounded.defjvp
    def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        out = call_keeping_rule(rounded, *primals)
        return out, tangents[0].astype(out.dtype)

    return rounded(x)


def float32_pattern(x: AnyArray) -> AnyArray:
    """The bits of `x` as float32, with bfloat16's subnormals kept, which XLA might flush."""
    if x.dtype == ml_dtypes.bfloat16:
        return x.view(np.uint16).astype(np.uint32) << 16
    return x.astype(np.float32).view(np.uint32)
