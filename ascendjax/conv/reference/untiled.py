"""A convolution's unrounded float32 sums, in an order that no tiling heuristic affects."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Float32

from ascendjax.conv.forward.executor import tiled_conv
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.heuristic import plain_tiling
from ascendjax.layout.convert import convert_format


@jax.jit
def untiled_sums(
    x: Float[Array, "n ci d h w"],
    weight: Float[Array, "co ci kd kh kw"],
    bias: Float32[Array, " co"],
    problem: Conv3DProblem,
) -> Float32[Array, "n co do ho wo"]:
    """For NCDHW tensors, with all of K as one block."""
    t, p = plain_tiling(problem), problem.precision

    def move(tensor: Array, src: str, dst: str, shape: tuple[int, ...]) -> Array:
        return jnp.asarray(convert_format(tensor, src, dst, shape=shape, c0=p.c0))

    sums = tiled_conv(
        move(p.round_operand(x), "NCDHW", "NDC1HWC0", problem.input_shape),
        move(p.round_operand(weight), "NCDHW", "FRACTAL_Z_3D", problem.weight_shape),
        bias,
        dataclasses.replace(t, kAL1=geometry.k_total(t, p)),
        p,
        rounded=False,
    )
    return move(sums, "NDC1HWC0", "NCDHW", problem.output_shape)
