"""Elementwise differences in float32 that lose no subnormal, on NumPy and JAX arrays alike.

XLA's CPU backend treats subnormals as zero. So pairs of tiny values are scaled up by way of their
integer bits, and every absolute threshold is scaled with them.
"""

import dataclasses
from types import ModuleType

import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import float32_pattern
from ascendjax.core.dtypes import is_float
from ascendjax.core.float32 import INFINITY_BITS, SIGN_BIT, SMALLEST_NORMAL, SMALLEST_NORMAL_BITS
from ascendjax.core.words import Tensor, Words64

_TINY_BITS = (127 - 60) << 23
"""The bits of 2**-60. A pair below that is multiplied by `_LIFT`."""
_LIFT = 2.0**64
_LIFTED_SUBNORMAL_STEP = 2.0**-149 * _LIFT


@dataclasses.dataclass(frozen=True)
class Differences:
    """A result beside its golden.

    `actual`, `golden` and `error` are multiplied by `scale`, and are zero unless `is_finite`.
    """

    actual: AnyArray
    golden: AnyArray
    error: AnyArray
    """The absolute difference."""
    scale: AnyArray
    is_finite: AnyArray
    """Whether both values of a pair are."""
    is_special_mismatch: AnyArray
    """Whether one is a NaN or an infinity that the other does not match."""
    dtype: np.dtype
    """The result's type."""

    @property
    def xp(self) -> ModuleType:
        return array_module(self.error)

    @property
    def true_error(self) -> AnyArray:
        """The error without the scale. XLA may flush a subnormal one."""
        return self.error / self.scale

    def exceeds(self, atol: float, rtol: float = 0.0) -> AnyArray:
        """Tell where the error is above `atol + rtol * |golden|`."""
        return self.error > atol * self.scale + rtol * absolute(self.golden)

    def relative(self, epsilon: float) -> AnyArray:
        """Give `error / (|golden| + epsilon)`, which is 0 where there is no error."""
        relative = self.error / (absolute(self.golden) + epsilon * self.scale)
        return self.xp.where(self.error > 0, relative, 0)

    @property
    def golden_ulp(self) -> AnyArray:
        """One step of the result's type at the golden, times `scale`. It is 0 for integers."""
        # Keeping only the exponent's bits rounds the size down to a power of two.
        power_of_two = (self.golden.view(np.uint32) & INFINITY_BITS).view(np.float32)
        epsilon = float(ml_dtypes.finfo(self.dtype).eps) if is_float(self.dtype) else 0
        return power_of_two * epsilon

    @property
    def largest_error_bits(self) -> AnyArray:
        """The largest error, as the bits of a float32, so that a subnormal one survives."""
        xp = self.xp
        is_subnormal = (self.scale > 1) & (self.error < SMALLEST_NORMAL * _LIFT)
        # The bits of a subnormal count its steps.
        steps = xp.where(is_subnormal, self.error, 0) * (1 / _LIFTED_SUBNORMAL_STEP)
        bits = xp.where(is_subnormal, steps.astype(np.uint32), self.true_error.view(np.uint32))
        return bits.max()

    def mean(self, values: AnyArray, among: AnyArray | bool = True) -> AnyArray:
        """Average values over the finite pairs. The mean of none is 0."""
        chosen = self.is_finite & among
        count = self.xp.maximum(chosen.sum(dtype=np.float32), 1)
        # Dividing first keeps the sum from overflowing.
        return self.xp.where(chosen, values / count, 0).sum(dtype=np.float32)

    def where_also_finite(self, other: "Differences", is_excused: AnyArray | bool) -> "Differences":
        """Leave out the pairs at which `other` is not finite, and excuse some mismatches."""
        is_finite = self.is_finite & other.is_finite
        return dataclasses.replace(
            self,
            actual=self.xp.where(is_finite, self.actual, 0),
            golden=self.xp.where(is_finite, self.golden, 0),
            error=self.xp.where(is_finite, self.error, 0),
            is_finite=is_finite,
            is_special_mismatch=self.is_special_mismatch & self.xp.logical_not(is_excused),
        )


