"""`RunResult`, which a run over a table gives."""

import collections
import dataclasses

from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.reports.summary import summary_lines, tally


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

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each status."""
        counter = collections.Counter(case.status for case in self.cases)
        return {status: counter[status] for status in self.statuses}

    @property
    def passed(self) -> bool:
        """Whether no case failed or was in error, and not all were skipped."""
        statuses = {case.status for case in self.cases}
        if "failed" in statuses or "error" in statuses:
            return False
        return any(status != "skipped" for status in statuses)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<RunResult: {tally(self.counts)}>"

    def summary(self, most: int | None = 10) -> str:
        """Put the run in words, as the commands print it.

        Args:
            most: how many errors, groups of failures and names to show; None for every case.

        Returns:
            The failures by cause, each with its smallest case, the rules applied, and the counts.
        """
        return "\n".join(summary_lines(self.cases, self.counts, most))
