"""A model's drift, layer by layer."""

import numpy as np
from matplotlib.figure import Figure

from ascendjax.nn.drifting import Drift

_MOST_LABELS, _LONGEST_LABEL = 60, 32


def drift_chart(report: Drift) -> Figure:
    layers, places = report.layers, range(len(report.layers))
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    errors, peaks = figure.subplots(2, sharex=True)

    def column(name: str) -> np.ndarray:
        """An infinity has no place on an axis."""
        values = np.array([getattr(layer, name) for layer in layers], float)
        return np.where(np.isfinite(values), values, np.nan)

    errors.bar(places, column("local_error"), color="#4c78a8", label="added here")
    errors.plot(places, column("error"), ".-", color="#f58518", label="so far")
    errors.set(title=f"Drift in {report.dtype}", ylabel="relative error")
    errors.legend()
    peaks.plot(places, column("peak_share"), ".-", color="#333333")
    peaks.axhline(1, color="#d62728", ls=":")
    peaks.set(ylabel="peak, as a share of the limit", yscale="log")
    if report.first_overflow is not None:
        peaks.axvline(report.first_overflow, color="#d62728", label="first overflow")
        peaks.legend()
    shown = places[:: len(layers) // _MOST_LABELS + 1]
    labels = [layers[index].name[-_LONGEST_LABEL:] for index in shown]
    peaks.set_xticks(shown, labels, rotation=90, size=7, parse_math=False)
    return figure
