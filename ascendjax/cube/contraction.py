"""A contraction: the one description of any sum of products that the cube computes.

    out[g, m, n] = sum over k of a[g, m, k] * b[g, k, n]

`g` counts independent groups. Each of `g`, `m`, `n` and `k` stands for a few named axes: in a
convolution, `m` runs over the batch and the output's positions. The operands and the result are
ordinary tensors, and a `Placement` says where in its tensor each element of a matrix lies.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, ArrayKind, ceil_div
from ascendjax.core.boxes import Box, boxes
from ascendjax.cube.mode import CubeMode

Names: TypeAlias = tuple[str, ...]
"""The names of some axes, the slowest first."""

Region: TypeAlias = dict[str, range]
"""A part of a contraction, given by a range of indices along each named axis."""

Coordinates: TypeAlias = Mapping[str, np.ndarray]
"""An array of indices along each named axis. The arrays broadcast together."""


class Subscript(NamedTuple):
    """How the index along one dimension of a tensor follows from the named axes.

    The index is `(offset + sum(step * axis)) / divisor`. Where that is not a whole number, or lies
    outside the tensor, the matrix holds padding: a zero.
    """

    steps: tuple[tuple[str, int], ...]
    """Pairs of an axis and its step."""
    offset: int = 0
    divisor: int = 1

    @property
    def names(self) -> Names:
        return tuple(name for name, _ in self.steps)

    def span(self, region: Region) -> range:
        """Give the range that a region covers, before the division."""
        first = self.offset
        last = self.offset
        for name, step in self.steps:
            # A negative step makes the axis's last index give the lowest position.
            ends = (step * region[name][0], step * region[name][-1])
            first += min(ends)
            last += max(ends)
        return range(first, last + 1)


def subscript(*, offset: int = 0, divisor: int = 1, **steps: int) -> Subscript:
    """Make a subscript from keywords: `subscript(group=16, ci=1)` is `16 * group + ci`."""
    return Subscript(tuple(steps.items()), offset, divisor)


class Placement(NamedTuple):
    """Where the elements of one matrix lie in their tensor.

    A placement is *plain* if it only splits and reorders the tensor's dimensions, so that each
    element appears once. `b` and `out` are always plain. `a` may overlap itself and have padding.
    """

    shape: Shape
    """The tensor's logical shape."""
    subscripts: tuple[Subscript, ...]
    """One for each of its dimensions."""

    @property
    def names(self) -> Names:
        """The axes that the placement uses, in the order of the tensor's dimensions."""
        return tuple(name for each in self.subscripts for name in each.names)

    def dimension_of(self, name: str) -> int:
        """Give the dimension of the tensor along which a named axis runs."""
        return next(at for at, each in enumerate(self.subscripts) if name in each.names)

    def indices(self, coordinates: Coordinates) -> list[np.ndarray]:
        """Give the tensor's indices at some coordinates. Padding gets an index that is outside."""
        index = []
        for steps, offset, divisor in self.subscripts:
            position = np.asarray(offset + sum(step * coordinates[name] for name, step in steps))
            if divisor > 1:
                position = np.where(position % divisor == 0, position // divisor, -1)
            index.append(position)
        return index

    def coordinates(self, index: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        """Undo `indices`, for a plain placement."""
        coordinates = {}
        for each, rest in zip(self.subscripts, index, strict=True):
            # The steps fall from one axis to the next, as the places of a number's digits do.
            for name, step in each.steps:
                coordinates[name], rest = np.divmod(rest, step)
        return coordinates

    def box(self, region: Region) -> Box:
        """Give the piece of the tensor that a region fills, for a plain placement."""
        spans = (each.span(region) for each in self.subscripts)
        return tuple(slice(span.start, span.stop) for span in spans)

    def split(self, tensor: ArrayKind, region: Region, names: Names) -> ArrayKind:
        """Rearrange a region's piece of the tensor so that its dimensions are `names`, in order."""
        by_name = tensor.reshape(lengths(region, self.names))
        return by_name.transpose([self.names.index(name) for name in names])  # type: ignore[return-value]

    def join(self, values: ArrayKind, region: Region, names: Names) -> ArrayKind:
        """Undo `split`. The values are in the order of `names`, and may have any shape."""
        by_name = values.reshape(lengths(region, names))
        ordered = by_name.transpose([names.index(name) for name in self.names])
        return ordered.reshape([count(region, each.names) for each in self.subscripts])  # type: ignore[return-value]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Contraction:
    """What an operator asks of the cube. The module's docstring has the formula."""

    sizes: tuple[tuple[str, int], ...]
    """Pairs of an axis and its size."""
    groups: Names
    m: Names
    n: Names
    k: Names
    """In the cube's order, except that the C0 lanes of each block of `lanes` come last."""
    a: Placement
    b: Placement
    out: Placement
    mode: CubeMode
    lanes: str | None = None
    """The axis of `a` that the cube holds in blocks of C0, such as a convolution's channels."""
    merged_groups: int = 1
    """How many neighbouring groups the cube runs as one, with zeros between them in `b`."""
    skips_padding: bool = False
    """Whether padding takes no part in the true sums. Otherwise it is multiplied, as a zero."""
    operand_names: tuple[str, str] = ("matrix A", "matrix B")
    """What a report calls `a` and `b`."""

    @functools.cached_property
    def whole(self) -> Region:
        """The region that covers everything."""
        return {name: range(size) for name, size in self.sizes}

    def size(self, names: Names) -> int:
        """Give the number of combinations of some axes. `size(self.k)` is K."""
        return count(self.whole, names)

    @functools.cached_property
    def terms(self) -> int:
        """The most terms that one sum has: its products, and the bias."""
        products = {name: len(self.whole[name]) for name in self.k}
        for steps, _, divisor in self.a.subscripts:
            for name, step in steps:
                if name in self.k:
                    # Along this axis, the index is a whole number only once in each period.
                    period = divisor // math.gcd(step, divisor)
                    products[name] = ceil_div(products[name], period)
        return math.prod(products.values()) + 1

    @property
    def column_dimension(self) -> int:
        """The dimension of the result along which N runs, and so a bias too."""
        return self.out.dimension_of(self.n[-1])

    def along_columns(self, values: AnyArray) -> AnyArray:
        """Reshape one value for each column, so that they broadcast against the result."""
        shape = [1] * len(self.out.shape)
        shape[self.column_dimension] = -1
        return values.reshape(shape)

    def lanes_last(self, names: Names) -> Names:
        """Reorder axes so that `lanes` is the fastest, which makes for long runs to copy."""
        # The sort is stable, so the other axes keep their order.
        return tuple(sorted(names, key=lambda name: name == self.lanes))


def lengths(region: Region, names: Names) -> Shape:
    """Give the length of a region along each of some axes."""
    return tuple(len(region[name]) for name in names)


def count(region: Region, names: Names) -> int:
    """Give the number of combinations of some axes that a region holds."""
    return math.prod(lengths(region, names))


def grid(region: Region, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Give the coordinates of every combination of some axes, with a dimension for each axis."""
    return dict(zip(names, np.ix_(*(region[name] for name in names)), strict=True))


def cut(region: Region, names: Names, most: int) -> Iterator[Region]:
    """Cut a region along some axes, into parts that hold up to `most` combinations of them."""
    for box in boxes(lengths(region, names), max(most, 1)):
        yield region | {name: region[name][part] for name, part in zip(names, box, strict=True)}
