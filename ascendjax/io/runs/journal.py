"""Each process's outcomes so far, from which a killed run resumes and a finished one is merged."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import writing
from ascendjax.io.reports.record import CaseRecord, as_json
from ascendjax.io.runs.replay_folder import OWN_FOLDER

FORMAT_VERSION = 1


class Journal:
    """One file of JSON lines per process. A key stands for all that its outcome depends on."""

    def __init__(self, folder: Path, job: str) -> None:
        self.folder, self.job = folder / OWN_FOLDER, job

    def write(
        self, process: int, entries: Iterable[tuple[str, CaseRecord]], fresh: bool = False
    ) -> None:
        with writing(self.folder.parent):
            self.folder.mkdir(parents=True, exist_ok=True)
        mode, path = "w" if fresh else "a", self._path(process)
        with writing(self.folder.parent), path.open(mode, buffering=1, encoding="utf-8") as file:
            file.write("\n")  # ends any line that a kill cut short
            for key, outcome in entries:
                entry = {"format_version": FORMAT_VERSION, "key": key, "outcome": as_json(outcome)}
                file.write(json.dumps(entry) + "\n")

    def read(self, processes: int | None = None) -> dict[str, CaseRecord]:
        """The entries of so many processes; by default, of all that ever wrote."""
        entries = {}
        for path in self._all() if processes is None else map(self._path, range(processes)):
            with path.open("rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        entry = json.loads(line)
                        if entry["format_version"] == FORMAT_VERSION:
                            entries[entry["key"]] = CaseRecord(**entry["outcome"])
        return entries

    def merge(self, keys: Sequence[str], processes: int | None = None) -> list[CaseRecord]:
        entries = self.read(processes)
        if missing := sum(key not in entries for key in keys):
            raise AscendError(
                f"{missing} case(s) have no outcome in {self.folder}. Every process must see the "
                "same unchanging files; run the command again to finish."
            )
        return [entries[key] for key in keys]

    def clear(self) -> None:
        for path in self._all():
            path.unlink()

    def _path(self, process: int) -> Path:
        return self.folder / f"{self.job}-{process}.jsonl"

    def _all(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.job}-*.jsonl"))
