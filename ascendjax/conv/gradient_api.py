"""The two gradient operators and the transposed convolution: check in Python, then compute.

As in `conv3d_ncdhw`, the tensors of a 2-D layer leave out D, and those of a 1-D layer H too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.bilinear import input_gradient, rounded_to, weight_gradient
from ascendjax.conv.operands import require_indexable, require_same_type
from ascendjax.conv.problem import (
    Conv3DProblem,
    Padding,
    PerAxis,
    as_volume,
    mode_of,
    transposed_problem,
    with_rank,
)
from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.cube.mode import CubeMode


def conv3d_backprop_input(
    grad_output: ArrayLike,
    weight: ArrayLike,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    hf32: bool = False,
    soc: SocLike = "A2",
) -> jax.Array:
    """Compute a convolution's gradient for its input, summed in float32 and rounded once.

    Args:
        grad_output: the gradient for its output, (N, Cout, Do, Ho, Wo), as float16, bfloat16 or
            float32.
        weight: (Cout, Cin / groups, KD, KH, KW), of the same type.
        input_shape: (N, Cin, D, H, W).
        stride, padding, dilation, groups: the convolution's, as in `Conv3DProblem`.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.
        soc: the chip, which decides the width of HF32.

    Returns:
        The gradient in NCDHW, of the operands' type.
    """
    call = plan_backprop_input(
        grad_output, weight, input_shape, stride, padding, dilation, groups, hf32, soc
    )
    return _input_gradient(call)


def conv3d_backprop_filter(
    x: ArrayLike,
    grad_output: ArrayLike,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    hf32: bool = False,
    soc: SocLike = "A2",
) -> jax.Array:
    """Compute a convolution's gradient for its weight. The chip adds it up in no fixed order.

    Args:
        x: its input, (N, Cin, D, H, W), as float16, bfloat16 or float32.
        grad_output: the gradient for its output, (N, Cout, Do, Ho, Wo), of the same type.
        weight_shape: (Cout, Cin / groups, KD, KH, KW).
        stride, padding, dilation, groups: the convolution's, as in `Conv3DProblem`.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.
        soc: the chip, which decides the width of HF32.

    Returns:
        The gradient as float32, whatever the operands' type. PyTorch then casts it to the weight's.
    """
    call = plan_backprop_filter(
        x, grad_output, weight_shape, stride, padding, dilation, groups, hf32, soc
    )
    return _filter_gradient(call)


def conv3d_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    hf32: bool = False,
    soc: SocLike = "A2",
) -> jax.Array:
    """Compute the transposed convolution, which the chip runs as `conv3d_backprop_input`.

    As on A2 and A3, the bias is added to the rounded sums, so such a result is rounded twice.

    Args:
        x: (N, Cin, D, H, W), as float16, bfloat16 or float32.
        weight: (Cin, Cout / groups, KD, KH, KW), of the same type.
        bias: one value per output channel, of the same type or float32.
        stride: an int, or (D, H, W).
        padding: what is cut off the output: an int, (D, H, W), or a size for each of six sides.
        output_padding: what is added back at the end of each axis; below its stride or dilation.
        dilation: an int, or (D, H, W).
        groups: into how many independent parts the channels are split.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.
        soc: the chip, which decides the width of HF32.

    Returns:
        (N, Cout, Do, Ho, Wo), of the type of `x`.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 2, 1, 1, 2), "float16"), np.ones((2, 1, 1, 1, 3), "float16")
    >>> conv3d_transpose(x, weight, stride=2).ravel().tolist()
    [2.0, 2.0, 4.0, 2.0, 2.0]
    """
    call = plan_transpose(
        x, weight, bias, stride, padding, output_padding, dilation, groups, hf32, soc
    )
    return _input_gradient(call)


class InputGradientCall(NamedTuple):
    """The checked arguments of an input gradient, or of the transposed convolution that is one."""

    grad_output: AnyArray
    weight: AnyArray
    bias: AnyArray | None
    problem: Conv3DProblem
    """The forward convolution, whose input has the shape of the result."""
    mode: CubeMode


class FilterGradientCall(NamedTuple):
    """The checked arguments of a filter gradient."""

    x: AnyArray
    grad_output: AnyArray
    problem: Conv3DProblem
    """The forward convolution, whose weight has the shape of the result."""
    mode: CubeMode


def plan_backprop_input(
    grad_output: ArrayLike,
    weight: ArrayLike,
    input_shape: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
    soc: SocLike,
) -> InputGradientCall:
    """Check the arguments of `conv3d_backprop_input`."""
    api = "conv3d_backprop_input"
    grad_output = as_array(grad_output, f"{api}: grad_output")
    weight = as_array(weight, f"{api}: weight")
    problem = Conv3DProblem(
        input_shape, weight.shape, stride, padding, dilation, weight.dtype, groups=groups, hf32=hf32
    )
    mode = _gradient_mode(api, problem, soc)
    _require_gradient_of(api, grad_output, problem)
    return InputGradientCall(grad_output, weight, bias=None, problem=problem, mode=mode)


def plan_backprop_filter(
    x: ArrayLike,
    grad_output: ArrayLike,
    weight_shape: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
    soc: SocLike,
) -> FilterGradientCall:
    """Check the arguments of `conv3d_backprop_filter`."""
    api = "conv3d_backprop_filter"
    x = as_array(x, f"{api}: x")
    grad_output = as_array(grad_output, f"{api}: grad_output")
    problem = Conv3DProblem(
        x.shape, weight_shape, stride, padding, dilation, x.dtype, groups=groups, hf32=hf32
    )
    mode = _gradient_mode(api, problem, soc)
    _require_gradient_of(api, grad_output, problem)
    return FilterGradientCall(x, grad_output, problem, mode)


def plan_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
    soc: SocLike,
) -> InputGradientCall:
    """Check the arguments of `conv3d_transpose`."""
    api = "conv3d_transpose"
    x = as_array(x, f"{api}: x")
    weight = as_array(weight, f"{api}: weight")
    problem = transposed_problem(
        x.shape, weight.shape, stride, padding, output_padding, dilation, x.dtype, groups, hf32
    )
    mode = _gradient_mode(api, problem, soc)
    require_same_type(api, weight, problem)
    if bias is None:
        return InputGradientCall(
            grad_output=x, weight=weight, bias=None, problem=problem, mode=mode
        )
    bias = as_array(bias, f"{api}: bias")
    channels = problem.input_shape[1]
    if bias.shape != (channels,) or bias.dtype not in (problem.dtype, "float32"):
        raise AscendError(
            f"{api}: bias is {described(bias)}, but this convolution takes "
            f"{problem.dtype}[{channels}]."
        )
    return InputGradientCall(grad_output=x, weight=weight, bias=bias, problem=problem, mode=mode)


def _gradient_mode(api: str, problem: Conv3DProblem, soc: SocLike) -> CubeMode:
    """Give the mode in which the chip runs a layer's gradients, or refuse a layer that has none."""
    require_indexable(api, problem)
    mode = mode_of(problem, soc)
    if mode.adds_exactly:
        raise AscendError(f"{api}: {problem.dtype} is not modelled; use a floating-point type.")
    return mode


