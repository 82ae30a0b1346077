"""What each standard with a tolerance computes, on NumPy and JAX arrays alike.

A rule's `measure` sees one piece. Its `conclude` gets each figure with an entry for every piece,
along with the figures that `Golden` adds for all rules. MERE and MARE are the vendor's names for
the mean and the maximum of the relative error.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.verification.differences import Differences
from ascendjax.verification.measurement import Figures, Measurement, Outcome, count, total

_RELATIVE_FLOOR = 1e-7
"""The vendor adds this to the golden before dividing by it."""
_TINY = 1e-37
"""Keeps a divisor above zero."""


class PieceErrors(NamedTuple):
    """The errors in one piece of a result, which a rule is given to measure."""

    errors: Differences
    control: Differences | None
    """For `cross_check`, the errors of another implementation's result."""
    outcome: Outcome | None
    """In a second pass, what was concluded from the first."""

    @property
    def nothing_wrong(self) -> AnyArray:
        return self.errors.xp.zeros_like(self.errors.is_finite)


@dataclasses.dataclass(frozen=True)
class Tolerance(abc.ABC):
    """One rule, with the values of its thresholds."""

    limits: Mapping[str, float]

    marks_afterwards = False
    """Whether the wrong elements are known only from the outcome, and so need a second pass."""
    excuses_specials = False
    """Whether a result may pass with a NaN or an infinity that does not match."""

    @abc.abstractmethod
    def measure(self, piece: PieceErrors) -> Measurement: ...

    @abc.abstractmethod
    def conclude(self, pieces: Figures, size: int) -> Outcome: ...


class Close(Tolerance):
    """At most the share `ptol` of the elements may be off by more than `atol + rtol * |golden|`."""

    excuses_specials = True

    def measure(self, piece: PieceErrors) -> Measurement:
        wrong = piece.errors.exceeds(self.limits["atol"], self.limits["rtol"])
        if self.excuses_specials:
            wrong |= piece.errors.is_special_mismatch
        return Measurement({"outside": count(wrong)}, wrong)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        outside = total(pieces["outside"])
        # The last factor keeps a product such as 0.29 * 100 from falling just short of 29.
        most = int(min(self.limits["ptol"], 1) * size * (1 + 1e-12))
        return Outcome(outside <= most, {"wrong_share": outside.astype(np.float32) / size})


class Mixed(Close):
    """As `Close`, and the largest error must also be within a cap.

    The cap grows to `cap_ulps` steps of the result's type at the place of that error.
    """

    excuses_specials = False

    def measure(self, piece: PieceErrors) -> Measurement:
        errors = piece.errors
        figures, wrong = super().measure(piece)
        grown_cap = self.limits["cap_ulps"] * errors.golden_ulp
        is_over = errors.exceeds(self.limits["cap"]) & (errors.error > grown_cap)
        figures["over"] = count(is_over)
        figures["worst_over"] = errors.xp.where(is_over, errors.true_error, 0).max()
        figures["worst_within"] = errors.xp.where(is_over, 0, errors.true_error).max()
        return Measurement(figures, wrong | is_over)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        few_are_outside, figures = super().conclude(pieces, size)
        none_is_over = total(pieces["over"]) == 0
        # The cap is applied only at the largest error, where it may have grown enough.
        worst_is_within = pieces["worst_within"].max() > pieces["worst_over"].max()
        return Outcome(few_are_outside & (none_is_over | worst_is_within), figures)


class Relative(Tolerance):
    """MERE must be below the threshold, and MARE below ten times that."""

    marks_afterwards = True

    def measure(self, piece: PieceErrors) -> Measurement:
        errors = piece.errors
        relative = errors.relative(_RELATIVE_FLOOR)
        figures = {"mere": errors.mean(relative), "mare": relative.max()}
        if piece.outcome is None:
            return Measurement(figures, piece.nothing_wrong)
        # If only the mean fails, the wrong elements are those that raise it.
        threshold = self.limits["threshold"]
        only_mean_fails = piece.outcome.figures["mare"] < 10 * threshold
        limit = errors.xp.where(only_mean_fails, threshold, 10 * threshold).astype(np.float32)
        return Measurement(figures, (relative >= limit) & ~piece.outcome.passed)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        mere = _weighted_mean(pieces["mere"], pieces["finite"])
        mare = pieces["mare"].max()
        threshold = self.limits["threshold"]
        passed = (mere < threshold) & (mare < 10 * threshold)
        return Outcome(passed, {"mere": mere, "mare": mare})


