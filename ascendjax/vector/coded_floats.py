"""The floats that NumPy and JAX lack, by the value of each code: HiFloat8, and float4_e1m2.

HiFloat8 spends more bits on the exponent as that grows, and fewer on the mantissa. A prefix says
how many of each follow. So its codes are not in the order of their values, and a table is the
plainest way to convert it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.dtypes import type_name
from ascendjax.core.float32 import INFINITY_BITS, SIGN_BIT

_SIGN = 0x80
_NAN = 0x80
_INFINITY = 0x6F
_LARGEST = 0x6E
_INFINITY_AS_A_NEIGHBOUR = 49152.0
"""In rounding, infinity counts as the value that its code would otherwise have."""


class _Prefix(NamedTuple):
    """A range of HiFloat8's codes. After the prefix come the exponent's sign, and both fields."""

    first_code: int
    least_exponent: int
    exponent_bits: int
    mantissa_bits: int


_PREFIXES = (
    _Prefix(0x60, least_exponent=8, exponent_bits=3, mantissa_bits=1),
    _Prefix(0x40, least_exponent=4, exponent_bits=2, mantissa_bits=2),
    _Prefix(0x20, least_exponent=2, exponent_bits=1, mantissa_bits=3),
    _Prefix(0x10, least_exponent=1, exponent_bits=0, mantissa_bits=3),
    _Prefix(0x08, least_exponent=0, exponent_bits=0, mantissa_bits=3),
)


def _magnitude(code: int) -> float:
    """Return the value of a HiFloat8 code without its sign, as if none were infinite."""
    for prefix in _PREFIXES:
        if code >= prefix.first_code:
            rest, mantissa = divmod(code - prefix.first_code, 2**prefix.mantissa_bits)
            is_negative, extra = divmod(rest, 2**prefix.exponent_bits)
            exponent = (prefix.least_exponent + extra) * (-1 if is_negative else 1)
            return 2.0**exponent * (1 + mantissa / 2**prefix.mantissa_bits)
    # The smallest values are bare powers of two.
    return 2.0 ** (code - 23) if code else 0.0


_MAGNITUDES = np.array([_magnitude(code) for code in range(_SIGN)], np.float32)
_CODES_IN_ORDER = np.argsort(_MAGNITUDES).astype(np.uint8)
_IN_ORDER = _MAGNITUDES[_CODES_IN_ORDER]


@functools.cache
def _values_by_code(name: str) -> np.ndarray:
    if name == "float4_e1m2":
        quarters = np.arange(8, dtype=np.float32) / 4
        return np.concatenate([quarters, -quarters])
    values = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
    values[[_INFINITY, _SIGN | _INFINITY, _NAN]] = np.inf, -np.inf, np.nan
    return values


def values_by_code(dtype: np.dtype) -> np.ndarray:
    """Return the float32 value of each code of a coded type."""
    return _values_by_code(type_name(dtype))


def nearest_codes(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the code of a finite value that is nearest to each, for drawing a table's inputs."""
    by_code = values_by_code(dtype)
    finite_codes = np.flatnonzero(np.isfinite(by_code))
    codes = finite_codes[np.argsort(by_code[finite_codes], kind="stable")]
    midpoints = (by_code[codes[:-1]] + by_code[codes[1:]]) / 2
    nearest = codes[np.searchsorted(midpoints, values)]
    for code in np.flatnonzero(~np.isfinite(by_code)):
        is_this = np.isnan(values) if np.isnan(by_code[code]) else values == by_code[code]
        nearest = np.where(is_this, code, nearest)
    return nearest.astype(np.uint8)


def to_hifloat8(bits: jax.Array, threshold: jax.Array | None, saturate: bool) -> jax.Array:
    """Round the bits of float32 values to HiFloat8's codes.

    With no `threshold`, this takes the nearest value, with ties away from zero. HYBRID gives one
    for each value, in 16384ths. Outside [1/8, 16), it goes up once it is that far to the next.
    """
    # The bits of floats order as their magnitudes do, and are not flushed to zero.
    size = bits & ~SIGN_BIT
    midpoints = (_IN_ORDER[:-1] + _IN_ORDER[1:]) / 2
    place = _count_up_to(midpoints, size)

    if threshold is not None:
        below = jnp.minimum(_count_up_to(_IN_ORDER[1:], size), len(_IN_ORDER) - 2)
        # Neighbours are a power of two apart, so nothing here is rounded.
        per_step = jnp.asarray(2**14 / np.diff(_IN_ORDER))[below]
        progress = jnp.floor((size.view(np.float32) - jnp.asarray(_IN_ORDER)[below]) * per_step)
        is_small = _is_within(size, 2.0**-23, 1 / 8)
        is_large = _is_within(size, 16, _INFINITY_AS_A_NEIGHBOUR)
        goes_up = (progress >= threshold.astype(np.float32)).astype(below.dtype)
        place = jnp.where(is_small | is_large, below + goes_up, place)

    codes = jnp.asarray(_CODES_IN_ORDER)[place]
    if saturate:
        codes = jnp.where(codes == _INFINITY, np.uint8(_LARGEST), codes)
    # There is only one zero.
    codes = jnp.where((bits >= SIGN_BIT) & (codes != 0), codes | _SIGN, codes)
    return jnp.where(size > INFINITY_BITS, np.uint8(0 if saturate else _NAN), codes)


def _count_up_to(edges: np.ndarray, size: jax.Array) -> jax.Array:
    """Count the float32 edges, which are sorted, that are at most the value with these bits."""
    counts = jnp.searchsorted(edges.view(np.uint32), size, side="right", method="scan_unrolled")
    return counts.astype(np.int32)


def _is_within(size: jax.Array, low: float, high: float) -> jax.Array:
    """Tell whether the float32 with these bits is at least `low`, and below `high`."""
    low_bits, high_bits = np.array([low, high], np.float32).view(np.uint32)
    return (size >= low_bits) & (size < high_bits)
