"""A result's errors, counted by the tile in which they lie."""

import abc
import functools
import math
from collections.abc import Sequence

import numpy as np

from ascendjax.conv.tiling.loop_nest import Span
from ascendjax.verification.diagnosis.error_map import ErrorMap

MOST_LISTED = 4
"""An explanation names up to this many blocks, and as many tiles."""
MOST_AS_DATA = 100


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

    def cut(self, start: int, size: int) -> tuple[slice, np.ndarray]:
        """Return the tiles that a run of elements meets, and where in the run each one starts."""
        tiles = slice(self.tile_at(start), self.tile_at(start + size - 1) + 1)
        return tiles, np.maximum(self.starts[tiles] - start, 0)


class TileCounts(abc.ABC):
    """The arrays here have the axes (item, N tile, plane, M tile). A tile is an index into them."""

    errors: ErrorMap
    m: AxisTiles
    n: AxisTiles
    full_sizes: tuple[int, int]
    """The (M, N) of a tile that is no tail."""
    counts: np.ndarray
    """The number of errors in each tile."""

    @abc.abstractmethod
    def tile_name(self, tile: Sequence[int]) -> str:
        """Name a tile by its ranges."""

    @abc.abstractmethod
    def wrong_tiles(self) -> list[dict[str, int]]:
        """Return the worst tiles as plain data."""

    @functools.cached_property
    def worst_first(self) -> np.ndarray:
        """A row for each tile that has an error, from the most errors to the fewest."""
        has_errors = self.counts > 0
        order = np.argsort(-self.counts[has_errors], kind="stable")
        return np.argwhere(has_errors)[order]

    def lines(self) -> list[str]:
        """Return lines that say how many tiles have errors, and list the worst."""
        worst = []
        for tile in self.worst_first[:MOST_LISTED].tolist():
            worst.append(f"{self.tile_name(tile)}: {self.counts[tuple(tile)]} wrong")
        return listing(worst, len(self.worst_first), f"{self.counts.size} tiles")


class MatrixTiles(TileCounts):
    """Counts the errors of a batch of matrices. Each matrix is an item, with a single plane."""

    def __init__(self, errors: ErrorMap, tile: tuple[int, int]) -> None:
        *batch, rows, columns = errors.shape
        self.errors = errors
        self.full_sizes = tile
        self.m = AxisTiles(np.append(np.arange(0, rows, tile[0]), rows))
        self.n = AxisTiles(np.append(np.arange(0, columns, tile[1]), columns))

        counts = np.zeros((*batch, len(self.m), len(self.n)), np.int32)
        for box, wrong in errors.pieces():
            m_tiles, m_starts = self.m.cut(box[-2].start, wrong.shape[-2])
            n_tiles, n_starts = self.n.cut(box[-1].start, wrong.shape[-1])
            by_n_tile = np.add.reduceat(wrong, n_starts, axis=-1, dtype=np.int32)
            counts[*box[:-2], m_tiles, n_tiles] += np.add.reduceat(by_n_tile, m_starts, axis=-2)
        self.counts = counts.reshape(math.prod(batch), len(self.m), 1, -1).swapaxes(1, 3)

    def tile_name(self, tile: Sequence[int]) -> str:
        item, n, _, m = tile
        batch = self.errors.shape[:-2]
        matrix = f"batch={list(map(int, np.unravel_index(item, batch)))} " if batch else ""
        return f"tile {matrix}m={self.m.span(m).label()} n={self.n.span(n).label()}"

    def wrong_tiles(self) -> list[dict[str, int]]:
        records = []
        for item, n, plane, m in self.worst_first[:MOST_AS_DATA].tolist():
            record = {
                "item": item,
                "m_start": self.m.span(m).start,
                "m_size": self.m.span(m).size,
                "n_start": self.n.span(n).start,
                "n_size": self.n.span(n).size,
                "wrong": int(self.counts[item, n, plane, m]),
            }
            records.append(record)
        return records


def listing(worst: list[str], wrong_count: int, total: str) -> list[str]:
    """Put a heading above the lines on the worst blocks or tiles, and count the rest below."""
    lines = [f"In {wrong_count} of {total}:"]
    lines += [f"  {line}" for line in worst]
    if wrong_count > len(worst):
        lines.append(f"  and {wrong_count - len(worst)} more")
    return lines
