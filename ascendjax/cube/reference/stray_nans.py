"""Where the chip may give NaN although the true sum is finite, because it multiplies by zeros.

That happens in two ways. In merged groups, `b` is zero between the groups, and those zeros meet
every element of `a`. And where the true sums skip the padding, the chip still multiplies it by `b`.

Both functions take flags that mark an operand's NaNs and infinities, in NumPy or in JAX.
"""

from ascendjax.core.arith import AnyArray, array_module, round_up
from ascendjax.cube.contraction import Contraction


def spread_over_merged_groups(c: Contraction, flags_of_a: AnyArray) -> AnyArray:
    """Set the flags of a whole merged group, at each position where any of its lanes has one.

    The contraction of the result with ones then counts the stray NaNs behind each output.
    """
    xp = array_module(flags_of_a)
    dimension = c.a.dimension_of(c.groups[-1])
    by_lane = xp.moveaxis(flags_of_a, dimension, 0)
    lanes = len(by_lane)
    merged_lanes = lanes // c.size(c.groups[-1:]) * c.merged_groups
    filling = [(0, round_up(lanes, merged_lanes) - lanes)] + [(0, 0)] * (by_lane.ndim - 1)
    by_merged_group = xp.pad(by_lane, filling).reshape(-1, merged_lanes, *by_lane.shape[1:])
    spread = xp.repeat(by_merged_group.any(axis=1), merged_lanes, axis=0)[:lanes]
    return xp.moveaxis(spread, 0, dimension)


def flagged_columns(c: Contraction, flags_of_b: AnyArray) -> AnyArray:
    """Tell for each column of the result whether any of its elements of `b` is flagged."""
    by_column = c.b.split(flags_of_b, c.whole, c.groups + c.n + c.k)
    return array_module(by_column).any(by_column.reshape(-1, c.size(c.k)), axis=1)
