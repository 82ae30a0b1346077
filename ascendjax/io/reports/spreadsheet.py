"""A run's records as CSV, a row for each case."""

import csv
import io
from collections.abc import Sequence

from ascendjax.core.errors import printable
from ascendjax.io.reports.groups import cause_of
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.summary import finite_compared, rule_of

COLUMNS = (
    *("name", "line", "status", "operation", "dtype", "rule", "verdicts", "wrong"),
    *("finite_compared", "max_abs_error", "cause", "message", "warnings"),
)


def cells_of(case: CaseRecord) -> list[object]:
    verdicts = (f"{k} {'passed' if passed else 'failed'}" for k, passed in case.verdicts.items())
    causes = [*case.causes.values()][:1]
    return [
        *(case.name, case.line, case.status, case.operation, case.dtype),
        *(rule_of(case), "; ".join(verdicts), case.figures.get("wrong", "")),
        *(finite_compared(case), case.figures.get("max_abs_error", "")),
        cause_of(case) if case.status == "failed" else "",
        " ".join([case.message, *causes]),
        "; ".join(case.warnings),
    ]


def cases_csv(cases: Sequence[CaseRecord]) -> bytes:
    """With the mark by which spreadsheets tell UTF-8."""
    text = io.StringIO(newline="")
    csv.writer(text).writerows([COLUMNS, *(map(_inert, cells_of(case)) for case in cases)])
    return text.getvalue().encode("utf-8-sig")


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)
