"""A golden, with the standard by which a result is held to it."""

import dataclasses
import functools
import operator
from typing import NamedTuple, cast

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.dtypes import is_float
from ascendjax.core.words import Tensor, Words64
from ascendjax.verification.bound import ranks
from ascendjax.verification.differences import differences_between
from ascendjax.verification.measurement import (
    Figures,
    Measurement,
    Outcome,
    bit_patterns,
    count,
    count_nonzero,
    total,
)
from ascendjax.verification.rules import BITWISE, ULP, Standard
from ascendjax.verification.tolerances import TOLERANCES, PieceErrors, Tolerance


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Golden:
    """The `Expectation` that a result matches given values, bit for bit or within a tolerance."""

    values: Tensor
    standard: Standard
    control: Tensor | None = None
    """Another implementation's result, for `cross_check`."""

    @property
    def _tolerance(self) -> Tolerance:
        limits = dict(self.standard.thresholds, cap_ulps=self.standard.cap_ulps)
        return TOLERANCES[self.standard.name](limits)

    @property
    def marks_afterwards(self) -> bool:
        return self.standard.is_tolerance and self._tolerance.marks_afterwards

    def measure(self, actual: Tensor, outcome: Outcome | None = None) -> Measurement:
        if not self.standard.is_tolerance:
            return self._measure_bits(actual)
        piece = self._errors_of(actual, outcome)
        figures, wrong = self._tolerance.measure(piece)
        wrong |= piece.errors.is_special_mismatch
        figures["wrong"] = count(wrong)
        figures["finite"] = count(piece.errors.is_finite)
        figures["specials"] = count(piece.errors.is_special_mismatch)
        figures["largest_error_bits"] = piece.errors.largest_error_bits
        return Measurement(figures, wrong)

    def _errors_of(self, actual: Tensor, outcome: Outcome | None) -> PieceErrors:
        errors = differences_between(actual, self.values)
        if self.control is None:
            return PieceErrors(errors, None, outcome)
        # Where any of the three is not finite, the result must match the golden or the control.
        control = differences_between(self.control, self.values)
        to_control = differences_between(actual, self.control)
        matches_control = ~to_control.is_special_mismatch & (to_control.error == 0)
        return PieceErrors(
            errors=errors.where_also_finite(control, is_excused=matches_control),
            control=control.where_also_finite(errors, is_excused=True),
            outcome=outcome,
        )

    def _measure_bits(self, actual: Tensor) -> Measurement:
        differences = map(operator.ne, bit_patterns(actual), bit_patterns(self.values))
        wrong = functools.reduce(operator.or_, differences)
        finite = array_module(wrong).asarray(wrong.size)
        if is_float(actual.dtype):
            of_actual = _float_kinds(actual)
            of_golden = _float_kinds(self.values)
            finite = count(of_actual.is_finite & of_golden.is_finite)
            if self.standard.name == "binary":
                wrong &= ~(of_actual.is_nan & of_golden.is_nan)
            elif self.standard.name == ULP:
                wrong = self._is_too_far(actual) | (of_actual.is_nan != of_golden.is_nan)
        return Measurement({"wrong": count(wrong), "finite": finite}, wrong)

    def _is_too_far(self, actual: Tensor) -> AnyArray:
        """Flag the values that lie more steps of their type from the golden than `ulps` allows."""
        # More steps than this could carry an infinity's rank out of int32.
        steps = int(min(dict(self.standard.thresholds)["ulps"], 2**22))
        got = ranks(cast(AnyArray, actual)).astype(np.int32)
        wanted = ranks(cast(AnyArray, self.values)).astype(np.int32)
        return (got < wanted - steps) | (got > wanted + steps)

    def measure_zeros(self, like: Tensor) -> Figures:
        if self.standard.name in BITWISE:
            # Zeros are wrong wherever the golden has a bit set. Only "wrong" decides the verdict.
            nonzero = count_nonzero(self.values)
            return {"wrong": nonzero, "finite": nonzero}
        zeros = jax.tree.map(lambda part: array_module(part).zeros_like(part), like)
        return self.measure(zeros).figures

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        figures = {"wrong": total(pieces["wrong"]), "finite_compared": total(pieces["finite"])}
        if not self.standard.is_tolerance:
            return Outcome(figures["wrong"] == 0, figures)
        tolerance = self._tolerance
        passed, own_figures = tolerance.conclude(pieces, size)
        mismatches = total(pieces["specials"])
        if not tolerance.excuses_specials:
            passed = passed & (mismatches == 0)
        figures["nan_or_inf_mismatches"] = mismatches
        figures["max_abs_error"] = pieces["largest_error_bits"].max().view(np.float32)
        return Outcome(passed, figures | own_figures)


class _FloatKinds(NamedTuple):
    is_finite: AnyArray
    is_nan: AnyArray


def _float_kinds(x: Tensor) -> _FloatKinds:
    """Tell which floats are finite and which are NaN. For 16 bits, that is quicker on the bits."""
    if isinstance(x, Words64):
        # Any bit in the low word lifts an infinity's high word to that of a NaN.
        size = (x.high & 0x7FFF_FFFF) | (x.low != 0).astype(np.uint32)
        infinity = 0x7FF0_0000
    elif x.dtype.itemsize == 2:
        size = x.view(np.uint16) & 0x7FFF
        # An infinity has every bit set between the sign and the mantissa.
        infinity = 0x8000 - 2 ** ml_dtypes.finfo(x.dtype).nmant
    else:
        xp = array_module(x)
        return _FloatKinds(xp.isfinite(x), xp.isnan(x))
    return _FloatKinds(is_finite=size < infinity, is_nan=size > infinity)
