"""Causes that say only to which kind of place the errors of a result are confined.

Each function returns a list that holds its cause, or is empty.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.boxes import Box, box_shape, whole_box
from ascendjax.verification.diagnosis.cause import Cause, is_beyond_chance
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.tile_counts import MOST_LISTED, TileCounts
from ascendjax.verification.diagnosis.tile_map import TileMap

_LEAST_ERROR_RATE = 0.3
"""A face of the border is blamed only if more than this share of it is wrong."""


def one_tile(tiles: TileCounts) -> list[Cause]:
    """Test whether all errors lie in a single tile."""
    if len(tiles.worst_first) != 1 or not _holds_all_errors(tiles, tiles.counts > 0):
        return []
    name = tiles.tile_name(tiles.worst_first[0].tolist())
    return [Cause("one_tile", f"The errors are confined to one {name}.")]


def one_core(tiles: TileMap) -> list[Cause]:
    """Test whether all errors lie in the blocks of a single core."""
    has_errors = tiles.counts > 0
    cores = tiles.cores
    wrong_cores = np.unique(cores[has_errors])
    if len(wrong_cores) != 1 or not _is_to_blame(tiles, cores == wrong_cores[0]):
        return []
    blocks = np.unique(tiles.blocks[has_errors])[:MOST_LISTED].tolist()
    names = "; ".join(map(tiles.block_name, blocks))
    return [Cause("one_core", f"The errors are confined to one core's work: {names}.")]


def tail_tiles(tiles: TileCounts) -> list[Cause]:
    """Test whether all errors lie in tiles that are not full."""
    full_m, full_n = tiles.full_sizes
    is_short_m = (tiles.m.sizes < full_m)[None, None, None, :]
    is_short_n = (tiles.n.sizes < full_n)[None, :, None, None]
    regions = {"M": is_short_m, "N": is_short_n, "M and N": is_short_m | is_short_n}
    for axes, region in regions.items():
        if _is_to_blame(tiles, np.broadcast_to(region, tiles.counts.shape)):
            return [Cause("tail_tiles", f"The errors are confined to the tail tiles along {axes}.")]
    return []


def _holds_all_errors(tiles: TileCounts, region: np.ndarray) -> bool:
    """Tell whether the tiles that `region` flags hold all errors, and hardly by chance."""
    if tiles.counts[~region].any():
        return False
    # Every tile of the same N and M has the same size, whatever its item and plane.
    tiles_by_n_and_m = region.sum(axis=(0, 2))
    elements = int(tiles.n.sizes @ tiles_by_n_and_m @ tiles.m.sizes)
    return is_beyond_chance(elements / tiles.errors.size, tiles.errors.count)


def _is_to_blame(tiles: TileCounts, region: np.ndarray) -> bool:
    """Tell whether the errors point to a set of tiles as a whole, and not just to one of them."""
    share = float(region.mean())
    # Most of the tiles are no place in particular.
    if share > 0.5:
        return False
    # Any one wrong tile lies in some core, and maybe in a tail. So only the others are evidence.
    wrong_count = len(tiles.worst_first)
    is_mostly_wrong = 2 * wrong_count > region.sum()
    is_unlikely = share ** (wrong_count - 1) <= 0.05
    return bool(is_mostly_wrong or is_unlikely) and _holds_all_errors(tiles, region)


class _Face(NamedTuple):
    """The outputs at one end of D, H or W."""

    name: str
    axis: int
    is_start: bool
    box: Box


def border(errors: ErrorMap, t: Tiling | None) -> list[Cause]:
    """Test whether all errors of a result in NCDHW lie on its border.

    The border is the first and the last output along D, H and W. With a tiling `t`, it also holds
    all others whose kernel reaches the padding.
    """
    if errors.axis_names != list("ncdhw"):
        return []
    faces = list(_faces(errors.shape, t))
    blamed = []
    for face, count in zip(faces, errors.counts_in([face.box for face in faces]), strict=True):
        size = math.prod(box_shape(face.box))
        rate_elsewhere = (errors.count - count) / (errors.size - size)
        # A face counts if errors are common on it, not just where it meets another.
        if count / size > max(2 * rate_elsewhere, _LEAST_ERROR_RATE):
            blamed.append(face)
    if not blamed:
        return []

    interior = _without_faces(errors.shape, blamed)
    share = 1 - math.prod(box_shape(interior)) / errors.size
    if not is_beyond_chance(share, errors.count) or errors.counts_in([interior]) != [0]:
        return []
    names = ", ".join(face.name for face in blamed)
    return [Cause("border", f"The errors are confined to the border ({names}).")]


def _faces(shape: Shape, t: Tiling | None) -> Iterator[_Face]:
    """Give the faces of the border, except for any that would be the whole result."""
    for index, name in enumerate("DHW"):
        axis = 2 + index
        size = shape[axis]
        interior_start = 1
        interior_stop = size - 1
        if t is not None:
            window = geometry.axes(t)[index]
            # The tiling need not be legal, so its stride may be 0.
            stride = max(window.stride, 1)
            first_unpadded = ceil_div(window.before, stride)
            last_unpadded = (window.size + window.before - window.span) // stride
            interior_start = max(first_unpadded, interior_start)
            interior_stop = min(last_unpadded + 1, interior_stop)

        if interior_start < size:
            box = _slab(shape, axis, slice(0, interior_start))
            yield _Face(f"start of {name}", axis, is_start=True, box=box)
        if interior_stop > 0:
            box = _slab(shape, axis, slice(interior_stop, size))
            yield _Face(f"end of {name}", axis, is_start=False, box=box)


def _slab(shape: Shape, axis: int, part: slice) -> Box:
    """Return the box that has a part of one axis, and all of the others."""
    box = list(whole_box(shape))
    box[axis] = part
    return tuple(box)


def _without_faces(shape: Shape, faces: list[_Face]) -> Box:
    """Return the box that is left when some faces are cut off. An axis's start must come first."""
    box = list(whole_box(shape))
    for face in faces:
        left = box[face.axis]
        removed = face.box[face.axis]
        if face.is_start:
            box[face.axis] = slice(removed.stop, left.stop)
        else:
            # The two faces of a short axis may overlap, which leaves nothing.
            box[face.axis] = slice(left.start, max(removed.start, left.start))
    return tuple(box)
