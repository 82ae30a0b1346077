"""Where a convolution's errors lie: in which blocks and tiles, and whether that is a pattern."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.loop_nest import (
    Span,
    block_number,
    core_block,
    core_of,
    m_edges,
    n_edges,
)
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.boxes import Box, box_shape, whole_box
from ascendjax.cube.mode import FLOAT16, CubeMode, cube_mode
from ascendjax.verification.diagnosis.errors import ErrorMap

_CHANCE = 1e-3
_LISTED, _MOST_AS_DATA = 4, 100
_SIZES = ("singleCoreDo", "singleCoreCo", "singleCoreM", "mL0", "nL0", "mAL1")


class _Tiles(NamedTuple):
    """The tiles along M or N."""

    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def between(cls, edges: np.ndarray) -> "_Tiles":
        return cls(edges[:-1], np.diff(edges))

    def span(self, index: int) -> Span:
        return Span(int(self.starts[index]), int(self.sizes[index]))

    def meeting(self, start: int, size: int) -> tuple[slice, np.ndarray]:
        """The tiles that a run meets, and where in the run each of them starts."""
        first, last = np.searchsorted(self.starts, [start, start + size - 1], side="right") - 1
        return slice(first, last + 1), np.maximum(self.starts[first : last + 1] - start, 0)


def can_locate(t: Tiling) -> bool:
    return all(getattr(t, name) >= 1 for name in _SIZES)


def mode_for_tiles(t: Tiling, result_dtype: np.dtype) -> CubeMode:
    """Give the mode in which to lay a tiling's tiles over a result."""
    if t.groups <= 1:
        # The mode only decides how groups merge, so here any will do, for a result of any type.
        return FLOAT16
    return cube_mode("verify: a tiling with groups", "A2", result_dtype)


def is_no_chance(share: float, errors: int) -> bool:
    """Whether so many errors would hardly all fall in that share of the result by accident."""
    return share**errors <= _CHANCE


class TileMap:
    """Errors per tile, as (item, N tile, plane, M tile). The tiling need not be legal."""

    def __init__(self, errors: ErrorMap, t: Tiling, cores: int, split: CoreSplit | None) -> None:
        self.split = split
        self.t, self.cores, self.errors, items = t, cores, errors, errors.shape[0]
        self.p = mode_for_tiles(t, errors.actual.dtype)
        self.m, self.n = _Tiles.between(m_edges(t)), _Tiles.between(n_edges(t, self.p))
        self.counts = np.zeros((items, self.n.sizes.size, t.orgDo, self.m.sizes.size), np.int32)
        for (item, channels, planes, rows, columns), wrong in errors.pieces():
            # A piece is whole rows, or part of one, so its positions are one run of M.
            wrong = wrong.reshape(*wrong.shape[:3], -1)
            m, m_starts = self.m.meeting(rows.start * t.orgWo + columns.start, wrong.shape[3])
            n, n_starts = self.n.meeting(channels.start, wrong.shape[1])
            per_n = [part.sum(axis=1, dtype=np.int32) for part in np.split(wrong, n_starts[1:], 1)]
            self.counts[item, n, planes, m] += np.add.reduceat(np.stack(per_n, 1), m_starts, axis=3)
        corners = np.ix_(np.arange(items), self.n.starts, np.arange(t.orgDo), self.m.starts)
        self.blocks = np.asarray(block_number(t, self.p, *cast(tuple[int, ...], corners)))

    def block_lines(self) -> list[str]:
        errors = np.bincount(self.blocks.ravel(), self.counts.ravel()).astype(int)
        hit = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
        lines = [
            f"{self._describe_block(number)}: {errors[number]} wrong" for number in hit[:_LISTED]
        ]
        return _with_rest(lines, len(hit), f"of {errors.size} core blocks")

    @functools.cached_property
    def _worst_first(self) -> np.ndarray:
        return np.argwhere(self.counts)[np.argsort(-self.counts[self.counts > 0], kind="stable")]

    def wrong_tiles(self) -> list[dict[str, int]]:
        """The worst, as plain data under the names that `tile_schedule` uses."""
        names = ("block", "item", "plane", "m_start", "m_size", "n_start", "n_size", "wrong")
        rows = (
            (
                self.blocks[item, n, plane, m],
                item,
                plane,
                *self.m.span(m),
                *self.n.span(n),
                self.counts[item, n, plane, m],
            )
            for item, n, plane, m in self._worst_first[:_MOST_AS_DATA]
        )
        return [dict(zip(names, map(int, row), strict=True)) for row in rows]

    def tile_lines(self) -> list[str]:
        hit = self._worst_first
        lines = [f"{self._describe_tile(*at)}: {self.counts[*at]} wrong" for at in hit[:_LISTED]]
        return _with_rest(lines, len(hit), f"of {self.counts.size} tiles")

    def causes(self) -> Iterator[tuple[str, str]]:
        is_hit = self.counts > 0
        if is_hit.sum() == 1 and self._holds_all(is_hit):
            yield (
                "one_tile",
                f"The errors are confined to one {self._describe_tile(*np.argwhere(is_hit)[0])}.",
            )
        cores = np.asarray(self._core_of(cast(int, self.blocks)))
        hit_cores = np.unique(cores[is_hit])
        if len(hit_cores) == 1 and self._explains(cores == hit_cores[0]):
            blocks = "; ".join(map(self._describe_block, np.unique(self.blocks[is_hit])[:_LISTED]))
            yield "one_core", f"The errors are confined to one core's work: {blocks}."
        short_m = (self.m.sizes < self.t.mL0)[None, None, None, :]
        short_n = (self.n.sizes < self.t.nL0)[None, :, None, None]
        for axes, region in (("M", short_m), ("N", short_n), ("M and N", short_m | short_n)):
            if self._explains(region):
                yield "tail_tiles", f"The errors are confined to the tail tiles along {axes}."
                break

    def _holds_all(self, tiles: np.ndarray) -> bool:
        tiles = np.broadcast_to(tiles, self.counts.shape)
        elements = int(self.n.sizes @ tiles.sum(axis=(0, 2)) @ self.m.sizes)
        share = elements / self.errors.size
        return not self.counts[~tiles].any() and is_no_chance(share, self.errors.count)

    def _explains(self, tiles: np.ndarray) -> bool:
        """One bad tile lies in some core and maybe in a tail, so a cause must reach further.

        And most of the tiles are no place in particular.
        """
        tiles, hit = np.broadcast_to(tiles, self.counts.shape), int((self.counts > 0).sum())
        is_widespread = 2 * hit > tiles.sum() or float(tiles.mean()) ** (hit - 1) <= 0.05
        return bool(is_widespread and tiles.mean() <= 0.5) and self._holds_all(tiles)

    def _core_of(self, block: int) -> int:
        if self.split is None:
            return core_of(block, self.cores)
        return self.split.core_of(self.t, self.p, self.errors.shape[0], block)

    def _describe_block(self, number: int) -> str:
        block, core = core_block(self.t, self.p, int(number)), self._core_of(int(number))
        assumed = ", if blocks are dealt in turn" * (self.split is None)
        return (
            f"block n={block.item} d={block.planes.label()} c={block.channels.label()} "
            f"m={block.positions.label()} (core {core}{assumed})"
        )

    def _describe_tile(self, item: int, n: int, plane: int, m: int) -> str:
        return _tile_name(item, plane, self.n.span(n), self.m.span(m))


