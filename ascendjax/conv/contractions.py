"""The convolution and its two gradients, each described as a contraction.

All three relate the same tensors, whose logical order is NCDHW: the input x, the weight, and the
output y. They differ only in which tensor is the result, and so in which axes are summed.

`output_shape`, where a function takes it, is the shape of y or of its gradient. Give it if that
tensor leaves out some of the problem's last outputs, as a transposed layer's input may.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal, TypeGuard

import jax
import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape
from ascendjax.cube.contraction import Contraction, Placement, subscript
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import merge_groups

_INPUT_POSITIONS = ("di", "hi", "wi")
_OUTPUT_POSITIONS = ("do", "ho", "wo")
_TAPS = ("kd", "kh", "kw")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvContraction(Contraction):
    """One of the three. It keeps the layer, in whose terms a diagnosis names its causes."""

    problem: Conv3DProblem
    result: Literal["output", "input", "weight"]
    """The tensor that is computed, or whose gradient is."""

    def a_with(self, axes: Sequence[Axis]) -> Placement:
        """Place `a` as a kernel would that used other strides, dilations or padding."""
        if self.result == "input":
            return _output_under_kernel(self.problem, self.a.shape, axes)
        return _input_under_kernel(self.problem, axes)


def is_forward(c: Contraction) -> TypeGuard[ConvContraction]:
    """Tell whether a contraction is that of a forward convolution."""
    return isinstance(c, ConvContraction) and c.result == "output"


def forward_contraction(
    problem: Conv3DProblem, mode: CubeMode, output_shape: Shape | None = None
) -> ConvContraction:
    """Describe y, which sums x times the weight over the kernel's taps and the input channels."""
    output_shape = output_shape or problem.output_shape
    return ConvContraction(
        sizes=_sizes(problem, output_shape),
        groups=("group",),
        m=("item", *_OUTPUT_POSITIONS),
        n=("co",),
        k=("kd", "ci", "kh", "kw"),
        a=_input_under_kernel(problem, problem.axes),
        b=_weight(problem),
        out=_activation(problem, output_shape, "co", _OUTPUT_POSITIONS),
        mode=_mode_for(problem, mode),
        lanes="ci",
        merged_groups=_merged_groups(problem, mode),
        operand_names=("input", "weight"),
        problem=problem,
        result="output",
    )


def input_gradient_contraction(
    problem: Conv3DProblem, mode: CubeMode, output_shape: Shape | None = None
) -> ConvContraction:
    """Describe dL/dx, which sums dL/dy times the weight over the taps and the output channels.

    The transposed convolution is the same sum.
    """
    output_shape = output_shape or problem.output_shape
    return ConvContraction(
        sizes=_sizes(problem, output_shape),
        groups=("group",),
        m=("item", *_INPUT_POSITIONS),
        n=("ci",),
        k=("kd", "co", "kh", "kw"),
        a=_output_under_kernel(problem, output_shape, problem.axes),
        b=_weight(problem),
        out=_activation(problem, problem.input_shape, "ci", _INPUT_POSITIONS),
        mode=dataclasses.replace(_mode_for(problem, mode), adds_bias_after_rounding=True),
        lanes="co",
        merged_groups=_merged_groups(problem, mode),
        skips_padding=True,
        operand_names=("output gradient", "weight"),
        problem=problem,
        result="input",
    )


def filter_gradient_contraction(
    problem: Conv3DProblem, mode: CubeMode, output_shape: Shape | None = None
) -> ConvContraction:
    """Describe dL/dweight, which sums x times dL/dy over the batch and the output's positions."""
    output_shape = output_shape or problem.output_shape
    return ConvContraction(
        sizes=_sizes(problem, output_shape),
        groups=("group",),
        m=("ci", *_TAPS),
        n=("co",),
        k=("item", *_OUTPUT_POSITIONS),
        a=_input_under_kernel(problem, problem.axes),
        b=_activation(problem, output_shape, "co", _OUTPUT_POSITIONS),
        out=_weight(problem),
        mode=dataclasses.replace(_mode_for(problem, mode), output_dtype=np.dtype("float32")),
        lanes="ci",
        operand_names=("input", "output gradient"),
        problem=problem,
        result="weight",
    )


def _sizes(problem: Conv3DProblem, output_shape: Shape) -> tuple[tuple[str, int], ...]:
    """Give the size of every named axis. `ci` and `co` count the channels of one group."""
    return (
        ("group", problem.groups),
        ("item", problem.batch),
        ("ci", problem.weight_shape[1]),
        ("co", problem.weight_shape[0] // problem.groups),
        *zip(_INPUT_POSITIONS, problem.input_shape[2:], strict=True),
        *zip(_OUTPUT_POSITIONS, output_shape[2:], strict=True),
        *zip(_TAPS, problem.weight_shape[2:], strict=True),
    )


def _activation(
    problem: Conv3DProblem, shape: Shape, channel: str, positions: tuple[str, ...]
) -> Placement:
    """Place x or y as it is, with its channels split into groups."""
    channels = subscript(group=shape[1] // problem.groups, **{channel: 1})
    volume = (subscript(**{position: 1}) for position in positions)
    return Placement(shape, (subscript(item=1), channels, *volume))


def _weight(problem: Conv3DProblem) -> Placement:
    outputs = subscript(group=problem.weight_shape[0] // problem.groups, co=1)
    taps = (subscript(**{tap: 1}) for tap in _TAPS)
    return Placement(problem.weight_shape, (outputs, subscript(ci=1), *taps))


def _input_under_kernel(problem: Conv3DProblem, axes: Sequence[Axis]) -> Placement:
    """Place x so that each output position and tap finds the input that they meet."""
    channels = subscript(group=problem.weight_shape[1], ci=1)
    windows = []
    for axis, position, tap in zip(axes, _OUTPUT_POSITIONS, _TAPS, strict=True):
        steps = {position: axis.stride, tap: axis.dilation}
        windows.append(subscript(offset=-axis.before, **steps))
    return Placement(problem.input_shape, (subscript(item=1), channels, *windows))


def _output_under_kernel(
    problem: Conv3DProblem, output_shape: Shape, axes: Sequence[Axis]
) -> Placement:
    """Place dL/dy so that each input position and tap finds the output that they fed, if any."""
    channels = subscript(group=output_shape[1] // problem.groups, co=1)
    windows = []
    for axis, position, tap in zip(axes, _INPUT_POSITIONS, _TAPS, strict=True):
        steps = {position: 1, tap: -axis.dilation}
        windows.append(subscript(offset=axis.before, divisor=axis.stride, **steps))
    return Placement(output_shape, (subscript(item=1), channels, *windows))


def _merged_groups(problem: Conv3DProblem, mode: CubeMode) -> int:
    inputs = problem.input_shape[1]
    outputs = problem.weight_shape[0]
    return merge_groups(inputs, outputs, problem.groups, mode.c0).together


def _mode_for(problem: Conv3DProblem, mode: CubeMode) -> CubeMode:
    """Note whether the layer was cast to the mode's type, since its bias was then cast too."""
    if mode.operand_dtype == problem.dtype:
        return mode
    return dataclasses.replace(mode, casts_bias=True)
