"""Check a convolution's tensors against its tiling, before any engine runs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.problem import Conv3DProblem, device_shapes, storage_of
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import AnyArray
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described

MAX_ELEMENTS = 2**31 - 1
"""Per tensor, since indices are 32-bit."""


class Operands(NamedTuple):
    """Tensors that agree with `problem`."""

    x: AnyArray
    weight: AnyArray
    bias: AnyArray | None
    problem: Conv3DProblem

    def start(self) -> jax.Array:
        """The accumulator's float32 starting value."""
        if self.bias is None:
            return jnp.zeros(self.problem.weight_shape[0], jnp.float32)
        return jnp.asarray(self.bias).astype(jnp.float32)

    def for_the_cube(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """From the device's layouts: the input, the weight with seven axes, and the start."""
        weight = jnp.reshape(self.weight, device_shapes(self.problem)["weight"])
        return jnp.asarray(self.x), weight, self.start()


def checked_operands(
    api: str, x: AnyArray, weight: ArrayLike, bias: ArrayLike | None, t: Tiling, hf32: bool
) -> Operands:
    """For tensors in the device's layouts."""
    weight = as_array(weight, f"{api}: weight")
    if x.ndim != 6:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but NDC1HWC0 has six axes; convert it with "
            "convert_format, or call conv3d_ncdhw."
        )
    problem = problem_of(t, x.shape[0], x.dtype, bias is not None, hf32)
    shapes = device_shapes(problem)
    if x.shape != shapes["input"]:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but the tiling's input {problem.input_shape} is "
            f"{shapes['input']} in NDC1HWC0."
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
    """The checks that hold in any layout: sizes, the weight's type, and the bias."""
    require_indexable(api, problem)
    if weight.dtype != problem.dtype:
        raise AscendError(f"{api}: x is {problem.dtype} and weight is {weight.dtype}; cast one.")
    if bias is None:
        return Operands(x, weight, None, problem)
    bias, channels = as_array(bias, f"{api}: bias"), problem.weight_shape[0]
    if bias.shape != (channels,) or bias.dtype != problem.bias_dtype:
        raise AscendError(
            f"{api}: bias is {described(bias)}, but this {problem.dtype} convolution takes "
            f"{problem.bias_dtype}[{channels}]."
        )
    return Operands(x, weight, bias, problem)


def require_indexable(api: str, problem: Conv3DProblem) -> None:
    for name, shape in device_shapes(problem).items():
        if math.prod(shape) > MAX_ELEMENTS:
            raise AscendError(
                f"{api}: the {name} has {math.prod(shape)} elements, and the limit is "
                f"{MAX_ELEMENTS}; split the batch or the depth."
            )
