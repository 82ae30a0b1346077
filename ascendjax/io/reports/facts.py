"""What a run records besides its cases: what was judged, how, when and under which labels."""

import dataclasses
from collections.abc import Iterable, Mapping

from ascendjax.core.errors import AscendError
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.checksums import listing_checksum


@dataclasses.dataclass(frozen=True)
class RunFacts:
    """These facts say what a run over a table looked at. results.json holds them under "run".

    Attributes:
        table: the name of the table's file.
        table_sha256: the checksum of that file.
        rows: the number of rows in the whole table.
        soc: the chip's name.
        saturate: whether the device was taken to turn infinities into the finite limits.
        soc_assumed: whether no chip was given, so that the default was taken.
        soc_sha256: a checksum of the chip's figures, which a chip file may change.
        standard: the rule that was chosen for sums. For `write_goldens`, it is empty.
        thresholds: those of its limits that were given.
        strict: whether anything that is not judged, and any warning, fails the run.
        labels: the user's own notes, such as the kernel's commit.
        date: when the run started, in UTC, as in "2026-01-31T09:30:00Z".
        version: that of ascendjax.
        outputs_sha256: one checksum for all the dumps that were judged.
        only: the patterns that chose a part of the table, if any did.
        left_out: the number of rows that they left out.
        unread_columns: the table's columns that mean nothing here.
        rerun: if only the failures were to be judged again, a sentence on what was done.
        earlier_runs: the `date` and `labels` of each run from which a verdict was carried over.
        operations: a digest of each function that the user gave as an operation, under its name.
    """

    table: str = ""
    table_sha256: str = ""
    rows: int = 0
    soc: str = ""
    saturate: bool = False
    soc_assumed: bool = False
    soc_sha256: str = ""
    standard: str = ""
    thresholds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    strict: bool = False
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    date: str = ""
    version: str = ""
    outputs_sha256: str = ""
    only: list[str] = dataclasses.field(default_factory=list)
    left_out: int = 0
    unread_columns: list[str] = dataclasses.field(default_factory=list)
    rerun: str = ""
    earlier_runs: list[dict] = dataclasses.field(default_factory=list)
    operations: Mapping[str, str] = dataclasses.field(default_factory=dict)


def checked_labels(labels: Mapping[str, object] | None) -> dict[str, str]:
    """Return the user's labels as text, and refuse one that would record nothing."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise AscendError(f'labels={labels!r} must be a dict, as in {{"commit": "3fa1"}}.')
    checked = {}
    for key, value in labels.items():
        if not isinstance(key, str) or not key.strip():
            raise AscendError(f"labels: the key {key!r} must be text that is not empty.")
        if value is None or not str(value).strip():
            raise AscendError(f"labels: {key!r} has no value; give one, or leave the label out.")
        checked[key] = str(value)
    return checked


def outputs_checksum(cases: Iterable[CaseRecord]) -> str:
    """Return one checksum for the dumps of all cases, or "" if there are none."""
    checksums: dict[str, str] = {}
    for case in cases:
        checksums.update(case.output_sha256)
    return listing_checksum(checksums) if checksums else ""


def labels_text(labels: Mapping[str, str]) -> str:
    """Put labels on one line, as in "commit=3fa1, cann=8.2"."""
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def chip_text(facts: RunFacts) -> str:
    """Name the chip, and say if it was only assumed."""
    text = facts.soc
    if facts.soc_assumed:
        text += " (assumed, as no --soc was given)"
    if facts.saturate:
        text += ", saturating"
    return text


def fact_rows(facts: RunFacts) -> list[tuple[str, str]]:
    """Return a heading and a text for each fact that tells this run from any other."""
    rows = [
        ("Table", facts.table),
        ("Table's SHA-256", facts.table_sha256),
        ("Outputs' SHA-256", facts.outputs_sha256 or "no output was found"),
        ("Chip", chip_text(facts)),
        ("Strict", "yes" if facts.strict else "no"),
        ("Date", facts.date),
        ("Made by", f"ascendjax {facts.version}"),
    ]
    if facts.operations:
        named = (f"{name} ({digest[:12]})" for name, digest in facts.operations.items())
        rows.append(("Own operations", ", ".join(named)))
    return rows
