"""How a table is to be judged. It imports no JAX, which only the workers need."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.dumps import Dump, find_dumps
from ascendjax.io.runs.replay_folder import ReplayFolder
from ascendjax.io.tables.rows import Row
from ascendjax.verification import standards

if TYPE_CHECKING:
    from ascendjax.conv.tiling.struct import Tiling
    from ascendjax.runs.tables.case_files import CaseFiles

_MOST_OUTPUTS = 3


@dataclasses.dataclass(frozen=True)
class Validator:
    goldens: Path
    outputs: Path
    standard: str | None
    """In place of the error bound. Operations that are exact stay so."""
    thresholds: dict[str, float | str]
    saturate: bool
    soc: Soc
    by_both_rules: bool = False
    """Whether to record, for a convolution, the verdicts of the bound and of a vendor's rule."""
    tiling: Tiling | None = None
    """In place of any that the device dumped."""

    def __post_init__(self) -> None:
        for folder in (self.goldens, self.outputs):
            if not folder.is_dir():
                raise AscendError(f"{folder} is not a folder.")
        standards.rule_for_sums(self.standard, np.dtype("float16"), self.thresholds)

    def fingerprint(self, row: Row) -> str:
        """Changes with anything that could change the row's outcome."""
        paths: list[Path | os.DirEntry[str] | None] = []
        if not row.fault:
            folder = ReplayFolder(self.goldens, row.name)
            paths.append(folder.record_path)
            with contextlib.suppress(OSError):
                paths += os.scandir(folder.path)
            for dump in self.dumps(row, list(range(_MOST_OUTPUTS))):
                paths += [dump.path, dump.tiling]
        marks = []
        for path in filter(None, paths):
            with contextlib.suppress(OSError):
                stat = path.stat()
                marks.append((path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        described = ascii((self._described, row.line, row.fault, row.digest, sorted(marks)))
        return hashlib.sha256(described.encode()).hexdigest()

    @functools.cached_property
    def _described(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()

    def dumps(self, row: Row, outputs: list[int]) -> list[Dump]:
        return find_dumps(self.outputs, dump_names(row), outputs)

    def judge(self, files: CaseFiles) -> CaseRecord:
        from ascendjax.runs.tables.judge_case import examine

        return examine(self, files)[0]


def dump_names(row: Row) -> list[str]:
    return [name for name in (row.text("dump_file_prefix"), row.name) if name]
