"""Convolutions and matrix products in any of `lax`'s forms, restated as the chip runs them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ascendjax.conv.problem import Conv3DProblem, product_problem
from ascendjax.core.args import Shape
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import MAX_GROUPS


def reason_to_leave(x_shape: Shape, weight_shape: Shape, params: Mapping[str, Any]) -> str:
    """Say why the chip has no operator for a convolution. The text is empty if it has one.

    `params` are those of `lax.conv_general_dilated`.
    """
    spatial_axes = len(x_shape) - 2
    if not 1 <= spatial_axes <= 3:
        return f"it is {spatial_axes}-D, and only 1-D to 3-D are modelled."
    if params.get("batch_group_count", 1) > 1:
        return "it has batch groups."
    if params["feature_group_count"] > MAX_GROUPS:
        return f"it has over {MAX_GROUPS} groups."
    general = GeneralConv.from_params(x_shape, weight_shape, params)
    if 0 in (*x_shape, *weight_shape) or min(*general.cropped_volume, *general.output_volume) < 1:
        return "it is empty, or reads only padding."
    return ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneralProduct:
    """A `lax.dot_general`."""

    numbers: tuple[tuple[Shape, Shape], tuple[Shape, Shape]]
    """The axes of `a` and of `b` that are summed over, and then their batch axes."""
    a_shape: Shape
    b_shape: Shape
    has_weight_first: bool = False
    """Whether `a` is the weight, and so has the chip's N."""
    bias_axis: int = -1
    """The axis of the result along which a bias runs."""
    out_sharding: Any = None

    @classmethod
    def of_sizes(cls, batch: int, m: int, k: int, n: int) -> "GeneralProduct":
        """Describe a batch of products of an (M, K) matrix by a (K, N) one."""
        return cls(
            numbers=(((2,), (1,)), ((0,), (0,))), a_shape=(batch, m, k), b_shape=(batch, k, n)
        )

    @property
    def sizes(self) -> Shape:
        """The number of matrices, M, K and N."""
        (summed, _), (batched, _) = self.numbers
        batch = math.prod(self.a_shape[axis] for axis in batched)
        k = math.prod(self.a_shape[axis] for axis in summed)
        m, n = (math.prod(shape) // max(batch * k, 1) for shape in (self.a_shape, self.b_shape))
        return (batch, n, k, m) if self.has_weight_first else (batch, m, k, n)

    @property
    def flops(self) -> float:
        return 2.0 * math.prod(self.sizes)

    def problem(self, mode: CubeMode, has_bias: bool) -> Conv3DProblem:
        """Restate it as a convolution."""
        return product_problem(self.sizes, mode.operand_dtype, has_bias, mode.is_hf32)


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
    def from_params(
        cls, x_shape: Shape, weight_shape: Shape, params: Mapping[str, Any]
    ) -> "GeneralConv":
        """Read the arguments of a `lax.conv_general_dilated` with one to three spatial axes."""
        numbers = params["dimension_numbers"]
        added_axes = 5 - len(numbers.lhs_spec)
        ones = (1,) * added_axes

        def as_volume(given: Shape, order: Shape) -> Shape:
            shape = tuple(given[axis] for axis in order)
            return shape[:2] + ones + shape[2:]

        padding = tuple((int(before), int(after)) for before, after in params["padding"])
        return cls(
            numbers=numbers,
            input_shape=as_volume(x_shape, numbers.lhs_spec),
            weight_shape=as_volume(weight_shape, numbers.rhs_spec),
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

    @property
    def output_volume(self) -> Shape:
        """The result's (D, H, W)."""
        sizes = []
        for axis, size in enumerate(self.input_shape[2:]):
            padded = (size - 1) * self.input_dilation[axis] + 1 + sum(self.padding[axis])
            span = (self.weight_shape[2 + axis] - 1) * self.dilation[axis] + 1
            sizes.append((padded - span) // self.stride[axis] + 1)
        return tuple(sizes)

    @property
    def flops(self) -> float:
        """Its work, without the products with the zeros of an input dilation."""
        positions = self.input_shape[0] * math.prod(self.output_volume)
        return 2 * positions * math.prod(self.weight_shape) / math.prod(self.input_dilation)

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
