"""Why one tiling, or one chip, takes longer than another."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.struct import PROBLEM_FIELDS, Tiling
from ascendjax.conv.tiling.traffic import layer_figures
from ascendjax.core.errors import listed
from ascendjax.search.cost import Estimate

_SAME_TIME_RATIO = 1.005
_NOTABLE_RATIO = 1.1
"""A count is a reason only if it is so many times that of the faster tiling."""
_MOST_REASONS = 3

_PIPE_OF_BUFFER = {"L0A": "mte1", "L0B": "mte1", "L0C": "fixpipe", "AL1": "mte2", "BL1": "mte2"}
"""The pipe that the cube waits for if each buffer is not doubled."""


class Priced(NamedTuple):
    """A static tiling with its estimate, and the name that a report gives it."""

    name: str
    tiling: Tiling
    cost: Estimate

    @property
    def reads(self) -> dict[str, float]:
        """Return how many times over the input and the weight are read from global memory."""
        setting = self.cost.setting
        traffic = self.cost.traffic
        layer = layer_figures(self.tiling, setting.mode, setting.batch)
        weight_bytes_read = traffic.gm_to_l1_weight + traffic.gm_to_l0b
        return {
            "input": float(traffic.gm_to_l1_input / layer.input_bytes),
            "weight": float(weight_bytes_read / layer.weight_bytes),
        }

    @property
    def single_buffers(self) -> list[str]:
        """Return the names of the buffers that the tiling uses and does not double."""
        doubled = geometry.doubled_buffers(self.tiling)
        if geometry.bypasses_l1(self.tiling):
            del doubled[Buffer.BL1]
        return [buffer.name for buffer, is_doubled in doubled.items() if not is_doubled]

    @property
    def idle_cores(self) -> float:
        """Return the number of cores that have no block, on average over the rounds."""
        busy_cores = self.cost.core_blocks / self.cost.rounds
        return float(self.cost.setting.soc.cube_cores - busy_cores)


class _Reason(NamedTuple):
    """One difference between two tilings that costs the slower one time."""

    weight: float
    """Roughly the share of the time that it costs. Reasons are ranked by this."""
    text: str


def why_slower(slow: Priced, fast: Priced) -> str:
    """Say in one sentence why one tiling takes longer, with the largest differences first."""
    ratio = float(slow.cost.microseconds / fast.cost.microseconds)
    if ratio < _SAME_TIME_RATIO:
        return f"{slow.name} and {fast.name} take the same time."
    reasons = [*_setting_reasons(slow, fast), *_tiling_reasons(slow, fast)]
    reasons.sort(reverse=True)
    texts = [reason.text for reason in reasons[:_MOST_REASONS]]
    if not texts:
        texts = [f"its {slow.cost.bottleneck} is a little busier"]
    return f"{slow.name} takes {ratio:.2f}x as long as {fast.name}: {listed(texts)}."


def _is_same_layer(a: Priced, b: Priced) -> bool:
    """Say whether two tilings were priced for the same shapes, batch and type."""
    return (
        all(getattr(a.tiling, name) == getattr(b.tiling, name) for name in PROBLEM_FIELDS)
        and a.cost.setting.batch == b.cost.setting.batch
        and a.cost.setting.mode.name == b.cost.setting.mode.name
    )


def _setting_reasons(slow: Priced, fast: Priced) -> Iterator[_Reason]:
    """Yield the reasons that lie in the layer or in the chip."""
    if not _is_same_layer(slow, fast):
        yield _Reason(math.inf, "it is for another layer, batch or type")
    slow_chip = slow.cost.setting.soc
    fast_chip = fast.cost.setting.soc
    if slow_chip.cube_cores < fast_chip.cube_cores:
        text = f"its chip has {slow_chip.cube_cores} cores against {fast_chip.cube_cores}"
        yield _Reason(1 - slow_chip.cube_cores / fast_chip.cube_cores, text)
    if slow_chip.mhz < fast_chip.mhz:
        text = f"it runs at {slow_chip.mhz} MHz against {fast_chip.mhz}"
        yield _Reason(1 - slow_chip.mhz / fast_chip.mhz, text)
    if slow_chip.pipes != fast_chip.pipes:
        yield _Reason(0.1, "its chip has other calibrated constants")


def _tiling_reasons(slow: Priced, fast: Priced) -> Iterator[_Reason]:
    """Yield the reasons that lie in the tiling: idle cores, reads, buffers and small steps."""
    setting = slow.cost.setting
    more_idle_cores = slow.idle_cores - fast.idle_cores
    if more_idle_cores >= 0.5:
        text = f"{slow.idle_cores:.3g} of its cores idle, against {fast.idle_cores:.3g}"
        yield _Reason(more_idle_cores / setting.soc.cube_cores, text)

    # Pipes overlap, so only half of a pipe's extra time is taken to show in the total.
    busy = {pipe: float(time / slow.cost.cycles) for pipe, time in slow.cost.pipe_cycles.items()}
    for operand, slow_reads in slow.reads.items():
        fast_reads = fast.reads[operand]
        if slow_reads > _NOTABLE_RATIO * fast_reads:
            text = f"it reads the {operand} {slow_reads:.1f} times against {fast_reads:.1f}"
            yield _Reason(busy["mte2"] * (1 - fast_reads / slow_reads) / 2, text)

    single = [name for name in slow.single_buffers if name not in fast.single_buffers]
    if single:
        stalled = max(busy[_PIPE_OF_BUFFER[name]] for name in single)
        verb = "is" if len(single) == 1 else "are"
        yield _Reason(stalled / 2, f"{listed(single)} {verb} single-buffered")

    slow_steps = float(slow.cost.traffic.cube_steps)
    fast_steps = float(fast.cost.traffic.cube_steps)
    if slow_steps > _NOTABLE_RATIO * fast_steps:
        t = slow.tiling
        step_cycles = t.mL0 * t.nL0 * t.kL0 / setting.mode.products_per_cycle
        overhead = setting.soc.pipes.cube_step_overhead
        overhead_share = overhead / (overhead + step_cycles)
        text = f"its smaller tiles take {slow_steps:.0f} cube steps against {fast_steps:.0f}"
        yield _Reason(overhead_share * (1 - fast_steps / slow_steps), text)
