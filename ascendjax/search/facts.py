"""A problem as the lower bound reads it, and whole-number arithmetic in float32.

The bound scores millions of boxes, and float32 vectorises where integer division does not.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Real
from ascendjax.search.counts import RowModel, row_model
from ascendjax.search.timing import Layer, layer_of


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


def facts_of(t: Tiling, setting: Setting, pins: Mapping[str, int]) -> Facts:
    p, height = setting.precision, geometry.axes(t)[1]
    facts = Facts(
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
        pinned={name: pins.get(name, 0) for name in ("mL0", "mAL1", "nL0", "nBL1")},
    )
    return jax.tree.map(lambda value: jnp.asarray(float(value), jnp.float32), facts)


# Whole numbers are divided half a unit off, so that an inexact division cannot cross an integer.
def ceil_ratio(a: Real, b: Real) -> jax.Array:
    return jnp.ceil((a - 0.5) / b)


def floor_ratio(a: Real, b: Real) -> jax.Array:
    return jnp.floor((a + 0.5) / b)


def is_multiple(a: Real, of: Real) -> jax.Array:
    return floor_ratio(a, of) * of == a
