"""quant_conv3d: an int8 convolution, whose exact sums are scaled to floats."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.engines.choice import Engine
from ascendjax.conv.forward import PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import require_indexable, require_same_type
from ascendjax.conv.problem import Conv3DProblem, Padding, PerAxis, with_rank
from ascendjax.conv.tiling.heuristic import plain_tiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, ArrayKind, array_module
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, type_name
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import ArrayLike, TensorLike, as_array, described
from ascendjax.cube.mode import INT8, CubeMode, ScalePath, saturated
from ascendjax.cube.scaling import (
    FEWEST_TERMS_TO_OVERFLOW,
    as_scale,
    integer_bias_types,
    leaving_the_cube,
    scale_factors,
    scaled_mode,
)

_API = "quant_conv3d"


def quant_conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    scale: TensorLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    out_dtype: DTypeLike = "float16",
    offset_x: int = 0,
    soc: SocLike = "A2",
    saturate: bool = False,
    strict: bool = False,
) -> jax.Array:
    """Convolve int8 tensors exactly in int32, which saturates, and scale the sums to floats.

    The type of `scale` picks one of the chip's two paths. A float32 one takes the vector path,
    `sum * scale + bias`. A packed one takes the fixpipe, `(sum + bias) * scale`. Each step rounds
    to float32, also under `jit`.

    Args:
        x: (N, Cin, D, H, W), or with only one or two spatial axes.
        weight: (Cout, Cin / groups, KD, KH, KW), likewise.
        scale: one value, or one for each output channel: float32, or from `pack_scale`.
        bias: one value per output channel: on the vector path float32 or of `out_dtype`, and on
            the fixpipe int32.
        stride, padding, dilation, groups: as for `conv3d_ncdhw`.
        out_dtype: float16 or bfloat16.
        offset_x: what the padding holds, from -128 to 127. The vector path ignores it.
        soc: the chip, which matters only with `strict`.
        saturate: turn infinities into the finite limits and NaN into 0.
        strict: also refuse what the vendor's operators for that chip do not take.

    Returns:
        The output, with its channels first.

    >>> x, weight = np.int8([[[100, -128, 127]]]), np.int8([[[50, -3, 7]]])
    >>> quant_conv3d(x, weight, 0.1, np.float32([20]), padding=1).tolist()
    [[[-99.625, 647.5, -658.0]]]
    """
    x = as_array(x, f"{_API}: x")
    weight = as_array(weight, f"{_API}: weight")
    if x.dtype != INT8.operand_dtype:
        raise AscendError(f"{_API}: x is {type_name(x.dtype)}, and only int8 is modelled.")
    problem = Conv3DProblem(
        x.shape, weight.shape, stride, padding, dilation, x.dtype, groups=groups
    )
    require_indexable(_API, problem)
    require_same_type(_API, weight, problem)
    scaling = checked_scaling(_API, problem, scale, bias, out_dtype, offset_x)
    chip = get_soc(soc)
    if strict:
        _require_vendors_operator(problem, scaling, chip.product.scale_paths, chip.product.name)
    return _quant_conv3d(x, weight, scaling, problem, bool(saturate))


@jax.tree_util.register_static
class PaddingValue(int):
    """The int8 value that a convolution's padding holds."""


class Scaling(NamedTuple):
    """What a convolution of int8 needs besides its two tensors, once it has been checked."""

    factors: AnyArray
    """The scale of each output channel, as it acts."""
    bias: AnyArray | None
    mode: CubeMode
    padding_value: PaddingValue


