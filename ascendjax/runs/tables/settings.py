"""The settings by which a table's cases are judged, and the fingerprint that lets a run resume."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ascendjax.core.chips import Soc, chip_identity
from ascendjax.core.errors import AscendError
from ascendjax.io.runs.dumps import MAX_OUTPUTS, Dump, find_dumps
from ascendjax.io.runs.replay_folder import ReplayFolder
from ascendjax.io.tables.dialects import find_dialect
from ascendjax.io.tables.rows import Row
from ascendjax.verification import rules

if TYPE_CHECKING:
    from ascendjax.conv.tiling.struct import Tiling

_MAX_BUILT_IN_OUTPUTS = 3
"""A fingerprint is taken without parsing the row, so it looks for all the outputs it could have."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    """What the user chose for all cases of a run."""

    goldens: Path
    """The folder that `write_goldens` filled."""
    outputs: Path
    """The folder of the device's dumps."""
    standard: str | None
    """The rule for convolutions and the user's operations, or None for the default of each."""
    thresholds: dict[str, float | str]
    saturate: bool
    soc: Soc
    by_both_rules: bool = False
    """Whether to record, for a convolution, the verdicts of the bound and of a vendor's rule.

    Only a sign-off needs that. Its records also get the paths that their tilings take.
    """
    tiling: Tiling | None = None
    """The tiling to assume, in place of any that the device dumped."""
    function_digests: dict[str, str] = dataclasses.field(default_factory=dict)
    """A digest of each of the user's operations, under its name."""
    tile: tuple[int, int] | None = None
    """The (M, N) of the tiles in which to place the errors of a matrix product."""

    def __post_init__(self) -> None:
        for folder in (self.goldens, self.outputs):
            if not folder.is_dir():
                raise AscendError(f"{folder} is not a folder.")
        # An unknown rule or threshold is refused once here, and not again for every row.
        rules.rule_for_sums(self.standard, np.dtype("float16"), self.thresholds)

    def dumps_of(self, row: Row) -> list[Dump]:
        """Find a row's dumps without parsing it, and so also those that it may not ask for."""
        count = MAX_OUTPUTS if self.function_digest(row) else _MAX_BUILT_IN_OUTPUTS
        return find_dumps(self.outputs, row, range(count))

    def function_digest(self, row: Row) -> str:
        """Return the digest of a row's operation if that is one of the user's, or else nothing."""
        if not self.function_digests or row.fault:
            return ""
        try:
            return self.function_digests.get(find_dialect(row).operation_name(row), "")
        except AscendError:
            return ""  # the row gets its error when it is judged

    def fingerprint(self, row: Row) -> str:
        """Return a digest that changes with anything that could change the row's outcome."""
        stamps = []
        for path in self._files_read_for(row):
            with contextlib.suppress(OSError):
                stat = path.stat()
                stamps.append((path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        text = ascii((self._digest, row.line, row.fault, row.digest, sorted(stamps)))
        return hashlib.sha256((text + self.function_digest(row)).encode()).hexdigest()

    @functools.cached_property
    def _digest(self) -> str:
        """A digest of the settings. Stored journals depend on every character of its text."""
        text = (
            f"Validator(goldens={self.goldens!a}, outputs={self.outputs!a}, "
            f"standard={self.standard!a}, thresholds={self.thresholds!a}, "
            f"saturate={self.saturate!a}, soc={chip_identity(self.soc)}, "
            f"by_both_rules={self.by_both_rules!a}, tiling={self.tiling!a})"
        )
        if self.tile is not None:
            text += ascii(self.tile)
        return hashlib.sha256(text.encode()).hexdigest()

    def _files_read_for(self, row: Row) -> list[Path | os.DirEntry[str]]:
        """List the files on which the row's outcome depends. Some of them may not exist."""
        if row.fault:
            return []
        folder = ReplayFolder(self.goldens, row.name)
        paths: list[Path | os.DirEntry[str]] = [folder.record_path]
        with contextlib.suppress(OSError):
            paths += os.scandir(folder.path)
        # A row whose dumps may not be looked for gets its error when it is judged.
        with contextlib.suppress(AscendError, OSError):
            for dump in self.dumps_of(row):
                paths.append(dump.path)
                if dump.tiling is not None:
                    paths.append(dump.tiling)
        return paths


def standard_name(standard: str | None) -> str | None:
    """Return our own name for a rule that the user named, or None for the error bound."""
    return None if rules.is_bound(standard) else rules.own_name(str(standard))
