"""Sharing a table among processes on several machines."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from ascendjax.core.errors import AscendError

_LONGEST_WAIT_SECONDS = 7 * 24 * 3600
_INDEX_VARIABLES = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


class Cluster(NamedTuple):
    distributed: bool
    coordinator: str | None
    processes: int | None
    process_index: int | None

    @property
    def is_alone(self) -> bool:
        return not self.distributed and self[1:] == (None, None, None)

    @property
    def known_index(self) -> int | None:
        """This process's, if that is known before the others have been joined."""
        if self.is_alone or self.process_index is not None:
            return self.process_index or 0
        return next((int(os.environ[k]) for k in _INDEX_VARIABLES if k in os.environ), None)

    @contextlib.contextmanager
    def share(self) -> Iterator[slice]:
        """This process's rows. Leaving the block waits until every process has finished its own."""
        if self.is_alone:
            yield slice(0, None, 1)
            return
        import jax

        # Processes share nothing but files, so they need no collectives, nor their sockets.
        jax.config.update("jax_cpu_collectives_implementation", None)
        # That service would swallow SIGTERM.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                self.coordinator,
                self.processes,
                self.process_index,
                coordinator_bind_address=self.coordinator,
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
