"""What the engines on the host share: runs of channels within groups, and img2col."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.boxes import Box, box_shape, boxes
from ascendjax.layout.view import TensorView

Widening: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""From an operand's stored values to the float64 ones that are multiplied."""

_LONG_RUN = 8
"""Channels from which it is quicker to copy along them than along W."""


class Channels(NamedTuple):
    """Part of one group's channels, or all of several groups'."""

    groups: slice
    within: slice
    per_group: int

    @classmethod
    def of(cls, run: slice, per_group: int) -> "Channels":
        (first, start), (last, end) = divmod(run.start, per_group), divmod(run.stop - 1, per_group)
        return cls(slice(first, last + 1), slice(start, end + 1), per_group)

    @property
    def run(self) -> slice:
        """Counted in the whole tensor."""
        start = self.groups.start * self.per_group + self.within.start
        return slice(start, (self.groups.stop - 1) * self.per_group + self.within.stop)

    @property
    def shape(self) -> tuple[int, ...]:
        return box_shape((self.groups, self.within))


def channel_runs(groups: int, per_group: int, most: int) -> Iterator[Channels]:
    return (
        Channels(outer, inner, per_group)
        for outer, inner in boxes((groups, per_group), max(most, 1))
    )


def patches(
    x: TensorView, problem: Conv3DProblem, positions: Box, channels: Channels, widen: Widening
) -> np.ndarray:
    """(group, position, K) for the outputs at (n, d, h, w), with K as (kd, kh, kw, channel)."""
    reaches, in_x, in_slab = [], [], []
    for axis, outputs in zip(problem.axes, positions[1:], strict=True):
        first = outputs.start * axis.stride - axis.before
        reach = (outputs.stop - outputs.start - 1) * axis.stride + axis.span
        start = min(max(first, 0), axis.size)
        stop = max(min(first + reach, axis.size), start)
        reaches.append(reach)
        in_x.append(slice(start, stop))
        in_slab.append(slice(start - first, stop - first) if stop > start else slice(0, 0))
    data, (groups, lanes) = x[positions[0], channels.run, *in_x], channels.shape
    if are_last := lanes >= _LONG_RUN:
        slab = np.moveaxis(np.zeros((len(data), *reaches, groups * lanes)), -1, 1)
    else:
        slab = np.zeros((len(data), groups * lanes, *reaches))
    slab[:, :, *in_slab] = widen(data)

    item, lane, *pitches = slab.strides
    steps = zip(problem.stride + problem.dilation, pitches * 2, strict=True)
    shape = (groups, *box_shape(positions), *problem.weight_shape[2:], lanes)
    windows = as_strided(slab, shape, (lanes * lane, item, *(a * b for a, b in steps), lane))
    rows = math.prod(box_shape(positions))
    if are_last:
        return windows.reshape(groups, rows, -1)
    return windows.transpose(0, 5, 6, 7, 8, 1, 2, 3, 4).reshape(groups, -1, rows).swapaxes(1, 2)
