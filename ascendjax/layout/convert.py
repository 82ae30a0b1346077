"""Conversion between any two formats with the same logical axes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast

import jax

from ascendjax.core.args import Shape, as_enum, as_int, as_shape
from ascendjax.core.arith import AnyArray, ArrayKind, array_module
from ascendjax.core.bits import move_bits
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor, map_words
from ascendjax.layout.formats import LAYOUTS, DataFormat, Layout, default_c0, stored_shapes

FormatLike = DataFormat | str | int


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A checked conversion of one logical shape, under the given batch axes."""

    src: Layout
    dst: Layout
    batch: Shape
    shape: Shape
    c0: int

    @property
    def only_reorders(self) -> bool:
        sides = self.src, self.dst
        return all(side.padded_shape(self.shape, self.c0) == self.shape for side in sides)

    def __call__(self, x: ArrayKind) -> ArrayKind:
        return cast(ArrayKind, self._move(x))

    def _move(self, x: AnyArray) -> AnyArray:
        return self._store(self._load(x))

    def _load(self, x: AnyArray) -> AnyArray:
        sizes = self.src.part_sizes(self.shape, self.c0)
        x = x.reshape(*self.batch, *(sizes[part] for part in self.src.parts))
        x = self._reorder(x, self.src.parts, list(sizes))
        x = x.reshape(*self.batch, *self.src.padded_shape(self.shape, self.c0))
        return x[tuple(map(slice, (*self.batch, *self.shape)))]

    def _store(self, x: AnyArray) -> AnyArray:
        sizes = self.dst.part_sizes(self.shape, self.c0)
        padded = (*self.batch, *self.dst.padded_shape(self.shape, self.c0))
        widths = [(0, full - size) for full, size in zip(padded, x.shape, strict=True)]
        x = array_module(x).pad(x, widths)
        x = self._reorder(x.reshape(*self.batch, *sizes.values()), list(sizes), self.dst.parts)
        return x.reshape(*self.batch, *self.dst.stored_shape(self.shape, self.c0))

    def _reorder(self, x: AnyArray, old: list[str], new: list[str]) -> AnyArray:
        lead = len(self.batch)
        return x.transpose(*range(lead), *(lead + old.index(part) for part in new))


def convert_format(
    x: TensorLike,
    src_format: FormatLike,
    dst_format: FormatLike,
    *,
    shape: Sequence[int] | None = None,
    c0: int | None = None,
) -> jax.Array | Words64:
    """Store `x` in another format. Leading axes beyond the format's own are a batch.

    Any dtype works and every bit is kept, NaN payloads and -0 included. Pad lanes are zero in the
    result and ignored in `x`.

    Args:
        x: the tensor, as `src_format` stores it.
        src_format: a `DataFormat`, or its name.
        dst_format: another with the same logical axes.
        shape: the logical shape without batch axes: (rows, columns), (N, C, H, W) or
            (N, C, D, H, W), whatever the stored order. Needed to leave a blocked format.
        c0: lanes per block, on both sides; by default as many as fill 32 bytes.

    Returns:
        The tensor in `dst_format`: a `Words64` for NumPy 64-bit input, else a JAX array.

    >>> import numpy as np
    >>> convert_format(np.ones((1, 20, 2, 3, 5), "float16"), "NCDHW", "NDC1HWC0").shape
    (1, 2, 2, 3, 5, 16)
    """
    x = as_tensor(x, "convert_format: x")
    src = as_enum(DataFormat, src_format, "convert_format: src_format")
    dst = as_enum(DataFormat, dst_format, "convert_format: dst_format")
    require_same_axes("convert_format", src, dst)
    c0 = default_c0(x.dtype) if c0 is None else as_int(c0, "convert_format: c0", low=1)
    if shape is None:
        shape = logical_shape("convert_format", x.shape, src)
    else:
        shape = as_shape(shape, "convert_format: shape", LAYOUTS[src].axes)
    batch = batch_axes("convert_format", x.shape, src, shape, c0)
    return move(x, Conversion(LAYOUTS[src], LAYOUTS[dst], batch, shape, c0))


@functools.partial(jax.jit, static_argnums=1)
def move(x: Tensor, conversion: Conversion) -> Tensor:
    # A bare transpose changes no bit, and XLA has tuned kernels for it.
    return map_words(conversion, x) if conversion.only_reorders else move_bits(conversion, x)


def require_same_axes(api: str, src: DataFormat, dst: DataFormat) -> None:
    if LAYOUTS[src].logical != LAYOUTS[dst].logical:
        kin = [f.name for f in LAYOUTS if LAYOUTS[f].logical == LAYOUTS[src].logical and f != src]
        raise AscendError(
            f"{api}: {src.name} has the axes ({', '.join(LAYOUTS[src].axes)}) and {dst.name} has "
            f"({', '.join(LAYOUTS[dst].axes)}); {src.name} converts to {listed(kin, 'or')}."
        )


def logical_shape(api: str, array_shape: Shape, src: DataFormat) -> Shape:
    """Read the logical shape off an array in an unblocked format."""
    layout = LAYOUTS[src]
    if layout.is_blocked:
        raise AscendError(
            f"{api}: leaving {src.name} needs shape=({', '.join(layout.axes)}), because its "
            "padding hides the real sizes."
        )
    if len(array_shape) < len(layout.parts):
        raise AscendError(
            f"{api}: {src.name} needs at least {len(layout.parts)} axes, but the input has shape "
            f"{array_shape}."
        )
    sizes = dict(zip(layout.parts, array_shape[-len(layout.parts) :], strict=True))
    return tuple(sizes[axis] for axis in layout.axes)


def batch_axes(api: str, array_shape: Shape, src: DataFormat, shape: Shape, c0: int) -> Shape:
    """The axes in front of the stored shape, which the array must end with."""
    stored, *unbatched = stored_shapes(src, shape, c0)
    if array_shape[-len(stored) :] == stored:
        return array_shape[: -len(stored)]
    if array_shape in unbatched:
        return ()
    other_c0 = LAYOUTS[src].is_blocked and array_shape[-1:] != (c0,)
    raise AscendError(
        f"{api}: shape={shape} is stored in {src.name} as {stored}, but the input has shape "
        f"{array_shape}." + (f" Its last axis is not C0={c0}." if other_c0 else "")
    )
