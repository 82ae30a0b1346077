"""Right sums that were finished wrongly: in their bias, their scale or an activation."""

import functools

import numpy as np

from ascendjax.cube.mode import ScalePath
from ascendjax.cube.scaling import truncated
from ascendjax.verification.diagnosis.functions import common_factor
from ascendjax.verification.diagnosis.hypotheses.fitting import (
    MARGIN_BITS,
    Fault,
    best_fault,
    cause_at,
)
from ascendjax.verification.diagnosis.hypotheses.probe import Probe
from ascendjax.verification.diagnosis.value_causes import BIAS_FAULTS

_PACKED_STEP = 2.0**-10
"""Packing takes less than this share off a scale."""


def bias_missing_or_doubled(probe: Probe) -> Fault | None:
    """Test whether the bias was left out, or added twice."""
    faults = [
        Fault(cause_at(probe, each.code, each.text), functools.partial(_biases, each.extra), True)
        for each in BIAS_FAULTS
    ]
    return best_fault(probe, faults)


def _biases(count: int, probe: Probe) -> np.ndarray:
    return count * probe.bias


def suspected_bias(probe: Probe) -> list[Fault]:
    """Give the fault that the bias is missing, if there is one."""
    if not probe.bias.any():
        return []
    cause = cause_at(probe, "bias_missing", "The bias is missing.")
    return [Fault(cause, functools.partial(_biases, -1))]


def suspected_activation(probe: Probe) -> list[Fault]:
    """Give the fault of a ReLU, if outputs that should be negative are zero, and none is below."""
    is_cleared = (probe.written == 0) & (probe.expected * probe.scale < 0)
    if (probe.written < 0).any() or np.count_nonzero(is_cleared) < len(probe) / 4:
        return []
    cause = cause_at(probe, "activation", "The result went through ReLU.", {"function": "ReLU"})
    # A zero says nothing more about its sum.
    return [Fault(cause, lambda probe: np.where(probe.written == 0, np.nan, 0))]


def bias_on_the_wrong_side(probe: Probe) -> Fault | None:
    """Test whether the bias was added before a scale that should precede it, or the reverse."""
    if probe.mode.scale_path is None:
        return None
    if probe.has_late_bias:
        text = "The bias was added before the scale. With a float32 scale, it comes after."
    else:
        text = "The bias was added after the scale. With a packed scale, it comes before."

    def change(probe: Probe) -> np.ndarray:
        return probe.bias * (probe.scale if probe.has_late_bias else 1 / probe.scale) - probe.bias

    return best_fault(probe, [Fault(cause_at(probe, "bias_wrong_side", text), change)])


def scale_truncation(probe: Probe) -> Fault | None:
    """Test whether a float32 scale was cut as if packed, or a packed one kept its other bits."""
    if probe.mode.scale_path is ScalePath.VECTOR:

        def change(probe: Probe) -> np.ndarray:
            return probe.sums * (truncated(probe.scale.astype(np.float32)) / probe.scale - 1)

        text = "The float32 scale was truncated to 10 mantissa bits, as a packed one is."
        return best_fault(probe, [Fault(cause_at(probe, "scale_truncation", text), change)])

    if probe.mode.scale_path is None or len(probe) < MARGIN_BITS:
        return None

    # The bits that were cut off are not known, so each output tells only a direction.
    def nearest_change(probe: Probe) -> np.ndarray:
        return probe.expected * (probe.residual / probe.expected).clip(0, _PACKED_STEP)

    text = "The scale was not truncated to the 10 mantissa bits that a packed one keeps."
    fault = Fault(cause_at(probe, "scale_truncation", text), nearest_change)
    return fault if (fault.misses(probe) <= 1).all() else None


def scaled(probe: Probe) -> Fault | None:
    """Test whether the outputs, or their sums before the bias, were multiplied by one number."""
    faults = []
    for subject, unscaled_biases in (("The result is", 0), ("Before the bias, the sums are", 1)):
        kept = unscaled_biases * probe.bias
        factor = common_factor(probe.actual - kept, probe.expected - kept, probe.tolerance)
        if factor is not None:
            cause = cause_at(
                probe, "scaled", f"{subject} scaled by {factor:g}.", {"factor": factor}
            )
            change = functools.partial(_scaled_by, factor, unscaled_biases)
            faults.append(Fault(cause, change))
    # The factor was fitted, which uses up one output's evidence.
    return best_fault(probe, faults, tried=2**12)


def _scaled_by(factor: float, unscaled_biases: int, probe: Probe) -> np.ndarray:
    return (factor - 1) * (probe.expected - unscaled_biases * probe.bias)
