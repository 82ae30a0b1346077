"""A stored tensor on the host, read and written by logical position, a piece at a time."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.core.boxes import Box, box_shape, boxes
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.groups import GroupedWeight
from ascendjax.layout.stored import StoredTensor


class _Run(NamedTuple):
    """Part of a logical range that is one rectangle in memory."""

    in_parts: tuple[slice, ...]
    in_piece: slice


class TensorView:
    """Nothing is copied until a piece is asked for, so the array may be a mapped file."""

    def __init__(self, stored: np.ndarray, storage: StoredTensor | None = None) -> None:
        self.stored, self.storage, self.dtype = stored, storage, stored.dtype
        self.shape = stored.shape if storage is None else storage.batch + storage.logical
        self.size = math.prod(self.shape)
        self._parts, self._lanes = stored, [0] * len(self.shape)
        self._order = list(range(len(self.shape)))
        self._grouped: GroupedWeight | None = None
        if storage is not None:
            self._unfold(storage)

    @classmethod
    def zeros(
        cls, shape: tuple[int, ...], dtype: np.dtype, storage: StoredTensor | None
    ) -> "TensorView":
        """`shape` is used only if there is no storage."""
        return cls(np.zeros(shape if storage is None else storage.shape, dtype), storage)

    def _unfold(self, storage: StoredTensor) -> None:
        """View the axes in logical order, with each blocked one as two: its block and its lane."""
        layout, lead = LAYOUTS[storage.data_format], len(storage.batch)
        if storage.groups > 1 and storage.data_format is DataFormat.FRACTAL_Z_3D:
            self._grouped = GroupedWeight(storage.logical, storage.groups, storage.lanes)
        held = self._grouped.dense_shape if self._grouped else storage.logical
        sizes = layout.part_sizes(held, storage.lanes)
        parts = self.stored
        if storage.has_tail:
            parts = parts.reshape(storage.shape)[..., : math.prod(storage.logical[-2:])]
        parts = parts.reshape(*storage.batch, *(sizes[part] for part in layout.parts))
        self._parts = parts.transpose(*range(lead), *(lead + layout.parts.index(p) for p in sizes))
        self._lanes[lead:] = [sizes.get(f"{axis}0", 0) for axis in layout.axes]
        # An axis with lanes is cut last, or each piece would touch every block for a few lanes.
        last_place = {part.rstrip("01"): place for place, part in enumerate(layout.parts)}
        by_place = sorted(layout.axes, key=last_place.__getitem__)
        self._order[lead:] = [lead + layout.axes.index(axis) for axis in by_place]

    def case(self, index: int) -> "TensorView":
        """One item along the first batch axis."""
        storage = self.storage and dataclasses.replace(self.storage, batch=self.storage.batch[1:])
        return TensorView(self.stored[index, ...], storage)

    def boxes(self, most: int) -> Iterator[Box]:
        """Pieces of up to `most` elements, each close together in memory."""
        return boxes(self.shape, most, self._order)

    def __getitem__(self, box: Box) -> np.ndarray:
        if not any(self._lanes):
            return self._parts[box] if box else self._parts
        if self._grouped:
            return self._parts[self._index(np.ogrid[box])]
        piece = np.empty(box_shape(box), self.dtype)
        for in_memory, in_piece in self._rectangles(box, piece):
            in_piece[...] = in_memory
        return piece

    def __setitem__(self, box: Box, piece: np.ndarray) -> None:
        if not any(self._lanes):
            self._parts[box] = piece
        elif self._grouped:
            self._parts[self._index(np.ogrid[box])] = piece
        else:
            for in_memory, in_piece in self._rectangles(box, piece):
                in_memory[...] = in_piece

    def take(self, points: np.ndarray) -> np.ndarray:
        """The element at each row of logical indices."""
        return np.broadcast_to(self._parts[self._index(points.T)], len(points))

    def at(self, index: Iterable[np.ndarray]) -> np.ndarray:
        """The same, from an array of indices for each axis. They broadcast together."""
        return self._parts[self._index(index)]

    def put(self, points: np.ndarray, values: np.ndarray) -> None:
        self._parts[self._index(points.T)] = values

    def _index(self, columns: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
        """From an index for each logical axis to one for each part."""
        columns = tuple(columns)
        if self._grouped:
            columns = columns[:-5] + self._grouped.dense_index(columns[-5:])
        index: list[np.ndarray] = []
        for positions, lanes in zip(columns, self._lanes, strict=True):
            index += np.divmod(positions, lanes) if lanes else [positions]
        return tuple(index)

    def _rectangles(self, box: Box, piece: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of views with the same shape and the same elements."""
        for runs in itertools.product(*map(_runs, box, self._lanes)):
            in_memory = self._parts[tuple(part for run in runs for part in run.in_parts)]
            yield in_memory, piece[tuple(run.in_piece for run in runs)].reshape(in_memory.shape)


def _runs(span: slice, lanes: int) -> Iterator[_Run]:
    """Along a blocked axis: the end of a block, then whole blocks, then the start of one."""
    if not lanes:
        yield _Run((span,), slice(None))
        return
    at = span.start
    while at < span.stop:
        block, lane = divmod(at, lanes)
        width = min(lanes - lane, span.stop - at)
        count = (span.stop - at) // lanes if width == lanes else 1
        in_parts = slice(block, block + count), slice(lane, lane + width)
        yield _Run(in_parts, slice(at - span.start, at - span.start + count * width))
        at += count * width
