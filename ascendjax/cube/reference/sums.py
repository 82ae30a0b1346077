"""The record in which a reference gives its sums."""

from typing import NamedTuple

from ascendjax.core.arith import AnyArray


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
