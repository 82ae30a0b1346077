"""Which paths through a kernel a run's cases took, and which they never did."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.conv.tiling.kernel_path import KernelPath
from ascendjax.io.reports.record import CaseRecord

FROM_DUMP = "dump"
FROM_GET_TILING = "get_tiling"
"""These two are the values of a record's `paths_from`."""


class PathCoverage(NamedTuple):
    """This counts the judged cases on each path."""

    cases: dict[KernelPath, int]
    """The number of cases that took each path. Every path has an entry."""
    failed: dict[KernelPath, int]
    """How many of those failed."""
    remarks: list[str]
    """Sentences on whose tilings were counted, and on the cases that were left out."""

    @property
    def never_taken(self) -> list[KernelPath]:
        return [path for path, count in self.cases.items() if not count]

    @property
    def sentence(self) -> str:
        """Say how many paths were covered, and name the others."""
        covered = len(self.cases) - len(self.never_taken)
        text = f"Tiling paths covered: {covered} of {len(self.cases)}."
        if self.never_taken:
            text += f" Never taken: {', '.join(self.never_taken)}."
        return text

    def lines(self) -> list[str]:
        """Put the coverage in words, with the number of cases on each path that was taken."""
        lines = [self.sentence]
        taken = [f"{path} {count}" for path, count in self.cases.items() if count]
        if taken:
            lines.append(f"  Cases on each: {', '.join(taken)}.")
        return [*lines, f"  {' '.join(self.remarks)}"]

    def as_json(self) -> dict[str, object]:
        """Return the object that results.json holds."""
        return {
            "covered": {path.value: count for path, count in self.cases.items() if count},
            "never_taken": [path.value for path in self.never_taken],
            "remarks": self.remarks,
        }


def path_coverage(cases: Sequence[CaseRecord]) -> PathCoverage | None:
    """Count the cases on each path. Return None if the run knows the paths of no case."""
    known = [case for case in cases if case.paths_from]
    if not known:
        return None
    taken = collections.Counter[str]()
    failed = collections.Counter[str]()
    for case in known:
        taken.update(case.paths)
        if case.status == "failed":
            failed.update(case.paths)
    return PathCoverage(
        cases={path: taken[path] for path in KernelPath},
        failed={path: failed[path] for path in KernelPath},
        remarks=_remarks(cases),
    )


def _remarks(cases: Sequence[CaseRecord]) -> list[str]:
    sources = collections.Counter(case.paths_from for case in cases if case.standard)
    remarks = []
    if sources[FROM_DUMP]:
        remarks.append(f"{sources[FROM_DUMP]} case(s) are counted by their dumped tilings.")
    if sources[FROM_GET_TILING]:
        remarks.append(
            f"{sources[FROM_GET_TILING]} case(s) have no usable dumped tiling, and are counted by "
            "get_tiling's; the kernel's own may take other paths."
        )
    unusable = [case for case in cases if case.tiling_problem]
    if unusable:
        remarks.append(
            f"{len(unusable)} dumped tiling(s) could not be used, as for {unusable[0].name}: "
            f"{unusable[0].tiling_problem}"
        )
    if sources[""]:
        remarks.append(
            f"{sources['']} judged case(s) are not counted: only the tilings of forward "
            "convolutions are known."
        )
    return remarks
