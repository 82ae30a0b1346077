"""`BatchResult`: the verdicts on a stack of cases."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ascendjax.core.words import Tensor
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification, diagnose
from ascendjax.verification.rules import Standard

_MOST_SHOWN = 10


@dataclasses.dataclass(frozen=True, repr=False)
class BatchResult:
    """What `validate_batch` gives. It is true if every case passed.

    Attributes:
        cases: how many there are.
        failing: the indices of those that failed.
        elements: a row (case, *logical index) for each of their wrong elements, up to a million.
            With several outputs, a row is (case, output, flat index).
        case: gives the full `Verification` of the case with an index. With several outputs, it
            gives that of the first output that fails. The first case and the first 32 MiB of
            failing ones are kept as they were judged. Any other case of a large stack is read
            again, and refused if its verdict has changed.
        finite_compared: how many finite values were compared, in all.
        warnings: each way in which a pass can say little, with the number of such cases.
    """

    cases: int
    failing: np.ndarray
    elements: np.ndarray
    case: Callable[[int], Verification]
    finite_compared: int
    warnings: dict[str, int]
    _tensors: Callable[[int], list[Tensor]] = lambda index: []
    """Gives the case with an index, of each stack."""
    _diagnose: Callable[[Diagnosis, list[Tensor]], Diagnosis] = lambda diagnosis, case: diagnosis
    """Adds what the operation can tell to the diagnosis of a case."""

    @property
    def passed(self) -> bool:
        """Whether no case failed."""
        return not self.failing.size

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<BatchResult: {tally(self.cases, self.failing, self.warnings)}>"

    def summary(self) -> str:
        """Put the result in one line.

        Returns:
            How many cases pass which rule, and the first few that fail.
        """
        return tally(self.cases, self.failing, self.warnings, self.case(0).evidence.standard)

    def explain(self) -> str:
        """Put the result in words.

        Returns:
            The summary, the diagnosis of the first failure, and how much was compared.
        """
        compared = f"In all, {self.finite_compared} finite values were compared."
        if self.passed:
            return f"{self.summary()}\n{compared}"
        index = int(self.failing[0])
        diagnosis = self._diagnose(diagnose(self.case(index)), self._tensors(index))
        lines = "\n".join(diagnosis.lines())
        return f"{self.summary()}\nCase {index}: {lines}\n{compared}"


def tally(
    cases: int,
    failing: Sequence[int] | np.ndarray,
    warnings: dict[str, int],
    standard: Standard | None = None,
) -> str:
    """Say in one line how many cases pass, with any warnings, and name the first that fail."""
    rule = "" if standard is None else f" {standard}"
    sentences = [f"{cases - len(failing)} of {cases} cases pass{rule}."]
    sentences += [f"Warning: in {count}, {text}." for text, count in warnings.items()]
    if len(failing):
        shown = [str(index) for index in failing[:_MOST_SHOWN]]
        if len(failing) > _MOST_SHOWN:
            shown.append("...")
        sentences.append(f"Failing: {', '.join(shown)}.")
    return " ".join(sentences)
