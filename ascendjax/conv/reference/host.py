"""A convolution's sums in float64 on the host, a piece at a time.

float64 holds the product of any two operands exactly, subnormal or huge. And NumPy has nothing to
compile, which matters in a table of thousands of shapes.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.boxes import Box, box_shape, boxes, whole_box
from ascendjax.layout.view import TensorView

Widening: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""From an operand's stored values to the float64 ones that are multiplied."""

_MOST_PATCH_VALUES, _MOST_WEIGHTS, _MOST_OUTPUTS = 2**21, 2**23, 2**19
_MOST_DEPTH = 2**15
"""Products of one output in one matrix product, unless a single channel has more."""


class ForwardSums:
    """img2col and a matrix product. Channels are last, so that patches copy in long runs."""

    def __init__(self, x: TensorView, weight: TensorView, problem: Conv3DProblem) -> None:
        self.x, self.weight, self.problem = x, weight, problem
        channels, taps = problem.weight_shape[1], math.prod(problem.weight_shape[2:])
        self._channel_runs = [box[0] for box in boxes((channels,), max(_MOST_DEPTH // taps, 1))]
        self._depth = self._channel_runs[0].stop * taps
        self._matrix = functools.lru_cache(maxsize=3)(functools.partial(_weight_matrix, weight))

    def boxes(self) -> Iterator[Box]:
        n, co, *volume = self.problem.output_shape
        # With a stride, the input under a piece can be larger than its patches.
        per_position = max(self._depth, self._channel_runs[0].stop * math.prod(self.problem.stride))
        for (channels,) in boxes((co,), max(_MOST_WEIGHTS // self._depth, 1)):
            width = channels.stop - channels.start
            most = min(_MOST_PATCH_VALUES // per_position, _MOST_OUTPUTS // width)
            for items, *positions in boxes((n, *volume), max(most, 1)):
                yield items, channels, *positions

    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        n, co, *volume = box_shape(box)
        products = (
            patches(self.x, self.problem, box, run, widen)
            @ self._matrix((box[1].start, box[1].stop), (run.start, run.stop), widen)
            for run in self._channel_runs
        )
        sums = functools.reduce(np.add, products)
        return sums.reshape(n, *volume, co).transpose(0, 4, 1, 2, 3)


def _weight_matrix(
    weight: TensorView, outputs: tuple[int, int], inputs: tuple[int, int], widen: Widening
) -> np.ndarray:
    """(K, output channels), with K in the order of `patches`."""
    part = weight[slice(*outputs), slice(*inputs), *whole_box(weight.shape[2:])]
    return widen(part.transpose(0, 2, 3, 4, 1)).reshape(len(part), -1).T


def patches(
    x: TensorView, problem: Conv3DProblem, box: Box, channels: slice, widen: Widening
) -> np.ndarray:
    """A row for each of the box's output positions, in the order (kd, kh, kw, channel)."""
    reaches, in_x, in_slab = [], [], []
    for axis, outputs in zip(problem.axes, box[2:], strict=True):
        first = outputs.start * axis.stride - axis.before
        reach = (outputs.stop - outputs.start - 1) * axis.stride + axis.span
        start = min(max(first, 0), axis.size)
        stop = max(min(first + reach, axis.size), start)
        reaches.append(reach)
        in_x.append(slice(start, stop))
        in_slab.append(slice(start - first, stop - first) if stop > start else slice(0, 0))
    data = x[box[0], channels, *in_x]
    slab = np.zeros((len(data), *reaches, data.shape[1]))
    slab[:, *in_slab] = widen(data).transpose(0, 2, 3, 4, 1)

    item, *pitches, lane = slab.strides
    shape = (len(data), *box_shape(box[2:]), *problem.weight_shape[2:], data.shape[1])
    steps = zip(problem.stride + problem.dilation, pitches * 2, strict=True)
    windows = as_strided(slab, shape, (item, *(step * pitch for step, pitch in steps), lane))
    return windows.reshape(math.prod(shape[:4]), -1)
