"""The bound applied to data: for each output, the values that a correct kernel can give.

`rules.Bound` says how far a float32 sum may stray. A result is right if it is the rounding of any
value within that distance. Rounding keeps order, so it is enough to round the two ends.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import bit_width
from ascendjax.core.float32 import INFINITY_BITS, SMALLEST_NORMAL
from ascendjax.core.words import Tensor
from ascendjax.cube.mode import saturated
from ascendjax.cube.reference import Reference, Sums
from ascendjax.verification.measurement import Figures, Measurement, Outcome, count, total
from ascendjax.verification.rules import Bound, Standard

_LARGEST = float(np.finfo(np.float32).max)
_JUST_OVER_ONE = 1 + 2.0**-23


class Range(NamedTuple):
    """For each output, the `ranks` of the lowest and the highest right value.

    Where `low` is above `high`, it holds nothing.
    """

    low: AnyArray
    high: AnyArray

    def holds(self, actual_ranks: AnyArray) -> AnyArray:
        return (self.low <= actual_ranks) & (actual_ranks <= self.high)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bounds:
    """The `Expectation` that each output lies in one of some ranges."""

    values: AnyArray
    """The true sums."""
    allowed: AnyArray
    """How far each may stray before it is rounded."""
    widened_shares: AnyArray
    """Where a second look has widened that, its share of the sum's usual size. Elsewhere 0."""
    ranges: tuple[Range, ...]
    standard: Standard
    saturate: bool = dataclasses.field(metadata={"static": True})

    marks_afterwards = False

    def accepts(self, actual: AnyArray) -> AnyArray:
        """Tell which outputs are right."""
        actual_ranks = ranks(actual)
        return functools.reduce(operator.or_, (each.holds(actual_ranks) for each in self.ranges))

    def would_accept(self, actual: AnyArray, values: AnyArray) -> AnyArray:
        """Tell which outputs would be right if the sums were `values`. This tests a guess."""
        low = values - self.allowed
        high = values + self.allowed
        return rounded_range(low, high, actual.dtype, self.saturate).holds(ranks(actual))

    def measure(self, actual: Tensor, outcome: Outcome | None = None) -> Measurement:
        actual = cast(AnyArray, actual)
        xp = array_module(actual, self.values)
        limits = ml_dtypes.finfo(actual.dtype)
        wrong = ~self.accepts(actual)

        # The figures leave out the sums that are too large for the result's type.
        widened = actual.astype(self.values.dtype)
        is_finite = xp.isfinite(widened) & (absolute(self.values) <= float(limits.max))
        error = xp.where(is_finite, absolute(widened - self.values), 0)
        # A right result may be off by its own rounding, and by that of the additions.
        shares = xp.where(error > 0, error / (_half_steps(actual) + self.allowed), 0)
        figures = {
            "wrong": count(wrong),
            "finite_compared": count(is_finite),
            "nan_or_inf_mismatches": count(wrong & ~is_finite),
            "max_abs_error": error.max(),
            "largest_share": shares.max(),
            "total_allowed": self.allowed.sum(where=is_finite),
            "total_size": absolute(self.values).sum(where=is_finite),
            "widest_share": self.widened_shares.max(),
        }
        return Measurement(figures, wrong)

    def measure_zeros(self, like: Tensor) -> Figures:
        return {"wrong": count(~self.accepts(np.zeros((), like.dtype)))}

    def conclude(self, pieces: Figures, size: int) -> Outcome:
        wrong = total(pieces["wrong"])
        if pieces.keys() == {"wrong"}:
            # These are the figures of zeros, of which only the verdict is wanted.
            return Outcome(wrong == 0, {"wrong": wrong})
        xp = array_module(wrong)
        mismatches = total(pieces["nan_or_inf_mismatches"])

        # The ranges decide. This figure knows of one reading only, and is kept on their side of 1.
        share = pieces["largest_share"].max()
        share = xp.where(wrong > 0, xp.maximum(share, _JUST_OVER_ONE), xp.minimum(share, 1))

        allowed = pieces["total_allowed"].sum()
        on_the_whole = xp.where(allowed > 0, allowed / pieces["total_size"].sum(), 0)
        figures = {
            "wrong": wrong,
            "finite_compared": total(pieces["finite_compared"]),
            "nan_or_inf_mismatches": mismatches,
            "max_abs_error": pieces["max_abs_error"].max(),
            "max_share_of_bound": xp.where(mismatches > 0, np.inf, share),
            "allowance_share": xp.fmax(on_the_whole, pieces["widest_share"].max()),
        }
        return Outcome(wrong == 0, figures)


def _half_steps(values: AnyArray) -> AnyArray:
    """Give the most by which rounding to their type may have moved some finite values."""
    xp = array_module(values)
    limits = ml_dtypes.finfo(values.dtype)
    # Keeping only the bits of its exponent rounds a value down to a power of two.
    powers = (values.astype(np.float32).view(np.int32) & INFINITY_BITS).view(np.float32)
    return xp.maximum(powers, float(limits.smallest_normal)) * (float(limits.eps) / 2)


def share_of(reference: Reference, bound: Bound) -> float:
    """Give how far one of a reference's sums may stray, as a share of its size."""
    rounds_products = any(mode.rounds_products for mode in reference.modes)
    return bound.share(reference.contraction.terms, rounds_products)


