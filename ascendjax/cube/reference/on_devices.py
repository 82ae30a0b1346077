"""Every sum of a contraction, multiplied on accelerators. The host only cuts slabs for them.

A table has thousands of shapes, and compiling for each would take longer than the work. So there
is one kernel, to which shapes are data. All slabs share one flat pool of values, and each tile of
a result has lists of offsets that say where in the pool its factors lie. One launch can therefore
serve many cases.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ascendjax.core.arith import AnyArray, arange32, ceil_div, round_up
from ascendjax.core.float32 import UNIT_ROUNDOFF
from ascendjax.cube.contraction import Contraction, Names, Placement, Region
from ascendjax.cube.reference.bulk import GatheredSums, Limits
from ascendjax.cube.reference.gathering import Widening, host_slab
from ascendjax.cube.reference.sums import error_of_float64_sums
from ascendjax.cube.reference.traced import two_sum
from ascendjax.layout.view import TensorView

DEVICE_LIMITS = Limits(a=2**24, b=2**23, out=2**21, k=2**15)

_TOP_EXPONENT = 50
"""For float32, a slab is scaled to stay under 2**50, so that no sum of products overflows."""
WIDEST_SPREAD = 2.0**55
"""If an operand's largest value is within this factor of its smallest, even the products of
squares then stay normal in float32."""

TILE_ROWS = 128
TILE_COLUMNS = 32
_TILE_DEPTH = 2**13
_TILES_PER_DEVICE = (16, 128, 1024)
"""The sizes of a launch. Each is compiled, so there are few."""
_SMALLEST_POOL = 2**20
_RUN_LENGTHS = {np.dtype("float64"): 64, np.dtype("float32"): 8}
"""How many products are added plainly. In float32, so few that their error fits the bound."""


class IndexedMatrix(NamedTuple):
    """A matrix for each group, with the elements `values[rows[group, row] + steps[k]]`."""

    values: np.ndarray
    rows: np.ndarray
    steps: np.ndarray


class MatrixProduct(NamedTuple):
    """One piece of work. The rows of `a` run over M and those of `b` over N."""

    a: IndexedMatrix
    b: IndexedMatrix

    @property
    def tile_counts(self) -> tuple[int, int, int, int]:
        """How many tiles lie along the groups, M, N and K."""
        return (
            len(self.a.rows),
            ceil_div(self.a.rows.shape[1], TILE_ROWS),
            ceil_div(self.b.rows.shape[1], TILE_COLUMNS),
            ceil_div(len(self.a.steps), _TILE_DEPTH),
        )


class Tiles(NamedTuple):
    """The work of a launch. Each field has an entry for every tile."""

    a_rows: AnyArray
    """Where each of the tile's rows begins, in the pool of values."""
    b_rows: AnyArray
    a_first_step: AnyArray
    """Where the tile's part of K begins, in the pool of steps."""
    b_first_step: AnyArray
    depth: AnyArray


class Pools(NamedTuple):
    """The `values` and the `steps` of every matrix in a launch, one after another."""

    values: AnyArray
    steps: AnyArray


