"""estimate: a tiling's traffic and time, in closed form."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.rules import describe_violations, problem_rules
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import (
    CORE_FIELDS,
    SHAPE_FIELDS,
    TConv3DApiTiling,
    Tiling,
    as_arrays,
    is_static_tiling,
    require_tiling,
)
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import (
    CEILING,
    Real,
    Size,
    Truth,
    all_of,
    array_module,
    as_real,
    maximum,
)
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.sharding import on_any_mesh
from ascendjax.cube.mode import CubeMode
from ascendjax.search.counts import Work, as_traffic, count_work
from ascendjax.search.timing import Cycles, block_cycles, block_job, count_rounds

PIPES = ("cube", "mte1", "mte2", "fixpipe")

_MUST_BE_POSITIVE = (*SHAPE_FIELDS, *CORE_FIELDS, "mL0", "kL0", "nL0", "kAL1", "mAL1")
_MAX_KERNEL_DEPTH = 10**5
"""Counting the padding along D takes a step for each tap, so a deeper kernel is not priced."""


class Estimate(Batched, eqx.Module):
    """A model's figures, not a measurement: float64 for a static tiling, float32 for arrays.

    A batch can be indexed and looped over. Each pipe's cycles are those of the busiest core.

    Attributes:
        cycles: the time of the whole convolution, its start-up included.
        microseconds: the same time, at the chip's clock.
        cube_cycles: the busy time of the pipe that multiplies.
        mte1_cycles: the busy time of the pipe from L1 to L0A and L0B.
        mte2_cycles: the busy time of the pipe from global memory to L1, or to L0B.
        fixpipe_cycles: the busy time of the pipe from L0C to global memory.
        cube_utilisation: multiply-adds on real channels, as a share of what all cubes could do.
        core_blocks: into how many blocks the output is cut.
        rounds: how many of them the busiest core takes.
        traffic: the bytes on each path, and the cube's steps.
        setting: the chip, batch, dtype and bias that were used.
    """

    cycles: Real
    microseconds: Real
    cube_cycles: Real
    mte1_cycles: Real
    mte2_cycles: Real
    fixpipe_cycles: Real
    cube_utilisation: Real
    core_blocks: Real
    rounds: Real
    traffic: Traffic
    setting: Setting

    @property
    def pipe_cycles(self) -> dict[str, Real]:
        """Return the cycles of cube, mte1, mte2 and fixpipe."""
        return {pipe: getattr(self, f"{pipe}_cycles") for pipe in PIPES}

    @property
    def bottleneck_index(self) -> int | jax.Array:
        """Return the busiest pipe's place in `pipe_cycles`. Unlike its name, this can be traced."""
        xp = array_module(self.cycles)
        return xp.argmax(xp.stack(list(self.pipe_cycles.values())), axis=0)

    @property
    def bottleneck(self) -> str | np.ndarray:
        """Return the busiest pipe's name, or an array of names for a batch."""
        names = np.array(PIPES)[np.asarray(self.bottleneck_index)]
        return names if names.ndim > 0 else str(names)

    @property
    def limit(self) -> str | np.ndarray:
        """Return the `bottleneck`, or "start-up" where that takes longer than any pipe."""
        busiest = np.array(list(self.pipe_cycles.values())).max(axis=0)
        names = np.where(busiest < self.setting.soc.pipes.startup, "start-up", self.bottleneck)
        return names if names.ndim > 0 else str(names)

    def __repr__(self) -> str:
        if not is_concrete(self.microseconds, *self.pipe_cycles.values()):
            return "<Estimate: traced>"
        times = np.asarray(self.microseconds)
        chip = self.setting.soc.name
        if times.ndim == 0:
            return f"<Estimate: {times:.1f} us on {chip}, bound by {self.limit}>"
        span = f", from {times.min():.1f} to {times.max():.1f} us" if times.size > 0 else ""
        return f"<Estimate: {times.size} tilings on {chip}{span}>"

    def explain(self) -> str:
        """Put one tiling's figures in words.

        Returns:
            The time, how busy each pipe is, and the bottleneck.
        """
        if np.ndim(self.cycles) > 0:
            raise AscendError("Estimate.explain: this is a batch; pick one, as in result[0].")
        return (
            f"{self.microseconds:.1f} us ({self.cycles:.0f} cycles) on "
            f"{self.setting.describe('batch', 'dtype', 'bias')}.\n"
            f"Busy: {busy_shares(self)}. The bottleneck is {self.limit}, and cube utilisation "
            f"is {self.cube_utilisation:.0%}."
        )


def busy_shares(cost: Estimate) -> str:
    """Say for which share of the time each pipe is busy, as in "cube 80%, mte1 35%, ..."."""
    return ", ".join(f"{pipe} {time / cost.cycles:.0%}" for pipe, time in cost.pipe_cycles.items())


def estimate(
    tiling: TConv3DApiTiling[Size],
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike = "A2",
    batch: int | None = None,
    dtype: DTypeLike | None = None,
    bias: bool | None = None,
    hf32: bool | None = None,
) -> Estimate:
    """Price a tiling, legal or not: legality is `check_tiling`'s job.

    A tiling with a size below 1, or for another problem, is refused. Within a batch it costs
    infinity.

    Args:
        tiling: a static tiling, a traced one or a batch.
        problem: the layer that it should describe, which gives the batch, dtype and bias.
        soc: the chip.
        batch: the number of items, which the struct does not hold. The default is the problem's,
            or else 1.
        dtype: the data's type. The default is the problem's, or else float16.
        bias: whether the layer has a bias. The default is the problem's, or else False.
        hf32: whether float32 runs as HF32. The default is the problem's, or else False.

    Returns:
        The modelled `.microseconds`, each pipe's cycles, the `.bottleneck` and the `.traffic`.
    """
    setting = resolve_setting(
        "estimate", problem, soc, batch=batch, dtype=dtype, bias=bias, hf32=hf32
    )
    cost = estimate_in(setting, tiling, problem)
    # A single tiling's report says what was assumed, but an array of prices cannot.
    if problem is None and batch is None and not is_static_tiling(tiling):
        warnings.warn("estimate: a batch of 1 is assumed; give problem= or batch=.", stacklevel=2)
    return cost


