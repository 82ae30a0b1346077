"""Reading a contraction's matrices out of their tensors. Every reference sum gathers this way.

There are two ways. `values_at` picks single elements. A `Slab` is a padded copy of a piece of the
tensor, in which one step along any named axis is a fixed distance in memory.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from ascendjax.core.arith import AnyArray, ceil_div
from ascendjax.core.fusion import unfused
from ascendjax.cube.contraction import Names, Placement, Region, count, grid, lengths
from ascendjax.layout.view import TensorView

Widening: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""A function from an operand's stored values to the float64 ones that are multiplied."""

_MOST_WASTE = 4
"""A slab may be this many times larger than the matrix that is read from it."""


def values_at(tensor: TensorView, index: Sequence[np.ndarray]) -> np.ndarray:
    """Give the elements at an array of indices for each dimension, with zeros outside."""
    clipped = [at.clip(0, size - 1) for at, size in zip(index, tensor.shape, strict=True)]
    is_inside = functools.reduce(np.logical_and, map(np.equal, index, clipped))
    return np.where(is_inside, tensor.at(clipped), np.zeros((), tensor.dtype))


class Slab(NamedTuple):
    """One region of a matrix, whose elements lie at `origin + sum(pitch * index)` in `values`.

    Indices count from the region's first corner.
    """

    values: AnyArray
    """A flat array."""
    origin: int
    pitches: dict[str, int]
    region: Region

    def offsets(self, names: Names, xp: ModuleType) -> AnyArray:
        """List how far from the origin each combination of some axes lies, in NumPy or in JAX."""
        offsets = xp.zeros(1, np.int32)
        for name in names:
            along = xp.arange(len(self.region[name]), dtype=np.int32) * self.pitches[name]
            offsets = (offsets[:, None] + along[None]).ravel()
        return offsets

    def row_starts(self, groups: Names, rows: Names, xp: ModuleType) -> AnyArray:
        """Give the place in `values` at which each row begins, as (group, row)."""
        return self.origin + self.offsets(groups, xp)[:, None] + self.offsets(rows, xp)[None]

    def matrices(self, groups: Names, rows: Names, columns: Names) -> np.ndarray:
        """Copy a slab on the host into an array of (group, row, column). This is img2col."""
        names = groups + rows + columns
        values = np.asarray(self.values)
        strides = [self.pitches[name] * values.itemsize for name in names]
        by_name = as_strided(values[self.origin :], lengths(self.region, names), strides)
        return by_name.reshape([count(self.region, each) for each in (groups, rows, columns)])


def host_slab(
    tensor: TensorView,
    placement: Placement,
    region: Region,
    widen: Widening,
    fastest: str | None = None,
) -> Slab:
    """Read a region of a matrix in float64. Steps along the axis `fastest` will be contiguous."""
    spans = [each.span(region) for each in placement.subscripts]
    if math.prod(map(len, spans)) > _MOST_WASTE * count(region, placement.names):
        return _picked_slab(tensor, placement, region, widen)

    # The slab covers each span, and the tensor's elements lie `divisor` apart in it.
    in_tensor = []
    in_slab = []
    for span, size, each in zip(spans, placement.shape, placement.subscripts, strict=True):
        first = max(ceil_div(span.start, each.divisor), 0)
        end = min(ceil_div(span.stop, each.divisor), size)
        in_tensor.append(slice(first, end))
        start = first * each.divisor - span.start
        in_slab.append(slice(start, start + (end - first) * each.divisor, each.divisor))

    order = _memory_order(placement, fastest)
    shape = tuple(len(spans[dimension]) for dimension in order)
    is_all_padding = any(part.stop <= part.start for part in in_tensor)
    if is_all_padding:
        return _slab_over(np.zeros(shape), placement, region, order)
    data = widen(tensor[tuple(in_tensor)].transpose(order))
    if data.shape == shape:
        return _slab_over(data, placement, region, order)
    padded = np.zeros(shape)
    padded[tuple(in_slab[dimension] for dimension in order)] = data
    return _slab_over(padded, placement, region, order)


def _picked_slab(tensor: TensorView, placement: Placement, region: Region, widen: Widening) -> Slab:
    """Pick the elements one by one, where large strides or dilations leave most of a span out."""
    names = placement.names
    values = widen(values_at(tensor, placement.indices(grid(region, names))))
    pitches = dict(zip(names, _pitches(values.shape), strict=True))
    return Slab(values.ravel(), 0, pitches, region)


def traced_slab(
    tensor: jax.Array,
    placement: Placement,
    region: Region,
    fastest: str | None = None,
    padding: float = 0.0,
) -> Slab:
    """Do in JAX what `host_slab` does, for a float32 tensor. `padding` is the value to pad with."""
    widths = []
    for size, each in zip(placement.shape, placement.subscripts, strict=True):
        span = each.span(region)
        spread_size = (size - 1) * each.divisor + 1
        # These are the amounts before, after and between the elements. A negative one crops.
        widths.append((-span.start, span.stop - spread_size, each.divisor - 1))
    order = _memory_order(placement, fastest)
    ordered_widths = [widths[dimension] for dimension in order]

    def pad(tensor: jax.Array) -> jax.Array:
        return lax.pad(tensor.transpose(order), np.float32(padding), ordered_widths)

    return _slab_over(unfused(pad, tensor), placement, region, order)


def _memory_order(placement: Placement, fastest: str | None) -> list[int]:
    """List the tensor's dimensions in the order in which a slab keeps them."""
    order = list(range(len(placement.shape)))
    if fastest is not None:
        order.append(order.pop(placement.dimension_of(fastest)))
    return order


def _slab_over(padded: AnyArray, placement: Placement, region: Region, order: list[int]) -> Slab:
    """Describe an array that covers the region's span along each of the dimensions in `order`."""
    origin = 0
    pitches = {}
    for dimension, pitch in zip(order, _pitches(padded.shape), strict=True):
        for name, step in placement.subscripts[dimension].steps:
            pitches[name] = step * pitch
            if step < 0:
                # This axis starts at the far end of the span, and walks backwards.
                origin -= pitches[name] * (len(region[name]) - 1)
    return Slab(padded.ravel(), origin, pitches, region)


def _pitches(shape: Sequence[int]) -> list[int]:
    """Give the distance in elements of one step along each dimension of a contiguous array."""
    return [math.prod(shape[dimension + 1 :]) for dimension in range(len(shape))]
