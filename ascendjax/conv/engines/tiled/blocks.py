"""One group of the tiled convolution: each output block adds up its kAL1 blocks of K, in order."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.engines.tiled.step import Step
from ascendjax.conv.engines.tiled.walk import Walk, plan_walk
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import arange32, ceil_div, varying_zeros
from ascendjax.core.bits import kept_rounded, to_bits, type_for_slicing
from ascendjax.core.fusion import all_finite, unfused
from ascendjax.core.processors import Processor
from ascendjax.cube.mode import GRANULE, CubeMode


def run_walk(
    x: Array,
    weight: Array,
    start: Array,
    tiling: Tiling,
    mode: CubeMode,
    processor: Processor,
) -> Array:
    """Convolve a layer of one group, as `tiled_conv` describes, in blocks that suit `processor`."""
    batch = x.shape[0]
    lanes = weight.shape[4] * GRANULE
    operands = (x, weight, start)
    walk = plan_walk(tiling, mode, batch, processor)

    starts = varying_zeros(operands, (lanes,), mode.accumulator_dtype)
    starts = starts.at[: tiling.orgCo].set(start)
    # The walk leaves out depth taps that only meet padding, but the cube would multiply them.
    for taps in (slice(0, walk.live_taps.start), slice(walk.live_taps.stop, tiling.kernelD)):
        if taps.start < taps.stop:
            starts += _times_zero(_finite_channels(weight, taps, tiling.orgCi), mode)

    if 2 * tiling.orgCi <= mode.c0:
        x, tiling = _drop_pad_lanes(x, tiling)
    keeps_bits = processor.multiplies(mode.operand_dtype)
    if keeps_bits:
        x = to_bits(x)
        weight = to_bits(weight)
    steps = [Step(tiling, mode, walk, run, x.shape[-1], keeps_bits) for run in walk.k_runs]

    def write_block(out: Array, origin: Array) -> tuple[Array, None]:
        plane, position, granule = origin
        block = _OutputBlock(
            tiling=tiling,
            mode=mode,
            walk=walk,
            x=x,
            weight=weight,
            plane=plane,
            position=position,
            granule=granule,
        )
        return block.compute_into(out, steps, starts), None

    dtype = mode.output_dtype
    c0 = mode.output_c0
    shape = (batch * tiling.orgDo, lanes // c0, tiling.orgHo * tiling.orgWo, c0)
    out = varying_zeros(operands, shape, type_for_slicing(dtype))
    out, _ = lax.scan(write_block, out, jnp.asarray(walk.origins()))

    out = out.reshape(batch, tiling.orgDo, -1, tiling.orgHo, tiling.orgWo, c0)
    return kept_rounded(out[:, :, : ceil_div(tiling.orgCo, c0)], dtype)


def _drop_pad_lanes(x: Array, tiling: Tiling) -> tuple[Array, Tiling]:
    """Keep only the real lanes of an input with few channels, such as a picture.

    The padding along W is written out, so that a whole row of taps can be gathered as one piece.
    """
    width = geometry.axes(tiling)[2]
    sides = [(0, 0), (0, 0), (0, 0), (0, 0), (width.before, width.after), (0, 0)]
    padded_tiling = dataclasses.replace(tiling, orgWi=width.padded, padLeft=0, padRight=0)
    return jnp.pad(x[..., : tiling.orgCi], sides), padded_tiling


def _finite_channels(weight: Array, taps: slice, real_lanes: int) -> Array:
    """Say for each output channel whether its weights at these depth taps are all finite."""
    _, c1, _, _, n1, _, c0 = weight.shape

    def check_each() -> Array:
        is_pad_lane = np.arange(c1 * c0).reshape(1, c1, 1, 1, 1, 1, c0) >= real_lanes
        is_harmless = jnp.isfinite(weight[taps]) | is_pad_lane
        return is_harmless.all(axis=(0, 1, 2, 3, 6)).ravel()

    def all_true() -> Array:
        return ~varying_zeros((weight,), (n1 * GRANULE,), np.bool_)

    # One check of all the weights is much quicker, and nearly always enough.
    return lax.cond(all_finite(weight[taps]), all_true, check_each)


def _times_zero(is_finite: Array, mode: CubeMode) -> Array:
    """Return what weights that meet only padding add to a sum: 0, or NaN if one is not finite."""
    products = jnp.where(is_finite, jnp.float32(0), jnp.float32(jnp.nan))
    return products.astype(mode.accumulator_dtype)


def _sum_in_order(term: Callable[[Array], Array], count: int, start: Array) -> Array:
    """Add `term(0)`, `term(1)` and so on to `start`, one after another."""
    return lax.fori_loop(0, count, lambda index, sums: sums + term(index), start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _OutputBlock:
    """One block of the output, whose origin is known only at run time."""

    tiling: Tiling
    mode: CubeMode
    walk: Walk
    x: Array
    weight: Array
    plane: Array
    """The first output plane, counted over batch x Dout."""
    position: Array
    """The first position within a plane."""
    granule: Array
    """The first granule of output channels."""

    def compute_into(self, out: Array, steps: list[Step], starts: Array) -> Array:
        """Add up the block's sums from each channel's start, and write them to `out`."""
        start = lax.dynamic_slice_in_dim(starts, self.granule * GRANULE, self.walk.channels)
        if sum(step.run.blocks for step in steps) == 1:
            # With one K block, the start can be added in the pass that rounds.
            sums = self._k_block_function(steps[0])(0)
            return self._store(out, sums, start)
        sums = self._at_every_position(start)
        for step in steps:
            sums = _sum_in_order(self._k_block_function(step), step.run.blocks, sums)
        return self._store(out, sums, None)

    def _at_every_position(self, per_channel: Array) -> Array:
        """Broadcast one value for each channel to the shape of the block's sums."""
        sums = jnp.broadcast_to(per_channel, (self.walk.outputs, self.walk.channels))
        return sums.T if self.walk.channels_first else sums

    def _k_block_function(self, step: Step) -> Callable[[Array | int], Array]:
        """Return a function from the number of a K block of the step's run to that block's sums."""
        # The pieces lie alike in every step, so they are found once, outside the loops.
        piece_starts = step.piece_starts(self.position % self.tiling.orgWo)
        step_sums = functools.partial(self._step_sums, step, piece_starts)
        steps = step.run.steps
        if steps == 1:
            return step_sums

        def k_block_sums(index: Array | int) -> Array:
            dtype = self.mode.accumulator_dtype
            zeros = varying_zeros((self.x, self.weight), (self.walk.channels,), dtype)
            first = index * steps
            return _sum_in_order(
                lambda turn: step_sums(first + turn), steps, self._at_every_position(zeros)
            )

        return k_block_sums

    def _step_sums(self, step: Step, piece_starts: Array, index: Array | int) -> Array:
        """Return the sums of one step, given its number within the run."""
        tiling = self.tiling
        run = step.run
        depth = over_arrays(geometry.axes(tiling)[0])

        # The step's first depth tap and first channel block.
        steps_per_plane = geometry.c1(tiling, self.mode) // run.c1
        depth_turn, channel_turn = jnp.divmod(jnp.asarray(index, jnp.int32), steps_per_plane)
        kd = run.first_tap + depth_turn * run.planes
        c1 = channel_turn * run.c1

        # The input plane that each output plane meets at each of the step's depth taps.
        output_planes = self.plane + arange32(self.walk.planes.size)[:, None]
        item, do = jnp.divmod(output_planes, tiling.orgDo)
        di = depth.source(do, kd + arange32(run.planes)[None])
        input_planes = jnp.where(depth.holds(di), item * depth.size + di, -1)
        weights = step.load_weights(self.weight, kd, c1, self.granule)

        def multiply() -> Array:
            rows = step.load_rows(self.x, input_planes, self.position // tiling.orgWo, c1)
            return step.multiply(rows, piece_starts, weights)

        def skip_padding() -> Array:
            zeros = varying_zeros((self.x,), (), self.mode.accumulator_dtype)
            is_finite = jnp.isfinite(step.values_of(weights)).all(axis=1)
            return self._at_every_position(zeros + _times_zero(is_finite, self.mode))

        has_depth_padding = tiling.padHead > 0 or tiling.padTail > 0
        if has_depth_padding and input_planes.size == 1:
            return lax.cond((input_planes >= 0).any(), multiply, skip_padding)
        return multiply()

    def _store(self, out: Array, sums: Array, start: Array | None) -> Array:
        """Add any `start` to each channel's sums, round them, and write them to `out`."""
        walk = self.walk
        c0 = self.mode.output_c0
        # XLA converts short rows value by value, so several positions share a row.
        positions_per_row = math.gcd(walk.outputs, GRANULE)

        def along_a_row(per_channel: Array) -> Array:
            if walk.channels_first:
                return per_channel[:, None]
            return jnp.tile(per_channel, (1, positions_per_row))

        def finish(sums: Array, start: Array | None, is_real: Array) -> Array:
            if start is not None:
                sums = start + sums
            if self.tiling.orgCo % GRANULE:
                sums = jnp.where(is_real, sums, 0)
            rounded = sums.astype(self.mode.output_dtype)
            return rounded if rounded.dtype == out.dtype else to_bits(rounded)

        is_real = self.granule * GRANULE + arange32(walk.channels) < self.tiling.orgCo
        if not walk.channels_first:
            sums = sums.reshape(-1, positions_per_row * walk.channels)
        if start is not None:
            start = along_a_row(start)
        block = unfused(finish, sums, start, along_a_row(is_real))
        if walk.channels_first:
            block = block.T
        block = block.reshape(walk.planes.size, walk.positions.size, -1, c0).swapaxes(1, 2)
        first_c1 = self.granule * (GRANULE // c0)
        corner = (self.plane, first_c1, self.position, jnp.zeros_like(first_c1))
        return lax.dynamic_update_slice(out, block, corner)
