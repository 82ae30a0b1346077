"""The convolution's derivative rule: float32 throughout, and blind to the tiling."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float32

from ascendjax.conv.executor import tiled_conv
from ascendjax.conv.geometry import C0
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.args import Shape
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat


def wide_conv(
    x: Float32[Array, "n ci d h w"],
    weight: Float32[Array, "co ci kd kh kw"],
    problem: Conv3DProblem,
) -> Float32[Array, "n co do ho wo"]:
    """The unrounded convolution, linear in each argument."""
    return lax.conv_general_dilated(
        x,
        weight,
        problem.stride,
        [(axis.before, axis.after) for axis in problem.axes],
        rhs_dilation=problem.dilation,
        precision=lax.Precision.HIGHEST,
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def differentiable_conv(
    x: Array, weight: Array, bias: Array, tiling: TConv3DApiTiling, problem: Conv3DProblem
) -> Array:
    """`tiled_conv`, with its one rounding treated as the identity."""
    return tiled_conv(x, weight, bias, tiling)


@differentiable_conv.defjvp
def _tangent(
    tiling: TConv3DApiTiling,
    problem: Conv3DProblem,
    primals: tuple[Array, Array, Array],
    tangents: tuple[Array, Array, Array],
) -> tuple[Array, Array]:
    # Plain moves: the bitcasts of `convert_format` have no transpose.
    def move(array: Array, src: DataFormat, dst: DataFormat, shape: Shape) -> Array:
        return Conversion(LAYOUTS[src], LAYOUTS[dst], (), shape, C0)(array)

    def logical(x: Array, weight: Array, bias: Array) -> tuple[Array, Array, Array]:
        x = move(x, DataFormat.NDC1HWC0, DataFormat.NCDHW, problem.input_shape)
        weight = move(weight, DataFormat.FRACTAL_Z_3D, DataFormat.NCDHW, problem.weight_shape)
        return x.astype(jnp.float32), weight.astype(jnp.float32), bias

    out = differentiable_conv(*primals, tiling, problem)
    (x, weight, _), (dx, dweight, dbias) = logical(*primals), logical(*tangents)
    change = wide_conv(dx, weight, problem) + wide_conv(x, dweight, problem)
    change = (change + dbias.reshape(1, -1, 1, 1, 1)).astype(out.dtype)
    return out, move(change, DataFormat.NCDHW, DataFormat.NDC1HWC0, problem.output_shape)
