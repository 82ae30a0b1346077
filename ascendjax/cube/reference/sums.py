"""The record in which a reference gives its sums, and where NaN is right beside a finite one.

The chip can give such a stray NaN because it multiplies by zeros. In merged groups, `b` is zero
between the groups, and those zeros meet every element of `a`. And where the true sums skip the
padding, the chip still multiplies it by `b`. The two functions here take flags that mark an
operand's NaNs and infinities, in NumPy or in JAX.
"""

from typing import NamedTuple

from ascendjax.core.arith import AnyArray, array_module, round_up
from ascendjax.cube.contraction import Contraction


class Sums(NamedTuple):
    """Some outputs of a contraction before they are rounded, with all that a bound needs."""

    readings: tuple[AnyArray, ...]
    """The true sums come first. Any others are as right: the device may read its operands so.

    It may flush subnormal operands to zero, for example, or shorten them to HF32.
    """
    sizes: AnyArray
    """The sums of the finite terms' absolute values, with which any rounding error grows."""
    own_error: float
    """The most by which a reading may be off, as a share of its size."""
    may_overflow: bool = False
    """False if it is known that no partial sum can leave float32's range."""
    scale: AnyArray | None = None
    """To stay within float32, each reading and size may have been divided by this, twice."""
    nan_allowed: AnyArray | None = None
    """Where NaN is right too, although the true sum may be finite."""
    late_bias: AnyArray | None = None
    """A bias, included in the readings, that the device may add after it has rounded the rest."""

    def unscaled(self, values: AnyArray) -> AnyArray:
        """Bring a reading or a size back to its true magnitude."""
        if self.scale is None:
            return values
        return values * self.scale * self.scale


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
