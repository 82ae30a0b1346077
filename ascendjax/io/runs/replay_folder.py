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
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import type_name
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.nibbles import dump_bytes

FORMAT_VERSION = 1
OWN_FOLDER = ".ascendjax"

_REPLAY_FILE = re.compile(r"(input|golden)_\d+_\w+\.bin")
_GOLDEN_FILE = re.compile(r"golden_\d+_(?P<dtype>\w+)__shape_(?P<sizes>\d+(x\d+)*)\.bin")

# The kit shortens a long or unsafe name with these sizes, so they are not ours to choose.
_MAX_NAME_CHARS = 120
_KEPT_NAME_CHARS = 96
_DIGEST_CHARS = 12


def input_name(slot: int, dtype: np.dtype | None) -> str:
    """Return the kit's name for the file of input number `slot`. An absent input has no type."""
    name = "none" if dtype is None else _kits_name(dtype)
    return f"input_{slot}_{name}.bin"


def _kits_name(dtype: np.dtype) -> str:
    name = type_name(dtype)
    return "float4_e2m1" if name == "float4_e2m1fn" else name


def golden_name(index: int, dtype: np.dtype, shape: Shape) -> str:
    """Return the kit's name for the file with the golden of output number `index`."""
    sizes = "x".join(map(str, shape))
    return f"golden_{index}_{_kits_name(dtype)}__shape_{sizes}.bin"


def goldens_among(names: Iterable[str]) -> list[tuple[str, Shape]]:
    """Return the type and the shape of each golden that these file names include, in their order.

    >>> goldens_among(["input_0_int8.bin", "golden_0_float16__shape_3x4.bin"])
    [('float16', (3, 4))]
    """
    matches = filter(None, map(_GOLDEN_FILE.fullmatch, names))
    return [(match["dtype"], tuple(map(int, match["sizes"].split("x")))) for match in matches]


def unwanted_golden_name(index: int) -> str:
    """Return the name of the empty file that stands for an output which a row does not ask for."""
    return f"golden_{index}_none.bin"


def safe_name(name: str) -> str:
    """Return the name of the folder in which the kit looks for the case `name`.

    >>> safe_name("conv_1"), safe_name("a b(1)")[:6]
    ('conv_1', 'a_b_1-')
    """
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._") or "case"
    if safe == name and len(name) <= _MAX_NAME_CHARS:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{safe[:_KEPT_NAME_CHARS]}-{digest[:_DIGEST_CHARS]}"


def tensor_bytes(tensor: np.ndarray, dtype: np.dtype | None = None) -> memoryview:
    """Return a tensor's bytes as its file holds them. `dtype` is as for `dump_bytes`."""
    return dump_bytes(tensor, dtype).data


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class ReplayRecord:
    """A record says what a replay folder was made from. The oldest have only three fields."""

    row: str
    """A digest of the whole row."""
    seed: int
    files: dict[str, int]
    """The size of each file in bytes, under its name."""
    data: str | None = None
    """A digest of those cells of the row that affect the data."""
    checksums: dict[str, str] = dataclasses.field(default_factory=dict)
    """The SHA-256 of each file, under its name."""
    adopted: tuple[str, ...] = ()
    """The names of the input files that are the user's own."""
    backend: str = ""
    """What computed the goldens: "cpu", "gpu" or "tpu", or "" if that was not recorded."""
    function: str = ""
    """For an operation of the user's, a digest of the function that gave the goldens."""


class ReplayFolder:
    """This is the folder of the case `name` under `root`, whether or not it exists yet."""

    def __init__(self, root: Path, name: str) -> None:
        own_folder = root / OWN_FOLDER
        self.safe_name = safe_name(name)
        # An earlier release may have made a folder under the case's own name. That is still used.
        has_older_folder = (
            self.safe_name != name
            and (own_folder / f"{name}.json").exists()
            and (root / name).exists()
        )
        folder_name = name if has_older_folder else self.safe_name
        self.path = root / folder_name
        self.record_path = own_folder / f"{folder_name}.json"
        self._staged = own_folder / f"{folder_name}.partial"
        self._replaced = own_folder / f"{folder_name}.old"

    def record(self) -> ReplayRecord | None:
        """Read the folder's record. Return None if there is none, or if it is damaged."""
        try:
            stored = json.loads(self.record_path.read_bytes())
            version = stored["format_version"]
            record = ReplayRecord(
                row=str(stored["origin"]["row"]),
                seed=int(stored["origin"]["seed"]),
                files=dict(stored["files"]),
                data=stored.get("data"),
                checksums=dict(stored.get("checksums", {})),
                adopted=tuple(stored.get("adopted", ())),
                backend=str(stored.get("backend", "")),
                function=str(stored.get("function", "")),
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        if version != FORMAT_VERSION:
            raise AscendError(f"{self.record_path} is of format {version}; upgrade ascendjax.")
        return record

    def write_record(self, record: ReplayRecord) -> None:
        """Replace the folder's record in one step, so that a kill cannot leave half of it."""
        stored = {
            "format_version": FORMAT_VERSION,
            "origin": {"row": record.row, "seed": record.seed},
            "files": record.files,
            "data": record.data,
            "checksums": record.checksums,
            "adopted": record.adopted,
            "backend": record.backend,
        }
        if record.function:
            stored["function"] = record.function
        partial = self.record_path.with_suffix(".tmp")
        partial.write_text(json.dumps(stored))
        partial.replace(self.record_path)

    def names(self) -> set[str]:
        """Return the names of the folder's files, and refuse it if it holds anything else."""
        if not os.path.lexists(self.path):
            return set()
        if self.path.is_symlink() or not self.path.is_dir():
            raise self._not_a_replay_folder()
        entries = list(os.scandir(self.path))
        foreign = [entry.name for entry in entries if not _is_replay_file(entry)]
        if foreign:
            raise self._not_a_replay_folder(f", as it holds {min(foreign)}")
        return {entry.name for entry in entries}

    def _not_a_replay_folder(self, reason: str = "") -> AscendError:
        return AscendError(
            f"{self.path} exists and is not a replay folder{reason}; move that, or rename the case."
        )

    def write(
        self, record: ReplayRecord, files: dict[str, memoryview], kept: Collection[str]
    ) -> None:
        """Make the folder hold `files`, and of its present files only those named in `kept`.

        The record is written before any new file moves in, so that a kill leaves no file that
        looks like a user's.
        """
        with self._staging():
            for name, data in files.items():
                (self._staged / name).write_bytes(data)
            if kept:
                # The kept files may be the user's only copy, so they are never moved.
                for name in self.names() - set(kept):
                    (self.path / name).unlink()
                self.write_record(record)
                for name in files:
                    (self._staged / name).rename(self.path / name)
            else:
                if self.path.exists():
                    self.path.rename(self._replaced)
                self.write_record(record)
                self._staged.rename(self.path)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[None]:
        """Provide an empty folder for new files during the block, and clean up after it."""
        self._remove_temporary_folders()  # a killed run may have left them
        self._staged.mkdir()
        try:
            yield
        finally:
            self._remove_temporary_folders()

    def _remove_temporary_folders(self) -> None:
        for folder in (self._staged, self._replaced):
            if folder.exists():
                shutil.rmtree(folder)


def _is_replay_file(entry: os.DirEntry[str]) -> bool:
    return _REPLAY_FILE.fullmatch(entry.name) is not None and entry.is_file()
