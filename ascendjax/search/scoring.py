"""Candidates decoded and scored on the devices, in chunks of one shape that many problems share."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.struct import FIELD_BITS, Tiling
from ascendjax.core.arith import all_of, ceil_div
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import FLOAT16, CubeMode
from ascendjax.search.cost import price
from ascendjax.search.facts import Facts
from ascendjax.search.lower_bound import lower_bound
from ascendjax.search.narrowing import NarrowedBox
from ascendjax.search.space import Boxes, tiling_at

_SHORT_SIDE, _LONG_SIDE, _GRIDS = 8, 64, 64
"""A grid of boxes belongs to one problem, and a chunk holds so many grids."""
_POINTS, _ROWS_OF_POINTS = 32, 32


class Question(NamedTuple):
    """Bounds for every parent narrowed by every choice; with no choices, single tilings' costs."""

    parents: Boxes
    choices: Boxes | None = None

    @property
    def size(self) -> int:
        return self.parents.shape[-1] * (1 if self.choices is None else self.choices.shape[-1])


class Subject(NamedTuple):
    """A problem as run-time numbers, so that another compiles nothing."""

    facts: np.ndarray
    fields: np.ndarray
    """Of any of its tilings."""


class Scorer(NamedTuple):
    """Only the chip and the precision are compiled in."""

    precision: CubeMode
    soc: Soc

    @classmethod
    def of(cls, precision: CubeMode, soc: Soc) -> "Scorer":
        """float16 and bfloat16 share their compiled programs."""
        figures = operator.attrgetter("c0", "item_bytes", "k_per_cycle")
        return cls(FLOAT16 if figures(precision) == figures(FLOAT16) else precision, soc)

    def ask(self, asked: Sequence[tuple[Subject, Question]]) -> Callable[[], list[np.ndarray]]:
        """Starts the devices. Calling the result waits for the answers, infinite where illegal."""
        grids, points = (
            _Chunks(_sharded(_bound_grid, self), _GRIDS),
            _Chunks(_sharded(_price_points, self), _ROWS_OF_POINTS),
        )
        answers = [
            _add_points(points, subject, parents)
            if choices is None
            else _add_grid(grids, subject, parents, choices)
            for subject, (parents, choices) in asked
        ]
        grids.start()
        points.start()
        return lambda: [answer() for answer in answers]


class _Chunks:
    """Rows of arguments from many questions, which go to the devices a fixed number at a time."""

    def __init__(self, score: Callable[..., jax.Array], size: int) -> None:
        self._score, self._size, self._count = score, size, 0
        self._added: list[Sequence[np.ndarray]] = []
        self._running: list[jax.Array] = []

    def add(self, *arguments: np.ndarray) -> slice:
        self._added.append(arguments)
        self._count += len(arguments[0])
        return slice(self._count - len(arguments[0]), self._count)

    def start(self) -> None:
        columns = []
        for parts in zip(*self._added, strict=True):
            filler = np.broadcast_to(parts[0][0], (-self._count % self._size, *parts[0].shape[1:]))
            columns.append(np.concatenate([*parts, filler]))
        starts = range(0, self._count, self._size)
        self._running = [self._score(*(c[at : at + self._size] for c in columns)) for at in starts]

    @functools.cached_property
    def results(self) -> np.ndarray:
        return np.concatenate([np.asarray(each) for each in self._running])


def _cut(boxes: Boxes, size: int) -> np.ndarray:
    """(piece, 2, variable, box). The last piece is filled up with copies of the last box."""
    index = np.minimum(np.arange(ceil_div(boxes.shape[-1], size) * size), boxes.shape[-1] - 1)
    return boxes.take(index.reshape(-1, size), axis=-1).transpose(2, 0, 1, 3)


def _add_grid(
    grids: _Chunks, subject: Subject, rows: Boxes, columns: Boxes
) -> Callable[[], np.ndarray]:
    height, width = rows.shape[-1], columns.shape[-1]
    as_given, turned = (
        ceil_div(a, _SHORT_SIDE) * ceil_div(b, _LONG_SIDE)
        for a, b in ((height, width), (width, height))
    )
    if turned < as_given:
        answer = _add_grid(grids, subject, columns, rows)
        return lambda: answer().T
    short, long = _cut(rows, _SHORT_SIDE), _cut(columns, _LONG_SIDE)
    down, across = np.divmod(np.arange(as_given), len(long))
    own = grids.add(short[down], long[across], subject.facts[None].repeat(as_given, 0))
    shape = len(short), len(long), _SHORT_SIDE, _LONG_SIDE
    return lambda: (
        grids.results[own]
        .reshape(shape)
        .swapaxes(1, 2)
        .reshape(len(short) * _SHORT_SIDE, -1)[:height, :width]
    )


def _add_points(chunks: _Chunks, subject: Subject, points: Boxes) -> Callable[[], np.ndarray]:
    rows = _cut(points, _POINTS)[:, 0]
    own = chunks.add(rows, *(each[None].repeat(len(rows), 0) for each in subject))
    return lambda: chunks.results[own].ravel()[: points.shape[-1]]


@functools.cache
def _sharded(score: Callable[..., jax.Array], scorer: Scorer) -> Callable[..., jax.Array]:
    """`score` for each row of its arguments, with the rows spread over the devices."""
    devices = jax.local_devices()[:_ROWS_OF_POINTS]
    mesh = Mesh(np.array(devices[: 1 << (len(devices).bit_length() - 1)]), ("rows",))
    each, spread = (
        jax.vmap(functools.partial(score, p=scorer.precision, soc=scorer.soc)),
        PartitionSpec("rows"),
    )
    return jax.jit(
        jax.shard_map(each, mesh=mesh, in_specs=spread, out_specs=spread, check_vma=False)
    )


def _bound_grid(
    rows: jax.Array, columns: jax.Array, numbers: jax.Array, p: CubeMode, soc: Soc
) -> jax.Array:
    def one(row: jax.Array, column: jax.Array) -> jax.Array:
        """The bound of two boxes' intersection."""
        ends = [
            [jnp.maximum(a, b) for a, b in zip(*pair, strict=True)]
            for pair in zip(row, column, strict=True)
        ]
        return lower_bound(NarrowedBox(ends, Facts.unpacked(numbers), p, soc))

    return jax.vmap(jax.vmap(one, in_axes=(None, -1)), in_axes=(-1, None))(rows, columns)


def _price_points(
    points: jax.Array, numbers: jax.Array, fields: jax.Array, p: CubeMode, soc: Soc
) -> jax.Array:
    base, facts = Tiling(**dict(zip(FIELD_BITS, fields, strict=True))), Facts.unpacked(numbers)

    def one(values: jax.Array) -> jax.Array:
        t, bias_bytes = tiling_at(base, values), jnp.int32(facts.bias_bytes)
        used = geometry.occupancy(t, p, bias_bytes)
        fits = (getattr(used, name) <= size for name, size in geometry.capacities(soc).items())
        is_legal = all_of(*fits, *(rule.holds for rule in structure_rules(t, p)))
        return jnp.where(is_legal, price(t, p, facts.batch, bias_bytes, soc).cycles.total, jnp.inf)

    return jax.vmap(one, in_axes=-1)(points.astype(jnp.int32))
