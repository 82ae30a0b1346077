"""The six comparisons, on bit patterns, since XLA's CPU backend treats subnormals as zero."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray
from ascendjax.core.dtypes import is_float
from ascendjax.core.words import Tensor, Words64, as_words


class CmpMode(IntEnum):
    """The vendor's CMPMODE."""

    LT = 0
    GT = 1
    EQ = 2
    LE = 3
    GE = 4
    NE = 5


class _SortKey(NamedTuple):
    """A sort key stands for a tensor's values by integers that are in the same order."""

    words: tuple[AnyArray, ...]
    """A 64-bit type has two words, with the high one first. Every other type has one."""
    is_nan: AnyArray | bool


def compare_lanes(a: Tensor, b: Tensor, mode: CmpMode, nan_is_unequal: bool) -> jax.Array:
    """Return whether `a mode b` holds in each lane.

    +0 equals -0. A NaN gives False in every mode but NE, where it gives `nan_is_unequal`.
    """
    left = _sort_key(a)
    right = _sort_key(b)
    if mode in (CmpMode.GT, CmpMode.GE):
        # `a > b` is `b < a`.
        left, right = right, left

    less = left.words[0] < right.words[0]
    equal = left.words[0] == right.words[0]
    if len(left.words) == 2:
        # The low words decide only where the high ones are equal.
        less = less | (equal & (left.words[1] < right.words[1]))
        equal = equal & (left.words[1] == right.words[1])

    if mode in (CmpMode.LT, CmpMode.GT):
        result = less
    elif mode in (CmpMode.LE, CmpMode.GE):
        result = less | equal
    elif mode is CmpMode.EQ:
        result = equal
    else:
        result = ~equal
    result_for_nan = mode is CmpMode.NE and nan_is_unequal
    return jnp.where(left.is_nan | right.is_nan, result_for_nan, result)


def _sort_key(x: Tensor) -> _SortKey:
    if x.dtype.itemsize == 8:
        return _sort_key_64(as_words(x))
    assert not isinstance(x, Words64)
    if not is_float(x.dtype):
        return _SortKey(words=(x,), is_nan=False)
    # Without its sign bit, a float orders as an integer does. Negating that for negative values
    # puts them in order too, and makes -0 equal to +0.
    signed = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(x, signed)
    magnitude = bits & np.iinfo(signed).max
    word = jnp.where(bits < 0, -magnitude, magnitude)
    infinity = int(np.array(np.inf, x.dtype).view(signed))
    return _SortKey(words=(word,), is_nan=magnitude > infinity)


def _sort_key_64(x: Words64) -> _SortKey:
    """Return the sort key of a 64-bit type. Only the high word carries a sign."""
    if x.dtype == np.uint64:
        return _SortKey(words=(x.high, x.low), is_nan=False)
    high = lax.bitcast_convert_type(x.high, jnp.int32)
    if x.dtype == np.int64:
        return _SortKey(words=(high, x.low), is_nan=False)

    magnitude = high & 0x7FFF_FFFF
    infinity = 0x7FF0_0000
    is_nan = (magnitude > infinity) | ((magnitude == infinity) & (x.low != 0))
    # Negating inverts the bits and adds one, which reaches the high word only if the low one is 0.
    carry = (x.low == 0).astype(jnp.int32)
    negated_high = ~magnitude + carry
    is_negative = high < 0
    high_word = jnp.where(is_negative, negated_high, magnitude)
    low_word = jnp.where(is_negative, -x.low, x.low)
    return _SortKey(words=(high_word, low_word), is_nan=is_nan)
