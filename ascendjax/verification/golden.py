"""A golden, with the named rule by which a result is held to it."""

import dataclasses
import functools
import operator

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.dtypes import is_float
from ascendjax.core.words import Tensor, Words64
from ascendjax.verification.differences import differences_between
from ascendjax.verification.measurement import (
    Figures,
    Measurement,
    Outcome,
    bit_patterns,
    count,
    count_nonzero,
    total,
    zeros_like,
)
from ascendjax.verification.pass_rules import TOLERANCE_RULES, ToleranceRule
from ascendjax.verification.standards import Standard


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Golden:
    values: Tensor
    standard: Standard
    control: Tensor | None = None

    @property
    def _rule(self) -> ToleranceRule | None:
        """None where bits are compared."""
        if (kind := TOLERANCE_RULES.get(self.standard.name)) is None:
            return None
        return kind(dict(self.standard.thresholds) | {"cap_ulps": self.standard.cap_ulps})

    @property
    def blames_afterwards(self) -> bool:
        return self._rule is not None and self._rule.blames_afterwards

    def measure(self, actual: Tensor, outcome: Outcome | None = None) -> Measurement:
        if (rule := self._rule) is None:
            return self._measure_bits(actual)
        errors, control = differences_between(actual, self.values), None
        if self.control is not None:
            control = differences_between(self.control, self.values)
            to_control = differences_between(actual, self.control)
            # A finite value that differs from the control's does not match it.
            matches_control = ~to_control.is_special_mismatch & (to_control.error == 0)
            errors, control = errors.beside(control, matches_control), control.beside(errors, True)
        figures, wrong = rule.measure(errors, control, outcome)
        wrong |= errors.is_special_mismatch
        common = {
            "wrong": count(wrong),
            "finite": count(errors.is_finite),
            "specials": count(errors.is_special_mismatch),
            "largest_bits": errors.largest_bits,
        }
        return Measurement(common | figures, wrong)

    def _measure_bits(self, actual: Tensor) -> Measurement:
        differences = map(operator.ne, bit_patterns(actual), bit_patterns(self.values))
        wrong = functools.reduce(operator.or_, differences)
        finite = array_module(wrong).asarray(wrong.size)
        if is_float(actual.dtype):
            (a_is_finite, a_is_nan), (g_is_finite, g_is_nan) = map(
                float_kinds, (actual, self.values)
            )
            finite = count(a_is_finite & g_is_finite)
            if self.standard.name == "binary":
                wrong &= ~(a_is_nan & g_is_nan)
        return Measurement({"wrong": count(wrong), "finite": finite}, wrong)

    def measure_zeros(self, like: Tensor) -> Figures:
        """The figures of a result that is all zeros."""
        if self._rule is None:
            nonzero = count_nonzero(self.values)
            return {"wrong": nonzero, "finite": nonzero}
        return self.measure(zeros_like(like)).figures

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        figures = {"wrong": total(pieces["wrong"]), "finite_compared": total(pieces["finite"])}
        if (rule := self._rule) is None:
            return Outcome(figures["wrong"] == 0, figures)
        passed, own = rule.conclude(pieces, size)
        specials, largest = total(pieces["specials"]), pieces["largest_bits"].max().view(np.float32)
        figures |= {"nan_or_inf_mismatches": specials, "max_abs_error": largest}
        return Outcome(passed & (rule.excuses_specials | (specials == 0)), figures | own)


def float_kinds(x: Tensor) -> tuple[AnyArray, AnyArray]:
    """Which floats are finite, and which are NaN. On the bits, which is quicker for 16 of them."""
    if isinstance(x, Words64):
        size = (x.high & 0x7FFF_FFFF) | (x.low != 0).astype(np.uint32)
        return size < 0x7FF0_0000, size > 0x7FF0_0000
    if x.dtype.itemsize != 2:
        return array_module(x).isfinite(x), array_module(x).isnan(x)
    size, infinity = x.view(np.uint16) & 0x7FFF, 0x8000 - 2 ** ml_dtypes.finfo(x.dtype).nmant
    return size < infinity, size > infinity
