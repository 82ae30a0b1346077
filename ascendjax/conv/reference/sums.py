"""What a reference engine gives."""

from typing import NamedTuple

from ascendjax.core.arith import AnyArray


class Sums(NamedTuple):
    """Some outputs, before they are rounded."""

    readings: tuple[AnyArray, ...]
    """The true sums first. Any others are as right: of operands flushed or rounded otherwise."""
    sizes: AnyArray
    """The sums of the finite terms' absolute values, which scale any rounding error."""
    own_error: float
    """The most by which a reading may be off, as a share of its size."""
    may_overflow: bool = False
    """False if it is known that no partial sum can leave float32."""
    growth: AnyArray | None = None
    """To stay within float32, each reading and size may have been divided by this, twice."""
    may_be_nan: AnyArray | None = None
    """Where NaN is right too, if anywhere."""
    late_bias: AnyArray | None = None
    """A bias in the readings that the device may add only after it has rounded the rest."""

    def grown(self, values: AnyArray) -> AnyArray:
        return values if self.growth is None else values * self.growth * self.growth
