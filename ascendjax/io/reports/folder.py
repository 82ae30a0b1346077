"""The files of a report folder: writing them, and setting aside those of an earlier run."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascendjax.core.errors import AscendError, printable
from ascendjax.io.atomic import atomic_file, write_atomically, writing
from ascendjax.io.reports.facts import RunFacts, fact_rows
from ascendjax.io.reports.junit import SUITE_NAME, junit_xml
from ascendjax.io.reports.page import GENERATOR_TAG, report_page
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.results_file import (
    GENERATOR,
    RESULTS_NAME,
    StoredRun,
    read_results,
    results_document,
)
from ascendjax.io.reports.spreadsheet import FIRST_COLUMNS, cases_csv
from ascendjax.io.reports.summary import summary_lines
from ascendjax.io.reports.verdict import conclude
from ascendjax.io.runs.replay_folder import OWN_FOLDER

_PREVIOUS = Path(OWN_FOLDER, "previous")
"""The reports of the run before are kept here, inside the report folder."""

_SUMMARY_TITLE = "# ascendjax report"
_MARKS = {
    "junit.xml": f' name="{SUITE_NAME}">'.encode(),
    RESULTS_NAME: f'"generator": "{GENERATOR}"'.encode(),
    "summary.txt": _SUMMARY_TITLE.encode(),
    "report.html": GENERATOR_TAG.encode(),
    "cases.csv": codecs.BOM_UTF8 + ",".join(FIRST_COLUMNS).encode(),
}
"""Each report has a mark near its start, which tells it from a user's file of the same name.

The marks are part of the stored formats, and never change. The rest of a report is free to.
"""
_UNMARKED = {
    "junit.xml": rb'<testsuite [^>]*name="ascendjax"',
    RESULTS_NAME: rb'\A\{\s*"format_version": \d+,\s*"counts": \{\s*"passed"',
    "summary.txt": rb"\d+ passed, \d+ failed, \d+ error, \d+ skipped\s*\Z",
}
"""These patterns know the reports of releases that wrote no mark. New reports need not match."""
_END_BYTES = 512
"""A mark or a pattern lies within so many bytes of one end of its file."""
_FALLBACK_NAMES = {"report.html": "ascendjax-report.html", "cases.csv": "ascendjax-cases.csv"}
"""These reports give way to a user's file, as the table itself may well be called cases.csv."""


def write_reports(
    folder: Path, cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts
) -> None:
    """Write all five reports into `folder`. `counts` has the number of cases with each status."""
    write_atomically(folder / "summary.txt", _summary_text(cases, counts, facts))
    with atomic_file(folder / RESULTS_NAME) as file:
        # A large run's text is written in pieces, so that it is never all in memory.
        pieces = json.JSONEncoder(indent=1).iterencode(results_document(cases, counts, facts))
        file.writelines(piece.encode() for piece in pieces)
    write_atomically(folder / "junit.xml", junit_xml(cases, counts, facts))
    write_atomically(_report_path(folder, "cases.csv"), cases_csv(cases, facts))
    write_atomically(_report_path(folder, "report.html"), report_page(cases, counts, facts))


def _summary_text(cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts) -> bytes:
    lines = [_SUMMARY_TITLE, conclude(cases, facts).headline]
    lines += [f"{heading}: {text}" for heading, text in fact_rows(facts)]
    lines += ["", *summary_lines(cases, counts, facts=facts)]
    return "".join(f"{printable(line)}\n" for line in lines).encode()


def withdraw_reports(folder: Path) -> None:
    """Set an earlier run's reports aside, as they would pass for this run's if it stopped early.

    A user's file that stands where a report must go is left alone, and raises an error.
    """
    users_files = []
    for name in _MARKS:
        path = _report_path(folder, name)
        if _is_our_report(path, name):
            with writing(path):
                (folder / _PREVIOUS).mkdir(parents=True, exist_ok=True)
                path.replace(folder / _PREVIOUS / name)
        elif path.exists():
            users_files.append(path)
    if users_files:
        raise AscendError(
            f"{users_files[0]} is not a report of ours; move it, or give another --report."
        )


def last_results(folder: Path) -> StoredRun | None:
    """Return the last run that finished in a report folder, or None if none has."""
    # Another process may set the file aside at any moment, so it is opened without a look first.
    for path in (folder / RESULTS_NAME, folder / _PREVIOUS / RESULTS_NAME):
        try:
            return read_results(path)
        except FileNotFoundError:
            continue
    return None


def _report_path(folder: Path, name: str) -> Path:
    """Return where the report `name` goes, which is elsewhere if a user's file has that name."""
    path = folder / name
    if name in _FALLBACK_NAMES and path.exists() and not _is_our_report(path, name):
        return folder / _FALLBACK_NAMES[name]
    return path


def _is_our_report(path: Path, name: str) -> bool:
    """Tell whether a file is our report `name`, or is empty and so no loss."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        tail = file.read()
    if not head or _MARKS[name] in head:
        return True
    return name in _UNMARKED and any(re.search(_UNMARKED[name], end) for end in (head, tail))
