"""A tiling at a glance: its cores, its walk, its buffers and its pipes."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import TilingCheck
from ascendjax.conv.tiling.loop_nest import Span, core_block, core_of, tile_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import ceil_div
from ascendjax.cube.mode import CubeMode
from ascendjax.search.cost import Estimate

_MOST_ACROSS, _MOST_DOWN = 16, 12
_BLUE, _ORANGE, _RED, _INK = "#4c78a8", "#f58518", "#d62728", "#333333"


def tiling_figure(check: TilingCheck, cost: Estimate) -> Figure:
    """For a static tiling that obeys R1 to R7; it need not fit."""
    t, figure = check.tiling, Figure(figsize=(12, 7), layout="constrained")
    (cores, walk), (buffers, pipes) = figure.subplots(2, 2, height_ratios=(2, 1))
    sizes = "  ".join(
        f"{k}={getattr(t, k)}" for k in ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")
    )
    figure.suptitle(f"{sizes}\n{cost.setting.describe('batch', 'dtype', 'bias')}")
    _draw_cores(cores, t, cost)
    _draw_walk(walk, t, cost.setting.mode)
    _draw_buffers(buffers, check)
    _draw_pipes(pipes, cost)
    return figure


def _core_colour(core: int) -> tuple[float, ...]:
    return colormaps["Set3"](core % 12)


def _box(axes: Axes, x: Span, y: Span, **style: object) -> tuple[float, float]:
    axes.add_patch(Rectangle((x.start, y.start), x.size, y.size, **style))  # type: ignore[arg-type]
    return x.start + x.size / 2, y.start + y.size / 2


def _draw_cores(axes: Axes, t: Tiling, cost: Estimate) -> None:
    p = cost.setting.mode
    _, n_parts, m_parts = geometry.core_splits(t, p)
    splits_channels = n_parts * geometry.merging(t, p).count > 1
    rows = int(cost.core_blocks) // m_parts
    shown_rows, shown_columns = min(rows, 2 * _MOST_DOWN), min(m_parts, 2 * _MOST_ACROSS)
    labels = []
    for row in range(shown_rows):
        for number in range(row * m_parts, row * m_parts + shown_columns):
            block, core = core_block(t, p, number), core_of(number, cost.setting.soc.cube_cores)
            middle = _box(axes, block.positions, Span(row, 1), fc=_core_colour(core), ec="white")
            axes.text(*middle, str(core), ha="center", va="center", size=8)
        item = f"item {block.item}, " if cost.setting.batch > 1 else ""
        own = block.channels.label("-") if block.channels.size else "none"
        channels = f", Co {own}" if splits_channels else ""
        labels.append(f"{item}Do {block.planes.label('-')}{channels}")
    axes.set_yticks(np.arange(shown_rows) + 0.5, labels, size=8)
    shown = shown_rows * shown_columns
    axes.set(
        xlim=(0, sum(block.positions)),
        ylim=(shown_rows, 0),
        xlabel="M: positions of an output plane",
        title=f"The core of each block: {cost.core_blocks:.0f} blocks, {cost.rounds:.0f} round(s)"
        + (f"; {shown} shown" if shown < cost.core_blocks else ""),
    )


def _draw_walk(axes: Axes, t: Tiling, p: CubeMode) -> None:
    block = core_block(t, p, 0)
    corner = block._replace(
        planes=Span(0, 1),
        positions=Span(0, min(block.positions.size, _MOST_ACROSS * t.mL0)),
        channels=Span(0, min(block.channels.size, _MOST_DOWN * t.nL0)),
    )
    tiles = [tile_of(t, p, corner, index) for index in range(corner.tile_count(t))]
    path = [_box(axes, tile.m, tile.n, fc=_core_colour(0), ec="white") for tile in tiles]
    for m_block, n_block in {(tile.m_block, tile.n_block) for tile in tiles}:
        _box(axes, m_block, n_block, fill=False, ec=_INK, lw=1.5)
    axes.plot(*zip(*path, strict=True), color=_ORANGE, lw=1.5)
    for index, middle in enumerate(path):
        disc = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": _ORANGE}
        axes.text(*middle, str(index), ha="center", va="center", size=7, bbox=disc)
    per_plane = ceil_div(block.tile_count(t), block.planes.size)
    part = f"{len(tiles)} of " if len(tiles) < per_plane else ""
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        xlim=(0, corner.positions.size),
        ylim=(corner.channels.size, 0),
        xlabel="M (dark lines: L1 blocks)",
        ylabel="N: output channels",
        title=f"Core 0, one plane: {part}{per_plane} L0 tile(s), {'MN'[t.iterateMNOrder]} first",
    )


def _draw_buffers(axes: Axes, check: TilingCheck) -> None:
    used, room = check.buffers, check.capacities
    shares = [used[name] / size for name, size in room.items()]
    bars = axes.barh(list(room), shares, color=[_RED if share > 1 else _BLUE for share in shares])
    labels = [f"{used[name]} of {size} B" for name, size in room.items()]
    axes.bar_label(bars, labels, padding=6, bbox={"fc": "white", "ec": "none", "pad": 1})
    axes.axvline(1, color=_INK, lw=1, ls=":")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(0, 1.45 * max(1, *shares)), title="Buffer use")
    axes.invert_yaxis()


def _draw_pipes(axes: Axes, cost: Estimate) -> None:
    cycles = cost.pipe_cycles | {"total": cost.cycles}
    colours = [{cost.bottleneck: _ORANGE, "total": _INK}.get(pipe, _BLUE) for pipe in cycles]
    bars = axes.barh(
        list(cycles), np.array([*cycles.values()]) / cost.setting.soc.mhz, color=colours
    )
    axes.bar_label(bars, fmt="%.1f", padding=4)
    axes.set(
        xlim=(0, 1.2 * cost.microseconds),
        title=f"Modelled time per pipe, µs; cube utilisation {cost.cube_utilisation:.0%}",
    )
    axes.invert_yaxis()
