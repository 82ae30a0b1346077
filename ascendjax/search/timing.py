"""From one core block's work to cycles: each pipe's time, and how much of it overlaps.

The result never falls as the work grows or as a double buffer is taken away. The search relies on
that: optimistic work gives a lower bound.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ascendjax.conv import geometry
from ascendjax.conv.geometry import C0, ITEM_BYTES, Buffer
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import Size, Truth, maximum, minimum, round_up, where, wide
from ascendjax.core.chips import Soc
from ascendjax.search.counts import Stream, Work

FRACTAL_BYTES = C0 * C0 * ITEM_BYTES


class Layer(NamedTuple):
    """What the problem alone decides."""

    input_bytes: Any
    weight_bytes: Any
    cycles_per_fractal: Any
    """Of the img2col load into L0A."""


class Cycles(NamedTuple):
    cube: Any
    mte1: Any
    mte2: Any
    fixpipe: Any
    total: Any


def layer_of(t: TConv3DApiTiling, batch: Size) -> Layer:
    volume = wide(batch) * wide(t.orgDi) * wide(t.orgHi) * wide(t.orgWi)
    weights = wide(geometry.k_total(t)) * wide(round_up(t.orgCo, C0))
    channels = wide(round_up(t.orgCi, C0))
    return Layer(volume * channels * ITEM_BYTES, weights * ITEM_BYTES, geometry.img2col_cycles(t))


def block_cycles(
    work: Work, doubled: Mapping[Buffer, Truth], bypass: Truth, blocks: Any, layer: Layer, soc: Soc
) -> Cycles:
    """The time of one of `blocks` core blocks, while as many run at once as there are cores."""
    pipes = soc.pipes
    crowding = minimum(blocks, soc.cube_cores) / soc.cube_cores

    def fetch(stream: Stream, unique_bytes: Any, rate: Any, overhead: Any) -> tuple[Any, Any]:
        """All copies' cycles, and one's. Bytes that no core has read yet come from HBM, not L2."""
        per_byte = maximum(1 / rate, crowding / pipes.gm_shared_rate)
        cold_delay = maximum(crowding / soc.memory_rate - per_byte, 0)
        cold = minimum(stream.bytes, unique_bytes / blocks) * cold_delay
        return (
            stream.bytes * per_byte + cold + stream.copies * overhead,
            stream.typical * per_byte + overhead,
        )

    l1_path = pipes.gm_rate, pipes.gm_copy_overhead
    weight_path = map(where, (bypass,) * 2, (pipes.bypass_rate, pipes.bypass_overhead), l1_path)
    fetch_input, first_input = fetch(work.input, layer.input_bytes, *l1_path)
    fetch_weight, first_weight = fetch(work.weight, layer.weight_bytes, *weight_path)
    fetch_bias, _ = fetch(work.bias, 0, *l1_path)
    issue = work.steps * pipes.l0_load_overhead
    load_l0a = work.l0a_bytes / FRACTAL_BYTES * layer.cycles_per_fractal + issue
    load_l0b = where(bypass, 0, work.l0b_bytes / pipes.l0b_rate + issue)
    cube = work.fractals + work.steps * pipes.cube_step_overhead
    fixpipe = work.output_bytes / pipes.fixpipe_rate + work.tiles * pipes.fixpipe_overhead
    mte1, mte2 = load_l0a + load_l0b, fetch_input + fetch_weight + fetch_bias

    # A single buffer stalls its reader while it is filled; a double one only the first time.
    stalls = (
        where(doubled[Buffer.L0A], 0, load_l0a)
        + where(doubled[Buffer.L0B], 0, where(bypass, fetch_weight, load_l0b))
        + where(doubled[Buffer.L0C], 0, fixpipe)
    )
    compute = maximum(cube + stalls, maximum(mte1, fixpipe))
    waits = (
        where(doubled[Buffer.AL1], minimum(first_input, fetch_input), fetch_input)
        + where(
            bypass, 0, where(doubled[Buffer.BL1], minimum(first_weight, fetch_weight), fetch_weight)
        )
        + fetch_bias
    )
    return Cycles(cube, mte1, mte2, fixpipe, maximum(compute + waits, mte2))
