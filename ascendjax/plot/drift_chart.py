"""A model's drift, layer by layer."""

from matplotlib.figure import Figure

from ascendjax.nn.drifting import Drift

_MOST_LABELS, _LONGEST_LABEL = 60, 32


def drift_chart(report: Drift) -> Figure:
    layers, places = report.layers, range(len(report.layers))
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    errors, peaks = figure.subplots(2, sharex=True)
    errors.bar(places, [layer.local_error for layer in layers], color="#4c78a8", label="added here")
    errors.plot(places, [layer.error for layer in layers], ".-", color="#f58518", label="so far")
    errors.set(title=f"Drift in {report.dtype}", ylabel="relative error")
    errors.legend()
    peaks.plot(places, [layer.peak_share for layer in layers], ".-", color="#333333")
    peaks.axhline(1, color="#d62728", ls=":")
    peaks.set(ylabel="peak, as a share of the limit", yscale="log")
    if report.first_overflow is not None:
        peaks.axvline(report.first_overflow, color="#d62728", label="first overflow")
        peaks.legend()
    shown = places[:: len(layers) // _MOST_LABELS + 1]
    labels = [layers[index].name[-_LONGEST_LABEL:] for index in shown]
    peaks.set_xticks(shown, labels, rotation=90, size=7, parse_math=False)
    return figure
