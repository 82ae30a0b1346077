"""A convolution's unrounded float32 sums, in an order that no tiling heuristic affects."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Float32

from ascendjax.conv import geometry
from ascendjax.conv.default_tiling import plain_tiling
from ascendjax.conv.executor import tiled_conv
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.layout.convert import convert_format


@jax.jit
def reference_sums(
    x: Float[Array, "n ci d h w"],
    weight: Float[Array, "co ci kd kh kw"],
    bias: Float32[Array, " co"],
    problem: Conv3DProblem,
) -> Float32[Array, "n co do ho wo"]:
    """For 16-bit NCDHW tensors, with all of K as one block."""
    t = plain_tiling(problem)
    sums = tiled_conv(
        convert_format(x, "NCDHW", "NDC1HWC0"),
        convert_format(weight, "NCDHW", "FRACTAL_Z_3D"),
        jnp.asarray(bias),
        dataclasses.replace(t, kAL1=geometry.k_total(t)),
        rounded=False,
    )
    return convert_format(sums, "NDC1HWC0", "NCDHW", shape=problem.output_shape, c0=geometry.C0)
