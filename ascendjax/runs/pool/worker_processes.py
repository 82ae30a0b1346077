"""Handing a table's rows out to worker processes on this machine.

They are processes because most of a small case's time is Python's, and threads would take turns.
"""

import collections
import contextlib
import gc
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeAlias, TypeVar

from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError
from ascendjax.io.tables.rows import Row
from ascendjax.runs.pool.row_runner import RowRunner

_Result = TypeVar("_Result")
_Task: TypeAlias = Callable[[RowRunner, Sequence[Row]], list[_Result]]
"""A method of `RowRunner` that gives one result for each of a few rows."""

_MAX_DEFAULT_WORKERS = 8
_ROWS_PER_DEFAULT_WORKER = 500
"""With fewer rows, a worker spends most of its time starting."""
_MAX_CHUNK_ROWS_ON_THE_HOST = 16
_CHUNK_ROWS_ON_ACCELERATORS = 64
_PENDING_CHUNKS_PER_WORKER = 4

_runner_in_this_worker: RowRunner


class WorkerProcesses(contextlib.AbstractContextManager):
    """Processes that each hold a copy of a `RowRunner`. For one worker, this process does the work.

    Args:
        count: how many workers there are to be; None picks a number that suits `row_count`.
        row_count: how many rows there are to do.
        runner: what each worker gets a copy of.
    """

    def __init__(self, count: int | None, row_count: int, runner: RowRunner) -> None:
        count = _worker_count(count, row_count, runner)
        runner.require_device()
        self._runner = runner
        self._threads = max(_usable_cores() // max(count, 1), 1)
        # Each worker has its own executor, so that a row goes to the one that has parsed it before.
        self._workers: list[_Worker] = []
        if count > 1:
            self._workers = [_Worker(runner, self._threads) for _ in range(count)]

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()

    def map(
        self, task: _Task[_Result], rows: Sequence[Row], if_killed: Callable[[Row], _Result]
    ) -> Iterator[_Result]:
        """Run the task on the rows, a chunk at a time, and yield each row's result in order.

        `if_killed` gives the result for a row that ends its worker, as lack of memory does.
        """
        size = self._chunk_size(len(rows))
        chunks = (rows[start : start + size] for start in range(0, len(rows), size))
        if not self._workers:
            for chunk in chunks:
                yield from task(self._runner, chunk)
            return
        for chunk, future in self._submit_ahead(task, chunks):
            try:
                yield from future.result()
            except BrokenExecutor:
                yield from self._retry_one_by_one(task, chunk, if_killed)

    @property
    def _max_pending_chunks(self) -> int:
        """A limit on the chunks that are under way, so that memory does not grow with the table."""
        return _PENDING_CHUNKS_PER_WORKER * len(self._workers)

    def _chunk_size(self, row_count: int) -> int:
        if not self._runner.is_on_the_host:
            return _CHUNK_ROWS_ON_ACCELERATORS
        if not self._workers:
            return 1
        # A short table gets small chunks, so that every worker has some.
        return min(row_count // self._max_pending_chunks + 1, _MAX_CHUNK_ROWS_ON_THE_HOST)

    def _submit_ahead(
        self, task: _Task[_Result], chunks: Iterable[Sequence[Row]]
    ) -> Iterator[tuple[Sequence[Row], Future[list[_Result]]]]:
        """Yield each chunk with the promise of its results, once a few more are under way."""
        pending: collections.deque[tuple[Sequence[Row], Future]] = collections.deque()
        for worker, chunk in zip(itertools.cycle(self._workers), chunks):
            pending.append((chunk, worker.submit(task, chunk)))
            if len(pending) > self._max_pending_chunks:
                yield pending.popleft()
        yield from pending

    def _retry_one_by_one(
        self, task: _Task[_Result], rows: Sequence[Row], if_killed: Callable[[Row], _Result]
    ) -> Iterator[_Result]:
        """Run the rows of a worker that was killed in a spare one, to find which is to blame."""
        spare = _Worker(self._runner, self._threads)
        try:
            for row in rows:
                try:
                    yield from spare.submit(task, [row]).result()
                except BrokenExecutor:
                    spare.require_that_it_started()
                    yield if_killed(row)
        finally:
            spare.stop()


class _Worker:
    """One worker process. If it is killed, another takes its place for the next task."""

    def __init__(self, runner: RowRunner, threads: int) -> None:
        self._runner = runner
        self._threads = threads
        self._start()

    def _start(self) -> None:
        """Start the process, and return without waiting for it."""
        self._executor = ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_set_up_worker,
            initargs=(self._runner, self._threads),
        )
        # The process starts only with its first task, so it gets an idle one now.
        self._idle_task = self._executor.submit(os.getpid)

    def submit(self, task: _Task[_Result], rows: Sequence[Row]) -> Future[list[_Result]]:
        try:
            return self._executor.submit(_run_in_worker, task, rows)
        except BrokenExecutor:
            self.require_that_it_started()
        self.stop()
        self._start()
        return self._executor.submit(_run_in_worker, task, rows)

    def require_that_it_started(self) -> None:
        """End the run if the process died before it had a row, since no row is to blame."""
        if self._idle_task.exception() is not None:
            raise AscendError(
                "a worker was killed, perhaps for lack of memory; run again with fewer --workers "
                'to resume. A script that uses workers needs an `if __name__ == "__main__":` guard.'
            ) from None

    def stop(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _worker_count(requested: int | None, row_count: int, runner: RowRunner) -> int:
    """Check the number of workers that was asked for, or pick one."""
    # A TPU belongs to one process, and so do JAX's device objects.
    can_share_device = runner.device in ("cpu", "gpu")
    if requested is None:
        limit = _MAX_DEFAULT_WORKERS if can_share_device else 1
        return min(_usable_cores(), row_count // _ROWS_PER_DEFAULT_WORKER, limit)
    count = as_int(requested, "workers", low=0)
    if count > 1 and not can_share_device:
        raise AscendError(f"workers={count}: only one process can hold those devices; use 1.")
    return count


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _set_up_worker(runner: RowRunner, threads: int) -> None:
    """Prepare a new worker process. This runs in the worker."""
    global _runner_in_this_worker
    _runner_in_this_worker = runner
    # Ctrl-C is for the parent to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # By default, each process would claim most of a GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import threadpoolctl

    from ascendjax.ops import table_operations

    threadpoolctl.threadpool_limits(threads)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if runner.is_on_the_host:
        jax.config.update("jax_platforms", "cpu")
    # Import all operations now, and hide them from the garbage collector. Otherwise each full
    # collection, and the exit, would go through everything that has been imported.
    table_operations()
    gc.freeze()


def _exit_with_parent() -> None:
    """Wait for the parent to end, and then end this worker, so that a kill leaves none behind."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_in_worker(task: _Task[_Result], rows: Sequence[Row]) -> list[_Result]:
    return task(_runner_in_this_worker, rows)
