"""Drawing a case's inputs, which depend only on the seed, the case's name and the input's number.

A seed must always give the same bits, so nothing here may change which numbers are drawn, or their
order. Values are drawn in logical order, so a tensor's format does not change them.
"""

import copy
import functools
import hashlib
from collections.abc import Iterator
from typing import cast

import ml_dtypes
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.boxes import Box, box_shape, boxes, map_in_threads
from ascendjax.core.dtypes import is_float, is_from_ml_dtypes
from ascendjax.io.tables.description import Values
from ascendjax.layout.view import TensorView
from ascendjax.ops.record import Input

_PIECE_ELEMENTS = 2**18
_SPECIAL_PIECE_ELEMENTS = 2**22
"""Stored inputs depend on this size, as each piece draws its values and then its edge values."""
_MIN_ELEMENTS_FOR_THREADS = 2**23

_EDGE_SHARE = 0.1
_OUTLIER_SHARE = 0.001
_OUTLIER_SCALE = 1000


def draw_input(tensor: Input, seed: int, case_name: str, number: int, attempt: int) -> TensorView:
    """Return input `number` of a case, as its file holds it. Each `attempt` gives other values."""
    if tensor.fixed_values is not None:
        return TensorView(np.array(tensor.fixed_values, tensor.dtype))
    key = f"{seed}/{number}/{case_name}" + "/" * attempt
    digest = hashlib.sha256(key.encode()).digest()
    rng = np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16])))
    # A value beyond the range of a narrow type is meant to become infinite.
    with np.errstate(over="ignore"):
        draws_floats = is_float(tensor.dtype) or tensor.encode is not None
        view = _draw_floats(tensor, rng) if draws_floats else _draw_integers(tensor, rng)
        _plant_values(view, tensor, rng)
    return view


def _draw_integers(tensor: Input, rng: np.random.Generator) -> TensorView:
    low = int(tensor.values.low)
    high = int(tensor.values.high)
    # NumPy's generator knows only NumPy's own types.
    drawn_dtype = np.dtype(np.int8) if is_from_ml_dtypes(tensor.dtype) else tensor.dtype
    storage = tensor.storage
    shape = tensor.shape if storage is None else storage.batch + storage.logical
    values = rng.integers(low, high, shape, drawn_dtype, endpoint=True)
    values = values.astype(tensor.dtype, copy=False)
    return TensorView(values if storage is None else storage.store(values), storage)


def _draw_floats(tensor: Input, rng: np.random.Generator) -> TensorView:
    """Draw a tensor of floats a piece at a time, while other threads round and store the pieces."""
    view = TensorView.zeros(tensor.shape, np.dtype(tensor.dtype.name), tensor.storage)
    pieces = _float_pieces(tensor, view, rng)
    is_large = view.size > _MIN_ELEMENTS_FOR_THREADS
    list(map_in_threads(functools.partial(_store_piece, view), pieces, is_large))
    return view


def _float_pieces(
    tensor: Input, view: TensorView, rng: np.random.Generator
) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield the place and the values of each piece of the view, in logical order."""
    distribution = tensor.values.distribution
    # Outliers are picked by the numbers that follow all values, whatever the size of a piece.
    outlier_rng = _skipped_ahead(rng, view.size) if distribution == "outliers" else None
    piece_elements = _SPECIAL_PIECE_ELEMENTS if distribution == "special" else _PIECE_ELEMENTS
    for box in boxes(view.shape, piece_elements):
        values = _ordinary_values(tensor.values, box_shape(box), rng)
        if outlier_rng is not None:
            is_outlier = outlier_rng.random(values.shape, np.float32) < _OUTLIER_SHARE
            values[is_outlier] *= _OUTLIER_SCALE
        if distribution == "special":
            values = _with_edge_values(values, tensor, rng)
        yield box, values if tensor.encode is None else tensor.encode(values)


def _store_piece(view: TensorView, piece: tuple[Box, np.ndarray]) -> None:
    box, values = piece
    # NumPy's error settings belong to one thread, so they are made again here.
    with np.errstate(over="ignore"):
        view[box] = values


def _skipped_ahead(rng: np.random.Generator, count: int) -> np.random.Generator:
    """Return a copy of the generator as it will be after drawing so many float32 values."""
    bits = cast(np.random.PCG64, copy.copy(rng.bit_generator))
    # One step of the generator gives 64 bits, which make two values.
    ahead = np.random.Generator(bits.advance(count // 2))
    ahead.random(count % 2, np.float32)
    return ahead


def _ordinary_values(spec: Values, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Draw float32 values from the range, with no outliers or edge values yet."""
    low = spec.low
    high = spec.high
    if spec.distribution in ("integer", "special"):
        whole = rng.integers(int(low), int(high), shape, np.int32, endpoint=True)
        return whole.astype(np.float32)
    if not low < high:
        return np.full(shape, low, np.float32)
    if spec.distribution == "normal":
        # The range is three standard deviations either side of the mean.
        values = rng.standard_normal(shape, np.float32) * ((high - low) / 6)
        values += (low + high) / 2
        return values
    # This mixes the two ends, because high - low could overflow.
    values = rng.random(shape, np.float32)
    from_low = (1 - values) * low
    values *= high
    values += from_low
    return values


def _with_edge_values(values: np.ndarray, tensor: Input, rng: np.random.Generator) -> np.ndarray:
    """Replace a share of the values with the edge values of the tensor's type."""
    dtype = _drawn_as(tensor)
    limits = ml_dtypes.finfo(dtype)
    if tensor.max_nonfinite is None:
        edges = [np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal]
    else:
        # The others would leave no sum finite. `_plant_values` adds just a few of those.
        edges = [-0.0, limits.smallest_subnormal]
    values = values.astype(dtype)
    is_edge = rng.random(values.shape, np.float32) < _EDGE_SHARE
    values[is_edge] = rng.choice(np.array(edges, dtype), is_edge.sum())
    return values


def _plant_values(view: TensorView, tensor: Input, rng: np.random.Generator) -> None:
    """Put the values that the row requires at random places, and any that make sums non-finite."""
    planted = list(tensor.values.required)
    if (
        tensor.values.distribution == "special"
        and tensor.max_nonfinite
        and is_float(_drawn_as(tensor))
    ):
        largest = ml_dtypes.finfo(_drawn_as(tensor)).max
        choices = np.array([np.nan, np.inf, -np.inf, largest], _drawn_as(tensor))
        planted += rng.choice(choices, tensor.max_nonfinite).tolist()
    planted = planted[: view.size]
    if not planted:
        return
    flat_places = rng.choice(view.size, len(planted), replace=False)
    places = np.transpose(np.unravel_index(flat_places, view.shape))
    values = np.array(planted).astype(_drawn_as(tensor))
    view.put(places, values if tensor.encode is None else tensor.encode(values))


def _drawn_as(tensor: Input) -> np.dtype:
    """Return the type that an input's values have before any encoding."""
    return tensor.dtype if tensor.encode is None else np.dtype(np.float32)
