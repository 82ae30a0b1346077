"""A float64 check of a convolution at sampled outputs, cheap enough for the largest layers."""

import dataclasses
import itertools
import math

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.verify.bound import error_figures, is_rounding_of, summation_slack

_CHUNK_VALUES = 2**21


@dataclasses.dataclass(frozen=True)
class SampledError:
    samples: int
    failures: int
    max_abs_error: float
    max_share_of_bound: float
    """The largest error as a share of its allowance: the output's rounding plus the sum's."""

    @property
    def passed(self) -> bool:
        return self.failures == 0


def sampled_error(
    actual: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    problem: Conv3DProblem,
    *,
    samples: int,
    seed: int,
    saturate: bool = False,
) -> SampledError:
    """Judge the corners of an NCDHW result, and random outputs besides.

    An output passes if it is the rounding of some value within the summation bound of the exact
    one. NaN must meet NaN.
    """
    points = _sample_points(problem.output_shape, samples, seed)
    terms = math.prod(problem.weight_shape[1:]) + 1
    chunks = np.array_split(points, min(len(points), -(-len(points) * terms // _CHUNK_VALUES)))
    with np.errstate(invalid="ignore"):
        sums = [_exact_sums(chunk, x, weight, bias, problem) for chunk in chunks]
    exact, magnitude = np.concatenate(sums, axis=1)
    got, slack = actual[tuple(points.T)], summation_slack(magnitude, terms)
    failures = int((~is_rounding_of(got, exact, slack, saturate)).sum())
    return SampledError(len(points), failures, *map(float, error_figures(got, exact, slack)))


def _sample_points(shape: tuple[int, ...], samples: int, seed: int) -> np.ndarray:
    corners = np.array(list(itertools.product(*({0, size - 1} for size in shape))))
    count = math.prod(shape)
    drawn = np.random.default_rng(seed).choice(count, min(samples, count), replace=False)
    return np.unique(np.vstack([corners, np.transpose(np.unravel_index(drawn, shape))]), axis=0)


def _exact_sums(
    points: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    problem: Conv3DProblem,
) -> np.ndarray:
    """Each point's sum of products, and the sum of their sizes."""
    item, channel, *position = points.T
    index, is_inside = [], np.ones((len(points), 1, 1, 1), bool)
    for dim, (axis, out) in enumerate(zip(problem.axes, position, strict=True), start=1):
        at = out[:, None] * axis.stride - axis.before + np.arange(axis.kernel) * axis.dilation
        at = np.expand_dims(at, [other for other in (1, 2, 3) if other != dim])
        is_inside = is_inside & (at >= 0) & (at < axis.size)
        index.append(at.clip(0, axis.size - 1))
    patches = x[item[:, None, None, None], :, index[0], index[1], index[2]].astype(np.float64)
    taps = np.moveaxis(weight[channel], 1, -1).astype(np.float64)
    products = (np.where(is_inside[..., None], patches, 0) * taps).reshape(len(points), -1)
    start = 0.0 if bias is None else bias[channel].astype(np.float64)
    return np.stack([start + products.sum(axis=1), np.abs(start) + np.abs(products).sum(axis=1)])
