"""How far a correct float32 accumulation may stray from the exact sum."""

import ml_dtypes
import numpy as np

from ascendjax.conv.precision import saturated
from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import narrowed
from ascendjax.verification.standards import DEFAULT_SLACK

_UNIT_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126


def allowance(sizes: AnyArray, terms: int, slack: float = DEFAULT_SLACK) -> AnyArray:
    """A bound on the error of adding `terms` exact products whose absolute values total `sizes`.

    Rounding errors of either sign grow as the square root of their number, far below the worst
    case. Subnormal products may be flushed to zero.
    """
    flushed = terms * _SMALLEST_NORMAL if slack else 0.0
    return slack * terms**0.5 * _UNIT_ROUNDOFF * sizes + flushed


def is_rounding_of(
    actual: AnyArray, exact: AnyArray, allowed: AnyArray, saturate: bool = False
) -> AnyArray:
    """Whether each value is the rounding of something within `allowed` of the exact one.

    So overflow to infinity is right just where it should happen. NaN must meet NaN.
    """
    xp = array_module(actual, exact)

    def as_output(sums: AnyArray) -> AnyArray:
        rounded = narrowed(sums, actual.dtype)
        return saturated(rounded) if saturate else rounded

    with np.errstate(all="ignore"):
        allowed = xp.where(xp.isfinite(exact), allowed, 0)
        low, should_be_nan = _ranks(as_output(exact - allowed))
        high, _ = _ranks(as_output(exact + allowed))
    got, is_nan = _ranks(actual)
    return xp.where(is_nan | should_be_nan, is_nan & should_be_nan, (low <= got) & (got <= high))


def _ranks(values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Integers that order as the floats do, subnormals included; and which are NaN."""
    signed = np.dtype(f"i{values.dtype.itemsize}")
    bits = values.view(signed)
    size = bits & np.iinfo(signed).max
    infinity = int(np.array(np.inf, values.dtype).view(signed))
    return array_module(values).where(bits < 0, -size, size), size > infinity


def error_figures(
    actual: AnyArray, exact: AnyArray, allowed: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The largest error, and the largest as a share of its bound plus the output's rounding."""
    xp, limits = array_module(actual, exact), ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        got = actual.astype(exact.dtype)
        measurable = xp.isfinite(got) & (absolute(exact) <= float(limits.max))
        error = xp.where(measurable, absolute(got - exact), 0)
        rounding = xp.maximum(absolute(got), float(limits.smallest_normal)) * (
            float(limits.eps) / 2
        )
        return error.max(), xp.where(error > 0, error / (rounding + allowed), 0).max()
