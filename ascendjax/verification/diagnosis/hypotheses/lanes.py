"""Lanes that should hold zeros, past the last channel or between groups, and did not."""

import dataclasses

import numpy as np

from ascendjax.core.errors import listed
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.probe import Cause, Probe, dot

_FEWEST = 4


def pad_lanes(probe: Probe) -> Cause | None:
    """The lanes may be in the files. Else the device's own are taken to hold one value."""
    stored, dirty = _as_stored(probe)
    if dirty and probe.first_fitting([dot(*stored)]) == 0:
        return _cause(probe, dirty)
    is_pad = (probe.lanes >= probe.problem.input_shape[1])[:, None, None, None]
    if not is_pad.any():
        return None
    items, _, *volume = probe.tensors[0].shape
    is_data = probe.inputs_of(
        TensorView(np.broadcast_to(1.0, (items, probe.lanes.max() + 1, *volume)))
    )
    unit = dot(
        stored[0] if "input" in dirty else is_data, is_pad * (stored[1] if "weight" in dirty else 1)
    )
    # With one value throughout, any constant offset would fit.
    if len(np.unique(unit)) < 2 or len(unit) < _FEWEST or not unit.all():
        return None
    low, high = np.sort([(probe.residual + side * probe.tolerance) / unit for side in (-1, 1)], 0)
    if probe.first_fitting([probe.products + (low.max() + high.min()) / 2 * unit]) == 0:
        return _cause(probe, dirty or ["input", "weight"])
    return None


def spoilt_by_pad_lanes(probe: Probe) -> Cause | None:
    """For outputs that are NaN: one operand's NaN or infinity spoils the other's zeros."""
    stored, dirty = _as_stored(probe)
    is_spoilt = np.isnan(probe.actual) & np.isnan(dot(*stored)) & ~np.isnan(probe.products)
    return _cause(probe, dirty) if dirty and is_spoilt.all() else None


def _cause(probe: Probe, operands: list[str]) -> Cause:
    text = f"The cube multiplied pad lanes of the {listed(operands)} that were not zero."
    return probe.cause("pad_lanes", text, operands=operands)


def _as_stored(probe: Probe) -> tuple[list[np.ndarray], list[str]]:
    """The inputs and weights with the lanes that their files hold, and which are not clean."""
    x, weight = probe.tensors
    inputs, weights = probe.raw_inputs, probe.stored_weights(weight)
    if x.storage and x.storage.data_format is DataFormat.NDC1HWC0:
        n, _, *volume = x.shape
        shape = (n, x.storage.shape[2] * x.storage.lanes, *volume)
        whole = TensorView(x.stored, dataclasses.replace(x.storage, logical=shape))
        inputs = probe.inputs_of(whole)
    stored = [probe.multiplied(inputs), probe.multiplied(weights)]
    clean = {"input": probe.inputs, "weight": probe.weights}
    pairs = zip(clean.items(), stored, strict=True)
    return stored, [k for (k, a), b in pairs if not np.array_equal(a, b, equal_nan=True)]
