"""A convolution as one of XLA's own, which adds up K in an order of its own.

On a GPU or TPU that is the quickest way, and runs on the matrix units. On a CPU it is slow.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import GroupedWeight

_EXACT_AT_FULL_RATE = {"cuda": ("float16", "bfloat16"), "tpu": ("bfloat16",)}
"""The types that lose no digit at a platform's default precision, which is TF32 or bfloat16."""


def precision_for(dtype: np.dtype, platform: str) -> lax.Precision:
    """Return the quickest precision at which a platform keeps every digit of a type's values."""
    if dtype.name in _EXACT_AT_FULL_RATE.get(platform, ()):
        return lax.Precision.DEFAULT
    return lax.Precision.HIGHEST


def sums(
    x: Array,
    weight: Array,
    problem: Conv3DProblem,
    precision: lax.Precision,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Convolve NCDHW tensors, adding in `dtype`. Their shapes say how many groups there are."""
    return lax.conv_general_dilated(
        x,
        weight,
        window_strides=problem.stride,
        padding=[(axis.before, axis.after) for axis in problem.axes],
        rhs_dilation=problem.dilation,
        feature_group_count=x.shape[1] // weight.shape[1],
        precision=precision,
        preferred_element_type=dtype,
    )


def forward_sums(
    x: Array, weight: Array, start: Array, problem: Conv3DProblem, mode: CubeMode, platform: str
) -> Array:
    """Return the forward pass's unrounded sums in NCDHW, with each channel's `start` added."""
    channels = len(weight)
    if problem.groups > 1:
        x, weight = _merge_groups(x, weight, problem.groups, mode.c0)
    precision = precision_for(mode.operand_dtype, platform)
    out = sums(x, weight, problem, precision, mode.accumulator_dtype)
    return out[:, :channels] + start.reshape(1, -1, 1, 1, 1)


def _merge_groups(x: Array, weight: Array, groups: int, c0: int) -> tuple[Array, Array]:
    """Merge small groups as the cube does, which suits other matrix units too.

    Zeros fill up the last merged group, so the result may get more channels than the layer has.
    """
    grouped = GroupedWeight(weight.shape, groups, c0)
    merging = grouped.merging
    dense = grouped.spread(weight[None]).reshape(merging.outputs, merging.inputs, merging.count, -1)
    weight = jnp.moveaxis(dense, 2, 0).reshape(-1, merging.inputs, *weight.shape[2:])
    missing = merging.count * merging.inputs - x.shape[1]
    x = jnp.pad(x, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])
    return x, weight
