"""The entry to the tiled engine. It runs a layer as the chip does, one merged group at a time."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Num

from ascendjax.conv.engines import depthwise
from ascendjax.conv.engines.tiled.blocks import run_walk
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import arange32, ceil_div
from ascendjax.core.fusion import all_finite
from ascendjax.core.processors import Processor
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat

_PLAIN = LAYOUTS[DataFormat.NCDHW]
_FRACTAL = LAYOUTS[DataFormat.FRACTAL_Z_3D]


def tiled_conv(
    x: Num[Array, "n d c1 h w c0"],
    weight: Num[Array, "kd c1_of_group kh kw n1 16 c0"],
    start: Num[Array, " co"],
    tiling: Tiling,
    mode: CubeMode,
    processor: Processor,
) -> Num[Array, "n do co1 ho wo output_c0"]:
    """Convolve tensors in the device's layouts. Pad lanes are ignored, and zero in the result.

    The operands and the result have the mode's types. `start` is the value from which each
    channel's sum starts, in the accumulator's type.
    """
    engine = run_walk if tiling.groups == 1 else _grouped_conv
    return engine(x, weight, start, tiling, mode, processor)


def _grouped_conv(
    x: Array, weight: Array, start: Array, tiling: Tiling, mode: CubeMode, processor: Processor
) -> Array:
    """Convolve a layer that has several groups."""
    kernel = (tiling.kernelD, tiling.kernelH, tiling.kernelW)
    shape = (tiling.orgCo, tiling.orgCi // tiling.groups, *kernel)
    conversion = functools.partial(
        Conversion, batch=(), shape=shape, c0=mode.c0, groups=tiling.groups
    )
    plain_weight = conversion(src=_FRACTAL, dst=_PLAIN)(weight)

    def merged() -> Array:
        # Stored anew, so that whatever lay between the groups is ignored, as pad lanes are.
        clean_weight = conversion(src=_PLAIN, dst=_FRACTAL)(plain_weight)
        return _by_merged_groups(x, clean_weight, start, tiling, mode, processor)

    def lane_by_lane() -> Array:
        return _lane_by_lane(x, plain_weight, start, tiling, mode)

    is_depthwise = tiling.orgCi == tiling.groups and tiling.orgCo == tiling.groups
    is_small = math.prod(kernel) <= depthwise.MAX_TAPS
    keeps_lanes = mode.output_c0 == mode.c0
    if not (is_depthwise and is_small and keeps_lanes):
        return merged()
    # Leaving out the zeros between groups changes nothing, unless one meets an infinity or NaN.
    return lax.cond(all_finite(x), lane_by_lane, merged)


def _by_merged_groups(
    x: Array, weight: Array, start: Array, tiling: Tiling, mode: CubeMode, processor: Processor
) -> Array:
    """Run each merged group as an ordinary convolution, and join their results."""
    merging = geometry.merging(tiling, mode)
    group_tiling = geometry.one_merged_group(tiling, mode)
    group_blocks = geometry.c1(tiling, mode)

    # Zeros fill up the last merged group.
    x = _zero_pad_lanes(x, tiling.orgCi)
    missing_blocks = merging.count * group_blocks - x.shape[2]
    x = jnp.pad(x, [(0, 0), (0, 0), (0, missing_blocks), (0, 0), (0, 0), (0, 0)])
    missing_outputs = merging.count * merging.outputs - tiling.orgCo
    starts = jnp.pad(start, (0, missing_outputs)).reshape(merging.count, -1)
    weights = weight.reshape(merging.count, tiling.kernelD, *weight.shape[1:])

    def convolve(group: Array) -> Array:
        group_x = lax.dynamic_slice_in_dim(x, group * group_blocks, group_blocks, axis=2)
        return run_walk(group_x, weights[group], starts[group], group_tiling, mode, processor)

    by_group = lax.map(convolve, arange32(merging.count))
    # Each group's channel blocks follow those of the group before it.
    out = lax.collapse(jnp.moveaxis(by_group, 0, 2), 2, 4)
    out = out[:, :, : ceil_div(tiling.orgCo, mode.output_c0)]
    return _zero_pad_lanes(out, tiling.orgCo)


def _lane_by_lane(x: Array, weight: Array, start: Array, tiling: Tiling, mode: CubeMode) -> Array:
    """Run a depthwise layer, in which each lane meets only its own weights. They are in NCDHW."""
    blocks = x.shape[2]
    x = _zero_pad_lanes(x, tiling.orgCi).astype(mode.accumulator_dtype)
    weight = weight.astype(mode.accumulator_dtype)

    def as_lanes(per_channel: Array) -> Array:
        padded = jnp.pad(per_channel, (0, blocks * mode.c0 - tiling.orgCo))
        return padded.reshape(1, 1, blocks, 1, 1, mode.c0)

    def multiply(window: Array, kd: int, kh: int, kw: int) -> Array:
        return window * as_lanes(weight[:, 0, kd, kh, kw])

    products = depthwise.tap_products(x, geometry.axes(tiling), (1, 3, 4), multiply)
    plane_sums = [depthwise.add_in_order(plane) for plane in products]

    # As on the cube, each kAL1 block is summed alone before it joins the total.
    k_per_plane = geometry.c1(tiling, mode) * geometry.k_unit(tiling, mode)
    planes_per_block = max(tiling.kAL1 // k_per_plane, 1)
    # The zero stands for the products between groups, which turn a start of -0 into +0.
    sums = as_lanes(start) + 0
    for first in range(0, tiling.kernelD, planes_per_block):
        sums += depthwise.add_in_order(plane_sums[first : first + planes_per_block])

    # Without the barrier, a caller's jit may drop the rounding if the result is widened again.
    return lax.optimization_barrier(sums.astype(mode.output_dtype))


def _zero_pad_lanes(blocked: Array, channels: int) -> Array:
    """Set every lane of an NDC1HWC0 tensor past its real channels to zero."""
    _, _, c1, _, _, c0 = blocked.shape
    if c1 * c0 == channels:
        return blocked
    is_real = (np.arange(c1 * c0) < channels).reshape(1, 1, c1, 1, 1, c0)
    return jnp.where(is_real, blocked, jnp.zeros((), blocked.dtype))
