"""Where a result's errors lie, with the tile grid on top if a tiling is known."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import m_edges, n_edges
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.mode import CubeMode
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.places import can_locate, mode_for_tiles

_MOST_PANELS, _MOST_COLUMNS, _MOST_LINES = 4, 1000, 200
_MOST_RINGED = 30


def error_map(result: Diagnosis) -> Figure:
    """A volume gets a panel of channels by positions for each of its worst planes."""
    wrong = np.atleast_2d(result.faults.whole())
    panels, labels = [("", wrong.reshape(-1, wrong.shape[-1]))], ("last axis", "other axes")
    if wrong.ndim == 5:
        counts = wrong.sum(axis=(1, 3, 4))
        shown = min(max(np.count_nonzero(counts), 1), _MOST_PANELS)
        worst = np.sort(np.argsort(-counts, axis=None, kind="stable")[:shown])
        planes = zip(*np.unravel_index(worst, counts.shape), strict=True)
        panels = [(f"n={n} d={d}: ", wrong[n, :, d].reshape(wrong.shape[1], -1)) for n, d in planes]
        labels = ("m = h x W + w", "channel")
    figure = Figure(figsize=(11, 1 + 2.4 * len(panels)), layout="constrained")
    t = result.tiling
    has_grid = t is not None and wrong.ndim == 5 and can_locate(t)
    legend = "; grey lines: L0 tiles, blue: core blocks" if has_grid else ""
    figure.suptitle(
        f"{wrong.sum()} of {wrong.size} elements are wrong (red), by {result.standard.name}{legend}"
    )
    for axes, (title, image) in zip(
        figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True
    ):
        rows, columns = image.shape
        colours = colormaps["Reds"].with_extremes(under="white")
        extent = (0, columns, rows, 0)
        axes.imshow(
            _pooled(image),
            cmap=colours,
            vmin=0.5,
            vmax=1.2,
            aspect="auto",
            extent=extent,
            interpolation="nearest",
        )
        if image.sum() <= _MOST_RINGED:
            y, x = np.nonzero(image)
            axes.scatter(x + 0.5, y + 0.5, 90, "none", edgecolors="red", clip_on=False)
        axes.set(title=f"{title}{image.sum()} wrong", xlabel=labels[0], ylabel=labels[1])
        if t is not None and has_grid:
            _draw_grid(axes, t, mode_for_tiles(t, result.errors.actual.dtype))
    return figure


def _draw_grid(axes: Axes, t: Tiling, p: CubeMode) -> None:
    m, n = m_edges(t), n_edges(t, p)
    if len(m) <= _MOST_LINES:
        axes.vlines(m[1:-1], 0, n[-1], colors="grey", linewidths=0.7)
    if len(n) <= _MOST_LINES:
        axes.hlines(n[1:-1], 0, m[-1], colors="grey", linewidths=0.7)
    core_m = [edge for edge in m[1:-1].tolist() if edge % t.singleCoreM == 0]
    core_n = [e for e in n[1:-1].tolist() if e % geometry.n_total(t, p) % t.singleCoreCo == 0]
    axes.vlines(core_m, 0, n[-1], colors="#1f77b4", linewidths=2)
    axes.hlines(core_n, 0, m[-1], colors="#1f77b4", linewidths=2)


def _pooled(image: np.ndarray) -> np.ndarray:
    """Shrunk so that a single error stays visible."""
    for axis, most in enumerate((_MOST_COLUMNS // 6, _MOST_COLUMNS)):
        if image.shape[axis] > most:
            image = np.logical_or.reduceat(image, np.arange(most) * image.shape[axis] // most, axis)
    return image.astype(float)
