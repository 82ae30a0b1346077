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
from ascendjax.verification.diagnosis.tile_map import can_locate, mode_for_tiles

_MAX_PANELS = 4
_MAX_IMAGE_SHAPE = (166, 1000)
"""A larger image is shrunk to this, which is about the size of a panel in pixels."""
_MAX_GRID_LINES = 198
"""With more lines than this along an axis, the grid would hide the errors."""
_MAX_RINGS = 30
"""If a panel has no more errors than this, each gets a ring."""
_CORE_EDGE_COLOUR = "#1f77b4"


def error_map(result: Diagnosis) -> Figure:
    """Draw the wrong elements of a result in red.

    A result of five axes gets a panel of channels by positions for each of its worst planes. Any
    other gets one panel, of its last axis against all the others.
    """
    wrong = np.atleast_2d(result.faults.whole())
    is_volume = wrong.ndim == 5
    if is_volume:
        panels = _worst_planes(wrong)
        axis_labels = {"xlabel": "m = h x W + w", "ylabel": "channel"}
    else:
        panels = {"": wrong.reshape(-1, wrong.shape[-1])}
        axis_labels = {"xlabel": "last axis", "ylabel": "other axes"}

    title = f"{wrong.sum()} of {wrong.size} elements are wrong (red), by {result.standard.name}"
    grid_tiling = None
    if is_volume and result.tiling is not None and can_locate(result.tiling):
        grid_tiling = result.tiling
        title += "; grey lines: L0 tiles, blue: core blocks"

    figure = Figure(figsize=(11, 1 + 2.4 * len(panels)), layout="constrained")
    figure.suptitle(title)
    all_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (heading, image) in zip(all_axes, panels.items(), strict=True):
        _draw_errors(axes, image)
        axes.set(title=f"{heading}{image.sum()} wrong", **axis_labels)
        if grid_tiling is not None:
            mode = mode_for_tiles(grid_tiling, result.errors.actual.dtype)
            _draw_grid(axes, grid_tiling, mode)
    return figure


def _worst_planes(wrong: np.ndarray) -> dict[str, np.ndarray]:
    """Return the planes of an NCDHW array that have the most errors, each under its heading."""
    counts = wrong.sum(axis=(1, 3, 4))
    panel_count = np.clip(np.count_nonzero(counts), 1, _MAX_PANELS)
    worst_first = np.argsort(-counts, axis=None, kind="stable")
    channels = wrong.shape[1]
    planes = {}
    for index in sorted(worst_first[:panel_count]):
        n, d = np.unravel_index(index, counts.shape)
        planes[f"n={n} d={d}: "] = wrong[n, :, d].reshape(channels, -1)
    return planes


def _draw_errors(axes: Axes, image: np.ndarray) -> None:
    """Draw a boolean matrix, in red where it is True."""
    rows, columns = image.shape
    # With these limits, 0 lies under the scale and is white, and 1 is a strong red.
    axes.imshow(
        _shrink(image).astype(float),
        cmap=colormaps["Reds"].with_extremes(under="white"),
        vmin=0.5,
        vmax=1.2,
        aspect="auto",
        extent=(0, columns, rows, 0),
        interpolation="nearest",
    )
    if image.sum() <= _MAX_RINGS:
        y, x = np.nonzero(image)
        axes.scatter(x + 0.5, y + 0.5, s=90, c="none", edgecolors="red", clip_on=False)


def _shrink(image: np.ndarray) -> np.ndarray:
    """Merge the neighbouring pixels of a large image, so that a single error stays visible."""
    for axis, limit in enumerate(_MAX_IMAGE_SHAPE):
        size = image.shape[axis]
        if size > limit:
            starts = np.arange(limit) * size // limit
            image = np.logical_or.reduceat(image, starts, axis)
    return image


def _draw_grid(axes: Axes, t: Tiling, mode: CubeMode) -> None:
    """Draw the edges of the L0 tiles in grey, and those of the core blocks in blue."""
    _, *m_lines, width = m_edges(t).tolist()
    _, *n_lines, height = n_edges(t, mode).tolist()
    if len(m_lines) <= _MAX_GRID_LINES:
        axes.vlines(m_lines, 0, height, colors="grey", linewidths=0.7)
    if len(n_lines) <= _MAX_GRID_LINES:
        axes.hlines(n_lines, 0, width, colors="grey", linewidths=0.7)

    # Along N, the core blocks start afresh in each merged group.
    group_channels = geometry.n_total(t, mode)
    core_m_lines = [m for m in m_lines if m % t.singleCoreM == 0]
    core_n_lines = [n for n in n_lines if (n % group_channels) % t.singleCoreCo == 0]
    axes.vlines(core_m_lines, 0, height, colors=_CORE_EDGE_COLOUR, linewidths=2)
    axes.hlines(core_n_lines, 0, width, colors=_CORE_EDGE_COLOUR, linewidths=2)
