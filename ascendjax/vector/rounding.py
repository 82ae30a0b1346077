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


class Number(NamedTuple):
    """Values of plus or minus `digits * 2**exponent`, unless they are infinite or NaN."""

    is_negative: jax.Array
    digits: jax.Array
    exponent: jax.Array
    is_infinite: jax.Array
    nan_payload: jax.Array
    """A NaN's fraction, moved up to the top bit. It is zero for every other value."""

    @property
    def log2(self) -> jax.Array:
        """The logarithm of the magnitude, rounded down."""
        return 31 - lax.clz(self.digits).astype(jnp.int32) + self.exponent


def converted(x: jax.Array, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    """Convert `x` to another type of 8 to 32 bits."""
    if is_float(dtype):
        return encoded_float(decoded(x), dtype, mode, saturate)
    # A wider integer has room for every value but a negative one, which always clips to 0.
    widens_an_integer = x.dtype.kind in "iu" and dtype.itemsize > x.dtype.itemsize
    return _encoded_integer(decoded(x), dtype, mode, saturate or widens_an_integer)


def whole(x: jax.Array, mode: RoundMode, zero_keeps_sign: bool) -> jax.Array:
    """Round floats to whole numbers of their own type."""
    number = decoded(x)
    digits = _rounded_digits(number, -number.exponent, mode)
    rounded = number._replace(
        is_negative=number.is_negative & (zero_keeps_sign | (digits != 0)),
        digits=digits,
        exponent=jnp.maximum(number.exponent, 0),
    )
    return encoded_float(rounded, x.dtype, mode, saturate=False)


def decoded(x: jax.Array) -> Number:
    """Take floats or integers apart into sign, digits and exponent."""
    return _decoded_float(x) if is_float(x.dtype) else _decoded_integer(x)


def _decoded_integer(x: jax.Array) -> Number:
    bits = x.astype(jnp.uint32) if x.dtype.kind == "u" else to_bits(x.astype(jnp.int32))
    return Number(
        is_negative=x < 0,
        digits=jnp.where(x < 0, -bits, bits),
        exponent=jnp.zeros_like(bits, jnp.int32),
        is_infinite=jnp.zeros_like(bits, bool),
        nan_payload=jnp.zeros_like(bits),
    )


def _decoded_float(x: jax.Array) -> Number:
    info = ml_dtypes.finfo(x.dtype)
    bits = to_bits(x).astype(jnp.uint32)
    fraction = bits % 2**info.nmant
    exponent_field = (bits >> info.nmant) % 2**info.nexp
    is_nonfinite = exponent_field == 2**info.nexp - 1
    # A subnormal has no leading 1, and shares the exponent of the smallest normal value.
    return Number(
        is_negative=bits >> (info.bits - 1) == 1,
        digits=jnp.where(exponent_field == 0, fraction, fraction + 2**info.nmant),
        exponent=jnp.maximum(exponent_field, 1).astype(jnp.int32) + (info.minexp - 1 - info.nmant),
        is_infinite=is_nonfinite & (fraction == 0),
        nan_payload=jnp.where(is_nonfinite, fraction << (32 - info.nmant), 0),
    )


def _rounded_digits(number: Number, dropped: jax.Array, mode: RoundMode) -> jax.Array:
    """Round off so many low bits of the digits. Where `dropped` is negative, nothing changes."""
    # Only floats lose over 31 bits. They have at most 30 digits, which are then under a half.
    shift = jnp.clip(dropped, 0, 31).astype(jnp.uint32)
    kept = number.digits >> shift
    rest = number.digits - (kept << shift)
    half = (_ONE << shift) >> 1
    is_odd = kept % 2 == 1
    goes_up_to_even = (rest > half) | ((rest == half) & is_odd)
    goes_up: dict[RoundMode, Truth] = {
        RoundMode.NONE: goes_up_to_even,
        RoundMode.RINT: goes_up_to_even,
        RoundMode.FLOOR: number.is_negative,
        RoundMode.CEIL: ~number.is_negative,
        RoundMode.ROUND: rest >= half,
        RoundMode.TRUNC: False,
        RoundMode.ODD: ~is_odd,
    }
    is_inexact = rest != 0
    return kept + (is_inexact & goes_up[mode]).astype(jnp.uint32)


def _in_units(number: Number, exponent: jax.Array | int, mode: RoundMode) -> jax.Array:
    """Give the low 32 bits of the magnitude, rounded to a multiple of `2**exponent`."""
    digits = _rounded_digits(number, exponent - number.exponent, mode)
    gained = jnp.maximum(number.exponent - exponent, 0).astype(jnp.uint32)
    return jnp.where(gained < 32, digits << gained, 0)


def _encoded_integer(number: Number, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    """Round to an integer type. NaN gives 0, and an infinity always gives the limit."""
    info = np.iinfo(dtype)
    magnitude = _in_units(number, 0, mode)
    limit = jnp.where(number.is_negative, np.uint32(-info.min), np.uint32(info.max))
    overflows = (magnitude > limit) | (number.log2 >= 32)
    magnitude = jnp.where(number.is_infinite | (saturate & overflows), limit, magnitude)
    magnitude = jnp.where(number.nan_payload != 0, 0, magnitude)
    bits = jnp.where(number.is_negative, -magnitude, magnitude).astype(f"uint{info.bits}")
    return lax.bitcast_convert_type(bits, dtype)


def encoded_float(number: Number, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    """Round to a float type. With `saturate`, infinities give the finite limits and NaN gives 0."""
    info = ml_dtypes.finfo(dtype)
    infinity = np.uint32((2**info.nexp - 1) << info.nmant)
    binade = jnp.where(number.digits == 0, info.minexp, jnp.maximum(number.log2, info.minexp))
    # The leading digit lands in the exponent field, and so does a carry out of the rounding.
    bits = (binade - info.minexp).astype(jnp.uint32) << info.nmant
    bits += _in_units(number, binade - info.nmant, mode)

    # These modes never round a finite value away from zero, and so never up to infinity.
    stops_short: dict[RoundMode, Truth] = {
        RoundMode.FLOOR: ~number.is_negative,
        RoundMode.CEIL: number.is_negative,
        RoundMode.TRUNC: True,
        RoundMode.ODD: True,
    }
    stays_finite = saturate | (stops_short.get(mode, False) & ~number.is_infinite)
    limit = jnp.where(stays_finite, infinity - _ONE, infinity)
    bits = jnp.where(number.is_infinite, limit, jnp.minimum(bits, limit))

    is_nan = number.nan_payload != 0
    quiet_bit = np.uint32(2 ** (info.nmant - 1))
    nan_bits = infinity | quiet_bit | number.nan_payload >> (32 - info.nmant)
    bits = jnp.where(is_nan, nan_bits, bits)
    bits |= number.is_negative.astype(jnp.uint32) << (info.bits - 1)
    bits = jnp.where(is_nan & saturate, 0, bits)
    return from_bits(bits.astype(f"uint{info.bits}"), dtype)
