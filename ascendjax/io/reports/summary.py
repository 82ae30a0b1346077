"""A whole run as a few lines of text."""

import collections
from collections.abc import Mapping, Sequence

from ascendjax.core.errors import printable
from ascendjax.io.reports.facts import RunFacts, chip_text, labels_text
from ascendjax.io.reports.path_coverage import path_coverage
from ascendjax.io.reports.record import (
    CaseRecord,
    finite_compared,
    lacks_usable_output,
    likeliest_cause,
    rule_label,
)
from ascendjax.io.reports.stories import FailureGroup, Story, failure_stories
from ascendjax.io.reports.verdict import conclude


def cases_by_warning(cases: Sequence[CaseRecord]) -> dict[str, list[CaseRecord]]:
    """Return, for each warning, the cases that have it."""
    groups = collections.defaultdict(list)
    for case in cases:
        for warning in case.warnings:
            groups[warning].append(case)
    return groups


def cases_by_message(cases: Sequence[CaseRecord], status: str) -> dict[str, list[CaseRecord]]:
    """Return the cases that have a status, under each reason that is given for it."""
    groups = collections.defaultdict(list)
    for case in cases:
        if case.status == status:
            groups[case.message].append(case)
    return groups


def count_rules(cases: Sequence[CaseRecord]) -> collections.Counter[str]:
    """Return the number of cases that each rule judged, under the rule's label."""
    return collections.Counter(rule_label(case) for case in cases if case.standard)


def tally(counts: Mapping[str, int]) -> str:
    """Put the number of cases with each status in words, as in "3 passed, 1 failed"."""
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def summary_lines(
    cases: Sequence[CaseRecord],
    counts: Mapping[str, int],
    most: int | None = None,
    facts: RunFacts | None = None,
) -> list[str]:
    """Put a run in words.

    Args:
        cases: the record of each case.
        counts: the number of cases with each status.
        most: how many items each list may show, or None for all of them. No warning is left out.
        facts: what the run looked at. With them, the lines have its scope and its headline.

    Returns:
        Lines on skipped cases, errors, failures, the rules and the warnings, and last the counts.
    """
    lines = _skipped_lines(cases, most)
    errors = [f"error {case.name}: {case.message}" for case in cases if case.status == "error"]
    lines += _truncate(errors, most, "error")
    lines += _failure_lines(failure_stories(cases), most)

    rules = count_rules(cases)
    lines += [f"{count} judged by {rule}" for rule, count in rules.items()]
    if rules:
        lines.append(f"{sum(map(finite_compared, cases))} finite values compared")

    for warning, warned in cases_by_warning(cases).items():
        lines.append(f"warning: in {len(warned)}, {warning}: {list_names(warned, most)}")

    if facts is not None:
        lines += _scope_lines(cases, facts)
    lines.append(tally(counts))
    return [printable(line) for line in lines]


def _scope_lines(cases: Sequence[CaseRecord], facts: RunFacts) -> list[str]:
    """Say what the run assumed and what it left out, and end with its headline."""
    coverage = path_coverage(cases)
    lines = [] if coverage is None else coverage.lines()
    if facts.unread_columns:
        lines.append(f"Columns not read: {', '.join(facts.unread_columns)}")
    if facts.soc_assumed:
        lines.append(f"Chip: {chip_text(facts)}")
    if facts.labels:
        lines.append(f"Labels: {labels_text(facts.labels)}")
    verdict = conclude(cases, facts)
    return [*lines, *verdict.notes, verdict.headline]


def _skipped_lines(cases: Sequence[CaseRecord], most: int | None) -> list[str]:
    """Return a line for each reason for which cases were skipped."""
    by_reason = cases_by_message(cases, "skipped")
    lines = [
        f"skipped {list_names(skipped, most)}: {reason}" for reason, skipped in by_reason.items()
    ]
    return _truncate(lines, most, "reasons to skip")


def _failure_lines(stories: list[Story], most: int | None) -> list[str]:
    """Describe up to `most` groups. With a limit, only the first gets a whole diagnosis."""
    lines: list[str] = []
    shown = 0
    hidden = 0
    for story in stories:
        indent = "  " if story.in_common else ""
        for group in story.groups:
            if shown == most:
                hidden += len(group.cases)
                continue
            if story.in_common and group is story.groups[0]:
                lines.append(f"{story.size} failed, and {story.in_common}:")
            group_lines = _group_lines(group, most, in_full=most is None or shown == 0)
            lines += [indent + line for line in group_lines]
            shown += 1
    if hidden:
        lines.append(f"... and {hidden} more failed")
    return lines


def _group_lines(group: FailureGroup, most: int | None, in_full: bool) -> list[str]:
    """Describe one group of failures. With a limit, its smallest case stands for the others."""
    # Each unusable file has a reason of its own, and takes only a line.
    shows_several = most is None or lacks_usable_output(group.cases[0])
    shown = group.cases[:most] if shows_several else group.cases[:1]
    others = group.cases[len(shown) :]

    lines = [group.title]
    for case in shown:
        lines.append(f"  failed {case.name}: {case.message}")
        lines += [f"    {line}" for line in _detail_lines(case, in_full)]
    if others:
        lines.append(f"  also {list_names(others, most)}")
    return lines


def _detail_lines(case: CaseRecord, in_full: bool) -> list[str]:
    """Return what is printed under a failure's message: its diagnosis, or only its cause."""
    if in_full:
        repeats_message = case.explanation[:1] == [case.message]
        return case.explanation[1:] if repeats_message else case.explanation
    cause = likeliest_cause(case)
    if cause is not None:
        return [f"Likely cause: {cause}"]
    return [f"Place: {text}" for text in case.causes.values()]


def _truncate(lines: list[str], most: int | None, noun: str) -> list[str]:
    """Keep up to `most` lines, and add one that says how many more of `noun` there are."""
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], f"... and {len(lines) - most} more {noun}"]


def list_names(cases: Sequence[CaseRecord], most: int | None) -> str:
    """Join the names of up to `most` cases, with "..." for the rest."""
    names = [case.name for case in cases[:most]]
    if len(names) < len(cases):
        names.append("...")
    return ", ".join(names)
