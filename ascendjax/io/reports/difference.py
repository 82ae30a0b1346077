"""`RunDiff`: what changed between two runs of a table, case by case."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from ascendjax.core.errors import AscendError, printable
from ascendjax.io.reports.facts import RunFacts, labels_text
from ascendjax.io.reports.record import CaseRecord, cause_label, rule_label
from ascendjax.io.reports.results_file import StoredRun

_TITLES = {
    "broke": "broke",
    "new_failures": "fail and were not judged before",
    "now_skipped": "passed before and are now skipped",
    "fixed": "fixed",
    "changed_cause": "changed their cause",
    "new_warnings": "pass with a new warning",
    "still_failing": "still fail in the same way",
    "failures_skipped": "failed before and are now skipped",
    "new_passes": "pass and were not judged before",
    "missing": "are not in the new run, and so were not compared",
}
"""These are the lists of a `RunDiff`, in the order in which they are printed."""
_WORSE = ("broke", "new_failures", "now_skipped")
_FAILING = ("failed", "error")


@dataclasses.dataclass(frozen=True, repr=False)
class RunDiff:
    """What `diff_results` gives. It is true if no case got worse.

    Each list maps the name of a case to a line on what it was and what it is. Here a row that
    could not be used counts as failing. The first three lists hold the cases that got worse.

    Attributes:
        broke: these passed, and now fail.
        new_failures: these fail, and were skipped or absent.
        now_skipped: these passed, and are now skipped.
        fixed: these failed, and now pass.
        changed_cause: these fail in both runs, for different causes.
        new_warnings: these pass in both runs, and have gained a warning.
        still_failing: these fail in both runs, for the same cause.
        failures_skipped: these failed, and are now skipped, which does not fix them.
        new_passes: these pass, and were skipped or absent.
        missing: these are in the old run only.
        unchanged: the number of all other cases.
        notes: a sentence for each other way in which the runs differ, such as their chips.
    """

    broke: Mapping[str, str]
    new_failures: Mapping[str, str]
    now_skipped: Mapping[str, str]
    fixed: Mapping[str, str]
    changed_cause: Mapping[str, str]
    new_warnings: Mapping[str, str]
    still_failing: Mapping[str, str]
    failures_skipped: Mapping[str, str]
    new_passes: Mapping[str, str]
    missing: Mapping[str, str]
    unchanged: int
    notes: list[str]

    @property
    def worse(self) -> list[str]:
        """The names of the cases that got worse."""
        return [name for kind in _WORSE for name in getattr(self, kind)]

    @property
    def passed(self) -> bool:
        """Whether no case got worse."""
        return not self.worse

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<RunDiff: {self._tally()}>"

    def summary(self, most: int | None = None) -> str:
        """Put the changes in words, as the command prints them.

        Args:
            most: how many cases each list may show; None for all.

        Returns:
            Each list that is not empty, the notes, and the counts.
        """
        lines = []
        for kind, title in _TITLES.items():
            changes = [f"  {name}: {text}" for name, text in getattr(self, kind).items()]
            if not changes:
                continue
            shown = changes[:most]
            lines += [f"{len(changes)} {title}", *shown]
            if len(shown) < len(changes):
                lines.append(f"  ... and {len(changes) - len(shown)} more")
        lines += [*self.notes, self._tally()]
        return "\n".join(map(printable, lines))

    def _tally(self) -> str:
        return (
            f"{len(self.worse)} got worse, {len(self.fixed)} fixed, "
            f"{len(self.changed_cause)} changed their cause, {len(self.still_failing)} still fail, "
            f"{len(self.missing)} not compared, {self.unchanged} unchanged"
        )


def compare_runs(old: StoredRun, new: StoredRun) -> RunDiff:
    """Pair the cases of two runs by name, and sort the pairs by what changed."""
    before = _by_name(old.cases)
    after = _by_name(new.cases)
    if before.keys().isdisjoint(after):
        raise AscendError("the two runs have no case's name in common; give runs of one table.")

    lists: dict[str, dict[str, str]] = {kind: {} for kind in _TITLES}
    unchanged = 0
    for name in before | after:
        kind = _kind_of_change(before.get(name), after.get(name))
        if kind is None:
            unchanged += 1
        else:
            lists[kind][name] = _describe_change(before.get(name), after.get(name))

    notes = _differences_in_facts(old.facts, new.facts)
    carried = sum(1 for case in new.cases if case.carried_from)
    if carried:
        notes.append(f"The new run carried {carried} verdict(s) over from an earlier one.")
    return RunDiff(**lists, unchanged=unchanged, notes=notes)


def _by_name(cases: Sequence[CaseRecord]) -> dict[str, CaseRecord]:
    """Key the cases by name. A name that a table repeats gets a number from its second use on."""
    uses = collections.Counter[str]()
    named = {}
    for case in cases:
        uses[case.name] += 1
        # No case that can run has a colon in its name, so this key is nobody else's.
        key = case.name if uses[case.name] == 1 else f"{case.name}:{uses[case.name]}"
        named[key] = case
    return named


def _kind_of_change(old: CaseRecord | None, new: CaseRecord | None) -> str | None:
    """Name the list to which a case belongs, or return None if nothing changed."""
    if new is None:
        return "missing"
    if old is None or old.status == "skipped":
        if new.status == "skipped":
            return None
        return "new_passes" if new.status == "passed" else "new_failures"

    if old.status == "passed":
        if new.status in _FAILING:
            return "broke"
        if new.status == "skipped":
            return "now_skipped"
        return "new_warnings" if _gained_warnings(old, new) else None

    if new.status == "passed":
        return "fixed"
    if new.status == "skipped":
        return "failures_skipped"
    is_same_cause = old.status == new.status and cause_label(old) == cause_label(new)
    return "still_failing" if is_same_cause else "changed_cause"


def _gained_warnings(old: CaseRecord, new: CaseRecord) -> list[str]:
    return [warning for warning in new.warnings if warning not in old.warnings]


def _describe_change(old: CaseRecord | None, new: CaseRecord | None) -> str:
    """Say what a case was and what it is, and what besides the kernel could account for that."""
    was = _state(old)
    now = _state(new)
    parts = [now if was == now else f"{was} -> {now}"]
    if old is None or new is None:
        return parts[0]
    if old.row_sha256 and new.row_sha256 and old.row_sha256 != new.row_sha256:
        parts.append("its row was edited")
    elif old.replay_sha256 and new.replay_sha256 and old.replay_sha256 != new.replay_sha256:
        parts.append("its inputs or goldens changed")
    if old.standard and new.standard and rule_label(old) != rule_label(new):
        parts.append(f"its rule went from {rule_label(old)} to {rule_label(new)}")
    if new.status == "passed":
        parts += [f"warning: {warning}" for warning in _gained_warnings(old, new)]
    return "; ".join(parts)


def _state(case: CaseRecord | None) -> str:
    if case is None:
        return "absent"
    if case.status == "passed":
        return "passed"
    return f"{case.status} ({cause_label(case) or case.message})"


def _differences_in_facts(old: RunFacts, new: RunFacts) -> list[str]:
    """Say how the runs differ apart from their cases, as far as both recorded it."""
    if not old.date or not new.date:
        return ["A run recorded no table, chip or labels, so those were not compared."]
    notes = []
    if old.table_sha256 != new.table_sha256:
        notes.append("The tables differ.")
    before = _comparable_facts(old)
    after = _comparable_facts(new)
    for heading in before:
        if before[heading] != after[heading]:
            notes.append(f"{heading}: {before[heading]} -> {after[heading]}")
    return notes


def _comparable_facts(facts: RunFacts) -> dict[str, str]:
    return {
        "Labels": labels_text(facts.labels) or "none",
        "Chip": f"{facts.soc}, saturating" if facts.saturate else facts.soc,
        "Rule": f"{facts.standard} {labels_text(facts.thresholds)}".strip(),
        "Version of ascendjax": facts.version,
    }
