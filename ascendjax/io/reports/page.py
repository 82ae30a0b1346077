"""A run as one HTML page that needs no other file and no network."""

import collections
import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from ascendjax import __version__
from ascendjax.core.errors import printable
from ascendjax.io.reports.record import (
    CaseRecord,
    cause_label,
    finite_compared,
    likeliest_cause,
    verdict_labels,
)
from ascendjax.io.reports.summary import cases_by_warning, count_rules, failure_groups

_MAX_RULES_LISTED = 12
_BOUND = "bound"
"""Records hold the verdict of the error bound under this name."""


class RunFacts(NamedTuple):
    """These are the facts that a sign-off must record besides the cases."""

    table: str
    """The name of the table's file."""
    checksum: str
    """The SHA-256 of that file."""
    rows: int
    """The number of rows in the whole table, of which a run may take only a part."""
    soc: str
    saturate: bool


def report_page(cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts) -> bytes:
    """Return the bytes of report.html. `counts` has the number of cases with each status."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ascendjax.io.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    rules = count_rules(cases)
    page = environment.get_template("report.html").render(
        verdict=_headline(counts),
        counts=counts,
        total=len(cases),
        facts=facts,
        seeds=sorted({case.seed for case in cases if case.seed is not None}),
        rules=rules.most_common(_MAX_RULES_LISTED),
        more_rules=max(len(rules) - _MAX_RULES_LISTED, 0),
        finite=sum(map(finite_compared, cases)),
        warnings=cases_by_warning(cases),
        version=__version__,
        date=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"),
        coverage=sorted(_count_coverage(cases).items()),
        agreement=_count_agreement(cases),
        groups=failure_groups(cases),
        rows=[_table_row(case) for case in cases],
    )
    return page.encode()


def _spell_out_controls(value: object) -> object:
    """Spell out the control characters in any plain text that the template prints."""
    # Escaped markup is a subclass of str, and would be escaped twice if it became a plain one.
    return printable(value) if type(value) is str else value


def _headline(counts: Mapping[str, int]) -> str:
    """Return the one word at the top of the page, which is also a class in its style sheet."""
    if counts["failed"]:
        return "Failed"
    if counts["passed"] and not counts["error"]:
        return "Passed"
    return "Incomplete"


def _count_coverage(cases: Sequence[CaseRecord]) -> dict[tuple[str, str], collections.Counter]:
    """Count the cases with each status, for each pair of an operation and a type."""
    coverage = collections.defaultdict[tuple[str, str], collections.Counter](collections.Counter)
    for case in cases:
        operation = case.operation or "not read"
        coverage[operation, case.dtype][case.status] += 1
    return coverage


def _count_agreement(cases: Sequence[CaseRecord]) -> dict[str, collections.Counter]:
    """For each vendor's rule, count the cases by (the bound's verdict, that rule's verdict)."""
    agreement = collections.defaultdict[str, collections.Counter](collections.Counter)
    for case in cases:
        if _BOUND not in case.verdicts:
            continue
        for rule, passed in case.verdicts.items():
            if rule != _BOUND:
                agreement[rule][case.verdicts[_BOUND], passed] += 1
    return agreement


def _table_row(case: CaseRecord) -> list[str]:
    """Return a case's cells, in the order of the headings of the template's table of cases."""
    verdicts = ", ".join(verdict_labels(case))
    remark = likeliest_cause(case) or case.message or "; ".join(case.warnings)
    cells = [
        case.name,
        case.status,
        case.operation,
        case.dtype,
        verdicts,
        cause_label(case),
        remark,
    ]
    return [printable(cell) for cell in cells]
