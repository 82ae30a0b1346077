"""4-bit types in files. An array holds one value for each element, and a dump two in each byte."""

import numpy as np

from ascendjax.core.dtypes import bit_width


def dump_bytes(tensor: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """Return a tensor's bytes as a dump holds them, with no copy if they already lie so.

    Give `dtype` for the codes of a type that NumPy lacks. Of two 4-bit values, the first is in the
    low half of their byte.

    >>> import ml_dtypes
    >>> dump_bytes(np.array([1, -2], ml_dtypes.int4)).tobytes().hex()
    'e1'
    """
    data = np.ascontiguousarray(tensor).reshape(-1).view(np.uint8)
    if bit_width(tensor.dtype if dtype is None else dtype) != 4:
        return data
    pairs = np.pad(data & 0x0F, (0, data.size % 2))
    return pairs[0::2] | (pairs[1::2] << 4)


def unpacked(data: np.ndarray, count: int | None) -> np.ndarray:
    """Undo `dump_bytes` for 4-bit values: return `count` codes, or else all, in a byte each."""
    codes = np.stack([data & 0x0F, data >> 4], axis=-1).reshape(-1)
    return codes[:count]
