"""One compiled kernel for the sums of any convolution, so that a launch can serve many cases.

A table has thousands of shapes, and compiling for each would take longer than the work. So shapes
are data here. Operands share one flat pool, and each tile of a result has a row of numbers that
says where its products lie in it.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from ascendjax.conv.reference.traced import two_sum
from ascendjax.core.arith import AnyArray, ceil_div, counting

_ROWS, _COLUMNS, _MOST_DEPTH = 128, 32, 2**13
"""Of a tile."""
_TILES_PER_DEVICE = (16, 128, 1024)
_SMALLEST_POOL = 2**20
_RUNS = {np.dtype("float64"): 64, np.dtype("float32"): 8}
"""Products that are added plainly. In float32, so few that their error fits within the bound."""


class Reach(NamedTuple):
    """Along D, H and W, a position and a tap meet at (position * step + tap * tap_step + origin)
    / divisor. If that is no whole number, or lies outside the tensor, they meet a zero."""

    step: AnyArray
    tap_step: AnyArray
    origin: AnyArray
    divisor: AnyArray


class Correlation(NamedTuple):
    """The form that a convolution and both of its gradients share.

    The sums are (group, item, D, H, W, column), each over (channel, taps).
    """

    left: np.ndarray
    """(group, item, channel, D, H, W)."""
    right: np.ndarray
    """(group, channel, three axes of taps, column)."""
    positions: tuple[int, ...]
    reach: Reach

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """As matrix products: (groups, rows, columns, depth)."""
        groups, *depth, columns = self.right.shape
        return groups, self.left.shape[1] * math.prod(self.positions), columns, math.prod(depth)

    @property
    def tile_counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.sizes, (1, _ROWS, _COLUMNS, _MOST_DEPTH)))


class Tiles(NamedTuple):
    """Each field has an entry for every tile."""

    left_start: AnyArray
    right_start: AnyArray
    first_row: AnyArray
    first_column: AnyArray
    first_k: AnyArray
    depth: AnyArray
    columns: AnyArray
    channels: AnyArray
    volume: AnyArray
    positions: AnyArray
    taps: AnyArray
    reach: Reach


@dataclasses.dataclass(frozen=True)
class Launcher:
    devices: tuple[jax.Device, ...]
    dtype: np.dtype
    """In which they add: float64, or float32 on a TPU, which lacks it."""

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    def own_error(self, terms: int) -> float:
        """The most by which a sum may be off, as a share of its terms' absolute values."""
        if self.dtype == np.float64:
            return terms * 2.0**-53
        return (min(terms, _RUNS[self.dtype]) + 2) * 2.0**-24

    def __call__(self, work: Sequence[Correlation]) -> list[np.ndarray]:
        """The sums of each, as float64."""
        operands = [operand for each in work for operand in (each.left, each.right)]
        starts = np.cumsum([0, *(operand.size for operand in operands)])
        pool = np.zeros(_power_of_four(max(int(starts[-1]), _SMALLEST_POOL)), self.dtype)
        for start, operand in zip(starts, operands, strict=False):
            pool[start : start + operand.size].reshape(operand.shape)[...] = operand
        of_each = map(_tiles_of, work, starts[::2], starts[1::2])
        tiles = jax.tree.map(lambda *fields: np.concatenate(fields), *of_each)
        ends = np.cumsum([math.prod(each.tile_counts) for each in work])
        return list(map(_joined, work, np.split(self._sums(pool, tiles), ends[:-1])))

    def _sums(self, pool: np.ndarray, tiles: Tiles) -> np.ndarray:
        mesh = Mesh(np.array(self.devices), ("tiles",))
        choices = [count * len(self.devices) for count in _TILES_PER_DEVICE]
        # A launch takes as long as its deepest tile, so those of like depth go together.
        order, launched = np.argsort(tiles.depth, kind="stable"), []
        with jax.enable_x64(self.dtype == np.float64):
            on_devices = jax.device_put(pool, NamedSharding(mesh, PartitionSpec()))
            while order.size:
                count = max(count for count in choices if count <= max(order.size, choices[0]))
                chosen, order = order[:count], order[count:]
                filled = np.resize(chosen, count)
                batch = jax.tree.map(lambda field, rows=filled: field[rows], tiles)
                launched.append((chosen, launch(on_devices, batch, mesh)))
        sums = np.empty((len(tiles.depth), _ROWS, _COLUMNS))
        for chosen, result in launched:
            sums[chosen] = np.asarray(result)[: chosen.size]
        return sums


