"""The tiled convolution: for each output block, K in kAL1 blocks, in order, into float32."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Float32

from ascendjax.conv.axis import over_arrays
from ascendjax.conv.forward.groups import grouped_conv
from ascendjax.conv.forward.step import Step, without_idle_lanes
from ascendjax.conv.forward.walk import CPU_LIMITS, Limits, Walk, plan_walk
from ascendjax.conv.operands import MAX_ELEMENTS
from ascendjax.conv.precision import GRANULE, Precision
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, counting, varying_zeros
from ascendjax.core.bits import from_bits, to_bits
from ascendjax.core.fusion import apart


def tiled_conv(
    x: Float[Array, "n d c1 h w c0"],
    weight: Float[Array, "kd c1_of_group kh kw n1 16 c0"],
    bias: Float32[Array, " co"],
    t: Tiling,
    p: Precision,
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
    x: Array, weight: Array, bias: Array, t: Tiling, p: Precision, limits: Limits = CPU_LIMITS
) -> Array:
    """One group."""
    batch, n1 = x.shape[0], weight.shape[4]
    walk = plan_walk(t, p, batch, limits)
    start = varying_zeros((x, weight, bias), (n1 * GRANULE,), np.float32)
    start = start.at[: t.orgCo].set(bias).reshape(n1, GRANULE)
    is_pad_lane = np.arange(weight.shape[1] * p.c0).reshape(1, -1, 1, 1, 1, 1, p.c0) >= t.orgCi
    for unused in (weight[: walk.live_taps.start], weight[walk.live_taps.stop :]):
        if unused.size:
            start += _times_zero((jnp.isfinite(unused) | is_pad_lane).all(axis=(0, 1, 2, 3, 6)))
    x, t = without_idle_lanes(x, t, p)
    steps = [Step(t, p, walk, run, x.shape[-1]) for run in walk.k_runs]
    piece_starts = [step.piece_starts() for step in steps]

    def write_block(out: Array, origin: Array) -> tuple[Array, None]:
        block = _Block(t, p, walk, x, weight, *origin)
        sums = block.start(start)
        for step, starts in zip(steps, piece_starts, strict=True):
            add_k_block = functools.partial(block.add_k_block, step, starts)
            sums = lax.fori_loop(0, step.run.blocks, add_k_block, sums)
        return block.store(out, sums), None

    # XLA's CPU backend would widen the whole of a bfloat16 buffer for every block written to it.
    dtype = x.dtype
    as_bits = dtype == jnp.bfloat16
    shape = (batch * t.orgDo, n1 * GRANULE // p.c0, t.orgHo, t.orgWo, p.c0)
    out = varying_zeros((x, weight, bias), shape, np.uint16 if as_bits else dtype)
    out, _ = lax.scan(write_block, out, jnp.asarray(walk.origins()))
    out = out.reshape(batch, t.orgDo, *out.shape[1:])[:, :, : ceil_div(t.orgCo, p.c0)]
    # Without the barrier, a caller's jit may drop the rounding if the result is widened again.
    return from_bits(out, dtype) if as_bits else lax.optimization_barrier(out)


def _times_zero(is_finite: Array) -> Array:
    """What weights that meet only padding add to each channel: 0, or NaN if one is not finite."""
    return jnp.where(is_finite, jnp.float32(0), jnp.float32(jnp.nan))


@dataclasses.dataclass(frozen=True)
class _Block:
    """One output block, at a run-time origin."""

    t: Tiling
    p: Precision
    walk: Walk
    x: Array
    weight: Array
    plane: Array
    row: Array
    n1: Array
    """The first granule of output channels."""

    def start(self, start: Array) -> Array:
        start = lax.dynamic_slice_in_dim(start, self.n1, self.walk.channel_blocks.size).ravel()
        return self._at_every_position(start)

    def _at_every_position(self, per_channel: Array) -> Array:
        sums = jnp.broadcast_to(
            per_channel, (self.walk.block_rows * self.t.orgWo, per_channel.size)
        )
        return sums.T if self.walk.channels_first else sums

    def add_k_block(self, step: Step, starts: Array, index: Array, sums: Array) -> Array:
        add_step, steps = functools.partial(self._add_step, step, starts), step.run.steps
        if steps == 1:
            return add_step(index, sums)
        zeros = jnp.zeros_like(sums)
        return sums + lax.fori_loop(0, steps, lambda i, s: add_step(index * steps + i, s), zeros)

    def _add_step(self, step: Step, starts: Array, index: Array, sums: Array) -> Array:
        t, run, depth = self.t, step.run, over_arrays(geometry.axes(self.t)[0])
        group, part = jnp.divmod(jnp.asarray(index, jnp.int32), geometry.c1(t, self.p) // run.c1)
        kd, c1 = run.first_tap + group * run.planes, part * run.c1
        item, do = jnp.divmod(self.plane + counting(self.walk.planes.size)[:, None], t.orgDo)
        di = depth.source(do, kd + counting(run.planes)[None])
        planes = jnp.where(depth.holds(di), item * depth.size + di, -1)
        weights = step.weights(self.weight, kd, c1, self.n1)

        def multiply() -> Array:
            rows = step.load_rows(self.x, planes, self.row, c1)
            return sums + step.multiply(rows, starts, weights)

        def skip() -> Array:
            is_finite = jnp.isfinite(weights).all(axis=1 if self.walk.channels_first else 0)
            return sums + self._at_every_position(_times_zero(is_finite))

        may_skip = (depth.before or depth.after) and planes.size == 1
        return lax.cond((planes >= 0).any(), multiply, skip) if may_skip else multiply()

    def store(self, out: Array, sums: Array) -> Array:
        def rounded(sums: Array, n1: Array) -> Array:
            if self.t.orgCo % GRANULE:
                axis = 0 if self.walk.channels_first else 1
                channel = n1 * GRANULE + lax.broadcasted_iota(jnp.int32, sums.shape, axis)
                sums = jnp.where(channel < self.t.orgCo, sums, 0)
            sums = sums.astype(self.x.dtype)
            return sums if sums.dtype == out.dtype else to_bits(sums)

        def blocked(sums: Array) -> Array:
            sums = sums.T if self.walk.channels_first else sums
            shape = self.walk.planes.size, self.walk.rows.size, self.t.orgWo, -1, self.p.c0
            return sums.reshape(shape).transpose(0, 3, 1, 2, 4)

        block = blocked(apart(rounded, sums, self.n1))
        zero = jnp.zeros_like(self.row)
        first_block = self.n1 * (GRANULE // self.p.c0)
        return lax.dynamic_update_slice(out, block, (self.plane, first_block, self.row, zero, zero))
