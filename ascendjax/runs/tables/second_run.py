"""The second run of a table: which verdicts it may carry over, and what has changed."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ascendjax.core.errors import AscendError, listed
from ascendjax.io.reports.difference import RunDiff, compare_runs
from ascendjax.io.reports.facts import RunFacts
from ascendjax.io.reports.record import VALIDATION_STATUSES, CaseRecord
from ascendjax.io.reports.results_file import RESULTS_NAME, StoredRun, read_results
from ascendjax.io.runs.checksums import dump_checksums, replay_checksum
from ascendjax.io.runs.replay_folder import ReplayFolder
from ascendjax.io.tables.rows import Row
from ascendjax.runs.tables.result import RunResult, facts_of
from ascendjax.runs.tables.settings import JudgeSettings

_UNKNOWN_DATE = "an unknown date"
_UNCHECKED = (
    "the verdict was carried over from results that hold no checksums, so its row, its files or "
    "the rule may have changed since; run without --rerun-failed to be sure"
)
_DECIDING_FACTS = {
    "soc_sha256": "chip",
    "saturate": "--saturate",
    "standard": "rule",
    "thresholds": "thresholds",
    "version": "version of ascendjax",
}
"""If one of these facts changes, no verdict holds. Each has the words that messages use for it."""


def diff_results(
    old: str | os.PathLike[str] | RunResult, new: str | os.PathLike[str] | RunResult
) -> RunDiff:
    """Compare two runs of a table: what was fixed, what broke, and what changed its cause.

    Args:
        old, new: each a results.json, the report folder that holds it, or what `validate_table`
            returned.

    Returns:
        The cases by what changed, such as `.fixed` and `.broke`. It is true if none got worse.
    """
    return compare_runs(_as_stored_run(old), _as_stored_run(new))


def _as_stored_run(run: str | os.PathLike[str] | RunResult) -> StoredRun:
    if isinstance(run, RunResult):
        if run.statuses != VALIDATION_STATUSES:
            raise AscendError("diff_results: a run of write_goldens has no verdicts to compare.")
        return StoredRun(run.cases, facts_of(run))
    path = Path(run)
    return read_results(path / RESULTS_NAME if path.is_dir() else path)


class RunPlan(NamedTuple):
    """This says what a run does with each row. A row that is in neither list is left out."""

    to_judge: list[Row]
    carried: Mapping[int, CaseRecord]
    """The records that are taken from the last run, under their rows' lines."""
    facts: RunFacts


def plan_rerun(
    last: StoredRun,
    table: Sequence[Row],
    chosen: Sequence[Row],
    settings: JudgeSettings,
    facts: RunFacts,
) -> RunPlan:
    """Plan a run that judges the `chosen` rows again, unless they passed and have not changed.

    The table's other rows keep their last verdicts too, so that the report stays whole.
    """
    changes = _changed_settings(last, facts)
    if changes:
        note = f"--rerun-failed carried nothing over, as the {listed(changes)} changed."
        return RunPlan(list(chosen), {}, dataclasses.replace(facts, rerun=note))

    # Of several rows with one name, only the first can have been judged.
    earlier = {case.name: case for case in reversed(last.cases)}
    chosen_lines = {row.line for row in chosen}
    to_judge = []
    carried = {}
    outdated_passes = 0
    for row in table:
        case = None if row.fault else earlier.get(row.name)
        has_passed = case is not None and case.status == "passed"
        may_be_carried = has_passed or row.line not in chosen_lines
        if case is not None and may_be_carried and _still_holds(case, row, settings):
            carried[row.line] = _carried_over(case, row, last.facts)
        elif row.line in chosen_lines:
            to_judge.append(row)
            outdated_passes += has_passed

    note = f"--rerun-failed took {len(to_judge)} row(s) again."
    if outdated_passes:
        note += f" {outdated_passes} of them had passed, but their rows or files have changed."
    facts = dataclasses.replace(
        facts,
        rerun=note,
        left_out=len(table) - len(to_judge) - len(carried),
        earlier_runs=_runs_behind(list(carried.values()), last.facts),
    )
    return RunPlan(to_judge, carried, facts)


def _changed_settings(last: StoredRun, facts: RunFacts) -> list[str]:
    """Name what the last run did otherwise, as far as it recorded that."""
    if last.facts.date:
        return [
            words
            for name, words in _DECIDING_FACTS.items()
            if getattr(last.facts, name) != getattr(facts, name)
        ]
    # The first release recorded only each case's rule. Just the convolutions have `verdicts`.
    for case in last.cases:
        if not case.verdicts:
            continue
        if case.standard != facts.standard:
            return ["rule"]
        if any(str(case.thresholds.get(name)) != text for name, text in facts.thresholds.items()):
            return ["thresholds"]
    return []


def _still_holds(case: CaseRecord, row: Row, settings: JudgeSettings) -> bool:
    """Tell whether a record is still about this row, and a pass about these very files."""
    if not case.row_sha256:
        return True  # there is nothing to check it by, so it gets a warning
    if case.row_sha256 != row.digest:
        return False
    if case.status != "passed":
        return True
    try:
        folder = ReplayFolder(settings.goldens, row.name)
        record = folder.record()
        is_same_data = replay_checksum(folder, record) == case.replay_sha256
        dumps = dump_checksums(settings.outputs, settings.dumps_of(row))
    except (AscendError, OSError):
        return False  # judging the row will say what is wrong
    recorded_function = "" if record is None else record.function
    if recorded_function != settings.function_digest(row):
        return False
    # A dump may be absent, as the device need only run the failed cases again. It may not differ.
    return is_same_data and dumps.items() <= case.output_sha256.items()


def _carried_over(case: CaseRecord, row: Row, last: RunFacts) -> CaseRecord:
    """Mark a record with the date of the run that made it, which may be before the last."""
    warnings = case.warnings
    if not case.row_sha256 and _UNCHECKED not in warnings:
        warnings = [*warnings, _UNCHECKED]
    date = case.carried_from or last.date or _UNKNOWN_DATE
    return dataclasses.replace(case, line=row.line, carried_from=date, warnings=warnings)


def _runs_behind(carried: Sequence[CaseRecord], last: RunFacts) -> list[dict]:
    """Return the date and the labels of each run from which some record comes."""
    labels = {run["date"]: run["labels"] for run in last.earlier_runs}
    labels.setdefault(last.date, last.labels)
    dates = sorted({case.carried_from for case in carried})
    return [{"date": date, "labels": dict(labels.get(date, {}))} for date in dates]
