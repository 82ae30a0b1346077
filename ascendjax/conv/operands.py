"""Checking a forward convolution's tensors against its problem, before any engine runs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.problem import Conv3DProblem, device_shapes, storage_of
from ascendjax.conv.tiling.struct import Tiling, problem_of
from ascendjax.core.arith import AnyArray
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.cube.mode import MODES

MAX_ELEMENTS = 2**31 - 1
"""The most elements that one tensor may have, since indices are 32-bit."""


class Operands(NamedTuple):
    """The tensors of a forward convolution, which are known to agree with `problem`."""

    x: AnyArray
    weight: AnyArray
    bias: AnyArray | None
    problem: Conv3DProblem

    def start(self) -> jax.Array:
        """Give the value from which each channel's sum starts: the bias, or else zero."""
        dtype = MODES[self.problem.dtype].accumulator_dtype
        if self.bias is None:
            return jnp.zeros(self.problem.weight_shape[0], dtype)
        return jnp.asarray(self.bias).astype(dtype)

    def for_the_cube(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Give the input, the weight with all seven axes of FRACTAL_Z_3D, and the start."""
        weight = jnp.reshape(self.weight, device_shapes(self.problem)["weight"])
        return jnp.asarray(self.x), weight, self.start()


def checked_operands(
    api: str, x: AnyArray, weight: ArrayLike, bias: ArrayLike | None, tiling: Tiling, hf32: bool
) -> Operands:
    """Check tensors in the device's layouts against the convolution that a tiling describes."""
    weight = as_array(weight, f"{api}: weight")
    if x.ndim != 6:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but NDC1HWC0 has six axes; convert it with "
            "convert_format, or call conv3d_ncdhw."
        )
    problem = problem_of(tiling, x.shape[0], x.dtype, bias is not None, hf32)
    input_shape = storage_of(problem, "input").shape
    if x.shape != input_shape:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but the tiling's input {problem.input_shape} is "
            f"{input_shape} in NDC1HWC0."
        )
    fractals = storage_of(problem, "weight").shapes
    if weight.shape not in fractals:
        raise AscendError(
            f"{api}: weight has shape {weight.shape}, but the tiling's weight "
            f"{problem.weight_shape} is {fractals[0]} or {fractals[1]} in FRACTAL_Z_3D."
        )
    return operands_of(api, x, weight, bias, problem)


def operands_of(
    api: str, x: AnyArray, weight: AnyArray, bias: ArrayLike | None, problem: Conv3DProblem
) -> Operands:
    """Make the checks that hold in any layout: the sizes, the weight's type, and the bias."""
    require_indexable(api, problem)
    require_same_type(api, weight, problem)
    if bias is None:
        return Operands(x, weight, bias=None, problem=problem)
    bias = as_array(bias, f"{api}: bias")
    channels = problem.weight_shape[0]
    given = described(bias)
    # Frameworks give a bfloat16 layer a bfloat16 bias. The cube's float32 holds it exactly.
    if bias.dtype == problem.dtype and is_float(bias.dtype):
        bias = bias.astype(problem.bias_dtype, copy=False)
    if bias.shape != (channels,) or bias.dtype != problem.bias_dtype:
        raise AscendError(
            f"{api}: bias is {given}, but this {problem.dtype} convolution takes "
            f"{problem.bias_dtype}[{channels}]."
        )
    return Operands(x, weight, bias, problem)


def require_same_type(api: str, weight: AnyArray, problem: Conv3DProblem) -> None:
    """Refuse a weight of another type than the input, from which the problem took its own."""
    if weight.dtype != problem.dtype:
        raise AscendError(f"{api}: x is {problem.dtype} and weight is {weight.dtype}; cast one.")


def require_indexable(api: str, problem: Conv3DProblem) -> None:
    """Refuse a convolution with a tensor that is too large for 32-bit indices."""
    for name, shape in device_shapes(problem).items():
        if math.prod(shape) > MAX_ELEMENTS:
            raise AscendError(
                f"{api}: the {name} has {math.prod(shape)} elements, and the limit is "
                f"{MAX_ELEMENTS}; split the batch or the depth."
            )
