"""A run's records as JUnit XML, for a CI server."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from ascendjax.core.errors import printable
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.summary import finite_compared, rule_of

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def junit_xml(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> bytes:
    root = ElementTree.Element("testsuites")
    totals = {
        "tests": len(cases),
        "failures": counts["failed"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    attributes = {name: str(total) for name, total in totals.items()}
    suite = ElementTree.SubElement(root, "testsuite", attributes, name="ascendjax")
    for case in cases:
        name = printable(case.name)
        element = ElementTree.SubElement(suite, "testcase", name=name, classname="ascendjax")
        if tag := _TAGS.get(case.status):
            detail = ElementTree.SubElement(element, tag, message=printable(case.message))
            detail.text = "\n".join(map(printable, case.explanation))
        if case.standard:
            lines = [rule_of(case), f"{finite_compared(case)} finite values compared"]
            lines += [f"warning: {printable(text)}" for text in case.warnings]
            ElementTree.SubElement(element, "system-out").text = "\n".join(lines)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
