"""A run's records as a few lines of text."""

import collections
from collections.abc import Mapping, Sequence

from ascendjax.core.errors import printable
from ascendjax.io.reports.record import CaseRecord


def summary_lines(
    cases: Sequence[CaseRecord], counts: Mapping[str, int], most: int | None = None
) -> list[str]:
    """Up to `most` cases of each kind that has something to say, then the rules and the counts."""
    lines = []
    for status in ("skipped", "error", "failed"):
        chosen = [case for case in cases if case.status == status]
        for case in chosen[:most]:
            lines.append(f"{status} {case.name}: {case.message}")
            lines += [f"    {line}" for line in case.explanation[1:]]
        if most is not None and len(chosen) > most:
            lines.append(f"... and {len(chosen) - most} more {status}")
    rules = collections.Counter(rule_of(case) for case in cases if case.standard)
    lines += [f"{count} judged by {rule}" for rule, count in rules.items()]
    if rules:
        lines.append(f"{sum(map(finite_compared, cases))} finite values compared")
    if dirty := [case for case in cases if case.figures.get("nonzero_pad_lanes")]:
        lines.append(f"{len(dirty)} with pad lanes that are not zero: {_names(dirty, most)}")
    for warning, warned in by_warning(cases).items():
        lines.append(f"warning: in {len(warned)}, {warning}: {_names(warned, most)}")
    return [printable(line) for line in [*lines, tally(counts)]]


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
