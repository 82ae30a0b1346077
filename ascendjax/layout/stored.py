"""How one tensor lies in memory, and the ways that it could be mistaken to."""

import dataclasses

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.bits import move_bits
from ascendjax.core.words import TensorKind, map_words
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat, default_c0, stored_shapes
from ascendjax.layout.transdata import padded_buffer_shape


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StoredTensor:
    data_format: DataFormat
    batch: Shape
    logical: Shape
    dtype: np.dtype
    c0: int | None = None
    pads_hw: bool = False
    """Whether NCDHW is TransData's buffer, with H*W padded."""
    groups: int = 1
    """Of a weight."""

    @property
    def lanes(self) -> int:
        """C0, whether or not it was given."""
        return self.c0 or default_c0(self.dtype)

    @property
    def shapes(self) -> list[Shape]:
        """The array's shape, then others that users give the same data."""
        shapes = stored_shapes(self.data_format, self.logical, self.lanes, self.groups)
        if self.has_tail:
            shapes.insert(0, padded_buffer_shape(self.logical))
        return [self.batch + shape for shape in shapes]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def has_tail(self) -> bool:
        return self.pads_hw and self.data_format is DataFormat.NCDHW

    @property
    def kin(self) -> list[DataFormat]:
        """The formats with the same logical axes; the first stores them in their own order."""
        return [f for f in LAYOUTS if LAYOUTS[f].logical == LAYOUTS[self.data_format].logical]

    def load(self, stored: TensorKind) -> TensorKind:
        """The logical tensor. NumPy data stays on the host."""
        if self.has_tail:
            stored = map_words(lambda part: part.reshape(self.shape)[..., : self._plane], stored)
        return self._convert(stored, self.data_format, self.kin[0])

    def store(self, logical: TensorKind) -> TensorKind:
        """The inverse of `load`. Pad lanes, and any H*W tail, are zero."""
        if self.has_tail:
            return map_words(self._with_tail, logical)
        return self._convert(logical, self.kin[0], self.data_format)

    @property
    def _plane(self) -> int:
        return self.logical[-2] * self.logical[-1]

    def _with_tail(self, logical: AnyArray) -> AnyArray:
        planes = logical.reshape(*self.shape[:-1], self._plane)
        widths = [(0, 0)] * (planes.ndim - 1) + [(0, self.shape[-1] - self._plane)]
        return array_module(planes).pad(planes, widths)

    def _convert(self, tensor: TensorKind, src: DataFormat, dst: DataFormat) -> TensorKind:
        if src is dst is self.kin[0]:
            return map_words(lambda part: part.reshape(self.batch + self.logical), tensor)
        move = Conversion(
            LAYOUTS[src], LAYOUTS[dst], self.batch, self.logical, self.lanes, self.groups
        )
        return map_words(
            lambda a: move(a) if isinstance(a, np.ndarray) else move_bits(move, a), tensor
        )

    def describe_axes(self) -> str:
        axes = zip(LAYOUTS[self.data_format].axes, self.logical, strict=True)
        batch = f"batch={list(self.batch)} " if self.batch else ""
        return batch + " ".join(f"{axis}={size}" for axis, size in axes)

    def lookalikes(self) -> dict[str, "StoredTensor"]:
        """Other ways to store the same tensor, each under the words for how it differs."""
        others = {}
        if self.data_format is DataFormat.NCDHW:
            cause = "H*W unpadded" if self.pads_hw else "H*W padded to 32 bytes, as by TransData"
            others[cause] = dataclasses.replace(self, pads_hw=not self.pads_hw)
        if LAYOUTS[self.data_format].is_blocked:
            if self.groups > 1:
                others["no groups"] = dataclasses.replace(self, groups=1)
            others |= {f"C0={c0}": dataclasses.replace(self, c0=c0) for c0 in (4, 8, 16, 32)}
        for other in self.kin:
            plain = StoredTensor(other, self.batch, self.logical, self.dtype)
            others[f"the format {other.name}"] = plain
        return others
