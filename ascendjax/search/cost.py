"""estimate: a tiling's traffic and time, in closed form."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.problem_fields import SIZES
from ascendjax.conv.tiling.rules import joined_complaints, problem_rules
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_arrays, require_tiling
from ascendjax.conv.tiling.traffic import Traffic
from ascendjax.core.arith import (
    CEILING,
    Real,
    Size,
    Truth,
    all_of,
    array_module,
    as_real,
    is_static,
    maximum,
)
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import CubeMode
from ascendjax.search.counts import Work, count_work, traffic_of
from ascendjax.search.timing import Cycles, block_cycles, layer_of, rounds_of

PIPES = ("cube", "mte1", "mte2", "fixpipe")
_DIVISORS = ("singleCoreDo", "singleCoreCo", "singleCoreM", "mL0", "kL0", "nL0", "kAL1", "mAL1")
_MAX_KERNEL_DEPTH = 10**5


class Estimate(Batched, eqx.Module):
    """A model's figures, not a measurement: float64 for a static tiling, float32 for arrays.

    A batch can be indexed and looped over. Each pipe's cycles are those of the busiest core.

    Attributes:
        cycles: of the whole convolution, its start-up included.
        microseconds: the same, at the chip's clock.
        cube_cycles: of the pipe that multiplies.
        mte1_cycles: of the pipe from L1 to L0A and L0B.
        mte2_cycles: of the pipe from global memory to L1, or to L0B.
        fixpipe_cycles: of the pipe from L0C to global memory.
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
        """The cycles of cube, mte1, mte2 and fixpipe."""
        return {pipe: getattr(self, f"{pipe}_cycles") for pipe in PIPES}

    @property
    def bottleneck_index(self) -> int | jax.Array:
        """The busiest pipe's place in `pipe_cycles`; unlike the name, it can be traced."""
        xp = array_module(self.cycles)
        return xp.argmax(xp.stack(list(self.pipe_cycles.values())), axis=0)

    @property
    def bottleneck(self) -> str | np.ndarray:
        """The busiest pipe's name, or an array of names for a batch."""
        names = np.array(PIPES)[np.asarray(self.bottleneck_index)]
        return names if names.ndim else str(names)

    def __repr__(self) -> str:
        if not is_concrete(self.microseconds, *self.pipe_cycles.values()):
            return "<Estimate: traced>"
        times, chip = np.asarray(self.microseconds), self.setting.soc.name
        if not times.ndim:
            return f"<Estimate: {times:.1f} us on {chip}, bound by {self.bottleneck}>"
        span = f", from {times.min():.1f} to {times.max():.1f} us" if times.size else ""
        return f"<Estimate: {times.size} tilings on {chip}{span}>"

    def explain(self) -> str:
        """Put one tiling's figures in words.

        Returns:
            The time, how busy each pipe is, and the bottleneck.
        """
        if np.ndim(self.cycles):
            raise AscendError("Estimate.explain: this is a batch; pick one, as in result[0].")
        return (
            f"{self.microseconds:.1f} us ({self.cycles:.0f} cycles) on "
            f"{self.setting.describe('batch', 'dtype', 'bias')}.\n"
            f"Busy: {busy_shares(self)}. The bottleneck is {self.bottleneck}, and cube utilisation "
            f"is {self.cube_utilisation:.0%}."
        )


