"""One spatial axis of a convolution: which input each output and kernel tap meet."""

from typing import Generic, NamedTuple, cast

import jax
import numpy as np
from jax import lax

from ascendjax.core.arith import Size, Truth, ceil_div, maximum, minimum, product, total


# mypy misreads `self` in the methods of a NamedTuple whose type variable is constrained.
class Axis(NamedTuple, Generic[Size]):
    size: Size
    kernel: Size
    stride: Size
    dilation: Size
    before: Size
    """The padding in front of the input."""
    after: Size

    @property
    def padded(self) -> Size:
        return total(self.size, self.before, self.after)

    @property
    def span(self) -> Size:
        """The dilated kernel."""
        return product(self.kernel - 1, self.dilation) + 1

    @property
    def out(self) -> Size:
        return (self.padded - self.span) // maximum(self.stride, 1) + 1

    def reach(self, outputs: Size) -> Size:  # type: ignore[misc]
        """The padded input positions that a run of outputs covers."""
        return total(product(outputs - 1, self.stride), self.span)

    def source(self, output: Size | int, tap: Size | int) -> Size:  # type: ignore[misc]
        """The input position that a tap meets for an output. The padding lies outside the input."""
        return output * self.stride - self.before + tap * self.dilation

    def holds(self, position: Size) -> Truth:  # type: ignore[misc]
        """Whether a position is data, and not padding."""
        return (position >= 0) & (position < self.size)

    def live_outputs(self, tap: Size | int, outputs: Size) -> Size:  # type: ignore[misc]
        """For how many of the first `outputs` a tap meets data."""
        origin = self.source(0, tap)
        first = maximum(ceil_div(-origin, self.stride), 0)
        end = minimum(ceil_div(self.size - origin, self.stride), outputs)
        return maximum(end - first, 0)


def over_arrays(axis: Axis[int]) -> Axis[jax.Array]:
    """The same axis, typed for positions that are arrays."""
    return cast(Axis[jax.Array], axis)


def live_taps(axis: Axis[int]) -> range:
    """From the first tap that ever meets data to the last."""
    every_tap = cast(int, np.arange(axis.kernel))
    live = np.flatnonzero(axis.live_outputs(every_tap, axis.out))
    return range(int(live[0]), int(live[-1]) + 1) if live.size else range(0)


def under_taps(padded: jax.Array, axis: Axis[int], dimension: int) -> list[jax.Array]:
    """What each kernel tap meets along one dimension of an input that is already padded."""
    reach = padded.shape[dimension] - axis.span + 1
    starts = range(0, axis.span, axis.dilation)
    return [lax.slice_in_dim(padded, at, at + reach, axis.stride, dimension) for at in starts]
