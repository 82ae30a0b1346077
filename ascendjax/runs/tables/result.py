"""`RunResult`, which a run over a table gives."""

import collections
import dataclasses

from ascendjax.io.reports.facts import RunFacts
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.summary import cases_by_warning, summary_lines, tally
from ascendjax.io.reports.verdict import conclude


@dataclasses.dataclass(frozen=True, repr=False)
class RunResult:
    """What `write_goldens` and `validate_table` give. It is true if it passed.

    Attributes:
        cases: a record for each row, in the table's order.
        statuses: those that a case of this run can have.
        process_index: across machines, process 0 gets every case, and the others their own share.
    """

    cases: tuple[CaseRecord, ...]
    statuses: tuple[str, ...]
    process_index: int = 0
    _facts: RunFacts = dataclasses.field(default_factory=RunFacts, compare=False)

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each status."""
        counter = collections.Counter(case.status for case in self.cases)
        return {status: counter[status] for status in self.statuses}

    @property
    def passed(self) -> bool:
        """Whether no case failed or was in error, and not all were skipped.

        A strict run also needs every row of the table to be judged, with no warning.
        """
        return conclude(self.cases, self._facts).passed

    @property
    def headline(self) -> str:
        """The verdict and its scope, as in "Passed in part: 1 of 10 rows judged"."""
        return conclude(self.cases, self._facts).headline

    @property
    def warnings(self) -> dict[str, list[str]]:
        """Each warning, with the names of the cases that have it."""
        warned = cases_by_warning(self.cases)
        return {text: [case.name for case in cases] for text, cases in warned.items()}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<RunResult: {tally(self.counts)}>"

    def summary(self, most: int | None = 10) -> str:
        """Put the run in words, as the commands print it.

        Args:
            most: how many errors, groups of failures and names to show; None for every case.

        Returns:
            The failures by cause, each with its smallest case, the rules applied, every warning,
            what was covered and left out, and the counts.
        """
        return "\n".join(summary_lines(self.cases, self.counts, most, self._facts))


def facts_of(result: RunResult) -> RunFacts:
    """Return what a run recorded besides its cases."""
    return result._facts
