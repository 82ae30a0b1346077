"""The record in which a reference gives its sums, and where NaN is right beside a finite one.

The chip can give such a stray NaN because it multiplies by zeros. In merged groups, `b` is zero
between the groups, and those zeros meet every element of `a`. And where the true sums skip the
padding, the chip still multiplies it by `b`. The two functions here take flags that mark an
operand's NaNs and infinities, in NumPy or in JAX.
"""

from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.arith import AnyArray, absolute, array_module, round_up
from ascendjax.cube.contraction import Contraction


class Sums(NamedTuple):
    """Some outputs of a contraction before they are rounded, with all that a bound needs."""

    readings: tuple[AnyArray, ...]
    """The true sums come first. Any others are as right: the device may read its operands so.

    It may flush subnormal operands to zero, for example, or shorten them to HF32.
    """
    sizes: AnyArray
    """How large each running sum gets if the terms' signs have no pattern. See `usual_sizes`."""
    own_error: float
    """The share of its size that covers a reading's own error."""
    swings: AnyArray | None = None
    """The distance from the lowest running sum to the highest, if one order has shown it."""
    magnitudes: AnyArray | None = None
    """The sums of the finite terms' absolute values. It is None if no sum can overflow float32."""
    scale: AnyArray | None = None
    """To stay within float32, all of the arrays above may have been divided by this, twice."""
    nan_allowed: AnyArray | None = None
    """Where NaN is right too, although the true sum may be finite."""
    late_bias: AnyArray | None = None
    """A bias, included in the readings, that the device may add after it has rounded the rest."""

    def unscaled(self, values: AnyArray) -> AnyArray:
        """Bring a reading or a size back to its true magnitude."""
        if self.scale is None:
            return values
        return values * self.scale * self.scale

    def select(self, index: tuple[np.ndarray, ...]) -> "Sums":
        """Give the sums of some outputs, in NumPy. `index` has an array for each dimension."""

        def pick(field: np.ndarray | float) -> np.ndarray | float:
            if isinstance(field, float):
                return field
            return np.broadcast_to(field, self.sizes.shape)[index]

        return jax.tree.map(pick, self)


def usual_sizes(sums: AnyArray, norms: AnyArray) -> AnyArray:
    """Give the larger of each sum and its norm, which is the root of its terms' summed squares.

    Terms of one sign climb straight to their sum. Terms of random signs wander as far as the norm.
    """
    xp = array_module(sums, norms)
    return xp.where(xp.isfinite(sums), xp.maximum(absolute(sums), norms), norms)


def error_of_float64_sums(terms: int) -> float:
    """Give the most by which a sum in float64 may be off, as a share of its size."""
    # No running sum is larger than the root of the number of terms, times the norm.
    return terms**1.5 * 2.0**-53


def spread_over_merged_groups(c: Contraction, flags_of_a: AnyArray) -> AnyArray:
    """Set the flags of a whole merged group, at each position where any of its lanes has one.

    The contraction of the result with ones then counts the stray NaNs behind each output.
    """
    xp = array_module(flags_of_a)
    dimension = c.a.dimension_of(c.groups[-1])
    by_lane = xp.moveaxis(flags_of_a, dimension, 0)
    lanes = len(by_lane)
    lanes_per_group = lanes // c.size(c.groups[-1:])
    merged_lanes = lanes_per_group * c.merged_groups
    # The last merged group may hold fewer groups than the others.
    missing_lanes = round_up(lanes, merged_lanes) - lanes
    widths = [(0, missing_lanes)] + [(0, 0)] * (by_lane.ndim - 1)
    by_merged_group = xp.pad(by_lane, widths).reshape(-1, merged_lanes, *by_lane.shape[1:])
    spread = xp.repeat(by_merged_group.any(axis=1), merged_lanes, axis=0)[:lanes]
    return xp.moveaxis(spread, 0, dimension)


def flagged_columns(c: Contraction, flags_of_b: AnyArray) -> AnyArray:
    """Tell for each column of the result whether any of its elements of `b` is flagged."""
    by_column = c.b.split(flags_of_b, c.whole, c.groups + c.n + c.k)
    return array_module(by_column).any(by_column.reshape(-1, c.size(c.k)), axis=1)
