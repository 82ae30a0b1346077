"""From one core block's work to cycles: each pipe's time, and how much of it overlaps.

The result never falls as the work grows or as a double buffer is taken away. The search relies on
that: optimistic work gives a lower bound.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import (
    Real,
    Size,
    Truth,
    as_real,
    ceil_div,
    maximum,
    minimum,
    round_up,
    where,
)
from ascendjax.core.chips import Soc
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.search.counts import Stream, Work

FRACTAL_BYTES = GRANULE * BLOCK_BYTES
"""In L0A, for any type."""


class Layer(NamedTuple):
    """What the problem alone decides."""

    input_bytes: Real
    weight_bytes: Real
    cycles_per_fractal: Real
    """Of the img2col load into L0A."""


class Cycles(NamedTuple):
    cube: Real
    mte1: Real
    mte2: Real
    fixpipe: Real
    total: Real


class _Fetch(NamedTuple):
    """Copies out of global memory, in cycles."""

    alone: Real
    """If no other core were reading: their bytes, and each one's latency."""
    shared: Real
    """Their bytes, at this core's share of the bus."""
    cold: Real
    """More for the bytes that no core has read yet, which come from HBM and not from L2."""
    first: Real

    @property
    def cycles(self) -> Real:
        """While one core waits for a copy to start, others use the bus. So only one limit binds."""
        return maximum(self.alone, self.shared) + self.cold


def layer_of(t: Tiling[Size], p: CubeMode, batch: Real) -> Layer:
    volume = as_real(batch) * as_real(t.orgDi) * as_real(t.orgHi) * as_real(t.orgWi)
    inputs = volume * as_real(round_up(t.orgCi, p.c0))
    weights = as_real(geometry.k_total(t, p)) * as_real(round_up(t.orgCo, GRANULE))
    return Layer(inputs * p.item_bytes, weights * p.item_bytes, geometry.img2col_cycles(t))


def rounds_of(blocks: Real, soc: Soc) -> Real:
    """How many times the cores must be dealt a block."""
    if isinstance(blocks, int):
        return ceil_div(blocks, soc.cube_cores)
    # Half a block off keeps an inexact division from rounding a whole number up.
    return jnp.ceil((blocks - 0.5) / soc.cube_cores)


def block_cycles(
    work: Work, doubled: Mapping[Buffer, Truth], bypass: Truth, blocks: Real, layer: Layer, soc: Soc
) -> Cycles:
    """The time of one of `blocks` core blocks, while as many run at once as there are cores."""
    pipes = soc.pipes
    crowding = minimum(blocks, soc.cube_cores) / soc.cube_cores

    shared_per_byte = crowding / pipes.gm_shared_rate
    cold_per_byte = maximum(
        crowding / soc.memory_rate - maximum(shared_per_byte, 1 / pipes.gm_rate), 0
    )

    def fetch(stream: Stream, unique_bytes: Real, rate: Real, overhead: Real) -> _Fetch:
        return _Fetch(
            alone=stream.bytes / rate + stream.copies * overhead,
            shared=stream.bytes * shared_per_byte,
            cold=minimum(stream.bytes, unique_bytes / blocks) * cold_per_byte,
            first=maximum(stream.typical / rate + overhead, stream.typical * shared_per_byte),
        )

    l1_path = pipes.gm_rate, pipes.gm_copy_overhead
    weight_path: tuple[Real, Real] = (
        where(bypass, pipes.bypass_rate, pipes.gm_rate),
        where(bypass, pipes.bypass_overhead, pipes.gm_copy_overhead),
    )
    inputs = fetch(work.input, layer.input_bytes, *l1_path)
    weights = fetch(work.weight, layer.weight_bytes, *weight_path)
    biases = fetch(work.bias, 0, *l1_path)
    issue = work.steps * pipes.l0_load_overhead
    load_l0a = work.l0a_bytes / FRACTAL_BYTES * layer.cycles_per_fractal + issue
    load_l0b = where(bypass, 0, work.l0b_bytes / pipes.l0b_rate + issue)
    cube = work.multiply_cycles + work.steps * pipes.cube_step_overhead
    fixpipe = work.output_bytes / pipes.fixpipe_rate + work.tiles * pipes.fixpipe_overhead
    mte1 = load_l0a + load_l0b
    mte2 = _Fetch._make(a + b + c for a, b, c in zip(inputs, weights, biases, strict=True)).cycles

    # A single buffer stalls its reader while it is filled; a double one only the first time.
    stalls = (
        where(doubled[Buffer.L0A], 0, load_l0a)
        + where(doubled[Buffer.L0B], 0, where(bypass, weights.cycles, load_l0b))
        + where(doubled[Buffer.L0C], 0, fixpipe)
    )
    compute = maximum(cube + stalls, maximum(mte1, fixpipe))

    def wait(buffer: Buffer, stream: Stream, fetched: _Fetch) -> Real:
        # After each refill of a single buffer, the cube also waits for the first load out of it.
        first_loads = minimum(stream.bytes, stream.copies * soc.l0b_bytes / 2) / pipes.l0b_rate
        once = minimum(fetched.first, fetched.cycles)
        return where(doubled[buffer], once, fetched.cycles + first_loads)

    waits = wait(Buffer.AL1, work.input, inputs) + biases.cycles
    waits += where(bypass, 0, wait(Buffer.BL1, work.weight, weights))
    return Cycles(cube, mte1, mte2, fixpipe, maximum(compute + waits, mte2))
