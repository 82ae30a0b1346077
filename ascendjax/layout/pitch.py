"""Rows that lie further apart than they are long, as the vector unit's 32-byte blocks make them."""

import math

from ascendjax.core.args import Shape, as_int
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.errors import AscendError
from ascendjax.core.words import TensorKind, map_words


def without_row_gaps(stored: TensorKind, shape: Shape, row_pitch: int, what: str) -> TensorKind:
    """The tensor of that shape. The pitch is in bytes, and the last row may lack its gap."""
    item, rows, length = stored.dtype.itemsize, math.prod(shape[:-1]), math.prod(shape[-1:])
    pitch, spare = divmod(as_int(row_pitch, "row_pitch", low=1), item)
    if spare or pitch < length:
        raise AscendError(
            f"row_pitch={row_pitch} must be a multiple of {item} bytes, and at least a row's "
            f"{length * item}. The rows are the last axis of {shape}."
        )
    size = math.prod(stored.shape)
    if size not in (rows * pitch, (rows - 1) * pitch + length):
        raise AscendError(
            f"{what} has {size * item} bytes, but {rows} rows at a pitch of {row_pitch} take "
            f"{rows * row_pitch}."
        )

    def cut(part: AnyArray) -> AnyArray:
        if size < rows * pitch:
            part = array_module(part).pad(part.reshape(-1), (0, pitch - length))
        return part.reshape(*shape[:-1], pitch)[..., :length].reshape(shape)

    return map_words(cut, stored)
