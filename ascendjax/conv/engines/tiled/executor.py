"""The tiled convolution: for each output block, K in kAL1 blocks, in order, into float32."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Float32

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.engines.tiled.groups import grouped_conv
from ascendjax.conv.engines.tiled.step import Step, without_idle_lanes
from ascendjax.conv.engines.tiled.walk import CPU_LIMITS, Limits, Walk, plan_walk
from ascendjax.conv.operands import MAX_ELEMENTS
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, counting, varying_zeros
from ascendjax.core.bits import from_bits, to_bits
from ascendjax.core.fusion import all_finite, unfused
from ascendjax.cube.mode import GRANULE, CubeMode


def tiled_conv(
    x: Float[Array, "n d c1 h w c0"],
    weight: Float[Array, "kd c1_of_group kh kw n1 16 c0"],
    bias: Float32[Array, " co"],
    t: Tiling,
    p: CubeMode,
) -> Float[Array, "n do co1 ho wo c0"]:
    """The convolution, in the dtype of `x`. Pad lanes are ignored, and zero."""

    def run(x: Array, weight: Array, bias: Array) -> Array:
        if t.groups == 1:
            return run_walk(x, weight, bias, t, p)
        return grouped_conv(functools.partial(run_walk, p=p), x, weight, bias, t, p)

    return _one_by_one(run)(x, weight, bias)


def _one_by_one(run: Callable[..., Array]) -> Callable[..., Array]:
    """Under `vmap`, keep a block within its working set, and avoid slow grouped convolutions."""
    convolve = jax.custom_batching.custom_vmap(run)

    @convolve.def_vmap
    def _(size: int, mapped: Sequence[bool], x: Array, *rest: Array) -> tuple[Array, bool]:
        if any(mapped[1:]) or not size or x.size > MAX_ELEMENTS:
            in_turn = jax.custom_batching.sequential_vmap(convolve)
            return jax.vmap(in_turn, [0 if each else None for each in mapped])(x, *rest), True
        out = convolve(x.reshape(-1, *x.shape[2:]), *rest)
        return out.reshape(size, -1, *out.shape[1:]), True

    return convolve


def run_walk(
    x: Array, weight: Array, bias: Array, t: Tiling, p: CubeMode, limits: Limits = CPU_LIMITS
) -> Array:
    """One group."""
    batch, n1 = x.shape[0], weight.shape[4]
    walk = plan_walk(t, p, batch, limits)
    start = varying_zeros((x, weight, bias), (n1 * GRANULE,), np.float32)
    start = start.at[: t.orgCo].set(bias)
    for dead in (slice(0, walk.live_taps.start), slice(walk.live_taps.stop, t.kernelD)):
        if dead.start < dead.stop:
            start += _times_zero(_finite_channels(weight, dead, t.orgCi))
    x, t = without_idle_lanes(x, t, p)
    steps = [Step(t, p, walk, run, x.shape[-1]) for run in walk.k_runs]
    is_one_k_block = sum(run.blocks for run in walk.k_runs) == 1

    def write_block(out: Array, origin: Array) -> tuple[Array, None]:
        block = _Block(t, p, walk, x, weight, *origin)
        block_start = lax.dynamic_slice_in_dim(start, block.n1 * GRANULE, walk.channels)
        if is_one_k_block:
            # The start is then added in the pass that rounds.
            return block.store(out, block.k_blocks(steps[0])(0), block_start), None
        sums = block.at_every_position(block_start)
        for step in steps:
            sums = _sum_in_order(block.k_blocks(step), step.run.blocks, sums)
        return block.store(out, sums), None

    # XLA's CPU backend would widen the whole of a bfloat16 buffer for every block written to it.
    dtype = x.dtype
    as_bits = dtype == jnp.bfloat16
    shape = (batch * t.orgDo, n1 * GRANULE // p.c0, t.orgHo * t.orgWo, p.c0)
    out = varying_zeros((x, weight, bias), shape, np.uint16 if as_bits else dtype)
    out, _ = lax.scan(write_block, out, jnp.asarray(walk.origins()))
    out = out.reshape(batch, t.orgDo, -1, t.orgHo, t.orgWo, p.c0)[:, :, : ceil_div(t.orgCo, p.c0)]
    # Without the barrier, a caller's jit may drop the rounding if the result is widened again.
    return from_bits(out, dtype) if as_bits else lax.optimization_barrier(out)


def _sum_in_order(term: Callable[[Array], Array], count: int, start: Array) -> Array:
    return lax.fori_loop(0, count, lambda index, sums: sums + term(index), start)


def _finite_channels(weight: Array, taps: slice, real_lanes: int) -> Array:
    """For each output channel, whether its weights at these depth taps are finite."""
    _, c1, _, _, n1, _, c0 = weight.shape

    def one_by_one() -> Array:
        is_pad_lane = np.arange(c1 * c0).reshape(1, c1, 1, 1, 1, 1, c0) >= real_lanes
        return (jnp.isfinite(weight[taps]) | is_pad_lane).all(axis=(0, 1, 2, 3, 6)).ravel()

    def every_one() -> Array:
        return ~varying_zeros((weight,), (n1 * GRANULE,), np.bool_)

    return lax.cond(all_finite(weight[taps]), every_one, one_by_one)


def _times_zero(is_finite: Array) -> Array:
    """What weights that meet only padding add to each channel: 0, or NaN if one is not finite."""
    return jnp.where(is_finite, jnp.float32(0), jnp.float32(jnp.nan))


@dataclasses.dataclass(frozen=True)
class _Block:
    """One output block, at a run-time origin."""

    t: Tiling
    p: CubeMode
    walk: Walk
    x: Array
    weight: Array
    plane: Array
    position: Array
    n1: Array
    """The first granule of output channels."""

    def at_every_position(self, per_channel: Array) -> Array:
        sums = jnp.broadcast_to(per_channel, (self.walk.outputs, self.walk.channels))
        return sums.T if self.walk.channels_first else sums

    def k_blocks(self, step: Step) -> Callable[[Array | int], Array]:
        """A function from the number of one of the run's K blocks to its sums."""
        starts, steps = step.piece_starts(self.position % self.t.orgWo), step.run.steps
        one_step = functools.partial(self._step, step, starts)

        def k_block(index: Array | int) -> Array:
            zeros = varying_zeros((self.x, self.weight), (self.walk.channels,), np.float32)
            first, start = index * steps, self.at_every_position(zeros)
            return _sum_in_order(lambda i: one_step(first + i), steps, start)

        return one_step if steps == 1 else k_block

    def _step(self, step: Step, starts: Array, index: Array | int) -> Array:
        t, run, depth = self.t, step.run, over_arrays(geometry.axes(self.t)[0])
        group, part = jnp.divmod(jnp.asarray(index, jnp.int32), geometry.c1(t, self.p) // run.c1)
        kd, c1 = run.first_tap + group * run.planes, part * run.c1
        item, do = jnp.divmod(self.plane + counting(self.walk.planes.size)[:, None], t.orgDo)
        di = depth.source(do, kd + counting(run.planes)[None])
        planes = jnp.where(depth.holds(di), item * depth.size + di, -1)
        weights = step.weights(self.weight, kd, c1, self.n1)

        def multiply() -> Array:
            rows = step.load_rows(self.x, planes, self.position // t.orgWo, c1)
            return step.multiply(rows, starts, weights)

        def skip() -> Array:
            zeros = varying_zeros((self.x,), (), np.float32)
            return self.at_every_position(zeros + _times_zero(jnp.isfinite(weights).all(axis=1)))

        may_skip = (depth.before or depth.after) and planes.size == 1
        return lax.cond((planes >= 0).any(), multiply, skip) if may_skip else multiply()

    def store(self, out: Array, sums: Array, start: Array | None = None) -> Array:
        """Round the sums, after adding `start` to each channel's, and write them to `out`."""
        walk, c0 = self.walk, self.p.c0
        # XLA converts short rows value by value, so several positions share a row.
        together = math.gcd(walk.outputs, GRANULE)

        def spread(per_channel: Array) -> Array:
            if walk.channels_first:
                return per_channel[:, None]
            return jnp.tile(per_channel, (1, together))

        def rounded(sums: Array, start: Array | None, is_real: Array) -> Array:
            sums = sums if start is None else start + sums
            if self.t.orgCo % GRANULE:
                sums = jnp.where(is_real, sums, 0)
            sums = sums.astype(self.x.dtype)
            return sums if sums.dtype == out.dtype else to_bits(sums)

        is_real = self.n1 * GRANULE + counting(walk.channels) < self.t.orgCo
        rows = sums if walk.channels_first else sums.reshape(-1, together * walk.channels)
        block = unfused(rounded, rows, *jax.tree.map(spread, (start, is_real)))
        block = block.T if walk.channels_first else block
        block = block.reshape(walk.planes.size, walk.positions.size, -1, c0).swapaxes(1, 2)
        corner = self.plane, self.n1 * (GRANULE // c0), self.position, jnp.zeros_like(self.n1)
        return lax.dynamic_update_slice(out, block, corner)