def _power_of_four(least: int) -> int:
    """Each size of pool is compiled for, so there are few."""
    return 4 ** ceil_div((least - 1).bit_length(), 2)


def _tiles_of(work: Correlation, left_start: int, right_start: int) -> Tiles:
    group, row, column, part = np.indices(work.tile_counts).reshape(4, -1)
    groups, _, columns, depth = work.sizes

    def shared(value: ArrayLike) -> np.ndarray:
        return np.broadcast_to(value, (group.size, *np.shape(value)))

    tiles = Tiles(
        left_start=left_start + group * (work.left.size // groups),
        right_start=right_start + group * (work.right.size // groups),
        first_row=row * _ROWS,
        first_column=column * _COLUMNS,
        first_k=part * _MOST_DEPTH,
        depth=np.minimum(depth - part * _MOST_DEPTH, _MOST_DEPTH),
        columns=shared(columns),
        channels=shared(work.left.shape[2]),
        volume=shared(work.left.shape[3:]),
        positions=shared(work.positions),
        taps=shared(work.right.shape[2:5]),
        reach=Reach(*map(shared, work.reach)),
    )
    return jax.tree.map(lambda field: field.astype(np.int32), tiles)


def _joined(work: Correlation, tiles: np.ndarray) -> np.ndarray:
    groups, rows, columns, _ = work.sizes
    with np.errstate(invalid="ignore"):
        sums = tiles.reshape(*work.tile_counts, _ROWS, _COLUMNS).sum(axis=3)
    matrices = sums.swapaxes(2, 3).reshape(groups, sums.shape[1] * _ROWS, -1)
    return matrices[:, :rows, :columns].reshape(groups, -1, *work.positions, columns)


@functools.partial(jax.jit, static_argnums=2)
def launch(pool: jax.Array, tiles: Tiles, mesh: Mesh) -> jax.Array:
    """Each device takes its share of the tiles."""
    whole, split = PartitionSpec(), PartitionSpec("tiles")
    return jax.shard_map(
        _sum_tiles, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )(pool, tiles)


def _sum_tiles(pool: jax.Array, tiles: Tiles) -> jax.Array:
    run = _RUNS[pool.dtype]

    def add_run(index: jax.Array, totals: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        steps = index * run + counting(run)
        left, right = jax.vmap(_operands, (None, 0, None))(pool, tiles, steps)
        sums, rounding = two_sum(totals[0], jnp.matmul(left, right, precision="highest"))
        return sums, totals[1] + rounding

    zeros = jnp.zeros((len(tiles.depth), _ROWS, _COLUMNS), pool.dtype)
    runs = (tiles.depth.max() + (run - 1)) // run
    sums, lost = lax.fori_loop(np.int32(0), runs, add_run, (zeros, zeros))
    return jnp.where(jnp.isfinite(sums), sums + lost, sums)


def _operands(pool: jax.Array, tile: Tiles, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For one tile, (row, step) and (step, column). Rows and columns past the last are junk."""
    k, is_in_tile = tile.first_k + steps, steps < tile.depth
    item, positions = _digits(tile.first_row + counting(_ROWS), tile.positions)
    channel, taps = _digits(k, tile.taps)
    index, is_data = item[:, None] * tile.channels + channel[None], is_in_tile[None]
    for axis, (position, tap) in enumerate(zip(positions, taps, strict=True)):
        step, tap_step, origin, divisor = (field[axis] for field in tile.reach)
        place, rest = jnp.divmod(position[:, None] * step + tap[None] * tap_step + origin, divisor)
        is_data = is_data & (rest == 0) & (place >= 0) & (place < tile.volume[axis])
        index = index * tile.volume[axis] + place
    columns = tile.first_column + counting(_COLUMNS)
    left = pool.take(tile.left_start + index, mode="clip")
    right = pool.take(tile.right_start + k[:, None] * tile.columns + columns[None], mode="clip")
    return jnp.where(is_data, left, 0), jnp.where(is_in_tile[:, None], right, 0)


def _digits(number: AnyArray, sizes: AnyArray) -> tuple[AnyArray, list[jax.Array]]:
    """An index over a leading axis and three more of these sizes, taken apart."""
    digits: list[jax.Array] = []
    for axis in (2, 1, 0):
        number, digit = jnp.divmod(number, sizes[axis])
        digits.insert(0, digit)
    return number, digits
