"""The cases that a `BatchResult` can show later, when the caller may have refilled its stacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.core.snapshots import snapshots
from ascendjax.core.words import Tensor
from ascendjax.verification.result import Verification

MAX_BYTES_KEPT = 2**25

Judge: TypeAlias = Callable[..., list[Verification]]
"""Takes one case of each stack, and gives a verdict for each output."""


class KeptCases:
    """Keeps copies of the first case and of those that fail, as far as there is room.

    A stack may be larger than memory, so any other case is read from it again.
    """

    def __init__(self, judge: Judge, cases: int, read_again: Callable[[int], list[Tensor]]) -> None:
        self._judge = judge
        self._read_again = read_again
        self._room = MAX_BYTES_KEPT
        self._has_failure = False
        self._failed = np.zeros(cases, bool)
        self._copies: list[tuple[np.ndarray, list[Tensor]]] = []
        """Pairs of some cases' indices, in order, and those cases of each stack."""

    def add(self, cases: range, parts: Sequence[Tensor], failed: np.ndarray) -> None:
        """Note which of some cases failed, counted from the first of them, and copy those."""
        self._failed[cases.start + failed] = True
        bytes_per_case = max(case_bytes(parts), 1)
        # The first failure is the one that is explained, so it is kept whatever its size.
        fewest = 0 if self._has_failure else 1
        rows = failed[: max(self._room // bytes_per_case, fewest)]
        self._has_failure |= rows.size > 0
        self._room -= rows.size * bytes_per_case
        if cases.start == 0:
            rows = np.union1d(rows, [0])
        if rows.size:
            copies = jax.tree.map(lambda part: np.asarray(part)[rows], list(parts))
            self._copies.append((cases.start + rows, copies))

    def tensors(self, index: int) -> list[Tensor]:
        """Give one case of each stack."""
        for indices, copies in self._copies:
            if index in indices:
                row = int(np.searchsorted(indices, index))
                return [copy[row] for copy in copies]
        return snapshots(self._read_again(index))

    def verification(self, index: int) -> Verification:
        """Give the verdict on a case's first output that fails, or else on its first output."""
        # This resolves a negative index, and refuses one past the end, which JAX would clamp.
        index = range(len(self._failed))[index]
        outputs = self._judge(*self.tensors(index))
        failures = [output for output in outputs if not output.passed]
        if bool(failures) != self._failed[index]:
            raise AscendError(
                f"validate_batch: case {index} has changed since it was judged, and no copy of it "
                "was kept; ask for it before you refill the arrays."
            )
        return failures[0] if failures else outputs[0]


def case_bytes(stacks: Sequence[Tensor]) -> int:
    """Give the size of one case of all the stacks together."""
    return sum(math.prod(stack.shape[1:]) * stack.dtype.itemsize for stack in stacks)