def checked_scaling(
    api: str,
    problem: Conv3DProblem,
    scale: TensorLike,
    bias: ArrayLike | None,
    out_dtype: DTypeLike,
    offset_x: int,
) -> Scaling:
    """Check a layer's scale, and the arguments whose meaning depends on it."""
    if problem.dtype != INT8.operand_dtype:
        raise AscendError(f"{api}: a scale is for int8, and the input is {problem.dtype}.")
    channels = problem.weight_shape[0]
    scales = as_scale(api, scale, channels)
    mode = scaled_mode(api, scales.dtype.itemsize == 8, out_dtype)
    if bias is not None:
        bias = as_array(bias, f"{api}: bias")
        types = integer_bias_types(mode)
        if bias.shape != (channels,) or bias.dtype not in types:
            raise AscendError(
                f"{api}: bias is {described(bias)}, but with a {scales.dtype} scale it must be "
                f"{channels} values of {listed(types, 'or')}."
            )
    value = padding_value(mode, as_int(offset_x, f"{api}: offset_x", low=-128, high=127))
    return Scaling(scale_factors(scales, mode, channels), bias, mode, PaddingValue(value))


def padding_value(mode: CubeMode, offset_x: int) -> int:
    """Return what the padding holds. Only the fixpipe path heeds `offset_x`."""
    return offset_x if mode.scale_path is ScalePath.FIXPIPE else 0


def with_padding_written(
    problem: Conv3DProblem, x: ArrayKind, value: int
) -> tuple[Conv3DProblem, ArrayKind]:
    """Pad a volume with a value, and return it with the layer that has no padding of its own."""
    sides = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in problem.axes)]
    padded = array_module(x).pad(x, sides, constant_values=value)
    return dataclasses.replace(problem, input_shape=padded.shape, padding=(0,) * 6), padded


def _require_vendors_operator(
    problem: Conv3DProblem, scaling: Scaling, paths: tuple[str, ...], product: str
) -> None:
    """Refuse a call that the model can compute, but that no operator of the product takes."""
    path = scaling.mode.scale_path
    assert path is not None
    if path.value not in paths:
        raise AscendError(f"{_API}: {product} has no convolution on the {path.value} path.")
    if path is ScalePath.VECTOR and (scaling.bias is None or problem.groups > 1):
        raise AscendError(f"{_API}: the vector path needs a bias, and takes no groups.")
    if path is ScalePath.FIXPIPE and scaling.mode.output_dtype != np.float16:
        raise AscendError(f"{_API}: the fixpipe path gives only float16.")


@functools.partial(jax.jit, static_argnames="saturate")
def _quant_conv3d(
    x: jax.Array, weight: jax.Array, scaling: Scaling, problem: Conv3DProblem, saturate: bool
) -> jax.Array:
    """Convolve and scale checked operands."""
    rank = x.ndim
    x = x.reshape(problem.input_shape)
    weight = weight.reshape(problem.weight_shape)
    if scaling.padding_value:
        problem, x = with_padding_written(problem, x, int(scaling.padding_value))

    sums = _sums(problem, x, weight)
    estimate = None
    if math.prod(problem.weight_shape[1:]) >= FEWEST_TERMS_TO_OVERFLOW:
        wide = dataclasses.replace(problem, dtype=np.dtype(np.float32))
        estimate = _sums(wide, jnp.float32(x), jnp.float32(weight))

    per_channel = (1, -1, 1, 1, 1)
    bias = None if scaling.bias is None else jnp.reshape(scaling.bias, per_channel)
    factors = jnp.reshape(scaling.factors, per_channel)
    out = leaving_the_cube(sums, estimate, bias, factors, scaling.mode)
    out = out.reshape(with_rank(out.shape, rank))
    return saturated(out) if saturate else out


def _sums(problem: Conv3DProblem, x: jax.Array, weight: jax.Array) -> jax.Array:
    """Add up the products. Integers give the same in any order, so any tiling will do."""
    mode = problem.precision
    plan = ConvPlan(
        problem=problem,
        mode=mode,
        tiling=plain_tiling(problem),
        engine=Engine.QUICKEST,
        data_format=PLAIN,
        weight_format=PLAIN,
    )
    return convolve(plan, x, weight, jnp.zeros(len(weight), mode.accumulator_dtype))
