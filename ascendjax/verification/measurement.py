"""The two halves of every rule: measure each piece of a result, then conclude from them all."""

import functools
import operator
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.words import Tensor, Words64
from ascendjax.verification.standards import Standard

# Not where it is defined, so that a rule can be checked without importing JAX.
jax.tree_util.register_static(Standard)

Figures: TypeAlias = dict[str, AnyArray]
"""Single numbers by name. To conclude from, each has one axis, with an entry for every piece."""


class Measurement(NamedTuple):
    """Of one piece."""

    figures: Figures
    wrong: AnyArray
    """The elements outside the rule's own elementwise limit. A rule may allow a few."""


class Outcome(NamedTuple):
    passed: AnyArray
    figures: Figures


def bit_patterns(x: Tensor) -> list[AnyArray]:
    """Unsigned integer arrays that are equal just where the elements' bits are."""
    if isinstance(x, Words64) or (isinstance(x, jax.Array) and x.dtype.itemsize == 8):
        if x.dtype == np.complex64:
            assert isinstance(x, jax.Array)
            return bit_patterns(x.real) + bit_patterns(x.imag)
        return jax.tree.leaves(x if isinstance(x, Words64) else Words64(x))
    return [x if x.dtype == bool else x.view(f"u{x.dtype.itemsize}")]


def count(flags: AnyArray) -> AnyArray:
    if isinstance(flags, jax.Array):
        return flags.sum(dtype=np.int32)
    return np.asarray(np.count_nonzero(flags))


def count_nonzero(x: Tensor) -> AnyArray:
    """The elements with any bit set, -0 among them."""
    return count(functools.reduce(operator.or_, bit_patterns(x)) != 0)


def zeros_like(x: Tensor) -> Tensor:
    return jax.tree.map(lambda part: array_module(part).zeros_like(part), x)


def total(counts: AnyArray) -> AnyArray:
    return counts.sum(dtype=counts.dtype if isinstance(counts, jax.Array) else np.int64)


def weighted_mean(means: AnyArray, counts: AnyArray) -> AnyArray:
    """Of pieces with so many elements each; 0 if there are none."""
    weights = counts.astype(np.float32)
    return (means * (weights / array_module(weights).maximum(weights.sum(), 1))).sum()
