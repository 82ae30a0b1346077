"""From one core block's work to cycles: each pipe's time, and how much of it overlaps.

The result never falls as the work grows or as a double buffer is taken away. The search relies on
that, because it means that optimistic work gives a lower bound.

`conv/tiling/planner.py`, which may not import this package, has a rougher form of the copies' time
and of the overlap. `test_planner.py` holds the two forms together.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp

from ascendjax.conv.tiling import geometry, traffic
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.conv.tiling.traffic import LayerFigures, OnChipCycles
from ascendjax.core.arith import Real, Size, Truth, as_real, ceil_div, maximum, minimum, where
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import CubeMode
from ascendjax.search.counts import Transfer, Work


class BlockJob(NamedTuple):
    """Everything but the chip that decides how long one core block takes."""

    work: Work
    doubled: Mapping[Buffer, Truth]
    bypass: Truth
    """Whether the weights go from global memory straight to L0B."""
    blocks: Real
    """The number of blocks in the whole convolution, which share the bus and the cache."""
    layer: LayerFigures


class Cycles(NamedTuple):
    """How long each pipe is busy, and the time from start to end."""

    cube: Real
    mte1: Real
    mte2: Real
    fixpipe: Real
    total: Real

    def times(self, rounds: Real) -> "Cycles":
        """Return the cycles of so many blocks, one after another."""
        return Cycles._make(rounds * part for part in self)

    def with_startup(self, soc: Soc) -> "Cycles":
        """Add the time of launching the kernel to the total."""
        return self._replace(total=self.total + soc.pipes.startup)


class _CopyCycles(NamedTuple):
    """The time of some copies out of global memory."""

    alone: Real
    """The time of their bytes and of each one's latency, if no other core were reading."""
    shared: Real
    """The time of their bytes, at this core's share of the bus."""
    cold: Real
    """The extra time for the bytes that come from HBM, the chip's memory, and not from L2."""
    from_memory: Real
    """The whole time of those bytes."""
    first: Real
    """The time of the first copy alone."""

    @property
    def total(self) -> Real:
        """Return the time of all the copies."""
        # While one core waits for a copy to start, others use the bus, so only one limit binds.
        return maximum(self.alone, self.shared) + self.cold


def block_job(t: Tiling[Size], mode: CubeMode, batch: Real, work: Work) -> BlockJob:
    """Describe a core block of a tiling, given the work that `count_work` found for that block."""
    # `geometry.core_blocks` would stop at 2**30 for arrays, so this counts in real numbers.
    parts = math.prod(as_real(count) for count in geometry.core_splits(t, mode))
    merged_groups = as_real(geometry.merging(t, mode).count)
    return BlockJob(
        work=work,
        doubled=geometry.doubled_buffers(t),
        bypass=geometry.bypasses_l1(t),
        blocks=as_real(batch) * merged_groups * parts,
        layer=traffic.layer_figures(t, mode, batch),
    )


def count_rounds(blocks: Real, soc: Soc) -> Real:
    """Return how many blocks the busiest core gets, if they are dealt to the cores in turn."""
    if isinstance(blocks, int):
        return ceil_div(blocks, soc.cube_cores)
    # Taking half a block off keeps an inexact division from rounding a whole number up.
    return jnp.ceil((blocks - 0.5) / soc.cube_cores)


