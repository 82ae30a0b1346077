"""Single outputs of a convolution in float64, cheap enough for the largest layers."""

import functools
import math
from typing import cast

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.patches import Widening
from ascendjax.layout.view import TensorView

_CHUNK_VALUES = 2**21


class PointSums:
    """Call it for the sums at each row (item, channel, d, h, w) of `points`."""

    def __init__(
        self, points: np.ndarray, x: TensorView, weight: TensorView, problem: Conv3DProblem
    ) -> None:
        step = max(_CHUNK_VALUES // math.prod(problem.weight_shape[1:]), 1)
        self._starts = range(0, len(points), step)
        # Gathering is the slow part. With one chunk, every call shares it.
        self._operands = functools.lru_cache(maxsize=1)(
            lambda start: _operands(points[start : start + step], x, weight, problem)
        )

    def __call__(self, widen: Widening) -> np.ndarray:
        chunks = (map(widen, self._operands(start)) for start in self._starts)
        with np.errstate(invalid="ignore"):
            return np.concatenate([np.vecdot(patches, weights) for patches, weights in chunks])


def _operands(
    points: np.ndarray, x: TensorView, weight: TensorView, problem: Conv3DProblem
) -> tuple[np.ndarray, np.ndarray]:
    """Both as (point, K), with zeros for the padding."""
    item, channel, *outputs = points.T[:, :, None, None, None, None]
    within, *taps = np.indices(problem.weight_shape[1:], sparse=True)
    index, is_data = [], np.ones((), bool)
    for axis, output, tap in zip(problem.axes, outputs, taps, strict=True):
        position = axis.source(output, cast(int, tap))
        is_data = is_data & np.asarray(axis.holds(position))
        index.append(np.mod(position, axis.size))
    group = channel // (problem.weight_shape[0] // problem.groups)
    inputs = x.at([item, group * problem.weight_shape[1] + within, *index])
    patches = np.where(is_data, inputs, np.zeros((), x.dtype))
    weights = weight.at([channel, within, *taps])
    return patches.reshape(len(points), -1), weights.reshape(len(points), -1)
