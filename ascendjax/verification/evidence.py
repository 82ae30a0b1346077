"""What a verification keeps, so that a failure can be explained later."""

import math
from collections.abc import Callable

import equinox as eqx

from ascendjax.core.arith import AnyArray
from ascendjax.core.words import Tensor
from ascendjax.layout.stored import StoredTensor
from ascendjax.verification.measurement import Figures, count_nonzero
from ascendjax.verification.standards import Standard
from ascendjax.verification.verdict import Expectation


class Evidence(eqx.Module):
    stored: Tensor
    """The result as it was given."""
    storage: StoredTensor | None
    expected: Expectation
    bias: AnyArray | None = None

    @property
    def actual(self) -> Tensor:
        return self.stored if self.storage is None else self.storage.load(self.stored)

    @property
    def standard(self) -> Standard:
        return self.expected.standard

    def padding_figures(self) -> Figures:
        return padding_figures(
            self.storage, lambda: count_nonzero(self.stored) - count_nonzero(self.actual)
        )


def padding_figures(storage: StoredTensor | None, nonzero: Callable[[], AnyArray]) -> Figures:
    """How many pad lanes, or elements of the H*W tail, are not all-zero bits, if there are any."""
    if storage is None or math.prod(storage.shape) == math.prod(storage.batch + storage.logical):
        return {}
    return {"nonzero_tail" if storage.has_tail else "nonzero_pad_lanes": nonzero()}
