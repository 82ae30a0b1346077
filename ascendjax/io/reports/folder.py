"""The files of a report folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascendjax.io.atomic import atomic_file
from ascendjax.io.reports.junit import junit_xml
from ascendjax.io.reports.record import CaseRecord, as_json
from ascendjax.io.reports.summary import summary_lines

FORMAT_VERSION = 1


def results_document(cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> dict[str, object]:
    """What results.json holds, and `--json` prints."""
    return {"format_version": FORMAT_VERSION, "counts": counts, "cases": list(map(as_json, cases))}


def write_reports(folder: Path, cases: Sequence[CaseRecord], counts: Mapping[str, int]) -> None:
    with atomic_file(folder / "summary.txt") as file:
        file.write("\n".join([*summary_lines(cases, counts), ""]).encode())
    with atomic_file(folder / "results.json") as file:
        parts = json.JSONEncoder(indent=1).iterencode(results_document(cases, counts))
        file.writelines(part.encode() for part in parts)
    with atomic_file(folder / "junit.xml") as file:
        file.write(junit_xml(cases, counts))
