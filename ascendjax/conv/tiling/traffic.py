"""What a convolution moves, and how long each pipe of a core takes to move it.

These are the counts that the planner, the cost model and the search's lower bound share. Each of
the three says how it cuts M and N, and gets the bytes and the cycles from here.
"""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Real, Size, as_real, maximum, round_up
from ascendjax.core.chips import PipeRates, Soc
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.cube.mode import GRANULE, CubeMode

Amount = TypeVar("Amount", Real, np.ndarray)
"""A count or a time. The planner gives NumPy arrays, with an entry for each candidate."""

_FRACTAL_BYTES = GRANULE * BLOCK_BYTES
"""The size of one fractal in L0A, which is the same for every type."""


class Traffic(NamedTuple):
    """Bytes on each path, and cube steps, over all cores. GM is global memory."""

    gm_to_l1_input: Real
    gm_to_l1_weight: Real
    gm_to_l1_bias: Real
    l1_to_l0a: Real
    l1_to_l0b: Real
    gm_to_l0b: Real
    l0c_to_gm: Real
    cube_steps: Real

    @property
    def gm_to_l1(self) -> Real:
        """Return the bytes of the input, the weight and the bias together."""
        return self.gm_to_l1_input + self.gm_to_l1_weight + self.gm_to_l1_bias


class LayerFigures(NamedTuple):
    """The figures that depend on the layer alone, whatever its tiling."""

    input_bytes: Real
    """The size of the whole input in global memory."""
    weight_bytes: Real
    """The size of the whole weight in global memory."""
    output_bytes: Real
    cycles_per_fractal: Real
    """The time of the img2col load of one fractal into L0A."""


def layer_figures(t: Tiling[Size], mode: CubeMode, batch: Real) -> LayerFigures:
    """Return the sizes of a layer's operands, and the rate at which its input reaches L0A."""
    positions = as_real(batch) * as_real(t.orgDi) * as_real(t.orgHi) * as_real(t.orgWi)
    inputs = positions * as_real(round_up(t.orgCi, mode.c0))
    weights = as_real(geometry.k_total(t, mode)) * as_real(round_up(t.orgCo, GRANULE))
    outputs = as_real(batch) * as_real(t.orgDo) * as_real(t.orgHo) * as_real(t.orgWo)
    return LayerFigures(
        output_bytes=outputs * as_real(t.orgCo) * mode.output_dtype.itemsize,
        input_bytes=inputs * mode.item_bytes,
        weight_bytes=weights * mode.item_bytes,
        cycles_per_fractal=geometry.img2col_cycles(t),
    )


def share_beyond_l2(layer: LayerFigures, soc: Soc) -> Real:
    """Return the share of a layer's three tensors for which L2 has no room."""
    size = layer.input_bytes + layer.weight_bytes + layer.output_bytes
    return maximum(1 - float(soc.l2_bytes) / size, 0)


def cold_bytes(layer: LayerFigures, soc: Soc) -> tuple[Real, Real]:
    """Return how much of the input, and of the weight, is not in L2 when the kernel starts."""
    input_in_l2 = soc.pipes.warm_input * (1 - share_beyond_l2(layer, soc))
    weights = maximum(layer.weight_bytes - soc.pipes.warm_weights * soc.l2_bytes, 0)
    return layer.input_bytes * (1 - input_in_l2), weights


class RowModel(NamedTuple):
    """A run of output positions reads `per_position * positions + halo` rows of the padded input.

    That is the average over where in a row the run starts. It is exact for whole rows.
    """

    per_position: Real
    aligned_halo: Real
    """The halo of a run that starts and ends with an output row."""
    ragged_halo: Real
    """The halo of any other run."""


def row_model(t: Tiling[Size]) -> RowModel:
    """Return the coefficients that say how many input rows a run of output positions reads."""
    height = geometry.height_axis(t)
    stride = as_real(height.stride)
    span = as_real(height.span)
    per_position = stride / as_real(t.orgWo)
    return RowModel(per_position, aligned_halo=span - stride, ragged_halo=span - per_position)


def live_depth_pairs(t: Tiling[Size]) -> Real:
    """Count the pairs of an output plane and a depth tap that read data, and not padding."""
    depth = geometry.depth_axis(t)

    def live_planes(tap: Size | int) -> Real:
        return as_real(depth.live_outputs(tap, t.orgDo))

    if isinstance(t.kernelD, int):
        return sum(live_planes(tap) for tap in range(t.kernelD))

    # A batch of tilings loops as far as its deepest kernel, so the others must skip some taps.
    def add_tap(tap: Size, count: jax.Array) -> jax.Array:
        return count + jnp.where(tap < t.kernelD, live_planes(tap), 0)

    zeros = jnp.zeros_like(live_planes(t.kernelD))
    return lax.fori_loop(jnp.int32(0), jnp.max(t.kernelD), add_tap, zeros)


class TiledAxis(NamedTuple, Generic[Amount]):
    """The part of M or of N that some core blocks compute."""

    stored: Amount
    """Its length in global memory. Along N, that is rounded up to the output's C0."""
    padded: Amount
    """Its length as the cube computes it, rounded up to whole granules."""
    tiles: Amount
    """The number of L0 tiles along it."""


class OnChipWork(NamedTuple, Generic[Amount]):
    """The work of some core blocks, apart from their copies out of global memory."""

    l0a_bytes: Amount
    l0b_bytes: Amount
    output_bytes: Amount
    output_bursts: Amount
    """The runs of memory that the results go to: one for each tile and granule of channels."""
    multiply_cycles: Amount
    """The cube's time, without the overhead of its steps."""


def on_chip_work(
    mode: CubeMode, planes: Amount, m: TiledAxis[Amount], n: TiledAxis[Amount], k: Amount | float
) -> OnChipWork[Amount]:
    """Count what it takes to compute `planes` output planes of `m` by `n` sums of `k` products."""
    # Every tile loads both of its operands, so each is loaded once for every tile along the other.
    return OnChipWork(
        l0a_bytes=planes * m.padded * n.tiles * k * mode.item_bytes,
        l0b_bytes=planes * m.tiles * n.padded * k * mode.item_bytes,
        output_bytes=planes * m.stored * n.stored * mode.output_dtype.itemsize,
        output_bursts=planes * m.tiles * n.padded / GRANULE,
        multiply_cycles=planes * m.padded * n.padded * k / mode.products_per_cycle,
    )


class OnChipCycles(NamedTuple, Generic[Amount]):
    """How long each part of a core is busy with an `OnChipWork`."""

    load_l0a: Amount
    load_l0b: Amount
    """The time of the loads out of L1. There are none if the weights bypass it."""
    cube: Amount
    fixpipe: Amount
    scalar: Amount


def on_chip_cycles(
    work: OnChipWork[Amount],
    steps: Amount,
    tiles: Amount,
    cycles_per_fractal: Amount | float,
    pipes: PipeRates,
) -> OnChipCycles[Amount]:
    """Return how long work keeps each pipe busy, if it takes so many cube steps and tiles."""
    load_overhead = steps * pipes.l0_load_overhead
    stores = tiles * pipes.fixpipe_overhead + work.output_bursts * pipes.fixpipe_burst_overhead
    return OnChipCycles(
        load_l0a=work.l0a_bytes / _FRACTAL_BYTES * cycles_per_fractal + load_overhead,
        load_l0b=work.l0b_bytes / pipes.l0b_rate + load_overhead,
        cube=work.multiply_cycles + steps * pipes.cube_step_overhead,
        fixpipe=work.output_bytes / pipes.fixpipe_rate + stores,
        scalar=steps * pipes.scalar_step,
    )
