"""Both gradients, from operands that are rounded as the cube rounds them."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ascendjax.conv.backward.products import Products
from ascendjax.conv.precision import Precision
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.bits import narrowed, straight_through


def as_multiplied(operand: Array, precision: Precision) -> Array:
    """The values that the cube multiplies. If any had to be rounded, they come as float32."""
    if operand.dtype == precision.dtype and not precision.is_hf32:
        return operand
    return straight_through(lambda a: precision.round_operand(a).astype(jnp.float32), operand)


def rounded_to(sums: Array, dtype: np.dtype) -> Array:
    """With the derivative of the identity."""
    return straight_through(lambda values: narrowed(values, dtype), sums)


def input_gradient(grad_output: Array, weight: Array, problem: Conv3DProblem) -> Array:
    """Of the type of `grad_output`."""
    # A transposed convolution's output padding can leave room for more than it was given.
    missing = np.subtract(problem.output_shape, grad_output.shape).tolist()
    grad_output = jnp.pad(grad_output, [(0, size) for size in missing])
    products = Products(problem, "input", grad_output.dtype, grad_output.dtype)
    return products(*(as_multiplied(each, problem.precision) for each in (grad_output, weight)))


def weight_gradient(x: Array, grad_output: Array, problem: Conv3DProblem) -> Array:
    """As float32."""
    products = Products(problem, "weight")
    return products(*(as_multiplied(each, problem.precision) for each in (x, grad_output)))
