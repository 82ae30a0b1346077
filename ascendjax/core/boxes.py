"""Cutting a tensor into pieces of a bounded size, and spreading those over a few cores."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import threadpoolctl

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


_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

_MAX_THREADS = 4
"""Each thread holds the temporaries of one piece, so this limits the memory in use."""


def map_in_threads(
    work: Callable[[_Piece], _Result], pieces: Iterable[_Piece], is_large: bool
) -> Iterator[_Result]:
    """Yield `work(piece)` for each piece in order, using several threads if the job `is_large`.

    NumPy runs only its matrix products on several cores, and most of our time is spent around them.
    So the threads share the cores that this process lets BLAS use.
    """
    if not is_large:
        yield from map(work, pieces)
        return
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    cores = min((library["num_threads"] for library in blas.info()), default=1)

    # Look at the first pieces, so as to start no more threads than there are pieces.
    remaining = iter(pieces)
    first_pieces = list(itertools.islice(remaining, min(cores, _MAX_THREADS)))
    thread_count = len(first_pieces)
    all_pieces = itertools.chain(first_pieces, remaining)
    if thread_count < 2:
        yield from map(work, all_pieces)
        return

    with blas.limit(limits=cores // thread_count), ThreadPoolExecutor(thread_count) as threads:
        # `threads.map` would take every piece at once, and so hold all of them in memory.
        pending: collections.deque[Future[_Result]] = collections.deque()
        for piece in all_pieces:
            pending.append(threads.submit(work, piece))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
