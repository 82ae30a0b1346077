"""Rows that lie further apart than they are long, as the vector unit's 32-byte blocks make them."""

import math

from ascendjax.core.args import Shape, as_int
from ascendjax.core.arith import AnyArray, pad_last_axis
from ascendjax.core.errors import AscendError
from ascendjax.core.words import TensorKind, map_words


def without_row_gaps(stored: TensorKind, shape: Shape, row_pitch: int, what: str) -> TensorKind:
    """Return the tensor of `shape`, whose rows start every `row_pitch` bytes in `stored`.

    The last row may lack its gap. `what` names `stored` in an error.
    """
    item_bytes = stored.dtype.itemsize
    rows = math.prod(shape[:-1])
    row_length = shape[-1] if shape else 1
    pitch, spare_bytes = divmod(as_int(row_pitch, "row_pitch", low=1), item_bytes)
    if spare_bytes or pitch < row_length:
        raise AscendError(
            f"row_pitch={row_pitch} must be a multiple of {item_bytes} bytes, and at least a row's "
            f"{row_length * item_bytes}. The rows are the last axis of {shape}."
        )
    size = math.prod(stored.shape)
    full_size = rows * pitch
    size_without_last_gap = full_size - pitch + row_length
    if size not in (full_size, size_without_last_gap):
        raise AscendError(
            f"{what} has {size * item_bytes} bytes, but {rows} rows at a pitch of {row_pitch} take "
            f"{rows * row_pitch}."
        )

    def drop_gaps(array: AnyArray) -> AnyArray:
        if size < full_size:
            array = pad_last_axis(array.reshape(-1), full_size)
        spaced_rows = array.reshape(*shape[:-1], pitch)
        return spaced_rows[..., :row_length].reshape(shape)

    return map_words(drop_gaps, stored)
