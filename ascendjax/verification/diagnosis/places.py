"""Where a convolution's errors lie: in which blocks and tiles, and whether that is a pattern."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import (
    Span,
    block_numbers,
    core_block,
    core_of,
    m_edges,
    n_edges,
)
from ascendjax.conv.tiling.struct import Tiling

_CHANCE = 1e-3
_LISTED = 4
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


def can_locate(t: Tiling) -> bool:
    return all(getattr(t, name) >= 1 for name in _SIZES)


def is_confined(wrong: np.ndarray, region: np.ndarray) -> bool:
    """Whether all errors lie in a region, and are too many for that to be chance."""
    region = np.broadcast_to(region, wrong.shape)
    return not (wrong & ~region).any() and float(region.mean()) ** int(wrong.sum()) <= _CHANCE


class TileMap:
    """Errors per tile, as (item, N tile, plane, M tile). The tiling need not be legal."""

    def __init__(self, wrong: np.ndarray, t: Tiling, cores: int) -> None:
        self.t, self.cores, self.wrong = t, cores, wrong.reshape(*wrong.shape[:3], -1)
        self.m, self.n = _Tiles.between(m_edges(t)), _Tiles.between(n_edges(t))
        per_m = np.add.reduceat(self.wrong, self.m.starts, axis=3, dtype=np.int32)
        self.counts = np.add.reduceat(per_m, self.n.starts, axis=1)
        parts = np.ix_(
            np.arange(len(wrong)),
            np.arange(t.orgDo) // min(t.singleCoreDo, t.orgDo),
            self.n.starts // min(t.singleCoreCo, t.orgCo),
            self.m.starts // min(t.singleCoreM, geometry.m_total(t)),
        )
        self.blocks = block_numbers(t, len(wrong))[parts].swapaxes(1, 2)

    def block_lines(self) -> list[str]:
        errors = np.bincount(self.blocks.ravel(), self.counts.ravel()).astype(int)
        hit = np.flatnonzero(errors)
        lines = [
            f"{self._describe_block(number)}: {errors[number]} wrong" for number in hit[:_LISTED]
        ]
        return _with_rest(lines, len(hit), f"of {errors.size} core blocks")

    def tile_lines(self) -> list[str]:
        hit = np.argwhere(self.counts)
        lines = [f"{self._describe_tile(*at)}: {self.counts[*at]} wrong" for at in hit[:_LISTED]]
        return _with_rest(lines, len(hit), f"of {self.counts.size} tiles")

    def causes(self) -> Iterator[tuple[str, str]]:
        is_hit = self.counts > 0
        if is_hit.sum() == 1 and self._holds_all(is_hit):
            yield (
                "one_tile",
                f"The errors are confined to one {self._describe_tile(*np.argwhere(is_hit)[0])}.",
            )
        cores = np.asarray(core_of(cast(int, self.blocks), self.cores))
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
        return is_confined(self.wrong, tiles.repeat(self.n.sizes, 1).repeat(self.m.sizes, 3))

    def _explains(self, tiles: np.ndarray) -> bool:
        """One bad tile lies in some core and maybe in a tail, so a cause must reach further."""
        tiles, hit = np.broadcast_to(tiles, self.counts.shape), int((self.counts > 0).sum())
        is_widespread = 2 * hit > tiles.sum() or float(tiles.mean()) ** (hit - 1) <= 0.05
        return bool(is_widespread) and self._holds_all(tiles)

    def _describe_block(self, number: int) -> str:
        block, core = core_block(self.t, int(number)), core_of(int(number), self.cores)
        return (
            f"block n={block.item} d={block.planes.label()} c={block.channels.label()} "
            f"m={block.positions.label()} (core {core}, if blocks are dealt in turn)"
        )

    def _describe_tile(self, item: int, n: int, plane: int, m: int) -> str:
        return f"tile n={item} d={plane} c={self.n.span(n).label()} m={self.m.span(m).label()}"


def border_cause(wrong: np.ndarray, t: Tiling | None) -> Iterator[tuple[str, str]]:
    """The border is the first and last output of an axis, and any others that reach padding."""
    faces = {}
    for dim, name in enumerate("DHW", start=2):
        index = np.arange(wrong.shape[dim])
        low, high = index == 0, index == index[-1]
        if t is not None:
            axis = geometry.axes(t)[dim - 2]
            first_input = axis.source(cast(int, index), 0)
            low |= first_input < 0
            high |= first_input + axis.span > axis.size
        for end, face in (("start", low), ("end", high)):
            face = np.broadcast_to(face.reshape(-1, *[1] * (4 - dim)), wrong.shape)
            if face.all():
                continue
            # A face counts if errors are common on it, not just where it meets another.
            if wrong[face].mean() > max(2 * wrong[~face].mean(), 0.3):
                faces[f"{end} of {name}"] = face
    if faces and is_confined(wrong, np.logical_or.reduce(list(faces.values()))):
        yield (
            "border",
            f"The errors are confined to the border ({', '.join(faces)}); check the padding.",
        )


def _with_rest(lines: list[str], count: int, of_what: str) -> list[str]:
    more = [f"and {count - len(lines)} more"] if count > len(lines) else []
    return [f"In {count} {of_what}:", *(f"  {line}" for line in lines + more)]
