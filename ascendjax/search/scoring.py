"""Candidates decoded and scored on the devices, in chunks of fixed shapes."""

import functools
import operator
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ascendjax.conv.precision import FLOAT16, Precision
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling, as_arrays
from ascendjax.core.arith import all_of
from ascendjax.core.chips import Soc
from ascendjax.search.cost import price
from ascendjax.search.facts import Facts, facts_of
from ascendjax.search.lower_bound import lower_bound
from ascendjax.search.narrowing import NarrowedBox
from ascendjax.search.space import Boxes, tiling_at

_SHORT_SIDE, _LONG_SIDE, _POINTS = 16, 1024, 1024


class Scorer:
    """Prices boxes and tilings of one problem. Only the chip and the precision are compiled in."""

    def __init__(self, base: Tiling, setting: Setting, pins: Mapping[str, int]) -> None:
        self.soc, self.facts = setting.soc, facts_of(base, setting, pins)
        self.base, self.precision = as_arrays(base), _priced_alike(setting.precision)
        self.evaluated = 0

    def bounds(self, parents: Boxes, choices: Boxes) -> np.ndarray:
        """A lower bound for every parent narrowed by every choice, as (parents, choices)."""
        if parents.shape[-1] > choices.shape[-1]:
            return self.bounds(choices, parents).T
        rows, columns = parents.shape[-1], choices.shape[-1]
        self.evaluated += rows * columns
        score = _sharded(_bound_grid, self.precision, self.soc)
        long_sides = _chunks(choices, _LONG_SIDE)
        grid = [
            [score(long, short, self.facts) for long in long_sides]
            for short in _chunks(parents, _SHORT_SIDE)
        ]
        return np.block(jax.device_get(grid))[:rows, :columns]

    def cycles(self, points: Boxes) -> np.ndarray:
        """The cost of each single tiling, or infinity if it is illegal."""
        self.evaluated += points.shape[-1]
        score = _sharded(_price_points, self.precision, self.soc)
        parts = [score(chunk, self.base, self.facts) for chunk in _chunks(points, _POINTS)]
        return np.concatenate(jax.device_get(parts), axis=1)[0, : points.shape[-1]]


def _priced_alike(precision: Precision) -> Precision:
    """So that float16 and bfloat16 share their compiled programs. The bias is run-time data."""
    figures = operator.attrgetter("c0", "item_bytes", "k_per_cycle")
    return FLOAT16 if figures(precision) == figures(FLOAT16) else precision


def _chunks(candidates: Boxes, size: int) -> list[Boxes]:
    """The last is filled up with copies of the last candidate."""
    count = candidates.shape[-1]
    padded = np.pad(candidates, [(0, 0), (0, 0), (0, -count % size)], mode="edge")
    return [np.ascontiguousarray(padded[..., at : at + size]) for at in range(0, count, size)]


@functools.cache
def _sharded(score: Callable[..., jax.Array], p: Precision, soc: Soc) -> Callable[..., jax.Array]:
    """`score`, with its first argument's boxes, and so its result, spread over the devices."""
    devices = jax.local_devices()
    mesh = Mesh(np.array(devices[: 1 << (len(devices).bit_length() - 1)]), ("candidates",))
    spread, whole = PartitionSpec(None, None, "candidates"), PartitionSpec()
    return jax.jit(
        jax.shard_map(
            functools.partial(score, p=p, soc=soc),
            mesh=mesh,
            in_specs=(spread, whole, whole),
            out_specs=PartitionSpec(None, "candidates"),
            check_vma=False,
        )
    )


def _bound_grid(
    columns: jax.Array, rows: jax.Array, facts: Facts, p: Precision, soc: Soc
) -> jax.Array:
    def one(row: jax.Array, column: jax.Array) -> jax.Array:
        """The bound of two boxes' intersection."""
        ends = [
            [jnp.maximum(a, b) for a, b in zip(*pair, strict=True)]
            for pair in zip(row, column, strict=True)
        ]
        return lower_bound(NarrowedBox(ends, facts, p, soc))

    return jax.vmap(jax.vmap(one, in_axes=(None, -1)), in_axes=(-1, None))(rows, columns)


def _price_points(
    points: jax.Array, base: Tiling[jax.Array], facts: Facts, p: Precision, soc: Soc
) -> jax.Array:
    def one(values: jax.Array) -> jax.Array:
        t, bias_bytes = tiling_at(base, values), jnp.int32(facts.bias_bytes)
        used = geometry.occupancy(t, p, bias_bytes)
        fits = (getattr(used, name) <= size for name, size in geometry.capacities(soc).items())
        is_legal = all_of(*fits, *(rule.holds for rule in structure_rules(t, p)))
        return jnp.where(is_legal, price(t, p, facts.batch, bias_bytes, soc).cycles.total, jnp.inf)

    return jax.vmap(one, in_axes=-1)(points[0].astype(jnp.int32))[None]
