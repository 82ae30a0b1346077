"""One spatial axis of a convolution: which input position each output and kernel tap read."""

from typing import Generic, NamedTuple, cast

import jax
import numpy as np
from jax import lax

from ascendjax.core.arith import Size, Truth, ceil_div, maximum, minimum, product, total


# mypy misreads `self` in the methods of a NamedTuple whose type variable is constrained.
class Axis(NamedTuple, Generic[Size]):
    """The sizes of a convolution along D, H or W. A tap is one position of the kernel."""

    size: Size
    """The length of the input, without its padding."""
    kernel: Size
    stride: Size
    dilation: Size
    before: Size
    """The padding in front of the input."""
    after: Size
    """The padding behind the input."""

    @property
    def padded(self) -> Size:
        """Return the length of the input with its padding."""
        return total(self.size, self.before, self.after)

    @property
    def span(self) -> Size:
        """Return the length of the dilated kernel."""
        return product(self.kernel - 1, self.dilation) + 1

    @property
    def out(self) -> Size:
        """Return the length of the output."""
        # An illegal tiling may hold a stride of 0, which must be reported and not divided by.
        stride = maximum(self.stride, 1)
        return (self.padded - self.span) // stride + 1

    def reach(self, outputs: Size) -> Size:  # type: ignore[misc]
        """Return how many padded input positions a run of `outputs` neighbouring outputs covers."""
        return total(product(outputs - 1, self.stride), self.span)

    def source(self, output: Size | int, tap: Size | int) -> Size:  # type: ignore[misc]
        """Return the input position that `tap` reads for `output`.

        A position below 0, or from `size` on, lies in the padding.
        """
        return output * self.stride - self.before + tap * self.dilation

    def holds(self, position: Size) -> Truth:  # type: ignore[misc]
        """Say whether an input position is data, and not padding."""
        return (position >= 0) & (position < self.size)

    def live_outputs(self, tap: Size | int, outputs: Size) -> Size:  # type: ignore[misc]
        """Count for how many of the first `outputs` outputs `tap` reads data, and not padding."""
        origin = self.source(0, tap)
        first = maximum(ceil_div(-origin, self.stride), 0)
        end = minimum(ceil_div(self.size - origin, self.stride), outputs)
        return maximum(end - first, 0)


def over_arrays(axis: Axis[int]) -> Axis[jax.Array]:
    """Return the same axis, typed so that its methods take arrays of positions."""
    return cast(Axis[jax.Array], axis)


def live_taps(axis: Axis[int]) -> range:
    """Return the taps from the first that ever reads data to the last that does."""
    every_tap = cast(int, np.arange(axis.kernel))
    live = np.flatnonzero(axis.live_outputs(every_tap, axis.out))
    if live.size == 0:
        return range(0)
    return range(int(live[0]), int(live[-1]) + 1)


def under_taps(padded: jax.Array, axis: Axis[int], dimension: int) -> list[jax.Array]:
    """Return the slice that each tap reads along one dimension of an input that has its padding."""
    length = padded.shape[dimension] - axis.span + 1
    return [
        lax.slice_in_dim(padded, start, start + length, stride=axis.stride, axis=dimension)
        for start in range(0, axis.span, axis.dilation)
    ]
