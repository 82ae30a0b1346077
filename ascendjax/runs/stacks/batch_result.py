"""What `validate_batch` gives."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification, diagnose


@dataclasses.dataclass(frozen=True, repr=False)
class BatchResult:
    """What `validate_batch` gives. It is true if every case passed.

    Attributes:
        cases: how many there are.
        failing: the indices of those that failed.
        elements: a row (case, *logical index) for each of their wrong elements, up to a million.
            With several outputs, a row is (case, output, flat index).
        case: judges one case again, in full. With several outputs, it gives the first that fails.
        finite_compared: how many finite values were compared, in all.
        warnings: each way in which a pass can say little, with the number of such cases.
    """

    cases: int
    failing: np.ndarray
    elements: np.ndarray
    case: Callable[[int], Verification]
    finite_compared: int
    warnings: dict[str, int]
    _diagnose: Callable[[Diagnosis, int], Diagnosis] = lambda diagnosis, index: diagnosis

    @property
    def passed(self) -> bool:
        """Whether no case failed."""
        return not self.failing.size

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<BatchResult: {self._tally('')}>"

    def _tally(self, rule: str) -> str:
        return tally(self.cases, self.failing, self.warnings, rule)

    def summary(self) -> str:
        """Put the result in one line.

        Returns:
            How many cases pass which rule, and the first few that fail.
        """
        return self._tally(f" {self.case(0).evidence.standard}")

    def explain(self) -> str:
        """Put the result in words.

        Returns:
            The summary, the diagnosis of the first failure, and how much was compared.
        """
        compared = f"In all, {self.finite_compared} finite values were compared."
        if self.passed:
            return f"{self.summary()}\n{compared}"
        index = int(self.failing[0])
        lines = "\n".join(self._diagnose(diagnose(self.case(index)), index).lines())
        return f"{self.summary()}\nCase {index}: {lines}\n{compared}"


def tally(
    cases: int, failing: Sequence[int] | np.ndarray, warnings: dict[str, int], rule: str
) -> str:
    shown = ", ".join(map(str, failing[:10])) + (", ..." if len(failing) > 10 else "")
    line = f"{cases - len(failing)} of {cases} cases pass{rule}."
    line += "".join(f" Warning: in {count}, {text}." for text, count in warnings.items())
    return f"{line} Failing: {shown}." if shown else line
