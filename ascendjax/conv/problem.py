"""A convolution's shapes and types, before any tiling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.conv.precision import PRECISIONS, Precision
from ascendjax.core.args import Shape, as_flag, as_int, as_ints, as_shape
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.products import PRODUCTS, require_dtype
from ascendjax.layout.formats import LAYOUTS, DataFormat

PerAxis = int | Sequence[int]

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
        weight_shape: (Cout, Cin, KD, KH, KW).
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), or (head, tail, up, down, left, right).
        dilation: an int, or (D, H, W).
        dtype: float16 or bfloat16.
        bias: whether there is one.
        groups: only 1, as on the device.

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

    def __init__(
        self,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        dtype: DTypeLike = "float16",
        bias: bool = False,
        *,
        groups: int = 1,
    ) -> None:
        if groups != 1:
            raise AscendError(f"Conv3D: groups={groups!r} is not supported; the API takes only 1.")
        vars(self).update(
            input_shape=as_shape(input_shape, "Conv3D: input_shape", "NCDHW"),
            weight_shape=as_shape(
                weight_shape, "Conv3D: weight_shape", ("Cout", "Cin", "KD", "KH", "KW")
            ),
            stride=_per_axis(stride, "stride", low=1),
            padding=_per_axis(padding, "padding", low=0, sides=2),
            dilation=_per_axis(dilation, "dilation", low=1),
            dtype=as_dtype(dtype, "Conv3D: dtype"),
            bias=as_flag(bias, "Conv3D: bias"),
        )
        self._check()

    def _check(self) -> None:
        require_dtype("Conv3D", PRODUCTS["A2"], self.dtype, lambda p: p.conv3d)
        channels, weight_channels = self.input_shape[1], self.weight_shape[1]
        if channels != weight_channels:
            raise AscendError(
                f"Conv3D: the input has {channels} channels and the weight takes "
                f"{weight_channels}; they must be equal. Channels are axis 1, and groups other "
                "than 1 are refused."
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
    def precision(self) -> Precision:
        """The mode in which the cube runs this layer."""
        return PRECISIONS[self.dtype]

    @property
    def bias_dtype(self) -> np.dtype:
        """float16 for float16 data, and float32 for bfloat16."""
        return self.precision.bias_dtype

    @property
    def flops(self) -> int:
        """Two per multiply-add, over the real channels."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])


@functools.lru_cache(maxsize=16)
def _axes_and_output(p: Conv3DProblem) -> tuple[tuple[Axis, ...], Shape]:
    sizes, kernel, pads = p.input_shape[2:], p.weight_shape[2:], p.padding
    axes = tuple(map(Axis, sizes, kernel, p.stride, p.dilation, pads[::2], pads[1::2]))
    return axes, (p.batch, p.weight_shape[0], *(axis.out for axis in axes))


def device_shapes(problem: Conv3DProblem) -> dict[str, Shape]:
    """The tensors' shapes in the device's layouts."""
    c0 = problem.precision.c0
    return {
        name: LAYOUTS[data_format].stored_shape(getattr(problem, f"{name}_shape"), c0)
        for name, data_format in DEVICE_FORMATS.items()
    }


def require_problem(api: str, problem: object) -> Conv3DProblem:
    if not isinstance(problem, Conv3DProblem):
        raise AscendError(
            f"{api}: problem must be a Conv3DProblem, not a {type(problem).__name__}."
        )
    return problem


def _per_axis(value: PerAxis, name: str, low: int, sides: int = 1) -> Shape:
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
