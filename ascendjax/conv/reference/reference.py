"""`Reference`: a convolution's sums, from the engine that suits where its tensors are."""

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.conv.api import conv3d_ncdhw
from ascendjax.conv.precision import saturated
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.flat_kernel import flat_sums, plan_flat
from ascendjax.conv.reference.points import sums_at
from ascendjax.conv.reference.untiled import untiled_sums
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import AnyArray, absolute, array_module
from ascendjax.core.bits import narrowed

_LARGE_SHAPES_KEPT = 8
_large_calls = itertools.count(1)


class Reference(NamedTuple):
    """A convolution's NCDHW tensors. JAX arrays may be traced; NumPy's stay on the host."""

    x: AnyArray
    weight: AnyArray
    bias: AnyArray | None
    problem: Conv3DProblem

    @property
    def terms(self) -> int:
        """In one output's sum: its products, and the bias."""
        return math.prod(self.problem.weight_shape[1:]) + 1

    @property
    def start(self) -> AnyArray:
        """The bias as float32, or zeros."""
        if self.bias is None:
            return array_module(self.x).zeros(len(self.weight), np.float32)
        return self.bias.astype(np.float32)

    def sums(self) -> AnyArray:
        """Every output before it is rounded."""
        x, weight, start, problem = self.x, self.weight, self.start, self.problem
        if array_module(x, weight, start) is not np:
            return untiled_sums(x, weight, start, problem)
        if plan := plan_flat(problem):
            return flat_sums(np.asarray(x), np.asarray(weight), np.asarray(start), plan)
        if next(_large_calls) % _LARGE_SHAPES_KEPT == 0:
            # Each large shape compiles a program that no later case is likely to use.
            jax.clear_caches()
        return np.asarray(untiled_sums(x, weight, start, problem))

    def sizes(self) -> AnyArray:
        """The same sums over the terms' absolute values, which scale any rounding error."""
        return Reference(
            absolute(self.x), absolute(self.weight), absolute(self.start), self.problem
        ).sums()

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`sums` and `sizes` in float64, for each row (item, channel, d, h, w) of `points`."""
        x, weight, start = map(np.asarray, (self.x, self.weight, self.start))
        return sums_at(points, x, weight, start, self.problem)

    def golden(self, tiling: Tiling | None = None, saturate: bool = False) -> AnyArray:
        """The rounded output. A tiling that obeys R1 to R7 sets the order of addition."""
        problem = self.problem
        if tiling and all(rule.holds for rule in structure_rules(tiling, problem.precision)):
            return conv3d_ncdhw(
                self.x,
                self.weight,
                self.bias,
                stride=problem.stride,
                padding=problem.padding,
                dilation=problem.dilation,
                tiling=tiling,
                saturate=saturate,
            )
        with np.errstate(over="ignore", invalid="ignore"):
            out = narrowed(self.sums(), problem.dtype)
        return saturated(out) if saturate else out
