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
from ascendjax.core.words import Tensor, TensorLike, Words64, as_lent_tensor, map_words
from ascendjax.layout.formats import (
    LAYOUTS,
    DataFormat,
    Layout,
    default_c0,
    formats_with_same_axes,
    stored_shapes,
)
from ascendjax.layout.groups import MAX_GROUPS, GroupedWeight

FormatLike = DataFormat | str | int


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
    x = as_lent_tensor(x, "convert_format: x")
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
    conversion = Conversion(
        src=LAYOUTS[src], dst=LAYOUTS[dst], batch=batch, shape=shape, c0=c0, groups=groups
    )
    return move(x, conversion)


def move(x: Tensor, conversion: Conversion) -> jax.Array:
    """Run a conversion, compiled and keeping every bit. A `Words64` gives a `Words64`."""
    return cast(jax.Array, _execute(conversion, x))


@jit_borrowing
def _execute(conversion: Conversion, x: Tensor) -> Tensor:
    # Pairs are moved as integers, which `move_bits` provides.
    moves_pairs = conversion.can_move_pairs and x.dtype.itemsize == 2
    if conversion.only_reorders and not moves_pairs:
        # A bare transpose changes no bit, and XLA has tuned kernels for it.
        return map_words(conversion, x)
    return move_bits(conversion, x)


@dataclasses.dataclass(frozen=True)
class Conversion:
    """This is a checked conversion. Calling it converts a NumPy or a JAX array."""

    src: Layout
    dst: Layout
    batch: Shape
    """These axes come before the format's own."""
    shape: Shape
    """This is the logical shape, without the batch axes."""
    c0: int
    groups: int = 1
    """A weight has this many groups. Only FRACTAL_Z_3D depends on them."""

    @property
    def only_reorders(self) -> bool:
        """Return whether the conversion neither adds nor drops any zeros."""
        src_is_padded = self.src.padded_shape(self.shape, self.c0) != self.shape
        dst_is_padded = self.dst.padded_shape(self.shape, self.c0) != self.shape
        return self.groups == 1 and not src_is_padded and not dst_is_padded

    @property
    def can_move_pairs(self) -> bool:
        """Return whether planes are interleaved into blocks that have an even number of lanes."""
        interleaves_planes = self.src.parts[-1] == "W" and self.dst.parts[-2:] == ["W", "C0"]
        return interleaves_planes and self.c0 % 2 == 0

    def __call__(self, x: ArrayKind) -> ArrayKind:
        return cast(ArrayKind, self._convert(x))

    def _convert(self, x: AnyArray) -> AnyArray:
        """Go from the source's layout to logical order, and from there to the destination's."""
        weight = GroupedWeight(self.shape, self.groups, self.c0)
        cases = math.prod(self.batch)

        if self._merges_groups(self.src):
            dense = self._load(x, weight.dense_shape)
            weights = weight.gather(dense.reshape(cases, -1))
            logical = weights.reshape(*self.batch, *self.shape)
        else:
            logical = self._load(x, self.shape)

        if self._merges_groups(self.dst):
            dense = weight.spread(logical.reshape(cases, -1))
            dense = dense.reshape(*self.batch, *weight.dense_shape)
            return self._store(dense, weight.dense_shape)
        return self._store(logical, self.shape)

    def _merges_groups(self, layout: Layout) -> bool:
        return self.groups > 1 and layout == LAYOUTS[DataFormat.FRACTAL_Z_3D]

    def _load(self, x: AnyArray, shape: Shape) -> AnyArray:
        """Read a tensor of a logical shape out of the source's layout, dropping its pad lanes."""
        sizes = self.src.part_sizes(shape, self.c0)
        stored_sizes = [sizes[part] for part in self.src.parts]
        x = x.reshape(*self.batch, *stored_sizes)
        x = self._transpose(x, old_parts=self.src.parts, new_parts=list(sizes))
        x = x.reshape(*self.batch, *self.src.padded_shape(shape, self.c0))
        return x[tuple(slice(size) for size in self.batch + shape)]

    def _store(self, x: AnyArray, shape: Shape) -> AnyArray:
        """Put a tensor of a logical shape into the destination's layout, with zero pad lanes."""
        padded_shape = self.batch + self.dst.padded_shape(shape, self.c0)
        widths = [(0, padded - size) for padded, size in zip(padded_shape, x.shape, strict=True)]
        x = array_module(x).pad(x, widths)
        sizes = self.dst.part_sizes(shape, self.c0)
        x = x.reshape(*self.batch, *sizes.values())
        x = self._transpose(x, old_parts=list(sizes), new_parts=self.dst.parts)
        return x.reshape(*self.batch, *self.dst.stored_shape(shape, self.c0))

    def _transpose(self, x: AnyArray, old_parts: list[str], new_parts: list[str]) -> AnyArray:
        """Reorder the axes that follow the batch axes, which the lists name before and after."""
        batch_rank = len(self.batch)
        part_order = [batch_rank + old_parts.index(part) for part in new_parts]
        order = (*range(batch_rank), *part_order)

        makes_blocks = self.can_move_pairs and new_parts == self.dst.parts
        is_jax_uint16 = isinstance(x, jax.Array) and x.dtype == np.uint16
        if makes_blocks and is_jax_uint16 and x.size > 0:
            in_pairs = functools.partial(_transpose_in_pairs, order=order)
            return lax.platform_dependent(x, cpu=in_pairs, default=lambda x: x.transpose(order))
        return x.transpose(order)


