"""The test kit's replay folders: `<root>/<case>/`, with only the inputs and the golden.

What each folder was made from is recorded beside them, under `<root>/.ascendjax/`. The record is
removed before a folder changes and written after, so a case with a record is whole.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json

FORMAT_VERSION = 1
_OWN_FILE = re.compile(r"(input|golden)_\d+_\w+\.bin")


def input_name(slot: int, dtype: np.dtype | None) -> str:
    return f"input_{slot}_{'none' if dtype is None else dtype.name}.bin"


def golden_name(index: int, dtype: np.dtype, shape: Shape) -> str:
    return f"golden_{index}_{dtype.name}__shape_{'x'.join(map(str, shape))}.bin"


class ReplayFolder:
    def __init__(self, root: Path, name: str) -> None:
        self.path = root / name
        self._record = root / ".ascendjax" / f"{name}.json"
        self._partial = root / ".ascendjax" / f"{name}.partial"

    @staticmethod
    def prepare(root: Path) -> None:
        (root / ".ascendjax").mkdir(parents=True, exist_ok=True)

    def record(self) -> dict[str, Json] | None:
        """None if there is none, or if a kill cut it short."""
        try:
            record = json.loads(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return record if isinstance(record, dict) else None

    def is_current(self, origin: Mapping[str, object]) -> bool:
        """Whether the folder is whole, and was made from `origin`."""
        record = self.record()
        if record is None or record.get("origin") != origin or not self.path.is_dir():
            return False
        return record.get("files") == {f.name: f.stat().st_size for f in os.scandir(self.path)}

    def write(self, origin: Mapping[str, object], files: Mapping[str, np.ndarray | None]) -> None:
        self._clear()
        self._partial.mkdir()
        for name, tensor in files.items():
            with (self._partial / name).open("wb") as file:
                if tensor is not None:
                    file.write(np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data)
        self._partial.rename(self.path)
        sizes = {name: 0 if tensor is None else tensor.nbytes for name, tensor in files.items()}
        record = {"format_version": FORMAT_VERSION, "origin": origin, "files": sizes}
        self._record.write_text(json.dumps(record), encoding="utf-8")

    def _clear(self) -> None:
        if self._partial.exists():
            shutil.rmtree(self._partial)
        if os.path.lexists(self.path):
            is_folder = self.path.is_dir() and not self.path.is_symlink()
            if not is_folder or not all(
                _OWN_FILE.fullmatch(f.name) and f.is_file() for f in self.path.iterdir()
            ):
                raise AscendError(
                    f"{self.path} exists and is not a replay folder; move it, or rename the case."
                )
            self._record.unlink(missing_ok=True)
            self.path.rename(self._partial)
            shutil.rmtree(self._partial)
        else:
            self._record.unlink(missing_ok=True)
