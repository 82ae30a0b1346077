"""Elementwise differences in float32 that lose no subnormal, on NumPy and JAX arrays alike.

XLA's CPU backend treats subnormals as zero. So pairs of tiny values are scaled up through their
integer bits, and every absolute threshold is scaled with them.
"""

import dataclasses
from types import ModuleType

import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import float32_pattern
from ascendjax.core.dtypes import is_float
from ascendjax.core.words import Tensor, Words64

_SIGN, _INFINITY, _SMALLEST_NORMAL = np.uint32(2**31), 0x7F80_0000, 0x0080_0000
_TINY = (127 - 60) << 23
_LIFT = 2.0**64


def float32_bits(x: Tensor) -> AnyArray:
    """The bits of `x` as float32, which rounds only types that are wider."""
    if isinstance(x, Words64):
        return _float64_as_float32(x)
    return _float64_as_float32(Words64(x)) if x.dtype == np.float64 else float32_pattern(x)


def _float64_as_float32(x: Words64) -> AnyArray:
    """On the bits, since JAX has no float64 without x64. Ties round away from zero."""
    xp = array_module(x.low)
    exponent = (x.high >> 20 & 0x7FF).astype(np.int32) - (1023 - 127)
    digits = (x.high & 0xF_FFFF | 0x10_0000) << 4 | x.low >> 28
    shift = xp.clip(1 - exponent, 0, 31).astype(np.uint32)
    base = xp.clip(exponent - 1, 0, 255).astype(np.uint32) << 23
    finite = xp.minimum(base + ((digits >> shift) + 1 >> 1), _INFINITY)
    is_nan = (x.high & 0x7FFF_FFFF) + (x.low != 0).astype(np.uint32) > 0x7FF0_0000
    return xp.where(is_nan, _INFINITY + 1, finite) | x.high & _SIGN


@dataclasses.dataclass(frozen=True)
class Differences:
    """`actual`, `golden` and `error` are multiplied by `scale`, and zero where not `is_finite`."""

    actual: AnyArray
    golden: AnyArray
    error: AnyArray
    scale: AnyArray
    is_finite: AnyArray
    is_special_mismatch: AnyArray
    """A NaN or an infinity that the other side does not match."""
    dtype: np.dtype
    """Of the result."""

    @property
    def xp(self) -> ModuleType:
        return array_module(self.error)

    def exceeds(self, atol: float, rtol: float = 0.0) -> AnyArray:
        return self.error > atol * self.scale + rtol * absolute(self.golden)

    @property
    def golden_ulp(self) -> AnyArray:
        """One step of the result's type at the golden, multiplied by `scale`. 0 for integers."""
        binade = (self.golden.view(np.uint32) & _INFINITY).view(np.float32)
        return binade * (float(ml_dtypes.finfo(self.dtype).eps) if is_float(self.dtype) else 0)

    def beside(self, other: "Differences", is_excused: AnyArray | bool) -> "Differences":
        """Without the elements where a third result is not finite. Those pass if either matches."""
        is_finite = self.is_finite & other.is_finite
        actual, golden, error = (
            self.xp.where(is_finite, each, 0) for each in (self.actual, self.golden, self.error)
        )
        is_mismatch = self.is_special_mismatch & self.xp.logical_not(is_excused)
        return Differences(actual, golden, error, self.scale, is_finite, is_mismatch, self.dtype)

    def relative(self, epsilon: float) -> AnyArray:
        return self.xp.where(
            self.error > 0, self.error / (absolute(self.golden) + epsilon * self.scale), 0
        )

    @property
    def largest_bits(self) -> AnyArray:
        """The largest error, as the bits of a float32, so that a subnormal one survives."""
        xp = self.xp
        is_subnormal = (self.scale > 1) & (self.error < 2.0**-126 * _LIFT)
        units = (xp.where(is_subnormal, self.error, 0) * 2.0**85).astype(np.uint32)
        bits = xp.where(is_subnormal, units, (self.error / self.scale).view(np.uint32))
        return bits.max()

    def mean(self, values: AnyArray, among: AnyArray | bool = True) -> AnyArray:
        """Over the finite pairs; 0 if there are none."""
        xp, chosen = self.xp, self.is_finite & among
        count = xp.maximum(chosen.sum(dtype=np.float32), 1)
        return xp.where(chosen, values / count, 0).sum(dtype=np.float32)


def _first_overflow(dtype: np.dtype) -> int:
    """The bits of the least float32 that rounds to infinity: half a step past the largest value."""
    if not is_float(dtype) or dtype.itemsize >= 4:
        return _INFINITY
    limits = ml_dtypes.finfo(dtype)
    return int(np.float32(limits.max).view(np.uint32)) + (1 << 22 - limits.nmant)


def differences_between(actual: Tensor, golden: Tensor) -> Differences:
    a, g = float32_bits(actual), float32_bits(golden)
    xp = array_module(a, g)
    a_size, g_size = a & ~_SIGN, g & ~_SIGN
    is_finite = (a_size < _INFINITY) & (g_size < _INFINITY)
    # A wider golden may hold a finite value that rightly overflows in the actual's type.
    overflows = (g_size >= _first_overflow(actual.dtype)) & (g_size <= _INFINITY)
    same_infinity = (a_size == _INFINITY) & overflows & (a >> 31 == g >> 31)
    both_nan = (a_size > _INFINITY) & (g_size > _INFINITY)
    is_tiny = xp.maximum(a_size, g_size) < _TINY
    scale = xp.where(is_tiny, np.float32(_LIFT), np.float32(1))

    def lifted(bits: AnyArray, size: AnyArray) -> AnyArray:
        subnormal = size.astype(np.float32) * (2.0**-149 * _LIFT)
        value = xp.where(
            is_tiny & (size < _SMALLEST_NORMAL), subnormal, size.view(np.float32) * scale
        )
        return xp.where(is_finite, xp.where(bits >= _SIGN, -value, value), 0)

    a, g = lifted(a, a_size), lifted(g, g_size)
    is_mismatch = ~(is_finite | same_infinity | both_nan)
    return Differences(a, g, absolute(a - g), scale, is_finite, is_mismatch, actual.dtype)
