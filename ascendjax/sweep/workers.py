"""Running a table's rows, each on its own, on a few cores.

JAX is imported late, because a process that only hands out rows does not need it.
"""

import collections
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeVar

from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError, reason_of
from ascendjax.io.atomic import CannotWrite
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tables.rows import Row

_Result = TypeVar("_Result")

_MOST_WORKERS = 8
_ROWS_PER_WORKER = 500
"""With fewer, a worker spends most of its time starting."""
_ROWS_PER_TASK = 16


class Workers(contextlib.AbstractContextManager):
    """Processes, since most of a small case's time is Python's, and threads would take turns."""

    def __init__(self, count: int | None, rows: int) -> None:
        if count is None:
            count = min(_usable_cores(), rows // _ROWS_PER_WORKER, _MOST_WORKERS)
        self.count, self._pool = as_int(count, "workers", low=0), None
        if count > 1:
            context, threads = (
                multiprocessing.get_context("spawn"),
                max(_usable_cores() // count, 1),
            )
            self._pool = ProcessPoolExecutor(count, context, _start_worker, (threads,))

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[Row], _Result], rows: Sequence[Row]) -> Iterator[_Result]:
        """In order. Only a few rows are in flight, so memory does not grow with the table."""
        if self._pool is None:
            for row in rows:
                yield from _on_the_cpu(work, [row])
            return
        pending = collections.deque[Future[list[_Result]]]()
        step = min(len(rows) // (4 * self.count) + 1, _ROWS_PER_TASK)
        try:
            for start in range(0, len(rows), step):
                pending.append(self._pool.submit(_on_the_cpu, work, rows[start : start + step]))
                if len(pending) > 4 * self.count:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        except BrokenExecutor:
            raise AscendError(
                "a worker was killed, perhaps for lack of memory; run again with fewer --workers "
                'to resume. A script that uses workers needs an `if __name__ == "__main__":` guard.'
            ) from None


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker(threads: int) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import jax
    import threadpoolctl

    threadpoolctl.threadpool_limits(threads)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _on_the_cpu(work: Callable[[Row], _Result], rows: Sequence[Row]) -> list[_Result]:
    """Unless the caller's JAX has none. The operations that use it are exact on any device."""
    import jax

    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with jax.default_device("cpu" if has_cpu else None):
        return [work(row) for row in rows]


def outcome(work: Callable[[Row], CaseRecord], row: Row) -> CaseRecord:
    """A row that is unmodelled or malformed is an outcome too, and does not stop the rest."""
    try:
        return work(row)
    except CannotWrite:
        raise
    except Unmodelled as reason:
        return CaseRecord(name=row.name, line=row.line, status="skipped", message=str(reason))
    except (AscendError, OSError) as error:
        return CaseRecord(name=row.name, line=row.line, status="error", message=reason_of(error))
