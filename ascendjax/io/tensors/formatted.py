"""A tensor file in a known data format: the shape to expect, and the shapes mistaken for it."""

import numpy as np

from ascendjax.core.args import Shape, as_shape
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.file import TensorFile
from ascendjax.layout.convert import logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView


def read_stored_tensor(
    file: TensorFile, stored: StoredTensor, dtype: np.dtype | None = None
) -> np.ndarray:
    """`dtype` is for a file that has the same layout with wider elements."""
    return file.read(
        stored.dtype if dtype is None else dtype,
        *stored.shapes,
        lookalikes=lambda: _shapes_mistaken_for(stored),
    )


def _shapes_mistaken_for(stored: StoredTensor) -> dict[str, Shape]:
    shapes = {cause: other.shape for cause, other in stored.lookalikes().items()}
    if stored.batch and LAYOUTS[stored.data_format].is_blocked:
        given = stored.batch + stored.logical
        return {"the stored shape given in place of the logical one": given} | shapes
    return shapes


def view_peer(file: TensorFile, stored: StoredTensor, dtype: np.dtype) -> TensorView:
    """A golden for a stored tensor. If that is blocked, a `.npy` may be in logical order."""
    logical = stored.batch + stored.logical
    if LAYOUTS[stored.data_format].is_blocked and file.shape == logical not in stored.shapes:
        return TensorView(file.read(dtype, logical))
    return TensorView(read_stored_tensor(file, stored, dtype), stored)


def split_batch(
    file: TensorFile, data_format: DataFormat, shape: Shape | None
) -> tuple[Shape, Shape]:
    """The batch axes and the logical shape, from the user's `shape` or else the file's header."""
    layout = LAYOUTS[data_format]
    rank = len(layout.axes)
    if shape is None:
        if file.shape is None or layout.is_blocked:
            raise AscendError(
                f"{file.path} does not give the logical shape; add --shape {','.join(layout.axes)}."
            )
        return file.shape[:-rank], logical_shape(str(file.path), file.shape, data_format)
    shape = as_shape(shape, "--shape", ["batch"] * (len(shape) - rank) + layout.axes)
    return shape[:-rank], shape[-rank:]
