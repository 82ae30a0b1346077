"""The files of a report folder: writing them, and removing those of an earlier run."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from ascendjax.core.errors import AscendError, printable
from ascendjax.io.atomic import atomic_file, write_atomically, writing
from ascendjax.io.reports.page import RunFacts, report_page
from ascendjax.io.reports.record import (
    CaseRecord,
    as_json,
    cause_label,
    finite_compared,
    likeliest_cause,
    rule_label,
    verdict_labels,
)
from ascendjax.io.reports.summary import failure_groups, summary_lines

FORMAT_VERSION = 1

_SIGNATURES = {
    "junit.xml": rb'<testsuite [^>]*name="ascendjax"',
    "results.json": rb'\A\{\s*"format_version": \d+,\s*"counts": \{\s*"passed"',
    "summary.txt": rb"\d+ passed, \d+ failed, \d+ error, \d+ skipped\s*\Z",
    "report.html": rb'<meta name="generator" content="ascendjax">',
    "cases.csv": rb"\A\xef\xbb\xbfname,line,status,operation,dtype,rule,verdicts,",
}
"""Each pattern tells our report from a user's file of the same name.

They are part of the stored formats: they must go on matching what earlier releases wrote.
"""
_SIGNATURE_BYTES = 512
"""A signature lies within so many bytes of the start or the end of its file."""
_FALLBACK_NAMES = {"report.html": "ascendjax-report.html", "cases.csv": "ascendjax-cases.csv"}
"""These reports give way to a user's file, as the table itself may well be called cases.csv."""

_JUNIT_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_CSV_COLUMNS = (
    "name",
    "line",
    "status",
    "operation",
    "dtype",
    "rule",
    "verdicts",
    "wrong",
    "finite_compared",
    "max_abs_error",
    "cause",
    "message",
    "warnings",
)


def write_reports(
    folder: Path, cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts
) -> None:
    """Write all five reports into `folder`. `counts` has the number of cases with each status."""
    summary = "".join(f"{line}\n" for line in summary_lines(cases, counts))
    write_atomically(folder / "summary.txt", summary.encode())
    with atomic_file(folder / "results.json") as file:
        # A large run's text is written in pieces, so that it is never all in memory.
        pieces = json.JSONEncoder(indent=1).iterencode(results_document(cases, counts))
        file.writelines(piece.encode() for piece in pieces)
    write_atomically(folder / "junit.xml", _junit_xml(cases, counts))
    write_atomically(_report_path(folder, "cases.csv"), _cases_csv(cases))
    write_atomically(_report_path(folder, "report.html"), report_page(cases, counts, facts))


def withdraw_reports(folder: Path) -> None:
    """Remove an earlier run's reports, which would pass for this run's if it stopped early.

    A user's file that stands where a report must go is left alone, and raises an error.
    """
    users_files = []
    for name in _SIGNATURES:
        path = _report_path(folder, name)
        if _is_our_report(path, name):
            with writing(path):
                path.unlink()
        elif path.exists():
            users_files.append(path)
    if users_files:
        raise AscendError(
            f"{users_files[0]} is not a report of ours; move it, or give another --report."
        )


def _report_path(folder: Path, name: str) -> Path:
    """Return where the report `name` goes, which is elsewhere if a user's file has that name."""
    path = folder / name
    if name in _FALLBACK_NAMES and path.exists() and not _is_our_report(path, name):
        return folder / _FALLBACK_NAMES[name]
    return path


def _is_our_report(path: Path, name: str) -> bool:
    """Tell whether a file has the signature of the report `name`, or is empty and so no loss."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SIGNATURE_BYTES)
        file.seek(max(path.stat().st_size - _SIGNATURE_BYTES, 0))
        tail = file.read()
    if not head:
        return True
    return any(re.search(_SIGNATURES[name], end) for end in (head, tail))


def results_document(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> dict[str, object]:
    """Return the object that results.json holds, and that `--json` prints."""
    document: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "counts": counts,
        "cases": [as_json(case) for case in cases],
    }
    groups = []
    for group in failure_groups(cases):
        names = [case.name for case in group.cases]
        groups.append({"cause": group.cause, "in_common": group.in_common, "cases": names})
    if groups:
        document["groups"] = groups
    return document


def _junit_xml(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> bytes:
    """Return the run as JUnit XML, which CI servers display."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        tests=str(len(cases)),
        failures=str(counts["failed"]),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
        name="ascendjax",
    )
    for case in cases:
        name = printable(case.name)
        element = ElementTree.SubElement(suite, "testcase", name=name, classname="ascendjax")
        if case.status in _JUNIT_TAGS:
            tag = _JUNIT_TAGS[case.status]
            detail = ElementTree.SubElement(element, tag, message=printable(case.message))
            detail.text = "\n".join(map(printable, case.explanation))
        if case.standard:
            lines = [rule_label(case), f"{finite_compared(case)} finite values compared"]
            lines += [f"warning: {printable(text)}" for text in case.warnings]
            ElementTree.SubElement(element, "system-out").text = "\n".join(lines)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _cases_csv(cases: Sequence[CaseRecord]) -> bytes:
    """Return the run as CSV, with a row for each case."""
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, _CSV_COLUMNS)
    writer.writeheader()
    for case in cases:
        writer.writerow({column: _escape_formula(cell) for column, cell in _csv_row(case).items()})
    # Spreadsheets recognise UTF-8 only by its byte-order mark.
    return text.getvalue().encode("utf-8-sig")


def _csv_row(case: CaseRecord) -> dict[str, object]:
    """Return a case's cells, under the names of their columns."""
    cause = likeliest_cause(case)
    return {
        "name": case.name,
        "line": case.line,
        "status": case.status,
        "operation": case.operation,
        "dtype": case.dtype,
        "rule": rule_label(case),
        "verdicts": "; ".join(verdict_labels(case)),
        "wrong": case.figures.get("wrong", ""),
        "finite_compared": finite_compared(case),
        "max_abs_error": case.figures.get("max_abs_error", ""),
        "cause": cause_label(case),
        "message": case.message if cause is None else f"{case.message} {cause}",
        "warnings": "; ".join(case.warnings),
    }


def _escape_formula(cell: object) -> object:
    """Put a quote before text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{printable(cell)}"
    return printable(cell)
