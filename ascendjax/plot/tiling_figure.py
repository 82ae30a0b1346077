"""A tiling at a glance: its cores, its walk, its buffers and its pipes."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import TilingCheck
from ascendjax.conv.tiling.loop_nest import CoreBlock, Span, core_block, core_of, tile_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div
from ascendjax.cube.mode import CubeMode
from ascendjax.search.cost import Estimate

BLUE = "#4c78a8"
ORANGE = "#f58518"
RED = "#d62728"
INK = "#333333"

# Beyond these numbers of boxes, their labels could not be read.
_MAX_BLOCKS_ACROSS = 32
_MAX_BLOCKS_DOWN = 24
_MAX_TILES_ACROSS = 16
_MAX_TILES_DOWN = 12

_TITLE_FIELDS = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")


def tiling_figure(check: TilingCheck, cost: Estimate) -> Figure:
    """Draw the four panels for a static tiling that obeys R1 to R7. It need not fit."""
    t = check.tiling
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = figure.subplots(2, 2, height_ratios=(2, 1))
    sizes = "  ".join(f"{name}={getattr(t, name)}" for name in _TITLE_FIELDS)
    figure.suptitle(f"{sizes}\n{cost.setting.describe('batch', 'dtype', 'bias')}")
    _draw_cores(panels[0, 0], t, cost)
    _draw_walk(panels[0, 1], t, cost.setting.mode)
    _draw_buffers(panels[1, 0], check)
    _draw_pipes(panels[1, 1], cost)
    return figure


def _core_colour(core: int) -> tuple[float, ...]:
    palette = colormaps["Set3"]
    return palette(core % palette.N)


def _draw_box(axes: Axes, x: Span, y: Span, **style: Any) -> tuple[float, float]:
    """Draw a rectangle, and return its centre."""
    axes.add_patch(Rectangle((x.start, y.start), x.size, y.size, **style))
    return x.start + x.size / 2, y.start + y.size / 2


def _draw_cores(axes: Axes, t: Tiling, cost: Estimate) -> None:
    """Draw the core blocks, each with the number of its core. The blocks of a row differ in M."""
    setting = cost.setting
    mode = setting.mode
    _, n_parts, m_parts = geometry.core_splits(t, mode)
    splits_channels = n_parts * geometry.merging(t, mode).count > 1
    rows = min(int(cost.core_blocks) // m_parts, _MAX_BLOCKS_DOWN)
    columns = min(m_parts, _MAX_BLOCKS_ACROSS)

    labels = []
    for row in range(rows):
        first_block = core_block(t, mode, row * m_parts)
        labels.append(
            _row_label(first_block, has_batch=setting.batch > 1, has_channels=splits_channels)
        )
        for column in range(columns):
            number = row * m_parts + column
            block = core_block(t, mode, number)
            core = core_of(number, setting.soc.cube_cores)
            colour = _core_colour(core)
            x, y = _draw_box(axes, block.positions, Span(row, 1), fc=colour, ec="white")
            axes.text(x, y, str(core), ha="center", va="center", size=8)
    axes.set_yticks(np.arange(rows) + 0.5, labels, size=8)

    title = f"The core of each block: {cost.core_blocks:.0f} blocks, {cost.rounds:.0f} round(s)"
    if rows * columns < cost.core_blocks:
        title += f"; {rows * columns} shown"
    last_positions = core_block(t, mode, columns - 1).positions
    axes.set(
        xlim=(0, last_positions.start + last_positions.size),
        ylim=(rows, 0),
        xlabel="M: positions of an output plane",
        title=title,
    )


def _row_label(block: CoreBlock, *, has_batch: bool, has_channels: bool) -> str:
    """Name a block's planes, and also its batch item and channels if the rows differ in them."""
    parts = []
    if has_batch:
        parts.append(f"item {block.item}")
    parts.append(f"Do {block.planes.label('-')}")
    if has_channels:
        channels = block.channels.label("-") if block.channels.size else "none"
        parts.append(f"Co {channels}")
    return ", ".join(parts)


def _draw_walk(axes: Axes, t: Tiling, mode: CubeMode) -> None:
    """Draw the order in which core 0 visits the L0 tiles, in one corner of its first plane."""
    block = core_block(t, mode, 0)
    corner = block._replace(
        planes=Span(0, 1),
        positions=Span(0, min(block.positions.size, _MAX_TILES_ACROSS * t.mL0)),
        channels=Span(0, min(block.channels.size, _MAX_TILES_DOWN * t.nL0)),
    )
    tiles = [tile_of(t, mode, corner, index) for index in range(corner.tile_count(t))]

    centres = []
    for tile in tiles:
        centres.append(_draw_box(axes, tile.m, tile.n, fc=_core_colour(0), ec="white"))
    l1_blocks = {(tile.m_block, tile.n_block) for tile in tiles}
    for m_block, n_block in l1_blocks:
        _draw_box(axes, m_block, n_block, fill=False, ec=INK, lw=1.5)

    xs, ys = zip(*centres, strict=True)
    axes.plot(xs, ys, color=ORANGE, lw=1.5)
    disc = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": ORANGE}
    for index, (x, y) in enumerate(centres):
        axes.text(x, y, str(index), ha="center", va="center", size=7, bbox=disc)

    per_plane = ceil_div(block.tile_count(t), block.planes.size)
    count = f"{len(tiles)} of {per_plane}" if len(tiles) < per_plane else str(per_plane)
    first_axis = "M" if t.iterateMNOrder == 0 else "N"
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        xlim=(0, corner.positions.size),
        ylim=(corner.channels.size, 0),
        xlabel="M (dark lines: L1 blocks)",
        ylabel="N: output channels",
        title=f"Core 0, one plane: {count} L0 tile(s), {first_axis} first",
    )


def _draw_buffers(axes: Axes, check: TilingCheck) -> None:
    """Draw a bar for how full each buffer is, in red if it overflows."""
    used = check.buffers
    capacities = check.capacities
    shares = [used[name] / capacity for name, capacity in capacities.items()]
    labels = [f"{used[name]} of {capacity} B" for name, capacity in capacities.items()]
    colours = [RED if share > 1 else BLUE for share in shares]
    bars = axes.barh(list(capacities), shares, color=colours)
    axes.bar_label(bars, labels, padding=6, bbox={"fc": "white", "ec": "none", "pad": 1})
    axes.axvline(1, color=INK, lw=1, ls=":")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    # The margin leaves room for the labels.
    axes.set(xlim=(0, 1.45 * max(1, *shares)), title="Buffer use")
    axes.invert_yaxis()


def _draw_pipes(axes: Axes, cost: Estimate) -> None:
    """Draw a bar for the time of each pipe, in orange for the bottleneck, and one for the total."""
    cycles = cost.pipe_cycles | {"total": cost.cycles}
    microseconds = np.array(list(cycles.values())) / cost.setting.soc.mhz
    highlights = {cost.bottleneck: ORANGE, "total": INK}
    colours = [highlights.get(pipe, BLUE) for pipe in cycles]
    bars = axes.barh(list(cycles), microseconds, color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=4)
    axes.set(
        xlim=(0, 1.2 * cost.microseconds),
        title=f"Modelled time per pipe, µs; cube utilisation {cost.cube_utilisation:.0%}",
    )
    axes.invert_yaxis()
