"""Sharing a table among processes on several machines."""

import contextlib
from collections.abc import Iterator

from ascendjax.core.errors import AscendError

_LONGEST_WAIT_SECONDS = 7 * 24 * 3600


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
