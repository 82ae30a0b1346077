"""The files of a report folder."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file, writing
from ascendjax.io.reports.groups import failure_groups
from ascendjax.io.reports.junit import junit_xml
from ascendjax.io.reports.page import RunFacts, report_page
from ascendjax.io.reports.record import CaseRecord, as_json
from ascendjax.io.reports.spreadsheet import cases_csv
from ascendjax.io.reports.summary import summary_lines

FORMAT_VERSION = 1


_MARKS = {
    "junit.xml": rb'<testsuite [^>]*name="ascendjax"',
    "results.json": rb'\A\{\s*"format_version": \d+,\s*"counts": \{\s*"passed"',
    "summary.txt": rb"\d+ passed, \d+ failed, \d+ error, \d+ skipped\s*\Z",
    "report.html": rb'<meta name="generator" content="ascendjax">',
    "cases.csv": rb"\A\xef\xbb\xbfname,line,status,operation,dtype,rule,verdicts,",
}
"""What tells each report from a user's file of the same name, at its start or its end."""
_LOOKED_AT = 512
_YIELDING, _PREFIX = ("report.html", "cases.csv"), "ascendjax-"
"""These give way to a user's file, as the table itself may well be called cases.csv."""


def _path(folder: Path, name: str) -> Path:
    path = folder / name
    is_taken = name in _YIELDING and path.exists() and not _is_ours(path)
    return folder / f"{_PREFIX}{name}" if is_taken else path


def withdraw_reports(folder: Path) -> None:
    """Remove an earlier run's reports, which would pass for this run's if it stopped early."""
    found = [path for name in _MARKS if (path := _path(folder, name)).exists()]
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
        return not start or any(
            re.search(_MARKS[path.name.removeprefix(_PREFIX)], end) for end in (start, file.read())
        )


def results_document(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> dict[str, object]:
    """What results.json holds, and `--json` prints."""
    groups = [
        {
            "cause": group.cause,
            "in_common": group.in_common,
            "cases": [case.name for case in group.cases],
        }
        for group in failure_groups(cases)
    ]
    document = {
        "format_version": FORMAT_VERSION,
        "counts": counts,
        "cases": list(map(as_json, cases)),
    }
    return document | {"groups": groups} if groups else document


def write_reports(
    folder: Path, cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts
) -> None:
    with atomic_file(folder / "summary.txt") as file:
        file.write("\n".join([*summary_lines(cases, counts), ""]).encode())
    with atomic_file(folder / "results.json") as file:
        parts = json.JSONEncoder(indent=1).iterencode(results_document(cases, counts))
        file.writelines(part.encode() for part in parts)
    with atomic_file(folder / "junit.xml") as file:
        file.write(junit_xml(cases, counts))
    with atomic_file(_path(folder, "cases.csv")) as file:
        file.write(cases_csv(cases))
    with atomic_file(_path(folder, "report.html")) as file:
        file.write(report_page(cases, counts, facts))
