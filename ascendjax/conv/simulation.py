"""simulate_conv3d: every core block, tile and K step, in the device's order."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from ascendjax.conv import geometry
from ascendjax.conv.cube_core import CubeCore, State
from ascendjax.conv.geometry import C0
from ascendjax.conv.operands import Operands, checked_operands, runnable, saturated
from ascendjax.conv.problem import problem_fields, problem_of
from ascendjax.conv.rules import problem_rules, structure_rules
from ascendjax.conv.schedule import core_block, tile_of
from ascendjax.conv.setting import resolve_setting
from ascendjax.conv.tiling import (
    FIELD_BITS,
    TConv3DApiTiling,
    as_bounded,
    as_static,
    require_tiling,
)
from ascendjax.conv.traffic import Traffic
from ascendjax.core.args import as_int
from ascendjax.core.arith import Size, all_of, ceil_div, where, wide, zeros_beside
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError

_BOUNDED = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1", "singleCoreM")
_MAX_BUFFER_BYTES = 2**28
_LIMB = 2**20


class Simulation(eqx.Module):
    """A result, what was counted on the way, and the L0 buffers as the last step left them."""

    output: jax.Array
    """NDC1HWC0. Tiles that were not reached are zero."""
    traffic: Traffic
    """float32, rounded once: exact up to 2**24 steps and 512 MiB."""
    peak_bytes: dict[str, Any]
    """Under the names of `TilingCheck.buffers`."""
    l0a: jax.Array
    """(mL0, kL0). Like `l0b`, (kL0, nL0), and `l0c`, (mL0, nL0), it is zero past a tail."""
    l0b: jax.Array
    l0c: jax.Array
    ok: jax.Array
    """False if a run-time tiling broke R1 to R7 or its bounds. Then the output is NaN."""


def bounding_tiling(tilings: Iterable[TConv3DApiTiling]) -> TConv3DApiTiling:
    """The largest value of each field over tilings of one problem: `simulate_conv3d`'s `bounds`."""
    rows = [as_static("bounding_tiling", tiling) for tiling in tilings]
    if len({problem_of(row, 1, "float16", False) for row in rows}) != 1:
        raise AscendError("bounding_tiling: needs one or more tilings, all of the same problem.")
    return TConv3DApiTiling(**{k: max(getattr(row, k) for row in rows) for k in FIELD_BITS})


def simulate_conv3d(
    x: npt.ArrayLike,
    weight: npt.ArrayLike,
    tiling: TConv3DApiTiling,
    bias: npt.ArrayLike | None = None,
    *,
    saturate: bool = False,
    soc: SocLike = "A2",
    bounds: TConv3DApiTiling | None = None,
    block: Size | None = None,
    stop_after: Size | None = None,
) -> Simulation:
    """`conv3d` as the cores do it, one `mL0 x kL0 x nL0` step at a time, counting as it goes.

    Channel pad lanes are multiplied, as by the cube. Buffer capacity is not checked. With a static
    tiling and no `stop_after`, it is differentiable.

    Args:
        bounds: makes `tiling` run-time data. A static tiling of the same problem, whose tile sizes
            and `singleCoreM` are upper bounds; `bounding_tiling` makes one.
        block: run only this core block, numbered as in `tile_schedule`.
        stop_after: stop after so many cube steps.
    """
    api = "simulate_conv3d"
    if bounds is not None:
        limits = as_static(f"{api}: bounds", bounds)
    elif any(np.ndim(v) or isinstance(v, jax.core.Tracer) for v in jax.tree.leaves(tiling)):
        raise AscendError(
            f"{api}: a traced or batched tiling needs vmap and bounds=bounding_tiling(...)."
        )
    else:
        tiling = limits = runnable(api, tiling)
    if any(np.ndim(field) for field in vars(require_tiling(api, tiling)).values()):
        raise AscendError(f"{api}: takes one tiling; run a batch under jax.vmap.")
    operands = checked_operands(api, x, weight, bias, limits)
    setting = resolve_setting(api, operands.problem, soc)
    if (largest := max(geometry.occupancy(limits, 0))) > _MAX_BUFFER_BYTES:
        raise AscendError(f"{api}: a buffer takes {largest} B; the limit is {_MAX_BUFFER_BYTES}.")
    if block is not None and not isinstance(block, jax.Array):
        last = geometry.core_blocks(tiling, setting.batch) - 1 if bounds is None else 2**31 - 1
        block = as_int(block, f"{api}: block", 0, last)
    if stop_after is not None and not isinstance(stop_after, jax.Array):
        stop_after = as_int(stop_after, f"{api}: stop_after", 0, 2**31 - 1)
    return _simulate(
        operands, tiling, limits, block, stop_after, setting.bias_bytes, bool(saturate)
    )


