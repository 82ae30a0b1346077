"""A convolution's shapes and types, before any tiling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.core.args import Shape, as_flag, as_int, as_ints, as_shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import GRANULE, CubeMode, cube_mode
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.groups import MAX_GROUPS
from ascendjax.layout.stored import StoredTensor

PerAxis = int | Sequence[int]
Padding = PerAxis | Sequence[Sequence[int]] | str

DEVICE_FORMATS = {
    "input": DataFormat.NDC1HWC0,
    "weight": DataFormat.FRACTAL_Z_3D,
    "output": DataFormat.NDC1HWC0,
}

_WEIGHT_AXES = ("Cout", "Cin", "KD", "KH", "KW")
_TRANSPOSED_WEIGHT_AXES = ("Cin", "Cout / groups", "KD", "KH", "KW")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Conv3DProblem:
    """One convolution layer.

    The shapes may have only two spatial axes, (H, W), or one. Stride, padding and dilation then
    have entries for just those. The layer is kept as a volume whose first sizes are 1.

    Args:
        input_shape: (N, Cin, D, H, W).
        weight_shape: (Cout, Cin / groups, KD, KH, KW).
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), (head, tail, up, down, left, right), a pair for each axis,
            "SAME", "SAME_LOWER" or "VALID".
        dilation: an int, or (D, H, W).
        dtype: the type of the input and the weight: float16, bfloat16, float32 or int8.
        bias: whether the layer has a bias.
        groups: into how many independent parts the channels are split.
        hf32: whether the cube rounds float32 operands to 11 mantissa bits, which doubles its rate.

    >>> Conv3DProblem((1, 3, 16, 112, 112), (64, 3, 3, 7, 7), (1, 2, 2), (1, 3, 3)).output_shape
    (1, 64, 16, 56, 56)
    """

    input_shape: Shape
    weight_shape: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    dtype: np.dtype
    bias: bool
    groups: int = 1
    hf32: bool = False

    def __init__(
        self,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        dtype: DTypeLike = "float16",
        bias: bool = False,
        *,
        groups: int = 1,
        hf32: bool = False,
    ) -> None:
        rank = len(as_ints(input_shape, "Conv3D: input_shape"))
        if rank in (3, 4):
            require_same_rank(input_shape, weight_shape)
            input_shape = as_volume(input_shape)
            weight_shape = as_volume(weight_shape)
            stride = along_three_axes("stride", stride, rank)
            padding = along_three_axes("padding", padding, rank)
            dilation = along_three_axes("dilation", dilation, rank)

        # The class is frozen, so its fields are set through the instance's dictionary.
        fields = vars(self)
        fields["input_shape"] = as_shape(input_shape, "Conv3D: input_shape", "NCDHW")
        fields["weight_shape"] = as_shape(weight_shape, "Conv3D: weight_shape", _WEIGHT_AXES)
        fields["stride"] = _per_axis(stride, "stride", low=1)
        fields["dilation"] = _per_axis(dilation, "dilation", low=1)
        fields["dtype"] = as_dtype(dtype, "Conv3D: dtype")
        fields["bias"] = as_flag(bias, "Conv3D: bias")
        fields["groups"] = as_int(groups, "Conv3D: groups", 1, MAX_GROUPS)
        fields["hf32"] = as_flag(hf32, "Conv3D: hf32")
        if isinstance(padding, str):
            padding = self._named_padding(padding)
        fields["padding"] = _six_sides(padding)

        # The look-up refuses a type that has no mode, and HF32 for any type but float32.
        mode_of(self, "A2")
        self._check_channels()
        self._check_kernel_fits()

    def _named_padding(self, name: str) -> list[tuple[int, int]]:
        """Return the pair of sizes for each axis that "SAME", "SAME_LOWER" or "VALID" means."""
        if name.upper() not in ("SAME", "SAME_LOWER", "VALID"):
            raise AscendError(f"Conv3D: padding={name!r} must be SAME, SAME_LOWER, VALID or sizes.")
        sizes = self.input_shape[2:]
        no_padding = (0,) * 6
        axes = _make_axes(sizes, self.weight_shape[2:], self.stride, self.dilation, no_padding)
        spans = [axis.span for axis in axes]
        return jax.lax.padtype_to_pads(sizes, spans, self.stride, name.upper())

    def _check_channels(self) -> None:
        """Refuse channels that the groups do not divide, or on which the two shapes disagree."""
        in_channels = self.input_shape[1]
        out_channels = self.weight_shape[0]
        weight_channels = self.weight_shape[1]
        if in_channels % self.groups != 0 or out_channels % self.groups != 0:
            raise AscendError(
                f"Conv3D: groups={self.groups} must divide the {in_channels} input channels and "
                f"the {out_channels} output channels."
            )
        if in_channels != weight_channels * self.groups:
            raise AscendError(
                f"Conv3D: the input has {in_channels} channels and the weight takes "
                f"{weight_channels}; with groups={self.groups} it must take "
                f"{in_channels // self.groups}. Channels are axis 1."
            )

    def _check_kernel_fits(self) -> None:
        """Refuse a kernel that is longer than the padded input, which would leave no output."""
        for name, axis in zip("DHW", self.axes, strict=True):
            if axis.span > axis.padded:
                raise AscendError(
                    f"Conv3D: the dilated kernel spans {axis.span} along {name}, but the padded "
                    f"input only {axis.padded}; add padding, or shrink the kernel or dilation."
                )

    @property
    def batch(self) -> int:
        """Return N, the number of items in the batch."""
        return self.input_shape[0]

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Return the sizes along D, H and W."""
        return _cached_axes(self)

    @property
    def output_shape(self) -> Shape:
        """Return (N, Cout, Do, Ho, Wo)."""
        return _cached_output_shape(self)

    @property
    def precision(self) -> CubeMode:
        """Return the mode in which A2's cube runs this layer. Only HF32's width differs by chip."""
        return mode_of(self, "A2")

    @property
    def bias_dtype(self) -> np.dtype:
        """Return the type of the bias: float16 for float16 data, and otherwise float32."""
        return self.precision.bias_dtype

    @property
    def flops(self) -> int:
        """Return the number of operations: two for each multiply-add, over the real channels."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])


# These two caches are outside the class, so that `vars(problem)` holds its fields and nothing else.
@functools.lru_cache(maxsize=16)
def _cached_axes(problem: Conv3DProblem) -> tuple[Axis, ...]:
    sizes = problem.input_shape[2:]
    kernel = problem.weight_shape[2:]
    return _make_axes(sizes, kernel, problem.stride, problem.dilation, problem.padding)


@functools.lru_cache(maxsize=16)
def _cached_output_shape(problem: Conv3DProblem) -> Shape:
    depth, height, width = problem.axes
    return (problem.batch, problem.weight_shape[0], depth.out, height.out, width.out)


def _make_axes(
    sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape, padding: Shape
) -> tuple[Axis, ...]:
    """Build the axes D, H and W. `padding` has two entries for each, and the others have one."""
    return tuple(
        Axis(
            size=sizes[index],
            kernel=kernel[index],
            stride=stride[index],
            dilation=dilation[index],
            before=padding[2 * index],
            after=padding[2 * index + 1],
        )
        for index in range(3)
    )


def _six_sides(padding: Padding) -> Shape:
    """Turn padding, in any form but a name, into (head, tail, up, down, left, right)."""
    if isinstance(padding, Sequence | np.ndarray):
        # An array of objects takes ragged input too, which is then refused with our own message.
        is_three_pairs = np.array(padding, object).shape == (3, 2)
        if is_three_pairs:
            padding = np.ravel(padding).tolist()
    return _per_axis(cast(PerAxis, padding), "padding", low=0, sides=2)


def _per_axis(value: PerAxis, name: str, low: int, sides: int = 1) -> Shape:
    """Expand an argument to `sides` integers for each of D, H and W, and refuse any below `low`."""
    what = f"Conv3D: {name}"
    is_scalar = not isinstance(value, Sequence) and np.ndim(value) == 0
    values = (as_int(value, what),) * 3 if is_scalar else as_ints(value, what)
    if len(values) == 3:
        depth, height, width = values
        values = (depth,) * sides + (height,) * sides + (width,) * sides
    if len(values) != 3 * sides or min(values) < low:
        per_side = " or (head, tail, up, down, left, right)" if sides == 2 else ""
        raise AscendError(
            f"{what}={value!r} must be one integer or (D, H, W){per_side}, each at least {low}."
        )
    return values


def require_same_rank(input_shape: Sequence[int], weight_shape: Sequence[int]) -> None:
    """Refuse a weight that has another number of axes than the input."""
    sizes = as_ints(weight_shape, "Conv3D: weight_shape")
    if len(sizes) != len(input_shape):
        raise AscendError(
            f"Conv3D: the input {tuple(input_shape)} and the weight {sizes} must both have 3, 4 or "
            "5 axes: (N, C, D, H, W), or without D, or without D and H."
        )


def as_volume(shape: Sequence[int]) -> Shape:
    """Give a shape five axes, by putting sizes of 1 after its channels."""
    return (*shape[:2], *(1,) * (5 - len(shape)), *shape[2:])


def with_rank(volume: Shape, rank: int) -> Shape:
    """Undo `as_volume`, for a tensor that had `rank` axes."""
    return volume[:2] + volume[2 + 5 - rank :]


def along_three_axes(name: str, value: Any, rank: int) -> Any:
    """Restate a stride, dilation or padding for D, H and W, if the tensors have only `rank` axes.

    >>> along_three_axes("stride", 2, rank=4), along_three_axes("padding", (1, 2), rank=3)
    ((1, 2, 2), (0, 0, 0, 0, 1, 2))
    """
    axes = rank - 2
    if axes not in (1, 2) or isinstance(value, str):
        return value
    what = f"Conv3D: {name}"
    is_scalar = not isinstance(value, Sequence) and np.ndim(value) == 0
    if is_scalar:
        value = (as_int(value, what),) * axes
    elif np.array(value, object).shape == (axes, 2) and name == "padding":
        value = np.ravel(value).tolist()
    values = as_ints(value, what)
    is_per_side = name == "padding" and len(values) == 2 * axes
    if len(values) != axes and not is_per_side:
        per_side = ", or two for each" if name == "padding" else ""
        raise AscendError(
            f"{what}={values} must be one integer, or one for each of {axes} axes{per_side}."
        )
    filling = 0 if "padding" in name else 1
    return (filling,) * ((3 - axes) * len(values) // axes) + values


def require_problem(api: str, problem: object) -> Conv3DProblem:
    """Return `problem`, or refuse it in the name of `api` if it is no `Conv3DProblem`."""
    if not isinstance(problem, Conv3DProblem):
        raise AscendError(
            f"{api}: problem must be a Conv3DProblem, not a {type(problem).__name__}."
        )
    return problem


def mode_of(problem: Conv3DProblem, soc: SocLike) -> CubeMode:
    """Return the mode in which a chip's cube runs a layer."""
    return cube_mode("Conv3D", soc, problem.dtype, problem.hf32)


