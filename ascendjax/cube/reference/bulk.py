"""Every sum of a contraction, in float64 on the host, one region at a time.

float64 holds the product of any two operands exactly, whether they are subnormal or huge. And NumPy
has nothing to compile, which matters in a table of thousands of shapes.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.cube.contraction import (
    Contraction,
    Names,
    Placement,
    Region,
    Subscript,
    count,
    cut,
    lengths,
)
from ascendjax.cube.reference.gathering import Widening, host_slab
from ascendjax.layout.view import TensorView

_FEWEST_ROWS = 512
"""With fewer rows, a matrix product spends its time on the way in and out."""
_FEWEST_COLUMNS = 16
_FEWEST_LANES = 8
"""From this many lanes on, it is quicker to copy along them than along the last dimension."""


class Limits(NamedTuple):
    """The most elements that one matrix product holds, so that memory stays bounded."""

    a: int
    b: int
    out: int
    k: int


HOST_LIMITS = Limits(a=2**21, b=2**23, out=2**19, k=2**15)


class GatheredSums:
    """Gathers a region of `a` and of `b` into matrices, and multiplies those."""

    def __init__(self, contraction: Contraction, a: TensorView, b: TensorView) -> None:
        self.contraction = contraction
        self.a = a
        self.b = b
        # Neighbouring regions share their part of `b`, in each way of widening it.
        read_b = functools.partial(_matrices_of_b, contraction, b)
        self._cached_b = functools.lru_cache(maxsize=3)(read_b)

    @property
    def limits(self) -> Limits:
        return HOST_LIMITS

    @functools.cached_property
    def _depth(self) -> int:
        """How much of K one matrix product takes."""
        c = self.contraction
        if c.size(c.k) <= self.limits.k:
            return c.size(c.k)
        # `b` is now read again for each region, so a region gets many rows to pay for that.
        rows = min(c.size(c.groups + c.m), 8 * _FEWEST_ROWS)
        return max(min(self.limits.a // rows, self.limits.k), 1)

    def regions(self) -> Iterator[Region]:
        """Cut the result into regions, each of which has all of K and fills a box of the result."""
        c = self.contraction
        limits = self.limits
        most_rows = limits.a // self._depth
        # Groups share a region only while each of them still gets enough rows.
        most_groups = max(most_rows // min(c.size(c.m), _FEWEST_ROWS), 1)
        most_columns = min(limits.b // self._depth, most_groups * c.size(c.n))
        for columns in cut(c.whole, c.groups + c.n, most_columns):
            rows = min(most_rows, limits.out // count(columns, c.n))
            yield from cut(columns, c.m, rows // count(columns, c.groups))

    def sums(self, region: Region, widen: Widening) -> np.ndarray:
        """Give the sums of a region, as a box of the result."""
        c = self.contraction
        parts = (self.products(part, widen) for part in cut(region, c.k, self._depth))
        total = functools.reduce(np.add, parts)
        return c.out.join(total, region, c.groups + c.n + c.lanes_last(c.m))

    def products(self, region: Region, widen: Widening) -> np.ndarray:
        """Multiply a region's matrices. The result is (group, N, M), with M's lanes last."""
        c = self.contraction
        # The cache needs a key that can be hashed, and that leaves out M.
        ranges_of_b = tuple((name, region[name]) for name in c.b.names)
        b = self._cached_b(ranges_of_b, widen)
        a = _matrices(c, self.a, c.a, region, c.lanes_last(c.m), widen)
        return b @ a.swapaxes(1, 2)


def _matrices_of_b(
    c: Contraction, b: TensorView, ranges: tuple[tuple[str, range], ...], widen: Widening
) -> np.ndarray:
    """Read `b` as (group, N, K). `ranges` holds the items of a region."""
    return _matrices(c, b, c.b, dict(ranges), c.n, widen)


def _matrices(
    c: Contraction,
    tensor: TensorView,
    placement: Placement,
    region: Region,
    rows: Names,
    widen: Widening,
) -> np.ndarray:
    """Read an operand as (group, row, K), in whichever order of memory is quicker to copy into."""
    depth = c.lanes_last(c.k)
    if c.lanes in placement.names and len(region[c.lanes]) >= _FEWEST_LANES:
        fastest = c.lanes
    else:
        # Copy along the longest of the axes that share the tensor's last dimension.
        fastest = max(placement.subscripts[-1].names, key=lambda name: len(region[name]))
    slab = host_slab(tensor, placement, region, widen, fastest)
    if fastest in depth:
        return slab.matrices(c.groups, rows, depth)
    return slab.matrices(c.groups, depth, rows).swapaxes(1, 2)


class _Window(NamedTuple):
    """A dimension of `a` whose index is `(position - tap * dilation + offset) / stride`."""

    position: str
    """The axis of M."""
    tap: str
    """The axis of K."""
    taps: int
    size: int
    """The length of this dimension of `a`."""
    stride: int
    dilation: int
    offset: int

    def first_position(self, index: int) -> int:
        """Give the position that an element of `a` adds to under the first tap."""
        return index * self.stride - self.offset

    @property
    def reach(self) -> int:
        """How much further it adds under the last tap."""
        return (self.taps - 1) * self.dilation

    def sources(self, positions: range) -> range:
        """Give the indices into `a` from which some positions may receive a product."""
        first = ceil_div(positions.start + self.offset - self.reach, self.stride)
        end = ceil_div(positions.stop + self.offset, self.stride)
        return range(max(first, 0), min(end, self.size))


class ScatteredSums:
    """Multiplies `a` as it is stored by every tap of `b`, and adds each product to its place.

    This is col2im, for a contraction that skips its padding. With a stride of 2 on three axes,
    seven eighths of a gathered matrix would be padding.
    """

    def __init__(self, contraction: Contraction, a: TensorView, b: TensorView) -> None:
        self.contraction = contraction
        self._windows = _windows_of(contraction)
        self._by_tap = GatheredSums(_without_windows(contraction, self._windows), a, b)

    def regions(self) -> Iterator[Region]:
        """Cut the result into large regions, since sources at an edge serve both neighbours."""
        c = self.contraction
        by_tap = self._by_tap.contraction
        most_outputs = 4 * HOST_LIMITS.out
        positions = c.size(tuple(window.position for window in self._windows))
        # Take few enough columns that a region spans all positions, and so has no edges.
        wanted_columns = max(most_outputs // positions, _FEWEST_COLUMNS)

        # For each tap, a column needs memory for its part of `b` and for its products.
        taps = by_tap.size(by_tap.n) // c.size(c.n)
        rows = min(by_tap.size(by_tap.m), _FEWEST_ROWS)
        values_per_column = taps * max(by_tap.size(by_tap.k), rows)
        most_columns = min(wanted_columns, HOST_LIMITS.b // values_per_column)
        for columns in cut(c.whole, c.groups + c.n, most_columns):
            yield from cut(columns, c.m, most_outputs // count(columns, c.groups + c.n))

    def sums(self, region: Region, widen: Widening) -> np.ndarray:
        """Give the sums of a region, as a box of the result."""
        c = self.contraction
        by_tap = self._by_tap.contraction
        names = c.groups + c.n + c.m
        total = np.zeros(lengths(region, names))
        sources = region | {w.position: w.sources(region[w.position]) for w in self._windows}
        # A region that lies between the strides, or beyond the last one, has no sources.
        if count(sources, c.m) > 0:
            widest = max(count(sources, by_tap.n), count(sources, by_tap.k))
            most_rows = HOST_LIMITS.a // (count(sources, c.groups) * widest)
            for part in cut(sources, c.m, most_rows):
                sums, reached = self._scatter(part, region, widen)
                box = tuple(_within(region[name], reached[name]) for name in names)
                total[box] += sums
        return c.out.join(total, region, names)

    def _scatter(
        self, sources: Region, region: Region, widen: Widening
    ) -> tuple[np.ndarray, Region]:
        """Give what some sources add to a region, and the part of the region that they reach."""
        by_tap = self._by_tap.contraction
        names = by_tap.groups + by_tap.n + by_tap.m
        sums = self._by_tap.products(sources, widen).reshape(lengths(sources, names))
        reached = dict(sources)
        for window in self._windows:
            # Each fold removes one dimension of taps, so the others count from the two ends.
            tap_dimension = len(by_tap.groups)
            source_dimension = names.index(window.position) - len(names)
            terms = np.moveaxis(sums, (tap_dimension, source_dimension), (0, 1))
            indices = sources[window.position]
            positions = _overlap(_positions_of(window, indices), region[window.position])
            folded = _folded(terms, window, indices, positions)
            sums = np.moveaxis(folded, 0, source_dimension)
            reached[window.position] = positions
        return sums, reached


def _windows_of(c: Contraction) -> list[_Window]:
    """Find the dimensions of `a` in which an axis of M and an axis of K meet."""
    windows = []
    for size, each in zip(c.a.shape, c.a.subscripts, strict=True):
        if len(each.steps) == 2 and each.names[0] in c.m:
            position, tap = each.names
            window = _Window(
                position=position,
                tap=tap,
                taps=c.size((tap,)),
                size=size,
                stride=each.divisor,
                dilation=-dict(each.steps)[tap],
                offset=each.offset,
            )
            windows.append(window)
    return windows


def _without_windows(c: Contraction, windows: list[_Window]) -> Contraction:
    """Describe the products of `a`, as it is stored, with each tap. The taps move from K to N."""
    taps = tuple(window.tap for window in windows)
    sizes = dict(c.sizes)
    subscripts = list(c.a.subscripts)
    for window in windows:
        sizes[window.position] = window.size
        subscripts[c.a.dimension_of(window.position)] = Subscript(((window.position, 1),))
    return dataclasses.replace(
        c,
        sizes=tuple(sizes.items()),
        n=taps + c.n,
        k=tuple(name for name in c.k if name not in taps),
        a=Placement(c.a.shape, tuple(subscripts)),
        lanes=None,
    )


def _positions_of(window: _Window, sources: range) -> range:
    """Give the positions from the first that some sources add to, up to the last."""
    last = window.first_position(sources[-1]) + window.reach
    return range(window.first_position(sources[0]), last + 1)


def _folded(terms: np.ndarray, window: _Window, sources: range, positions: range) -> np.ndarray:
    """Add up an array of (tap, source, ...) into one of (position, ...)."""
    if window.taps == 1 and window.stride == 1:
        return terms[0]
    # With the same order in memory as the terms, the additions below run along both.
    sums = np.zeros_like(terms[0], shape=(len(positions), *terms.shape[2:]))
    outer_step = window.dilation
    inner_step = window.stride
    # Taps and sources play the same part, so the loop goes over whichever are fewer.
    if window.taps > len(sources):
        terms = terms.swapaxes(0, 1)
        outer_step, inner_step = inner_step, outer_step
    for outer, row in enumerate(terms):
        # Element i of this row belongs at `origin + i * inner_step`, if that is inside `sums`.
        origin = window.first_position(sources[0]) + outer * outer_step - positions.start
        first = max(ceil_div(-origin, inner_step), 0)
        end = min(ceil_div(len(positions) - origin, inner_step), len(row))
        if first < end:
            targets = sums[origin + first * inner_step :: inner_step]
            targets[: end - first] += row[first:end]
    return sums


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _within(whole: range, part: range) -> slice:
    """Give the slice that takes `part` out of an array which covers `whole`."""
    return slice(part.start - whole.start, part.stop - whole.start)
