"""A grouped convolution, as the chip runs it: one merged group after another."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import under_taps
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, counting
from ascendjax.core.fusion import all_finite
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat

_MOST_UNROLLED_TAPS = 128
_PLAIN, _FRACTAL = LAYOUTS[DataFormat.NCDHW], LAYOUTS[DataFormat.FRACTAL_Z_3D]


def grouped_conv(
    dense_conv: Callable[[Array, Array, Array, Tiling], Array],
    x: Array,
    weight: Array,
    bias: Array,
    t: Tiling,
    p: CubeMode,
) -> Array:
    """`dense_conv` runs one merged group. All tensors are in the device's layouts."""
    shape = (t.orgCo, t.orgCi // t.groups, t.kernelD, t.kernelH, t.kernelW)
    plain = Conversion(_FRACTAL, _PLAIN, (), shape, p.c0, t.groups)(weight)

    def merged() -> Array:
        # Stored anew, so that whatever lay between the groups is ignored, as pad lanes are.
        clean = Conversion(_PLAIN, _FRACTAL, (), shape, p.c0, t.groups)(plain)
        return _by_merged_groups(dense_conv, x, clean, bias, t, p)

    if not t.groups == t.orgCi == t.orgCo or math.prod(shape[2:]) > _MOST_UNROLLED_TAPS:
        return merged()
    # Leaving out the zeros between groups changes nothing, unless one meets an infinity or NaN.
    return lax.cond(all_finite(x), lambda: _lane_by_lane(x, plain, bias, t, p), merged)


def _by_merged_groups(
    dense_conv: Callable[[Array, Array, Array, Tiling], Array],
    x: Array,
    weight: Array,
    bias: Array,
    t: Tiling,
    p: CubeMode,
) -> Array:
    merging, one, blocks = (
        geometry.merging(t, p),
        geometry.one_merged_group(t, p),
        geometry.c1(t, p),
    )
    x = _without_pad_lanes(x, t.orgCi)
    x = jnp.pad(x, [(0, 0), (0, 0), (0, merging.count * blocks - x.shape[2]), *[(0, 0)] * 3])
    weights = weight.reshape(merging.count, t.kernelD, *weight.shape[1:])
    biases = jnp.pad(bias, (0, merging.count * merging.outputs - t.orgCo)).reshape(
        merging.count, -1
    )

    def convolve(group: Array) -> Array:
        own = lax.dynamic_slice_in_dim(x, group * blocks, blocks, axis=2)
        return dense_conv(own, weights[group], biases[group], one)

    out = jnp.moveaxis(lax.map(convolve, counting(merging.count)), 0, 2)
    out = out.reshape(*out.shape[:2], -1, *out.shape[4:])[:, :, : ceil_div(t.orgCo, p.c0)]
    return _without_pad_lanes(out, t.orgCo)


def _lane_by_lane(x: Array, weight: Array, bias: Array, t: Tiling, p: CubeMode) -> Array:
    """A depthwise convolution, where each lane meets only its own weights."""
    (depth, height, width), c1 = geometry.axes(t), x.shape[2]

    def as_lanes(per_channel: Array) -> Array:
        return jnp.pad(per_channel, (0, c1 * p.c0 - t.orgCo)).reshape(1, 1, c1, 1, 1, p.c0)

    sides = [(axis.before, axis.after) for axis in (depth, height, width)]
    padded = jnp.pad(
        _without_pad_lanes(x, t.orgCi).astype(jnp.float32),
        [(0, 0), sides[0], (0, 0), *sides[1:], (0, 0)],
    )
    weight, per_plane = weight.astype(jnp.float32), []
    for kd, planes in enumerate(under_taps(padded, depth, 1)):
        products = [
            window * as_lanes(weight[:, 0, kd, kh, kw])
            for kh, rows in enumerate(under_taps(planes, height, 3))
            for kw, window in enumerate(under_taps(rows, width, 4))
        ]
        per_plane.append(sum(products[1:], products[0]))
    sums = as_lanes(bias) + 0.0
    step = max(t.kAL1 // (geometry.c1(t, p) * geometry.k_unit(t, p)), 1)
    for first in range(0, t.kernelD, step):
        sums += sum(per_plane[first + 1 : first + step], per_plane[first])
    return lax.optimization_barrier(sums.astype(x.dtype))


def _without_pad_lanes(blocked: Array, channels: int) -> Array:
    c1, c0 = blocked.shape[2], blocked.shape[5]
    if c1 * c0 == channels:
        return blocked
    is_real = (np.arange(c1 * c0) < channels).reshape(1, 1, c1, 1, 1, c0)
    return jnp.where(is_real, blocked, jnp.zeros((), blocked.dtype))