def _transpose_in_pairs(x: jax.Array, order: tuple[int, ...]) -> jax.Array:
    """Transpose uint16 data, moving each two neighbours of the result as one 32-bit word.

    On a CPU that takes half the time.
    """
    lane_axis = order[-1]
    outer_shape = x.shape[:lane_axis]
    inner_shape = x.shape[lane_axis + 1 :]
    pairs = x.reshape(*outer_shape, -1, 2, *inner_shape).astype(np.uint32)
    even = lax.index_in_dim(pairs, 0, axis=lane_axis + 1, keepdims=False)
    odd = lax.index_in_dim(pairs, 1, axis=lane_axis + 1, keepdims=False)
    words = (even | (odd << 16)).transpose(order)
    return lax.bitcast_convert_type(words, np.uint16).reshape(*words.shape[:-1], -1)


def require_same_axes(api: str, src: DataFormat, dst: DataFormat) -> None:
    """Refuse two formats whose logical axes differ, naming those that `src` converts to."""
    if LAYOUTS[src].logical != LAYOUTS[dst].logical:
        others = [other.name for other in formats_with_same_axes(src) if other != src]
        raise AscendError(
            f"{api}: {src.name} has the axes ({', '.join(LAYOUTS[src].axes)}) and {dst.name} has "
            f"({', '.join(LAYOUTS[dst].axes)}); {src.name} converts to {listed(others, 'or')}."
        )


def checked_groups(
    api: str, groups: int, formats: Sequence[DataFormat], shape: Shape, c0: int
) -> int:
    """Return `groups` as an int, if a weight of this logical shape can have so many."""
    groups = as_int(groups, f"{api}: groups", low=1, high=MAX_GROUPS)
    if groups == 1:
        return groups
    if DataFormat.FRACTAL_Z_3D not in formats:
        raise AscendError(f"{api}: groups={groups} is only for a weight in FRACTAL_Z_3D; drop it.")
    if shape[0] % groups:
        raise AscendError(f"{api}: groups={groups} must divide the {shape[0]} output channels.")
    if c0.bit_count() != 1:
        raise AscendError(f"{api}: with groups, c0={c0} must be a power of two.")
    return groups


def logical_shape(api: str, array_shape: Shape, src: DataFormat) -> Shape:
    """Read the logical shape off an array in an unblocked format."""
    layout = LAYOUTS[src]
    if layout.is_blocked:
        raise AscendError(
            f"{api}: leaving {src.name} needs shape=({', '.join(layout.axes)}), because its "
            "padding hides the real sizes."
        )
    rank = len(layout.parts)
    if len(array_shape) < rank:
        raise AscendError(
            f"{api}: {src.name} needs at least {rank} axes, but the input has shape {array_shape}."
        )
    sizes = dict(zip(layout.parts, array_shape[-rank:], strict=True))
    return tuple(sizes[axis] for axis in layout.axes)


def batch_axes(
    api: str, array_shape: Shape, src: DataFormat, shape: Shape, c0: int, groups: int = 1
) -> Shape:
    """Return the sizes in front of the stored shape. Refuse an array that does not end with it."""
    stored, *unbatched_shapes = stored_shapes(src, shape, c0, groups)
    if array_shape[-len(stored) :] == stored:
        return array_shape[: -len(stored)]
    if array_shape in unbatched_shapes:
        return ()
    message = (
        f"{api}: shape={shape} is stored in {src.name} as {stored}, but the input has shape "
        f"{array_shape}."
    )
    if LAYOUTS[src].is_blocked and array_shape[-1:] != (c0,):
        message += f" Its last axis is not C0={c0}."
    raise AscendError(message)
