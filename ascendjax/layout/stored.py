"""How one tensor lies in memory, and the ways that it could be mistaken to."""

import dataclasses
import math

import jax
import numpy as np

from ascendjax.core.args import Shape, as_int
from ascendjax.core.arith import AnyArray, pad_last_axis
from ascendjax.core.bits import move_bits
from ascendjax.core.errors import AscendError
from ascendjax.core.words import TensorKind, map_words
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import (
    LAYOUTS,
    DataFormat,
    default_c0,
    formats_with_same_axes,
    stored_shapes,
)
from ascendjax.layout.transdata import add_plane_tails, drop_plane_tails, padded_buffer_shape


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """This describes how a tensor is stored. It holds none of the data."""

    data_format: DataFormat
    batch: Shape
    """These axes come before the format's own."""
    logical: Shape
    """This is the logical shape, without the batch axes."""
    dtype: np.dtype
    c0: int | None = None
    """A block has this many lanes. None means as many as fill 32 bytes."""
    pads_hw: bool = False
    """If this is True, NCDHW means TransData's buffer, in which H*W is padded."""
    groups: int = 1
    """A weight has this many groups."""

    @property
    def lanes(self) -> int:
        """Return C0, whether or not it was given."""
        return self.c0 or default_c0(self.dtype)

    @property
    def shapes(self) -> list[Shape]:
        """Return the array's shape, and then others that users give the same data."""
        shapes = stored_shapes(self.data_format, self.logical, self.lanes, self.groups)
        if self.has_tail:
            shapes.insert(0, padded_buffer_shape(self.logical))
        return [self.batch + shape for shape in shapes]

    @property
    def accepted_shapes(self) -> list[Shape]:
        """Return `shapes`, and those of a 2-D or 1-D tensor if this volume is one."""
        shapes = self.shapes
        if self.has_tail or self.data_format not in (DataFormat.NCDHW, DataFormat.NDC1HWC0):
            return shapes
        items, channels, depth, height, width = self.logical
        if depth == 1 and self.data_format is DataFormat.NDC1HWC0:
            shapes.append((*self.batch, items, *shapes[0][-4:]))
        elif depth == 1:
            shapes.append((*self.batch, items, channels, height, width))
            if height == 1:
                shapes.append((*self.batch, items, channels, width))
        return shapes

    @property
    def shape(self) -> Shape:
        """Return the array's shape, batch axes included."""
        return self.shapes[0]

    @property
    def has_tail(self) -> bool:
        """Return whether each H*W plane is followed by padding, up to a multiple of 32 bytes."""
        return self.pads_hw and self.data_format is DataFormat.NCDHW

    @property
    def _logical_format(self) -> DataFormat:
        """Return the format that stores the same axes in logical order: ND, NCHW or NCDHW."""
        return formats_with_same_axes(self.data_format)[0]

    def load(self, stored: TensorKind) -> TensorKind:
        """Return the logical tensor that a stored array holds. NumPy data stays on the host."""
        if self.has_tail:
            stored = map_words(
                lambda array: drop_plane_tails(array, self.batch, self.logical), stored
            )
        return self._convert(stored, self.data_format, self._logical_format)

    def store(self, logical: TensorKind) -> TensorKind:
        """Undo `load`. Pad lanes, and any H*W tail, are zero."""
        if self.has_tail:
            return map_words(
                lambda array: add_plane_tails(array, self.batch, self.logical), logical
            )
        return self._convert(logical, self._logical_format, self.data_format)

    def _convert(self, tensor: TensorKind, src: DataFormat, dst: DataFormat) -> TensorKind:
        """Convert between this format and the logical one, in either direction."""
        if src is dst:
            return map_words(lambda array: array.reshape(self.batch + self.logical), tensor)
        conversion = Conversion(
            src=LAYOUTS[src],
            dst=LAYOUTS[dst],
            batch=self.batch,
            shape=self.logical,
            c0=self.lanes,
            groups=self.groups,
        )

        def convert(array: AnyArray) -> AnyArray:
            if isinstance(array, np.ndarray):
                # Only XLA changes the bits of floats that it moves.
                return conversion(array)
            return move_bits(conversion, array)

        return map_words(convert, tensor)

    def describe_axes(self) -> str:
        """Name the size of every logical axis, as in "batch=[2] row=3 col=4"."""
        words = []
        if self.batch:
            words.append(f"batch={list(self.batch)}")
        for axis, size in zip(LAYOUTS[self.data_format].axes, self.logical, strict=True):
            words.append(f"{axis}={size}")
        return " ".join(words)

    def lookalikes(self) -> dict[str, "StoredTensor"]:
        """Return other ways to store the same tensor, each under the words for how it differs."""
        others = {}
        if self.data_format is DataFormat.NCDHW:
            cause = "H*W unpadded" if self.pads_hw else "H*W padded to 32 bytes, as by TransData"
            others[cause] = dataclasses.replace(self, pads_hw=not self.pads_hw)
        if LAYOUTS[self.data_format].is_blocked:
            if self.groups > 1:
                others["no groups"] = dataclasses.replace(self, groups=1)
            for c0 in (4, 8, 16, 32):
                others[f"C0={c0}"] = dataclasses.replace(self, c0=c0)
        for other in formats_with_same_axes(self.data_format):
            others[f"the format {other.name}"] = StoredTensor(
                data_format=other, batch=self.batch, logical=self.logical, dtype=self.dtype
            )
        return others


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