class Cosine(Tolerance):
    """The cosine of the angle between the result and the golden must reach a limit."""

    marks_afterwards = True

    def measure(self, piece: PieceErrors) -> Measurement:
        figures = _dot_products(piece.errors)
        if piece.outcome is None:
            return Measurement(figures, piece.nothing_wrong)
        is_off = piece.errors.exceeds(atol=0, rtol=1 - self.limits["cosine"])
        return Measurement(figures, is_off & ~piece.outcome.passed)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        cosine = _cosine(pieces)
        return Outcome(cosine >= self.limits["cosine"], {"cosine": cosine})


class DualThousandth(Tolerance):
    """The cosine must pass. Then all errors must be below `atol`, or few relative ones be large.

    `fail_level` and `warn_level` each serve twice: as a relative error, and as the share of the
    elements that may reach it.
    """

    def measure(self, piece: PieceErrors) -> Measurement:
        errors = piece.errors
        relative = errors.relative(self.limits["epsilon"])
        wrong = relative >= self.limits["fail_level"]
        figures = _dot_products(errors)
        figures["fails"] = count(wrong)
        figures["warns"] = count(relative >= self.limits["warn_level"])
        figures["far"] = count(errors.error >= self.limits["atol"] * errors.scale)
        return Measurement(figures, wrong)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        cosine = _cosine(pieces)
        finite = array_module(cosine).maximum(total(pieces["finite"]), 1).astype(np.float32)
        fail_share = total(pieces["fails"]).astype(np.float32) / finite
        warn_share = total(pieces["warns"]).astype(np.float32) / finite
        all_are_near = total(pieces["far"]) == 0
        few_fail = fail_share < self.limits["fail_level"]
        passed = (cosine > self.limits["cosine"]) & (all_are_near | few_fail)
        figures = {
            "cosine": cosine,
            "fail_share": fail_share,
            "warn_share": warn_share,
            "warning": passed & ~all_are_near & (warn_share >= self.limits["warn_level"]),
        }
        return Outcome(passed, figures)


class _Side(NamedTuple):
    """What `cross_check` measures, for the result and for the control alike."""

    figures: Figures
    relative: AnyArray
    """The relative errors where the golden is large, and 0 where it is small."""
    strays: AnyArray
    """Where the golden is small, and the error is above `small_error`."""


