"""The files of a report folder."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file, writing
from ascendjax.io.reports.junit import junit_xml
from ascendjax.io.reports.record import CaseRecord, as_json
from ascendjax.io.reports.summary import summary_lines

FORMAT_VERSION = 1


_MARKS = {
    "junit.xml": rb'<testsuite [^>]*name="ascendjax"',
    "results.json": rb'\A\{\s*"format_version": \d+,\s*"counts": \{\s*"passed"',
    "summary.txt": rb"\d+ passed, \d+ failed, \d+ error, \d+ skipped\s*\Z",
}
"""What tells each report from a user's file of the same name, at its start or its end."""
_LOOKED_AT = 512


def withdraw_reports(folder: Path) -> None:
    """Remove an earlier run's reports, which would pass for this run's if it stopped early."""
    found = [folder / name for name in _MARKS if (folder / name).exists()]
    others = [path for path in found if not _is_ours(path)]
    for path in (path for path in found if path not in others):
        with writing(path):
            path.unlink()
    if others:
        raise AscendError(
            f"{others[0]} is not a report of ours; move it, or give another --report."
        )


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_LOOKED_AT)
        file.seek(max(path.stat().st_size - _LOOKED_AT, 0))
        return not start or any(re.search(_MARKS[path.name], end) for end in (start, file.read()))


def results_document(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> dict[str, object]:
    """What results.json holds, and `--json` prints."""
    return {"format_version": FORMAT_VERSION, "counts": counts, "cases": list(map(as_json, cases))}


def write_reports(folder: Path, cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> None:
    with atomic_file(folder / "summary.txt") as file:
        file.write("\n".join([*summary_lines(cases, counts), ""]).encode())
    with atomic_file(folder / "results.json") as file:
        parts = json.JSONEncoder(indent=1).iterencode(results_document(cases, counts))
        file.writelines(part.encode() for part in parts)
    with atomic_file(folder / "junit.xml") as file:
        file.write(junit_xml(cases, counts))
