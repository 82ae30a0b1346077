"""Faults of a convolution kernel, each named only if recomputing with it gives the device's values.

To add one, write a function from a `Probe` to a `Cause` or None, and put it in a list below.
"""

from collections.abc import Callable

from ascendjax.verification.diagnosis.hypotheses import (
    accumulator,
    k_steps,
    lanes,
    positions,
    rounding,
    weights,
)
from ascendjax.verification.diagnosis.probe import Cause, Probe

Hypothesis = Callable[[Probe], Cause | None]

EVERYWHERE: list[Hypothesis] = [
    accumulator.bias_missing_or_doubled,
    rounding.truncation,
    rounding.precision_mode,
    lanes.pad_lanes,
    weights.kernel_flipped,
    k_steps.k_missing,
    positions.strides_swapped,
    positions.padding_shifted,
    weights.weight_layout,
    k_steps.wrong_k_step,
    rounding.narrow_accumulator,
]
"""Tried on outputs from all over the result. The first that fits is named, so simple ones lead."""

NEAR_BY: list[Hypothesis] = [k_steps.k_missing, k_steps.wrong_k_step, accumulator.stale_accumulator]
"""Tried on a few neighbouring outputs at a time, since their parameters may differ by tile."""
