"""A stored tensor, read and written by logical position, a piece at a time."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray
from ascendjax.core.boxes import Box, box_shape, boxes
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.groups import GroupedWeight
from ascendjax.layout.stored import StoredTensor


class _Unfolded(NamedTuple):
    """A view of a stored array in logical order, with each blocked axis as two: block and lane."""

    parts: np.ndarray
    lanes: list[int]
    """For each logical axis, the lanes in one block, or 0 if the axis is not blocked."""
    memory_order: list[int]
    """The logical axes, from the slowest in memory to the fastest."""
    grouped: GroupedWeight | None = None
    """For a weight with merged groups, `parts` holds its dense form, which this leads into."""


class _Run(NamedTuple):
    """A part of a logical range that is one rectangle in memory."""

    in_parts: tuple[slice, ...]
    in_piece: slice


@jax.tree_util.register_pytree_node_class
class TensorView:
    """An array with the format in which it is stored. Without a format, it is in logical order.

    Nothing is copied until a piece is asked for, so the array may be a mapped file. A view may also
    hold a JAX array, to pass through `jit`. Only `whole` reads such a one.
    """

    def __init__(self, stored: AnyArray, storage: StoredTensor | None = None) -> None:
        self.stored = cast(np.ndarray, stored)
        self.storage = storage

    @classmethod
    def zeros(cls, shape: Shape, dtype: np.dtype, storage: StoredTensor | None) -> "TensorView":
        """Make a tensor of zeros. `shape` is used only if there is no storage."""
        return cls(np.zeros(shape if storage is None else storage.shape, dtype), storage)

    def tree_flatten(self) -> tuple[tuple[np.ndarray], StoredTensor | None]:
        return (self.stored,), self.storage

    @classmethod
    def tree_unflatten(
        cls, storage: StoredTensor | None, leaves: tuple[np.ndarray]
    ) -> "TensorView":
        return cls(leaves[0], storage)

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    @functools.cached_property
    def shape(self) -> Shape:
        """The logical shape."""
        if self.storage is None:
            return self.stored.shape
        return self.storage.batch + self.storage.logical

    @property
    def size(self) -> int:
        """The number of logical elements, which leaves out pad lanes."""
        return math.prod(self.shape)

    def whole(self) -> AnyArray:
        """Give all of the tensor, in logical order."""
        return self.stored if self.storage is None else self.storage.load(self.stored)

    def case(self, index: int) -> "TensorView":
        """Give one item along the first batch axis."""
        storage = self.storage
        if storage is not None:
            storage = dataclasses.replace(storage, batch=storage.batch[1:])
        return TensorView(self.stored[index, ...], storage)

    def boxes(self, most: int) -> Iterator[Box]:
        """Cut the tensor into pieces of up to `most` elements, each close together in memory."""
        return boxes(self.shape, most, self._unfolded.memory_order)

    def __getitem__(self, box: Box) -> np.ndarray:
        parts, lanes, _, grouped = self._unfolded
        if not any(lanes):
            # An empty index would turn an array of no axes into a scalar.
            return parts[box] if box else parts
        if grouped is not None:
            return self.at(np.ogrid[box])
        piece = np.empty(box_shape(box), self.dtype)
        for in_memory, in_piece in self._rectangles(box, piece):
            in_piece[...] = in_memory
        return piece

    def __setitem__(self, box: Box, piece: np.ndarray) -> None:
        parts, lanes, _, grouped = self._unfolded
        if not any(lanes):
            parts[box] = piece
        elif grouped is not None:
            parts[self._index_of_parts(np.ogrid[box])] = piece
        else:
            for in_memory, in_piece in self._rectangles(box, piece):
                in_memory[...] = in_piece

    def at(self, index: Iterable[np.ndarray]) -> np.ndarray:
        """Give the elements at an array of indices for each axis. The arrays broadcast together."""
        return self._unfolded.parts[self._index_of_parts(index)]

    def take(self, points: np.ndarray) -> np.ndarray:
        """Give the element at each row of logical indices."""
        return np.broadcast_to(self.at(points.T), len(points))

    def put(self, points: np.ndarray, values: np.ndarray) -> None:
        """Set the element at each row of logical indices."""
        self._unfolded.parts[self._index_of_parts(points.T)] = values

    @functools.cached_property
    def _unfolded(self) -> _Unfolded:
        if self.storage is None:
            axes = self.stored.ndim
            return _Unfolded(self.stored, [0] * axes, list(range(axes)))
        return _unfold(self.stored, self.storage)

    def _index_of_parts(self, index: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Turn an index for each logical axis into one for each axis of the unfolded array."""
        index = tuple(index)
        grouped = self._unfolded.grouped
        if grouped is not None:
            index = index[:-5] + grouped.dense_index(index[-5:])
        of_parts: list[np.ndarray] = []
        for positions, lanes in zip(index, self._unfolded.lanes, strict=True):
            of_parts += np.divmod(positions, lanes) if lanes else [positions]
        return tuple(of_parts)

    def _rectangles(self, box: Box, piece: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Give pairs of views, into memory and into a piece, that cover the same elements."""
        for runs in itertools.product(*map(_runs, box, self._unfolded.lanes)):
            in_memory = self._unfolded.parts[tuple(part for run in runs for part in run.in_parts)]
            in_piece = piece[tuple(run.in_piece for run in runs)]
            yield in_memory, in_piece.reshape(in_memory.shape)


def _unfold(stored: np.ndarray, storage: StoredTensor) -> _Unfolded:
    layout = LAYOUTS[storage.data_format]
    batch_axes = list(range(len(storage.batch)))
    grouped = None
    if storage.groups > 1 and storage.data_format is DataFormat.FRACTAL_Z_3D:
        grouped = GroupedWeight(storage.logical, storage.groups, storage.lanes)
    sizes = layout.part_sizes(grouped.dense_shape if grouped else storage.logical, storage.lanes)

    if storage.has_tail:
        plane = math.prod(storage.logical[-2:])
        stored = stored.reshape(storage.shape)[..., :plane]
    in_stored_order = stored.reshape(*storage.batch, *(sizes[part] for part in layout.parts))
    logical_order = [len(batch_axes) + layout.parts.index(part) for part in sizes]
    parts = in_stored_order.transpose(batch_axes + logical_order)
    lanes = [0] * len(batch_axes) + [sizes.get(f"{axis}0", 0) for axis in layout.axes]

    # A blocked axis counts where its lanes are. If it were cut early, each piece would touch every
    # block for only a few lanes.
    last_place = {part.rstrip("01"): place for place, part in enumerate(layout.parts)}
    by_place = sorted(layout.axes, key=last_place.__getitem__)
    memory_order = batch_axes + [len(batch_axes) + layout.axes.index(axis) for axis in by_place]
    return _Unfolded(parts, lanes, memory_order, grouped)


def _runs(span: slice, lanes: int) -> Iterator[_Run]:
    """Cut a range of a blocked axis into the end of a block, whole blocks, and a last part."""
    if not lanes:
        yield _Run((span,), slice(None))
        return
    at = span.start
    while at < span.stop:
        block, lane = divmod(at, lanes)
        width = min(lanes - lane, span.stop - at)
        blocks = (span.stop - at) // lanes if width == lanes else 1
        in_parts = (slice(block, block + blocks), slice(lane, lane + width))
        start = at - span.start
        yield _Run(in_parts, slice(start, start + blocks * width))
        at += blocks * width
