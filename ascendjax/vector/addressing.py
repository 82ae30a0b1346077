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
"""A mask is a number of lanes, or two or four uint64 words with one bit for each lane."""


def lanes_per_repeat(dtype: np.dtype) -> int:
    return REPEAT_BYTES // dtype.itemsize


def enabled_lanes(api: str, mask: Mask | None, dtype: np.dtype) -> np.ndarray:
    """Return a boolean for each lane of one repeat, which says whether the mask turns it on."""
    lanes = lanes_per_repeat(dtype)
    if mask is None:
        return np.ones(lanes, bool)
    is_a_number = not isinstance(mask, Sequence) and np.ndim(mask) == 0
    if is_a_number:
        count = as_int(mask, f"{api}: mask", low=0)
        return np.arange(lanes) < min(count, lanes)

    words = as_ints(mask, f"{api}: mask")
    if len(words) not in (2, 4) or not all(0 <= word < 2**64 for word in words):
        raise AscendError(f"{api}: a bitwise mask is two or four uint64 words, not {list(words)}.")
    # Four words have a bit for every lane of any type.
    all_words = np.zeros(4, "<u8")
    all_words[: len(words)] = np.array(words, np.uint64)
    bits = np.unpackbits(all_words.view(np.uint8), bitorder="little").astype(bool)
    if bits[lanes:].any():
        stray = lanes + int(bits[lanes:].argmax())
        raise AscendError(
            f"{api}: mask turns on lane {stray}, but a repeat has {lanes} {dtype} lanes; "
            f"mask[{stray // 64}] must be 0 (mask[0] is the low word)."
        )
    return bits[:lanes]


def strided_elements(
    dtype: np.dtype, *, lanes: int, repeats: int, block_stride: int, repeat_stride: int
) -> np.ndarray:
    """Return the index of the element behind every lane, as a (repeats, lanes) array.

    Both strides count 32-byte blocks.
    """
    per_block = BLOCK_BYTES // dtype.itemsize
    block_in_repeat, lane_in_block = np.divmod(np.arange(lanes), per_block)
    repeat = np.arange(repeats)[:, None]
    block = repeat * repeat_stride + block_in_repeat * block_stride
    return block * per_block + lane_in_block
