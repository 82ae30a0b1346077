"""Two ways to compute one step of K for one output block. They differ only in speed.

Both take the step's zero-padded input as (planes, rows, columns, channels), and return float32
sums as (planes, rows, Wo, output channels). Products of 16-bit values are exact in either.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import Axis, under_taps
from ascendjax.conv.forward.walk import Backend, KRun, Walk
from ascendjax.conv.precision import GRANULE
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, counting

_THIN_CHANNELS = 256
"""Up to this many output channels, jax 0.10 may find one row too light to share among threads."""


def real_channels(t: Tiling, blocked: Array, first_c1: Array | int) -> Array:
    """Merge the last two axes, (C1, C0), and drop or zero the pad lanes."""
    *outer, blocks, c0 = blocked.shape
    merged = blocked.reshape(*outer, blocks * c0)
    if blocks * c0 >= t.orgCi or t.orgCi % c0 == 0:
        return merged[..., : t.orgCi]
    is_real = first_c1 * c0 + counting(blocks * c0) < t.orgCi
    return jnp.where(jnp.broadcast_to(is_real, merged.shape), merged, 0)


@dataclasses.dataclass(frozen=True)
class PatchProduct:
    """img2col, then one matrix product. The weights stay in FRACTAL_Z_3D until their step."""

    t: Tiling
    weight: Array
    operand_type: np.dtype

    def taps(self, run: KRun, kd: Array, c1: Array, n1: Array, width: int) -> Array:
        """The step's weights; here as (output channels, K)."""
        zero, t = jnp.zeros_like(kd), self.t
        sizes = (run.planes, run.c1, t.kernelH, t.kernelW, width, GRANULE, self.weight.shape[-1])
        taps = lax.dynamic_slice(self.weight, (kd, c1, zero, zero, n1, zero, zero), sizes)
        taps = taps.astype(self.operand_type).transpose(4, 5, 2, 3, 0, 1, 6)
        return real_channels(t, taps, c1).reshape(width * GRANULE, -1)

    def is_finite(self, taps: Array) -> Array:
        return jnp.isfinite(taps).all(axis=1)

    def multiply(self, rows: Array, taps: Array) -> Array:
        _, height, width = geometry.axes(self.t)
        patches = _unfold(_unfold(rows, width, 2), height, 1)
        sums = lax.dot_general(
            patches.reshape(-1, patches.shape[-1]),
            taps,
            (((1,), (1,)), ((), ())),
            precision=lax.Precision.HIGHEST,
            preferred_element_type=jnp.float32,
        )
        return sums.reshape(*patches.shape[:-1], -1)


class PlaneConvolution:
    """One 2-D convolution, which on a CPU never writes whole patches out."""

    operand_type = np.dtype("float32")

    def __init__(self, t: Tiling, weight: Array) -> None:
        self.t, self.c0 = t, weight.shape[-1]
        taps = real_channels(t, weight.astype(jnp.float32).transpose(2, 3, 0, 4, 5, 1, 6), 0)
        taps = taps.reshape(t.kernelH, t.kernelW, t.kernelD, -1, t.orgCi).swapaxes(3, 4)
        self.weight = jnp.pad(taps, [(0, 0)] * 3 + [(0, -t.orgCi % self.c0), (0, 0)])

    def taps(self, run: KRun, kd: Array, c1: Array, n1: Array, width: int) -> Array:
        """The step's weights; here as (KH, KW, input channels, output channels)."""
        zero, t = jnp.zeros_like(kd), self.t
        sizes = (t.kernelH, t.kernelW, run.planes, min(run.c1 * self.c0, t.orgCi), width * GRANULE)
        taps = lax.dynamic_slice(self.weight, (zero, zero, kd, c1 * self.c0, n1 * GRANULE), sizes)
        return taps.reshape(t.kernelH, t.kernelW, -1, width * GRANULE)

    def is_finite(self, taps: Array) -> Array:
        return jnp.isfinite(taps).all(axis=(0, 1, 2))

    def multiply(self, rows: Array, taps: Array) -> Array:
        _, height, width = geometry.axes(self.t)
        pitch = ceil_div(rows.shape[2], width.stride)
        joints_waste_much = pitch > 1.25 * width.out
        if taps.shape[3] > _THIN_CHANNELS or joints_waste_much:
            return _convolve(rows, taps, height, width)
        # Laid end to end, light rows make one heavy row. Windows across a joint are dropped.
        rows = jnp.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % width.stride), (0, 0)])
        lines = jnp.stack(under_taps(rows, height, 1))
        _, planes, count, _, depth = lines.shape
        lines = lines.reshape(1, height.kernel, -1, depth)
        sums = _convolve(lines, taps, height._replace(stride=1, dilation=1), width)[0, 0]
        sums = jnp.pad(sums, [(0, pitch - width.out), (0, 0)])
        return sums.reshape(planes, count, pitch, -1)[:, :, : width.out]


def _convolve(rows: Array, taps: Array, height: Axis, width: Axis) -> Array:
    # Adjacent columns are one run in memory, which is quicker as one long row of the kernel.
    run = rows.shape[3] if width.dilation == 1 else 1
    return lax.conv_general_dilated(
        rows.reshape(*rows.shape[:2], rows.shape[2] * run, -1),
        taps.reshape(taps.shape[0], width.kernel * run, -1, taps.shape[3]),
        (height.stride, width.stride * run),
        "VALID",
        rhs_dilation=(height.dilation, width.dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=lax.Precision.HIGHEST,
    )


Lowering = PatchProduct | PlaneConvolution


def choose_lowering(t: Tiling, weight: Array, walk: Walk, backend: Backend) -> Lowering:
    if not backend.is_cpu:
        return PatchProduct(t, weight, weight.dtype)
    # The convolution saves copying overlapped patches, but has to transpose all of the weights.
    patches_overlap = any(axis.span > axis.stride for axis in geometry.axes(t)[1:])
    if patches_overlap and walk.block_rows * t.orgWo * len(walk.origins()) > t.orgCo:
        return PlaneConvolution(t, weight)
    return PatchProduct(t, weight, np.dtype("float32"))


def _unfold(rows: Array, axis: Axis, position: int) -> Array:
    """img2col along one axis: its kernel taps become the slowest part of the last axis."""
    if axis.span == axis.kernel == axis.stride:
        outer, inner = rows.shape[:position], rows.shape[position + 1 :]
        split = jnp.moveaxis(rows.reshape(*outer, -1, axis.kernel, *inner), position + 1, -2)
        return split.reshape(*split.shape[:-2], -1)
    return jnp.concatenate(under_taps(rows, axis, position), axis=-1)
