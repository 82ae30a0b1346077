"""Score boxes and tilings on the devices.

Requests of any size, for any layers, are cut into rows of one shape and run in chunks of one
length. So two compiled programs serve every search: one bounds boxes, and one prices tilings.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import FIELD_BITS, Tiling
from ascendjax.core.arith import CEILING, all_of, ceil_div
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import MODES, CubeMode
from ascendjax.search.cost import price
from ascendjax.search.lower_bound import lower_bound
from ascendjax.search.narrowing import NarrowedBox, pack_layer_sizes, unpack_layer_sizes
from ascendjax.search.space import LOW, Boxes, count_boxes, tiling_at

# A grid pairs each of 8 boxes with each of 64 others, all for one layer.
_GRID_HEIGHT = 8
_GRID_WIDTH = 64
_GRIDS_PER_CHUNK = 64

_POINTS_PER_ROW = 32
_POINT_ROWS_PER_CHUNK = 32

_MOST_DEVICES = min(_GRIDS_PER_CHUNK, _POINT_ROWS_PER_CHUNK)


class PackedLayer(NamedTuple):
    """A layer as two arrays, so that scoring another layer compiles nothing."""

    sizes: np.ndarray
    """Its `LayerSizes`, packed."""
    fields: np.ndarray
    """The fields of any one of its tilings."""


def pack_layer(base: Tiling, setting: Setting, pins: dict[str, int]) -> PackedLayer:
    """Pack the layer that `base` is a tiling of, with the sizes that are pinned for its search."""
    fields = [min(getattr(base, name), CEILING) for name in FIELD_BITS]
    return PackedLayer(pack_layer_sizes(base, setting, pins), np.array(fields, np.int32))


class ScoreRequest(NamedTuple):
    """Some boxes of one layer that a search wants scored.

    With `choices`, the scores are the lower bounds of every box narrowed by every choice, in an
    array of shape (boxes, choices). Without, the boxes are single tilings, and the scores are their
    costs. A score is infinite where nothing is legal.
    """

    layer: PackedLayer
    boxes: Boxes
    choices: Boxes | None = None

    @property
    def size(self) -> int:
        """Return the number of scores that are asked for."""
        if self.choices is None:
            return count_boxes(self.boxes)
        return count_boxes(self.boxes) * count_boxes(self.choices)


class Scorer(NamedTuple):
    """The part of a search that is compiled in. Get one from `scorer_for`."""

    mode: CubeMode
    soc: Soc

    def submit(self, requests: Sequence[ScoreRequest]) -> Callable[[], list[np.ndarray]]:
        """Start the devices, and return a function that waits for the scores of each request."""
        grids = _ChunkQueue(_compile(_bound_grid, self), _GRIDS_PER_CHUNK)
        points = _ChunkQueue(_compile(_price_points, self), _POINT_ROWS_PER_CHUNK)
        readers = []
        for request in requests:
            if request.choices is None:
                readers.append(_queue_points(points, request.layer, request.boxes))
            else:
                readers.append(_queue_grids(grids, request.layer, request.boxes, request.choices))
        grids.start()
        points.start()
        return lambda: [read_scores() for read_scores in readers]


def scorer_for(mode: CubeMode, soc: Soc) -> Scorer:
    """Return the scorer for a mode. Modes that cost the same, as the 16-bit ones do, share one."""
    for other in MODES.values():
        if _sizes_that_cost(other) == _sizes_that_cost(mode):
            return Scorer(other, soc)
    return Scorer(mode, soc)


def _sizes_that_cost(mode: CubeMode) -> tuple[int, ...]:
    """Return all that scoring reads of a mode. The size of a bias travels with the layer."""
    sum_bytes = mode.accumulator_dtype.itemsize
    return (mode.item_bytes, sum_bytes, mode.output_dtype.itemsize, mode.k_per_cycle)


class _ChunkQueue:
    """Rows of arguments from many requests, which go to the devices a fixed number at a time."""

    def __init__(self, score: Callable[..., jax.Array], chunk_rows: int) -> None:
        self._score = score
        self._chunk_rows = chunk_rows
        self._row_count = 0
        self._queued: list[Sequence[np.ndarray]] = []
        self._running: list[jax.Array] = []

    def add(self, *arguments: np.ndarray) -> slice:
        """Queue some rows, given as an array for each argument. Return their place in `results`."""
        self._queued.append(arguments)
        start = self._row_count
        self._row_count += len(arguments[0])
        return slice(start, self._row_count)

    def start(self) -> None:
        """Send all the rows to the devices, without waiting for them."""
        missing_rows = -self._row_count % self._chunk_rows
        arguments = []
        for pieces in zip(*self._queued, strict=True):
            # The last chunk is filled up with copies of the first row.
            first_row = pieces[0][0]
            filler = np.broadcast_to(first_row, (missing_rows, *first_row.shape))
            arguments.append(np.concatenate([*pieces, filler]))
        for start in range(0, self._row_count, self._chunk_rows):
            chunk = [argument[start : start + self._chunk_rows] for argument in arguments]
            self._running.append(self._score(*chunk))

    @functools.cached_property
    def results(self) -> np.ndarray:
        """Wait for the devices, and return the result of every row."""
        return np.concatenate([np.asarray(chunk) for chunk in self._running])


def _cut_into_pieces(boxes: Boxes, size: int) -> np.ndarray:
    """Cut boxes into pieces of `size`, which lie along a new first axis.

    The last piece is filled up with copies of the last box.
    """
    count = count_boxes(boxes)
    pieces = ceil_div(count, size)
    index = np.minimum(np.arange(pieces * size), count - 1).reshape(pieces, size)
    return boxes.take(index, axis=-1).transpose(2, 0, 1, 3)


def _repeat_rows(row: np.ndarray, count: int) -> np.ndarray:
    """Stack `count` copies of a row."""
    return row[None].repeat(count, axis=0)


def _count_grids(height: int, width: int) -> int:
    """Return how many grids it takes to cover a table of bounds."""
    return ceil_div(height, _GRID_HEIGHT) * ceil_div(width, _GRID_WIDTH)


def _queue_grids(
    queue: _ChunkQueue, layer: PackedLayer, rows: Boxes, columns: Boxes
) -> Callable[[], np.ndarray]:
    """Queue every pair of a row and a column. Return a function that reads their bounds."""
    height = count_boxes(rows)
    width = count_boxes(columns)
    grid_count = _count_grids(height, width)
    # Intersection is symmetric, so the table may be turned if that takes fewer grids.
    if _count_grids(width, height) < grid_count:
        read_turned = _queue_grids(queue, layer, columns, rows)
        return lambda: read_turned().T

    row_pieces = _cut_into_pieces(rows, _GRID_HEIGHT)
    column_pieces = _cut_into_pieces(columns, _GRID_WIDTH)
    down, across = np.divmod(np.arange(grid_count), len(column_pieces))
    sizes = _repeat_rows(layer.sizes, grid_count)
    place = queue.add(row_pieces[down], column_pieces[across], sizes)
    shape = (len(row_pieces), len(column_pieces), _GRID_HEIGHT, _GRID_WIDTH)

    def read_bounds() -> np.ndarray:
        grids = queue.results[place].reshape(shape)
        table = grids.swapaxes(1, 2).reshape(len(row_pieces) * _GRID_HEIGHT, -1)
        return table[:height, :width]

    return read_bounds


def _queue_points(
    queue: _ChunkQueue, layer: PackedLayer, points: Boxes
) -> Callable[[], np.ndarray]:
    """Queue single tilings. Return a function that reads their costs."""
    rows = _cut_into_pieces(points, _POINTS_PER_ROW)[:, LOW]
    sizes = _repeat_rows(layer.sizes, len(rows))
    fields = _repeat_rows(layer.fields, len(rows))
    place = queue.add(rows, sizes, fields)
    return lambda: queue.results[place].ravel()[: count_boxes(points)]


@functools.cache
def _compile(score: Callable[..., jax.Array], scorer: Scorer) -> Callable[..., jax.Array]:
    """Return a jitted function that runs `score` on each row, with the rows spread over devices."""
    devices = jax.local_devices()[:_MOST_DEVICES]
    # The devices must divide a chunk evenly, so their number is rounded down to a power of two.
    device_count = 2 ** (len(devices).bit_length() - 1)
    mesh = Mesh(np.array(devices[:device_count]), ("rows",))
    by_rows = PartitionSpec("rows")
    score_rows = jax.vmap(functools.partial(score, mode=scorer.mode, soc=scorer.soc))
    return jax.jit(
        jax.shard_map(score_rows, mesh=mesh, in_specs=by_rows, out_specs=by_rows, check_vma=False)
    )


def _bound_grid(
    rows: jax.Array, columns: jax.Array, sizes: jax.Array, mode: CubeMode, soc: Soc
) -> jax.Array:
    """Return the lower bound of the intersection of each row's box with each column's."""
    layer = unpack_layer_sizes(sizes)

    def bound(row: jax.Array, column: jax.Array) -> jax.Array:
        return lower_bound(NarrowedBox(row, column, layer, mode, soc))

    bound_one_row = jax.vmap(bound, in_axes=(None, -1))
    return jax.vmap(bound_one_row, in_axes=(-1, None))(rows, columns)


def _price_points(
    points: jax.Array, sizes: jax.Array, fields: jax.Array, mode: CubeMode, soc: Soc
) -> jax.Array:
    """Return the cycles of each tiling without the start-up, or infinity if it is illegal."""
    layer = unpack_layer_sizes(sizes)
    base = Tiling(**dict(zip(FIELD_BITS, fields, strict=True)))
    bias_bytes = jnp.int32(layer.bias_bytes)

    def cost(values: jax.Array) -> jax.Array:
        t = tiling_at(base, values)
        used = geometry.occupancy(t, mode, bias_bytes)
        fits = [getattr(used, name) <= size for name, size in geometry.capacities(soc).items()]
        obeys = [rule.holds for rule in structure_rules(t, mode)]
        cycles = price(t, mode, layer.batch, bias_bytes, soc).cycles.total
        return jnp.where(all_of(*fits, *obeys), cycles, jnp.inf)

    return jax.vmap(cost, in_axes=-1)(points.astype(jnp.int32))
