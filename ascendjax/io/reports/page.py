"""A run as one HTML page that needs no other file and no network."""

import collections
import datetime
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from ascendjax import __version__
from ascendjax.core.errors import printable
from ascendjax.io.reports.groups import cause_of, failure_groups
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.summary import by_warning, finite_compared, rule_of

_MOST_LISTED = 12


class RunFacts(NamedTuple):
    """What a sign-off must record besides the cases."""

    table: str
    checksum: str
    rows: int
    """Of the whole table, of which a run may take a part."""
    soc: str
    saturate: bool


def report_page(cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ascendjax.io.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    coverage = collections.defaultdict[tuple[str, str], collections.Counter](collections.Counter)
    for case in cases:
        coverage[case.operation or "not read", case.dtype][case.status] += 1
    rules = collections.Counter(rule_of(case) for case in cases if case.standard)
    page = environment.get_template("report.html").render(
        verdict=_verdict(counts),
        counts=counts,
        total=len(cases),
        facts=facts,
        seeds=sorted({case.seed for case in cases if case.seed is not None}),
        rules=rules.most_common(_MOST_LISTED),
        more_rules=max(len(rules) - _MOST_LISTED, 0),
        finite=sum(map(finite_compared, cases)),
        warnings=by_warning(cases),
        version=__version__,
        date=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"),
        coverage=sorted(coverage.items()),
        agreement=_agreement(cases),
        groups=failure_groups(cases),
        rows=[list(map(printable, _row(case))) for case in cases],
    )
    return page.encode()


def _verdict(counts: Mapping[str, int]) -> str:
    if counts["failed"]:
        return "Failed"
    return "Passed" if counts["passed"] and not counts["error"] else "Incomplete"


def _agreement(cases: Sequence[CaseRecord]) -> dict[str, collections.Counter]:
    """For each vendor's rule, the cases by (the bound's verdict, that rule's)."""
    found = collections.defaultdict[str, collections.Counter](collections.Counter)
    for case in cases:
        for rule, passed in case.verdicts.items():
            if rule != "bound" and "bound" in case.verdicts:
                found[rule][case.verdicts["bound"], passed] += 1
    return found


def _row(case: CaseRecord) -> list[str]:
    verdicts = (f"{k} {'passed' if passed else 'failed'}" for k, passed in case.verdicts.items())
    cause = cause_of(case) if case.status == "failed" else ""
    remark = next(iter(case.causes.values()), case.message or "; ".join(case.warnings))
    return [case.name, case.status, case.operation, case.dtype, ", ".join(verdicts), cause, remark]
