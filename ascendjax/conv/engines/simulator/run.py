"""The loops around a core's steps: over core blocks, their tiles, and K."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.engines.simulator.cube_core import CubeCore, State
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import core_block, tile_of
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import as_real, varying_zeros

_LIMB = 2**20
_Carry = TypeVar("_Carry")


class _Totals(NamedTuple):
    """Each count is `high * _LIMB + low`, since the byte counts of real layers pass 2**31."""

    high: Traffic
    low: Traffic

    def plus(self, traffic: Traffic) -> "_Totals":
        low = jax.tree.map(jnp.add, self.low, traffic)
        high = jax.tree.map(lambda high, low: high + low // _LIMB, self.high, low)
        return _Totals(high, jax.tree.map(lambda low: low % _LIMB, low))

    @property
    def cube_steps(self) -> Array:
        return jnp.asarray(self.high.cube_steps * _LIMB + self.low.cube_steps)

    def in_float32(self) -> Traffic:
        return jax.tree.map(lambda high, low: as_real(high) * _LIMB + as_real(low), *self)


class _Progress(NamedTuple):
    out: Array
    """(batch, Dout, M, N)."""
    state: State
    totals: _Totals


def run_blocks(
    core: CubeCore, blocks: Array, only: Array | None, stop_after: Array | None
) -> tuple[Array, State, Traffic]:
    """Run the first `blocks` core blocks, or `only` one of them. Gives the unrounded sums first."""
    t, idle = core.t, core.idle()
    steps = -(-core.k // t.kL0)
    # Reverse-mode derivatives need static trip counts, so every block loops as long as the first.
    most_tiles = core_block(t, core.p, cast(Array, 0)).tile_count(t)

    def run_tile(number: Array, index: Array, progress: _Progress) -> _Progress:
        block = core_block(t, core.p, number)
        tile = tile_of(t, core.p, block, jnp.minimum(index, block.tile_count(t) - 1))
        allowed = steps
        if stop_after is not None:
            steps_left = jnp.asarray(stop_after, jnp.int32) - progress.totals.cube_steps
            allowed = jnp.minimum(steps, steps_left)
        exists = (index < block.tile_count(t)) & (number >= 0) & (number < blocks)
        runs = exists & (allowed > 0)

        def compute(state: State) -> State:
            state = core.start_tile(state, block, tile, index == 0)
            return _repeat(allowed, lambda k, state: core.step(state, block, tile, k), state)

        state = progress.state._replace(traffic=idle.traffic)
        state = lax.cond(runs, compute, lambda state: state, state)
        is_done = runs & (allowed == steps)
        out, state = core.write_back(progress.out, state, block.item, tile, is_done)
        return _Progress(out, state, progress.totals.plus(state.traffic))

    def run_block(number: Array, progress: _Progress) -> _Progress:
        return _repeat(most_tiles, functools.partial(run_tile, number), progress)

    shape = (
        core.x.shape[0],
        core.bounds.orgDo,
        geometry.m_total(core.bounds),
        core.weight.shape[1],
    )
    out = varying_zeros([core.x], shape, np.float32)
    progress = _Progress(out, idle, _Totals(idle.traffic, idle.traffic))
    if only is None:
        progress = _repeat(blocks, run_block, progress)
    else:
        progress = run_block(jnp.asarray(only, jnp.int32), progress)
    return progress.out, progress.state, progress.totals.in_float32()


def _repeat(count: Array, body: Callable[[Array, _Carry], _Carry], carry: _Carry) -> _Carry:
    return lax.fori_loop(0, count, lambda index, carry: body(jnp.int32(index), carry), carry)
