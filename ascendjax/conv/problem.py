"""A convolution's shapes and types, before any tiling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.core.args import Shape, as_flag, as_int, as_ints, as_shape
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tree
from ascendjax.cube.mode import MODES, CubeMode, cube_mode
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


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Conv3DProblem:
    """One convolution layer.

    Args:
        input_shape: (N, Cin, D, H, W).
        weight_shape: (Cout, Cin / groups, KD, KH, KW).
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), (head, tail, up, down, left, right), a pair for each axis,
            "SAME", "SAME_LOWER" or "VALID".
        dilation: an int, or (D, H, W).
        dtype: float16, bfloat16 or float32.
        bias: whether there is one.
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
        vars(self).update(
            input_shape=as_shape(input_shape, "Conv3D: input_shape", "NCDHW"),
            weight_shape=as_shape(
                weight_shape, "Conv3D: weight_shape", ("Cout", "Cin", "KD", "KH", "KW")
            ),
            stride=per_axis(stride, "stride", low=1),
            dilation=per_axis(dilation, "dilation", low=1),
            dtype=as_dtype(dtype, "Conv3D: dtype"),
            bias=as_flag(bias, "Conv3D: bias"),
            groups=as_int(groups, "Conv3D: groups", 1, MAX_GROUPS),
            hf32=as_flag(hf32, "Conv3D: hf32"),
        )
        pads = self._named_padding(padding) if isinstance(padding, str) else padding
        vars(self).update(padding=six_sides(pads))
        self._check()

    def _named_padding(self, name: str) -> list[tuple[int, int]]:
        if name.upper() not in ("SAME", "SAME_LOWER", "VALID"):
            raise AscendError(f"Conv3D: padding={name!r} must be SAME, SAME_LOWER, VALID or sizes.")
        spans = [(k - 1) * d + 1 for k, d in zip(self.weight_shape[2:], self.dilation, strict=True)]
        return jax.lax.padtype_to_pads(self.input_shape[2:], spans, self.stride, name.upper())

    def _check(self) -> None:
        cube_mode("Conv3D", "A2", self.dtype, self.hf32)
        channels, weight_channels = self.input_shape[1], self.weight_shape[1]
        if channels % self.groups or self.weight_shape[0] % self.groups:
            raise AscendError(
                f"Conv3D: groups={self.groups} must divide the {channels} input channels and the "
                f"{self.weight_shape[0]} output channels."
            )
        if channels != weight_channels * self.groups:
            raise AscendError(
                f"Conv3D: the input has {channels} channels and the weight takes "
                f"{weight_channels}; with groups={self.groups} it must take "
                f"{channels // self.groups}. Channels are axis 1."
            )
        for name, axis in zip("DHW", self.axes, strict=True):
            if axis.span > axis.padded:
                raise AscendError(
                    f"Conv3D: the dilated kernel spans {axis.span} along {name}, but the padded "
                    f"input only {axis.padded}; add padding, or shrink the kernel or dilation."
                )

    @property
    def batch(self) -> int:
        """N."""
        return self.input_shape[0]

    @property
    def axes(self) -> tuple[Axis, ...]:
        """D, H and W."""
        return _axes_and_output(self)[0]

    @property
    def output_shape(self) -> Shape:
        """(N, Cout, Do, Ho, Wo)."""
        return _axes_and_output(self)[1]

    @property
    def precision(self) -> CubeMode:
        """The mode in which A2's cube runs this layer. Only HF32's width differs by chip."""
        return mode_of(self, "A2")

    @property
    def bias_dtype(self) -> np.dtype:
        """float16 for float16 data, and otherwise float32."""
        return self.precision.bias_dtype

    @property
    def flops(self) -> int:
        """Two per multiply-add, over the real channels."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])


def mode_of(problem: Conv3DProblem, soc: SocLike) -> CubeMode:
    """Give the mode in which a chip's cube runs a layer."""
    return cube_mode("Conv3D", soc, problem.dtype, problem.hf32)


