"""Check a convolution's tensors against its tiling, before either executor runs."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.geometry import C0
from ascendjax.conv.problem import Conv3DProblem, device_shapes, problem_of
from ascendjax.conv.rules import complaints, structure_rules
from ascendjax.conv.tiling import TConv3DApiTiling, as_static
from ascendjax.core.errors import AscendError
from ascendjax.core.words import as_tensor
from ascendjax.layout.formats import DataFormat, stored_shapes

MAX_ELEMENTS = 2**31 - 1
"""Per tensor, since indices are 32-bit."""


class Operands(NamedTuple):
    """Tensors that agree with `problem`."""

    x: Any
    weight: Any
    bias: Any
    problem: Conv3DProblem

    def start(self) -> jax.Array:
        """The accumulator's float32 starting value."""
        co = self.problem.weight_shape[0]
        return jnp.zeros(co, jnp.float32) if self.bias is None else self.bias.astype(jnp.float32)

    def widened(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The input, the weight with seven axes, and the starting value."""
        return self.x, self.weight.reshape(device_shapes(self.problem)["weight"]), self.start()


def runnable(api: str, tiling: TConv3DApiTiling) -> TConv3DApiTiling:
    """The tiling in Python ints, unless it breaks one of R1 to R7."""
    tiling = as_static(api, tiling)
    if broken := complaints(tiling, structure_rules(tiling)):
        reasons = "; ".join(f"{rule}: {text}" for rule, text in broken)
        raise AscendError(f"{api}: the tiling breaks {reasons}.")
    return tiling


def checked_operands(api: str, x: Any, weight: Any, bias: Any, t: TConv3DApiTiling) -> Operands:
    x, weight = as_tensor(x, f"{api}: x"), as_tensor(weight, f"{api}: weight")
    if x.ndim != 6:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but NDC1HWC0 has six axes; convert it with "
            "convert_format, or call conv3d_ncdhw."
        )
    problem = problem_of(t, x.shape[0], x.dtype, bias is not None)
    shapes = device_shapes(problem)
    if x.shape != shapes["input"]:
        raise AscendError(
            f"{api}: x has shape {x.shape}, but the tiling's input {problem.input_shape} is "
            f"{shapes['input']} in NDC1HWC0."
        )
    fractals = stored_shapes(DataFormat.FRACTAL_Z_3D, problem.weight_shape, C0)
    if weight.shape not in fractals:
        raise AscendError(
            f"{api}: weight has shape {weight.shape}, but the tiling's weight "
            f"{problem.weight_shape} is {fractals[0]} or {fractals[1]} in FRACTAL_Z_3D."
        )
    return Operands(x, weight, checked_rest(api, weight, bias, problem), problem)


def require_indexable(api: str, problem: Conv3DProblem) -> None:
    for name, shape in device_shapes(problem).items():
        if math.prod(shape) > MAX_ELEMENTS:
            raise AscendError(
                f"{api}: the {name} has {math.prod(shape)} elements, and the limit is "
                f"{MAX_ELEMENTS}; split the batch or the depth."
            )


def checked_rest(api: str, weight: Any, bias: Any, problem: Conv3DProblem) -> Any:
    """The checks that hold in any layout. Returns the bias as a tensor."""
    require_indexable(api, problem)
    if weight.dtype != problem.dtype:
        raise AscendError(f"{api}: x is {problem.dtype} and weight is {weight.dtype}; cast one.")
    if bias is None:
        return None
    bias, channels = as_tensor(bias, f"{api}: bias"), problem.weight_shape[0]
    if bias.shape != (channels,) or bias.dtype != problem.bias_dtype:
        raise AscendError(
            f"{api}: bias is {bias.dtype}{list(bias.shape)}, but this {problem.dtype} convolution "
            f"takes {problem.bias_dtype}[{channels}]."
        )
    return bias


def saturated(out: jax.Array) -> jax.Array:
    """The device's saturating mode: infinities become the finite limits, and NaN becomes 0."""
    return jnp.nan_to_num(out)
