"""Lanes that should hold zeros, past the last channel or between groups, and did not."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ascendjax.core.errors import listed
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import FEWEST_ERRORS, Cause
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, sum_products


class _StoredFactors(NamedTuple):
    """A probe's factors, with whatever the files hold in the lanes that should be zero."""

    inputs: np.ndarray
    weights: np.ndarray
    with_junk: list[str]
    """Which of "input" and "weight" have such lanes that are not zero."""


def junk_in_files(probe: Probe) -> Cause | None:
    """Test whether the cube multiplied the junk that the files hold in their pad lanes."""
    stored = _stored_factors(probe)
    if stored.with_junk and probe.is_reproduced_by(sum_products(stored.inputs, stored.weights)):
        return _cause(probe, stored.with_junk)
    return None


def junk_of_one_value(probe: Probe) -> Cause | None:
    """Test whether pad lanes that are clean in the files held one unknown value on the device."""
    is_pad = (probe.lane_channels >= probe.problem.input_shape[1])[:, None, None, None]
    if not is_pad.any():
        return None

    # First find what a junk value of 1 would add to each output.
    stored = _stored_factors(probe)
    inputs = stored.inputs
    if "input" not in stored.with_junk:
        items, _, *volume = probe.reference.a.shape
        ones = np.broadcast_to(1.0, (items, probe.lane_channels.max() + 1, *volume))
        inputs = probe.gather_inputs(TensorView(ones))
    weights = stored.weights if "weight" in stored.with_junk else 1
    effect = sum_products(inputs, is_pad * weights)
    # If that is the same for every output, any constant offset would fit.
    if len(np.unique(effect)) < 2 or len(effect) < FEWEST_ERRORS or not effect.all():
        return None

    # Each output allows a range of values, so take the middle of what they have in common.
    one_end = (probe.residual - probe.tolerance) / effect
    other_end = (probe.residual + probe.tolerance) / effect
    lowest = np.minimum(one_end, other_end).max()
    highest = np.maximum(one_end, other_end).min()
    junk = (lowest + highest) / 2
    if probe.is_reproduced_by(probe.sums + junk * effect):
        return _cause(probe, stored.with_junk or ["input", "weight"])
    return None


def nans_in_files(probe: Probe) -> Cause | None:
    """Test whether the outputs are NaN because a pad lane's NaN or infinity met a zero."""
    stored = _stored_factors(probe)
    with_junk = sum_products(stored.inputs, stored.weights)
    is_explained = np.isnan(probe.actual) & np.isnan(with_junk) & ~np.isnan(probe.sums)
    if stored.with_junk and is_explained.all():
        return _cause(probe, stored.with_junk)
    return None


def _cause(probe: Probe, operands: list[str]) -> Cause:
    text = f"The cube multiplied pad lanes of the {listed(operands)} that were not zero."
    return probe.cause("pad_lanes", text, {"operands": operands})


def _stored_factors(probe: Probe) -> _StoredFactors:
    x = probe.reference.a
    inputs = probe.inputs
    if x.storage is not None and x.storage.data_format is DataFormat.NDC1HWC0:
        # Seen as a tensor whose channels fill their blocks, the pad lanes are data too.
        items, _, *volume = x.shape
        lanes = x.storage.shape[2] * x.storage.lanes
        filled = dataclasses.replace(x.storage, logical=(items, lanes, *volume))
        inputs = probe.as_multiplied(probe.gather_inputs(TensorView(x.stored, filled)))
    weights = probe.as_multiplied(probe.gather_stored_weights(probe.reference.b))

    with_junk = []
    if not np.array_equal(inputs, probe.inputs, equal_nan=True):
        with_junk.append("input")
    if not np.array_equal(weights, probe.weights, equal_nan=True):
        with_junk.append("weight")
    return _StoredFactors(inputs, weights, with_junk)
