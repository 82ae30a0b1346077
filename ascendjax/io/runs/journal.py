"""What a run keeps in its output folder as it works: a journal of finished cases, and a lock."""

import contextlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import writing
from ascendjax.io.reports.record import CaseRecord, as_json
from ascendjax.io.runs.replay_folder import OWN_FOLDER

FORMAT_VERSION = 1


class Journal:
    """A journal keeps one file of JSON lines for each process of a job, inside `folder`.

    Each line holds a key and a case's record. The key must change with anything that could change
    the record, so that a stale line is simply never asked for.
    """

    def __init__(self, folder: Path, job: str) -> None:
        self.folder = folder / OWN_FOLDER
        self.job = job

    def write(
        self, process: int, entries: Iterable[tuple[str, CaseRecord]], fresh: bool = False
    ) -> None:
        """Add pairs of a key and a record to a process's file, each as soon as it arrives.

        With `fresh`, what the file held is dropped first.
        """
        mode = "w" if fresh else "a"
        with writing(self.folder.parent):
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._path(process).open(mode, buffering=1, encoding="utf-8") as file:
                file.write("\n")  # ends any line that a kill cut short
                for key, case in entries:
                    entry = {"format_version": FORMAT_VERSION, "key": key, "outcome": as_json(case)}
                    file.write(json.dumps(entry) + "\n")

    def read(self, processes: int | None = None) -> dict[str, CaseRecord]:
        """Return the records of the first `processes` processes by key, or with None, of all."""
        if processes is None:
            paths = self._existing_paths()
        else:
            paths = [self._path(process) for process in range(processes)]
        records = {}
        for path in paths:
            with path.open("rb") as file:
                for line in file:
                    # A line that is blank or cut short is passed over, and its case runs again.
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        entry = json.loads(line)
                        if entry["format_version"] == FORMAT_VERSION:
                            records[entry["key"]] = CaseRecord(**entry["outcome"])
        return records

    def merge(self, keys: Sequence[str], processes: int | None = None) -> list[CaseRecord]:
        """Return the record of each key, in order, and refuse if any is missing."""
        records = self.read(processes)
        missing = [key for key in keys if key not in records]
        if missing:
            raise AscendError(
                f"{len(missing)} case(s) have no outcome in {self.folder}. Every process must see "
                "the same unchanging files; run the command again to finish."
            )
        return [records[key] for key in keys]

    def clear(self) -> None:
        """Delete the file of every process."""
        for path in self._existing_paths():
            path.unlink()

    def _path(self, process: int) -> Path:
        return self.folder / f"{self.job}-{process}.jsonl"

    def _existing_paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.job}-*.jsonl"))


@contextlib.contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """Hold the lock of `job` in `folder` during the block, or refuse at once if it is taken.

    The system frees the lock if its holder is killed.
    """
    own_folder = folder / OWN_FOLDER
    lock = filelock.FileLock(own_folder / f"{job}.lock")
    holder_file = own_folder / f"{job}.holder"
    with contextlib.ExitStack() as stack:
        with writing(folder):
            own_folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                holder = "another process"
                if holder_file.exists():
                    holder = holder_file.read_text(errors="replace")
                raise AscendError(
                    f"{folder} is in use by a run of `{job}` ({holder}); wait for it, or use "
                    "another folder."
                ) from None
            stack.callback(holder_file.unlink, missing_ok=True)
            holder_file.write_text(f"process {os.getpid()} on {platform.node()}")
        yield
