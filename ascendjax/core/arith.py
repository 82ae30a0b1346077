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
"""A Python int, or an integer array of them. Code written for a `Size` is type-checked for both."""

Real: TypeAlias = float | jax.Array
"""A count that may pass 2**31, or a time: a Python number, or a float32 array."""

Truth: TypeAlias = bool | jax.Array
"""A Python bool, or an array of them."""

AnyArray: TypeAlias = jax.Array | np.ndarray
"""For code that runs in JAX on JAX arrays, and on the host on NumPy's."""

ArrayKind = TypeVar("ArrayKind", bound=AnyArray)
"""The same, where the result is of the argument's kind."""

Number = TypeVar("Number", bound=float | jax.Array)

CEILING = 2**30
_PYTHON_NUMBERS = frozenset((bool, int, float))


def is_static(*values: object) -> bool:
    """Whether all are plain Python numbers."""
    return _PYTHON_NUMBERS.issuperset(map(type, values))


def array_module(*values: object) -> ModuleType:
    """`jax.numpy` if any value is a JAX array. Else NumPy, which has nothing to compile."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def minimum(a: Number, b: Number | float) -> Number:
    if is_static(a, b):
        return cast(Number, min(cast(float, a), cast(float, b)))
    return array_module(a, b).minimum(a, b)


def maximum(a: Number, b: Number | float) -> Number:
    if is_static(a, b):
        return cast(Number, max(cast(float, a), cast(float, b)))
    return array_module(a, b).maximum(a, b)


def where(condition: Truth, a: Number | int, b: Number | int) -> Number:
    if is_static(condition):
        return cast(Number, a if condition else b)
    return array_module(condition, a, b).where(condition, a, b)


def absolute(values: ArrayKind) -> ArrayKind:
    """`abs`, for which a type checker would lose the kind of array."""
    return array_module(values).abs(values)


def all_of(*conditions: Truth) -> Truth:
    return functools.reduce(operator.and_, conditions, True)


def ceil_div(a: Size, b: Size | int) -> Size:
    return -(-a // b)


def round_up(a: Size, multiple: Size | int) -> Size:
    return ceil_div(a, multiple) * multiple


def divides(divisor: Size, a: Size) -> Truth:
    """False, not an error, for a divisor below 1."""
    return (divisor >= 1) & (a % maximum(divisor, 1) == 0)


def divisors(a: int) -> list[int]:
    small = [part for part in range(1, math.isqrt(a) + 1) if a % part == 0]
    return sorted({*small, *(a // part for part in small)})


def as_real(a: Real) -> Real:
    """Safe from 32-bit overflow: a Python number stays exact, and an array becomes float32."""
    return a if is_static(a) else jnp.asarray(a, jnp.float32)


def product(first: Size, *others: Size | int) -> Size:
    factors = (first, *others)
    if is_static(*factors):
        return cast(Size, math.prod(factors))
    static = math.prod(factor for factor in factors if is_static(factor))
    arrays = [factor for factor in factors if not is_static(factor)]
    arrays.append(minimum(static, CEILING))
    # The rough product only has to tell when the exact one may have wrapped.
    wrapped = math.prod(map(as_real, arrays)) > 1.5 * CEILING
    return cast(Size, jnp.where(wrapped, CEILING, jnp.minimum(math.prod(arrays), CEILING)))


def total(first: Size, *others: Size | int) -> Size:
    if is_static(first, *others):
        return first + sum(others)
    result = minimum(first, CEILING)
    for term in others:
        capped = minimum(term, CEILING)
        result = minimum(result, CEILING - capped) + capped
    return result


def counting(size: int) -> jax.Array:
    """0, 1, 2 and so on, as int32 whether or not x64 is on."""
    return jnp.arange(size, dtype=jnp.int32)


def varying_zeros(
    operands: Iterable[AnyArray], shape: tuple[int, ...], dtype: DTypeLike
) -> jax.Array:
    """Zeros to start a loop with.

    Under `shard_map`, a loop's state must vary over the same devices before and after a turn.
    These zeros vary wherever one of the operands does.
    """
    zeros = (jnp.zeros_like(operand, dtype, shape=()) for operand in operands)
    return jnp.broadcast_to(functools.reduce(operator.add, zeros), shape)
