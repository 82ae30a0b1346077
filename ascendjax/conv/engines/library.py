"""A convolution and its gradients on a GPU or TPU: each as one of XLA's own, on the matrix units.

Many small steps would leave such a device idle, so it adds up K in an order of its own.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import varying_zeros
from ascendjax.layout.groups import GroupedWeight

_EXACT_AT_FULL_RATE = {"cuda": ("float16", "bfloat16"), "tpu": ("bfloat16",)}
"""The types that lose no digit at the default precision, which is TF32 or bfloat16."""


def _precision(dtype: np.dtype, platform: str) -> lax.Precision:
    is_exact = dtype.name in _EXACT_AT_FULL_RATE.get(platform, ())
    return lax.Precision.DEFAULT if is_exact else lax.Precision.HIGHEST


def _sums(x: Array, weight: Array, problem: Conv3DProblem, precision: lax.Precision) -> Array:
    return lax.conv_general_dilated(
        x,
        weight,
        problem.stride,
        [(axis.before, axis.after) for axis in problem.axes],
        rhs_dilation=problem.dilation,
        feature_group_count=x.shape[1] // weight.shape[1],
        precision=precision,
        preferred_element_type=jnp.float32,
    )


def forward_sums(
    x: Array, weight: Array, bias: Array, problem: Conv3DProblem, platform: str
) -> Array:
    """In float32, for NCDHW tensors. Groups are merged as on the cube, which suits these too."""
    channels = len(weight)
    if problem.groups > 1:
        grouped = GroupedWeight(weight.shape, problem.groups, problem.precision.c0)
        _, count, inputs, outputs = grouped.merging
        merged = grouped.spread(weight[None]).reshape(outputs, inputs, count, -1)
        weight = jnp.moveaxis(merged, 2, 0).reshape(-1, inputs, *weight.shape[2:])
        x = jnp.pad(x, [(0, 0), (0, count * inputs - x.shape[1]), *[(0, 0)] * 3])
    sums = _sums(x, weight, problem, _precision(x.dtype, platform))
    return sums[:, :channels] + bias.reshape(1, -1, 1, 1, 1)


def third_tensor(
    left: Array, right: Array, problem: Conv3DProblem, wanted: str, platform: str
) -> Array:
    """Float32 sums for the "output", "input" or "weight", from the other two."""
    precision = _precision(left.dtype, platform)
    left, right = left.astype(jnp.float32), right.astype(jnp.float32)
    if wanted == "output":
        return _sums(left, right, problem, precision)
    like = varying_zeros((left, right), getattr(problem, f"{wanted}_shape"), np.float32)
    if wanted == "input":
        return jax.linear_transpose(lambda x: _sums(x, right, problem, precision), like)(left)[0]
    return jax.linear_transpose(lambda w: _sums(left, w, problem, precision), like)(right)[0]
