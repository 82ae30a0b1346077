"""The six comparisons, on bit patterns, since XLA's CPU backend treats subnormals as zero."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray
from ascendjax.core.dtypes import is_float
from ascendjax.core.words import Tensor, Words64


class CmpMode(IntEnum):
    """The vendor's CMPMODE."""

    LT = 0
    GT = 1
    EQ = 2
    LE = 3
    GE = 4
    NE = 5


class _Key(NamedTuple):
    """Integers that order as the values do, most significant word first."""

    words: tuple[AnyArray, ...]
    is_nan: AnyArray | bool


def holds(a: Tensor, b: Tensor, mode: CmpMode, nan_is_unequal: bool) -> jax.Array:
    """`a mode b` for every lane. +0 equals -0; a NaN gives False, but `nan_is_unequal` for NE."""
    left, right = _key(a), _key(b)
    if mode in (CmpMode.GT, CmpMode.GE):
        left, right = right, left
    less, equal = left.words[0] < right.words[0], left.words[0] == right.words[0]
    for x, y in zip(left.words[1:], right.words[1:], strict=True):
        less, equal = less | (equal & (x < y)), equal & (x == y)
    result = {
        CmpMode.LT: less,
        CmpMode.GT: less,
        CmpMode.LE: less | equal,
        CmpMode.GE: less | equal,
        CmpMode.EQ: equal,
        CmpMode.NE: ~equal,
    }[mode]
    return jnp.where(left.is_nan | right.is_nan, mode is CmpMode.NE and nan_is_unequal, result)


def _key(x: Tensor) -> _Key:
    if x.dtype.itemsize == 8:
        return _wide_key(x if isinstance(x, Words64) else Words64(x))
    assert not isinstance(x, Words64)
    if not is_float(x.dtype):
        return _Key((x,), False)
    signed = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(x, signed)
    magnitude = bits & np.iinfo(signed).max
    infinity = int(np.array(np.inf, x.dtype).view(signed))
    return _Key((jnp.where(bits < 0, -magnitude, magnitude),), magnitude > infinity)


def _wide_key(x: Words64) -> _Key:
    if x.dtype == np.uint64:
        return _Key((x.high, x.low), False)
    high = lax.bitcast_convert_type(x.high, jnp.int32)
    if x.dtype == np.int64:
        return _Key((high, x.low), False)
    magnitude, infinity = high & 0x7FFF_FFFF, 0x7FF0_0000
    is_nan = (magnitude > infinity) | ((magnitude == infinity) & (x.low != 0))
    negated_high = ~magnitude + (x.low == 0).astype(jnp.int32)
    words = jnp.where(high < 0, negated_high, magnitude), jnp.where(high < 0, -x.low, x.low)
    return _Key(words, is_nan)
