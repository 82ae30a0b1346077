"""A result's errors, counted by the tile in which they lie."""

import functools
from collections.abc import Sequence

import numpy as np

from ascendjax.conv.tiling.loop_nest import Span
from ascendjax.core.boxes import Box
from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.result_axes import ResultAxes

MOST_LISTED = 4
"""An explanation names up to this many blocks, and as many tiles."""
MOST_AS_DATA = 100

_MOST_WRONG = 0.9
"""If a larger share of a result is wrong, its errors have no pattern."""
_LEAST_FILLED = 0.6
"""Errors show tiles only if they fill this share of most granules that they touch."""


class AxisTiles:
    """The tiles along M or along N, given by where each starts and then where the last ends."""

    def __init__(self, edges: np.ndarray) -> None:
        self.starts = edges[:-1]
        self.sizes = np.diff(edges)

    def __len__(self) -> int:
        return len(self.starts)

    def span(self, tile: int) -> Span:
        """Return the elements of the tile with this number."""
        return Span(int(self.starts[tile]), int(self.sizes[tile]))

    def tile_at(self, element: int) -> int:
        """Return the number of the tile that holds an element."""
        return int(np.searchsorted(self.starts, element, side="right")) - 1

    def cut(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tiles that some rising elements meet, and at which of them each one starts."""
        tiles = np.searchsorted(self.starts, elements, side="right") - 1
        return np.unique(tiles, return_index=True)


class TileCounts:
    """Counts errors by tile.

    Its arrays have the axes (item, N tile, plane, M tile), and a tile is an index into them.

    Args:
        errors: the result's.
        axes: how the result's dimensions make up items, N, planes and M.
        m, n: the tiles along those two.
        full_sizes: the (M, N) of a tile that is no tail.
    """

    def __init__(
        self,
        errors: ErrorMap,
        axes: ResultAxes,
        m: AxisTiles,
        n: AxisTiles,
        full_sizes: tuple[int, int],
    ) -> None:
        self.errors = errors
        self.axes = axes
        self.m = m
        self.n = n
        self.full_sizes = full_sizes
        items, _, planes, _ = axes.sizes
        self.counts = np.zeros((items, len(n), planes, len(m)), np.int32)
        """The number of errors in each tile."""
        for box, wrong in errors.pieces():
            self._count_piece(box, wrong)

    def _count_piece(self, box: Box, wrong: np.ndarray) -> None:
        """Add the errors of one piece to the counts of the tiles that it meets."""
        items, channels, planes, positions = self.axes.ranges_of(box)
        n_tiles, n_starts = self.n.cut(channels)
        m_tiles, m_starts = self.m.cut(positions)
        parts = np.split(self.axes.folded(wrong), n_starts[1:], axis=1)
        by_n_tile = np.stack([part.sum(axis=1, dtype=np.int32) for part in parts], axis=1)
        by_tile = np.add.reduceat(by_n_tile, m_starts, axis=3)
        self.counts[np.ix_(items, n_tiles, planes, m_tiles)] += by_tile

    def tile_of(self, point: Sequence[int]) -> tuple[int, int, int, int]:
        """Return the tile that holds the output with these indices."""
        item, channel, plane, position = self.axes.places(np.array(point)).tolist()
        return item, self.n.tile_at(channel), plane, self.m.tile_at(position)

    def tile_name(self, tile: Sequence[int]) -> str:
        """Name a tile by its ranges."""
        item, n, plane, m = tile
        return f"tile {self.axes.describe(item, self.n.span(n), plane, self.m.span(m))}"

    @functools.cached_property
    def worst_first(self) -> np.ndarray:
        """A row for each tile that has an error, from the most errors to the fewest."""
        has_errors = self.counts > 0
        order = np.argsort(-self.counts[has_errors], kind="stable")
        return np.argwhere(has_errors)[order]

    def wrong_tiles(self) -> list[dict[str, int]]:
        """Return the worst tiles as plain data, under the names that `tile_schedule` uses."""
        return [self._as_data(tuple(tile)) for tile in self.worst_first[:MOST_AS_DATA].tolist()]

    def _as_data(self, tile: tuple[int, ...]) -> dict[str, int]:
        item, n, plane, m = tile
        return {
            "item": item,
            "plane": plane,
            "m_start": self.m.span(m).start,
            "m_size": self.m.span(m).size,
            "n_start": self.n.span(n).start,
            "n_size": self.n.span(n).size,
            "wrong": int(self.counts[tile]),
        }

    def lines(self) -> list[str]:
        """Return lines that say how many tiles have errors, and list the worst."""
        worst = []
        for tile in self.worst_first[:MOST_LISTED].tolist():
            worst.append(f"{self.tile_name(tile)}: {self.counts[tuple(tile)]} wrong")
        return listing(worst, len(self.worst_first), f"{self.counts.size} tiles")


def even_tiles(errors: ErrorMap, axes: ResultAxes, size: tuple[int, int]) -> TileCounts:
    """Count errors by tiles of one (M, N), which start at the result's first element."""
    _, channels, _, positions = axes.sizes
    m = AxisTiles(np.append(np.arange(0, positions, size[0]), positions))
    n = AxisTiles(np.append(np.arange(0, channels, size[1]), channels))
    return TileCounts(errors, axes, m, n, size)


def inferred_tiles(errors: ErrorMap, axes: ResultAxes) -> TileCounts | None:
    """Count errors by the largest tiles that their pattern fills. Give None if it fills none.

    Every tile is made of the cube's granules, so the wrong granules show where tiles end.
    """
    if not GRANULE <= errors.count <= _MOST_WRONG * errors.size:
        return None
    granules = even_tiles(errors, axes, (GRANULE, GRANULE))
    is_wrong = granules.counts > 0
    areas = granules.n.sizes[:, None, None] * granules.m.sizes
    shares = (granules.counts / areas)[is_wrong]
    if is_wrong.all() or np.quantile(shares, 0.25) < _LEAST_FILLED:
        return None

    def tile_size(axis: int, length: int) -> int:
        other_axes = tuple(other for other in range(is_wrong.ndim) if other != axis)
        edges = np.flatnonzero(np.diff(is_wrong, axis=axis).any(axis=other_axes)) + 1
        return int(np.gcd.reduce(edges)) * GRANULE or length

    _, channels, _, positions = axes.sizes
    return even_tiles(errors, axes, (tile_size(3, positions), tile_size(1, channels)))


def listing(worst: list[str], wrong_count: int, total: str) -> list[str]:
    """Put a heading above the lines on the worst blocks or tiles, and count the rest below."""
    lines = [f"In {wrong_count} of {total}:"]
    lines += [f"  {line}" for line in worst]
    if wrong_count > len(worst):
        lines.append(f"  and {wrong_count - len(worst)} more")
    return lines
