"""The fields of the struct that describe the problem, to and from a `Conv3DProblem`."""

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div
from ascendjax.core.dtypes import DTypeLike

_STRIDES = ("strideD", "strideH", "strideW")
_DILATIONS = ("dilationD", "dilationH", "dilationW")
_KERNEL = ("kernelD", "kernelH", "kernelW")
_INPUT = ("orgCi", "orgDi", "orgHi", "orgWi")
_OUTPUT = ("orgCo", "orgDo", "orgHo", "orgWo")
PADS = ("padHead", "padTail", "padUp", "padDown", "padLeft", "padRight")
SIZES = (*_INPUT, *_OUTPUT, *_KERNEL, *_STRIDES, *_DILATIONS)


def problem_fields(problem: Conv3DProblem) -> dict[str, int]:
    """The fields of the struct that the problem fixes."""
    values = (
        *problem.input_shape[1:],
        *problem.output_shape[1:],
        *problem.weight_shape[2:],
        *problem.stride,
        *problem.dilation,
        *problem.padding,
    )
    return {"groups": problem.groups, **dict(zip((*SIZES, *PADS), values, strict=True))}


def problem_of(
    t: Tiling, batch: int, dtype: DTypeLike, bias: bool, hf32: bool = False
) -> Conv3DProblem:
    """The problem behind a static tiling, given what the struct does not hold."""

    def values(names: tuple[str, ...]) -> list[int]:
        return [getattr(t, name) for name in names]

    return Conv3DProblem(
        input_shape=(batch, *values(_INPUT)),
        weight_shape=(t.orgCo, ceil_div(t.orgCi, max(t.groups, 1)), *values(_KERNEL)),
        stride=values(_STRIDES),
        padding=values(PADS),
        dilation=values(_DILATIONS),
        dtype=dtype,
        bias=bias,
        groups=t.groups,
        hf32=hf32,
    )
