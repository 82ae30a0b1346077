"""Single outputs of a convolution in float64, cheap enough for the largest layers."""

import math
from typing import cast

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.patches import Widening

_CHUNK_VALUES = 2**21


def sums_at(
    points: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    problem: Conv3DProblem,
    widen: Widening,
) -> np.ndarray:
    step = max(_CHUNK_VALUES // math.prod(problem.weight_shape[1:]), 1)
    with np.errstate(invalid="ignore"):
        sums = np.zeros(len(points))
        for chunk in (slice(at, at + step) for at in range(0, len(points), step)):
            taps = widen(np.moveaxis(weight[points[chunk, 1]], 1, -1))
            products = widen(_patches(points[chunk], x, problem)) * taps
            sums[chunk] += products.reshape(len(taps), -1).sum(axis=1)
    return sums


def _patches(points: np.ndarray, x: np.ndarray, problem: Conv3DProblem) -> np.ndarray:
    """(points, KD, KH, KW, Cin / groups), with zeros for the padding."""
    item, channel, *outputs = points.T[:, :, None, None, None]
    taps = np.indices(problem.weight_shape[2:], sparse=True)
    index, is_data = [], np.ones((), bool)
    for axis, output, tap in zip(problem.axes, outputs, taps, strict=True):
        position = axis.source(output, cast(int, tap))
        is_data = is_data & np.asarray(axis.holds(position))
        index.append(np.clip(position, 0, axis.size - 1))
    by_group = x.reshape(len(x), problem.groups, -1, *x.shape[2:])
    group = channel // (problem.weight_shape[0] // problem.groups)
    return np.where(is_data[..., None], by_group[item, group, :, *index], np.zeros((), x.dtype))
