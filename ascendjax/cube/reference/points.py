"""Single sums of a contraction in float64, which are cheap even in the largest layers.

A *point* is one element of the result, given by its logical indices.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import round_up
from ascendjax.cube.contraction import Contraction, Coordinates, Region, cut, grid, lengths
from ascendjax.cube.reference.gathering import Widening, values_at
from ascendjax.layout.view import TensorView

_MOST_PRODUCTS = 2**21
"""So many are gathered at once."""


class Factors(NamedTuple):
    """The two factors of each product behind some points, as (point, K)."""

    a: np.ndarray
    b: np.ndarray


class PointSums:
    """Computes the sums at the rows of `points`."""

    def __init__(
        self, contraction: Contraction, a: TensorView, b: TensorView, points: np.ndarray
    ) -> None:
        self._contraction = contraction
        self._a = a
        self._b = b
        depth = min(contraction.size(contraction.k), _MOST_PRODUCTS)
        step = _MOST_PRODUCTS // depth
        self._chunks = [points[start : start + step] for start in range(0, len(points), step)]
        self._parts_of_k = list(cut(contraction.whole, contraction.k, depth))

    def sums(self, widen: Widening) -> np.ndarray:
        """Give the sum at each point."""
        sums = []
        for points in self._chunks:
            parts = (self._factors(points, part) for part in self._parts_of_k)
            with np.errstate(invalid="ignore"):
                sums.append(sum(np.vecdot(widen(a), widen(b)) for a, b in parts))
        return np.concatenate(sums)

    def products(self, widen: Widening) -> Iterator[np.ndarray]:
        """Give the products of a few points at a time, with a dimension for each axis of K."""
        c = self._contraction
        for points in self._chunks:
            parts = (self._factors(points, part) for part in self._parts_of_k)
            products = np.concatenate([widen(a) * widen(b) for a, b in parts], axis=1)
            yield products.reshape(len(points), *lengths(c.whole, c.k))

    def _factors(self, points: np.ndarray, part: Region) -> Factors:
        # Gathering is the slow part. If everything fits at once, each widening shares it.
        if len(self._chunks) == 1 and len(self._parts_of_k) == 1:
            return self._all_factors
        return self._gather(points, part)

    @functools.cached_property
    def _all_factors(self) -> Factors:
        return self._gather(self._chunks[0], self._parts_of_k[0])

    def _gather(self, points: np.ndarray, part: Region) -> Factors:
        c = self._contraction
        coordinates = _coordinates(c, points, grid(part, c.k))
        index_of_a = c.a.indices(coordinates)
        a = values_at(self._a, index_of_a)
        b = self._b.at(c.b.indices(coordinates))
        if c.skips_padding:
            # Zero times an infinity would be NaN, so the other factor becomes zero too.
            everywhere = TensorView(np.broadcast_to(True, c.a.shape))
            b = np.where(values_at(everywhere, index_of_a), b, np.zeros((), b.dtype))
        return Factors(a.reshape(len(points), -1), b.reshape(len(points), -1))


def coordinates_on_the_cube(c: Contraction, points: np.ndarray) -> Coordinates:
    """Give the coordinates of every product that the cube makes for each point, zeros included.

    They have a dimension for the points, and then one for each axis of K, with the lanes last. The
    lanes run over the point's whole merged group, in whole blocks of C0. So they reach other
    groups and pad lanes, for which `b` must give a zero.
    """
    if c.lanes not in c.k:
        return _coordinates(c, points, grid(c.whole, c.k))
    own_lanes = c.size((c.lanes,))
    all_lanes = range(round_up(c.merged_groups * own_lanes, c.mode.c0))
    region = c.whole | {c.lanes: all_lanes}
    coordinates = _coordinates(c, points, grid(region, c.lanes_last(c.k)))
    # Lanes count from the point's own group, so those of earlier groups become negative.
    earlier_groups = coordinates[c.groups[-1]] % c.merged_groups
    return coordinates | {c.lanes: coordinates[c.lanes] - earlier_groups * own_lanes}


def _coordinates(c: Contraction, points: np.ndarray, along_k: Coordinates) -> dict[str, np.ndarray]:
    """Combine the points' own coordinates, along a first dimension, with a grid over K."""
    # Each of the points' indices gets a dimension of 1 for every axis of K, to broadcast with it.
    ones = (1,) * len(along_k)
    index = points.T.reshape(-1, len(points), *ones)
    return c.out.coordinates(index) | dict(along_k)