def block_cycles(job: BlockJob, soc: Soc) -> Cycles:
    """Return the time of one core block, while as many blocks run at once as there are cores."""
    work = job.work
    doubled = job.doubled
    bypass = job.bypass
    pipes = soc.pipes

    bus = _Bus(job.blocks, traffic.share_beyond_l2(job.layer, soc), soc)
    cold_input, cold_weight = traffic.cold_bytes(job.layer, soc)
    inputs = bus.time(work.input, cold_input)
    weights = bus.time(work.weight, cold_weight, bypass)
    # The bias is too small for its first reading from HBM to matter.
    biases = bus.time(work.bias, tensor_bytes=0)
    all_copies = _CopyCycles._make(
        a + b + c for a, b, c in zip(inputs, weights, biases, strict=True)
    )
    mte2 = all_copies.total

    busy: OnChipCycles[Real] = traffic.on_chip_cycles(
        work.on_chip, work.steps, work.tiles, job.layer.cycles_per_fractal, pipes
    )
    load_l0b = where(bypass, 0, busy.load_l0b)
    mte1 = busy.load_l0a + load_l0b
    spilled_bytes = work.on_chip.output_bytes * bus.beyond_l2 * pipes.write_misses
    fixpipe = busy.fixpipe + spilled_bytes * bus.cold_per_byte

    # The cube stalls while a single L0 buffer is filled or emptied.
    fill_l0b = where(bypass, weights.total, load_l0b)
    stalls = (
        where(doubled[Buffer.L0A], 0, busy.load_l0a)
        + where(doubled[Buffer.L0B], 0, fill_l0b)
        + where(doubled[Buffer.L0C], 0, fixpipe)
    )
    compute = maximum(maximum(busy.cube + stalls, busy.scalar), maximum(mte1, fixpipe))

    input_wait = _wait_for_l1(work.input, inputs, doubled[Buffer.AL1], soc)
    weight_wait = _wait_for_l1(work.weight, weights, doubled[Buffer.BL1], soc)
    waits = input_wait + biases.total + where(bypass, 0, weight_wait)
    # Memory answers too slowly for two buffers to hide, so some of its time overlaps nothing.
    unhidden = pipes.cold_stall * minimum(all_copies.from_memory, compute)
    total = maximum(compute + waits, mte2) + unhidden
    return Cycles(cube=busy.cube, mte1=mte1, mte2=mte2, fixpipe=fixpipe, total=total)


class _Bus:
    """The way out of global memory, as one of `blocks` core blocks finds it."""

    def __init__(self, blocks: Real, beyond_l2: Real, soc: Soc) -> None:
        self.blocks = blocks
        self.beyond_l2 = beyond_l2
        self.pipes = soc.pipes
        share_of_cores_reading = minimum(blocks, soc.cube_cores) / soc.cube_cores
        self.shared_per_byte = share_of_cores_reading / soc.pipes.gm_shared_rate
        warm_per_byte = maximum(self.shared_per_byte, 1 / soc.pipes.gm_rate)
        memory_rate = soc.memory_rate / (1 + soc.pipes.memory_slowdown)
        self.cold_per_byte = share_of_cores_reading / memory_rate
        self.extra_per_cold_byte = maximum(self.cold_per_byte - warm_per_byte, 0)

    def time(self, transfer: Transfer, tensor_bytes: Real, bypass: Truth = False) -> _CopyCycles:
        """Return the time of the block's copies out of a tensor, into L1 or past it into L0B."""
        rate: Real = where(bypass, self.pipes.bypass_rate, self.pipes.gm_rate)
        overhead: Real = where(bypass, self.pipes.bypass_overhead, self.pipes.gm_copy_overhead)
        # Each cold byte of the tensor comes from HBM once, and all blocks share that cost.
        first_reads = minimum(transfer.bytes, tensor_bytes / self.blocks)
        misses = self.beyond_l2 * self.pipes.reread_misses
        cold_bytes = first_reads + (transfer.bytes - first_reads) * misses
        first_alone = transfer.bytes_per_copy / rate + overhead
        return _CopyCycles(
            alone=transfer.bytes / rate + transfer.copies * overhead,
            shared=transfer.bytes * self.shared_per_byte,
            cold=cold_bytes * self.extra_per_cold_byte,
            from_memory=cold_bytes * self.cold_per_byte,
            first=maximum(first_alone, transfer.bytes_per_copy * self.shared_per_byte),
        )


def _wait_for_l1(transfer: Transfer, cycles: _CopyCycles, is_doubled: Truth, soc: Soc) -> Real:
    """Return how long the cube waits for an operand to reach L1."""
    if_doubled = minimum(cycles.first, cycles.total)
    # After each refill of a single buffer, the cube also waits for the first load out of it.
    first_load_bytes = minimum(transfer.bytes, transfer.copies * soc.l0b_bytes / 2)
    if_single = cycles.total + first_load_bytes / soc.pipes.l0b_rate
    return where(is_doubled, if_doubled, if_single)
