"""Spreading the pieces of a large tensor over a few cores."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import threadpoolctl

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

_MOST_THREADS = 4
"""Each holds a piece's temporaries."""


def map_in_threads(
    work: Callable[[_Piece], _Result], pieces: Iterable[_Piece], is_large: bool
) -> Iterator[_Result]:
    """`map`, on the cores that this process lets BLAS use, if the work `is_large`.

    NumPy runs only its matrix products on several cores, and most of our time is spent around them.
    """
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas") if is_large else None
    cores = min((each["num_threads"] for each in blas.info()), default=1) if blas else 1
    pieces = iter(pieces)
    first = list(itertools.islice(pieces, min(cores, _MOST_THREADS)))
    if blas is None or len(first) < 2:
        yield from map(work, itertools.chain(first, pieces))
        return
    with blas.limit(limits=cores // len(first)), ThreadPoolExecutor(len(first)) as threads:
        pending: collections.deque[Future[_Result]] = collections.deque()
        for piece in itertools.chain(first, pieces):
            pending.append(threads.submit(work, piece))
            if len(pending) > len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
