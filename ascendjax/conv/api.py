"""conv3d and conv3d_ncdhw: check in Python, then call one jitted body."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from ascendjax.conv.engines.choice import Engine, engine_named
from ascendjax.conv.forward import BLOCKED, FRACTAL, PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import Operands, checked_operands, operands_of
from ascendjax.conv.problem import Conv3DProblem, Padding, PerAxis, mode_of, with_rank
from ascendjax.conv.tiling.check import runnable
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.args import as_flag
from ascendjax.core.chips import SocLike
from ascendjax.core.words import ArrayLike, as_array
from ascendjax.cube.mode import CubeMode, cube_mode, saturated


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling,
    bias: ArrayLike | None = None,
    *,
    saturate: bool = False,
    hf32: bool = False,
    strict: bool = False,
    soc: SocLike = "A2",
    engine: str = "tiled",
) -> jax.Array:
    """Convolve tensors in the device's layouts, as the tiling directs.

    Sums are float32, and are rounded once, to nearest even. They start from the bias and take K in
    blocks of `kAL1`, in order. The result is bit-exact wherever those sums are. Channel pad lanes
    are ignored, and zero in the result. As on the cube, an input that is not finite spoils the
    other groups that are merged with its own.

    Args:
        x: the input in NDC1HWC0, as float16, bfloat16 or float32; int8 gives its int32 sums. A 2-D
            layer may have its input, and so its output, in NC1HWC0, and its weight in FRACTAL_Z.
        weight: in FRACTAL_Z_3D for the tiling's groups, of the same type.
        tiling: a static one that obeys R1 to R7. It need not fit a chip's buffers.
        bias: one value per output channel, of the data's type. For bfloat16, also float32.
        saturate: turn infinities into the finite limits and NaN into 0, where by default they stay.
        hf32: round float32 operands first, as PyTorch on an NPU does: on A2, to 11 mantissa bits.
        strict: refuse float32 and groups, which the operator takes and the API does not.
        soc: the chip, which decides the width of HF32.
        engine: "tiled" walks the tiling, on any backend. "library" is one of XLA's own
            convolutions, which adds in its own order, and is quicker on a GPU or TPU.

    Returns:
        The output in NDC1HWC0, of the type of `x`.
    """
    x = as_array(x, "conv3d: x")
    mode = cube_mode("Conv3D", soc, x.dtype, as_flag(hf32, "Conv3D: hf32"))
    tiling = runnable("conv3d", tiling, mode, strict)
    is_picture = x.ndim == 5 and tiling.orgDi == tiling.orgDo == 1 and x.shape[-1] == mode.c0
    operands = checked_operands(
        "conv3d", x[:, None] if is_picture else x, weight, bias, tiling, hf32
    )
    chosen = engine_named("conv3d", engine, has_tiling=True)
    out = _conv3d(operands, tiling, mode, bool(saturate), chosen)
    return out[:, 0] if is_picture else out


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
    engine: str | None = None,
) -> jax.Array:
    """Run `conv3d` on tensors in PyTorch's layouts.

    Args:
        x: (N, Cin, D, H, W), as float16, bfloat16 or float32; int8 gives its int32 sums. A 2-D
            layer leaves out D, here and below, and a 1-D layer H too.
        weight: (Cout, Cin / groups, KD, KH, KW), of the same type.
        bias: one value per output channel, of the data's type. For bfloat16, also float32.
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), or another of the forms that `Conv3DProblem` takes.
        dilation: an int, or (D, H, W).
        tiling: for the same shapes, stride, padding and dilation. By default, `get_tiling`'s.
        saturate: turn infinities into the finite limits and NaN into 0.
        soc: the chip, which decides the default tiling and the width of HF32.
        groups: into how many independent parts the channels are split.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.
        engine: "tiled" or "library", as for `conv3d`. By default it is "tiled" if a tiling is
            given, and else the quickest way on this backend, in an order of addition of its own.

    Returns:
        The output as (N, Cout, Do, Ho, Wo), of the type of `x`.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 3, 4, 5, 5), "float16"), np.ones((8, 3, 3, 3, 3), "float16")
    >>> conv3d_ncdhw(x, weight, padding=1)[0, 0, 1, 1].tolist()
    [54.0, 81.0, 81.0, 81.0, 54.0]
    """
    api = "conv3d_ncdhw"
    x = as_array(x, f"{api}: x")
    weight = as_array(weight, f"{api}: weight")
    problem = Conv3DProblem(
        input_shape=x.shape,
        weight_shape=weight.shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        dtype=x.dtype,
        bias=bias is not None,
        groups=groups,
        hf32=hf32,
    )
    operands = operands_of(api, x, weight, bias, problem)
    chosen = engine_named(api, engine, has_tiling=tiling is not None)
    tiling = tiling_for(api, problem, tiling, soc)
    return _conv3d_ncdhw(operands, tiling, mode_of(problem, soc), bool(saturate), chosen)


@functools.partial(jax.jit, static_argnames=("saturate", "engine"))
def _conv3d(
    operands: Operands, tiling: TConv3DApiTiling, mode: CubeMode, saturate: bool, engine: Engine
) -> jax.Array:
    """Convolve checked operands that are in the device's layouts."""
    plan = ConvPlan(
        problem=operands.problem,
        mode=mode,
        tiling=tiling,
        engine=engine,
        data_format=BLOCKED,
        weight_format=FRACTAL,
    )
    x, weight, start = operands.for_the_cube()
    out = convolve(plan, x, weight, start)
    return saturated(out) if saturate else out


@functools.partial(jax.jit, static_argnames=("saturate", "engine"))
def _conv3d_ncdhw(
    operands: Operands, tiling: TConv3DApiTiling, mode: CubeMode, saturate: bool, engine: Engine
) -> jax.Array:
    """Convolve checked operands that are in PyTorch's layouts."""
    plan = ConvPlan(
        problem=operands.problem,
        mode=mode,
        tiling=tiling,
        engine=engine,
        data_format=PLAIN,
        weight_format=PLAIN,
    )
    x = jnp.reshape(operands.x, plan.problem.input_shape)
    weight = jnp.reshape(operands.weight, plan.problem.weight_shape)
    out = convolve(plan, x, weight, operands.start())
    out = out.reshape(with_rank(out.shape, operands.x.ndim))
    return saturated(out) if saturate else out
