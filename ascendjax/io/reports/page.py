"""A run as one HTML page that needs no other file and no network."""

import collections
from collections.abc import Mapping, Sequence

import jinja2

from ascendjax.core.errors import printable
from ascendjax.io.reports.facts import RunFacts, fact_rows
from ascendjax.io.reports.map_axes import map_side
from ascendjax.io.reports.path_coverage import path_coverage
from ascendjax.io.reports.record import (
    CaseRecord,
    cause_label,
    finite_compared,
    likeliest_cause,
    shapes_label,
    verdict_labels,
)
from ascendjax.io.reports.rule_texts import RULE_TEXTS
from ascendjax.io.reports.stories import failure_stories
from ascendjax.io.reports.summary import (
    cases_by_message,
    cases_by_warning,
    count_rules,
    list_names,
)
from ascendjax.io.reports.verdict import RunVerdict, conclude

GENERATOR_TAG = '<meta name="generator" content="ascendjax">'
"""This tells our page from a user's file of the same name."""

_MAX_LISTED = 12
"""A list of rules or of reasons shows so many, and counts the rest."""
_BOUND = "bound"
"""Records hold the verdict of the error bound under this name."""
_FIGURES = ("wrong", "max_abs_error", "max_share_of_bound", "allowance_share")
"""The list of cases has a column for each of these."""
_WORST_FIRST = ("failed", "error", "warned", "skipped", "passed")


def report_page(cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts) -> bytes:
    """Return the bytes of report.html. `counts` has the number of cases with each status."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ascendjax.io.reports", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    verdict = conclude(cases, facts)
    warnings = cases_by_warning(cases)
    # Thousands of cases may share a long warning, so a row holds only its number.
    warning_numbers = {text: number for number, text in enumerate(warnings)}
    worst_first = sorted(cases, key=_rank)
    page = environment.get_template("report.html").render(
        generator_tag=GENERATOR_TAG,
        verdict=verdict,
        tone=_tone(verdict, counts),
        counts=counts,
        facts=facts,
        fact_rows=fact_rows(facts),
        seeds=sorted({case.seed for case in cases if case.seed is not None}),
        rules=count_rules(cases).most_common(),
        rule_texts=_rules_in_use(cases),
        finite=sum(map(finite_compared, cases)),
        warnings=warnings,
        unjudged={status: cases_by_message(cases, status) for status in ("error", "skipped")},
        coverage=sorted(_count_coverage(cases).items()),
        paths=path_coverage(cases),
        agreement=_count_agreement(cases),
        stories=failure_stories(cases),
        case_list={
            "warnings": [printable(text) for text in warnings],
            "rows": [_table_row(case, warning_numbers) for case in worst_first],
        },
        max_listed=_MAX_LISTED,
        list_names=list_names,
        map_side=map_side,
    )
    return page.encode()


def _spell_out_controls(value: object) -> object:
    """Spell out the control characters in any plain text that the template prints."""
    # Escaped markup is a subclass of str, and would be escaped twice if it became a plain one.
    return printable(value) if type(value) is str else value


def _tone(verdict: RunVerdict, counts: Mapping[str, int]) -> str:
    """Return the class that colours the headline. Only a run with nothing to add is green."""
    if counts["failed"] or verdict.objections:
        return "failed"
    return "passed" if verdict.is_clean else "warning"


def _rank(case: CaseRecord) -> int:
    """Return a case's place in the order from failures to plain passes."""
    is_warned_pass = case.status == "passed" and case.warnings
    return _WORST_FIRST.index("warned" if is_warned_pass else case.status)


def _rules_in_use(cases: Sequence[CaseRecord]) -> dict[str, str]:
    """Return the definition of each rule that gave a verdict, under its name."""
    used = set()
    for case in cases:
        used.add(case.standard)
        used.update(case.verdicts)
    return {name: text for name, text in RULE_TEXTS.items() if name in used}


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


def _table_row(case: CaseRecord, warning_numbers: Mapping[str, int]) -> dict[str, object]:
    """Return what is known of a case, under the keys that the page's headings and script name."""
    texts = {
        "name": case.name,
        "status": case.status,
        "operation": case.operation,
        "dtype": case.dtype,
        "inputs": shapes_label(case.input_shapes),
        "outputs": shapes_label(case.output_shapes),
        "verdicts": ", ".join(verdict_labels(case)),
        "cause": cause_label(case),
        "remark": likeliest_cause(case) or case.message,
        "carried_from": case.carried_from,
    }
    row: dict[str, object] = {key: printable(text) for key, text in texts.items() if text}
    row |= {name: case.figures[name] for name in _FIGURES if name in case.figures}
    row["rank"] = _rank(case)
    row["elements"] = case.elements
    if case.warnings:
        row["warnings"] = [warning_numbers[text] for text in case.warnings]
    return row
