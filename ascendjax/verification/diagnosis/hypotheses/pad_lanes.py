"""Lanes that should hold zeros, past the last channel or between groups, and did not."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ascendjax.conv.contractions import is_forward
from ascendjax.core.errors import listed
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause
from ascendjax.verification.diagnosis.functions import common_ratio
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, sum_products
from ascendjax.verification.diagnosis.hypotheses.weights import stored_weights


class _StoredFactors(NamedTuple):
    """A probe's factors, with whatever the files hold in the lanes that should be zero."""

    inputs: np.ndarray
    weights: np.ndarray
    with_junk: list[str]
    """Which of "input" and "weight" have such lanes that are not zero."""


def junk_in_files(probe: Probe) -> Fault | None:
    """Test whether the cube multiplied the junk that the files hold in their pad lanes."""
    with_junk = _stored_factors(probe).with_junk if is_forward(probe.contraction) else []
    if not with_junk:
        return None

    def change(probe: Probe) -> np.ndarray:
        stored = _stored_factors(probe)
        return sum_products(stored.inputs, stored.weights) - probe.sums

    return best_fault(probe, [Fault(_cause(probe, with_junk), change)])


def junk_of_one_value(probe: Probe) -> Fault | None:
    """Test whether pad lanes that are clean in the files held one unknown value on the device."""
    if not is_forward(probe.contraction) or not _is_pad(probe).any():
        return None
    with_junk = _stored_factors(probe).with_junk

    def effect_of_ones(probe: Probe) -> np.ndarray:
        stored = _stored_factors(probe)
        inputs = stored.inputs
        if "input" not in with_junk:
            items, channels, *volume = probe.reference.a.shape
            shape = (items, channels + probe.orders.shape[-1], *volume)
            inputs = probe.gather("a", TensorView(np.broadcast_to(1.0, shape)))
        weights = stored.weights if "weight" in with_junk else 1
        return sum_products(inputs, _is_pad(probe) * weights)

    # If the effect is the same for every output, any constant offset would fit.
    effect = effect_of_ones(probe)
    if len(np.unique(effect)) < 2 or len(effect) < FEWEST_ERRORS or not effect.all():
        return None
    junk = common_ratio(probe.residual, effect, probe.tolerance)
    # Errors of about one step would fit some small value, whatever made them.
    if junk is None or np.median(np.abs(probe.residual) / probe.tolerance) < 2:
        return None
    cause = _cause(probe, with_junk or ["input", "weight"])
    return best_fault(probe, [Fault(cause, lambda probe: junk * effect_of_ones(probe))])


def nans_in_files(probe: Probe) -> Cause | None:
    """Test whether outputs that are NaN are so because a pad lane's NaN or infinity met a zero."""
    if not is_forward(probe.contraction):
        return None
    stored = _stored_factors(probe)
    is_explained = np.isnan(sum_products(stored.inputs, stored.weights)) & ~np.isnan(probe.sums)
    if stored.with_junk and is_explained.all():
        return _cause(probe, stored.with_junk)
    return None


def _is_pad(probe: Probe) -> np.ndarray:
    """Flag the factors that lie beyond the input's last channel."""
    channels = probe.contraction.a.indices(probe.coordinates)[1]
    return np.asarray(channels >= probe.reference.a.shape[1])


def _cause(probe: Probe, operands: list[str]) -> Cause:
    text = f"The cube multiplied pad lanes of the {listed(operands)} that were not zero."
    return cause_at(probe, "pad_lanes", text, {"operands": operands})


def _stored_factors(probe: Probe) -> _StoredFactors:
    x = probe.reference.a
    inputs = probe.a
    if x.storage is not None and x.storage.data_format is DataFormat.NDC1HWC0:
        # Seen as a tensor whose channels fill their blocks, the pad lanes are data too.
        items, _, *volume = x.shape
        lanes = x.storage.shape[2] * x.storage.lanes
        filled = dataclasses.replace(x.storage, logical=(items, lanes, *volume))
        inputs = probe.as_multiplied(probe.gather("a", TensorView(x.stored, filled)))
    weights = probe.as_multiplied(stored_weights(probe, probe.reference.b))

    with_junk = []
    if not np.array_equal(inputs, probe.a, equal_nan=True):
        with_junk.append("input")
    if not np.array_equal(weights, probe.b, equal_nan=True):
        with_junk.append("weight")
    return _StoredFactors(inputs, weights, with_junk)
