"""The titles and ticks along the two sides of an error map on the page."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Tick(NamedTuple):
    position: float
    """How far along the side it stands, from 0 to 1."""
    label: str
    """The index that starts there."""


class Side(NamedTuple):
    title: str
    ticks: list[Tick]


def map_side(sizes: Mapping[str, int], most_ticks: int) -> Side:
    """Describe a side along which some axes of a result are laid out, the last one fastest.

    `sizes` has the size of each of those axes, under its name.

    >>> side = map_side({"n": 1, "d": 2, "h": 10}, most_ticks=4)
    >>> side.title, [tuple(tick) for tick in side.ticks]
    ('d, h (2 x 10)', [(0.0, '0,0'), (0.25, '0,5'), (0.5, '1,0'), (0.75, '1,5')])
    """
    # An axis of one element would only add a 0 to every label.
    shown = {name: size for name, size in sizes.items() if size > 1}
    if not shown:
        return Side("", [])
    shape = list(shown.values())
    total = math.prod(shape)
    ticks = []
    for start in range(0, total, _tick_step(shape, most_ticks)):
        index = np.unravel_index(start, shape)
        ticks.append(Tick(start / total, ",".join(map(str, index))))
    title = f"{', '.join(shown)} ({' x '.join(map(str, shape))})"
    return Side(title, ticks)


def _tick_step(shape: list[int], most_ticks: int) -> int:
    """Return the elements between ticks. They fall on whole planes or rows where they can."""
    least = math.ceil(math.prod(shape) / most_ticks)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # The last stride is 1, so one always fits.
    stride = next(stride for stride in strides if stride < 2 * least)
    return math.ceil(least / stride) * stride
