"""What each named rule computes, on NumPy and JAX arrays alike."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.words import Tensor, Words64
from ascendjax.verification.differences import Differences, differences_between
from ascendjax.verification.standards import Standard

_RELATIVE_FLOOR = 1e-7


class Verdict(NamedTuple):
    passed: AnyArray
    wrong: AnyArray
    """The elements outside the rule's own elementwise limit. A rule may allow a few."""
    figures: dict[str, AnyArray]


def bit_patterns(x: Tensor) -> list[AnyArray]:
    """Unsigned integer arrays that are equal just where the elements' bits are."""
    if not isinstance(x, Words64) and x.dtype == np.complex64:
        return bit_patterns(x.real) + bit_patterns(x.imag)
    words = Words64(x) if x.dtype.itemsize == 8 and not isinstance(x, Words64) else x
    return [
        a if a.dtype == bool else a.view(f"u{a.dtype.itemsize}") for a in jax.tree.leaves(words)
    ]


def count(flags: AnyArray) -> AnyArray:
    return flags.sum(dtype=np.int32)


def count_nonzero(x: Tensor) -> AnyArray:
    """The elements with any bit set, -0 among them."""
    return count(functools.reduce(operator.or_, bit_patterns(x)) != 0)


def judge(actual: Tensor, golden: Tensor, control: Tensor | None, standard: Standard) -> Verdict:
    if standard.name == "exact":
        differences = map(operator.ne, bit_patterns(actual), bit_patterns(golden))
        wrong = functools.reduce(operator.or_, differences)
        return Verdict(~wrong.any(), wrong, {"wrong": count(wrong)})
    with np.errstate(all="ignore"):
        errors, limits = differences_between(actual, golden), dict(standard.thresholds)
        if control is not None:
            verdict = _cross_check(errors, differences_between(control, golden), **limits)
        else:
            verdict = _RULES[standard.name](errors, **limits)
        special = errors.is_special_mismatch
        wrong = verdict.wrong | special
        common = {
            "wrong": count(wrong),
            "nan_or_inf_mismatches": count(special),
            "max_abs_error": errors.largest,
        }
    return Verdict(verdict.passed & ~special.any(), wrong, common | verdict.figures)


def _close(errors: Differences, rtol: float, atol: float, ptol: float) -> Verdict:
    wrong = errors.exceeds(atol, rtol)
    share = count(wrong).astype(np.float32) / wrong.size
    return Verdict(count(wrong) <= _share_of(wrong.size, ptol), wrong, {"wrong_share": share})


def _share_of(size: int, share: float) -> int:
    return int(min(share, 1) * size * (1 + 1e-12))


def _mixed(errors: Differences, rtol: float, atol: float, cap: float, ptol: float) -> Verdict:
    close, over_cap = _close(errors, rtol, atol, ptol), errors.exceeds(cap)
    return Verdict(close.passed & ~over_cap.any(), close.wrong | over_cap, close.figures)


def _relative(errors: Differences, threshold: float) -> Verdict:
    relative = errors.relative(_RELATIVE_FLOOR)
    mere, mare = errors.mean(relative), relative.max()
    # If only the mean fails, the elements to blame are those that raise it.
    limit = errors.xp.where(mare < 10 * threshold, threshold, 10 * threshold)
    wrong = relative >= limit.astype(np.float32)
    passed = (mere < threshold) & (mare < 10 * threshold)
    return Verdict(passed, wrong & ~passed, {"mere": mere, "mare": mare})


def _dual_thousandth(
    errors: Differences,
    cosine: float,
    atol: float,
    fail_level: float,
    warn_level: float,
    epsilon: float,
) -> Verdict:
    relative, similarity = errors.relative(epsilon), _cosine(errors)
    is_near = ~(errors.error >= atol * errors.scale).any()
    fails, warns = (
        errors.mean((relative >= level).astype(np.float32)) for level in (fail_level, warn_level)
    )
    passed = (similarity > cosine) & (is_near | (fails < fail_level))
    warning = passed & ~is_near & (warns >= warn_level)
    figures = {"cosine": similarity, "fail_share": fails, "warn_share": warns, "warning": warning}
    return Verdict(passed, relative >= fail_level, figures)


def _cosine(errors: Differences) -> AnyArray:
    xp = errors.xp
    # The scale stays only if every pair has it, and each side is then normalised against overflow.
    unscale = errors.scale.min() / errors.scale
    a, g = (side * unscale for side in (errors.actual, errors.golden))
    a, g = (side / xp.maximum(absolute(side).max(), 1e-37) for side in (a, g))
    norms = xp.sqrt((a * a).sum() * (g * g).sum())
    return xp.where(norms > 0, (a * g).sum() / norms, (errors.error.max() == 0).astype(np.float32))


def _cross_check(
    errors: Differences,
    control: Differences,
    small_value: float,
    small_error: float,
    **limits: float,
) -> Verdict:
    xp = array_module(errors.error)

    def metrics(side: Differences) -> tuple[dict[str, AnyArray], AnyArray, AnyArray]:
        is_large = absolute(side.golden) >= small_value * side.scale
        relative = xp.where(is_large, side.relative(_RELATIVE_FLOOR), 0)
        error = xp.where(is_large, side.error / side.scale, 0)
        peak = xp.maximum(error.max(), 1e-37)
        strays = ~is_large & side.exceeds(small_error)
        return (
            {
                "mare_ratio": relative.max(),
                "mere_ratio": side.mean(relative, is_large),
                "rmse_ratio": peak * xp.sqrt(side.mean((error / peak) ** 2, is_large)),
                "small_ratio": count(strays).astype(np.float32),
            },
            relative,
            strays,
        )

    (ours, relative, strays), (theirs, _, _) = metrics(errors), metrics(control)
    floors = {
        name: xp.maximum(value, 1 if name == "small_ratio" else small_value)
        for name, value in theirs.items()
    }
    ratios = {name: ours[name] / floors[name] for name in ours}
    passed = functools.reduce(operator.and_, (ratios[name] <= limits[name] for name in ratios))
    wrong = (relative > floors["mare_ratio"]) | (
        strays & (ratios["small_ratio"] > limits["small_ratio"])
    )
    return Verdict(passed, wrong & ~passed, ratios)


_RULES: dict[str, Callable[..., Verdict]] = {
    "close": _close,
    "mixed": _mixed,
    "relative": _relative,
    "dual_thousandth": _dual_thousandth,
}
