"""Why one tiling, or one chip, takes longer than another."""

from typing import NamedTuple

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.problem_fields import PADS, SIZES
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.errors import listed
from ascendjax.cube.mode import GRANULE
from ascendjax.search.cost import Estimate
from ascendjax.search.timing import layer_of

_NOTABLE, _MOST_REASONS = 1.1, 3


class Priced(NamedTuple):
    name: str
    tiling: Tiling
    cost: Estimate

    @property
    def reads(self) -> dict[str, float]:
        """How often each operand comes out of global memory."""
        setting, moved = self.cost.setting, self.cost.traffic
        layer = layer_of(self.tiling, setting.mode, setting.batch)
        weights = moved.gm_to_l1_weight + moved.gm_to_l0b
        return {
            "input": float(moved.gm_to_l1_input / layer.input_bytes),
            "weight": float(weights / layer.weight_bytes),
        }

    @property
    def single_buffers(self) -> list[str]:
        unused = [Buffer.BL1] * bool(geometry.bypasses_l1(self.tiling))
        return [b.name for b in Buffer if geometry.copies(self.tiling, b) == 1 and b not in unused]

    @property
    def idle_cores(self) -> float:
        """On average over the rounds."""
        return float(self.cost.setting.soc.cube_cores - self.cost.core_blocks / self.cost.rounds)

    @property
    def step_cycles(self) -> float:
        t = self.tiling
        return t.mL0 * t.nL0 * t.kL0 / (GRANULE**2 * self.cost.setting.mode.k_per_cycle)


def why_slower(slow: Priced, fast: Priced) -> str:
    """One sentence, with the largest differences first."""
    ratio = float(slow.cost.microseconds / fast.cost.microseconds)
    if ratio < 1.005:
        return f"{slow.name} and {fast.name} take the same time."
    reasons = [text for _, text in sorted(_reasons(slow, fast), reverse=True)[:_MOST_REASONS]]
    reasons = reasons or [f"its {slow.cost.bottleneck} is a little busier"]
    return f"{slow.name} takes {ratio:.2f}x as long as {fast.name}: {listed(reasons)}."


def _reasons(slow: Priced, fast: Priced) -> list[tuple[float, str]]:
    """Each with a rough share of the time that it costs."""
    ours, theirs, found = slow.cost.setting, fast.cost.setting, []
    sizes = [
        [getattr(each.tiling, name) for name in (*SIZES, *PADS, "groups")] for each in (slow, fast)
    ]
    if sizes[0] != sizes[1] or (ours.batch, ours.precision.name) != (
        theirs.batch,
        theirs.precision.name,
    ):
        found.append((9.0, "it is for another layer, batch or type"))
    if ours.soc.cube_cores < theirs.soc.cube_cores:
        text = f"its chip has {ours.soc.cube_cores} cores against {theirs.soc.cube_cores}"
        found.append((1 - ours.soc.cube_cores / theirs.soc.cube_cores, text))
    if ours.soc.mhz < theirs.soc.mhz:
        found.append(
            (
                1 - ours.soc.mhz / theirs.soc.mhz,
                f"it runs at {ours.soc.mhz} MHz against {theirs.soc.mhz}",
            )
        )
    if ours.soc.pipes != theirs.soc.pipes:
        found.append((0.1, "its chip has other calibrated constants"))
    if (more := slow.idle_cores - fast.idle_cores) >= 0.5:
        text = f"{slow.idle_cores:.3g} of its cores idle, against {fast.idle_cores:.3g}"
        found.append((more / ours.soc.cube_cores, text))
    share = {
        pipe: float(cycles / slow.cost.cycles) for pipe, cycles in slow.cost.pipe_cycles.items()
    }
    for operand, times in slow.reads.items():
        if times > _NOTABLE * (fewer := fast.reads[operand]):
            text = f"it reads the {operand} {times:.1f} times against {fewer:.1f}"
            found.append((share["mte2"] * (1 - fewer / times) / 2, text))
    if single := [name for name in slow.single_buffers if name not in fast.single_buffers]:
        stalled = max(
            share[{"L0A": "mte1", "L0B": "mte1", "L0C": "fixpipe"}.get(k, "mte2")] for k in single
        )
        found.append(
            (stalled / 2, f"{listed(single)} {'is' if len(single) == 1 else 'are'} single-buffered")
        )
    steps = [float(each.cost.traffic.cube_steps) for each in (slow, fast)]
    if steps[0] > _NOTABLE * steps[1]:
        overhead = ours.soc.pipes.cube_step_overhead
        text = f"its smaller tiles take {steps[0]:.0f} cube steps against {steps[1]:.0f}"
        found.append((overhead / (overhead + slow.step_cycles) * (1 - steps[1] / steps[0]), text))
    return found
