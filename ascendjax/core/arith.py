"""Arithmetic that reads the same on Python ints and on traced arrays.

Python ints stay exact and never touch JAX. Arrays are 32-bit, so `product` and `total` saturate
at `CEILING` in place of wrapping round: far above any buffer, so a comparison with a capacity
still comes out right.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Size: TypeAlias = int | Any
"""A Python int, or an integer array of them."""

Truth: TypeAlias = bool | Any
"""A Python bool, or an array of them."""

CEILING = 2**30
_PYTHON_NUMBERS = frozenset((bool, int, float))


def is_static(*values: Any) -> bool:
    return _PYTHON_NUMBERS.issuperset(map(type, values))


def array_module(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array. Else NumPy, which has nothing to compile."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def minimum(a: Any, b: Any) -> Any:
    return min(a, b) if is_static(a, b) else array_module(a, b).minimum(a, b)


def maximum(a: Any, b: Any) -> Any:
    return max(a, b) if is_static(a, b) else array_module(a, b).maximum(a, b)


def where(condition: Truth, a: Any, b: Any) -> Any:
    if is_static(condition):
        return a if condition else b
    return array_module(condition, a, b).where(condition, a, b)


def all_of(*conditions: Truth) -> Truth:
    return functools.reduce(operator.and_, conditions, True)


def ceil_div(a: Size, b: Size) -> Size:
    return -(-a // b)


def round_up(a: Size, multiple: Size) -> Size:
    return ceil_div(a, multiple) * multiple


def divides(divisor: Size, a: Size) -> Truth:
    """False, not an error, for a divisor below 1."""
    return (divisor >= 1) & (a % maximum(divisor, 1) == 0)


def divisors(a: int) -> list[int]:
    small = [part for part in range(1, math.isqrt(a) + 1) if a % part == 0]
    return sorted({*small, *(a // part for part in small)})


def wide(a: Any) -> Any:
    """A count that may pass 2**31: still exact for an int, float32 for an array."""
    return a if is_static(a) else jnp.asarray(a, jnp.float32)


def product(*factors: Size) -> Size:
    if is_static(*factors):
        return math.prod(factors)
    static = math.prod(factor for factor in factors if is_static(factor))
    arrays = [factor for factor in factors if not is_static(factor)]
    arrays.append(min(static, CEILING))
    # The rough product only has to tell when the exact one may have wrapped.
    wrapped = math.prod(map(wide, arrays)) > 1.5 * CEILING
    return jnp.where(wrapped, CEILING, jnp.minimum(math.prod(arrays), CEILING))


def total(*terms: Size) -> Size:
    if is_static(*terms):
        return sum(terms)
    capped = [minimum(term, CEILING) for term in terms]
    return functools.reduce(lambda a, b: minimum(a, CEILING - b) + b, capped)


def zeros_beside(operands: Iterable[Any], shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Zeros to start a loop with. Under `shard_map` they vary wherever one of the operands does."""
    zeros = (jnp.zeros_like(operand, dtype, shape=()) for operand in operands)
    return jnp.broadcast_to(functools.reduce(operator.add, zeros), shape)
