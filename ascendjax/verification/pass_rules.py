"""What each named rule computes, on NumPy and JAX arrays alike.

A rule's `measure` sees one piece. Its `conclude` gets each figure with an entry for every piece.
"""

import dataclasses
import functools
import operator
from collections.abc import Mapping

import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.verification.differences import Differences
from ascendjax.verification.measurement import (
    Figures,
    Measurement,
    Outcome,
    count,
    total,
    weighted_mean,
)

_RELATIVE_FLOOR = 1e-7
_TINY = 1e-37


@dataclasses.dataclass(frozen=True)
class ToleranceRule:
    limits: Mapping[str, float]

    blames_afterwards = False
    """Whether the wrong elements are known only from the outcome, and so need a second pass."""
    excuses_specials = False
    """Whether a NaN or infinity that does not match may still pass."""

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        raise NotImplementedError

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        raise NotImplementedError


class Close(ToleranceRule):
    excuses_specials = True

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        wrong = errors.exceeds(self.limits["atol"], self.limits["rtol"])
        if self.excuses_specials:
            wrong |= errors.is_special_mismatch
        return Measurement({"outside": count(wrong)}, wrong)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        outside = total(pieces["outside"])
        most = int(min(self.limits["ptol"], 1) * size * (1 + 1e-12))
        return Outcome(outside <= most, {"wrong_share": outside.astype(np.float32) / size})


class Mixed(Close):
    """The cap grows to `cap_ulps` steps of the result's type, where the largest error is."""

    excuses_specials = False

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        figures, wrong = super().measure(errors, control, outcome)
        by_ulps = self.limits.get("cap_ulps", 0) * errors.golden_ulp
        is_over = errors.exceeds(self.limits["cap"]) & (errors.error > by_ulps)
        worst_over = errors.xp.where(is_over, errors.error / errors.scale, 0).max()
        worst_within = errors.xp.where(is_over, 0, errors.error / errors.scale).max()
        figures |= {"over": count(is_over), "worst_over": worst_over, "worst_within": worst_within}
        return Measurement(figures, wrong | is_over)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        passed, figures = super().conclude(pieces, size)
        worst_is_within = pieces["worst_within"].max() > pieces["worst_over"].max()
        return Outcome(passed & ((total(pieces["over"]) == 0) | worst_is_within), figures)


class Relative(ToleranceRule):
    blames_afterwards = True

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        relative, threshold = errors.relative(_RELATIVE_FLOOR), self.limits["threshold"]
        figures = {"mere": errors.mean(relative), "mare": relative.max()}
        if outcome is None:
            return Measurement(figures, errors.xp.zeros_like(errors.is_finite))
        # If only the mean fails, the elements to blame are those that raise it.
        limit = errors.xp.where(outcome.figures["mare"] < 10 * threshold, threshold, 10 * threshold)
        return Measurement(figures, (relative >= limit.astype(np.float32)) & ~outcome.passed)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        mere, mare = weighted_mean(pieces["mere"], pieces["finite"]), pieces["mare"].max()
        threshold = self.limits["threshold"]
        return Outcome((mere < threshold) & (mare < 10 * threshold), {"mere": mere, "mare": mare})


class Cosine(ToleranceRule):
    """Each side is normalised by its peak, against overflow."""

    blames_afterwards = True

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        # Tiny values keep their scale only if every pair has it.
        scale = errors.scale.min()
        a, g = (side * (scale / errors.scale) for side in (errors.actual, errors.golden))
        a_peak, g_peak = (errors.xp.maximum(absolute(side).max(), _TINY) for side in (a, g))
        a, g = a / a_peak, g / g_peak
        products = {"aa": (a * a).sum(), "gg": (g * g).sum(), "ag": (a * g).sum()}
        figures = products | {"scale": scale, "a_peak": a_peak, "g_peak": g_peak}
        is_off = errors.exceeds(0, 1 - self.limits["cosine"])
        return Measurement(figures, is_off & (False if outcome is None else ~outcome.passed))

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        xp, unscale = array_module(pieces["scale"]), pieces["scale"].min() / pieces["scale"]
        a, g = (pieces[peak] * unscale for peak in ("a_peak", "g_peak"))
        a, g = a / a.max(), g / g.max()
        norms = xp.sqrt((pieces["aa"] * a * a).sum() * (pieces["gg"] * g * g).sum())
        are_equal = (pieces["largest_bits"].max() == 0).astype(np.float32)
        cosine = xp.where(norms > 0, (pieces["ag"] * a * g).sum() / norms, are_equal)
        return Outcome(cosine >= self.limits["cosine"], {"cosine": cosine})


