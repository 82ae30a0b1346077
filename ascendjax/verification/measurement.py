"""The two halves of every rule: measure each piece of a result, and then conclude from them all.

Everything here works on NumPy and JAX arrays alike.
"""

import functools
import operator
from typing import NamedTuple, Protocol, TypeAlias

import jax
import numpy as np

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.bits import to_bits
from ascendjax.core.dtypes import bit_width
from ascendjax.core.words import Tensor, Words64
from ascendjax.verification.rules import Bound, Standard

# They are registered here, because the module that defines them must not import JAX.
jax.tree_util.register_static(Standard)
jax.tree_util.register_static(Bound)

NOTHING_FINITE = "no finite value was compared"
ZEROS_PASS = "a result of all zeros would also have passed"

NOTABLE_SHARE = 0.002
"""If the bound allows an error of this share of the result, a pass carries the next warning."""
WIDE_ALLOWANCE = (
    f"the bound allowed errors of over {NOTABLE_SHARE:.1%} of the result, so a small fault could "
    "have passed; small whole numbers as inputs, judged with slack=0, would decide it"
)

MOST_OVERFLOWS = 0.5
"""If a larger share of a scaled result overflows, a pass carries the next warning."""
MOSTLY_OVERFLOWS = (
    "most of the results overflow, so the case tests little; smaller scales would keep them finite"
)

Figures: TypeAlias = dict[str, AnyArray]
"""Single numbers by name. For a conclusion, each is an array with an entry for every piece."""


class Measurement(NamedTuple):
    """What a rule found in one piece."""

    figures: Figures
    wrong: AnyArray
    """The elements that are outside the rule's limit for one element. A rule may allow a few."""


class Outcome(NamedTuple):
    """What a rule concluded about a whole result."""

    passed: AnyArray
    figures: Figures

    @property
    def warning_flags(self) -> dict[str, AnyArray]:
        """Each way in which a pass can mean little, with whether it applies."""
        zeros_pass = self.figures["zeros_pass"]
        flags = {
            NOTHING_FINITE: self.passed & (self.figures["finite_compared"] == 0),
            ZEROS_PASS: self.passed & zeros_pass,
        }
        if "allowance_share" in self.figures:
            is_wide = self.figures["allowance_share"] > NOTABLE_SHARE
            flags[WIDE_ALLOWANCE] = self.passed & is_wide & ~zeros_pass
        if "overflow_share" in self.figures:
            flags[MOSTLY_OVERFLOWS] = self.passed & (
                self.figures["overflow_share"] > MOST_OVERFLOWS
            )
        return flags

    @property
    def warnings(self) -> list[str]:
        """Those that apply. For a batch, they are the ones that apply to any of its cases."""
        return [text for text, applies in self.warning_flags.items() if np.any(applies)]


class Expectation(Protocol):
    """What one piece of a result should be. There are two kinds: `Golden` and `Bounds`.

    It is a pytree, in which every array has the piece's shape, in logical order.
    """

    @property
    def values(self) -> Tensor:
        """The ideal values."""

    @property
    def standard(self) -> Standard:
        """The rule, as reports name it."""

    @property
    def marks_afterwards(self) -> bool:
        """Whether the wrong elements are known only from the outcome, and so need a second pass."""

    def measure(self, actual: Tensor, outcome: Outcome | None = None) -> Measurement:
        """Measure a piece. `outcome` is given only in a second pass."""

    def measure_zeros(self, like: Tensor) -> Figures:
        """Give the figures that a piece of all zeros would have."""

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        """Conclude from the figures of all pieces, which together have `size` elements."""


def stacked(pieces: list[Figures]) -> Figures:
    """Join the figures of several pieces, for `Expectation.conclude`."""
    joined = {}
    for name, first in pieces[0].items():
        joined[name] = array_module(first).asarray([piece[name] for piece in pieces])
    return joined


def bit_patterns(x: Tensor) -> list[AnyArray]:
    """Give arrays of unsigned integers that are all equal exactly where elements' bits are."""
    if isinstance(x, jax.Array) and x.dtype == np.complex64:
        return bit_patterns(x.real) + bit_patterns(x.imag)
    if isinstance(x, jax.Array) and x.dtype.itemsize == 8:
        x = Words64(x)
    if isinstance(x, Words64):
        return jax.tree.leaves(x)
    if x.dtype == bool:
        return [x]
    if bit_width(x.dtype) == 4:
        # NumPy keeps such a value in the low half of a byte.
        return [to_bits(x).astype(np.uint8) if isinstance(x, jax.Array) else x.view(np.uint8) & 15]
    return [x.view(f"u{x.dtype.itemsize}")]


def count(flags: AnyArray) -> AnyArray:
    """Count the flags that are set."""
    if isinstance(flags, jax.Array):
        return flags.sum(dtype=np.int32)
    return np.asarray(np.count_nonzero(flags))


def count_nonzero(x: Tensor) -> AnyArray:
    """Count the elements that have any bit set, among which is -0."""
    return count(functools.reduce(operator.or_, bit_patterns(x)) != 0)


def total(counts: AnyArray) -> AnyArray:
    """Add up counts. On the host a result may have over 2**31 elements, and JAX has no int64."""
    return counts.sum(dtype=counts.dtype if isinstance(counts, jax.Array) else np.int64)
