"""Cut a tensor into pieces of a bounded size, so that memory does not grow with it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ascendjax.core.args import Shape

Box: TypeAlias = tuple[slice, ...]
"""A box is a piece of a tensor. For every axis it has a slice with a start, a stop and no step."""


def whole_box(shape: Shape) -> Box:
    """Return the box that covers all of a tensor."""
    return tuple(slice(0, size) for size in shape)


def box_shape(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def boxes(shape: Shape, most: int, order: Sequence[int] | None = None) -> Iterator[Box]:
    """Cut a shape into boxes of up to `most` elements. Axes early in `order` are cut first.

    >>> [box_shape(box) for box in boxes((2, 5, 4), 12)]
    [(1, 3, 4), (1, 2, 4), (1, 3, 4), (1, 2, 4)]
    """
    if math.prod(shape) <= most:
        yield whole_box(shape)
        return
    if order is None:
        order = range(len(shape))

    # The last axes stay whole for as long as there is room. The others are cut into even pieces.
    steps = {}
    room = most
    for axis in reversed(order):
        piece_count = math.ceil(shape[axis] / max(room, 1))
        steps[axis] = math.ceil(shape[axis] / piece_count)
        room //= shape[axis]

    starts = [range(0, shape[axis], steps[axis]) for axis in order]
    for corner in itertools.product(*starts):
        box = [slice(None)] * len(shape)
        for axis, start in zip(order, corner, strict=True):
            box[axis] = slice(start, min(start + steps[axis], shape[axis]))
        yield tuple(box)


def overlap(box: Box, region: Box) -> Box:
    """Return the part of `region` that lies in `box`, as an index into the box's own elements."""
    slices = []
    for outer, inner in zip(box, region, strict=True):
        # A stop past the end of the box does no harm in an index, but a negative one would wrap.
        start = max(inner.start - outer.start, 0)
        stop = max(inner.stop - outer.start, 0)
        slices.append(slice(start, stop))
    return tuple(slices)
