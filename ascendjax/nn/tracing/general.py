"""From `lax.conv_general_dilated`, in any of its forms, to a convolution of volumes in NCDHW."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape
from ascendjax.core.dtypes import is_float
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import MAX_GROUPS
from ascendjax.nn.tracing.atoms import array_type


def reason_to_leave(equation: JaxprEqn) -> str:
    """Empty if the chip has an operator for it."""
    x, weight, out = (array_type(variable) for variable in (*equation.invars, *equation.outvars))
    if not all(is_float(each.dtype) for each in (x, weight, out)):
        return f"it is of {x.dtype}, and only floats are modelled."
    if not 1 <= x.ndim - 2 <= 3:
        return f"it is {x.ndim - 2}-D, and only 1-D to 3-D are modelled."
    if equation.params["batch_group_count"] > 1:
        return (
            "it has batch groups, as a grouped layer's weight gradient does; differentiate outside."
        )
    if equation.params["feature_group_count"] > MAX_GROUPS:
        return f"it has over {MAX_GROUPS} groups."
    general = GeneralConv.of(equation)
    if not (x.size and weight.size and out.size) or min(general.cropped_volume) < 1:
        return "it is empty, or reads only padding."
    return ""


def flops_of(equation: JaxprEqn) -> float:
    """Without the products with the zeros of an input dilation."""
    weight, numbers = array_type(equation.invars[1]), equation.params["dimension_numbers"]
    per_output = weight.size / max(weight.shape[numbers.rhs_spec[0]], 1)
    return (
        2
        * array_type(equation.outvars[0]).size
        * per_output
        / math.prod(equation.params["lhs_dilation"])
    )


@dataclasses.dataclass(frozen=True)
class GeneralConv:
    """Every size is that of a volume. One with fewer axes has 1 for the first."""

    numbers: lax.ConvDimensionNumbers
    input_shape: Shape
    weight_shape: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    """It may be negative."""
    input_dilation: Shape
    dilation: Shape
    groups: int

    @classmethod
    def of(cls, equation: JaxprEqn) -> "GeneralConv":
        given, numbers = equation.params, equation.params["dimension_numbers"]
        ones = (1,) * (5 - len(numbers.lhs_spec))

        def volume(shape: Shape, order: Shape) -> Shape:
            first, second, *rest = (shape[axis] for axis in order)
            return first, second, *ones, *rest

        return cls(
            numbers,
            volume(array_type(equation.invars[0]).shape, numbers.lhs_spec),
            volume(array_type(equation.invars[1]).shape, numbers.rhs_spec),
            ones + tuple(given["window_strides"]),
            ((0, 0),) * len(ones) + tuple((int(low), int(high)) for low, high in given["padding"]),
            ones + tuple(given["lhs_dilation"]),
            ones + tuple(given["rhs_dilation"]),
            given["feature_group_count"],
        )

    @property
    def is_transposed(self) -> bool:
        return max(self.input_dilation) > 1

    @property
    def cuts(self) -> list[tuple[int, int]]:
        """The negative part of the padding."""
        return [(min(low, 0), min(high, 0)) for low, high in self.padding]

    @property
    def cropped_volume(self) -> Shape:
        """With the input dilation's zeros."""
        axes = zip(self.input_shape[2:], self.input_dilation, self.cuts, strict=True)
        return tuple((size - 1) * step + 1 + sum(cut) for size, step, cut in axes)

    def problem(self, precision: CubeMode, has_bias: bool) -> Conv3DProblem:
        return Conv3DProblem(
            self.input_shape[:2] + self.cropped_volume,
            self.weight_shape,
            self.stride,
            [max(side, 0) for pair in self.padding for side in pair],
            self.dilation,
            precision.dtype,
            has_bias,
            groups=self.groups,
            hf32=precision.is_hf32,
        )

    def as_volumes(self, x: Array, weight: Array) -> tuple[Array, Array]:
        x = x.transpose(self.numbers.lhs_spec).reshape(self.input_shape)
        return x, weight.transpose(self.numbers.rhs_spec).reshape(self.weight_shape)

    def from_volume(self, out: Array) -> Array:
        out = out.reshape(out.shape[:2] + out.shape[7 - len(self.numbers.out_spec) :])
        return jnp.transpose(out, np.argsort(self.numbers.out_spec).tolist())