@dataclasses.dataclass(frozen=True)
class Launcher:
    """Runs matrix products on some devices."""

    devices: tuple[jax.Device, ...]
    dtype: np.dtype
    """The type in which they add: float64, or float32 on a TPU, which lacks it."""

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    def own_error(self, terms: int) -> float:
        """Give the share of a sum's size that covers its error."""
        if self.dtype == np.float64:
            return error_of_float64_sums(terms)
        return (min(terms, _RUN_LENGTHS[self.dtype]) + 2) * UNIT_ROUNDOFF

    def __call__(self, work: Sequence[MatrixProduct]) -> list[np.ndarray]:
        """Give each product as a float64 array of (group, N, M)."""
        tiles = []
        values = _Pool()
        steps = _Pool()
        for product in work:
            tiles.append(_tiles_of(product, values, steps))
        # Each size of pool is compiled for, so both get the same one, a power of four.
        longest = max(values.size, steps.size, _SMALLEST_POOL)
        size = 4 ** ceil_div((longest - 1).bit_length(), 2)
        pools = Pools(values.filled(size, self.dtype), steps.filled(size, np.dtype("int32")))

        all_tiles = jax.tree.map(lambda *fields: np.concatenate(fields), *tiles)
        ends = np.cumsum([len(each.depth) for each in tiles])
        sums = np.split(self._sums(pools, all_tiles), ends[:-1])
        return list(map(_joined, work, sums))

    def _sums(self, pools: Pools, tiles: Tiles) -> np.ndarray:
        """Share the tiles among a few launches, and give the sums of each tile."""
        mesh = Mesh(np.array(self.devices), ("tiles",))
        launch_sizes = [tiles_each * len(self.devices) for tiles_each in _TILES_PER_DEVICE]
        # A launch takes as long as its deepest tile, so tiles of similar depth go together.
        waiting = np.argsort(tiles.depth, kind="stable")
        launched = []
        with jax.enable_x64(self.dtype == np.float64):
            pools = jax.device_put(pools, NamedSharding(mesh, PartitionSpec()))
            while waiting.size:
                full_sizes = (size for size in launch_sizes if size <= waiting.size)
                size = max(full_sizes, default=launch_sizes[0])
                chosen = waiting[:size]
                waiting = waiting[size:]
                # A launch that is short of tiles repeats them, to keep a size that is compiled.
                repeated = np.resize(chosen, size)
                batch = Tiles._make(field[repeated] for field in tiles)
                launched.append((chosen, launch(pools, batch, mesh)))
        sums = np.empty((len(tiles.depth), TILE_ROWS, TILE_COLUMNS))
        for chosen, result in launched:
            sums[chosen] = np.asarray(result)[: chosen.size]
        return sums


class Devices(NamedTuple):
    """Where a reference sends its work."""

    launcher: Launcher
    compute: Callable[[MatrixProduct], np.ndarray]
    """Gives one product. It may wait for other cases' work, to share a launch with them."""


class DeviceSums(GatheredSums):
    """Leaves the gathering and the multiplying to devices."""

    def __init__(
        self, contraction: Contraction, a: TensorView, b: TensorView, devices: Devices
    ) -> None:
        super().__init__(contraction, a, b)
        self._devices = devices

    @property
    def limits(self) -> Limits:
        return DEVICE_LIMITS

    def products(self, region: Region, widen: Widening) -> np.ndarray:
        c = self.contraction

        def indexed(tensor: TensorView, placement: Placement, rows: Names) -> IndexedMatrix:
            slab = host_slab(tensor, placement, region, widen)
            return IndexedMatrix(
                values=np.asarray(slab.values),
                rows=np.asarray(slab.row_starts(c.groups, rows, np)),
                steps=np.asarray(slab.offsets(c.k, np)),
            )

        a = indexed(self.a, c.a, c.lanes_last(c.m))
        b = indexed(self.b, c.b, c.n)
        if self._devices.launcher.dtype == np.float64:
            return self._devices.compute(MatrixProduct(a, b))
        a_scale = _scale_for_float32(a.values)
        b_scale = _scale_for_float32(b.values)
        a = a._replace(values=a.values * a_scale)
        b = b._replace(values=b.values * b_scale)
        return self._devices.compute(MatrixProduct(a, b)) / (a_scale * b_scale)


def _scale_for_float32(values: np.ndarray) -> float:
    """Give the power of two that brings the largest finite value just under the top exponent."""
    largest = np.abs(values).max(where=np.isfinite(values), initial=0)
    _, exponent = math.frexp(largest)
    return 2.0 ** (_TOP_EXPONENT - exponent)


class _Pool:
    """Collects flat arrays, to be laid one after another."""

    def __init__(self) -> None:
        self.size = 0
        self._arrays: list[np.ndarray] = []

    def add(self, array: np.ndarray) -> int:
        """Add an array, and give the place where it will begin."""
        start = self.size
        self._arrays.append(array)
        self.size += array.size
        return start

    def filled(self, size: int, dtype: np.dtype) -> np.ndarray:
        pool = np.zeros(size, dtype)
        np.concatenate(self._arrays, out=pool[: self.size])
        return pool


