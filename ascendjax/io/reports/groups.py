"""Failures by cause, with what each group's cases have in common."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.errors import listed
from ascendjax.io.reports.record import CaseRecord

NO_OUTPUT = "no usable output"
_MOST_TRAITS, _CHANCE = 3, 0.01


class FailureGroup(NamedTuple):
    cause: str
    cases: list[CaseRecord]
    """The smallest first."""
    in_common: str

    @property
    def title(self) -> str:
        return f"{len(self.cases)} with {self.cause}"


def cause_of(case: CaseRecord) -> str:
    return next(iter(case.causes), "no cause found" if case.first_wrong else NO_OUTPUT)


def failure_groups(cases: Sequence[CaseRecord]) -> list[FailureGroup]:
    """The largest first."""
    by_cause = collections.defaultdict(list)
    for case in cases:
        if case.status == "failed":
            by_cause[cause_of(case)].append(case)
    passing = [frozenset(case.traits) for case in cases if case.status == "passed"]
    return [
        FailureGroup(cause, sorted(own, key=lambda case: case.elements), _in_common(own, passing))
        for cause, own in sorted(by_cause.items(), key=lambda item: -len(item[1]))
    ]


def _in_common(cases: Sequence[CaseRecord], passing: list[frozenset[str]]) -> str:
    """Each trait in turn is the one that fewest passing cases share, if that is no accident."""
    shared = sorted(set(cases[0].traits).intersection(*(case.traits for case in cases)))
    chosen: list[str] = []
    alike = passing
    while shared and alike and len(chosen) < _MOST_TRAITS:
        counts = {trait: sum(trait in traits for traits in alike) for trait in shared}
        trait = min(shared, key=counts.__getitem__)
        share = (counts[trait] + len(cases)) / (len(alike) + len(cases))
        if share ** len(cases) > _CHANCE:
            break
        chosen.append(trait)
        alike = [traits for traits in alike if trait in traits]
    if not chosen:
        return ""
    others = (
        f"as do {len(alike)} of {len(passing)} passing cases"
        if alike
        else "and no passing case does"
    )
    return f"all have {listed(chosen)}, {others}"
