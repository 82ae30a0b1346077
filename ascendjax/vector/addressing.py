"""Which elements a vector instruction touches: its repeats, lane mask and strides.

Strides come in the vendor's structs, and count blocks of 32 bytes.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, TypeAlias, TypeVar

import jax
import numpy as np

from ascendjax.core.args import as_int, as_ints
from ascendjax.core.dtypes import BLOCK_BYTES, bit_width
from ascendjax.core.errors import AscendError, listed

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
    per_block = 8 * BLOCK_BYTES // bit_width(dtype)
    block_in_repeat, lane_in_block = np.divmod(np.arange(lanes), per_block)
    repeat = np.arange(repeats)[:, None]
    block = repeat * repeat_stride + block_in_repeat * block_stride
    return block * per_block + lane_in_block


@dataclasses.dataclass(frozen=True)
class Params:
    """This base checks that each field of a struct fits its integer type on the device."""

    _UINT16_FIELDS: ClassVar[tuple[str, ...]] = ()
    """These fields are uint16, and the others are uint8."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            largest = 65535 if name in self._UINT16_FIELDS else 255
            number = as_int(value, f"{type(self).__name__}: {name}", low=0, high=largest)
            # The record is frozen, and so refuses plain assignment.
            object.__setattr__(self, name, number)


Kind = TypeVar("Kind", bound=Params)


def as_params(kind: type[Kind], params: object, what: str) -> Kind:
    """Return a struct of `kind` that is given as itself, or as the list of its values."""
    if isinstance(params, kind):
        return params
    names = [field.name for field in dataclasses.fields(kind)]
    if not isinstance(params, Params):
        values = as_ints(params, what)
        if len(values) == len(names):
            return kind(*values)
    raise AscendError(
        f"{what}={params} must be a {kind.__name__}, or its {len(names)} values: {listed(names)}."
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class BinaryRepeatParams(Params):
    """The strides of an instruction with two sources, in 32-byte blocks from start to start.

    An instruction works in repeats of eight blocks.

    Args:
        dstBlkStride, src0BlkStride, src1BlkStride: between the blocks of one repeat.
        dstRepStride, src0RepStride, src1RepStride: between repeats.
    """

    dstBlkStride: int = 1
    src0BlkStride: int = 1
    src1BlkStride: int = 1
    dstRepStride: int = 8
    src0RepStride: int = 8
    src1RepStride: int = 8


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class UnaryRepeatParams(Params):
    """The strides of an instruction with one source, in 32-byte blocks from start to start.

    Args:
        dstBlkStride, srcBlkStride: between the blocks of one repeat.
        dstRepStride, srcRepStride: between repeats.
    """

    _UINT16_FIELDS = ("dstBlkStride", "srcBlkStride")

    dstBlkStride: int = 1
    srcBlkStride: int = 1
    dstRepStride: int = 8
    srcRepStride: int = 8


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class GatherMaskParams(Params):
    """GatherMask's repeats. Strides count 32-byte blocks.

    Args:
        src0BlockStride: the stride between the source's blocks in one repeat.
        repeatTimes: the number of repeats.
        src0RepeatStride: the stride between the source's repeats.
        src1RepeatStride: the stride between the repeats of a user's pattern.
    """

    _UINT16_FIELDS = ("repeatTimes", "src0RepeatStride")

    src0BlockStride: int = 1
    repeatTimes: int = 0
    src0RepeatStride: int = 8
    src1RepeatStride: int = 8
