"""What a verification keeps, so that a failure can be explained later."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from ascendjax.conv.operands import Operands
from ascendjax.conv.reference import Reference
from ascendjax.core.arith import AnyArray
from ascendjax.core.words import Tensor
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.measurement import Figures, count_nonzero
from ascendjax.verification.standards import Standard
from ascendjax.verification.verdict import Expectation


class Inputs(NamedTuple):
    """A forward convolution's tensors, as they were given."""

    operands: Operands
    storages: dict[str, StoredTensor]

    def on_the_host(self) -> Reference:
        x, weight, bias, problem = jax.tree.map(np.asarray, self.operands)
        views = TensorView(x, self.storages["input"]), TensorView(weight, self.storages["weight"])
        return Reference(*views, bias, problem)


class Evidence(eqx.Module):
    stored: Tensor
    """The result as it was given."""
    storage: StoredTensor | None
    expected: Expectation
    bias: AnyArray | None = None
    inputs: Inputs | None = None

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
