"""Sharing a table's rows among a few cores."""

import collections
import contextlib
import gc
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeAlias, TypeVar

from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError
from ascendjax.io.tables.rows import Row
from ascendjax.runs.pool.row_runner import Runner

_Result = TypeVar("_Result")
_Task: TypeAlias = Callable[[Runner, Sequence[Row]], list[_Result]]

_MOST_WORKERS = 8
_ROWS_PER_WORKER = 500
"""With fewer, a worker spends most of its time starting."""
_ROWS_PER_TASK, _ROWS_PER_LAUNCH = 16, 64

_runner: Runner
"""In a worker, its own."""


class Workers(contextlib.AbstractContextManager):
    """Processes, since most of a small case's time is Python's, and threads would take turns."""

    def __init__(self, count: int | None, rows: int, runner: Runner) -> None:
        may_share = runner.device in ("cpu", "gpu")
        if count is None:
            most = _MOST_WORKERS if may_share else 1
            count = min(_usable_cores(), rows // _ROWS_PER_WORKER, most)
        count = as_int(count, "workers", low=0)
        if count > 1 and not may_share:
            raise AscendError(f"workers={count}: only one process can hold those devices; use 1.")
        runner.launcher()
        context, threads = multiprocessing.get_context("spawn"), _usable_cores() // max(count, 1)
        # A pool for each worker, so that a row always goes to the one that has already read it.
        self._runner, self._pools = (
            runner,
            [
                ProcessPoolExecutor(1, context, _start_worker, (runner, max(threads, 1)))
                for _ in range(count if count > 1 else 0)
            ],
        )
        for pool in self._pools:
            pool.submit(os.getpid)  # a process starts only with its first task

    def __exit__(self, *exception: object) -> None:
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)

    def map(self, task: _Task[_Result], rows: Sequence[Row]) -> Iterator[_Result]:
        """In order. Only a few rows are in flight, so memory does not grow with the table."""
        in_flight = 4 * len(self._pools)
        if not self._runner.is_on_the_host:
            step = _ROWS_PER_LAUNCH
        else:
            step = min(len(rows) // in_flight + 1, _ROWS_PER_TASK) if self._pools else 1
        shares = (rows[start : start + step] for start in range(0, len(rows), step))
        if not self._pools:
            for share in shares:
                yield from task(self._runner, share)
            return
        pending = collections.deque[Future[list[_Result]]]()
        try:
            for pool, share in zip(itertools.cycle(self._pools), shares):
                pending.append(pool.submit(_in_a_worker, task, share))
                if len(pending) > in_flight:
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


def _start_worker(runner: Runner, threads: int) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    global _runner
    _runner = runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # By default, each process would claim most of a GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import threadpoolctl

    from ascendjax.ops import table_operations

    threadpoolctl.threadpool_limits(threads)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if runner.is_on_the_host:
        jax.config.update("jax_platforms", "cpu")
    table_operations()  # imports them
    # Or every full collection, and the exit, would go through all that has been imported.
    gc.freeze()


def _in_a_worker(task: _Task[_Result], rows: Sequence[Row]) -> list[_Result]:
    return task(_runner, rows)
