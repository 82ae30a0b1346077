"""Cutting a tensor into pieces of a bounded size, so that memory does not grow with it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ascendjax.core.args import Shape

Box: TypeAlias = tuple[slice, ...]
"""A piece of a tensor: for every axis, a slice with a start, a stop and no step."""


def whole_box(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def box_shape(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def boxes(shape: Shape, most: int, order: Sequence[int] | None = None) -> Iterator[Box]:
    """Pieces of up to `most` elements. Axes early in `order` are cut before later ones are.

    >>> [box_shape(box) for box in boxes((2, 5, 4), 12)]
    [(1, 3, 4), (1, 2, 4), (1, 3, 4), (1, 2, 4)]
    """
    if math.prod(shape) <= most:
        yield whole_box(shape)
        return
    order = range(len(shape)) if order is None else order
    steps, room = {}, most
    for axis in reversed(order):
        pieces = -(-shape[axis] // max(room, 1))
        steps[axis] = -(-shape[axis] // pieces)
        room //= shape[axis]
    for corner in itertools.product(*(range(0, shape[axis], steps[axis]) for axis in order)):
        starts = sorted(zip(order, corner, strict=True))
        yield tuple(slice(at, min(at + steps[axis], shape[axis])) for axis, at in starts)


def overlap(box: Box, region: Box) -> Box:
    """The part of `region` that lies in `box`, counted from the corner of `box`."""
    return tuple(
        slice(max(inner.start - outer.start, 0), max(inner.stop - outer.start, 0))
        for outer, inner in zip(box, region, strict=True)
    )
