"""Restating a layer whose padded input would be far larger than all that is read from it.

The CPU's engines pad the input. With a padding and a dilation of 255, that makes 514x514x514
positions of 4x4x4. To *unroll* an axis is to list just the positions that are read: for each
output, one for each tap. Along that list the layer has no padding or dilation, and the same sums.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from ascendjax.conv.axis import Axis, over_arrays
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import arange32

_FIRST_SPATIAL_DIMENSION = 2


def is_worth_unrolling(problem: Conv3DProblem) -> bool:
    """Say whether any axis of a layer is mostly padding that is never read."""
    return any(map(_is_mostly_unread, problem.axes))


def unrolled_problem(problem: Conv3DProblem) -> Conv3DProblem:
    """Return the layer that gives the same output from the input that `unrolled_input` makes."""
    axes = []
    for axis in problem.axes:
        if _is_mostly_unread(axis):
            size = axis.out * axis.kernel
            axes.append(Axis(size, axis.kernel, stride=axis.kernel, dilation=1, before=0, after=0))
        else:
            axes.append(axis)
    return dataclasses.replace(
        problem,
        input_shape=(*problem.input_shape[:2], *(axis.size for axis in axes)),
        stride=tuple(axis.stride for axis in axes),
        padding=tuple(side for axis in axes for side in (axis.before, axis.after)),
        dilation=tuple(axis.dilation for axis in axes),
    )


def unrolled_input(x: Array, problem: Conv3DProblem) -> Array:
    """Unroll an input in NCDHW along those axes. This is linear, so JAX can transpose it."""
    for dimension, axis in enumerate(problem.axes, _FIRST_SPATIAL_DIMENSION):
        if not _is_mostly_unread(axis):
            continue
        outputs = arange32(axis.out)[:, None]
        taps = arange32(axis.kernel)[None]
        positions = over_arrays(axis).source(outputs, taps).ravel()
        # A negative position would count from the end. One past the end gives the padding's zero.
        positions = jnp.where(positions < 0, axis.size, positions)
        x = jnp.take(x, positions, axis=dimension, mode="fill", fill_value=0)
    return x


def _is_mostly_unread(axis: Axis[int]) -> bool:
    return axis.padded > 2 * max(axis.size, axis.out * axis.kernel)