class DualThousandth(Cosine):
    blames_afterwards = False

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        relative = errors.relative(self.limits["epsilon"])
        wrong = relative >= self.limits["fail_level"]
        counts = {
            "fails": count(wrong),
            "warns": count(relative >= self.limits["warn_level"]),
            "far": count(errors.error >= self.limits["atol"] * errors.scale),
        }
        return Measurement(super().measure(errors, control, None).figures | counts, wrong)

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        cosine, limits = super().conclude(pieces, size).figures["cosine"], self.limits
        finite = array_module(cosine).maximum(total(pieces["finite"]), 1).astype(np.float32)
        fails, warns = (total(pieces[k]).astype(np.float32) / finite for k in ("fails", "warns"))
        is_near = total(pieces["far"]) == 0
        passed = (cosine > limits["cosine"]) & (is_near | (fails < limits["fail_level"]))
        warning = passed & ~is_near & (warns >= limits["warn_level"])
        shares = {"fail_share": fails, "warn_share": warns}
        return Outcome(passed, {"cosine": cosine, **shares, "warning": warning})


class CrossCheck(ToleranceRule):
    blames_afterwards = True

    def measure(
        self, errors: Differences, control: Differences | None, outcome: Outcome | None
    ) -> Measurement:
        assert control is not None
        ours, relative, strays = self._one_side(errors)
        figures = ours | {f"control_{k}": v for k, v in self._one_side(control)[0].items()}
        if outcome is None:
            return Measurement(figures, errors.xp.zeros_like(errors.is_finite))
        too_many_stray = outcome.figures["small_ratio"] > self.limits["small_ratio"]
        wrong = (relative > outcome.figures["control_mare"]) | (strays & too_many_stray)
        return Measurement(figures, wrong & ~outcome.passed)

    def _one_side(self, side: Differences) -> tuple[Figures, AnyArray, AnyArray]:
        """Its figures, its relative errors, and which small values stray."""
        xp = side.xp
        is_large = absolute(side.golden) >= self.limits["small_value"] * side.scale
        relative = xp.where(is_large, side.relative(_RELATIVE_FLOOR), 0)
        error = xp.where(is_large, side.error / side.scale, 0)
        peak, strays = xp.maximum(error.max(), _TINY), side.exceeds(self.limits["small_error"])
        strays &= ~is_large
        figures = {
            "mare": relative.max(),
            "mere": side.mean(relative, is_large),
            "peak": peak,
            "square": side.mean((error / peak) ** 2, is_large),
            "large": count(is_large & side.is_finite),
            "strays": count(strays),
        }
        return figures, relative, strays

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        xp = array_module(pieces["mare"])

        def metrics(side: str) -> Figures:
            large, peaks = pieces[f"{side}large"], pieces[f"{side}peak"]
            square = weighted_mean(pieces[f"{side}square"] * (peaks / peaks.max()) ** 2, large)
            return {
                "mare_ratio": pieces[f"{side}mare"].max(),
                "mere_ratio": weighted_mean(pieces[f"{side}mere"], large),
                "rmse_ratio": peaks.max() * xp.sqrt(square),
                "small_ratio": total(pieces[f"{side}strays"]).astype(np.float32),
            }

        floors = {
            name: xp.maximum(value, 1 if name == "small_ratio" else self.limits["small_value"])
            for name, value in metrics("control_").items()
        }
        ratios = {name: value / floors[name] for name, value in metrics("").items()}
        passed = functools.reduce(operator.and_, (ratios[k] <= self.limits[k] for k in ratios))
        return Outcome(passed, ratios | {"control_mare": floors["mare_ratio"]})


TOLERANCE_RULES: dict[str, type[ToleranceRule]] = {
    "close": Close,
    "mixed": Mixed,
    "relative": Relative,
    "cosine": Cosine,
    "dual_thousandth": DualThousandth,
    "cross_check": CrossCheck,
}
