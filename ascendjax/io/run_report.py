"""A validation run's outcomes as a summary, as JSON and as JUnit XML."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ascendjax.core.errors import printable
from ascendjax.io.atomic import atomic_file

FORMAT_VERSION = 1
STATUSES = ("passed", "failed", "error", "skipped")
_JUNIT_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def run_document(
    outcomes: Sequence[dict[str, Any]], statuses: Sequence[str] = STATUSES
) -> dict[str, Any]:
    tally = collections.Counter(outcome["status"] for outcome in outcomes)
    counts = {status: tally[status] for status in statuses}
    return {"format_version": FORMAT_VERSION, "counts": counts, "cases": outcomes}


def summary_lines(document: dict[str, Any], most: int | None = None) -> list[str]:
    """Up to `most` cases of each kind that has something to say, then the rules and the counts."""
    lines, cases = [], document["cases"]
    for status in ("skipped", "error", "failed"):
        chosen = [case for case in cases if case["status"] == status]
        for case in chosen[:most]:
            lines.append(f"{status} {case['name']}: {case['message']}")
            lines += [f"    {line}" for line in case.get("explanation", [])[1:]]
        if most is not None and len(chosen) > most:
            lines.append(f"... and {len(chosen) - most} more {status}")
    rules = collections.Counter(_rule(case) for case in cases if "standard" in case)
    lines += [f"{count} judged by {rule}" for rule, count in rules.items()]
    if dirty := sum(bool(case.get("figures", {}).get("nonzero_pad_lanes")) for case in cases):
        lines.append(f"{dirty} with pad lanes that are not zero")
    lines.append(", ".join(f"{count} {status}" for status, count in document["counts"].items()))
    return [printable(line) for line in lines]


def _rule(case: dict[str, Any]) -> str:
    limits = ", ".join(f"{k}={v:g}" for k, v in case.get("thresholds", {}).items() if k != "K")
    return f"{case['standard']} ({limits})" if limits else case["standard"]


def write_reports(folder: Path, document: dict[str, Any]) -> None:
    with atomic_file(folder / "summary.txt") as file:
        file.write("\n".join([*summary_lines(document), ""]).encode())
    with atomic_file(folder / "results.json") as file:
        file.writelines(part.encode() for part in json.JSONEncoder(indent=1).iterencode(document))
    with atomic_file(folder / "junit.xml") as file:
        ElementTree.ElementTree(_junit(document)).write(file, "utf-8", xml_declaration=True)


def _junit(document: dict[str, Any]) -> ElementTree.Element:
    counts, root = document["counts"], ElementTree.Element("testsuites")
    totals = {
        "tests": len(document["cases"]),
        "failures": counts["failed"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite = ElementTree.SubElement(
        root, "testsuite", {k: str(v) for k, v in totals.items()}, name="ascendjax"
    )
    for case in document["cases"]:
        element = ElementTree.SubElement(
            suite, "testcase", name=printable(case["name"]), classname="ascendjax"
        )
        if tag := _JUNIT_TAGS.get(case["status"]):
            detail = ElementTree.SubElement(element, tag, message=printable(case["message"]))
            detail.text = "\n".join(map(printable, case.get("explanation", [])))
        if "standard" in case:
            ElementTree.SubElement(element, "system-out").text = _rule(case)
    return root
