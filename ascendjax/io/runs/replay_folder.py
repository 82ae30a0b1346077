"""The test kit's replay folders: `<root>/<case>/`, with only the inputs and the goldens.

What each was made from, and a checksum of each file, is recorded under `<root>/.ascendjax/`. That
tells our files from a user's, and damage from a device's failure.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError

FORMAT_VERSION = 1
OWN_FOLDER = ".ascendjax"

_REPLAY_FILE = re.compile(r"(input|golden)_\d+_\w+\.bin")
_LONGEST_NAME, _KEPT_OF_NAME, _DIGEST_DIGITS = 120, 96, 12


def input_name(slot: int, dtype: np.dtype | None) -> str:
    return f"input_{slot}_{'none' if dtype is None else dtype.name}.bin"


def golden_name(index: int, dtype: np.dtype, shape: Shape) -> str:
    return f"golden_{index}_{dtype.name}__shape_{'x'.join(map(str, shape))}.bin"


def safe_name(name: str) -> str:
    """The folder in which the kit looks for a case.

    >>> safe_name("conv_1"), safe_name("a b(1)")[:6]
    ('conv_1', 'a_b_1-')
    """
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._") or "case"
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[:_KEPT_OF_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_DIGITS]}"


def bytes_of(tensor: np.ndarray) -> memoryview:
    return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class Record:
    row: str
    """A digest of the whole row."""
    seed: int
    files: dict[str, int]
    """Their sizes."""
    data: str | None = None
    """A digest of the cells that affect the data. The oldest records lack it, and what follows."""
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    adopted: tuple[str, ...] = ()
    """The inputs that are the user's own."""
    backend: str = ""
    """What computed the goldens: "cpu", "gpu" or "tpu". Older records do not say."""


class ReplayFolder:
    def __init__(self, root: Path, name: str) -> None:
        own, self.safe_name = root / OWN_FOLDER, safe_name(name)
        # Folders were once named as their cases are, and those are still used where they exist.
        is_older = (
            self.safe_name != name and (own / f"{name}.json").exists() and (root / name).exists()
        )
        name = name if is_older else self.safe_name
        self.path, self.record_path = root / name, own / f"{name}.json"
        self._new, self._old = own / f"{name}.partial", own / f"{name}.old"

    def record(self) -> Record | None:
        """None if there is none, or if it is damaged."""
        try:
            stored = json.loads(self.record_path.read_bytes())
            version, origin = stored["format_version"], stored["origin"]
            record = Record(
                str(origin["row"]),
                int(origin["seed"]),
                dict(stored["files"]),
                stored.get("data"),
                dict(stored.get("checksums", {})),
                tuple(stored.get("adopted", ())),
                str(stored.get("backend", "")),
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        if version != FORMAT_VERSION:
            raise AscendError(f"{self.record_path} is of format {version}; upgrade ascendjax.")
        return record

    def write_record(self, record: Record) -> None:
        stored = dict(vars(record))
        origin = {name: stored.pop(name) for name in ("row", "seed")}
        partial = self.record_path.with_suffix(".tmp")
        partial.write_text(
            json.dumps({"format_version": FORMAT_VERSION, "origin": origin} | stored)
        )
        partial.replace(self.record_path)

    def names(self) -> set[str]:
        """Of the files that are there. Refuses a folder that has any of another kind."""
        if not os.path.lexists(self.path):
            return set()
        is_folder = self.path.is_dir() and not self.path.is_symlink()
        entries = list(os.scandir(self.path)) if is_folder else []
        others = [e.name for e in entries if not (_REPLAY_FILE.fullmatch(e.name) and e.is_file())]
        if others or not is_folder:
            reason = f", as it holds {min(others)}" if others else ""
            raise AscendError(
                f"{self.path} exists and is not a replay folder{reason}; move that, or rename the "
                "case."
            )
        return {entry.name for entry in entries}

    def write(self, record: Record, files: dict[str, memoryview], kept: Collection[str]) -> None:
        """Make the folder hold `files`, and those that are `kept`, which are never moved.

        The record is written first, so that a kill leaves no file that looks like a user's.
        """
        with self._staging():
            for name, data in files.items():
                (self._new / name).write_bytes(data)
            if kept:
                for name in self.names() - set(kept):
                    (self.path / name).unlink()
                self.write_record(record)
                for name in files:
                    (self._new / name).rename(self.path / name)
                return
            if self.path.exists():
                self.path.rename(self._old)
            self.write_record(record)
            self._new.rename(self.path)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[None]:
        def clear() -> None:
            for folder in filter(Path.exists, (self._new, self._old)):
                shutil.rmtree(folder)

        clear()
        self._new.mkdir()
        try:
            yield
        finally:
            clear()
