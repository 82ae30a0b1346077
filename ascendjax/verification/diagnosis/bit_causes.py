"""Causes that show in the bytes of a mask from Compare, or of a register from Pack.

Each function takes the errors and returns the causes that fit, which is mostly one or none.
"""

from collections.abc import Callable

import numpy as np

from ascendjax.core.boxes import whole_box
from ascendjax.layout.view import TensorView
from ascendjax.reg.register import REGISTER_BYTES
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.value_causes import never_written

_COMPARED_AT_ONCE = 2**20

_REPEAT_BYTES = (8, 16)
"""One repeat of Compare gives this many bytes of the mask, for 32-bit and for 16-bit lanes."""


def halves_swapped(errors: ErrorMap, golden: TensorView) -> list[Cause]:
    """Test whether the result is `golden` with the two halves of each register exchanged."""

    def swap(data: np.ndarray) -> np.ndarray:
        halves = data.reshape(-1, 2, REGISTER_BYTES // 2)
        return halves[:, ::-1].ravel()

    actual = _stored_bytes(errors.actual)
    if actual.size % REGISTER_BYTES or not _is_equal_after(swap, actual, _stored_bytes(golden)):
        return []
    text = "Each register's halves are swapped: LOWEST and HIGHEST are mixed up."
    return [Cause("halves_swapped", text)]


def bit_order(errors: ErrorMap, golden: TensorView) -> list[Cause]:
    """Test whether the result is `golden` with the bits of each byte reversed."""

    def reverse(data: np.ndarray) -> np.ndarray:
        return np.packbits(np.unpackbits(data, bitorder="big"), bitorder="little")

    if not _is_equal_after(reverse, _stored_bytes(errors.actual), _stored_bytes(golden)):
        return []
    text = "The bits of each byte are reversed; lane 0 is the least significant."
    return [Cause("bit_order", text)]


def eq_for_ordering(errors: ErrorMap, equal_bits: np.ndarray | None) -> list[Cause]:
    """Test whether the result is `equal_bits`, the mask for the same sources under EQ."""
    actual = _stored_bytes(errors.actual)
    if equal_bits is None or not _is_equal_after(np.asarray, actual, equal_bits.ravel()):
        return []
    if actual.any():
        text = "The result is that of EQ, which A2 and A3 compute for any int32 mode."
        return [Cause("eq_for_ordering", text)]
    # Zeros cannot tell these two causes apart, so both are given.
    text = "The result is all zero, which is also that of EQ on these sources."
    return [Cause("eq_for_ordering", text), *never_written(errors)]


def tail_repeat(errors: ErrorMap) -> list[Cause]:
    """Test whether all errors lie in the last repeat of each row, whose bytes are all the same."""
    if errors.count < FEWEST_ERRORS:
        return []
    all_rows = whole_box(errors.shape[:-1])
    length = errors.shape[-1]
    for size in _REPEAT_BYTES:
        if size >= length:
            break
        box = (*all_rows, slice(length - size, length))
        if errors.counts_in([box]) != [errors.count]:
            continue
        tail = errors.actual[box]
        if tail.min() == tail.max():
            text = f"The last repeat was dropped: its {size} bytes are all {tail.flat[0]}."
            return [Cause("tail_repeat", text)]
    return []


def _stored_bytes(view: TensorView) -> np.ndarray:
    return np.ascontiguousarray(view.stored).reshape(-1).view(np.uint8)


def _is_equal_after(
    change: Callable[[np.ndarray], np.ndarray], actual: np.ndarray, wanted: np.ndarray
) -> bool:
    """Tell whether `change` turns one array of bytes into another. It stops at a difference."""
    if actual.size != wanted.size:
        return False
    for start in range(0, actual.size, _COMPARED_AT_ONCE):
        piece = slice(start, start + _COMPARED_AT_ONCE)
        if not np.array_equal(change(actual[piece]), wanted[piece]):
            return False
    return True
