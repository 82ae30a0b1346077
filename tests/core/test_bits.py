"""`narrowed`, against a rounding in exact fractions that shares no code with it."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.bits import narrowed
from tests.support import BF16, assert_same_bits, refused

F16 = np.dtype("float16")
both_types = pytest.mark.parametrize("dtype", [BF16, F16], ids=str)


def rounded_once(value, dtype):
    """Round an int or a finite float to the nearest value of `dtype`, with ties to even."""
    info = ml_dtypes.finfo(dtype)
    magnitude = abs(Fraction(value))
    # The denominator is a power of two, so this is the exact floor of log2.
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    nearest = round(magnitude / step) * step
    if nearest >= 2 ** int(info.maxexp):
        nearest = math.inf
    return math.copysign(nearest, value)


def expected(values, dtype):
    # Every rounded value is one that the type holds, so `astype` has nothing left to round.
    return np.array([rounded_once(value, dtype) for value in values.tolist()]).astype(dtype)


def around_ties(dtype):
    """Return float64 values on and beside ties, from the smallest subnormal to the overflow."""
    infinity = int(np.array(np.inf, dtype).view("uint16"))
    # An odd step meets both odd and even neighbours, at every exponent.
    patterns = np.r_[0:8, 8:infinity:37, infinity - 2 : infinity].astype("uint16")
    below = patterns.view(dtype).astype("float64")
    above = (patterns + 1).view(dtype).astype("float64")
    above[np.isinf(above)] = 2.0 ** ml_dtypes.finfo(dtype).maxexp
    ties = (below + above) / 2
    near = [below, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    # These lie on either side of the point where the nearest float32 stops being the tie.
    for share in (2.0**-22, 2.0**-24, 2.0**-26):
        near += [ties * (1 - share), ties * (1 + share)]
    beyond_float32 = [1e-300, 2.0**-150, 3.5e38, 1e300]
    positive = np.concatenate([*near, beyond_float32])
    return np.concatenate([positive, -positive])


@both_types
@pytest.mark.filterwarnings("error")
def test_a_numpy_float64_is_rounded_once(dtype):
    values = around_ties(dtype)
    right = expected(values, dtype)
    assert_same_bits(narrowed(values, dtype), right)
    assert_same_bits(narrowed(values.astype(">f8"), dtype), right)
    with np.errstate(over="ignore"):
        assert (values.astype("float32").astype(dtype) != right).any()


@both_types
def test_a_jax_float64_is_rounded_once(dtype):
    values = around_ties(dtype)
    # XLA may flush float32's subnormals to zero.
    values = values[np.abs(values) >= 2.0**-126]
    with jax.enable_x64():
        result = jax.jit(narrowed, static_argnums=1)(values, dtype)
    assert_same_bits(result, expected(values, dtype))


@both_types
def test_infinities_and_nan_are_kept(dtype):
    result = narrowed(np.array([np.inf, -np.inf, np.nan]), dtype).astype("float64")
    np.testing.assert_array_equal(result, [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_is_rounded_once(source):
    info = np.iinfo(source)
    integers = [0, 1, info.min, info.max]
    for shift in range(info.bits - 9):
        for tie in (257 << shift, 259 << shift):
            integers += [tie - 1, tie, tie + 1, -tie - 1, -tie, -tie + 1]
    values = np.array([value for value in integers if info.min <= value <= info.max], source)
    assert_same_bits(narrowed(values, BF16), expected(values, BF16))


def select_scalar(scalar, dtype):
    """Return the value that Select gives to a lane that takes the scalar."""
    return aj.select(np.uint8([0]), np.zeros(1, dtype), scalar, soc="350")[0]


@pytest.mark.parametrize(
    ("scalar", "dtype", "right"),
    [
        (257 + 2**-30, BF16, 258),
        (259 - 2**-30, BF16, 258),
        (np.float64(-257 - 2**-30), BF16, -258),
        (2**30 + 2**22 + 1, BF16, 2**30 + 2**23),
        (2049 + 2**-30, F16, 2050),
        (65520 - 2**-30, F16, 65504),
    ],
)
def test_a_scalar_operand_is_rounded_once(scalar, dtype, right):
    assert float(select_scalar(scalar, dtype)) == right
    assert aj.compares(np.full(128, right, dtype), scalar, "EQ", soc="350").min() == 255


def test_a_scalar_is_refused_only_if_its_one_rounding_overflows():
    tie = 2.0**128 - 2.0**119
    assert select_scalar(math.nextafter(tie, 0), BF16) == ml_dtypes.finfo(BF16).max
    with refused("does not fit bfloat16"):
        select_scalar(tie, BF16)


def test_a_traced_float64_scalar_is_rounded_once_and_keeps_its_gradient():
    def selected(scalar):
        return select_scalar(scalar, BF16).astype(jnp.float32)

    with jax.enable_x64():
        value, gradient = jax.jit(jax.value_and_grad(selected))(257 + 2**-30)
    assert (float(value), float(gradient)) == (258, 1)
