"""Which elements a vector instruction touches: repeats, strides and the lane mask."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ascendjax.core.args import as_int, as_ints
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.core.errors import AscendError

BLOCKS_PER_REPEAT = 8
REPEAT_BYTES = BLOCKS_PER_REPEAT * BLOCK_BYTES
MAX_REPEATS = 255

Mask: TypeAlias = int | Sequence[int] | np.ndarray


def lanes_per_repeat(dtype: np.dtype) -> int:
    return REPEAT_BYTES // dtype.itemsize


def enabled_lanes(api: str, mask: Mask | None, dtype: np.dtype) -> np.ndarray:
    """The lanes of one repeat that a contiguous or a bitwise mask turns on."""
    lanes = lanes_per_repeat(dtype)
    if mask is None:
        return np.ones(lanes, bool)
    if not isinstance(mask, Sequence) and np.ndim(mask) == 0:
        return np.arange(lanes) < min(as_int(mask, f"{api}: mask", low=0), lanes)
    words = as_ints(mask, f"{api}: mask")
    if len(words) not in (2, 4) or not all(0 <= word < 2**64 for word in words):
        raise AscendError(f"{api}: a bitwise mask is two or four uint64 words, not {list(words)}.")
    bits = np.unpackbits(np.array(words, "<u8").view(np.uint8), bitorder="little").astype(bool)
    if bits[lanes:].any():
        stray = lanes + int(bits[lanes:].argmax())
        raise AscendError(
            f"{api}: mask turns on lane {stray}, but a repeat has {lanes} {dtype} lanes; "
            f"mask[{stray // 64}] must be 0 (mask[0] is the low word)."
        )
    return np.pad(bits, (0, max(lanes - bits.size, 0)))[:lanes]


def strided_elements(
    dtype: np.dtype, lanes: int, repeats: int, block_stride: int, repeat_stride: int
) -> np.ndarray:
    """The element behind every lane of every repeat, as a (repeats, lanes) array."""
    per_block = BLOCK_BYTES // dtype.itemsize
    block, within = np.divmod(np.arange(lanes), per_block)
    blocks = np.arange(repeats)[:, None] * repeat_stride + block * block_stride
    return blocks * per_block + within
