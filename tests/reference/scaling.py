"""The two paths from int8 sums to floats, in NumPy's float32, one step at a time."""

import numpy as np


def cut_to_ten_bits(scale):
    mantissa, exponent = np.frexp(np.float32(scale).astype(float))
    return np.float32(np.ldexp(np.trunc(mantissa * 2**11), exponent - 11))


def _accumulated(sums):
    return np.clip(sums, -(2**31), 2**31 - 1).astype(np.float32)


def vector(sums, scale, bias, dtype):
    """`scale` and any `bias` broadcast against the whole numbers `sums`."""
    with np.errstate(all="ignore"):
        values = _accumulated(sums) * np.float32(scale)
        return (values if bias is None else values + bias.astype(np.float32)).astype(dtype)


def fixpipe(sums, scale, bias, dtype):
    with np.errstate(all="ignore"):
        total = sums if bias is None else sums + bias.astype(np.int64)
        return (_accumulated(total) * cut_to_ten_bits(scale)).astype(dtype)
