"""A result as the cube sees it: a matrix of M positions by N channels, for each item and plane.

A *place* is an output's (item, channel, plane, position). Tiles are cut from those matrices.
"""

import math
from typing import NamedTuple

import numpy as np

from ascendjax.conv.contractions import ConvContraction
from ascendjax.conv.tiling.loop_nest import Span
from ascendjax.core.args import Shape
from ascendjax.core.boxes import Box
from ascendjax.cube.contraction import Contraction


class ResultAxes(NamedTuple):
    """Which dimensions of a result make up each of the four parts of a place."""

    shape: Shape
    dimensions: tuple[Shape, Shape, Shape, Shape]
    template: str
    """How a range of outputs is named."""

    @property
    def sizes(self) -> Shape:
        """The numbers of items, channels, planes and positions."""
        return tuple(map(math.prod, self._shapes))

    @property
    def _shapes(self) -> list[Shape]:
        return [tuple(self.shape[each] for each in part) for part in self.dimensions]

    def places(self, points: np.ndarray) -> np.ndarray:
        """Turn the result's indices, along the last axis, into places."""
        places = np.zeros((*points.shape[:-1], 4), int)
        for number, part in enumerate(self.dimensions):
            for dimension in part:
                places[..., number] *= self.shape[dimension]
                places[..., number] += points[..., dimension]
        return places

    def points(self, places: np.ndarray) -> np.ndarray:
        """Undo `places`."""
        points = np.zeros((*places.shape[:-1], len(self.shape)), int)
        for number, part in enumerate(self.dimensions):
            rest = places[..., number]
            for dimension in reversed(part):
                rest, points[..., dimension] = np.divmod(rest, self.shape[dimension])
        return points

    def ranges_of(self, box: Box) -> list[np.ndarray]:
        """List the items, the channels, the planes and the positions that a piece holds."""
        ranges = []
        for part, shape in zip(self.dimensions, self._shapes, strict=True):
            index = np.ix_(*(range(box[each].start, box[each].stop) for each in part))
            ranges.append(np.ravel_multi_index(index, shape).ravel() if part else np.zeros(1, int))
        return ranges

    def folded(self, piece: np.ndarray) -> np.ndarray:
        """Give a piece of the result four axes, in the order of `ranges_of`."""
        order = [dimension for part in self.dimensions for dimension in part]
        sizes = [math.prod(piece.shape[each] for each in part) for part in self.dimensions]
        return piece.transpose(order).reshape(sizes)

    def describe(self, item: int, channels: Span, plane: int, positions: Span) -> str:
        """Name some outputs of one item and plane by their ranges."""
        batch = [int(index) for index in np.unravel_index(item, self._shapes[0])]
        return self.template.format(
            item=item,
            batch=f"batch={batch} " if batch else "",
            channels=channels.label(),
            plane=plane,
            positions=positions.label(),
        )


def volume_axes(shape: Shape) -> ResultAxes:
    """Describe a result in NCDHW, whose M runs over the positions of one plane."""
    template = "n={item} d={plane} c={channels} m={positions}"
    return ResultAxes(shape, ((0,), (1,), (2,), (3, 4)), template)


def matrix_axes(shape: Shape) -> ResultAxes:
    """Describe a batch of matrices. Each is an item, with a single plane."""
    *batch, rows, columns = range(len(shape))
    template = "{batch}m={positions} n={channels}"
    return ResultAxes(shape, (tuple(batch), (columns,), (), (rows,)), template)


def axes_of(c: Contraction) -> ResultAxes:
    """Describe the result of a contraction."""
    if not isinstance(c, ConvContraction):
        return matrix_axes(c.out.shape)
    if c.result != "weight":
        return volume_axes(c.out.shape)
    template = "co={channels} (ci, kd, kh, kw)={positions}"
    return ResultAxes(c.out.shape, ((), (0,), (), (1, 2, 3, 4)), template)
