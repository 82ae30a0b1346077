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
from ascendjax.conv.forward.lowering import Lowering, choose_lowering, real_channels
from ascendjax.conv.forward.walk import ACCELERATOR, CPU, Backend, KRun, Walk, plan_walk
from ascendjax.conv.operands import MAX_ELEMENTS
from ascendjax.conv.precision import GRANULE, Precision
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div, counting, varying_zeros
from ascendjax.core.bits import from_bits, to_bits


def tiled_conv(
    x: Float[Array, "n d c1 h w c0"],
    weight: Float[Array, "kd c1_of_group kh kw n1 16 c0"],
    bias: Float32[Array, " co"],
    t: Tiling,
    p: Precision,
) -> Float[Array, "n do co1 ho wo c0"]:
    """The convolution, in the dtype of `x`. Pad lanes are ignored, and zero."""

    def run(x: Array, weight: Array, bias: Array, backend: Backend) -> Array:
        dense = functools.partial(run_walk, p=p, backend=backend)
        return (
            dense(x, weight, bias, t)
            if t.groups == 1
            else grouped_conv(dense, x, weight, bias, t, p)
        )

    return lax.platform_dependent(
        x,
        weight,
        bias,
        cpu=_one_by_one(functools.partial(run, backend=CPU)),
        default=functools.partial(run, backend=ACCELERATOR),
    )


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
    x: Array,
    weight: Array,
    bias: Array,
    t: Tiling,
    p: Precision,
    backend: Backend,
) -> Array:
    """One group, in the blocks that suit one kind of processor."""
    batch, n1 = x.shape[0], weight.shape[4]
    walk = plan_walk(t, p, batch, backend)
    lowering = choose_lowering(t, weight, walk, backend)
    start = varying_zeros((x, weight, bias), (n1 * GRANULE,), np.float32)
    start = start.at[: t.orgCo].set(bias).reshape(n1, GRANULE)
    for unused in (weight[: walk.live_taps.start], weight[walk.live_taps.stop :]):
        if unused.size:
            is_finite = jnp.isfinite(real_channels(t, jnp.moveaxis(unused, 1, -2), 0))
            start += _times_zero(is_finite.all(axis=(0, 1, 2, 5)))

    def write_block(out: Array, origin: Array) -> tuple[Array, None]:
        block = _Block(t, p, walk, lowering, x, *origin)
        return block.store(out, block.sum(start)), None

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
    lowering: Lowering
    x: Array
    plane: Array
    row: Array
    n1: Array
    """The first granule of output channels."""

    def sum(self, start: Array) -> Array:
        walk = self.walk
        start = lax.dynamic_slice_in_dim(start, self.n1, walk.channel_blocks.size).ravel()
        sums = jnp.broadcast_to(start, (walk.planes.size, walk.rows.size, self.t.orgWo, start.size))
        for run in walk.k_runs:
            sums = lax.fori_loop(0, run.blocks, functools.partial(self._add_k_block, run), sums)
        return sums

    def _add_k_block(self, run: KRun, index: Array, sums: Array) -> Array:
        add_step, first = functools.partial(self._add_step, run), index * run.steps
        if run.steps == 1:
            return add_step(first, sums)
        zeros = jnp.zeros_like(sums)
        return sums + lax.fori_loop(0, run.steps, lambda i, s: add_step(first + i, s), zeros)

    def _add_step(self, run: KRun, index: Array, sums: Array) -> Array:
        t, depth, lowering = self.t, over_arrays(geometry.axes(self.t)[0]), self.lowering
        group, part = jnp.divmod(jnp.asarray(index, jnp.int32), geometry.c1(t, self.p) // run.c1)
        kd, c1 = run.first_tap + group * run.planes, part * run.c1
        item, do = jnp.divmod(self.plane + counting(self.walk.planes.size)[:, None], t.orgDo)
        di = depth.source(do, kd + counting(run.planes)[None])
        is_inside = jnp.asarray(depth.holds(di))
        taps = lowering.taps(run, kd, c1, self.n1, self.walk.channel_blocks.size)

        def multiply() -> Array:
            rows = self._load_rows(run, item * depth.size + di, is_inside, c1)
            return sums + lowering.multiply(rows, taps)

        def skip() -> Array:
            return sums + _times_zero(lowering.is_finite(taps))[None, None, None]

        may_skip = (depth.before or depth.after) and self.walk.planes.size == run.planes == 1
        return lax.cond(is_inside.any(), multiply, skip) if may_skip else multiply()

    def _load_rows(self, run: KRun, plane: Array, is_inside: Array, c1: Array) -> Array:
        """The step's zero-padded input, as (planes, rows, columns, channels)."""
        t, (_, height, width) = self.t, geometry.axes(self.t)
        hi = over_arrays(height).source(self.row, 0) + counting(height.reach(self.walk.rows.size))
        plane, is_inside, hi, c1s = jnp.broadcast_arrays(
            plane[:, None, :, None],
            is_inside[:, None, :, None],
            hi[:, None, None],
            c1 + counting(run.c1),
        )
        index = (plane * geometry.c1(t, self.p) + c1s) * height.size + hi
        is_data = is_inside & over_arrays(height).holds(hi)
        # Unless held apart, the index would be worked out again for every element.
        index = lax.optimization_barrier(jnp.where(is_data, index, -1))
        rows = jnp.take(self.x.reshape(-1, width.size, self.p.c0), index, axis=0, mode="clip")
        rows = rows.astype(self.lowering.operand_type)
        rows = jnp.where(index[..., None, None] >= 0, rows, 0).transpose(0, 1, 4, 2, 3, 5)
        rows = real_channels(t, rows, c1).reshape(*rows.shape[:3], -1)
        beyond = width.reach(t.orgWo) - width.before - width.size
        sides = [(0, 0, 0), (0, 0, 0), (width.before, beyond, 0), (0, 0, 0)]
        return lax.pad(rows, jnp.zeros((), rows.dtype), sides)

    def store(self, out: Array, sums: Array) -> Array:
        if self.t.orgCo % GRANULE:
            channel = self.n1 * GRANULE + counting(sums.shape[-1])
            sums = jnp.where(channel[None, None, None] < self.t.orgCo, sums, 0)
        if out.dtype != sums.dtype:
            sums = sums.astype(self.x.dtype)
        block = sums.reshape(*sums.shape[:-1], -1, self.p.c0).transpose(0, 3, 1, 2, 4)
        block = block if block.dtype == out.dtype else to_bits(block)
        zero = jnp.zeros_like(self.row)
        first_block = self.n1 * (GRANULE // self.p.c0)
        return lax.dynamic_update_slice(out, block, (self.plane, first_block, self.row, zero, zero))
