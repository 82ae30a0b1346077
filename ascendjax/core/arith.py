"""Arithmetic that reads the same on Python ints and on traced arrays.

Python ints stay exact and never touch JAX. Arrays are 32-bit, so `product` and `total` saturate
at `CEILING` in place of wrapping round: far above any buffer, so a comparison with a capacity
still comes out right.
"""

import functools
import math
import operator
from collections.abc import Iterable
from types import ModuleType
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from typing_extensions import TypeVar

Size = TypeVar("Size", int, jax.Array, default=int)
"""A size is a Python int or an integer array. Code written for it is type-checked for both."""

Real: TypeAlias = float | jax.Array
"""A time, or a count that may pass 2**31, is a Python number or a float32 array."""

Truth: TypeAlias = bool | jax.Array
"""A condition is a Python bool or a boolean array."""

AnyArray: TypeAlias = jax.Array | np.ndarray
"""Code that takes this runs in JAX on JAX arrays, and on the host on NumPy arrays."""

ArrayKind = TypeVar("ArrayKind", bound=AnyArray)
"""This is `AnyArray` for a function whose result is of the same kind as its argument."""

Number = TypeVar("Number", bound=float | jax.Array)

CEILING = 2**30
_PYTHON_NUMBERS = frozenset((bool, int, float))


def is_static(*values: object) -> bool:
    """Return whether all the values are plain Python numbers."""
    return _PYTHON_NUMBERS.issuperset(map(type, values))


def array_module(*values: object) -> ModuleType:
    """Return `jax.numpy` if any value is a JAX array, and else NumPy, which compiles nothing."""
    if any(isinstance(value, jax.Array) for value in values):
        return jnp
    return np


def minimum(a: Number, b: Number | float) -> Number:
    if is_static(a, b):
        return cast(Number, min(cast(float, a), cast(float, b)))
    return array_module(a, b).minimum(a, b)


def maximum(a: Number, b: Number | float) -> Number:
    if is_static(a, b):
        return cast(Number, max(cast(float, a), cast(float, b)))
    return array_module(a, b).maximum(a, b)


def where(condition: Truth, a: Number | int, b: Number | int) -> Number:
    """Return `a` where the condition holds, and `b` elsewhere."""
    if is_static(condition):
        return cast(Number, a if condition else b)
    return array_module(condition, a, b).where(condition, a, b)


def absolute(values: ArrayKind) -> ArrayKind:
    """Return `abs(values)`. With the built-in, a type checker loses the kind of array."""
    return array_module(values).abs(values)


def all_of(*conditions: Truth) -> Truth:
    """Return where all of the conditions hold."""
    return functools.reduce(operator.and_, conditions, True)


def ceil_div(a: Size, b: Size | int) -> Size:
    return -(-a // b)


def round_up(a: Size, multiple: Size | int) -> Size:
    return ceil_div(a, multiple) * multiple


def divides(divisor: Size, a: Size) -> Truth:
    """Return whether `a` is a multiple of `divisor`. A divisor below 1 gives False."""
    return (divisor >= 1) & (a % maximum(divisor, 1) == 0)


def divisors(a: int) -> list[int]:
    """Return every divisor of `a`, smallest first."""
    small = [divisor for divisor in range(1, math.isqrt(a) + 1) if a % divisor == 0]
    large = [a // divisor for divisor in small]
    return sorted(set(small + large))


def as_real(a: Real) -> Real:
    """Make a count safe from overflow: an array becomes float32, and a Python number is kept."""
    if is_static(a):
        return a
    return jnp.asarray(a, jnp.float32)


def product(first: Size, *others: Size | int) -> Size:
    """Multiply sizes. If any is an array, the result saturates at `CEILING`."""
    factors = (first, *others)
    if is_static(*factors):
        return cast(Size, math.prod(factors))
    static_product = math.prod(factor for factor in factors if is_static(factor))
    int32_factors = [factor for factor in factors if not is_static(factor)]
    int32_factors.append(minimum(static_product, CEILING))
    # The float32 product is rough, but it only has to tell when the exact one may have wrapped.
    rough = math.prod(map(as_real, int32_factors))
    may_have_wrapped = rough > 1.5 * CEILING
    exact = jnp.minimum(math.prod(int32_factors), CEILING)
    return cast(Size, jnp.where(may_have_wrapped, CEILING, exact))


def total(first: Size, *others: Size | int) -> Size:
    """Add sizes. If any is an array, the result saturates at `CEILING`."""
    if is_static(first, *others):
        return first + sum(others)
    result = minimum(first, CEILING)
    for term in others:
        capped = minimum(term, CEILING)
        # Capping the sum afterwards would be too late: twice the ceiling wraps round in int32.
        result = minimum(result, CEILING - capped) + capped
    return result


def arange32(size: int) -> jax.Array:
    """Return `arange(size)` as int32, whether or not x64 is on."""
    return jnp.arange(size, dtype=jnp.int32)


def pad_last_axis(array: ArrayKind, size: int) -> ArrayKind:
    """Append zeros to the last axis until it has `size` elements."""
    widths = [(0, 0)] * (array.ndim - 1)
    widths.append((0, size - array.shape[-1]))
    return array_module(array).pad(array, widths)


def varying_zeros(
    operands: Iterable[AnyArray], shape: tuple[int, ...], dtype: DTypeLike
) -> jax.Array:
    """Return zeros of the given shape and type, to start a loop over `operands` with.

    Under `shard_map`, a loop's state must vary over the same devices before and after a turn.
    These zeros vary wherever one of the operands does.
    """
    zeros = (jnp.zeros_like(operand, dtype, shape=()) for operand in operands)
    zero = functools.reduce(operator.add, zeros)
    return jnp.broadcast_to(zero, shape)