def _tile_name(item: int, plane: int, channels: Span, positions: Span) -> str:
    return f"tile n={item} d={plane} c={channels.label()} m={positions.label()}"


def tile_around(point: Sequence[int], t: Tiling, p: CubeMode) -> tuple[Span, Span]:
    """The channels and positions of the tile that holds an output."""
    n, m = _Tiles.between(n_edges(t, p)), _Tiles.between(m_edges(t))
    position = point[3] * t.orgWo + point[4]
    return n.span(n.meeting(point[1], 1)[0].start), m.span(m.meeting(position, 1)[0].start)


def name_of_place(point: Sequence[int], t: Tiling | None, p: CubeMode) -> str:
    if t is None:
        return f"the tile around {tuple(point)}"
    return _tile_name(point[0], point[2], *tile_around(point, t, p))


def border_cause(errors: ErrorMap, t: Tiling | None) -> Iterator[tuple[str, str]]:
    """The border is the first and last output of an axis, and any others that reach padding."""
    faces, inside = dict(_faces(errors.shape, t)), list(whole_box(errors.shape))
    guilty = []
    for (name, face), on_face in zip(
        faces.items(), errors.counts_in([*faces.values()]), strict=True
    ):
        size = math.prod(box_shape(face))
        elsewhere = (errors.count - on_face) / (errors.size - size)
        # A face counts if errors are common on it, not just where it meets another.
        if on_face / size > max(2 * elsewhere, 0.3):
            guilty.append(name)
            axis = 2 + "DHW".index(name[-1])
            start, stop = inside[axis].start, inside[axis].stop
            is_start = name.startswith("start")
            inside[axis] = (
                slice(face[axis].stop, stop)
                if is_start
                else slice(start, max(face[axis].start, start))
            )
    share = 1 - math.prod(box_shape(tuple(inside))) / errors.size
    if guilty and is_no_chance(share, errors.count) and errors.counts_in([tuple(inside)]) == [0]:
        text = f"The errors are confined to the border ({', '.join(guilty)})."
        yield "border", text


def _faces(shape: Shape, t: Tiling | None) -> Iterator[tuple[str, Box]]:
    """Those that are not the whole result."""
    for index, (name, size) in enumerate(zip("DHW", shape[2:], strict=True)):
        low, high = 1, size - 1
        if t is not None:
            axis = geometry.axes(t)[index]
            axis = axis._replace(stride=max(axis.stride, 1))
            low = max(ceil_div(axis.before, axis.stride), low)
            high = min((axis.size + axis.before - axis.span) // axis.stride + 1, high)
        for end, face in (("start", slice(0, low)), ("end", slice(high, size))):
            if face.stop - face.start < size:
                box = whole_box(shape)
                yield f"{end} of {name}", (*box[: 2 + index], face, *box[3 + index :])


def _with_rest(lines: list[str], count: int, of_what: str) -> list[str]:
    more = [f"and {count - len(lines)} more"] if count > len(lines) else []
    return [f"In {count} {of_what}:", *(f"  {line}" for line in lines + more)]
