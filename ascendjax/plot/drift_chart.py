"""A model's drift, layer by layer."""

import numpy as np
from matplotlib.figure import Figure

from ascendjax.core.words import ArrayLike
from ascendjax.nn.drift_report import Drift
from ascendjax.plot.tiling_figure import BLUE, INK, ORANGE, RED

_MAX_LABELS = 60
_MAX_LABEL_LENGTH = 32


def drift_chart(report: Drift) -> Figure:
    """Draw each layer's errors, and below them its peak against the type's limit."""
    layers = report.layers
    positions = range(len(layers))
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    error_axes, peak_axes = figure.subplots(2, sharex=True)

    local_errors = _plottable([layer.local_error for layer in layers])
    total_errors = _plottable([layer.error for layer in layers])
    error_axes.bar(positions, local_errors, color=BLUE, label="added here")
    error_axes.plot(positions, total_errors, ".-", color=ORANGE, label="so far")
    for position, layer in enumerate(layers):
        if not np.isfinite([layer.local_error, layer.error]).all():
            error_axes.axvspan(position - 0.4, position + 0.4, color=RED, alpha=0.25, hatch="//")
    if not np.isfinite([local_errors, total_errors]).all():
        error_axes.fill([], [], color=RED, alpha=0.25, hatch="//", label="infinite or NaN")
    error_axes.set(title=f"Drift in {report.dtype}", ylabel="relative error")
    error_axes.legend()

    peak_shares = _plottable([layer.peak_share for layer in layers])
    peak_axes.plot(positions, peak_shares, ".-", color=INK)
    peak_axes.axhline(1, color=RED, linestyle=":")
    peak_axes.set(ylabel="peak, as a share of the limit", yscale="log")
    if report.first_overflow is not None:
        peak_axes.axvline(report.first_overflow, color=RED, label="first overflow")
        peak_axes.legend()

    label_step = len(layers) // _MAX_LABELS + 1
    labelled = positions[::label_step]
    # The end of a long name is what tells it from its neighbours.
    labels = [layers[index].name[-_MAX_LABEL_LENGTH:] for index in labelled]
    peak_axes.set_xticks(labelled, labels, rotation=90, size=7, parse_math=False)
    return figure


def _plottable(numbers: list[ArrayLike]) -> np.ndarray:
    """Turn infinities, which have no place on an axis, into NaN, which matplotlib leaves out."""
    values = np.array(numbers, float)
    return np.where(np.isfinite(values), values, np.nan)
