"""A run as JUnit XML, which CI servers display."""

from collections.abc import Iterable, Mapping, Sequence
from xml.etree import ElementTree

from ascendjax.core.errors import listed, printable
from ascendjax.io.reports.facts import RunFacts, fact_rows
from ascendjax.io.reports.path_coverage import path_coverage
from ascendjax.io.reports.record import CaseRecord, figures_label, finite_compared, rule_label
from ascendjax.io.reports.verdict import conclude

SUITE_NAME = "ascendjax"

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def junit_xml(cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts) -> bytes:
    """Return the bytes of junit.xml. `counts` has the number of cases with each status."""
    verdict = conclude(cases, facts)
    # A server goes by the test cases alone, so a run that only strictness fails needs one more.
    extra_failures = 1 if verdict.objections else 0
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        tests=str(len(cases) + extra_failures),
        failures=str(counts["failed"] + extra_failures),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
        name=SUITE_NAME,
    )
    properties = ElementTree.SubElement(suite, "properties")
    labels = [(f"label.{key}", value) for key, value in facts.labels.items()]
    for name, value in [("Headline", verdict.headline), *fact_rows(facts), *labels]:
        ElementTree.SubElement(properties, "property", name=printable(name), value=printable(value))

    for case in cases:
        _add_case(suite, case)
    if verdict.objections:
        element = ElementTree.SubElement(suite, "testcase", name="--strict", classname=SUITE_NAME)
        ElementTree.SubElement(element, "failure", message=listed(verdict.objections))
    lines = [verdict.headline, *verdict.notes]
    coverage = path_coverage(cases)
    if coverage is not None:
        lines += coverage.lines()
    ElementTree.SubElement(suite, "system-out").text = _text(lines)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _add_case(suite: ElementTree.Element, case: CaseRecord) -> None:
    name = printable(case.name)
    element = ElementTree.SubElement(suite, "testcase", name=name, classname=SUITE_NAME)
    if case.status in _TAGS:
        detail = ElementTree.SubElement(element, _TAGS[case.status])
        detail.set("message", printable(case.message))
        detail.text = _text(case.explanation)

    lines = []
    if case.standard:
        lines += [rule_label(case), f"{finite_compared(case)} finite values compared"]
        lines.append(figures_label(case))
    lines += [f"warning: {text}" for text in case.warnings]
    if case.carried_from:
        lines.append(f"carried over from the run of {case.carried_from}")
    if lines:
        ElementTree.SubElement(element, "system-out").text = _text(lines)


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
