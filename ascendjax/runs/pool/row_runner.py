"""Taking rows through their work inside one process: on the host, or with its accelerators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ascendjax.core.errors import AscendError, reason_of
from ascendjax.io.atomic import CannotWrite
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tables.rows import Row
from ascendjax.runs.pool.lack_of_memory import is_lack_of_memory, out_of_memory

if TYPE_CHECKING:
    import jax

    from ascendjax.cube.reference.on_devices import Devices, Launcher

DeviceChoice: TypeAlias = "str | Sequence[jax.Device]"

Work: TypeAlias = "Callable[[Any, Devices | None], CaseRecord]"
"""What is done to each parsed row. It also gets the accelerators to use, or None for the host."""

_MAX_CACHED_ROWS = 10_000
_MAX_BATCH_BYTES = 2**24


class ParsedRow(Protocol):
    """What the runner needs to know about a row that has been parsed."""

    @property
    def total_bytes(self) -> int:
        """The size of all its tensors."""

    def bytes_to_write(self) -> int:
        """Return the disk space that writing it would take."""


class RowRunner:
    """Parses rows and does some work on each. Every worker process has its own copy.

    Args:
        parse: parses one row, or raises `AscendError`. It must be possible to pickle it.
        device: what computes the convolutions: "cpu", "gpu", "tpu", or a list of JAX devices.
    """

    def __init__(self, parse: Callable[[Row], ParsedRow], device: DeviceChoice) -> None:
        self.device = device.lower() if isinstance(device, str) else device
        if not isinstance(device, list | tuple) and self.device not in ("cpu", "gpu", "tpu"):
            raise AscendError(f"device={device!r} is unknown; use cpu, gpu or tpu.")
        self._parse = parse
        self._parsed_by_line: dict[int, ParsedRow] = {}

    @property
    def is_on_the_host(self) -> bool:
        """Whether NumPy computes the convolutions, with no accelerator."""
        return self.device == "cpu"

    def require_device(self) -> None:
        """Refuse a device that is not there."""
        if not self.is_on_the_host:
            self._launcher()

    def bytes_to_write(self, rows: Sequence[Row]) -> list[int]:
        """Return the disk space that each row needs. One that cannot be parsed needs none."""
        sizes = []
        for row in rows:
            parsed = self._parse_ahead(row)
            sizes.append(0 if parsed is None else parsed.bytes_to_write())
        return sizes

    def run(self, rows: Sequence[Row], work: Work) -> list[CaseRecord]:
        """Do the work on each row, and return their records in the same order."""
        if not self.is_on_the_host:
            return self._run_on_accelerators(rows, work)
        # Parsing all the rows first is quicker than parsing each just before its work.
        for row in rows:
            self._parse_ahead(row)
        return [self._run_one(work, row, devices=None) for row in rows]

    def _run_on_accelerators(self, rows: Sequence[Row], work: Work) -> list[CaseRecord]:
        from ascendjax.runs.pool.shared_launches import run_with_shared_launches

        launcher = self._launcher()
        records = []
        for batch in self._batches(rows):
            tasks = [functools.partial(self._run_one, work, row) for row in batch]
            records += run_with_shared_launches(launcher, tasks)
        return records

    def _launcher(self) -> Launcher:
        from ascendjax.runs.pool.shared_launches import launcher_for

        return launcher_for(self.device)

    def _batches(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Group small rows to run at once. A large one runs alone, for the sake of memory."""
        batch: list[Row] = []
        batch_bytes = 0
        for row in rows:
            parsed = self._parse_ahead(row)
            row_bytes = 0 if parsed is None else parsed.total_bytes
            if batch and batch_bytes + row_bytes > _MAX_BATCH_BYTES:
                yield batch
                batch = []
                batch_bytes = 0
            batch.append(row)
            batch_bytes += row_bytes
        yield batch

    def _run_one(self, work: Work, row: Row, devices: Devices | None) -> CaseRecord:
        """Do the work on one row. A row that is unmodelled or malformed gets a record too."""
        import jax

        # The little that uses JAX is exact on any device, so a caller's JAX may lack the CPU.
        has_cpu = "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]
        try:
            with jax.default_device("cpu" if has_cpu else None):
                return work(self._take_parsed(row), devices)
        except CannotWrite:
            # Every later row would fail in the same way.
            raise
        except Unmodelled as reason:
            return CaseRecord(name=row.name, line=row.line, status="skipped", message=str(reason))
        except (AscendError, OSError) as error:
            message = reason_of(error)
            return CaseRecord(name=row.name, line=row.line, status="error", message=message)
        except (MemoryError, RuntimeError) as error:
            if not is_lack_of_memory(error):
                raise
            return out_of_memory(row, str(error))

    def _parse_ahead(self, row: Row) -> ParsedRow | None:
        """Parse a row before its turn, and cache it: that is a fifth of a small case's time.

        Return None if it cannot be parsed. `_run_one` will meet the same error, and record it.
        """
        try:
            parsed = self._take_parsed(row)
        except (AscendError, OSError, MemoryError):
            return None
        if len(self._parsed_by_line) < _MAX_CACHED_ROWS:
            self._parsed_by_line[row.line] = parsed
        return parsed

    def _take_parsed(self, row: Row) -> ParsedRow:
        """Remove the parsed row from the cache, or parse it now if it is not there."""
        parsed = self._parsed_by_line.pop(row.line, None)
        return self._parse(row) if parsed is None else parsed