@functools.partial(jax.jit, static_argnums=(5, 6))
def _simulate(
    operands: Operands,
    tiling: TConv3DApiTiling,
    bounds: TConv3DApiTiling,
    block: Any,
    stop_after: Any,
    bias_bytes: int,
    saturate: bool,
) -> Simulation:
    problem, t = operands.problem, as_bounded(tiling)
    within = (getattr(t, name) <= getattr(bounds, name) for name in _BOUNDED)
    rules = (*structure_rules(t), *problem_rules(t, problem))
    ok = all_of(*within, *(rule.holds for rule in rules))
    # A refused tiling runs no step, but its sizes are still divided by.
    safe = {k: where(ok, v, max(getattr(bounds, k), 1)) for k, v in vars(t).items()}
    t = dataclasses.replace(t, **(safe | problem_fields(problem)))

    x, weight, bias = operands.widened()
    matrix = jnp.moveaxis(weight, 6, 4).reshape(geometry.k_total(bounds), -1)
    bias = jnp.pad(bias, (0, -bias.size % C0))
    # Under `shard_map`, both sides of a branch must vary alike.
    zero = zeros_beside(jax.tree.leaves((operands, t, block, stop_after)), (), np.float32)
    x, matrix, bias = (tensor.astype(jnp.float32) - zero for tensor in (x, matrix, bias))
    core = CubeCore(t, bounds, x, matrix, bias, bias_bytes, problem.dtype)
    sums, state, traffic = _run(
        core, where(ok, geometry.core_blocks(t, problem.batch), 0), block, stop_after
    )

    n, _, do, ho, wo = problem.output_shape
    sums = jnp.moveaxis(jnp.where(ok, sums, jnp.nan).reshape(n, do, ho, wo, -1, C0), 4, 2)
    output = lax.optimization_barrier(sums.astype(problem.dtype))
    return Simulation(
        saturated(output) if saturate else output,
        traffic,
        state.peak._asdict() | {"L1": state.peak.L1},
        state.l0a.astype(problem.dtype),
        state.l0b.astype(problem.dtype),
        state.l0c,
        jnp.asarray(ok),
    )


def _run(
    core: CubeCore, blocks: Size, only: Any, stop_after: Any
) -> tuple[jax.Array, State, Traffic]:
    t, idle = core.t, core.idle()
    steps = ceil_div(core.k, t.kL0)
    # Reverse-mode derivatives need static trip counts, so every block loops as long as the first.
    most_tiles = core_block(t, 0).tile_count(t)

    def run_tile(number: jax.Array, index: jax.Array, carry: Any) -> Any:
        out, state, high, low = carry
        block = core_block(t, number)
        tile = tile_of(t, block, jnp.minimum(index, block.tile_count(t) - 1))
        allowed = steps
        if stop_after is not None:
            taken = high.cube_steps * _LIMB + low.cube_steps
            allowed = jnp.minimum(steps, jnp.asarray(stop_after, jnp.int32) - taken)
        runs = (index < block.tile_count(t)) & (allowed > 0) & (number >= 0) & (number < blocks)

        def compute(state: State) -> State:
            state = core.start_tile(state, block, tile, index == 0)
            return _repeat(allowed, lambda k, state: core.step(state, block, tile, k), state)

        state = lax.cond(runs, compute, lambda state: state, state._replace(traffic=idle.traffic))
        out, state = core.write_back(out, state, block.item, tile, runs & (allowed == steps))
        # Two limbs, since the byte counts of real layers pass 2**31.
        low = jax.tree.map(jnp.add, low, state.traffic)
        high = jax.tree.map(lambda high, low: high + low // _LIMB, high, low)
        return out, state, high, jax.tree.map(lambda low: low % _LIMB, low)

    def run_block(number: jax.Array, carry: Any) -> Any:
        return _repeat(most_tiles, functools.partial(run_tile, number), carry)

    shape = (core.x.shape[0], t.orgDo, geometry.m_total(t), core.weight.shape[1])
    carry = zeros_beside([core.x], shape, np.float32), idle, idle.traffic, idle.traffic
    if only is None:
        out, state, *limbs = _repeat(blocks, run_block, carry)
    else:
        out, state, *limbs = run_block(jnp.asarray(only, jnp.int32), carry)
    return out, state, jax.tree.map(lambda high, low: wide(high) * _LIMB + wide(low), *limbs)


def _repeat(count: Size, body: Any, carry: Any) -> Any:
    return lax.fori_loop(0, count, lambda index, carry: body(jnp.int32(index), carry), carry)
