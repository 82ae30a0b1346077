"""From `lax.conv_general_dilated`, in any of its forms, to a convolution of volumes in NCDHW."""

import dataclasses
import math
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Var

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape
from ascendjax.core.dtypes import is_float
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import MAX_GROUPS


def array_type(atom: Var | Literal) -> ShapedArray:
    """Return the shape and dtype of a traced value that is known to be an array."""
    return cast("ShapedArray", atom.aval)


def reason_to_leave(equation: JaxprEqn) -> str:
    """Say why the chip has no operator for a convolution. The text is empty if it has one."""
    x, weight = map(array_type, equation.invars)
    out = array_type(equation.outvars[0])
    if not all(is_float(tensor.dtype) for tensor in (x, weight, out)):
        return f"it is of {x.dtype}, and only floats are modelled."
    spatial_axes = x.ndim - 2
    if not 1 <= spatial_axes <= 3:
        return f"it is {spatial_axes}-D, and only 1-D to 3-D are modelled."
    if equation.params["batch_group_count"] > 1:
        return (
            "it has batch groups, as a grouped layer's weight gradient does; differentiate outside."
        )
    if equation.params["feature_group_count"] > MAX_GROUPS:
        return f"it has over {MAX_GROUPS} groups."
    is_empty = any(tensor.size == 0 for tensor in (x, weight, out))
    if is_empty or min(GeneralConv.from_equation(equation).cropped_volume) < 1:
        return "it is empty, or reads only padding."
    return ""


def count_flops(equation: JaxprEqn) -> float:
    """Count a convolution's work, without the products with the zeros of an input dilation."""
    weight = array_type(equation.invars[1])
    output_channels = weight.shape[equation.params["dimension_numbers"].rhs_spec[0]]
    products_per_output = weight.size / max(output_channels, 1)
    outputs = array_type(equation.outvars[0]).size
    return 2 * outputs * products_per_output / math.prod(equation.params["lhs_dilation"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneralConv:
    """A `lax` convolution, seen as one of volumes. A 1-D or 2-D one gets first axes of size 1."""

    numbers: lax.ConvDimensionNumbers
    """The order in which the traced tensors have their axes."""
    input_shape: Shape
    weight_shape: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    """A (before, after) for each axis. A negative size crops the input."""
    input_dilation: Shape
    """The distance between input values, with zeros between. Transposed layers have one."""
    dilation: Shape
    groups: int

    @classmethod
    def from_equation(cls, equation: JaxprEqn) -> "GeneralConv":
        """Read the equation of a convolution with one to three spatial axes."""
        params = equation.params
        numbers = params["dimension_numbers"]
        added_axes = 5 - len(numbers.lhs_spec)
        ones = (1,) * added_axes

        def as_volume(atom: Var | Literal, order: Shape) -> Shape:
            shape = tuple(array_type(atom).shape[axis] for axis in order)
            return shape[:2] + ones + shape[2:]

        padding = tuple((int(before), int(after)) for before, after in params["padding"])
        return cls(
            numbers=numbers,
            input_shape=as_volume(equation.invars[0], numbers.lhs_spec),
            weight_shape=as_volume(equation.invars[1], numbers.rhs_spec),
            stride=ones + tuple(params["window_strides"]),
            padding=((0, 0),) * added_axes + padding,
            input_dilation=ones + tuple(params["lhs_dilation"]),
            dilation=ones + tuple(params["rhs_dilation"]),
            groups=params["feature_group_count"],
        )

    @property
    def is_transposed(self) -> bool:
        """Whether the input is dilated."""
        return max(self.input_dilation) > 1

    @property
    def cuts(self) -> list[tuple[int, int]]:
        """The negative part of the padding."""
        return [(min(before, 0), min(after, 0)) for before, after in self.padding]

    @property
    def cropped_volume(self) -> Shape:
        """The input's (D, H, W), with the zeros of its dilation and without its `cuts`."""
        axes = zip(self.input_shape[2:], self.input_dilation, self.cuts, strict=True)
        return tuple((size - 1) * step + 1 + sum(cut) for size, step, cut in axes)

    def problem(self, mode: CubeMode, has_bias: bool) -> Conv3DProblem:
        """Describe the convolution of the dilated and cropped input."""
        return Conv3DProblem(
            input_shape=self.input_shape[:2] + self.cropped_volume,
            weight_shape=self.weight_shape,
            stride=self.stride,
            padding=[(max(before, 0), max(after, 0)) for before, after in self.padding],
            dilation=self.dilation,
            dtype=mode.operand_dtype,
            bias=has_bias,
            groups=self.groups,
            hf32=mode.is_hf32,
        )

    def as_volumes(self, x: Array, weight: Array) -> tuple[Array, Array]:
        """Rearrange the traced operands into NCDHW."""
        x = x.transpose(self.numbers.lhs_spec).reshape(self.input_shape)
        weight = weight.transpose(self.numbers.rhs_spec).reshape(self.weight_shape)
        return x, weight

    def from_volume(self, out: Array) -> Array:
        """Rearrange a result in NCDHW as the trace expects it."""
        order = self.numbers.out_spec
        spatial_axes = len(order) - 2
        out = out.reshape(out.shape[:2] + out.shape[-spatial_axes:])
        return jnp.transpose(out, np.argsort(order).tolist())
