"""A contraction's golden in JAX: its true sums, rounded once, with only 32-bit arithmetic.

A golden is compared bit for bit, so a small error is not good enough. This is long multiplication
in base 256. Each operand is cut into digits, whose products float32 adds without any error. The
digits of the sums come out from the lowest to the highest, with a carry, and are rounded at the
end. It takes one pass for each pair of digits that the data uses: some dozens on ordinary data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, arange32
from ascendjax.core.bits import narrowed
from ascendjax.cube.contraction import Contraction
from ascendjax.cube.reference.traced import as_result, nonfinite_sums, over_runs, zero_matrices
from ascendjax.vector.rounding import Number, RoundMode, decoded, encoded_float

_UNITS_PLACE = 19
"""An operand's digit at place p counts `256 ** (p - 19)`. Place 0 holds float32's lowest bit."""
_OPERAND_PLACES = 35
"""They reach up to 2**128."""
_SUM_PLACES = 2 * _OPERAND_PLACES + 4
"""A product has twice as many places, and four more hold the carries of a long sum."""
_EXACT_RUN = 256
"""So many products of two digits add up to less than 2**24, which float32 holds exactly."""


class _Carry(NamedTuple):
    """The integer `high * 2**16 + low`, where `low` is from 0 to 65535."""

    high: jax.Array
    low: jax.Array

    def plus(self, integers: jax.Array) -> "_Carry":
        low = self.low + integers
        return _Carry(self.high + (low >> 16), low & 0xFFFF)

    def without_last_digit(self) -> "_Carry":
        return _Carry(self.high >> 8, (self.high & 0xFF) << 8 | self.low >> 8)


def traced_golden(
    c: Contraction, a: AnyArray, b: AnyArray, start: AnyArray, dtype: np.dtype
) -> jax.Array:
    """Give the golden as `dtype`, for operands that the mode has rounded. `start` is the bias."""
    digits, is_negative = _digits_of_sums(c, jnp.asarray(a), jnp.asarray(b), jnp.asarray(start))
    if c.mode.adds_exactly:
        return as_result(c, _as_int32(digits, is_negative)).astype(dtype)
    number = _leading_bits(digits, is_negative)
    finite = as_result(c, encoded_float(number, dtype, RoundMode.RINT, saturate=False))
    # The digits leave out NaN and the infinities, which decide any sum that they are part of.
    nonfinite_bias = jnp.where(jnp.isfinite(start), 0, start)
    nonfinite = nonfinite_sums(c, a, b) + c.along_columns(nonfinite_bias)
    return jnp.where(nonfinite == 0, finite, narrowed(nonfinite, dtype))


def _digits_of_sums(
    c: Contraction, a: jax.Array, b: jax.Array, start: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Give the sums of the finite terms in two's complement, and which of them are negative.

    The digits are (place, group, N, M). The one at place p counts `256 ** (p - 2 * _UNITS_PLACE)`.
    """
    a_number = decoded(a)
    b_number = decoded(b)
    # Groups, or a part of N, may have dimensions of their own, which then share one bias.
    every_column = c.size(c.groups + c.n)
    bias = decoded(jnp.tile(start, every_column // start.size).reshape(-1, c.size(c.n), 1))
    a_first, a_last = _places_in_use(a_number)
    b_first, b_last = _places_in_use(b_number)
    run_length = min(_EXACT_RUN, c.size(c.k))

    def add_run(carry: _Carry, b_part: jax.Array, a_part: jax.Array) -> _Carry:
        return carry.plus(jnp.matmul(b_part, a_part, precision="highest").astype(np.int32))

    def one_place(carry: _Carry, place: jax.Array) -> tuple[_Carry, jax.Array]:
        def add_pair(a_place: jax.Array, carry: _Carry) -> _Carry:
            a_digits = jnp.float32(_digit(a_number, a_place))
            b_digits = jnp.float32(_digit(b_number, place - a_place))
            return over_runs(c, a_digits, b_digits, run_length, add_run, carry)

        # These are the places of `a` whose partner in `b`, at `place - a_place`, is in use too.
        first = jnp.maximum(a_first, place - b_last)
        last = jnp.minimum(a_last, place - b_first)
        carry = carry.plus(_digit(bias, place - _UNITS_PLACE))
        carry = lax.fori_loop(first, last + 1, add_pair, carry)
        return carry.without_last_digit(), (carry.low & 0xFF).astype(np.uint8)

    zeros = zero_matrices(c, (a, b, start), np.int32)
    carry, digits = lax.scan(one_place, _Carry(zeros, zeros), arange32(_SUM_PLACES))
    return digits, carry.high < 0


def _is_finite(number: Number) -> jax.Array:
    return ~number.is_infinite & (number.nan_payload == 0)


def _digit(number: Number, place: jax.Array) -> jax.Array:
    """Give one digit of each value, from -255 to 255 with the value's sign. It is 0 for a NaN."""
    shift = 8 * (place - _UNITS_PLACE) - number.exponent
    # XLA gives zero for a shift by 32 or more.
    distance = jnp.abs(shift).astype(np.uint32)
    shifted = jnp.where(shift >= 0, number.digits >> distance, number.digits << distance)
    digit = jnp.where(_is_finite(number), shifted & 0xFF, 0).astype(np.int32)
    return jnp.where(number.is_negative, -digit, digit)


def _places_in_use(number: Number) -> tuple[jax.Array, jax.Array]:
    """Give the first and the last place at which any value has a digit other than zero."""
    has_digits = _is_finite(number) & (number.digits != 0)
    # In two's complement, `x & -x` keeps only the lowest bit that is set.
    lowest_bit = number._replace(digits=number.digits & -number.digits)
    first = jnp.min(lowest_bit.log2 // 8 + _UNITS_PLACE, where=has_digits, initial=_OPERAND_PLACES)
    last = jnp.max(number.log2 // 8 + _UNITS_PLACE, where=has_digits, initial=0)
    return first, last


def _as_int32(digits: jax.Array, is_negative: jax.Array) -> jax.Array:
    """Read whole sums as int32, which saturates as the chip's accumulator does."""
    places = digits[2 * _UNITS_PLACE :].astype(np.int32)
    lowest_four = places[0] | places[1] << 8 | places[2] << 16 | places[3] << 24
    sign_digit = jnp.where(is_negative, 0xFF, 0)
    fits = (places[4:] == sign_digit[None]).all(axis=0) & ((lowest_four < 0) == is_negative)
    limits = np.iinfo(np.int32)
    return jnp.where(fits, lowest_four, jnp.where(is_negative, limits.min, limits.max))


def _leading_bits(digits: jax.Array, is_negative: jax.Array) -> Number:
    """Shorten each sum to 30 bits. The last is set if anything was cut, so it rounds alike."""
    places = arange32(_SUM_PLACES).reshape(-1, 1, 1, 1)
    lowest = jnp.min(jnp.where(digits != 0, places, _SUM_PLACES), axis=0)
    # Negating leaves the zeros at the low end, negates the next digit, and inverts the rest.
    negated = jnp.where(places > lowest[None], ~digits, -digits)
    magnitude = jnp.where(is_negative[None], negated, digits)
    highest = jnp.max(jnp.where(magnitude != 0, places, 0), axis=0)

    def digit_below_highest(distance: int) -> jax.Array:
        is_chosen = places == (highest - distance)[None]
        return jnp.max(jnp.where(is_chosen, magnitude, 0), axis=0).astype(np.uint32)

    first, second, third, fourth, fifth = map(digit_below_highest, range(5))
    top = first << 24 | second << 16 | third << 8 | fourth
    # The first digit may be as small as 1. Bits from the fifth then fill the word up.
    room = jnp.minimum(lax.clz(top), 8)
    word = top << room | fifth >> (8 - room)
    rest_of_fifth = (fifth << room) & 0xFF
    is_inexact = (word & 3 != 0) | (rest_of_fifth != 0) | (lowest < highest - 4)
    fourth_place = highest - 3 - 2 * _UNITS_PLACE
    return Number(
        is_negative=is_negative,
        digits=word >> 2 | is_inexact.astype(np.uint32),
        exponent=8 * fourth_place - room.astype(np.int32) + 2,
        is_infinite=jnp.zeros_like(is_negative),
        nan_payload=jnp.zeros_like(word),
    )
