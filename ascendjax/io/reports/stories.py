"""A run's failures, grouped by cause. Groups that share a trait form a story: likely one bug."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.errors import listed
from ascendjax.io.reports.record import CaseRecord, cause_label, lacks_usable_output

_MAX_COMMON_TRAITS = 3
_MAX_CHANCE = 0.01
"""A common trait is reported only if so many failures would share it by chance this seldom."""
_MAX_WIDENING = 0.1
"""A group joins a story if their traits then fit at most this share more of the passing cases."""


class FailureGroup(NamedTuple):
    """A group holds the failed cases that have one cause."""

    cause: str
    cases: list[CaseRecord]
    """The smallest case comes first, as it is the easiest to debug."""
    in_common: str
    """A clause on the traits that set these cases apart from the passing ones, or ""."""

    @property
    def title(self) -> str:
        return f"{len(self.cases)} with {self.cause}"


class Story(NamedTuple):
    """Groups whose cases all share some traits. A group that shares none stands alone."""

    groups: list[FailureGroup]
    """The largest comes first."""
    in_common: str

    @property
    def size(self) -> int:
        return sum(len(group.cases) for group in self.groups)


class _Traits(NamedTuple):
    """The traits that some failed cases share."""

    names: list[str]
    alike: int
    """The number of passing cases that have them all."""
    passing: int

    @property
    def clause(self) -> str:
        if not self.names:
            return ""
        if not self.alike:
            return f"all have {listed(self.names)}, and no passing case does"
        return f"all have {listed(self.names)}, as do {self.alike} of {self.passing} passing cases"


def failure_stories(cases: Sequence[CaseRecord]) -> list[Story]:
    """Arrange the failed ones of `cases`. Stories with a trait come first, the largest leading."""
    passing = [_traits_of(case) for case in cases if case.status == "passed"]
    by_cause = collections.defaultdict(list)
    for case in cases:
        if case.status == "failed":
            by_cause[cause_label(case)].append(case)
    left = []
    for cause, failed in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        smallest_first = sorted(failed, key=lambda case: case.elements)
        left.append(FailureGroup(cause, smallest_first, _common_traits(failed, passing).clause))

    stories = []
    while left:
        groups = [left.pop(0)]
        traits = _common_traits(groups[0].cases, passing)
        for group in list(left):
            # A missing file is no bug of the kernel's.
            if lacks_usable_output(group.cases[0]) or lacks_usable_output(groups[0].cases[0]):
                continue
            together = [case for each in (*groups, group) for case in each.cases]
            shared = _common_traits(together, passing)
            if shared.names and shared.alike <= traits.alike + _MAX_WIDENING * len(passing):
                groups.append(group)
                left.remove(group)
                traits = shared
        stories.append(Story(groups, traits.clause))
    return sorted(stories, key=lambda story: (not story.in_common, -story.size))


def _traits_of(case: CaseRecord) -> frozenset[str]:
    return frozenset([*case.traits, *(f"the tiling path {path}" for path in case.paths)])


def _common_traits(failed: Sequence[CaseRecord], passing: list[frozenset[str]]) -> _Traits:
    """Find the traits that all the failed cases have, and few passing cases do.

    `passing` holds the traits of each passing case.
    """
    candidates = sorted(frozenset.intersection(*map(_traits_of, failed)))
    chosen: list[str] = []
    alike = passing  # the passing cases that have every trait chosen so far
    while candidates and alike and len(chosen) < _MAX_COMMON_TRAITS:
        counts = {trait: sum(trait in traits for traits in alike) for trait in candidates}
        rarest = min(candidates, key=lambda trait: counts[trait])
        # If failures fell at random, each would have the trait with this probability.
        frequency = (counts[rarest] + len(failed)) / (len(alike) + len(failed))
        if frequency ** len(failed) > _MAX_CHANCE:
            break
        chosen.append(rarest)
        alike = [traits for traits in alike if rarest in traits]
    return _Traits(chosen, len(alike), len(passing))
