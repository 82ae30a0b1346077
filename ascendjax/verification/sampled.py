"""A float64 check of a convolution at sampled outputs, cheap enough for the largest layers."""

import dataclasses
import itertools
import math

import numpy as np

from ascendjax.conv.reference import Reference
from ascendjax.verification.bound import bounds_of
from ascendjax.verification.standards import DEFAULT_SLACK
from ascendjax.verification.verdict import judge


@dataclasses.dataclass(frozen=True)
class SampledError:
    samples: int
    failures: int
    finite_compared: int
    max_abs_error: float
    max_share_of_bound: float
    """The largest error as a share of its allowance: the output's rounding plus the sum's."""

    @property
    def passed(self) -> bool:
        return self.failures == 0


def sampled_error(
    actual: np.ndarray, reference: Reference, *, samples: int, seed: int, saturate: bool = False
) -> SampledError:
    """Judge the corners of an NCDHW result by the bound, and random outputs besides."""
    points = _sample_points(actual.shape, samples, seed)
    bounds = bounds_of(reference.at(points), reference, DEFAULT_SLACK, saturate, actual.dtype)
    figures = judge(actual[tuple(points.T)], bounds).figures
    names = ("wrong", "finite_compared", "max_abs_error", "max_share_of_bound")
    return SampledError(len(points), *(figures[name].item() for name in names))


def _sample_points(shape: tuple[int, ...], samples: int, seed: int) -> np.ndarray:
    corners = np.array(list(itertools.product(*({0, size - 1} for size in shape))))
    count = math.prod(shape)
    drawn = np.random.default_rng(seed).choice(count, min(samples, count), replace=False)
    return np.unique(np.vstack([corners, np.transpose(np.unravel_index(drawn, shape))]), axis=0)
