"""The unrounded convolution in float32, arranged so that its transposes are quick and small.

Derivatives come from here. `lax.conv_general_dilated` would do, but on a CPU its transposes are
many times slower than its forward pass. This one takes a band of output rows at a time, and the
backward pass gathers that band's patches again.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

from ascendjax.conv.axis import Axis, live_taps, under_taps
from ascendjax.conv.problem import Conv3DProblem, over_groups
from ascendjax.core.arith import ceil_div, counting, varying_zeros

WORKING_SET = 8 * 2**20
"""Bytes for one band's patches and sums, unless a single row takes more."""
_MOST_UNROLLED_TAPS = 128


def banded_conv(
    x: Float32[Array, "n ci d h w"],
    weight: Float32[Array, "co ci_of_group kd kh kw"],
    problem: Conv3DProblem,
    working_set: int = WORKING_SET,
) -> Float32[Array, "n co do ho wo"]:
    """Linear in each of the two tensors."""
    if problem.groups == 1:
        return _one_group(x, weight, problem, working_set)
    if weight.shape[1] == 1 and math.prod(weight.shape[2:]) <= _MOST_UNROLLED_TAPS:
        return _channel_by_channel(x, weight, problem)
    share = max(working_set // problem.groups, working_set // 16)
    return over_groups(functools.partial(_one_group, working_set=share), x, weight, problem)


def _channel_by_channel(x: Array, weight: Array, problem: Conv3DProblem) -> Array:
    """With one input channel in each group, there is no matrix to multiply."""
    depth, height, width = problem.axes
    padded = jnp.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in problem.axes)])
    taps = weight.reshape(1, problem.groups, -1, *weight.shape[2:], 1, 1, 1)
    products = [
        window[:, :, None] * taps[:, :, :, kd, kh, kw]
        for kd, planes in enumerate(under_taps(padded, depth, 2))
        for kh, rows in enumerate(under_taps(planes, height, 3))
        for kw, window in enumerate(under_taps(rows, width, 4))
    ]
    return functools.reduce(jnp.add, products).reshape(problem.output_shape)


def _one_group(x: Array, weight: Array, problem: Conv3DProblem, working_set: int) -> Array:
    (batch, co, do, ho, wo), (depth, height, width) = problem.output_shape, problem.axes
    taps = live_taps(depth) or range(depth.kernel)
    weight = weight[:, :, taps.start : taps.stop]
    depth = depth._replace(kernel=len(taps), before=depth.before - taps.start * depth.dilation)
    sides = [
        (axis.before, axis.reach(out) - axis.before - axis.size, 0)
        for axis, out in zip((depth, height, width), (do, ho, wo), strict=True)
    ]
    x = lax.pad(x, np.float32(0), [(0, 0, 0), (0, 0, 0), *sides])
    x, matrix, shifts = _fold_width(x, weight, width)

    # A patch is made of whole rows of the input: one for each tap along D and H, and each channel.
    _, channels, planes, rows, columns = x.shape
    kd, kh, channel = np.indices((depth.kernel, height.kernel, channels), np.int32).reshape(3, -1)
    patch_rows = (channel * planes + kd * depth.dilation) * rows + kh * height.dilation
    source, total = x.reshape(-1, columns), batch * do * ho
    bands = ceil_div(total, max(working_set // (4 * columns * sum(matrix.shape)), 1))
    band = ceil_div(total, bands)

    def add_band(out: Array, first: Array) -> tuple[Array, None]:
        number = first + counting(band)
        item, row = jnp.divmod(jnp.minimum(number, total - 1), do * ho)
        corner = (item * channels * planes + row // ho * depth.stride) * rows
        corner += row % ho * height.stride
        products = _multiply(matrix, source, patch_rows[:, None] + corner[None])
        parts = zip(jnp.split(products, len(shifts)), shifts, strict=True)
        sums = functools.reduce(jnp.add, (part[..., at : at + wo] for part, at in parts))
        target = jnp.where(number < total, item * co * do * ho + row, out.shape[0])
        target = target[None] + counting(co)[:, None] * do * ho
        # Adding in place transposes to a plain read. Stacking the bands would cost two copies.
        return out.at[target].add(sums, mode="drop"), None

    out = varying_zeros((x, weight), (co * total, wo), np.float32)
    out, _ = lax.scan(add_band, out, counting(bands) * band)
    return out.reshape(problem.output_shape)


def _fold_width(x: Array, weight: Array, width: Axis) -> tuple[Array, Array, range]:
    """Move the taps along W into the input's channels or the output's, whichever copies less.

    Returns the input, the weight matrix, and the shift at which each set of outputs is added.
    """
    co, ci = weight.shape[:2]
    if width.stride == 1 and ci * width.kernel > co:
        matrix = weight.transpose(4, 0, 2, 3, 1).reshape(width.kernel * co, -1)
        return x, matrix, range(0, width.span, width.dilation)
    matrix = weight.transpose(0, 2, 3, 4, 1).reshape(co, -1)
    return jnp.concatenate(under_taps(x, width, 4), axis=1), matrix, range(1)


@functools.partial(jax.checkpoint, prevent_cse=False)
def _multiply(matrix: Array, source: Array, rows: Array) -> Array:
    patches = source.at[rows].get(mode="promise_in_bounds")
    products = jnp.matmul(matrix, patches.reshape(len(rows), -1), precision=lax.Precision.HIGHEST)
    return products.reshape(-1, *patches.shape[1:])
