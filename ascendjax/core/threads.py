"""Spread the pieces of a large tensor over a few cores."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import threadpoolctl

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
