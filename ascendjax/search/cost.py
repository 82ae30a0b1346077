"""estimate: a tiling's traffic and time, in closed form."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.geometry import C0, Buffer
from ascendjax.conv.problem import SIZES, Conv3DProblem
from ascendjax.conv.rules import complaints, problem_rules
from ascendjax.conv.setting import Setting, resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling, as_arrays, require_tiling
from ascendjax.conv.traffic import Traffic
from ascendjax.core.arith import CEILING, Size, all_of, ceil_div, is_static, wide
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.counts import Work, count_work, traffic_of
from ascendjax.search.timing import Cycles, block_cycles, layer_of

PIPES = ("cube", "mte1", "mte2", "fixpipe")
_DIVISORS = ("singleCoreDo", "singleCoreCo", "singleCoreM", "mL0", "kL0", "nL0", "kAL1", "mAL1")
_MAX_KERNEL_DEPTH = 10**5


class Estimate(eqx.Module):
    """A model's figures, not a measurement: float64 for a static tiling, float32 for arrays."""

    cycles: Any
    microseconds: Any
    cube_cycles: Any
    """The busiest core's, like those of the other pipes."""
    mte1_cycles: Any
    """L1 to L0A and L0B."""
    mte2_cycles: Any
    """Global memory to L1, or to L0B."""
    fixpipe_cycles: Any
    """L0C to global memory."""
    cube_utilisation: Any
    """Multiply-adds on real channels, as a share of what all cubes could do in `cycles`."""
    core_blocks: Any
    rounds: Any
    traffic: Traffic
    setting: Setting

    @property
    def pipe_cycles(self) -> dict[str, Any]:
        return {pipe: getattr(self, f"{pipe}_cycles") for pipe in PIPES}

    @property
    def bottleneck_index(self) -> Any:
        """The busiest pipe's place in `pipe_cycles`; unlike the name, it can be traced."""
        times = list(self.pipe_cycles.values())
        xp = jnp if isinstance(self.cycles, jax.Array) else np
        return xp.argmax(xp.stack(times), axis=0)

    @property
    def bottleneck(self) -> Any:
        """The busiest pipe's name, or an array of names for a batch."""
        names = np.array(PIPES)[np.asarray(self.bottleneck_index)]
        return names if names.ndim else str(names)

    def explain(self) -> str:
        if np.ndim(self.cycles):
            raise AscendError(
                "Estimate.explain: this is a batch; estimate one tiling to explain it."
            )
        shares = (f"{pipe} {time / self.cycles:.0%}" for pipe, time in self.pipe_cycles.items())
        return (
            f"{self.microseconds:.1f} us ({self.cycles:.0f} cycles) on "
            f"{self.setting.describe('batch', 'dtype', 'bias')}.\n"
            f"Busy: {', '.join(shares)}. The bottleneck is {self.bottleneck}, and cube utilisation "
            f"is {self.cube_utilisation:.0%}."
        )


def estimate(
    tiling: TConv3DApiTiling,
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike = "A2",
    batch: int | None = None,
    dtype: Any = None,
    bias: bool | None = None,
) -> Estimate:
    """Price a tiling, legal or not: legality is `check_tiling`'s job.

    Batch, dtype and bias come from `problem` or the keywords, else 1, float16 and no bias. A tiling
    with a size below 1, or for another problem, is refused; within a batch it costs infinity.
    """
    setting = resolve_setting("estimate", problem, soc, batch, dtype, bias)
    if not is_static(*vars(require_tiling("estimate", tiling)).values()):
        return _estimate_arrays(tiling, problem, setting)
    if bad := [f"{k}={getattr(tiling, k)}" for k, fine in _priceable(tiling).items() if not fine]:
        raise AscendError(f"estimate: cannot price {listed(bad)}; see check_tiling.")
    if problem is not None and (broken := complaints(tiling, problem_rules(tiling, problem))):
        raise AscendError(f"estimate: {'; '.join(text for _, text in broken)}.")
    return jax.tree.map(np.float64, _estimate(tiling, setting.batch, setting))


def _priceable(t: TConv3DApiTiling) -> dict[str, Any]:
    fine = {name: getattr(t, name) >= 1 for name in (*SIZES, *_DIVISORS)}
    fine |= {name: geometry.bypasses_l1(t) | (getattr(t, name) >= 1) for name in ("kBL1", "nBL1")}
    return fine | {"kernelD": fine["kernelD"] & (t.kernelD <= _MAX_KERNEL_DEPTH)}


@jax.jit
def _estimate_arrays(
    tiling: TConv3DApiTiling, problem: Conv3DProblem | None, setting: Setting
) -> Estimate:
    t = as_arrays(tiling)
    agreements = () if problem is None else (rule.holds for rule in problem_rules(t, problem))
    is_small = (geometry.k_total(t) < CEILING) & (geometry.m_total(t) < CEILING)
    fine = all_of(*_priceable(t).values(), *agreements, is_small)
    t = dataclasses.replace(t, kernelD=jnp.minimum(t.kernelD, _MAX_KERNEL_DEPTH))
    result = jax.tree.map(wide, _estimate(t, float(setting.batch), setting))
    cycles = jnp.where(fine, result.cycles, jnp.inf)
    return dataclasses.replace(result, cycles=cycles, microseconds=cycles / setting.soc.mhz)


def price(
    t: TConv3DApiTiling, batch: Size, bias_bytes: Size, soc: Soc
) -> tuple[Cycles, Work, Any, Any]:
    """The busiest core's cycles, all cores' work, the core blocks, and the rounds that they take.

    Every round is priced as if it held the largest block.
    """
    one, everything = count_work(t, batch, bias_bytes)
    blocks = wide(batch) * math.prod(map(wide, geometry.core_splits(t)))
    rounds = rounds_of(blocks, soc)
    doubled = {buffer: geometry.copies(t, buffer) == 2 for buffer in Buffer}
    cycles = block_cycles(one, doubled, geometry.bypasses_l1(t), blocks, layer_of(t, batch), soc)
    return Cycles._make(rounds * part for part in cycles), everything, blocks, rounds


def rounds_of(blocks: Any, soc: Soc) -> Any:
    if is_static(blocks):
        return ceil_div(blocks, soc.cube_cores)
    # Half a block off keeps an inexact division from rounding a whole number up.
    return jnp.ceil((blocks - 0.5) / soc.cube_cores)


def _estimate(t: TConv3DApiTiling, batch: Any, setting: Setting) -> Estimate:
    soc = setting.soc
    cycles, work, blocks, rounds = price(t, batch, setting.bias_bytes, soc)
    sizes = (batch, t.orgDo, t.orgHo, t.orgWo, t.orgCo, t.orgCi, t.kernelD, t.kernelH, t.kernelW)
    return Estimate(
        cycles.total,
        cycles.total / soc.mhz,
        *cycles[:4],
        math.prod(map(wide, sizes)) / (cycles.total * C0**3 * soc.cube_cores),
        blocks,
        rounds,
        traffic_of(work, geometry.bypasses_l1(t)),
        setting,
    )