def busy_shares(cost: Estimate) -> str:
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
        tiling: static, traced or a batch.
        problem: the layer that it should describe, which gives the batch, dtype and bias.
        soc: the chip.
        batch: the number of items, which the struct does not hold. With no problem, 1 by default.
        dtype: the data's type; likewise float16.
        bias: whether there is one; likewise not.
        hf32: whether float32 runs as HF32; likewise not.

    Returns:
        The modelled `.microseconds`, each pipe's cycles, the `.bottleneck` and the `.traffic`.
    """
    setting = resolve_setting("estimate", problem, soc, batch, dtype, bias, hf32)
    return estimate_in(setting, tiling, problem)


def estimate_in(
    setting: Setting, tiling: Tiling[Size], problem: Conv3DProblem | None = None
) -> Estimate:
    if not is_static(*vars(require_tiling("estimate", tiling)).values()):
        return _estimate_arrays(tiling, problem, setting)
    t = cast(Tiling, tiling)
    if bad := [f"{name}={getattr(t, name)}" for name, fine in _priceable(t).items() if not fine]:
        raise AscendError(f"estimate: cannot price {listed(bad)}; see check_tiling.")
    if problem is not None and (differences := joined_complaints(t, problem_rules(t, problem))):
        raise AscendError(f"estimate: {differences}.")
    return jax.tree.map(np.float64, _estimate(t, setting.batch, setting))


def _priceable(t: Tiling[Size]) -> dict[str, Truth]:
    """For each field that could upset the formulas, whether it does not."""
    fine = {name: getattr(t, name) >= 1 for name in (*SIZES, *_DIVISORS)}
    fine |= {name: geometry.bypasses_l1(t) | (getattr(t, name) >= 1) for name in ("kBL1", "nBL1")}
    return fine | {"kernelD": fine["kernelD"] & (t.kernelD <= _MAX_KERNEL_DEPTH)}


@jax.jit
def _estimate_arrays(
    tiling: Tiling[jax.Array], problem: Conv3DProblem | None, setting: Setting
) -> Estimate:
    t = as_arrays(tiling)
    agreements = () if problem is None else (rule.holds for rule in problem_rules(t, problem))
    is_small = (geometry.k_total(t, setting.mode) < CEILING) & (geometry.m_total(t) < CEILING)
    fine = all_of(*_priceable(t).values(), *agreements, is_small)
    t = dataclasses.replace(t, kernelD=jnp.minimum(t.kernelD, _MAX_KERNEL_DEPTH))
    result = jax.tree.map(as_real, _estimate(t, float(setting.batch), setting))
    cycles = jnp.where(fine, result.cycles, jnp.inf)
    return dataclasses.replace(result, cycles=cycles, microseconds=cycles / setting.soc.mhz)


class Price(NamedTuple):
    cycles: Cycles
    """Of the busiest core, without the start-up, which no tiling changes."""
    work: Work
    """Of all cores."""
    blocks: Real
    rounds: Real


def price(t: Tiling[Size], p: CubeMode, batch: Real, bias_bytes: Real, soc: Soc) -> Price:
    """Every round over the cores is priced as if it held the largest block."""
    one, everything = count_work(t, p, batch, bias_bytes)
    merged_groups = as_real(geometry.merging(t, p).count)
    blocks = as_real(batch) * merged_groups * math.prod(map(as_real, geometry.core_splits(t, p)))
    rounds, layer = rounds_of(blocks, soc), layer_of(t, p, batch)
    doubled = {buffer: geometry.copies(t, buffer) == 2 for buffer in Buffer}
    cycles = block_cycles(one, doubled, geometry.bypasses_l1(t), blocks, layer, soc)
    return Price(Cycles._make(rounds * part for part in cycles), everything, blocks, rounds)


def _estimate(t: Tiling[Size], batch: Real, setting: Setting) -> Estimate:
    soc, p = setting.soc, setting.mode
    cycles, work, blocks, rounds = price(t, p, batch, setting.bias_bytes, soc)
    if setting.split is not None:
        own = setting.split.rounds(setting.batch, cast(int, geometry.merging(t, p).count))
        cycles, rounds = Cycles._make(part * own / rounds for part in cycles), own
    cycles = cycles._replace(total=cycles.total + soc.pipes.startup)
    sizes = (batch, t.orgDo, t.orgHo, t.orgWo, t.orgCo, t.orgCi, t.kernelD, t.kernelH, t.kernelW)
    useful_products = math.prod(map(as_real, sizes)) / as_real(maximum(t.groups, 1))
    return Estimate(
        cycles=cycles.total,
        microseconds=cycles.total / soc.mhz,
        cube_cycles=cycles.cube,
        mte1_cycles=cycles.mte1,
        mte2_cycles=cycles.mte2,
        fixpipe_cycles=cycles.fixpipe,
        cube_utilisation=useful_products / (cycles.total * p.products_per_cycle * soc.cube_cores),
        core_blocks=blocks,
        rounds=rounds,
        traffic=traffic_of(work, geometry.bypasses_l1(t)),
        setting=setting,
    )
