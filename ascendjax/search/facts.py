"""A problem as the lower bound reads it, and whole-number arithmetic in float32.

The bound scores millions of boxes, and float32 vectorises where integer division does not.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Real
from ascendjax.search.counts import RowModel, row_model
from ascendjax.search.timing import Layer, layer_of

_PINNED = ("mL0", "mAL1", "nL0", "nBL1")


class Facts(NamedTuple):
    """Run-time numbers, so that another layer compiles nothing."""

    batch: Real
    merged_groups: Real
    planes: Real
    channels: Real
    m: Real
    k: Real
    unit: Real
    output_width: Real
    input_height: Real
    stride_h: Real
    span_h: Real
    row_bytes: Real
    """Of one input row of one channel block."""
    bias_bytes: Real
    rows: RowModel
    layer: Layer
    pinned: Mapping[str, Real]
    """The pinned M and N tile sizes, or 0."""

    def packed(self) -> np.ndarray:
        """As one array, which reaches a device much sooner than thirty."""
        pinned = (self.pinned[name] for name in _PINNED)
        return np.array([*self[:-3], *self.rows, *self.layer, *pinned], np.float32)

    @classmethod
    def unpacked(cls, numbers: jax.Array) -> "Facts":
        values = iter(numbers)
        plain = [next(values) for _ in cls._fields[:-3]]
        rows, layer = (kind._make(next(values) for _ in kind._fields) for kind in (RowModel, Layer))
        return cls._make([*plain, rows, layer, dict(zip(_PINNED, values, strict=True))])


def facts_of(t: Tiling, setting: Setting, pins: Mapping[str, int]) -> Facts:
    p, height = setting.mode, geometry.axes(t)[1]
    return Facts(
        batch=setting.batch,
        merged_groups=geometry.merging(t, p).count,
        planes=t.orgDo,
        channels=geometry.n_total(t, p),
        m=geometry.m_total(t),
        k=geometry.k_total(t, p),
        unit=geometry.k_unit(t, p),
        output_width=t.orgWo,
        input_height=height.size,
        stride_h=height.stride,
        span_h=height.span,
        row_bytes=t.orgWi * p.block_bytes,
        bias_bytes=setting.bias_bytes,
        rows=row_model(t, p),
        layer=layer_of(t, p, setting.batch),
        pinned={name: pins.get(name, 0) for name in _PINNED},
    )


# Whole numbers are divided half a unit off, so that an inexact division cannot cross an integer.
def ceil_ratio(a: Real, b: Real) -> jax.Array:
    return jnp.ceil((a - 0.5) / b)


def floor_ratio(a: Real, b: Real) -> jax.Array:
    return jnp.floor((a + 0.5) / b)


def is_multiple(a: Real, of: Real) -> jax.Array:
    return floor_ratio(a, of) * of == a