def estimate_in(
    setting: Setting, tiling: Tiling[Size], problem: Conv3DProblem | None = None
) -> Estimate:
    """Do what `estimate` does, in a setting that is already resolved."""
    require_tiling("estimate", tiling)
    if is_static_tiling(tiling):
        return _estimate_static(cast(Tiling, tiling), problem, setting)
    return _estimate_arrays(tiling, problem, setting)


def _priceable_fields(t: Tiling[Size]) -> dict[str, Truth]:
    """Say for each field that could upset the formulas whether its value is safe."""
    is_safe = {name: getattr(t, name) >= 1 for name in _MUST_BE_POSITIVE}
    for name in ("kBL1", "nBL1"):
        is_safe[name] = geometry.bypasses_l1(t) | (getattr(t, name) >= 1)
    is_safe["kernelD"] = is_safe["kernelD"] & (t.kernelD <= _MAX_KERNEL_DEPTH)
    return is_safe


def _estimate_static(t: Tiling, problem: Conv3DProblem | None, setting: Setting) -> Estimate:
    """Price one tiling in Python's own numbers, or refuse one that has no price."""
    unsafe = [name for name, is_safe in _priceable_fields(t).items() if not is_safe]
    if unsafe:
        values = listed(f"{name}={getattr(t, name)}" for name in unsafe)
        raise AscendError(f"estimate: cannot price {values}; see check_tiling.")
    if problem is not None:
        differences = describe_violations(t, problem_rules(t, problem))
        if differences:
            raise AscendError(f"estimate: {differences}.")
    return jax.tree.map(np.float64, _build_estimate(t, setting.batch, setting))


@jax.jit
@on_any_mesh
def _estimate_arrays(
    tiling: Tiling[jax.Array], problem: Conv3DProblem | None, setting: Setting
) -> Estimate:
    """Price a traced tiling or a batch in float32. A tiling that has no price costs infinity."""
    t = as_arrays(tiling)
    conditions = list(_priceable_fields(t).values())
    if problem is not None:
        conditions += [rule.holds for rule in problem_rules(t, problem)]
    # Products of arrays stop at CEILING, so a size that reaches it is not the real one.
    conditions += [geometry.k_total(t, setting.mode) < CEILING, geometry.m_total(t) < CEILING]

    # A tiling that has no price is still computed, and must not hold up the batch.
    t = dataclasses.replace(t, kernelD=jnp.minimum(t.kernelD, _MAX_KERNEL_DEPTH))
    result = jax.tree.map(as_real, _build_estimate(t, float(setting.batch), setting))
    cycles = jnp.where(all_of(*conditions), result.cycles, jnp.inf)
    return dataclasses.replace(result, cycles=cycles, microseconds=cycles / setting.soc.mhz)


class Price(NamedTuple):
    """The part of an estimate that depends on the tiling."""

    cycles: Cycles
    """The time of the busiest core, without the start-up."""
    work: Work
    """The work of all cores together."""
    blocks: Real
    rounds: Real


def price(t: Tiling[Size], mode: CubeMode, batch: Real, bias_bytes: Real, soc: Soc) -> Price:
    """Price a tiling as if every round over the cores held its largest block."""
    counts = count_work(t, mode, batch, bias_bytes)
    job = block_job(t, mode, batch, counts.largest_block)
    rounds = count_rounds(job.blocks, soc)
    cycles = block_cycles(job, soc).times(rounds)
    return Price(cycles=cycles, work=counts.all_blocks, blocks=job.blocks, rounds=rounds)


def _build_estimate(t: Tiling[Size], batch: Real, setting: Setting) -> Estimate:
    """Price a tiling, add the start-up, and derive the figures that users see."""
    soc = setting.soc
    mode = setting.mode
    priced = price(t, mode, batch, setting.bias_bytes, soc)
    cycles = priced.cycles
    rounds = priced.rounds
    if setting.split is not None:
        # The operator does not deal the blocks in turn, so it may take more rounds.
        merged_groups = cast(int, geometry.merging(t, mode).count)
        rounds = setting.split.rounds(setting.batch, merged_groups)
        cycles = Cycles._make(part * rounds / priced.rounds for part in cycles)
    cycles = cycles.with_startup(soc)

    sizes = (batch, t.orgDo, t.orgHo, t.orgWo, t.orgCo, t.orgCi, t.kernelD, t.kernelH, t.kernelW)
    useful_products = math.prod(as_real(size) for size in sizes) / as_real(maximum(t.groups, 1))
    possible_products = cycles.total * mode.products_per_cycle * soc.cube_cores
    return Estimate(
        cycles=cycles.total,
        microseconds=cycles.total / soc.mhz,
        cube_cycles=cycles.cube,
        mte1_cycles=cycles.mte1,
        mte2_cycles=cycles.mte2,
        fixpipe_cycles=cycles.fixpipe,
        cube_utilisation=useful_products / possible_products,
        core_blocks=priced.blocks,
        rounds=rounds,
        traffic=as_traffic(priced.work, geometry.bypasses_l1(t)),
        setting=setting,
    )
