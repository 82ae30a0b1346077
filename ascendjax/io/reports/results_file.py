"""results.json: the object that it holds, and reading it back, as any release wrote it."""

import dataclasses
import json
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from ascendjax.core.errors import AscendError
from ascendjax.io.reports.facts import RunFacts
from ascendjax.io.reports.path_coverage import path_coverage
from ascendjax.io.reports.record import VALIDATION_STATUSES, CaseRecord, as_json
from ascendjax.io.reports.stories import failure_stories
from ascendjax.io.reports.summary import cases_by_warning
from ascendjax.io.reports.verdict import conclude
from ascendjax.io.text import Json

FORMAT_VERSION = 1
RESULTS_NAME = "results.json"
GENERATOR = "ascendjax"
"""The value of the key "generator", which tells our file from a user's of the same name."""

_Record = TypeVar("_Record", CaseRecord, RunFacts)


class StoredRun(NamedTuple):
    """This is a run of `validate_table`, as its results.json holds it."""

    cases: Sequence[CaseRecord]
    facts: RunFacts
    """The first releases recorded none, and then all the fields are empty."""


def results_document(
    cases: Sequence[CaseRecord], counts: Mapping[str, int], facts: RunFacts
) -> dict[str, object]:
    """Return the object that results.json holds, and that `--json` prints."""
    verdict = conclude(cases, facts)
    warnings = cases_by_warning(cases)
    document: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "counts": counts,
        "generator": GENERATOR,
        "passed": verdict.passed,
        "headline": verdict.headline,
        "judged": verdict.judged,
        "notes": verdict.notes,
        "warnings": {text: len(warned) for text, warned in warnings.items()},
        "run": dataclasses.asdict(facts),
        "cases": [as_json(case) for case in cases],
    }
    coverage = path_coverage(cases)
    if coverage is not None:
        document["paths"] = coverage.as_json()
    groups = []
    for number, story in enumerate(failure_stories(cases)):
        for group in story.groups:
            names = [case.name for case in group.cases]
            groups.append(
                {
                    "cause": group.cause,
                    "in_common": group.in_common,
                    "cases": names,
                    "story": number,
                }
            )
    if groups:
        document["groups"] = groups
    return document


def read_results(path: Path) -> StoredRun:
    """Read a results.json, or what `validate --json` printed."""
    refusal = f"{path} is not a results.json that `validate` wrote"
    try:
        # Given bytes, the parser also takes the UTF-16 in which PowerShell saves a pipe.
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise AscendError(f"{refusal}: {error}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("cases"), list):
        raise AscendError(f"{refusal}: it has no list of cases.")
    version = document.get("format_version")
    if version is None:
        raise AscendError(f"{refusal}: it has no format_version.")
    if version != FORMAT_VERSION:
        raise AscendError(f"{path} is of format {version!r}; upgrade ascendjax.")

    try:
        cases = _as_records(CaseRecord, document["cases"])
        (facts,) = _as_records(RunFacts, [document.get("run", {})])
    except TypeError as error:
        raise AscendError(f"{refusal}: {error}.") from None
    for case in cases:
        if case.status not in VALIDATION_STATUSES:
            raise AscendError(f"{refusal}: {case.name!r} has the status {case.status!r}.")
    for run in facts.earlier_runs:
        if not isinstance(run, dict) or not {"date", "labels"} <= run.keys():
            raise AscendError(f"{refusal}: an earlier run lacks its date or its labels.")
    return StoredRun(cases, facts)


def _as_records(kind: type[_Record], objects: list[Json]) -> list[_Record]:
    """Make a record of each JSON object, or raise `TypeError` if one does not fit.

    Fields that a later version has added are passed over.
    """
    types = {}
    for name, hint in typing.get_type_hints(kind).items():
        container = typing.get_origin(hint)
        types[name] = container if container in (list, Mapping) else hint

    records = []
    for data in objects:
        if not isinstance(data, dict):
            raise TypeError(f"{data!r:.60} stands where an object should")
        fields = {name: value for name, value in data.items() if name in types}
        for name, value in fields.items():
            if not isinstance(value, types[name]):
                raise TypeError(f"{name} cannot be {value!r:.60}")
        records.append(kind(**fields))
    return records