class CrossCheck(Tolerance):
    """The result's errors may be only so many times those of a control result."""

    marks_afterwards = True

    def measure(self, piece: PieceErrors) -> Measurement:
        assert piece.control is not None
        ours = self._measure_side(piece.errors)
        control = self._measure_side(piece.control)
        figures = dict(ours.figures)
        for name, value in control.figures.items():
            figures[f"control_{name}"] = value
        if piece.outcome is None:
            return Measurement(figures, piece.nothing_wrong)
        is_worse = ours.relative > piece.outcome.figures["control_mare"]
        too_many_stray = piece.outcome.figures["small_ratio"] > self.limits["small_ratio"]
        wrong = is_worse | (ours.strays & too_many_stray)
        return Measurement(figures, wrong & ~piece.outcome.passed)

    def _measure_side(self, side: Differences) -> _Side:
        xp = side.xp
        is_large = absolute(side.golden) >= self.limits["small_value"] * side.scale
        relative = xp.where(is_large, side.relative(_RELATIVE_FLOOR), 0)
        error = xp.where(is_large, side.true_error, 0)
        strays = side.exceeds(self.limits["small_error"]) & ~is_large
        # The errors are divided by their peak, so that their squares cannot overflow.
        peak = xp.maximum(error.max(), _TINY)
        figures = {
            "mare": relative.max(),
            "mere": side.mean(relative, is_large),
            "peak": peak,
            "square": side.mean((error / peak) ** 2, is_large),
            "large": count(is_large & side.is_finite),
            "strays": count(strays),
        }
        return _Side(figures, relative, strays)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        xp = array_module(pieces["mare"])
        ours = self._conclude_side(pieces, prefix="")
        control = self._conclude_side(pieces, prefix="control_")
        figures = {}
        passed = xp.ones((), bool)
        for name, value in ours.items():
            # A control with no error at all would make every ratio infinite.
            floor = 1 if name == "small" else self.limits["small_value"]
            control[name] = xp.maximum(control[name], floor)
            ratio = value / control[name]
            figures[f"{name}_ratio"] = ratio
            passed = passed & (ratio <= self.limits[f"{name}_ratio"])
        return Outcome(passed, figures | {"control_mare": control["mare"]})

    def _conclude_side(self, pieces: Figures, prefix: str) -> Figures:
        """Combine the pieces' figures for the result, or with a prefix, for the control."""
        large = pieces[f"{prefix}large"]
        peaks = pieces[f"{prefix}peak"]
        # Each piece divided its errors by its own peak, and they now need a common one.
        squares = pieces[f"{prefix}square"] * (peaks / peaks.max()) ** 2
        return {
            "mare": pieces[f"{prefix}mare"].max(),
            "mere": _weighted_mean(pieces[f"{prefix}mere"], large),
            "rmse": peaks.max() * array_module(peaks).sqrt(_weighted_mean(squares, large)),
            "small": total(pieces[f"{prefix}strays"]).astype(np.float32),
        }


TOLERANCES: dict[str, type[Tolerance]] = {
    "close": Close,
    "mixed": Mixed,
    "relative": Relative,
    "cosine": Cosine,
    "dual_thousandth": DualThousandth,
    "cross_check": CrossCheck,
}


def _dot_products(errors: Differences) -> Figures:
    """Measure a piece for the cosine. Each side is divided by its peak, against overflow."""
    # A dot product needs one scale, so tiny values keep theirs only if every pair is tiny.
    scale = errors.scale.min()
    actual = errors.actual * (scale / errors.scale)
    golden = errors.golden * (scale / errors.scale)
    actual_peak = errors.xp.maximum(absolute(actual).max(), _TINY)
    golden_peak = errors.xp.maximum(absolute(golden).max(), _TINY)
    actual = actual / actual_peak
    golden = golden / golden_peak
    return {
        "actual_squares": (actual * actual).sum(),
        "golden_squares": (golden * golden).sum(),
        "products": (actual * golden).sum(),
        "scale": scale,
        "actual_peak": actual_peak,
        "golden_peak": golden_peak,
    }


def _cosine(pieces: Figures) -> AnyArray:
    """Combine the dot products of all pieces. If a side is all zeros, equal tensors get 1."""
    xp = array_module(pieces["scale"])
    to_common_scale = pieces["scale"].min() / pieces["scale"]

    def weights(peaks: AnyArray) -> AnyArray:
        peaks = peaks * to_common_scale
        return peaks / peaks.max()

    of_actual = weights(pieces["actual_peak"])
    of_golden = weights(pieces["golden_peak"])
    actual_squares = (pieces["actual_squares"] * of_actual * of_actual).sum()
    golden_squares = (pieces["golden_squares"] * of_golden * of_golden).sum()
    products = (pieces["products"] * of_actual * of_golden).sum()
    norms = xp.sqrt(actual_squares * golden_squares)
    are_equal = pieces["largest_error_bits"].max() == 0
    return xp.where(norms > 0, products / norms, are_equal.astype(np.float32))


def _weighted_mean(means: AnyArray, counts: AnyArray) -> AnyArray:
    """Combine the means of pieces that have so many elements each. The mean of none is 0."""
    weights = counts.astype(np.float32)
    shares = weights / array_module(weights).maximum(weights.sum(), 1)
    return (means * shares).sum()
