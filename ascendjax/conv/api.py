"""conv3d and conv3d_ncdhw: check in Python, then call one jitted body."""

from __future__ import annotations

import functools

import jax

from ascendjax.conv.backward.derivative import PLAIN, ConvPlan, differentiable_conv
from ascendjax.conv.operands import Operands, checked_operands, operands_of
from ascendjax.conv.precision import precision_for, saturated
from ascendjax.conv.problem import Conv3DProblem, Padding, PerAxis
from ascendjax.conv.tiling.check import runnable
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.chips import SocLike
from ascendjax.core.words import ArrayLike, as_array


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling,
    bias: ArrayLike | None = None,
    *,
    saturate: bool = False,
    hf32: bool = False,
    strict: bool = False,
) -> jax.Array:
    """Convolve tensors in the device's layouts, as the tiling directs.

    Sums are float32, and are rounded once, to nearest even. On a CPU they start from the bias and
    take K in blocks of `kAL1`, in order; a GPU or TPU has an order of its own. The result is
    bit-exact wherever those sums are. Channel pad lanes are ignored, and zero in the result. As on
    the cube, an input that is not finite spoils the other groups that are merged with its own.

    Args:
        x: the input in NDC1HWC0, as float16, bfloat16 or float32.
        weight: in FRACTAL_Z_3D for the tiling's groups, of the same type.
        tiling: a static one that obeys R1 to R7. It need not fit a chip's buffers.
        bias: one value per output channel; float16 for float16 data, else float32.
        saturate: turn infinities into the finite limits and NaN into 0, where by default they stay.
        hf32: round float32 operands to 11 mantissa bits first, as PyTorch on an NPU does.
        strict: refuse float32 and groups, which the operator takes and the API does not.

    Returns:
        The output in NDC1HWC0, of the type of `x`.
    """
    x = as_array(x, "conv3d: x")
    tiling = runnable("conv3d", tiling, precision_for(x.dtype), strict)
    operands = checked_operands("conv3d", x, weight, bias, tiling, hf32)
    return _conv3d(operands, tiling, bool(saturate))


def conv3d_ncdhw(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    tiling: TConv3DApiTiling | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
    groups: int = 1,
    hf32: bool = False,
) -> jax.Array:
    """`conv3d` on tensors in PyTorch's layouts.

    Args:
        x: (N, Cin, D, H, W), as float16, bfloat16 or float32.
        weight: (Cout, Cin / groups, KD, KH, KW), of the same type.
        bias: one value per output channel; float16 for float16 data, else float32.
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), or another of the forms that `Conv3DProblem` takes.
        dilation: an int, or (D, H, W).
        tiling: for the same shapes, stride, padding and dilation. By default, `get_tiling`'s.
        saturate: turn infinities into the finite limits and NaN into 0.
        soc: the chip for which the default tiling is picked.
        groups: into how many independent parts the channels are split.
        hf32: round float32 operands to 11 mantissa bits first.

    Returns:
        The output as (N, Cout, Do, Ho, Wo), of the type of `x`.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 3, 4, 5, 5), "float16"), np.ones((8, 3, 3, 3, 3), "float16")
    >>> conv3d_ncdhw(x, weight, padding=1)[0, 0, 1, 1].tolist()
    [54.0, 81.0, 81.0, 81.0, 54.0]
    """
    api = "conv3d_ncdhw"
    x, weight = as_array(x, f"{api}: x"), as_array(weight, f"{api}: weight")
    problem = Conv3DProblem(
        x.shape,
        weight.shape,
        stride,
        padding,
        dilation,
        x.dtype,
        bias is not None,
        groups=groups,
        hf32=hf32,
    )
    operands = operands_of(api, x, weight, bias, problem)
    return _conv3d_ncdhw(operands, tiling_for(api, problem, tiling, soc), bool(saturate))


@functools.partial(jax.jit, static_argnums=2)
def _conv3d(operands: Operands, tiling: TConv3DApiTiling, saturate: bool) -> jax.Array:
    out = differentiable_conv(ConvPlan(operands.problem, tiling), *operands.for_the_cube())
    return saturated(out) if saturate else out


@functools.partial(jax.jit, static_argnums=2)
def _conv3d_ncdhw(operands: Operands, tiling: TConv3DApiTiling, saturate: bool) -> jax.Array:
    plan = ConvPlan(operands.problem, tiling, PLAIN, PLAIN)
    out = differentiable_conv(plan, operands.x, operands.weight, operands.start())
    return saturated(out) if saturate else out