def bounds_of(
    sums: Sums,
    reference: Reference,
    bound: Bound,
    dtype: np.dtype,
    wider_sizes: AnyArray | None = None,
) -> Bounds:
    """Work out the right values for some of a reference's sums. `dtype` is the result's.

    `wider_sizes` comes from a second look, and counts wherever it is above the usual size.
    """
    xp = array_module(sums.sizes)
    terms = reference.contraction.terms
    share = 0.0
    flushed = 0.0
    if bound.slack:
        # A small slack must not fail a result for the reference's own error.
        share = max(share_of(reference, bound), sums.own_error)
        # The device may flush each subnormal product to zero.
        flushed = terms * SMALLEST_NORMAL

    with np.errstate(all="ignore"):
        # In float16, the sizes are not finite only where the sum is not, which needs no allowance.
        sizes = xp.where(xp.isfinite(sums.sizes), sums.sizes, 0)
        spread = share * sizes
        widened_shares = xp.zeros(sizes.shape, np.float32)
        if wider_sizes is not None:
            is_wider = xp.isfinite(wider_sizes) & (wider_sizes > sizes)
            spread = xp.where(is_wider, share * wider_sizes, spread)
            widened_shares = xp.where(is_wider, spread / sizes, 0).astype(np.float32)

        ranges = []
        for values in sums.readings:
            low = sums.unscaled(values - spread) - flushed
            high = sums.unscaled(values + spread) + flushed
            for rounding in _roundings(sums, reference):
                ends = (rounding(low), rounding(high))
                ranges.append(rounded_range(*ends, dtype, reference.saturate))
        for special, is_possible in _special_results(sums, share):
            ranges.append(_single_value(special, is_possible, dtype, reference.saturate))
        return Bounds(
            values=sums.unscaled(sums.readings[0]),
            allowed=sums.unscaled(spread) + flushed,
            widened_shares=widened_shares,
            ranges=tuple(ranges),
            standard=bound.described(terms),
            saturate=reference.saturate,
        )


def _roundings(sums: Sums, reference: Reference) -> Iterator[Callable[[AnyArray], AnyArray]]:
    """Give each way in which the device may round a sum. Every one of them keeps order."""

    def once(dtype: np.dtype, values: AnyArray) -> AnyArray:
        return _rounded(values, dtype, reference.saturate)

    def twice(dtype: np.dtype, bias: AnyArray, values: AnyArray) -> AnyArray:
        without_bias = once(dtype, values - bias)
        return once(dtype, without_bias.astype(np.float32) + bias)

    for dtype in (reference.dtype, *reference.other_dtypes):
        yield functools.partial(once, dtype)
        if sums.late_bias is not None:
            yield functools.partial(twice, dtype, sums.late_bias)


def _special_results(sums: Sums, share: float) -> Iterator[tuple[float, AnyArray]]:
    """Give pairs of a value that is not finite, and the outputs for which it is right too."""
    if sums.magnitudes is not None:
        for values in sums.readings:
            yield from _overflows(values, sums.magnitudes, sums, share)
    if sums.nan_allowed is not None:
        yield np.nan, sums.nan_allowed


def _overflows(
    values: AnyArray, magnitudes: AnyArray, sums: Sums, share: float
) -> Iterator[tuple[float, AnyArray]]:
    """Allow for sums whose terms of one sign pass float32's limit. The order then decides."""
    xp = array_module(values)
    is_finite = xp.isfinite(values)
    # Where the sum is not finite, all of the finite terms could have either sign.
    positive_terms = (magnitudes + xp.where(is_finite, values, magnitudes)) / 2
    negative_terms = (magnitudes - xp.where(is_finite, values, -magnitudes)) / 2
    may_rise = sums.unscaled(positive_terms * (1 + share)) > _LARGEST
    may_fall = sums.unscaled(negative_terms * (1 + share)) > _LARGEST
    yield np.inf, may_rise & (values > -np.inf)
    yield -np.inf, may_fall & (values < np.inf)
    # Infinities of both signs add up to NaN.
    yield np.nan, (may_rise | (values == np.inf)) & (may_fall | (values == -np.inf))


def _single_value(value: float, is_possible: AnyArray, dtype: np.dtype, saturate: bool) -> Range:
    """Give the range that holds one value where that is possible, and nothing elsewhere."""
    xp = array_module(is_possible)
    rank = int(ranks(_rounded(np.array(value), dtype, saturate)))
    low = xp.full_like(is_possible, rank, f"i{dtype.itemsize}")
    return Range(low, xp.where(is_possible, low, low - 1))


def rounded_range(low: AnyArray, high: AnyArray, dtype: np.dtype, saturate: bool) -> Range:
    """Give what the sums from `low` to `high` round to, which may be infinity."""
    return Range(ranks(_rounded(low, dtype, saturate)), ranks(_rounded(high, dtype, saturate)))


def _rounded(values: AnyArray, dtype: np.dtype, saturate: bool) -> AnyArray:
    rounded = narrowed(values, dtype)
    return saturated(rounded) if saturate else rounded


def ranks(values: AnyArray) -> AnyArray:
    """Give integers that order as the floats do, subnormals included. NaN is above the rest."""
    xp = array_module(values)
    signed = np.dtype(f"i{values.dtype.itemsize}")
    bits = values.view(signed)
    magnitude = bits & (2 ** (bit_width(values.dtype) - 1) - 1)
    highest = _highest_magnitude(values.dtype)
    of_numbers = xp.where(bits == magnitude, magnitude, -magnitude)
    return xp.where(magnitude > highest, signed.type(highest + 1), of_numbers)


@functools.cache
def _highest_magnitude(dtype: np.dtype) -> int:
    """Give the bits of infinity, or those of the largest value in a type that has none."""
    infinity = np.array(np.inf).astype(dtype)
    highest = infinity if np.isinf(infinity) else np.array(ml_dtypes.finfo(dtype).max, dtype)
    return int(highest.view(f"i{dtype.itemsize}"))
