"""What a verification keeps, so that a failure can be explained later."""

from typing import cast

import equinox as eqx
import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.words import Tensor
from ascendjax.layout.stored import StoredTensor
from ascendjax.verification.bound import is_rounding_of
from ascendjax.verification.pass_rules import Verdict, count, count_nonzero, judge
from ascendjax.verification.standards import Standard


class Evidence(eqx.Module):
    stored: Tensor
    """The result as it was given."""
    storage: StoredTensor | None
    expected: Tensor
    """In logical order: a golden, or a convolution's unrounded sums."""
    standard: Standard
    control: Tensor | None = None
    allowed: AnyArray | None = None
    """For a convolution, how far each sum may stray."""
    bias: AnyArray | None = None
    saturate: bool = eqx.field(static=True, default=False)

    @property
    def actual(self) -> Tensor:
        return self.stored if self.storage is None else self.storage.load(self.stored)

    def verdict(self, actual: Tensor) -> Verdict:
        """On any candidate in logical order, which is how guesses at a fault are tested."""
        if self.allowed is None:
            return judge(actual, self.expected, self.control, self.standard)
        values, sums = cast(AnyArray, actual), cast(AnyArray, self.expected)
        wrong = ~is_rounding_of(values, sums, self.allowed, self.saturate)
        return Verdict(count(wrong) == 0, wrong, {"wrong": count(wrong)})

    def padding_figures(self) -> dict[str, AnyArray]:
        """How many pad lanes, or elements of the H*W tail, are not all-zero bits."""
        if self.storage is None or np.prod(self.storage.shape) == np.prod(self.expected.shape):
            return {}
        name = "nonzero_tail" if self.storage.has_tail else "nonzero_pad_lanes"
        return {name: count_nonzero(self.stored) - count_nonzero(self.actual)}
