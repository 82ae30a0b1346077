"""Conversion between any two formats with the same logical axes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
from jax import lax

from ascendjax.core.args import Shape, as_enum, as_int, as_shape
from ascendjax.core.arith import AnyArray, ArrayKind, array_module
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor, map_words
from ascendjax.layout.formats import LAYOUTS, DataFormat, Layout, default_c0, stored_shapes
from ascendjax.layout.groups import MAX_GROUPS, GroupedWeight

FormatLike = DataFormat | str | int


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A checked conversion of one logical shape, under the given batch axes."""

    src: Layout
    dst: Layout
    batch: Shape
    shape: Shape
    c0: int
    groups: int = 1
    """Of a weight. Only FRACTAL_Z_3D depends on them."""

    @property
    def only_reorders(self) -> bool:
        is_padded = (
            side.padded_shape(self.shape, self.c0) != self.shape for side in (self.src, self.dst)
        )
        return self.groups == 1 and not any(is_padded)

    @property
    def gathers_lanes(self) -> bool:
        """Whether each block of channels is put together from as many planes."""
        return self.src.parts[-1] == "W" and self.dst.parts[-2:] == ["W", "C0"] and not self.c0 % 2

    def __call__(self, x: ArrayKind) -> ArrayKind:
        return cast(ArrayKind, self._move(x))

    def _move(self, x: AnyArray) -> AnyArray:
        grouped, cases = GroupedWeight(self.shape, self.groups, self.c0), math.prod(self.batch)
        if self._merges_groups(self.src):
            x = grouped.gather(self._load(x, grouped.dense_shape).reshape(cases, -1))
            x = x.reshape(*self.batch, *self.shape)
        else:
            x = self._load(x, self.shape)
        if self._merges_groups(self.dst):
            x = grouped.spread(x.reshape(cases, -1)).reshape(*self.batch, *grouped.dense_shape)
        return self._store(x, x.shape[len(self.batch) :])

    def _merges_groups(self, layout: Layout) -> bool:
        return self.groups > 1 and layout == LAYOUTS[DataFormat.FRACTAL_Z_3D]

    def _load(self, x: AnyArray, shape: Shape) -> AnyArray:
        sizes = self.src.part_sizes(shape, self.c0)
        x = x.reshape(*self.batch, *(sizes[part] for part in self.src.parts))
        x = self._reorder(x, self.src.parts, list(sizes))
        x = x.reshape(*self.batch, *self.src.padded_shape(shape, self.c0))
        return x[tuple(map(slice, (*self.batch, *shape)))]

    def _store(self, x: AnyArray, shape: Shape) -> AnyArray:
        sizes = self.dst.part_sizes(shape, self.c0)
        padded = (*self.batch, *self.dst.padded_shape(shape, self.c0))
        widths = [(0, full - size) for full, size in zip(padded, x.shape, strict=True)]
        x = array_module(x).pad(x, widths)
        x = self._reorder(x.reshape(*self.batch, *sizes.values()), list(sizes), self.dst.parts)
        return x.reshape(*self.batch, *self.dst.stored_shape(shape, self.c0))

    def _reorder(self, x: AnyArray, old: list[str], new: list[str]) -> AnyArray:
        lead = len(self.batch)
        order = (*range(lead), *(lead + old.index(part) for part in new))
        is_gathering = self.gathers_lanes and new == self.dst.parts and x.size > 0
        if is_gathering and isinstance(x, jax.Array) and x.dtype == np.uint16:
            in_pairs = functools.partial(_transposed_in_pairs, order=order)
            return lax.platform_dependent(x, cpu=in_pairs, default=lambda x: x.transpose(order))
        return x.transpose(order)


def convert_format(
    x: TensorLike,
    src_format: FormatLike,
    dst_format: FormatLike,
    *,
    shape: Sequence[int] | None = None,
    c0: int | None = None,
    groups: int = 1,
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
        groups: of a convolution, whose weight (Cout, Cin / groups, KD, KH, KW) enters or leaves
            FRACTAL_Z_3D. That then holds the merged groups one after another, along its first axis.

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
    groups = checked_groups("convert_format", groups, (src, dst), shape, c0)
    batch = batch_axes("convert_format", x.shape, src, shape, c0, groups)
    return move(x, Conversion(LAYOUTS[src], LAYOUTS[dst], batch, shape, c0, groups))


def checked_groups(
    api: str, groups: int, formats: Sequence[DataFormat], shape: Shape, c0: int
) -> int:
    if (groups := as_int(groups, f"{api}: groups", 1, MAX_GROUPS)) == 1:
        return groups
    if DataFormat.FRACTAL_Z_3D not in formats:
        raise AscendError(f"{api}: groups={groups} is only for a weight in FRACTAL_Z_3D; drop it.")
    if shape[0] % groups:
        raise AscendError(f"{api}: groups={groups} must divide the {shape[0]} output channels.")
    if c0.bit_count() != 1:
        raise AscendError(f"{api}: with groups, c0={c0} must be a power of two.")
    return groups


def move(x: Tensor, conversion: Conversion) -> jax.Array:
    """Or a `Words64`, if `x` is one."""
    return cast(jax.Array, _move(conversion, x))


@jit_borrowing
def _move(conversion: Conversion, x: Tensor) -> Tensor:
    # A bare transpose changes no bit, and XLA has tuned kernels for it.
    is_bare = conversion.only_reorders and not (conversion.gathers_lanes and x.dtype.itemsize == 2)
    return map_words(conversion, x) if is_bare else move_bits(conversion, x)


def _transposed_in_pairs(x: jax.Array, order: tuple[int, ...]) -> jax.Array:
    """For uint16. A CPU moves two neighbours of the result as one word in half the time."""
    lanes = order[-1]
    pairs = x.reshape(*x.shape[:lanes], -1, 2, *x.shape[lanes + 1 :]).astype(np.uint32)
    even, odd = (lax.index_in_dim(pairs, index, lanes + 1, keepdims=False) for index in (0, 1))
    words = (even | odd << 16).transpose(order)
    return lax.bitcast_convert_type(words, np.uint16).reshape(*words.shape[:-1], -1)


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


def batch_axes(
    api: str, array_shape: Shape, src: DataFormat, shape: Shape, c0: int, groups: int = 1
) -> Shape:
    """The axes in front of the stored shape, which the array must end with."""
    stored, *unbatched = stored_shapes(src, shape, c0, groups)
    if array_shape[-len(stored) :] == stored:
        return array_shape[: -len(stored)]
    if array_shape in unbatched:
        return ()
    other_c0 = LAYOUTS[src].is_blocked and array_shape[-1:] != (c0,)
    raise AscendError(
        f"{api}: shape={shape} is stored in {src.name} as {stored}, but the input has shape "
        f"{array_shape}." + (f" Its last axis is not C0={c0}." if other_c0 else "")
    )
