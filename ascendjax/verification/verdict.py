"""Judging a result whole, and what a verdict is worth."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.words import Tensor
from ascendjax.verification.bound import Bounds
from ascendjax.verification.golden import Golden
from ascendjax.verification.measurement import Figures

Expectation: TypeAlias = Golden | Bounds
"""Every array in one has the shape of the result, in logical order."""

NOTHING_FINITE = "no finite value was compared"
ZEROS_PASS = "a result of all zeros would also have passed"


class Verdict(NamedTuple):
    passed: AnyArray
    wrong: AnyArray
    figures: Figures


def judge(actual: Tensor, expected: Expectation) -> Verdict:
    """In one piece, so also under `jit`."""
    with np.errstate(all="ignore"):
        figures, wrong = expected.measure(actual)
        outcome = expected.conclude(as_one_piece(figures), wrong.size)
        if expected.blames_afterwards:
            figures, wrong = expected.measure(actual, outcome)
        of_zeros = expected.conclude(as_one_piece(expected.measure_zeros(actual)), wrong.size)
    figures = outcome.figures | {"wrong": figures["wrong"], "zeros_pass": of_zeros.passed}
    return Verdict(outcome.passed, wrong, figures)


def as_one_piece(figures: Figures) -> Figures:
    return {name: figure[None] for name, figure in figures.items()}


def emptiness(figures: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
    """Each way in which a pass can say nothing, and whether it applies."""
    return {NOTHING_FINITE: figures["finite_compared"] == 0, ZEROS_PASS: figures["zeros_pass"]}


def warnings_of(passed: AnyArray, figures: Mapping[str, AnyArray]) -> list[str]:
    """For one case, or for any case of a batch."""
    return [text for text, applies in emptiness(figures).items() if np.any(passed & applies)]
