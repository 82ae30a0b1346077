"""A run's records as a few lines of text."""

import collections
from collections.abc import Mapping, Sequence

from ascendjax.core.errors import printable
from ascendjax.io.reports.groups import NO_OUTPUT, FailureGroup, failure_groups
from ascendjax.io.reports.record import CaseRecord


def summary_lines(
    cases: Sequence[CaseRecord], counts: Mapping[str, int], most: int | None = None
) -> list[str]:
    """Up to `most` reasons, errors and groups of failures, then the rules and the counts."""
    lines = _skipped(cases, most)
    errors = [f"error {case.name}: {case.message}" for case in cases if case.status == "error"]
    lines += _cut(errors, most, "error")
    lines += _failures(failure_groups(cases), most)
    rules = collections.Counter(rule_of(case) for case in cases if case.standard)
    lines += [f"{count} judged by {rule}" for rule, count in rules.items()]
    if rules:
        lines.append(f"{sum(map(finite_compared, cases))} finite values compared")
    if dirty := [case for case in cases if case.figures.get("nonzero_pad_lanes")]:
        lines.append(f"{len(dirty)} with pad lanes that are not zero: {_names(dirty, most)}")
    for warning, warned in by_warning(cases).items():
        lines.append(f"warning: in {len(warned)}, {warning}: {_names(warned, most)}")
    return [printable(line) for line in [*lines, tally(counts)]]


def _cut(lines: list[str], most: int | None, what: str) -> list[str]:
    rest = 0 if most is None else len(lines) - most
    return lines[:most] + [f"... and {rest} more {what}"] * (rest > 0)


def _skipped(cases: Sequence[CaseRecord], most: int | None) -> list[str]:
    by_reason = collections.defaultdict(list)
    for case in cases:
        if case.status == "skipped":
            by_reason[case.message].append(case)
    lines = [f"skipped {_names(own, most)}: {reason}" for reason, own in by_reason.items()]
    return _cut(lines, most, "reasons to skip")


def _failures(groups: list[FailureGroup], most: int | None) -> list[str]:
    """With a limit, only the largest group's smallest case is explained in full."""
    lines = []
    for index, group in enumerate(groups[:most]):
        # Files are unusable for reasons of their own, and each takes only a line.
        shown = most if most is None or group.cause == NO_OUTPUT else 1
        lines.append(f"{group.title}: {group.in_common}" if group.in_common else group.title)
        for case in group.cases[:shown]:
            causes = [f"Likely cause: {text}" for text in case.causes.values()][:1]
            lines.append(f"  failed {case.name}: {case.message}")
            lines += [
                f"    {line}" for line in (causes if most and index else case.explanation[1:])
            ]
        if shown is not None and (others := group.cases[shown:]):
            lines.append(f"  also {_names(others, most)}")
    if rest := groups[len(groups[:most]) :]:
        lines.append(f"... and {sum(len(group.cases) for group in rest)} more failed")
    return lines


def finite_compared(case: CaseRecord) -> int:
    return int(case.figures.get("finite_compared", 0))


def by_warning(cases: Sequence[CaseRecord]) -> dict[str, list[CaseRecord]]:
    groups = collections.defaultdict(list)
    for case in cases:
        for warning in case.warnings:
            groups[warning].append(case)
    return groups


def _names(cases: Sequence[CaseRecord], most: int | None) -> str:
    names = [case.name for case in cases[:most]]
    return ", ".join(names + ["..."] * (len(cases) > len(names)))


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def rule_of(case: CaseRecord) -> str:
    """Without the bound's K, which differs from case to case."""
    limits = ", ".join(f"{k}={v:g}" for k, v in case.thresholds.items() if k != "K")
    return f"{case.standard} ({limits})" if limits else case.standard