def _require_gradient_of(api: str, grad_output: AnyArray, problem: Conv3DProblem) -> None:
    """Refuse a gradient whose shape or type is not that of the convolution's output."""
    if as_volume(grad_output.shape) != problem.output_shape or grad_output.dtype != problem.dtype:
        raise AscendError(
            f"{api}: grad_output is {described(grad_output)}, but this convolution gives "
            f"{problem.dtype}{list(problem.output_shape)}."
        )


@jax.jit
def _input_gradient(call: InputGradientCall) -> jax.Array:
    """Compute a checked input gradient, and add a transposed convolution's bias to it."""
    grad_output = _volume_of(call.grad_output)
    out = input_gradient(grad_output, _volume_of(call.weight), call.problem, call.mode)
    if call.bias is not None:
        accumulator = call.mode.accumulator_dtype
        per_channel = call.bias.astype(accumulator).reshape(1, -1, 1, 1, 1)
        out = rounded_to(out.astype(accumulator) + per_channel, call.mode.output_dtype)
    return out.reshape(with_rank(out.shape, call.weight.ndim))


@jax.jit
def _filter_gradient(call: FilterGradientCall) -> jax.Array:
    """Compute a checked filter gradient."""
    out = weight_gradient(_volume_of(call.x), _volume_of(call.grad_output), call.problem, call.mode)
    return out.reshape(with_rank(out.shape, call.x.ndim))


def _volume_of(tensor: AnyArray) -> jax.Array:
    return jnp.reshape(tensor, as_volume(tensor.shape))
