"""Running a table's rows, each on its own, on a few cores.

JAX is imported late, because a process that only hands out rows does not need it.
"""

import collections
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tables.rows import Row

Work = Callable[[Row], CaseRecord]

_MOST_WORKERS = 8
_ROWS_PER_WORKER = 500
"""With fewer, a worker spends most of its time starting."""
_ROWS_PER_TASK = 16


def run_rows(work: Work, rows: Sequence[Row], workers: int | None = None) -> Iterator[CaseRecord]:
    """In order. Only a few rows are in flight, so memory does not grow with the table."""
    if workers is None:
        workers = min(_usable_cores(), len(rows) // _ROWS_PER_WORKER, _MOST_WORKERS)
    if as_int(workers, "workers", low=0) < 2:
        for row in rows:
            yield from _outcomes(work, [row])
        return
    # Most of a small case's time is Python's, so threads would only take turns.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    pending = collections.deque[Future[list[CaseRecord]]]()
    step = min(len(rows) // (4 * workers) + 1, _ROWS_PER_TASK)
    try:
        for start in range(0, len(rows), step):
            pending.append(pool.submit(_outcomes, work, rows[start : start + step]))
            if len(pending) > 4 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor:
        raise AscendError(
            "a worker was killed, perhaps for lack of memory; run again with fewer --workers to "
            'resume. A script that uses workers needs an `if __name__ == "__main__":` guard.'
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker() -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _outcomes(work: Work, rows: Sequence[Row]) -> list[CaseRecord]:
    import jax

    # Always on the CPU, so that a golden is the same whichever process computes it.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return [_outcome(work, row) for row in rows]


def _outcome(work: Work, row: Row) -> CaseRecord:
    """A row that is unmodelled or malformed is an outcome too, and does not stop the rest."""
    try:
        return work(row)
    except Unmodelled as reason:
        return CaseRecord(name=row.name, line=row.line, status="skipped", message=str(reason))
    except AscendError as error:
        return CaseRecord(name=row.name, line=row.line, status="error", message=str(error))
