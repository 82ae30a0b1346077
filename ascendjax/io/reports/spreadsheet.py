"""A run as CSV, with a row for each case."""

import csv
import io
from collections.abc import Sequence

from ascendjax.core.errors import printable
from ascendjax.io.reports.facts import RunFacts
from ascendjax.io.reports.path_coverage import path_coverage
from ascendjax.io.reports.record import (
    CaseRecord,
    cause_label,
    figures_label,
    finite_compared,
    likeliest_cause,
    rule_label,
    shapes_label,
    verdict_labels,
)
from ascendjax.io.reports.verdict import conclude

FIRST_COLUMNS = ("name", "line", "status", "operation", "dtype", "rule", "verdicts")
"""Every release starts with these, and they tell our file from a user's of the same name."""
_COLUMNS = (
    *FIRST_COLUMNS,
    "wrong",
    "finite_compared",
    "max_abs_error",
    "cause",
    "message",
    "warnings",
    "max_share_of_bound",
    "allowance_share",
    "figures",
    "input_shapes",
    "output_shapes",
    "paths",
    "paths_from",
    "carried_from",
    "run",
)


def cases_csv(cases: Sequence[CaseRecord], facts: RunFacts) -> bytes:
    """Return the bytes of cases.csv."""
    verdict = conclude(cases, facts)
    # CSV has no place for a remark on the whole, and any row may be filtered out. So each has it.
    sentences = [f"{verdict.headline}.", *verdict.notes]
    coverage = path_coverage(cases)
    if coverage is not None:
        sentences.append(coverage.sentence)
    about_the_run = " ".join(sentences)
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for case in cases:
        cells = _cells(case) | {"run": about_the_run}
        writer.writerow({column: _escape_formula(cell) for column, cell in cells.items()})
    # Spreadsheets recognise UTF-8 only by its byte-order mark.
    return text.getvalue().encode("utf-8-sig")


def _cells(case: CaseRecord) -> dict[str, object]:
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
        "max_share_of_bound": case.figures.get("max_share_of_bound", ""),
        "allowance_share": case.figures.get("allowance_share", ""),
        "figures": figures_label(case),
        "input_shapes": shapes_label(case.input_shapes),
        "output_shapes": shapes_label(case.output_shapes),
        "paths": ", ".join(case.paths),
        "paths_from": case.paths_from,
        "carried_from": case.carried_from,
    }


def _escape_formula(cell: object) -> object:
    """Put a quote before text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{printable(cell)}"
    return printable(cell)
