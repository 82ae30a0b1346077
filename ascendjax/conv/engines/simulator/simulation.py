"""simulate_conv3d: every core block, tile and K step, in the device's order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.engines.simulator.cube_core import CubeCore, State
from ascendjax.conv.operands import Operands, checked_operands
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import runnable
from ascendjax.conv.tiling.loop_nest import core_block, tile_of
from ascendjax.conv.tiling.rules import problem_rules, structure_rules
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import (
    FIELD_BITS,
    TConv3DApiTiling,
    Tiling,
    as_bounded,
    as_static,
    problem_fields,
    problem_of,
    require_tiling,
)
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.args import as_int
from ascendjax.core.arith import (
    Size,
    Truth,
    all_of,
    as_real,
    ceil_div,
    round_up,
    varying_zeros,
    where,
)
from ascendjax.core.batches import is_concrete, is_traced
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.cube.mode import GRANULE, CubeMode, cube_mode, saturated

_BOUNDED_FIELDS = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1", "singleCoreM")
"""The fields on which the sizes of the buffers depend."""
_MAX_BUFFER_BYTES = 2**28
_MAX_INT32 = 2**31 - 1
_LOW_LIMIT = 2**20
"""The low part of a total carries into the high part at this value."""

_Carry = TypeVar("_Carry")


class Simulation(eqx.Module):
    """A result, what was counted on the way, and the buffers as the last step left them.

    Attributes:
        output: in NDC1HWC0. Tiles that were not reached are zero.
        traffic: float32, rounded once: exact up to 2**24 steps and 512 MiB.
        peak_bytes: the most that each buffer held, under the names of `TilingCheck.buffers`.
        l0a: (mL0, kL0), and zero past a tail.
        l0b: (kL0, nL0), likewise.
        l0c: (mL0, nL0), likewise.
        ok: false if a run-time tiling broke R1 to R7 or its bounds. Then the output is NaN.
        al1: the input's block in L1, as (channel blocks along K, input rows, Wi, C0). Its first row
            is the first that the `mAL1` block reads, and what was not loaded is zero.
        bl1: the weight's block in L1, as (kBL1, nBL1). It is empty if the weights bypass L1.
    """

    output: jax.Array
    traffic: Traffic
    peak_bytes: dict[str, jax.Array]
    l0a: jax.Array
    l0b: jax.Array
    l0c: jax.Array
    ok: jax.Array
    al1: jax.Array | None = None
    bl1: jax.Array | None = None

    def __repr__(self) -> str:
        if not is_concrete(self.ok, self.output, *self.traffic):
            return "<Simulation: traced>"
        if self.ok.ndim:
            return f"<Simulation: {self.ok.size} runs, {np.count_nonzero(self.ok)} of them ok>"
        if not self.ok:
            return "<Simulation: refused, as the tiling breaks R1 to R7 or its bounds>"
        steps = int(self.traffic.cube_steps)
        return f"<Simulation: {described(self.output)} after {steps} cube steps>"


def bounding_tiling(tilings: Iterable[TConv3DApiTiling]) -> TConv3DApiTiling:
    """Make `simulate_conv3d`'s `bounds`.

    Args:
        tilings: one or more static tilings, all of one problem.

    Returns:
        A tiling with the largest value of each field. It need not be legal.
    """
    rows = [as_static("bounding_tiling", tiling) for tiling in tilings]
    # A tiling holds no batch, type or bias, so any will do for comparing them.
    problems = {problem_of(row, 1, "float16", False) for row in rows}
    if len(problems) != 1:
        raise AscendError("bounding_tiling: needs one or more tilings, all of the same problem.")
    largest = {name: max(getattr(row, name) for row in rows) for name in FIELD_BITS}
    return TConv3DApiTiling(**largest)


def simulate_conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling[Size],
    bias: ArrayLike | None = None,
    *,
    saturate: bool = False,
    soc: SocLike = "A2",
    bounds: TConv3DApiTiling | None = None,
    block: int | jax.Array | None = None,
    stop_after: int | jax.Array | None = None,
    hf32: bool = False,
) -> Simulation:
    """Run `conv3d` as the cores do, one `mL0 x kL0 x nL0` step at a time, counting as it goes.

    Channel pad lanes are multiplied, as by the cube. Buffer capacity is not checked. With a static
    tiling and no `stop_after`, it is differentiable.

    Args:
        x: the input in NDC1HWC0, as float16, bfloat16 or float32.
        weight: in FRACTAL_Z_3D, of the same type.
        tiling: static, or with `bounds` also traced.
        bias: one value per output channel, of the data's type. For bfloat16, also float32.
        saturate: turn infinities into the finite limits and NaN into 0.
        soc: the chip, which must have Conv3D.
        bounds: makes `tiling` run-time data. A static tiling of the same problem, whose tile sizes
            and `singleCoreM` are upper bounds; `bounding_tiling` makes one.
        block: run only this core block, numbered as in `tile_schedule`.
        stop_after: stop after so many cube steps.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.

    Returns:
        The `.output`, the `.traffic`, each buffer's `.peak_bytes`, and what L0 last held.
    """
    api = "simulate_conv3d"
    x = as_array(x, f"{api}: x")
    is_batch = any(np.ndim(field) for field in vars(require_tiling(api, tiling)).values())
    followed: Tiling[Size] | Tiling = tiling
    if bounds is not None:
        limits = as_static(f"{api}: bounds", bounds)
    elif is_batch or is_traced(tiling):
        raise AscendError(
            f"{api}: a traced or batched tiling needs vmap and bounds=bounding_tiling(...)."
        )
    else:
        # A static tiling is its own bounds.
        limits = runnable(api, tiling, cube_mode("Conv3D", soc, x.dtype))
        followed = limits
    if is_batch:
        raise AscendError(f"{api}: takes one tiling; run a batch under jax.vmap.")

    operands = checked_operands(api, x, weight, bias, limits, hf32)
    setting = resolve_setting(api, operands.problem, soc)
    largest = max(geometry.occupancy(limits, setting.mode, 0))
    if largest > _MAX_BUFFER_BYTES:
        raise AscendError(f"{api}: a buffer takes {largest} B; the limit is {_MAX_BUFFER_BYTES}.")
    if block is not None and not isinstance(block, jax.Array):
        # The number of blocks of a run-time tiling is not known yet.
        last_block = _MAX_INT32
        if bounds is None:
            last_block = geometry.core_blocks(limits, setting.mode, setting.batch) - 1
        block = as_int(block, f"{api}: block", 0, last_block)
    if stop_after is not None and not isinstance(stop_after, jax.Array):
        stop_after = as_int(stop_after, f"{api}: stop_after", 0, _MAX_INT32)
    return _simulate(
        operands,
        tiling=followed,
        bounds=limits,
        mode=setting.mode,
        only_block=block,
        stop_after=stop_after,
        bias_bytes=setting.bias_bytes,
        saturate=bool(saturate),
    )


@functools.partial(jax.jit, static_argnames=("bias_bytes", "saturate"))
@on_any_mesh
def _simulate(
    operands: Operands,
    *,
    tiling: Tiling[jax.Array],
    bounds: Tiling,
    mode: CubeMode,
    only_block: jax.Array | None,
    stop_after: jax.Array | None,
    bias_bytes: int,
    saturate: bool,
) -> Simulation:
    """Run the simulation on checked arguments."""
    problem = operands.problem
    ok, tiling = _check_at_run_time(tiling, bounds, problem, mode)

    x, weight, start = operands.for_the_cube()
    x = mode.round_operand(x)
    matrix = _weight_matrix(mode.round_operand(weight), bounds, mode)
    start = jnp.pad(start, (0, -start.size % GRANULE))
    # Under `shard_map`, both sides of a branch must vary alike, so everything is made to.
    arguments = jax.tree.leaves((operands, tiling, only_block, stop_after))
    zero = varying_zeros(arguments, (), mode.accumulator_dtype)
    core = CubeCore(
        tiling=tiling,
        bounds=bounds,
        mode=mode,
        x=x.astype(mode.accumulator_dtype) - zero,
        weight=matrix.astype(mode.accumulator_dtype) - zero,
        bias=start - zero,
        bias_bytes=bias_bytes,
    )
    blocks = where(ok, geometry.core_blocks(tiling, mode, problem.batch), 0)
    progress = _run_blocks(core, blocks, only_block, stop_after)

    # Integers have no NaN, so a refused run leaves their sums at zero.
    sums = progress.sums if mode.adds_exactly else jnp.where(ok, progress.sums, jnp.nan)
    output = _as_output(sums, problem, mode)
    state = progress.state
    return Simulation(
        output=saturated(output) if saturate else output,
        traffic=progress.totals.in_float32(),
        peak_bytes=state.peak._asdict() | {"L1": state.peak.L1},
        l0a=state.l0a.astype(mode.operand_dtype),
        l0b=state.l0b.astype(mode.operand_dtype),
        l0c=state.l0c,
        ok=jnp.asarray(ok),
        al1=state.al1.astype(mode.operand_dtype),
        bl1=state.bl1[: bounds.kBL1, : bounds.nBL1].astype(mode.operand_dtype),
    )


def _check_at_run_time(
    tiling: Tiling[jax.Array], bounds: Tiling, problem: Conv3DProblem, mode: CubeMode
) -> tuple[Truth, Tiling[jax.Array]]:
    """Return whether a tiling can run within its bounds, and one that is safe to follow anyway."""
    tiling = as_bounded(tiling)
    within_bounds = [getattr(tiling, name) <= getattr(bounds, name) for name in _BOUNDED_FIELDS]
    rules = (*structure_rules(tiling, mode), *problem_rules(tiling, problem))
    ok = all_of(*within_bounds, *(rule.holds for rule in rules))
    # A refused tiling runs no step, but its sizes are still divided by.
    safe = {
        name: where(ok, value, max(getattr(bounds, name), 1))
        for name, value in vars(tiling).items()
    }
    # The problem's fields are known while tracing, so they need not be arrays.
    fields = cast(dict[str, jax.Array], safe | problem_fields(problem))
    return ok, Tiling(**fields)


def _weight_matrix(weight: jax.Array, bounds: Tiling, mode: CubeMode) -> jax.Array:
    """Turn FRACTAL_Z_3D into a matrix of K by the output channels of all the merged groups."""
    by_group = weight.reshape(-1, bounds.kernelD, *weight.shape[1:])
    # From (group, kd, c1, kh, kw, n1, n0, c0) to (kd, c1, kh, kw, c0, group, n1, n0).
    k_first = by_group.transpose(1, 2, 3, 4, 7, 0, 5, 6)
    return k_first.reshape(geometry.k_total(bounds, mode), -1)


def _as_output(sums: jax.Array, problem: Conv3DProblem, mode: CubeMode) -> jax.Array:
    """Round the sums, which are (batch, Dout, M, N), and store them in NDC1HWC0."""
    batch, channels, *volume = problem.output_shape
    c0 = mode.output_c0
    sums = sums[..., : round_up(channels, c0)]
    blocked = jnp.moveaxis(sums.reshape(batch, *volume, -1, c0), 4, 2)
    # Without the barrier, a caller's jit may drop the rounding if the result is widened again.
    return lax.optimization_barrier(blocked.astype(mode.output_dtype))


class _Totals(NamedTuple):
    """Counts that may pass 2**31, as the bytes of real layers do: `high * _LOW_LIMIT + low`."""

    high: Traffic
    low: Traffic

    def plus(self, traffic: Traffic) -> _Totals:
        """Add one tile's counts."""
        low = jax.tree.map(jnp.add, self.low, traffic)
        return _Totals(
            high=jax.tree.map(lambda high, low: high + low // _LOW_LIMIT, self.high, low),
            low=jax.tree.map(lambda low: low % _LOW_LIMIT, low),
        )

    @property
    def cube_steps(self) -> jax.Array:
        """The exact number of steps so far."""
        return jnp.asarray(self.high.cube_steps * _LOW_LIMIT + self.low.cube_steps)

    def in_float32(self) -> Traffic:
        """Join the two parts of each count."""
        return jax.tree.map(
            lambda high, low: as_real(high) * _LOW_LIMIT + as_real(low), self.high, self.low
        )


class _Progress(NamedTuple):
    """All that one tile hands on to the next."""

    sums: jax.Array
    """The unrounded output, as (batch, Dout, M, N)."""
    state: State
    totals: _Totals


def _run_blocks(
    core: CubeCore, blocks: jax.Array, only_block: jax.Array | None, stop_after: jax.Array | None
) -> _Progress:
    """Run every tile of the first `blocks` core blocks, or of only one of them."""
    tiling = core.tiling
    initial = core.initial_state()
    steps = ceil_div(cast(jax.Array, core.k_total), tiling.kL0)
    # Reverse-mode derivatives need static trip counts, so every block loops as long as the first.
    max_tiles = core_block(tiling, core.mode, cast(jax.Array, 0)).tile_count(tiling)

    def run_tile(number: jax.Array, index: jax.Array, progress: _Progress) -> _Progress:
        block = core_block(tiling, core.mode, number)
        tiles = block.tile_count(tiling)
        tile = tile_of(tiling, core.mode, block, jnp.minimum(index, tiles - 1))
        allowed_steps = steps
        if stop_after is not None:
            steps_left = jnp.asarray(stop_after, jnp.int32) - progress.totals.cube_steps
            allowed_steps = jnp.minimum(steps, steps_left)
        exists = (index < tiles) & (number >= 0) & (number < blocks)
        runs = exists & (allowed_steps > 0)

        def compute(state: State) -> State:
            state = core.start_tile(state, block, tile, is_first=index == 0)
            return _repeat(allowed_steps, lambda k, state: core.step(state, block, tile, k), state)

        state = progress.state._replace(traffic=initial.traffic)
        state = lax.cond(runs, compute, lambda state: state, state)
        is_done = runs & (allowed_steps == steps)
        sums, state = core.write_back(progress.sums, state, block.item, tile, is_done)
        return _Progress(sums, state, progress.totals.plus(state.traffic))

    def run_block(number: jax.Array, progress: _Progress) -> _Progress:
        return _repeat(max_tiles, functools.partial(run_tile, number), progress)

    bounds = core.bounds
    shape = (core.x.shape[0], bounds.orgDo, geometry.m_total(bounds), core.weight.shape[1])
    progress = _Progress(
        sums=varying_zeros([core.x], shape, core.mode.accumulator_dtype),
        state=initial,
        totals=_Totals(high=initial.traffic, low=initial.traffic),
    )
    if only_block is None:
        return _repeat(blocks, run_block, progress)
    return run_block(jnp.asarray(only_block, jnp.int32), progress)


def _repeat(count: jax.Array, body: Callable[[jax.Array, _Carry], _Carry], carry: _Carry) -> _Carry:
    """Run `lax.fori_loop` from 0, with an index that is 32-bit whether or not x64 is on."""
    return lax.fori_loop(0, count, lambda index, carry: body(jnp.int32(index), carry), carry)
