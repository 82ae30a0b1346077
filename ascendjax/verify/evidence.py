"""What a verification keeps, so that a failure can be explained later."""

from typing import Any

import equinox as eqx
import numpy as np

from ascendjax.layout.stored import StoredTensor
from ascendjax.verify.bound import is_rounding_of
from ascendjax.verify.pass_rules import Verdict, count, count_nonzero, judge
from ascendjax.verify.standards import Standard


class Evidence(eqx.Module):
    stored: Any
    """The result as it was given."""
    storage: StoredTensor | None
    expected: Any
    """In logical order: a golden, or a convolution's unrounded sums."""
    standard: Standard
    control: Any = None
    slack: Any = None
    """For a convolution, how far each sum may stray."""
    bias: Any = None
    saturate: bool = eqx.field(static=True, default=False)

    @property
    def actual(self) -> Any:
        return self.stored if self.storage is None else self.storage.load(self.stored)

    def verdict(self, actual: Any) -> Verdict:
        """On any candidate in logical order, which is how guesses at a fault are tested."""
        if self.slack is None:
            return judge(actual, self.expected, self.control, self.standard)
        wrong = ~is_rounding_of(actual, self.expected, self.slack, self.saturate)
        return Verdict(~wrong.any(), wrong, {"wrong": count(wrong)})

    def padding_figures(self) -> dict[str, Any]:
        """How many pad lanes, or elements of the H*W tail, are not all-zero bits."""
        if self.storage is None or np.prod(self.storage.shape) == np.prod(self.expected.shape):
            return {}
        name = "nonzero_tail" if self.storage.has_tail else "nonzero_pad_lanes"
        return {name: count_nonzero(self.stored) - count_nonzero(self.actual)}