def differences_between(actual: Tensor, golden: Tensor) -> Differences:
    """Compare two tensors of one shape. The golden may be of a wider type."""
    actual_bits = float32_bits(actual)
    golden_bits = float32_bits(golden)
    xp = array_module(actual_bits, golden_bits)
    actual_size = actual_bits & ~SIGN_BIT
    golden_size = golden_bits & ~SIGN_BIT

    is_finite = (actual_size < INFINITY_BITS) & (golden_size < INFINITY_BITS)
    are_both_nan = (actual_size > INFINITY_BITS) & (golden_size > INFINITY_BITS)
    # A wider golden may hold a finite value that rightly overflows in the result's type.
    overflows = (golden_size >= _first_overflow(actual.dtype)) & (golden_size <= INFINITY_BITS)
    has_same_sign = actual_bits >> 31 == golden_bits >> 31
    is_same_infinity = (actual_size == INFINITY_BITS) & overflows & has_same_sign

    is_tiny = xp.maximum(actual_size, golden_size) < _TINY_BITS
    scale = xp.where(is_tiny, np.float32(_LIFT), np.float32(1))

    def scaled(bits: AnyArray, size: AnyArray) -> AnyArray:
        is_lifted_subnormal = is_tiny & (size < SMALLEST_NORMAL_BITS)
        from_steps = size.astype(np.float32) * _LIFTED_SUBNORMAL_STEP
        magnitude = xp.where(is_lifted_subnormal, from_steps, size.view(np.float32) * scale)
        signed = xp.where(bits >= SIGN_BIT, -magnitude, magnitude)
        return xp.where(is_finite, signed, 0)

    scaled_actual = scaled(actual_bits, actual_size)
    scaled_golden = scaled(golden_bits, golden_size)
    return Differences(
        actual=scaled_actual,
        golden=scaled_golden,
        error=absolute(scaled_actual - scaled_golden),
        scale=scale,
        is_finite=is_finite,
        is_special_mismatch=~(is_finite | is_same_infinity | are_both_nan),
        dtype=actual.dtype,
    )


def float32_bits(x: Tensor) -> AnyArray:
    """Give the bits of `x` as float32. Only wider types are rounded."""
    if isinstance(x, Words64):
        return _float64_as_float32(x)
    if x.dtype == np.float64:
        return _float64_as_float32(Words64(x))
    return float32_pattern(x)


def _float64_as_float32(x: Words64) -> AnyArray:
    """Round on the bits, since JAX has no float64 unless x64 is on. Ties go away from zero."""
    xp = array_module(x.low)
    exponent = (x.high >> 20 & 0x7FF).astype(np.int32) - (1023 - 127)
    # These are the leading 1, float32's 23 bits of fraction, and one more to round by.
    digits = (x.high & 0xF_FFFF | 0x10_0000) << 4 | x.low >> 28
    subnormal_shift = xp.clip(1 - exponent, 0, 31).astype(np.uint32)
    rounded = ((digits >> subnormal_shift) + 1) >> 1
    # The leading 1 lands in the exponent field, which therefore starts one lower.
    exponent_field = xp.clip(exponent - 1, 0, 255).astype(np.uint32) << 23
    magnitude = xp.minimum(exponent_field + rounded, INFINITY_BITS)
    # Any bit in the low word lifts an infinity's high word to that of a NaN.
    high_size = (x.high & 0x7FFF_FFFF) + (x.low != 0).astype(np.uint32)
    is_nan = high_size > 0x7FF0_0000
    return xp.where(is_nan, INFINITY_BITS + 1, magnitude) | (x.high & SIGN_BIT)


def _first_overflow(dtype: np.dtype) -> int:
    """Give the bits of the least float32 that rounds to infinity in a type."""
    if not is_float(dtype) or dtype.itemsize >= 4:
        return INFINITY_BITS
    limits = ml_dtypes.finfo(dtype)
    half_a_step = 1 << (22 - limits.nmant)
    return int(np.float32(limits.max).view(np.uint32)) + half_a_step
