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
from ascendjax.core.dtypes import bit_width, is_coded, is_float, type_name
from ascendjax.vector.coded_floats import to_hifloat8, values_by_code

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
    """For HiFloat8: as ROUND near 1, and elsewhere up or down by the last bits of the input."""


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


class _FloatFormat(NamedTuple):
    """The fields of a float type, which has a sign, an exponent and a mantissa."""

    exponent_bits: int
    mantissa_bits: int
    least_exponent: int
    """That of the smallest normal value."""
    has_infinity: bool
    """If so, the highest exponent marks infinity and the NaNs, as in IEEE's types."""
    has_nan: bool
    """With no infinity, only the highest code is a NaN."""

    @property
    def sign_shift(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def largest_finite(self) -> np.uint32:
        """The bits of the largest finite value."""
        special_codes = 2**self.mantissa_bits if self.has_infinity else int(self.has_nan)
        return np.uint32(2**self.sign_shift - 1 - special_codes)


def _float_format(dtype: np.dtype) -> _FloatFormat:
    if type_name(dtype) == "float4_e1m2":
        return _FloatFormat(1, 2, least_exponent=0, has_infinity=False, has_nan=False)
    info = ml_dtypes.finfo(dtype)
    # "fn" at the end of a type's name means that it has no infinity.
    has_infinity = not dtype.name.endswith("fn")
    return _FloatFormat(info.nexp, info.nmant, info.minexp, has_infinity, has_nan=info.bits > 4)


def converted(
    x: jax.Array, dtype: np.dtype, mode: RoundMode, saturate: bool, source: np.dtype | None = None
) -> jax.Array:
    """Convert `x` to another type of 4 to 32 bits. Give `source` if `x` may hold codes."""
    if source is not None and is_coded(source):
        by_code = values_by_code(source)
        x = jnp.asarray(by_code)[x & (len(by_code) - 1)]
    if type_name(dtype) == "hifloat8":
        bits = to_bits(converted(x, np.dtype(np.float32), RoundMode.RINT, saturate=False))
        threshold = _hybrid_threshold(x) if mode is RoundMode.HYBRID else None
        return to_hifloat8(bits, threshold, saturate)
    if is_float(dtype) or is_coded(dtype):
        return encoded_float(decoded(x), dtype, mode, saturate)
    # A wider integer has room for every value but a negative one, which always clips to 0.
    widens_an_integer = not is_float(x.dtype) and bit_width(dtype) > bit_width(x.dtype)
    return _encoded_integer(decoded(x), dtype, mode, saturate or widens_an_integer)


def _hybrid_threshold(x: jax.Array) -> jax.Array:
    """Read from each value's last bits how far toward the next one it must be, in 16384ths."""
    bits = to_bits(x).astype(np.uint32)
    if x.dtype == np.float32:
        return bits & 0x3FFF
    # One bit chooses between one quarter and three.
    return (2 * (bits & 1) + 1) * 2**12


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
    form = _float_format(x.dtype)
    bits = to_bits(x).astype(jnp.uint32)
    magnitude = bits % np.uint32(2**form.sign_shift)
    fraction = bits % 2**form.mantissa_bits
    exponent_field = magnitude >> form.mantissa_bits
    is_nonfinite = magnitude > form.largest_finite
    # A type's only NaN has no payload, and becomes a plain quiet one.
    payload = fraction << (32 - form.mantissa_bits) if form.has_infinity else np.uint32(2**31)
    lowest_place = form.least_exponent - form.mantissa_bits
    # A subnormal has no leading 1, and shares the exponent of the smallest normal value.
    return Number(
        is_negative=bits != magnitude,
        digits=jnp.where(exponent_field == 0, fraction, fraction + 2**form.mantissa_bits),
        exponent=jnp.maximum(exponent_field, 1).astype(jnp.int32) + (lowest_place - 1),
        is_infinite=is_nonfinite & (fraction == 0),
        nan_payload=jnp.where(is_nonfinite, payload, np.uint32(0)),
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
    info = ml_dtypes.iinfo(dtype)
    magnitude = _in_units(number, 0, mode)
    limit = jnp.where(number.is_negative, np.uint32(-info.min), np.uint32(info.max))
    overflows = (magnitude > limit) | (number.log2 >= 32)
    magnitude = jnp.where(number.is_infinite | (saturate & overflows), limit, magnitude)
    magnitude = jnp.where(number.nan_payload != 0, 0, magnitude)
    bits = jnp.where(number.is_negative, -magnitude, magnitude).astype(f"uint{info.bits}")
    return lax.bitcast_convert_type(bits, dtype)


def encoded_float(number: Number, dtype: np.dtype, mode: RoundMode, saturate: bool) -> jax.Array:
    """Round to a float type. With `saturate`, infinities give the finite limits and NaN gives 0.

    In a type with no infinity, overflow gives NaN. One with no NaN either always saturates.
    """
    form = _float_format(dtype)
    saturate = saturate or not form.has_nan
    least = form.least_exponent
    binade = jnp.where(number.digits == 0, least, jnp.maximum(number.log2, least))
    # The leading digit lands in the exponent field, and so does a carry out of the rounding.
    bits = (binade - least).astype(jnp.uint32) << form.mantissa_bits
    bits += _in_units(number, binade - form.mantissa_bits, mode)

    # These modes never round a finite value away from zero, and so never up to infinity.
    stops_short: dict[RoundMode, Truth] = {
        RoundMode.FLOOR: ~number.is_negative,
        RoundMode.CEIL: number.is_negative,
        RoundMode.TRUNC: True,
        RoundMode.ODD: True,
    }
    stays_finite = saturate | (stops_short.get(mode, False) & ~number.is_infinite)
    overflow = form.largest_finite + _ONE
    limit = jnp.where(stays_finite, form.largest_finite, overflow)
    bits = jnp.where(number.is_infinite, limit, jnp.minimum(bits, limit))

    is_nan = number.nan_payload != 0
    quiet_bit = np.uint32(2 ** (form.mantissa_bits - 1))
    nan_bits = overflow | quiet_bit | number.nan_payload >> (32 - form.mantissa_bits)
    bits = jnp.where(is_nan, nan_bits, bits)
    bits |= number.is_negative.astype(jnp.uint32) << form.sign_shift
    bits = jnp.where(is_nan & saturate, 0, bits)
    if is_coded(dtype):
        return bits.astype(np.uint8)
    if bit_width(dtype) < 8:
        return lax.bitcast_convert_type(bits.astype(jnp.uint4), dtype)
    return from_bits(bits.astype(f"uint{bit_width(dtype)}"), dtype)
