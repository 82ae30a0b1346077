"""How far a correct float32 accumulation may stray from the exact sum."""

from typing import Any

import ml_dtypes
import numpy as np

from ascendjax.core.arith import array_module

DEFAULT_SLACK = 4.0
_UNIT_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126


def summation_slack(magnitude: Any, terms: int, factor: float = DEFAULT_SLACK) -> Any:
    """A bound on the error of adding `terms` exact products whose sizes add up to `magnitude`.

    Rounding errors of either sign grow as the square root of their number, far below the worst
    case. Subnormal products may be flushed to zero.
    """
    flushed = terms * _SMALLEST_NORMAL if factor else 0.0
    return factor * terms**0.5 * _UNIT_ROUNDOFF * magnitude + flushed


def is_rounding_of(actual: Any, exact: Any, slack: Any, saturate: bool = False) -> Any:
    """Whether each 16-bit value is the rounding of something within `slack` of the exact one.

    So overflow to infinity is right just where it should happen. NaN must meet NaN.
    """
    xp = array_module(actual, exact)
    infinity = int(np.array(np.inf, actual.dtype).view(np.int16))

    def rank(values: Any) -> tuple[Any, Any]:
        # On bits, which also keeps XLA from skipping the rounding.
        bits = values.astype(actual.dtype).view(np.int16)
        size = bits & 0x7FFF
        return xp.where(bits < 0, -size, size), size > infinity

    def expected(values: Any) -> tuple[Any, Any]:
        place, is_nan = rank(values)
        if saturate:
            return xp.where(is_nan, 0, xp.clip(place, 1 - infinity, infinity - 1)), False
        return place, is_nan

    with np.errstate(all="ignore"):
        slack = xp.where(xp.isfinite(exact), slack, 0)
        (low, should_be_nan), (high, _) = expected(exact - slack), expected(exact + slack)
    got, is_nan = rank(actual)
    return xp.where(is_nan | should_be_nan, is_nan & should_be_nan, (low <= got) & (got <= high))


def error_figures(actual: Any, exact: Any, slack: Any) -> tuple[Any, Any]:
    """The largest error, and the largest as a share of its bound plus the output's rounding."""
    xp, limits = array_module(actual, exact), ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        got = actual.astype(exact.dtype)
        measurable = xp.isfinite(got) & (abs(exact) <= float(limits.max))
        error = xp.where(measurable, abs(got - exact), 0)
        rounding = xp.maximum(abs(got), float(limits.smallest_normal)) * (float(limits.eps) / 2)
        return error.max(), xp.where(error > 0, error / (rounding + slack), 0).max()
