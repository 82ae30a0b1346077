"""The two gradient operators and the transposed convolution: check in Python, then compute."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.backward.gradients import input_gradient, rounded_to, weight_gradient
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import Conv3DProblem, Padding, PerAxis, transposed_problem
from ascendjax.core.arith import AnyArray
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described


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
) -> jax.Array:
    """A convolution's gradient for its input: summed in float32, and rounded once.

    Args:
        grad_output: the gradient for its output, (N, Cout, Do, Ho, Wo), as float16, bfloat16 or
            float32.
        weight: (Cout, Cin / groups, KD, KH, KW), of the same type.
        input_shape: (N, Cin, D, H, W).
        stride, padding, dilation, groups: the convolution's, as in `Conv3DProblem`.
        hf32: round float32 operands to 11 mantissa bits first.

    Returns:
        The gradient in NCDHW, of the operands' type.
    """
    steps = stride, padding, dilation, groups, hf32
    return _transposed(*plan_backprop_input(grad_output, weight, input_shape, *steps))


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
) -> jax.Array:
    """A convolution's gradient for its weight. The chip adds it up in no fixed order.

    Args:
        x: its input, (N, Cin, D, H, W), as float16, bfloat16 or float32.
        grad_output: the gradient for its output, (N, Cout, Do, Ho, Wo), of the same type.
        weight_shape: (Cout, Cin / groups, KD, KH, KW).
        stride, padding, dilation, groups: the convolution's, as in `Conv3DProblem`.
        hf32: round float32 operands to 11 mantissa bits first.

    Returns:
        The gradient as float32, whatever the operands' type. PyTorch then casts it to the weight's.
    """
    call = plan_backprop_filter(
        x, grad_output, weight_shape, stride, padding, dilation, groups, hf32
    )
    return _weight_gradient(call.left, call.right, call.problem)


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
) -> jax.Array:
    """The transposed convolution, which the chip runs as `conv3d_backprop_input`.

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
        hf32: round float32 operands to 11 mantissa bits first.

    Returns:
        (N, Cout, Do, Ho, Wo), of the type of `x`.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 2, 1, 1, 2), "float16"), np.ones((2, 1, 1, 1, 3), "float16")
    >>> conv3d_transpose(x, weight, stride=2).ravel().tolist()
    [2.0, 2.0, 4.0, 2.0, 2.0]
    """
    steps = stride, padding, dilation, groups, hf32
    return _transposed(*plan_transpose(x, weight, bias, output_padding, *steps))


class Call(NamedTuple):
    """Checked tensors, and the forward convolution that they belong to."""

    left: AnyArray
    right: AnyArray
    bias: AnyArray | None
    problem: Conv3DProblem


def plan_backprop_input(
    grad_output: ArrayLike,
    weight: ArrayLike,
    input_shape: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
) -> Call:
    api = "conv3d_backprop_input"
    grad, weight = as_array(grad_output, f"{api}: grad_output"), as_array(weight, f"{api}: weight")
    problem = Conv3DProblem(
        input_shape, weight.shape, stride, padding, dilation, weight.dtype, groups=groups, hf32=hf32
    )
    _require_gradient(api, grad, problem)
    return Call(grad, weight, None, problem)


def plan_backprop_filter(
    x: ArrayLike,
    grad_output: ArrayLike,
    weight_shape: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
) -> Call:
    api = "conv3d_backprop_filter"
    x, grad = as_array(x, f"{api}: x"), as_array(grad_output, f"{api}: grad_output")
    problem = Conv3DProblem(
        x.shape, weight_shape, stride, padding, dilation, x.dtype, groups=groups, hf32=hf32
    )
    _require_gradient(api, grad, problem)
    return Call(x, grad, None, problem)


def plan_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    output_padding: PerAxis,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    hf32: bool,
) -> Call:
    api = "conv3d_transpose"
    x, weight = as_array(x, f"{api}: x"), as_array(weight, f"{api}: weight")
    problem = transposed_problem(
        x.shape, weight.shape, stride, padding, output_padding, dilation, x.dtype, groups, hf32
    )
    bias = None if bias is None else as_array(bias, f"{api}: bias")
    _require_transposable(api, weight, bias, problem)
    return Call(x, weight, bias, problem)


def _require_gradient(api: str, grad: AnyArray, problem: Conv3DProblem) -> None:
    require_indexable(api, problem)
    if (grad.shape, grad.dtype) != (problem.output_shape, problem.dtype):
        raise AscendError(
            f"{api}: grad_output is {described(grad)}, but this convolution gives "
            f"{problem.dtype}{list(problem.output_shape)}."
        )


def _require_transposable(
    api: str, weight: AnyArray, bias: AnyArray | None, problem: Conv3DProblem
) -> None:
    require_indexable(api, problem)
    if weight.dtype != problem.dtype:
        raise AscendError(f"{api}: x is {problem.dtype} and weight is {weight.dtype}; cast one.")
    channels = problem.input_shape[1]
    if bias is not None and (
        bias.shape != (channels,) or bias.dtype not in (problem.dtype, "float32")
    ):
        raise AscendError(
            f"{api}: bias is {described(bias)}, but this convolution takes "
            f"{problem.dtype}[{channels}]."
        )


@functools.partial(jax.jit, static_argnums=3)
def _transposed(
    x: jax.Array, weight: jax.Array, bias: jax.Array | None, problem: Conv3DProblem
) -> jax.Array:
    out = input_gradient(x, weight, problem)
    if bias is None:
        return out
    per_channel = bias.astype(jnp.float32).reshape(1, -1, 1, 1, 1)
    return rounded_to(out.astype(jnp.float32) + per_channel, problem.dtype)


_weight_gradient = jax.jit(weight_gradient, static_argnums=2)