def product_problem(sizes: Shape, dtype: DTypeLike, bias: bool, hf32: bool) -> Conv3DProblem:
    """Restate matrix products of some (number, M, K, N) as a convolution with a 1x1x1 kernel.

    Each matrix is an item. Its M is folded into rows of one granule, which load without a gap.
    """
    items, m, k, n = sizes
    width = min(m, GRANULE)
    input_shape = (items, k, 1, ceil_div(m, width), width)
    return Conv3DProblem(input_shape, (n, k, 1, 1, 1), dtype=dtype, bias=bias, hf32=hf32)


def transposed_problem(
    x_shape: Sequence[int],
    weight_shape: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
    dtype: DTypeLike,
    groups: int,
    hf32: bool,
) -> Conv3DProblem:
    """Return the ordinary convolution whose input gradient is the given transposed convolution.

    The arguments describe the transposed one. Its output is the input of the returned problem.
    """
    what = "transposed Conv3D"
    groups = as_int(groups, "Conv3D: groups", 1, MAX_GROUPS)
    rank = len(x_shape)
    if rank in (3, 4):
        require_same_rank(x_shape, weight_shape)
        x_shape = as_volume(x_shape)
        weight_shape = as_volume(weight_shape)
    x_shape = as_shape(x_shape, f"{what}: the input's shape", "NCDHW")
    weight_shape = as_shape(weight_shape, f"{what}: the weight's shape", _TRANSPOSED_WEIGHT_AXES)
    if x_shape[1] != weight_shape[0]:
        raise AscendError(
            f"{what}: the input has {x_shape[1]} channels and the weight takes {weight_shape[0]} "
            "(axis 0)."
        )
    stride = _per_axis(along_three_axes("stride", stride, rank), "stride", low=1)
    dilation = _per_axis(along_three_axes("dilation", dilation, rank), "dilation", low=1)
    padding = _six_sides(along_three_axes("padding", padding, rank))
    output_padding = along_three_axes("output_padding", output_padding, rank)
    output_padding = _per_axis(output_padding, "output_padding", low=0)

    output_sizes = []
    axes = _make_axes(x_shape[2:], weight_shape[2:], stride, dilation, padding)
    for axis, extra in zip(axes, output_padding, strict=True):
        if extra >= max(axis.stride, axis.dilation):
            raise AscendError(
                f"{what}: output_padding={output_padding} must be below the stride or dilation."
            )
        output_sizes.append(axis.reach(axis.size) - axis.before - axis.after + extra)
    if min(output_sizes) < 1:
        raise AscendError(f"{what}: padding={padding} cuts off the whole output; use less.")

    output_shape = (x_shape[0], weight_shape[1] * groups, *output_sizes)
    return Conv3DProblem(
        output_shape, weight_shape, stride, padding, dilation, dtype, groups=groups, hf32=hf32
    )


def storage_of(
    problem: Conv3DProblem, tensor: str, blocked: bool = True, cases: Shape = ()
) -> StoredTensor:
    """Describe how the layer's "input", "weight" or "output" lies in memory.

    It is in the device's layout if `blocked`, and otherwise in NCDHW. `cases` is the shape of any
    axes in front of it, along which many such tensors are stacked.
    """
    data_format = DEVICE_FORMATS[tensor] if blocked else DataFormat.NCDHW
    shape = getattr(problem, f"{tensor}_shape")
    dtype = problem.precision.output_dtype if tensor == "output" else problem.dtype
    groups = problem.groups if tensor == "weight" else 1
    return StoredTensor(data_format, cases, shape, dtype, groups=groups)


def device_shapes(problem: Conv3DProblem) -> dict[str, Shape]:
    """Return the shapes of the input, the weight and the output in the device's layouts."""
    return {name: storage_of(problem, name).shape for name in DEVICE_FORMATS}
