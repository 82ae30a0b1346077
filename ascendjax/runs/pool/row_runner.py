"""Running rows within one process: on the host, or with its accelerators.

JAX is imported late, because a process that only hands out rows does not need it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError, reason_of
from ascendjax.io.atomic import CannotWrite
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tables.rows import Row

if TYPE_CHECKING:
    import jax

    from ascendjax.conv.reference.launches import Launcher
    from ascendjax.conv.reference.on_devices import Devices
    from ascendjax.runs.tables.case_files import CaseFiles

DeviceChoice: TypeAlias = "str | Sequence[jax.Device]"
Work: TypeAlias = "Callable[[CaseFiles], CaseRecord]"

_MOST_KEPT = 10_000
_MOST_BYTES_TOGETHER = 2**24


class Runner:
    def __init__(self, root: Path, soc: Soc, device: DeviceChoice) -> None:
        self.root, self.soc = root, soc
        self.device = device.lower() if isinstance(device, str) else device
        if not isinstance(device, list | tuple) and self.device not in ("cpu", "gpu", "tpu"):
            raise AscendError(f"device={device!r} is unknown; use cpu, gpu or tpu.")
        self._kept: dict[int, CaseFiles] = {}

    @property
    def is_on_the_host(self) -> bool:
        return self.device == "cpu"

    def launcher(self) -> Launcher | None:
        """Refuses a device that is not there."""
        if self.is_on_the_host:
            return None
        from ascendjax.runs.pool.shared_launches import launcher_for

        return launcher_for(self.device)

    def bytes_needed(self, rows: Sequence[Row]) -> list[int]:
        """On disk, for each row's golden and inputs."""
        return [files.bytes_to_write() if (files := self._peek(row)) else 0 for row in rows]

    def outcomes(self, rows: Sequence[Row], work: Work) -> list[CaseRecord]:
        if (launcher := self.launcher()) is None:
            # Rows are quicker to read one after the other than between their cases.
            for row in rows:
                self._peek(row)
            return [self._outcome(work, row, None) for row in rows]
        from ascendjax.runs.pool.shared_launches import run_together

        records = []
        for batch in self._batches(rows):
            cases = [functools.partial(self._outcome, work, row) for row in batch]
            records += run_together(launcher, cases)
        return records

    def _batches(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Small cases go together. A large one runs alone, for the sake of memory."""
        batch, total = list[Row](), 0
        for row in rows:
            size = sum(files.sizes.values()) if (files := self._peek(row)) else 0
            if batch and total + size > _MOST_BYTES_TOGETHER:
                yield batch
                batch, total = [], 0
            batch.append(row)
            total += size
        yield batch

    def _files(self, row: Row) -> CaseFiles:
        from ascendjax.runs.tables.case_files import CaseFiles

        return self._kept.pop(row.line, None) or CaseFiles(row, self.root, self.soc)

    def _peek(self, row: Row) -> CaseFiles | None:
        """Reading a row is a fifth of a small case's time, so the result is kept for its turn."""
        try:
            files = self._files(row)
        except (AscendError, OSError):
            return None
        if len(self._kept) < _MOST_KEPT:
            self._kept[row.line] = files
        return files

    def _outcome(self, work: Work, row: Row, devices: Devices | None) -> CaseRecord:
        """A row that is unmodelled or malformed is an outcome too, and does not stop the rest."""
        import jax

        # The little that uses JAX is exact on any device, so a caller's JAX may lack the CPU.
        has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]
        try:
            with jax.default_device("cpu" if has_cpu else None):
                files = self._files(row)
                files.devices = devices
                return work(files)
        except CannotWrite:
            raise
        except Unmodelled as reason:
            status, message = "skipped", str(reason)
        except (AscendError, OSError) as error:
            status, message = "error", reason_of(error)
        return CaseRecord(name=row.name, line=row.line, status=status, message=message)