def _tiles_of(work: MatrixProduct, values: _Pool, steps: _Pool) -> Tiles:
    """Add a product's matrices to the pools, and cut it into tiles."""
    group, row_tile, column_tile, depth_tile = np.indices(work.tile_counts).reshape(4, -1)
    a_rows = _in_tiles(work.a.rows, TILE_ROWS)[group, row_tile]
    b_rows = _in_tiles(work.b.rows, TILE_COLUMNS)[group, column_tile]
    first_k = depth_tile * _TILE_DEPTH
    tiles = Tiles(
        a_rows=values.add(work.a.values) + a_rows,
        b_rows=values.add(work.b.values) + b_rows,
        a_first_step=steps.add(work.a.steps) + first_k,
        b_first_step=steps.add(work.b.steps) + first_k,
        depth=np.minimum(len(work.a.steps) - first_k, _TILE_DEPTH),
    )
    return Tiles._make(field.astype(np.int32) for field in tiles)


def _in_tiles(rows: np.ndarray, size: int) -> np.ndarray:
    """Reshape (group, row) to (group, tile, row). The last row repeats to fill the last tile."""
    groups, length = rows.shape
    chosen = np.minimum(np.arange(round_up(length, size)), length - 1)
    return rows[:, chosen].reshape(groups, -1, size)


def _joined(work: MatrixProduct, tiles: np.ndarray) -> np.ndarray:
    """Put the sums of a product's tiles together, as (group, N, M)."""
    groups, row_tiles, _, _ = work.tile_counts
    by_tile = tiles.reshape(*work.tile_counts, TILE_ROWS, TILE_COLUMNS)
    with np.errstate(invalid="ignore"):
        sums = by_tile.sum(axis=3)
    matrices = sums.transpose(0, 2, 4, 1, 3).reshape(groups, -1, row_tiles * TILE_ROWS)
    return matrices[:, : work.b.rows.shape[1], : work.a.rows.shape[1]]


@functools.partial(jax.jit, static_argnums=2)
def launch(pools: Pools, tiles: Tiles, mesh: Mesh) -> jax.Array:
    """Give the sums of each tile. Every device takes its share of the tiles."""
    whole = PartitionSpec()
    split = PartitionSpec("tiles")
    on_each_device = jax.shard_map(
        _sum_tiles, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    return on_each_device(pools, tiles)


def _sum_tiles(pools: Pools, tiles: Tiles) -> jax.Array:
    """Add up K in short runs, and keep what the additions between the runs lose."""
    run_length = _RUN_LENGTHS[pools.values.dtype]

    def factors(rows: AnyArray, first_step: AnyArray, k: jax.Array) -> jax.Array:
        steps = jnp.take(pools.steps, first_step[:, None] + k[None], mode="clip")
        values = jnp.take(pools.values, rows[:, :, None] + steps[:, None], mode="clip")
        is_in_tile = k[None] < tiles.depth[:, None]
        return jnp.where(is_in_tile[:, None], values, 0)

    def add_run(run: jax.Array, totals: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        sums, lost = totals
        k = run * run_length + arange32(run_length)
        a = factors(tiles.a_rows, tiles.a_first_step, k)
        b = factors(tiles.b_rows, tiles.b_first_step, k)
        sums, rounding = two_sum(sums, jnp.matmul(a, b.swapaxes(1, 2), precision="highest"))
        return sums, lost + rounding

    zeros = jnp.zeros((len(tiles.depth), TILE_ROWS, TILE_COLUMNS), pools.values.dtype)
    runs = (tiles.depth.max() + (run_length - 1)) // run_length
    sums, lost = lax.fori_loop(np.int32(0), runs, add_run, (zeros, zeros))
    return jnp.where(jnp.isfinite(sums), sums + lost, sums)
