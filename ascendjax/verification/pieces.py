"""Judging a result on the host a piece at a time, so that memory does not grow with it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import jax
import numpy as np

from ascendjax.conv.reference import Reference
from ascendjax.core.arith import AnyArray
from ascendjax.core.boxes import Box
from ascendjax.core.words import Tensor, as_tensor
from ascendjax.cube.mode import saturated
from ascendjax.layout.view import TensorView
from ascendjax.verification.bound import bounds_of
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.errors import ErrorMap
from ascendjax.verification.evidence import padding_figures
from ascendjax.verification.golden import Golden
from ascendjax.verification.measurement import Figures, Measurement, Outcome, count_nonzero
from ascendjax.verification.standards import BITWISE, Standard
from ascendjax.verification.verdict import Expectation

Pieces = Callable[[], Iterable[tuple[Box, Expectation]]]
"""Goes through the whole result each time that it is called."""

PIECE = 2**20
"""Elements."""
_WORTH_COMPILING = 2**24
_Result = TypeVar("_Result")
_compiled = functools.cache(jax.jit)


def against_golden(
    actual: TensorView,
    golden: TensorView,
    standard: Standard,
    control: TensorView | None = None,
    saturate: bool = False,
) -> Diagnosis:
    def pieces() -> Iterator[tuple[Box, Expectation]]:
        for box in actual.boxes(PIECE):
            values = saturated(golden[box]) if saturate else golden[box]
            yield box, Golden(values, standard, None if control is None else control[box])

    return Diagnosis(*_judge(actual, pieces), golden=golden)


def against_inputs(
    actual: TensorView, reference: Reference, rule: Standard | float, saturate: bool
) -> Diagnosis:
    bias = None if reference.bias is None else np.asarray(reference.start)
    return Diagnosis(
        *_judge(actual, lambda: expectations(reference, rule, saturate, actual.dtype)),
        bias=bias,
        reference=reference,
    )


def expectations(
    reference: Reference, rule: Standard | float, saturate: bool, dtype: np.dtype
) -> Iterator[tuple[Box, Expectation]]:
    """`rule` is a named one, or the bound's slack. `dtype` is the result's."""
    if isinstance(rule, Standard):
        return ((box, Golden(out, rule)) for box, out in reference.golden(saturate))
    return (
        (box, bounds_of(sums, reference, rule, saturate, dtype)) for box, sums in reference.pieces()
    )


def _judge(actual: TensorView, pieces: Pieces) -> tuple[Outcome, Standard, ErrorMap]:
    errors, of_result, of_zeros = ErrorMap(actual), [], []
    zeros_pass: AnyArray = np.ones((), bool)
    with np.errstate(all="ignore"):
        for box, expected in pieces():
            figures, wrong = _on_piece(_measure, actual, box, expected)
            of_result.append(figures)
            errors.add(box, wrong, expected)
            # Zeros that have failed cannot recover, unless they are held to a control's errors.
            if zeros_pass or expected.standard.name == "cross_check":
                of_zeros.append(_on_piece(_measure_zeros, actual, box, expected))
                zeros_pass = expected.conclude(_stacked(of_zeros), actual.size).passed
        outcome = expected.conclude(_stacked(of_result), actual.size)
        if expected.blames_afterwards and not outcome.passed:
            errors = ErrorMap(actual)
            for box, expected in pieces():
                errors.add(box, _on_piece(_blame, actual, box, expected, outcome), expected)
    figures = outcome.figures | {"wrong": np.asarray(errors.count), "zeros_pass": zeros_pass}
    return Outcome(outcome.passed, figures | padding_of(actual)), expected.standard, errors


def padding_of(actual: TensorView) -> Figures:
    return padding_figures(
        actual.storage, lambda: _nonzero(TensorView(actual.stored)) - _nonzero(actual)
    )


def _measure(actual: Tensor, expected: Expectation) -> Measurement:
    return expected.measure(actual)


def _measure_zeros(actual: Tensor, expected: Expectation) -> Figures:
    return expected.measure_zeros(actual)


def _blame(actual: Tensor, expected: Expectation, outcome: Outcome) -> AnyArray:
    return expected.measure(actual, outcome).wrong


def _on_piece(
    work: Callable[..., _Result], actual: TensorView, box: Box, expected: Expectation, *rest: object
) -> _Result:
    """A tolerance takes NumPy dozens of passes, so for a large result it pays to compile one."""
    is_tolerance = isinstance(expected, Golden) and expected.standard.name not in BITWISE
    if not is_tolerance or actual.size < _WORTH_COMPILING:
        return work(actual[box], expected, *rest)
    flat = jax.tree.map(lambda part: as_tensor(part.ravel(), "verify"), (actual[box], expected))
    return jax.device_get(_compiled(work)(*flat, *rest))


def _stacked(pieces: list[Figures]) -> Figures:
    return {name: np.array([piece[name] for piece in pieces]) for name in pieces[0]}


def _nonzero(view: TensorView) -> np.ndarray:
    return np.sum([count_nonzero(view[box]) for box in view.boxes(PIECE)])
