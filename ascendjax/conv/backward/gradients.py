"""Both gradients, as the transposes of what the derivative rule computes.

The operands are rounded as the cube rounds them, and the float32 sums are not.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ascendjax.conv.backward.specials import change_of_products
from ascendjax.conv.precision import Precision
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import varying_zeros
from ascendjax.core.bits import narrowed, straight_through


def as_multiplied(operand: Array, precision: Precision) -> Array:
    """The values that the cube multiplies, in float32."""
    return straight_through(lambda a: precision.round_operand(a).astype(jnp.float32), operand)


def rounded_to(sums: Array, dtype: np.dtype) -> Array:
    """With the derivative of the identity."""
    return straight_through(lambda values: narrowed(values, dtype), sums)


def input_gradient(grad_output: Array, weight: Array, problem: Conv3DProblem) -> Array:
    return _gradient("input", grad_output, "weight", weight, problem)


def weight_gradient(x: Array, grad_output: Array, problem: Conv3DProblem) -> Array:
    return _gradient("weight", grad_output, "input", x, problem)


def _gradient(
    wanted: str, grad_output: Array, other: str, operand: Array, problem: Conv3DProblem
) -> Array:
    zeros = varying_zeros((grad_output, operand), getattr(problem, f"{wanted}_shape"), np.float32)
    values = {wanted: zeros, other: as_multiplied(operand, problem.precision)}
    _, pull_back = jax.vjp(
        lambda change: change_of_products(values, {wanted: change}, problem), zeros
    )
    # A transposed convolution's output padding can leave room for more than it was given.
    missing = np.subtract(problem.output_shape, grad_output.shape)
    grad_output = as_multiplied(grad_output, problem.precision)
    # Under `shard_map`, it must vary over the same devices as the sums.
    grad_output += varying_zeros((operand,), (), np.float32)
    return pull_back(jnp.pad(grad_output, [(0, size) for size in missing.tolist()]))[0]
