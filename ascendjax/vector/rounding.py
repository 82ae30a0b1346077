"""Conversion between number formats in every rounding mode, in integer arithmetic.

No float instruction takes part, so subnormals are exact on every backend.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.core.arith import Truth
from ascendjax.core.bits import from_bits, to_bits
from ascendjax.core.dtypes import is_float

_ONE = np.uint32(1)


class RoundMode(IntEnum):
    """The vendor's RoundMode, whose names there begin with CAST_."""

    NONE = 0
    """As RINT."""
    RINT = 1
    """To nearest, ties to even."""
    FLOOR = 2
    CEIL = 3
    ROUND = 4
    """To nearest, ties away from zero."""
    TRUNC = 5
    ODD = 6
    """Toward zero, then the last bit set if that was inexact."""
    HYBRID = 7
    """Stochastic, and not modelled."""


class _Number(NamedTuple):
    """Plus or minus `digits * 2**exponent`, unless it is infinite or NaN."""

    is_negative: jax.Array
    digits: jax.Array
    exponent: jax.Array
    is_infinite: jax.Array
    nan_payload: jax.Array
    """From the top bit down; zero for all but a NaN."""

    @property
    def log2(self) -> jax.Array:
        """Rounded down."""
        return 31 - lax.clz(self.digits).astype(jnp.int32) + self.exponent


def converted(x: jax.Array, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    """`x` in another type of 8 to 32 bits."""
    # A wider integer has room for every value but a negative one, which always clips to 0.
    saturate |= x.dtype.kind in "iu" and dtype.kind in "iu" and dtype.itemsize > x.dtype.itemsize
    encode = _as_float if is_float(dtype) else _as_integer
    return encode(_decoded(x), dtype, mode, saturate)


def whole(x: jax.Array, mode: RoundMode, zero_keeps_sign: bool) -> jax.Array:
    """Floats rounded to whole numbers of their own type."""
    number = _decoded(x)
    digits = _rounded(number, -number.exponent, mode)
    is_negative = number.is_negative & (zero_keeps_sign | (digits != 0))
    number = number._replace(
        is_negative=is_negative, digits=digits, exponent=jnp.maximum(number.exponent, 0)
    )
    return _as_float(number, x.dtype, mode, saturate=False)


def _decoded(x: jax.Array) -> _Number:
    if not is_float(x.dtype):
        bits = x.astype(jnp.uint32) if x.dtype.kind == "u" else to_bits(x.astype(jnp.int32))
        zeros = jnp.zeros_like(bits)
        return _Number(
            x < 0, jnp.where(x < 0, -bits, bits), zeros.astype(jnp.int32), zeros != 0, zeros
        )
    info, bits = ml_dtypes.finfo(x.dtype), to_bits(x).astype(jnp.uint32)
    fraction, field = bits % 2**info.nmant, (bits >> info.nmant) % 2**info.nexp
    is_special = field == 2**info.nexp - 1
    return _Number(
        is_negative=bits >> (info.bits - 1) == 1,
        digits=jnp.where(field == 0, fraction, fraction + 2**info.nmant),
        exponent=jnp.maximum(field, 1).astype(jnp.int32) + (info.minexp - 1 - info.nmant),
        is_infinite=is_special & (fraction == 0),
        nan_payload=jnp.where(is_special, fraction << (32 - info.nmant), 0),
    )


def _rounded(number: _Number, dropped: jax.Array, mode: RoundMode) -> jax.Array:
    """The digits without so many low bits, if that is above zero."""
    # Only floats lose over 31 bits, and their 24 digits are then still under a half.
    shift = jnp.clip(dropped, 0, 31).astype(jnp.uint32)
    kept = number.digits >> shift
    rest, half = number.digits - (kept << shift), (_ONE << shift) >> 1
    is_odd = kept % 2 == 1
    is_tie_or_over = rest >= half
    goes_up: dict[RoundMode, Truth] = {
        RoundMode.NONE: (rest > half) | (is_tie_or_over & is_odd),
        RoundMode.RINT: (rest > half) | (is_tie_or_over & is_odd),
        RoundMode.FLOOR: number.is_negative,
        RoundMode.CEIL: ~number.is_negative,
        RoundMode.ROUND: is_tie_or_over,
        RoundMode.TRUNC: False,
        RoundMode.ODD: ~is_odd,
    }
    return kept + ((rest != 0) & goes_up[mode]).astype(jnp.uint32)


def _in_units(number: _Number, exponent: jax.Array | int, mode: RoundMode) -> jax.Array:
    """The low 32 bits of the magnitude, as a multiple of `2**exponent`."""
    gained = jnp.maximum(number.exponent - exponent, 0).astype(jnp.uint32)
    return jnp.where(gained < 32, _rounded(number, exponent - number.exponent, mode) << gained, 0)


def _as_integer(number: _Number, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    info, magnitude = np.iinfo(dtype), _in_units(number, 0, mode)
    limit = jnp.where(number.is_negative, np.uint32(-info.min), np.uint32(info.max))
    is_clipped = number.is_infinite | (saturate & ((magnitude > limit) | (number.log2 >= 32)))
    magnitude = jnp.where(number.nan_payload != 0, 0, jnp.where(is_clipped, limit, magnitude))
    bits = jnp.where(number.is_negative, -magnitude, magnitude).astype(f"uint{info.bits}")
    return lax.bitcast_convert_type(bits, dtype)


def _as_float(number: _Number, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    info = ml_dtypes.finfo(dtype)
    infinity = np.uint32((2**info.nexp - 1) << info.nmant)
    binade = jnp.where(number.digits == 0, info.minexp, jnp.maximum(number.log2, info.minexp))
    # The leading digit lands in the exponent field, and so does a carry out of the rounding.
    bits = (binade - info.minexp).astype(jnp.uint32) << info.nmant
    bits += _in_units(number, binade - info.nmant, mode)

    stops_short: dict[RoundMode, Truth] = {
        RoundMode.FLOOR: ~number.is_negative,
        RoundMode.CEIL: number.is_negative,
        RoundMode.TRUNC: True,
        RoundMode.ODD: True,
    }
    is_finite = saturate | (stops_short.get(mode, False) & ~number.is_infinite)
    limit = jnp.where(is_finite, infinity - _ONE, infinity)
    bits = jnp.where(number.is_infinite, limit, jnp.minimum(bits, limit))
    is_nan, quiet = number.nan_payload != 0, np.uint32(2 ** (info.nmant - 1))
    bits = jnp.where(is_nan, infinity | quiet | number.nan_payload >> (32 - info.nmant), bits)
    bits |= number.is_negative.astype(jnp.uint32) << (info.bits - 1)
    return from_bits(jnp.where(is_nan & saturate, 0, bits).astype(f"uint{info.bits}"), dtype)
