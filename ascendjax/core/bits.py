"""Keep every bit of a float where XLA would change it, mostly by viewing it as an integer."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, ArrayKind, absolute
from ascendjax.core.dtypes import bit_width, is_float, is_from_ml_dtypes
from ascendjax.core.words import TensorKind, Words64, as_words

_Arrays = tuple[jax.Array, ...]
_Selectors = tuple[object, ...]


def to_bits(x: AnyArray) -> jax.Array:
    """Return the bits of `x` as unsigned integers of the same width."""
    return lax.bitcast_convert_type(x, np.dtype(f"uint{bit_width(x.dtype)}"))


def from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return the values of `dtype` that have the given bits. This undoes `to_bits`."""
    # `b | (b & 1)` is `b`. Without it XLA hoists the bitcast above a pad, which it then does in
    # float32 and so rewrites bfloat16 NaN payloads.
    return lax.bitcast_convert_type(bits | (bits & 1), dtype)


def type_for_slicing(dtype: np.dtype) -> np.dtype:
    """Return the type in which to keep an array that a loop reads or writes a slice at a time.

    XLA's CPU backend would widen the whole of a bfloat16 buffer for every slice.
    """
    return np.dtype(np.uint16) if dtype == ml_dtypes.bfloat16 else dtype


def kept_rounded(values: jax.Array, dtype: np.dtype) -> jax.Array:
    """Turn rounded values of `type_for_slicing(dtype)` into a result of `dtype`."""
    if values.dtype != dtype:
        return from_bits(values, dtype)
    # Without the barrier, a caller's jit may drop the rounding if the result is widened again.
    return lax.optimization_barrier(values)


def float32_pattern(x: AnyArray) -> AnyArray:
    """Return the bits that `x` has as float32, keeping subnormals that XLA might flush to zero."""
    if x.dtype == ml_dtypes.bfloat16:
        # A bfloat16 is the top half of a float32.
        return x.view(np.uint16).astype(np.uint32) << 16
    return x.astype(np.float32).view(np.uint32)


def narrowed(x: ArrayKind, dtype: np.dtype) -> ArrayKind:
    """Convert `x` to `dtype`. A float result is the nearest value, with ties to even.

    Unlike `astype`, this rounds a float64 only once, and a caller's `jit` cannot drop the rounding.
    Overflow gives an infinity, without a warning.

    XLA and some versions of ml_dtypes go by way of the nearest float32, which rounds twice:
    257 + 2**-30 becomes the tie 257, and then bfloat16's 256. So the step to float32 is taken here,
    rounding to odd, which never makes a tie.

    >>> float(narrowed(np.array(257 + 2**-30), np.dtype(ml_dtypes.bfloat16)))
    258.0
    """
    if x.dtype == dtype:
        return x
    if isinstance(x, jax.Array):
        return cast(ArrayKind, _narrowed_in_jax(x, dtype))
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        return cast(ArrayKind, _narrowed_in_numpy(np.asarray(x), dtype))


def _narrowed_in_jax(values: jax.Array, dtype: np.dtype) -> jax.Array:
    if values.dtype == np.float64 and is_float(dtype) and dtype.itemsize < 4:
        # `astype` drops a weak type, with which comparisons would be made in float32.
        values = _float32_rounded_to_odd(values.astype(np.float64))
    # XLA may skip a rounding if the value is widened again, but not one whose bits are read.
    return from_bits(to_bits(values.astype(dtype)), dtype)


def _narrowed_in_numpy(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    # NumPy's own types, float16 among them, round once.
    if is_from_ml_dtypes(dtype) and is_float(dtype):
        if values.dtype.kind in "iu":
            values = _float64_rounded_to_odd(values)
        if values.dtype.type is np.float64:
            values = np.asarray(_float32_rounded_to_odd(values))
    return values.astype(dtype)


def _float32_rounded_to_odd(values: ArrayKind) -> ArrayKind:
    """Cut float64 values toward zero, and set the last bit of those that lost anything."""
    nearest = narrowed(values, np.dtype(np.float32))
    # Subtracting one from the bits of a float gives its neighbour toward zero, for either sign.
    was_rounded_away = absolute(nearest) > absolute(values)
    toward_zero = nearest.view(np.uint32) - was_rounded_away
    is_inexact = nearest != values
    return cast(ArrayKind, (toward_zero | is_inexact).view(np.float32))


def _float64_rounded_to_odd(integers: np.ndarray) -> np.ndarray:
    """Convert integers to float64, so that those too long for it still show that they lost bits."""
    values = integers.astype(np.float64)
    if integers.dtype.itemsize < 8:
        return values
    # float64 holds 53 of the 64 bits. If any of the other 11 is set, the last kept one is set.
    is_inexact = (integers & 0x7FF) != 0
    shortened = ((integers >> 11) | is_inexact) << 11
    return np.where(np.abs(values) < 2**53, values, shortened.astype(np.float64))


def move_bits(
    move: Callable[..., AnyArray], *tensors: TensorKind, by: _Selectors = ()
) -> TensorKind:
    """Return `move(*by, *tensors)`, with every bit of every element kept.

    The derivative is the same move on the tangents.

    Args:
        move: a function that only rearranges elements and inserts zeros.
        tensors: arrays or `Words64` of one dtype.
        by: any masks or indices that say where the elements go.
    """
    dtype = tensors[0].dtype
    if any(isinstance(tensor, Words64) for tensor in tensors):
        words = [as_words(tensor) for tensor in tensors]
        return jax.tree.map(functools.partial(move, *by), *words)
    if not is_float(dtype) or bit_width(dtype) < 8:
        return cast(TensorKind, move(*by, *tensors))

    @jax.custom_jvp
    def move_as_integers(selectors: _Selectors, values: _Arrays) -> jax.Array:
        moved = move(*selectors, *map(to_bits, values))
        return from_bits(cast(jax.Array, moved), dtype)

    @move_as_integers.defjvp
    def derivative(
        primals: tuple[_Selectors, _Arrays], tangents: tuple[object, _Arrays]
    ) -> tuple[jax.Array, jax.Array]:
        selectors, values = primals
        _, value_tangents = tangents
        moved = call_keeping_rule(move_as_integers, selectors, values)
        moved_tangents = move(*selectors, *value_tangents)
        return moved, cast(jax.Array, moved_tangents)

    return cast(TensorKind, move_as_integers(by, tensors))


def straight_through(function: Callable[[jax.Array], AnyArray], x: jax.Array) -> jax.Array:
    """Return `function(x)`, and give it the derivative of the identity."""
    wrapped = jax.custom_jvp(cast(Callable[[jax.Array], jax.Array], function))

    @wrapped.defjvp
    def derivative(
        primals: tuple[jax.Array], tangents: tuple[jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        (tangent,) = tangents
        result = call_keeping_rule(wrapped, *primals)
        return result, tangent.astype(result.dtype)

    return wrapped(x)


def call_keeping_rule(function: Callable[..., jax.Array], *arguments: object) -> jax.Array:
    """Call a `custom_jvp` function from within a derivative rule, so that it keeps its own rule.

    When jax 0.10 hoists constants out of a `scan`, it inlines a bare call. That loses the rule, and
    second derivatives come out as zero. A checkpoint is not inlined. There are two of them, because
    differentiating removes one.
    """
    checkpoint = functools.partial(jax.checkpoint, prevent_cse=False)
    return checkpoint(checkpoint(function))(*arguments)