@functools.lru_cache(maxsize=16)
def _axes_and_output(p: Conv3DProblem) -> tuple[tuple[Axis, ...], Shape]:
    sizes, kernel, pads = p.input_shape[2:], p.weight_shape[2:], p.padding
    axes = tuple(map(Axis, sizes, kernel, p.stride, p.dilation, pads[::2], pads[1::2]))
    return axes, (p.batch, p.weight_shape[0], *(axis.out for axis in axes))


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
    """The convolution whose input gradient a transposed one is. Its input is that one's output."""
    what, groups = "transposed Conv3D", as_int(groups, "Conv3D: groups", 1, MAX_GROUPS)
    n, channels, *sizes = as_shape(x_shape, f"{what}: the input's shape", "NCDHW")
    axes = ("Cin", "Cout / groups", "KD", "KH", "KW")
    taken, given, *kernel = as_shape(weight_shape, f"{what}: the weight's shape", axes)
    if channels != taken:
        raise AscendError(
            f"{what}: the input has {channels} channels and the weight takes {taken} (axis 0)."
        )
    steps = per_axis(stride, "stride", low=1), per_axis(dilation, "dilation", low=1)
    pads, extras, volume = six_sides(padding), per_axis(output_padding, "output_padding", low=0), []
    for axis, extra in zip(
        map(Axis, sizes, kernel, *steps, pads[::2], pads[1::2]), extras, strict=True
    ):
        if extra >= max(axis.stride, axis.dilation):
            raise AscendError(
                f"{what}: output_padding={extras} must be below the stride or dilation."
            )
        volume.append(axis.reach(axis.size) - axis.before - axis.after + extra)
    if min(volume) < 1:
        raise AscendError(f"{what}: padding={pads} cuts off the whole output; use less.")
    shape = (n, given * groups, *volume)
    return Conv3DProblem(
        shape, weight_shape, stride, pads, dilation, dtype, groups=groups, hf32=hf32
    )


def device_shapes(problem: Conv3DProblem) -> dict[str, Shape]:
    """The tensors' shapes in the device's layouts."""
    return {name: storage_of(problem, name).shape for name in DEVICE_FORMATS}


def storage_of(
    problem: Conv3DProblem, tensor: str, blocked: bool = True, cases: Shape = ()
) -> StoredTensor:
    """Of the "input", "weight" or "output": in the device's layout, or else in NCDHW."""
    data_format = DEVICE_FORMATS[tensor] if blocked else DataFormat.NCDHW
    groups = problem.groups if tensor == "weight" else 1
    shape = getattr(problem, f"{tensor}_shape")
    dtype = MODES[problem.dtype].output_dtype if tensor == "output" else problem.dtype
    return StoredTensor(data_format, cases, shape, dtype, groups=groups)


def require_problem(api: str, problem: object) -> Conv3DProblem:
    if not isinstance(problem, Conv3DProblem):
        raise AscendError(
            f"{api}: problem must be a Conv3DProblem, not a {type(problem).__name__}."
        )
    return problem


def six_sides(padding: Padding) -> Shape:
    """(head, tail, up, down, left, right), from any form of sizes."""
    if isinstance(padding, Sequence | np.ndarray) and np.shape(np.array(padding, object)) == (3, 2):
        padding = np.ravel(padding).tolist()
    return per_axis(cast(PerAxis, padding), "padding", low=0, sides=2)


def per_axis(value: PerAxis, name: str, low: int, sides: int = 1) -> Shape:
    what = f"Conv3D: {name}"
    is_one = not isinstance(value, Sequence) and np.ndim(value) == 0
    values = (as_int(value, what),) * 3 if is_one else as_ints(value, what)
    if len(values) == 3:
        values = tuple(each for each in values for _ in range(sides))
    if len(values) != 3 * sides or min(values) < low:
        per_side = " or (head, tail, up, down, left, right)" if sides == 2 else ""
        raise AscendError(
            f"{what}={value!r} must be one integer or (D, H, W){per_side}, each at least {low}."
        )
    return values


def over_groups(
    compute: Callable[..., Tree],
    left: jax.Array,
    right: jax.Array,
    problem: Conv3DProblem,
    wanted: str = "output",
) -> Tree:
    """`compute(left, right, problem)` for every group at once, with all tensors in NCDHW.

    It gives the wanted one of the input, the output and the weight from the others, in that order.
    """
    (n, _, *volume), (co, ci, *kernel), groups = (
        problem.input_shape,
        problem.weight_shape,
        problem.groups,
    )
    if groups == 1:
        return compute(left, right, problem)
    one = dataclasses.replace(
        problem, input_shape=(n, ci, *volume), weight_shape=(co // groups, ci, *kernel), groups=1
    )
    group_axes = {"input": 1, "output": 1, "weight": 0}
    out_axis, in_axes = group_axes.pop(wanted), tuple(group_axes.values())
    by_group = [
        tensor.reshape(*tensor.shape[:axis], groups, -1, *tensor.shape[axis + 1 :])
        for tensor, axis in zip((left, right), in_axes, strict=True)
    ]
    results = jax.vmap(lambda left, right: compute(left, right, one), in_axes, out_axis)(*by_group)
    return jax.tree.map(lambda result: result.reshape(getattr(problem, f"{wanted}_shape")), results)
