"""Running a table's rows: each on its own, on a few cores, in this process's share.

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
from typing import Any

from ascendjax.core.errors import AscendError
from ascendjax.io.case_table import Row, Unmodelled

Outcome = dict[str, Any]
"""Plain data with at least a name, a line and a status."""
Work = Callable[[Row], Outcome]

_MOST_WORKERS = 8
_ROWS_PER_WORKER = 500
"""With fewer, a worker spends most of its time starting."""
_ROWS_PER_TASK = 16
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600


def run_rows(work: Work, rows: Sequence[Row], workers: int | None = None) -> Iterator[Outcome]:
    """In order. Only a few rows are in flight, so memory does not grow with the table."""
    if workers is None:
        workers = min(_usable_cores(), len(rows) // _ROWS_PER_WORKER, _MOST_WORKERS)
    if workers < 2:
        for row in rows:
            yield from _outcomes(work, [row])
        return
    # Most of a small case's time is Python's, so threads would only take turns.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    pending = collections.deque[Future[list[Outcome]]]()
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
            "resume."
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


def _outcomes(work: Work, rows: Sequence[Row]) -> list[Outcome]:
    import jax

    # Always on the CPU, so that a golden is the same whichever process computes it.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return [{"name": row.name, "line": row.line} | _outcome(work, row) for row in rows]


def _outcome(work: Work, row: Row) -> Outcome:
    """A row that is unmodelled or malformed is an outcome too, and does not stop the rest."""
    try:
        return work(row)
    except Unmodelled as reason:
        return {"status": "skipped", "message": str(reason)}
    except AscendError as error:
        return {"status": "error", "message": str(error)}


@contextlib.contextmanager
def process_share(
    distributed: bool, coordinator: str | None, processes: int | None, index: int | None
) -> Iterator[slice]:
    """This process's rows. Leaving the block waits until every process has finished its own."""
    if not distributed and (coordinator, processes, index) == (None, None, None):
        yield slice(0, None, 1)
        return
    import jax

    # Processes share nothing but files, so no collectives, and none of their sockets, are needed.
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            index,
            coordinator_bind_address=coordinator,
            shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise AscendError(
            f"cannot join the other processes ({error}). Outside Slurm, give --coordinator, "
            "--processes and --process-index."
        ) from error
    try:
        yield slice(jax.process_index(), None, jax.process_count())
    finally:
        jax.distributed.shutdown()
