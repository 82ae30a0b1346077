"""A case's inputs, which depend only on the seed, the case's name and the slot."""

import copy
import functools
import hashlib
from typing import cast

import ml_dtypes
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.boxes import Box, box_shape, boxes
from ascendjax.core.dtypes import is_float
from ascendjax.core.threads import map_in_threads
from ascendjax.layout.view import TensorView
from ascendjax.ops.record import Slot

_DRAWN_AT_ONCE = 2**18
_SPECIALS_AT_ONCE = 2**22
"""Stored inputs depend on this one, since such data takes turns with its edge values."""
_SPOILS = np.array([True, True, True, False, True, False])
"""Which of the edge values leave a sum with no finite result."""
_EDGE_SHARE, _OUTLIER_SHARE, _OUTLIER_SCALE = 0.1, 0.001, 1000


def draw(slot: Slot, seed: int, name: str, index: int, attempt: int = 0) -> TensorView:
    """As its file holds it. Values are drawn in logical order, so its format does not matter."""
    if slot.contents is not None:
        return TensorView(np.array(slot.contents, slot.dtype))
    digest = hashlib.sha256(f"{seed}/{index}/{name}{'/' * attempt}".encode()).digest()
    rng = np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16])))
    low, high, distribution, required = slot.values
    with np.errstate(over="ignore"):
        if is_float(slot.dtype):
            view = TensorView.zeros(slot.shape, slot.dtype, slot.storage)
            later = _after(rng, view.size) if distribution == "outliers" else rng
            most = _SPECIALS_AT_ONCE if distribution == "special" else _DRAWN_AT_ONCE
            pieces = ((b, _floats(slot, box_shape(b), rng, later)) for b in boxes(view.shape, most))
            list(map_in_threads(functools.partial(_store, view), pieces, view.size > 2**23))
        else:
            view = TensorView(rng.integers(int(low), int(high), slot.shape, slot.dtype, True))
        planted = list(required)
        if distribution == "special" and slot.spoilers:
            planted += rng.choice(_edges(slot.dtype)[_SPOILS], slot.spoilers).tolist()
        if planted := planted[: view.size]:
            places = np.unravel_index(rng.choice(view.size, len(planted), False), view.shape)
            view.put(np.transpose(places), np.array(planted).astype(slot.dtype))
    return view


def _store(view: TensorView, piece: tuple[Box, np.ndarray]) -> None:
    with np.errstate(over="ignore"):
        view[piece[0]] = piece[1]


def _after(rng: np.random.Generator, floats: int) -> np.random.Generator:
    """The stream as it will be after so many float32 values, each of which takes half a step."""
    bits = cast(np.random.PCG64, copy.copy(rng.bit_generator))
    later = np.random.Generator(bits.advance(floats // 2))
    later.random(floats % 2, np.float32)
    return later


def _floats(
    slot: Slot, shape: Shape, rng: np.random.Generator, later: np.random.Generator
) -> np.ndarray:
    low, high, distribution, _ = slot.values
    if distribution in ("integer", "special"):
        whole = rng.integers(int(low), int(high), shape, np.int32, endpoint=True)
        values = whole.astype(np.float32)
    elif not low < high:
        values = np.full(shape, low, np.float32)
    elif distribution == "normal":
        # The range is three standard deviations either side of the mean.
        values = rng.standard_normal(shape, np.float32) * ((high - low) / 6)
        values += (low + high) / 2
    else:
        values = rng.random(shape, np.float32)
        rest = (1 - values) * low
        values *= high
        values += rest
    if distribution == "outliers":
        values[later.random(shape, np.float32) < _OUTLIER_SHARE] *= _OUTLIER_SCALE
    if distribution == "special":
        values = values.astype(slot.dtype)
        edges = _edges(slot.dtype) if slot.spoilers is None else _edges(slot.dtype)[~_SPOILS]
        is_edge = rng.random(shape, np.float32) < _EDGE_SHARE
        values[is_edge] = rng.choice(edges, is_edge.sum())
    return values


def _edges(dtype: np.dtype) -> np.ndarray:
    limits = ml_dtypes.finfo(dtype)
    return np.array([np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal], dtype)
