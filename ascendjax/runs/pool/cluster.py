"""Sharing a table's rows among processes on several machines."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from ascendjax.core.errors import AscendError
from ascendjax.io.tables.rows import Row

_LONGEST_WAIT_SECONDS = 7 * 24 * 3600
_INDEX_VARIABLES = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


class Share(NamedTuple):
    """One process's place among those that share a table."""

    process_index: int
    processes: int

    @property
    def is_first(self) -> bool:
        """Whether this is process 0, which merges the outcomes of all."""
        return self.process_index == 0

    def own_rows(self, rows: list[Row]) -> list[Row]:
        """Return this process's rows. The processes take the rows in turn."""
        return rows[self.process_index :: self.processes]


class Cluster(NamedTuple):
    """How to find the other processes. The fields are the arguments of `write_goldens`."""

    distributed: bool
    coordinator: str | None
    processes: int | None
    process_index: int | None

    @property
    def is_alone(self) -> bool:
        """Whether no other process was asked for."""
        details = (self.coordinator, self.processes, self.process_index)
        return not self.distributed and all(detail is None for detail in details)

    @property
    def known_index(self) -> int | None:
        """This process's index, or None if only joining the others will tell it."""
        if self.is_alone:
            return 0
        if self.process_index is not None:
            return self.process_index
        for name in _INDEX_VARIABLES:
            if name in os.environ:
                return int(os.environ[name])
        return None

    @contextlib.contextmanager
    def share(self) -> Iterator[Share]:
        """Join the other processes, and yield this one's share. Leaving waits for all of them."""
        if self.is_alone:
            yield Share(process_index=0, processes=1)
            return
        import jax

        with contextlib.ExitStack() as on_exit:
            # JAX reads these settings only while it joins and starts its backends.
            with _restoring_jax_settings():
                # Processes share nothing but files, so they need no collectives, nor their sockets.
                jax.config.update("jax_cpu_collectives_implementation", None)
                # That service would swallow SIGTERM.
                jax.config.update("jax_enable_preemption_service", False)
                self._join()
                on_exit.callback(jax.distributed.shutdown)
                # Asking for the index starts the backends.
                share = Share(jax.process_index(), jax.process_count())
            yield share

    def _join(self) -> None:
        import jax

        try:
            jax.distributed.initialize(
                coordinator_address=self.coordinator,
                num_processes=self.processes,
                process_id=self.process_index,
                coordinator_bind_address=self.coordinator,
                shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS,
            )
        except (ValueError, RuntimeError) as error:
            raise AscendError(
                f"cannot join the other processes ({error}). Outside Slurm, give --coordinator, "
                "--processes and --process-index."
            ) from error


@contextlib.contextmanager
def _restoring_jax_settings() -> Iterator[None]:
    """Undo every change to JAX's settings that is made in the block, by us or by JAX itself."""
    import jax

    before = dict(jax.config.values)
    try:
        yield
    finally:
        after = jax.config.values
        for name, value in before.items():
            if after[name] != value:
                jax.config.update(name, value)
