"""Where a convolution's errors lie: in which blocks and tiles, and whether that is a pattern."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.schedule import Span, core_block
from ascendjax.conv.tiling import TConv3DApiTiling

_CHANCE = 1e-3
_LISTED = 4
_SIZES = ("singleCoreDo", "singleCoreCo", "singleCoreM", "mL0", "nL0", "mAL1")


class _Tiles(NamedTuple):
    """The tiles along M or N."""

    starts: np.ndarray
    sizes: np.ndarray


def tile_starts(whole: int, core: int, block: int, tile: int) -> np.ndarray:
    """Tiles start afresh in each core block and L1 block, whether or not the sizes nest."""
    within = np.arange(whole) % min(core, whole) % min(block, whole) % min(tile, whole)
    return np.flatnonzero(within == 0)


def tile_grid(t: TConv3DApiTiling) -> tuple[_Tiles, _Tiles]:
    cuts = (
        (geometry.m_total(t), t.singleCoreM, t.mAL1, t.mL0),
        (t.orgCo, t.singleCoreCo, t.nBL1 if t.nBL1 > 0 else t.singleCoreCo, t.nL0),
    )
    m, n = (_Tiles(s := tile_starts(*cut), np.diff(s, append=cut[0])) for cut in cuts)
    return m, n


def can_locate(t: TConv3DApiTiling) -> bool:
    return all(getattr(t, name) >= 1 for name in _SIZES)


def is_confined(wrong: np.ndarray, region: np.ndarray) -> bool:
    """Whether all errors lie in a region, and are too many for that to be chance."""
    region = np.broadcast_to(region, wrong.shape)
    return not (wrong & ~region).any() and float(region.mean()) ** int(wrong.sum()) <= _CHANCE


class TileMap:
    """Errors per tile, as (item, N tile, plane, M tile). The tiling need not be legal."""

    def __init__(self, wrong: np.ndarray, t: TConv3DApiTiling, cores: int) -> None:
        self.t, self.cores, self.wrong = t, cores, wrong.reshape(*wrong.shape[:3], -1)
        self.m, self.n = tile_grid(t)
        per_m = np.add.reduceat(self.wrong, self.m.starts, axis=3, dtype=np.int32)
        self.counts = np.add.reduceat(per_m, self.n.starts, axis=1)
        d_parts, n_parts, m_parts = geometry.core_splits(t)
        item, n, plane, m = np.ix_(
            np.arange(len(wrong)), self.n.starts, np.arange(t.orgDo), self.m.starts
        )
        index = (item * d_parts + plane // min(t.singleCoreDo, t.orgDo)) * n_parts
        index = (index + n // min(t.singleCoreCo, t.orgCo)) * m_parts
        self.blocks = index + m // min(t.singleCoreM, geometry.m_total(t))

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
        cores = np.unique(self.blocks[is_hit] % self.cores)
        if len(cores) == 1 and self._explains(self.blocks % self.cores == cores[0]):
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
        block = core_block(self.t, int(number))
        return (
            f"block n={block.item} d={_ends(block.planes)} c={_ends(block.channels)} "
            f"m={_ends(block.positions)} (core {number % self.cores}, if blocks are dealt in turn)"
        )

    def _describe_tile(self, item: int, n: int, plane: int, m: int) -> str:
        channels, positions = (
            Span(*(a[i] for a in axis)) for axis, i in ((self.n, n), (self.m, m))
        )
        return f"tile n={item} d={plane} c={_ends(channels)} m={_ends(positions)}"


def border_cause(wrong: np.ndarray, t: TConv3DApiTiling | None) -> Iterator[tuple[str, str]]:
    """The border is the first and last output of an axis, and any others that reach padding."""
    faces = {}
    for dim, name in enumerate("DHW", start=2):
        index = np.arange(wrong.shape[dim])
        low, high = index == 0, index == index[-1]
        if t is not None:
            axis = geometry.axes(t)[dim - 2]
            low |= index * axis.stride < axis.before
            high |= index * axis.stride + axis.span > axis.before + axis.size
        for end, face in (("start", low), ("end", high)):
            face = np.broadcast_to(face.reshape(-1, *[1] * (4 - dim)), wrong.shape)
            # A face counts if errors are common on it, not just where it meets another.
            if (
                not face.all()
                and wrong[face].mean() > 2 * wrong[~face].mean()
                and wrong[face].mean() > 0.3
            ):
                faces[f"{end} of {name}"] = face
    if faces and is_confined(wrong, np.logical_or.reduce(list(faces.values()))):
        yield (
            "border",
            f"The errors are confined to the border ({', '.join(faces)}); check the padding.",
        )


def _ends(span: Span) -> str:
    return f"{span.start}..{span.start + span.size - 1}" if span.size > 1 else str(span.start)


def _with_rest(lines: list[str], count: int, of_what: str) -> list[str]:
    more = [f"and {count - len(lines)} more"] * (count > len(lines))
    return [f"In {count} {of_what}:", *(f"  {line}" for line in lines + more)]
