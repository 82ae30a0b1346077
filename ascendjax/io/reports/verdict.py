"""The verdict on a whole run, and the sentences on its scope that every report carries."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.errors import listed
from ascendjax.io.reports.facts import RunFacts, labels_text
from ascendjax.io.reports.record import CaseRecord


class RunVerdict(NamedTuple):
    """This is what a run amounts to."""

    passed: bool
    headline: str
    """The verdict in a few words, and how many rows were judged, of how many."""
    is_clean: bool
    """Whether every row of the table passed, with no warning."""
    judged: int
    """The number of rows that passed or failed."""
    objections: list[str]
    """What fails the run because it is strict. For any other run, the list is empty."""
    notes: list[str]
    """Sentences on what the run left out or carried over, and on why strictness fails it."""


def conclude(cases: Sequence[CaseRecord], facts: RunFacts) -> RunVerdict:
    """Return the verdict on a run of `validate_table` or of `write_goldens`."""
    counts = collections.Counter(case.status for case in cases)
    rows = facts.rows or len(cases)
    done = len(cases) - counts["skipped"] - counts["error"]
    warned = sum(1 for case in cases if case.warnings)
    objections = _objections(counts["skipped"], facts.left_out, warned) if facts.strict else []
    is_complete = done > 0 and not counts["error"]
    passed = is_complete and not counts["failed"] and not objections

    if counts["failed"]:
        words = "Failed"
    elif not is_complete:
        words = "Incomplete"
    elif objections:
        words = "Failed under --strict"
    elif done < rows:
        words = "Passed in part, with warnings" if warned else "Passed in part"
    else:
        words = "Passed with warnings" if warned else "Passed"

    wrote_goldens = not facts.standard and not counts["passed"] and not counts["failed"]
    if wrote_goldens:
        headline = f"{done} of {rows} rows have goldens"
    else:
        headline = f"{words}: {done} of {rows} rows judged"
    return RunVerdict(
        passed=passed,
        headline=headline,
        is_clean=passed and done == rows and not warned,
        judged=counts["passed"] + counts["failed"],
        objections=objections,
        notes=_notes(cases, facts, objections),
    )


def _objections(skipped: int, left_out: int, warned: int) -> list[str]:
    """Say what a strict run cannot accept. A disagreement between rules is a warning too."""
    objections = []
    if skipped:
        objections.append(f"{skipped} skipped")
    if left_out:
        objections.append(f"{left_out} left out by --only")
    if warned:
        objections.append(f"{warned} with a warning")
    return objections


def _notes(cases: Sequence[CaseRecord], facts: RunFacts, objections: list[str]) -> list[str]:
    notes = []
    if facts.left_out:
        patterns = listed(map(repr, facts.only))
        notes.append(
            f"This run is partial: --only {patterns} left out {facts.left_out} of the table's "
            f"{facts.rows} rows."
        )
    if facts.rerun:
        notes.append(facts.rerun)
    carried = collections.Counter(case.carried_from for case in cases)
    for run in facts.earlier_runs:
        labels = f" ({labels_text(run['labels'])})" if run["labels"] else ""
        notes.append(f"{carried[run['date']]} carried over from the run of {run['date']}{labels}.")
    if objections:
        notes.append(f"--strict fails the run for these rows: {listed(objections)}.")
    return notes
