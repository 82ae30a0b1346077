"""Tensor files in a known data format: reading one, and converting it to another format."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ascendjax.core.args import Shape, as_shape
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor
from ascendjax.io.paths import require_not_an_input
from ascendjax.io.tensors.file import (
    TensorFile,
    agreed_dtype,
    open_tensor,
    write_tensor,
)
from ascendjax.io.tensors.size_limit import require_size
from ascendjax.layout.convert import (
    checked_groups,
    convert_format,
    logical_shape,
    require_same_axes,
)
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.transdata import trans_data
from ascendjax.layout.view import TensorView
from ascendjax.verification.measurement import count_nonzero


def read_stored_tensor(
    file: TensorFile, stored: StoredTensor, dtype: np.dtype | None = None
) -> np.ndarray:
    """Return a file's data as it lies, after checking that it is laid out as `stored` says.

    Give `dtype` for a file that has the same layout with wider elements.
    """
    if dtype is None:
        dtype = stored.dtype
    return file.read(dtype, *stored.accepted_shapes, lookalikes=lambda: _shapes_by_mistake(stored))


def _shapes_by_mistake(stored: StoredTensor) -> dict[str, Shape]:
    """Return the shape that the file would have after each common mistake, under its wording."""
    shapes = {}
    if stored.batch and LAYOUTS[stored.data_format].is_blocked:
        # A blocked shape has more axes than a logical one, so its first were taken for a batch.
        shapes["the stored shape given in place of the logical one"] = stored.batch + stored.logical
    for mistake, other in stored.lookalikes().items():
        shapes[mistake] = other.shape
    return shapes


def open_golden(file: TensorFile, stored: StoredTensor, dtype: np.dtype) -> TensorView:
    """Open a file of `dtype` that is to be compared with a tensor laid out as `stored`.

    It has that layout too, unless the layout is blocked and its header gives the logical shape.
    """
    logical = stored.batch + stored.logical
    has_logical_shape = file.shape == logical and logical not in stored.shapes
    if LAYOUTS[stored.data_format].is_blocked and has_logical_shape:
        return TensorView(file.read(dtype, logical))
    return TensorView(read_stored_tensor(file, stored, dtype), stored)


def split_batch(
    file: TensorFile, data_format: DataFormat, shape: Shape | None
) -> tuple[Shape, Shape]:
    """Return the batch axes and the logical shape, from the user's `shape` or else the header."""
    layout = LAYOUTS[data_format]
    rank = len(layout.axes)
    if shape is not None:
        axes = ["batch"] * (len(shape) - rank) + layout.axes
        shape = as_shape(shape, "--shape", axes)
        return shape[:-rank], shape[-rank:]
    if file.shape is None or layout.is_blocked:
        raise AscendError(
            f"{file.path} does not give the logical shape; add --shape {','.join(layout.axes)}."
        )
    return file.shape[:-rank], logical_shape(str(file.path), file.shape, data_format)


class ConvertedFile(NamedTuple):
    """This is what `convert_file` read and wrote."""

    storage: StoredTensor
    """How the source was laid out."""
    source: np.ndarray
    result: Tensor
    nonzero_padding_dropped: int
    """The number of the source's pad values that were not zero, which hints at a wrong shape."""


def convert_file(
    source: Path,
    target: Path,
    src_format: DataFormat,
    dst_format: DataFormat,
    *,
    shape: Shape | None = None,
    dtype: str | None = None,
    c0: int | None = None,
    pad_hw: bool = False,
    groups: int = 1,
    soc: SocLike = "A2",
) -> ConvertedFile:
    """Convert a tensor file from one data format to another.

    Args:
        source: the file to read.
        target: the file to write. It may be the source, if that holds nothing but the tensor.
        src_format, dst_format: their formats, which must have the same logical axes.
        shape: the batch axes and then the logical shape, if the source's header cannot give them.
        dtype: the type of the elements, if the source's header cannot give it.
        c0: the lanes in a block; by default, 32 bytes' worth.
        pad_hw: run TransData, whose NCDHW side pads H*W to 32 bytes.
        groups: the groups of a weight in FRACTAL_Z_3D.
        soc: the chip whose TransData runs.

    Returns:
        Both tensors, and how much of what was dropped as padding was not zero.
    """
    require_same_axes("convert", src_format, dst_format)
    chip = get_soc(soc)
    file = open_tensor(source)
    require_not_an_input("OUT", target, soc)
    if file.is_printed or not source.exists():
        # A log, or a file of named tensors, holds more than what would be written in its place.
        require_not_an_input("OUT", target, source)
    if pad_hw and c0 not in (None, 16):
        raise AscendError(f"--pad-hw runs TransData, whose C0 is 16, not {c0}; drop one option.")
    element_type = agreed_dtype(dtype, file)
    batch, logical = split_batch(file, src_format, shape)
    if pad_hw and groups > 1:
        raise AscendError("--pad-hw runs TransData, which knows no groups; drop one option.")

    storage = StoredTensor(
        src_format, batch, logical, element_type, c0=c0, pads_hw=pad_hw, groups=groups
    )
    checked_groups("convert", groups, (src_format, dst_format), logical, storage.lanes)
    result_storage = dataclasses.replace(storage, data_format=dst_format)
    require_size("the result", result_storage.shape, element_type)

    data = read_stored_tensor(file, storage)
    result: Tensor
    if pad_hw:
        result = trans_data(data, src_format, dst_format, logical, soc=chip)
    else:
        result = convert_format(
            data, src_format, dst_format, shape=logical, c0=storage.lanes, groups=groups
        )
    write_tensor(target, result, element_type)

    has_padding = data.size > math.prod(batch + logical)
    dropped = int(count_nonzero(data)) - int(count_nonzero(result)) if has_padding else 0
    return ConvertedFile(storage, data, result, nonzero_padding_dropped=dropped)
