"""Running a table's rows: each on its own, on a few threads, in this process's share."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from ascendjax.core.errors import AscendError
from ascendjax.io.case_table import Row, Unmodelled

Outcome = dict[str, Any]
"""Plain data with at least a name, a line and a status."""

_MOST_THREADS = 4
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600


def outcome_of(work: Callable[[Row], Outcome], row: Row) -> Outcome:
    """A row that is unmodelled or malformed is an outcome too, and does not stop the rest."""
    try:
        outcome = work(row)
    except Unmodelled as reason:
        outcome = {"status": "skipped", "message": str(reason)}
    except AscendError as error:
        outcome = {"status": "error", "message": str(error)}
    return {"name": row.name, "line": row.line} | outcome


def run_rows(work: Callable[[Row], Outcome], rows: Iterable[Row]) -> Iterator[Outcome]:
    """In order. Only a few rows are in flight, so memory does not grow with the table."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pending = collections.deque[Future[Outcome]]()
    with ThreadPoolExecutor(threads) as pool:
        for row in rows:
            pending.append(pool.submit(outcome_of, work, row))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextlib.contextmanager
def process_share(
    distributed: bool, coordinator: str | None, processes: int | None, index: int | None
) -> Iterator[slice]:
    """This process's rows. Leaving the block waits until every process has finished its own."""
    if not distributed and (coordinator, processes, index) == (None, None, None):
        yield slice(0, None, 1)
        return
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
