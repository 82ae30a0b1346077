"""A tensor file in a known data format: the shape to expect, and the shapes mistaken for it."""

import dataclasses

import numpy as np

from ascendjax.core.args import Shape, as_shape
from ascendjax.core.errors import AscendError
from ascendjax.io.tensor_file import TensorFile
from ascendjax.layout.convert import logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat, default_c0, stored_shapes
from ascendjax.layout.transdata import padded_buffer_shape


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    data_format: DataFormat
    batch: Shape
    logical: Shape
    dtype: np.dtype
    c0: int | None = None
    pads_hw: bool = False
    """Whether NCDHW is TransData's buffer, with H*W padded."""

    @property
    def shape(self) -> Shape:
        return self._shapes()[0]

    def read(self, file: TensorFile) -> np.ndarray:
        return file.read(self.dtype, *self._shapes(), lookalikes=self._lookalikes())

    def describe_axes(self) -> str:
        axes = zip(LAYOUTS[self.data_format].axes, self.logical, strict=True)
        batch = f"batch={list(self.batch)} " if self.batch else ""
        return batch + " ".join(f"{axis}={size}" for axis, size in axes)

    def _shapes(self) -> list[Shape]:
        shapes = stored_shapes(self.data_format, self.logical, self.c0 or default_c0(self.dtype))
        if self.pads_hw and self.data_format is DataFormat.NCDHW:
            shapes.insert(0, padded_buffer_shape(self.logical))
        return [self.batch + shape for shape in shapes]

    def _lookalikes(self) -> dict[str, Shape]:
        own, others = LAYOUTS[self.data_format], {}
        if self.data_format is DataFormat.NCDHW:
            cause = "H*W unpadded" if self.pads_hw else "H*W padded to 32 bytes, as by TransData"
            others[cause] = dataclasses.replace(self, pads_hw=not self.pads_hw)
        if own.is_blocked:
            others |= {f"C0={c0}": dataclasses.replace(self, c0=c0) for c0 in (8, 16, 32)}
        kin = [f for f, layout in LAYOUTS.items() if layout.logical == own.logical]
        blocked = [f for f in kin if LAYOUTS[f].is_blocked]
        for other in (kin[0], *blocked):
            others[f"the format {other.name}"] = StoredTensor(
                other, self.batch, self.logical, self.dtype
            )
        return {cause: tensor.shape for cause, tensor in others.items()}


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
