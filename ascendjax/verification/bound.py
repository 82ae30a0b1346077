"""The bound: how far a correct float32 accumulation may stray from the true sum."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax
import ml_dtypes
import numpy as np

from ascendjax.conv.reference import Reference, Sums
from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import narrowed
from ascendjax.core.words import Tensor
from ascendjax.cube.mode import saturated
from ascendjax.verification.measurement import Figures, Measurement, Outcome, count, total
from ascendjax.verification.standards import BOUND, Standard

_UNIT_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126
_LARGEST = float(np.finfo(np.float32).max)


class Range(NamedTuple):
    """Outputs that are right, as ranks. It holds none where `low` is above `high`."""

    low: AnyArray
    high: AnyArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bounds:
    """For each output, the values that a correct kernel can give."""

    values: AnyArray
    """The true sums."""
    allowed: AnyArray
    """How far each may stray before it is rounded."""
    ranges: tuple[Range, ...]
    standard: Standard
    saturate: bool = dataclasses.field(metadata={"static": True})

    blames_afterwards = False

    def accepts(self, actual: AnyArray) -> AnyArray:
        got = ranks(actual)
        within = ((low <= got) & (got <= high) for low, high in self.ranges)
        return functools.reduce(operator.or_, within)

    def would_accept(self, actual: AnyArray, values: AnyArray) -> AnyArray:
        """If the sums were `values`, which is how a guess at a fault is tested."""
        low, high = _range(
            values - self.allowed, values + self.allowed, actual.dtype, self.saturate
        )
        return (low <= ranks(actual)) & (ranks(actual) <= high)

    def measure(self, actual: Tensor, outcome: Outcome | None = None) -> Measurement:
        actual = cast(AnyArray, actual)
        xp, limits = array_module(actual, self.values), ml_dtypes.finfo(actual.dtype)
        wrong, got = ~self.accepts(actual), actual.astype(self.values.dtype)
        is_finite = xp.isfinite(got) & (absolute(self.values) <= float(limits.max))
        error = xp.where(is_finite, absolute(got - self.values), 0)
        step = xp.maximum(absolute(got), float(limits.smallest_normal)) * float(limits.eps)
        figures = {
            "wrong": count(wrong),
            "finite_compared": count(is_finite),
            "nan_or_inf_mismatches": count(wrong & ~is_finite),
            "max_abs_error": error.max(),
            # Of the bound and the output's own rounding together.
            "max_share_of_bound": xp.where(error > 0, error / (step / 2 + self.allowed), 0).max(),
        }
        return Measurement(figures, wrong)

    def measure_zeros(self, like: Tensor) -> Figures:
        return {"wrong": count(~self.accepts(np.zeros((), like.dtype)))}

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        figures = {k: v.max() if k.startswith("max_") else total(v) for k, v in pieces.items()}
        return Outcome(figures["wrong"] == 0, figures)


def bounds_of(
    sums: Sums, reference: Reference, slack: float, saturate: bool, dtype: np.dtype
) -> Bounds:
    """Rounding errors of either sign grow as the root of their number, far below the worst case.

    A slack of 0 is for sums that are exact in any order. Otherwise the reference's own error always
    fits, and subnormal products may be flushed to zero. `dtype` is the result's.
    """
    terms, xp = reference.terms, array_module(sums.sizes)
    # Each float32 product errs by a roundoff of its own size, so all of them by one of the sizes.
    roundoffs = slack * terms**0.5 + any(p.rounds_products for p in reference.precisions)
    share = max(roundoffs * _UNIT_ROUNDOFF, sums.own_error) if slack else 0.0
    flushed = terms * _SMALLEST_NORMAL if slack else 0.0
    with np.errstate(all="ignore"):
        # In float16 the sizes are spoilt only where the sum is, which then needs no allowance.
        spread = share * xp.where(xp.isfinite(sums.sizes), sums.sizes, 0)
        ranges = []
        for values, rounding in itertools.product(
            sums.readings, _roundings(sums, reference, saturate)
        ):
            low, high = sums.grown(values - spread) - flushed, sums.grown(values + spread) + flushed
            ranges.append(_range(rounding(low), rounding(high), dtype, saturate))
        specials = _overflows(sums, share) if sums.may_overflow else []
        if sums.may_be_nan is not None:
            specials.append((np.nan, sums.may_be_nan))
        for special, is_possible in specials:
            rank = int(_range(np.array(special), np.array(special), dtype, saturate).low)
            low = xp.full_like(is_possible, rank, f"i{dtype.itemsize}")
            ranges.append(Range(low, xp.where(is_possible, low, low - 1)))
        standard = Standard(BOUND, (("slack", slack), ("K", terms - 1)))
        allowed = sums.grown(spread) + flushed
        return Bounds(sums.grown(sums.readings[0]), allowed, tuple(ranges), standard, saturate)


def _roundings(
    sums: Sums, reference: Reference, saturate: bool
) -> Iterator[Callable[[AnyArray], AnyArray]]:
    """Each way in which the device may round a sum. None puts a larger sum below a smaller one."""

    def once(dtype: np.dtype, values: AnyArray) -> AnyArray:
        rounded = narrowed(values, dtype)
        return saturated(rounded) if saturate else rounded

    def twice(dtype: np.dtype, bias: AnyArray, values: AnyArray) -> AnyArray:
        return once(dtype, once(dtype, values - bias).astype(np.float32) + bias)

    for dtype in reference.types:
        yield functools.partial(once, dtype)
        if sums.late_bias is not None:
            yield functools.partial(twice, dtype, sums.late_bias)


def _overflows(sums: Sums, share: float) -> list[tuple[float, AnyArray]]:
    """Where the terms of one sign pass float32's limit, the order of addition decides."""
    xp = array_module(sums.sizes)
    possible: list[tuple[float, AnyArray]] = []
    for values in sums.readings:
        signed = xp.where(xp.isfinite(values), values, sums.sizes)
        rises = sums.grown((sums.sizes + signed) / 2 * (1 + share)) > _LARGEST
        signed = xp.where(xp.isfinite(values), values, -sums.sizes)
        falls = sums.grown((sums.sizes - signed) / 2 * (1 + share)) > _LARGEST
        possible += [
            (np.inf, rises & (values > -np.inf)),
            (-np.inf, falls & (values < np.inf)),
            (np.nan, (rises | (values == np.inf)) & (falls | (values == -np.inf))),
        ]
    return possible


def _range(low: AnyArray, high: AnyArray, dtype: np.dtype, saturate: bool) -> Range:
    """What the sums from `low` to `high` round to. So infinity is right just where it should be."""
    rounded = (narrowed(end, dtype) for end in (low, high))
    return Range._make(ranks(saturated(end) if saturate else end) for end in rounded)


def ranks(values: AnyArray) -> AnyArray:
    """Integers that order as the floats do, subnormals included. NaN is one above infinity."""
    xp, signed = array_module(values), np.dtype(f"i{values.dtype.itemsize}")
    bits, infinity = values.view(signed), int(np.array(np.inf, values.dtype).view(signed))
    size = bits & np.iinfo(signed).max
    return xp.where(size > infinity, signed.type(infinity + 1), xp.where(bits < 0, -size, size))
