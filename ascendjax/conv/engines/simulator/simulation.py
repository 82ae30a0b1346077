"""simulate_conv3d: every core block, tile and K step, in the device's order."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.engines.simulator.cube_core import CubeCore
from ascendjax.conv.engines.simulator.run import run_blocks
from ascendjax.conv.operands import Operands, checked_operands
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import runnable
from ascendjax.conv.tiling.problem_fields import problem_fields, problem_of
from ascendjax.conv.tiling.rules import problem_rules, structure_rules
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import (
    FIELD_BITS,
    TConv3DApiTiling,
    Tiling,
    as_bounded,
    as_static,
    require_tiling,
)
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.args import as_int
from ascendjax.core.arith import Size, all_of, round_up, varying_zeros, where
from ascendjax.core.batches import is_concrete, is_traced
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.cube.mode import GRANULE, cube_mode, saturated

_BOUNDED = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1", "singleCoreM")
_MAX_BUFFER_BYTES = 2**28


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
    if len({problem_of(row, 1, "float16", False) for row in rows}) != 1:
        raise AscendError("bounding_tiling: needs one or more tilings, all of the same problem.")
    return TConv3DApiTiling(**{k: max(getattr(row, k) for row in rows) for k in FIELD_BITS})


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
    """`conv3d` as the cores do it, one `mL0 x kL0 x nL0` step at a time, counting as it goes.

    Channel pad lanes are multiplied, as by the cube. Buffer capacity is not checked. With a static
    tiling and no `stop_after`, it is differentiable.

    Args:
        x: the input in NDC1HWC0, as float16, bfloat16 or float32.
        weight: in FRACTAL_Z_3D, of the same type.
        tiling: static, or with `bounds` also traced.
        bias: one value per output channel; float16 for float16 data, else float32.
        saturate: turn infinities into the finite limits and NaN into 0.
        soc: the chip, which must have Conv3D.
        bounds: makes `tiling` run-time data. A static tiling of the same problem, whose tile sizes
            and `singleCoreM` are upper bounds; `bounding_tiling` makes one.
        block: run only this core block, numbered as in `tile_schedule`.
        stop_after: stop after so many cube steps.
        hf32: round float32 operands to 11 mantissa bits first.

    Returns:
        The `.output`, the `.traffic`, each buffer's `.peak_bytes`, and what L0 last held.
    """
    api = "simulate_conv3d"
    x = as_array(x, f"{api}: x")
    is_batch = any(np.ndim(field) for field in vars(require_tiling(api, tiling)).values())
    t: Tiling[Size] | Tiling = tiling
    if bounds is not None:
        limits = as_static(f"{api}: bounds", bounds)
    elif is_batch or is_traced(tiling):
        raise AscendError(
            f"{api}: a traced or batched tiling needs vmap and bounds=bounding_tiling(...)."
        )
    else:
        t = limits = runnable(api, tiling, cube_mode("Conv3D", soc, x.dtype))
    if is_batch:
        raise AscendError(f"{api}: takes one tiling; run a batch under jax.vmap.")
    operands = checked_operands(api, x, weight, bias, limits, hf32)
    setting = resolve_setting(api, operands.problem, soc)
    if (largest := max(geometry.occupancy(limits, setting.mode, 0))) > _MAX_BUFFER_BYTES:
        raise AscendError(f"{api}: a buffer takes {largest} B; the limit is {_MAX_BUFFER_BYTES}.")
    if block is not None and not isinstance(block, jax.Array):
        last = (
            geometry.core_blocks(limits, setting.mode, setting.batch) - 1
            if bounds is None
            else 2**31 - 1
        )
        block = as_int(block, f"{api}: block", 0, last)
    if stop_after is not None and not isinstance(stop_after, jax.Array):
        stop_after = as_int(stop_after, f"{api}: stop_after", 0, 2**31 - 1)
    return _simulate(operands, t, limits, block, stop_after, setting.bias_bytes, bool(saturate))


@functools.partial(jax.jit, static_argnums=(5, 6))
def _simulate(
    operands: Operands,
    tiling: Tiling[jax.Array],
    bounds: Tiling,
    block: jax.Array | None,
    stop_after: jax.Array | None,
    bias_bytes: int,
    saturate: bool,
) -> Simulation:
    problem, p, t = operands.problem, operands.problem.precision, as_bounded(tiling)
    within = (getattr(t, name) <= getattr(bounds, name) for name in _BOUNDED)
    rules = (*structure_rules(t, p), *problem_rules(t, problem))
    ok = all_of(*within, *(rule.holds for rule in rules))
    # A refused tiling runs no step, but its sizes are still divided by.
    safe = {k: where(ok, v, max(getattr(bounds, k), 1)) for k, v in vars(t).items()}
    t = Tiling(**cast(dict[str, jax.Array], safe | problem_fields(problem)))

    x, weight, bias = operands.for_the_cube()
    x, weight = p.round_operand(x), p.round_operand(weight)
    per_group = weight.reshape(-1, bounds.kernelD, *weight.shape[1:])
    matrix = per_group.transpose(1, 2, 3, 4, 7, 0, 5, 6).reshape(geometry.k_total(bounds, p), -1)
    bias = jnp.pad(bias, (0, -bias.size % GRANULE))
    # Under `shard_map`, both sides of a branch must vary alike.
    zero = varying_zeros(jax.tree.leaves((operands, t, block, stop_after)), (), np.float32)
    x, matrix, bias = (tensor.astype(jnp.float32) - zero for tensor in (x, matrix, bias))
    core = CubeCore(t, bounds, x, matrix, bias, bias_bytes, p)
    blocks = where(ok, geometry.core_blocks(t, p, problem.batch), 0)
    sums, state, traffic = run_blocks(core, blocks, block, stop_after)

    n, co, do, ho, wo = problem.output_shape
    sums = jnp.where(ok, sums, jnp.nan)[..., : round_up(co, p.c0)]
    sums = jnp.moveaxis(sums.reshape(n, do, ho, wo, -1, p.c0), 4, 2)
    output = lax.optimization_barrier(sums.astype(problem.dtype))
    return Simulation(
        output=saturated(output) if saturate else output,
        traffic=traffic,
        peak_bytes=state.peak._asdict() | {"L1": state.peak.L1},
        l0a=state.l0a.astype(problem.dtype),
        l0b=state.l0b.astype(problem.dtype),
        l0c=state.l0c,
        ok=jnp.asarray(ok),
        al1=state.al1.astype(problem.dtype),
        bl1=state.bl1[: bounds.kBL1, : bounds.nBL1].astype(problem.dtype),
    )
