"""The one driver that holds a result to an expectation. It works in NumPy, and under `jit`."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import is_traced
from ascendjax.core.boxes import Box, whole_box
from ascendjax.core.words import Tensor, as_tensor
from ascendjax.verification.measurement import Expectation, Figures, Measurement, Outcome, stacked
from ascendjax.verification.rules import Standard

_WORTH_COMPILING = 2**24
"""From this many elements on, a tolerance is compiled. NumPy needs dozens of passes for one."""

_compiled = functools.cache(jax.jit)


class Piece(NamedTuple):
    """One box of a result, with what it should be."""

    box: Box
    actual: Tensor
    expected: Expectation


class _Marks(Protocol):
    """Collects which elements are wrong."""

    def add(self, box: Box, wrong: AnyArray, expected: Expectation) -> None: ...


_MarksKind = TypeVar("_MarksKind", bound=_Marks)


class Judgement(NamedTuple, Generic[_MarksKind]):
    """The verdict on a whole result, the rule that gave it, and the wrong elements."""

    outcome: Outcome
    standard: Standard
    marks: _MarksKind


def judge(
    pieces: Callable[[], Iterable[Piece]], size: int, new_marks: Callable[[], _MarksKind]
) -> Judgement[_MarksKind]:
    """Measure each piece and conclude. `pieces` goes through the whole result at every call.

    A result of all zeros is judged alongside. If that would pass too, a pass means little.
    """
    marks = new_marks()
    of_result = []
    of_zeros = []
    zeros_pass: AnyArray = np.ones((), bool)
    with np.errstate(all="ignore"):
        for piece in pieces():
            expected = piece.expected
            figures, wrong = _on_piece(_measure, piece, size)
            of_result.append(figures)
            marks.add(piece.box, wrong, expected)
            # Zeros that have failed cannot recover, unless they are held to a control's errors.
            if zeros_pass or expected.standard.name == "cross_check":
                of_zeros.append(_on_piece(_measure_zeros, piece, size))
                zeros_pass = expected.conclude(stacked(of_zeros), size).passed
        outcome = expected.conclude(stacked(of_result), size)

        # Some rules can tell the wrong elements only from the outcome. A pass has none.
        is_known_to_pass = not is_traced(outcome) and outcome.passed
        if expected.marks_afterwards and not is_known_to_pass:
            marks = new_marks()
            of_result = []
            for piece in pieces():
                figures, wrong = _on_piece(_measure, piece, size, outcome)
                of_result.append(figures)
                marks.add(piece.box, wrong, piece.expected)
            outcome = expected.conclude(stacked(of_result), size)
    figures = outcome.figures | {"zeros_pass": zeros_pass}
    return Judgement(Outcome(outcome.passed, figures), expected.standard, marks)


# These two are functions, and not methods, so that `_compiled` can keep one program for each.


def _measure(actual: Tensor, expected: Expectation, outcome: Outcome | None = None) -> Measurement:
    return expected.measure(actual, outcome)


def _measure_zeros(actual: Tensor, expected: Expectation) -> Figures:
    return expected.measure_zeros(actual)


def _on_piece(measure: Callable[..., Any], piece: Piece, size: int, *more: Outcome) -> Any:
    """Call `measure` on a piece. For a large result on the host, it is compiled if that pays."""
    is_on_the_host = isinstance(piece.actual, np.ndarray) and not is_traced(piece)
    is_slow_in_numpy = piece.expected.standard.is_tolerance and size >= _WORTH_COMPILING
    if not (is_on_the_host and is_slow_in_numpy):
        return measure(piece.actual, piece.expected, *more)
    # Flat pieces of the same size share one program.
    flat = jax.tree.map(lambda x: as_tensor(x.ravel(), "verify"), (piece.actual, piece.expected))
    result = jax.device_get(_compiled(measure)(*flat, *more))
    if isinstance(result, Measurement):
        return result._replace(wrong=result.wrong.reshape(piece.actual.shape))
    return result


class _WholeMarks:
    """Keeps the flags of the only piece."""

    wrong: AnyArray

    def add(self, box: Box, wrong: AnyArray, expected: Expectation) -> None:
        self.wrong = wrong


def judge_at_once(actual: Tensor, expected: Expectation) -> tuple[Outcome, AnyArray]:
    """Judge a result in logical order as one piece. Give the outcome and the wrong elements."""
    piece = Piece(whole_box(actual.shape), actual, expected)
    judgement = judge(lambda: [piece], math.prod(actual.shape), _WholeMarks)
    return judgement.outcome, judgement.marks.wrong
