"""Which elements of a result are wrong, at one bit each, and a sample of them with their values."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.boxes import Box, box_shape, overlap
from ascendjax.core.dtypes import is_float
from ascendjax.layout.view import TensorView
from ascendjax.verification.golden import Golden
from ascendjax.verification.measurement import Expectation
from ascendjax.verification.rules import BITWISE

FIRST_KEPT = 5
_NOISE = 2.0**-14
_SAMPLED = 2**16
"""A result of up to this many elements is its own sample."""


class Sample(NamedTuple):
    """Elements in logical order: the first wrong ones, others that are wrong, and any."""

    points: np.ndarray
    actual: np.ndarray
    expected: Expectation
    wrong: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Sample":
        return jax.tree.map(lambda column: column[chosen], self)


class ErrorMap:
    def __init__(self, actual: TensorView) -> None:
        self.actual, self.shape, self.size, self.count = actual, actual.shape, actual.size, 0
        self._packed: list[tuple[Box, np.ndarray]] = []
        self._samples: list[Sample] = []
        self._gross: ErrorMap | None = None

    @property
    def beyond_noise(self) -> "ErrorMap":
        """Without the errors that rounding alone could make, unless there are no others."""
        return self._gross if self._gross and self._gross.count else self

    def add(self, box: Box, wrong: AnyArray, expected: Expectation) -> None:
        self._add(box, wrong, expected)
        is_tolerance = isinstance(expected, Golden) and expected.standard.name not in BITWISE
        if is_tolerance and is_float(self.actual.dtype) and wrong.any():
            self._gross = self._gross or ErrorMap(self.actual)
            self._gross._add(
                box,
                _gross(
                    self.actual[box], np.asarray(expected.values), np.reshape(wrong, box_shape(box))
                ),
                expected,
            )

    def _add(self, box: Box, wrong: AnyArray, expected: Expectation) -> None:
        flags = np.asarray(wrong).ravel()
        if not (count := int(np.count_nonzero(flags))):
            return
        self.count += count
        self._packed.append((box, np.packbits(flags)))
        chosen = _choose(flags, count, -(-_SAMPLED * flags.size // self.size))
        inside = np.unravel_index(chosen, box_shape(box) or (1,))
        points = np.transpose(inside)[:, : len(box)] + np.array([part.start for part in box], int)
        values = jax.tree.map(lambda array: np.atleast_1d(array)[inside], expected)
        self._samples.append(Sample(points, self.actual.take(points), values, flags[chosen]))

    @functools.cached_property
    def sample(self) -> Sample:
        """There must be an error."""
        joined = jax.tree.map(lambda *columns: np.concatenate(columns), *self._samples)
        return joined.where(np.lexsort(joined.points.T[::-1]) if self.shape else slice(None))

    def pieces(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Those that hold an error."""
        for box, packed in self._packed:
            flags = np.unpackbits(packed, count=int(np.prod(box_shape(box))))
            yield box, flags.view(bool).reshape(box_shape(box))

    def points_in(self, region: Box) -> np.ndarray:
        """A row for each error there."""
        found = [np.empty((0, len(region)), int)]
        for box, packed in self._packed:
            common = [
                np.arange(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(box, region, strict=True)
            ]
            points = np.stack(np.meshgrid(*common, indexing="ij"), -1).reshape(-1, len(box))
            flat = np.ravel_multi_index(
                tuple((points - [part.start for part in box]).T), box_shape(box)
            )
            found.append(points[packed[flat // 8] >> 7 - flat % 8 & 1 == 1])
        return np.concatenate(found)

    def picture(self, height: int = 16, width: int = 64) -> list[str]:
        """A coarse map, with # where the sample has an error. A volume's rows are its channels."""
        points, shape = self.sample.points[self.sample.wrong].T, self.shape or (1,)
        down = [1] if len(shape) == 5 else list(range(len(shape) - 1))
        across = [axis for axis in range(len(self.shape)) if axis not in down]
        cells, sizes = [], []
        for axes, most in ((down, height), (across, width)):
            extent = [shape[axis] for axis in axes]
            flat = np.ravel_multi_index(tuple(points[axes]), extent) if axes else 0
            sizes.append(min(math.prod(extent), most))
            cells.append(flat * sizes[-1] // math.prod(extent))
        grid = np.full(sizes, ".")
        grid[*cells] = "#"
        return ["".join(row) for row in grid]

    def whole(self) -> np.ndarray:
        wrong = np.zeros(self.shape, bool)
        for box, flags in self.pieces():
            wrong[box] = flags
        return wrong

    def counts_in(self, regions: list[Box]) -> list[int]:
        counts = np.zeros(len(regions), int)
        for box, flags in self.pieces():
            counts += np.array([np.count_nonzero(flags[overlap(box, r)]) for r in regions], int)
        return counts.tolist()

    def extents(self) -> list[tuple[int, int]]:
        """Along each axis, the first and the last index of an error."""
        extents = [(size, 0) for size in self.shape]
        for box, flags in self.pieces():
            for axis, (first, last) in enumerate(extents):
                # Each axis is folded away once it has been looked at.
                hit = np.asarray(flags.reshape(len(flags), -1).any(axis=1))
                flags, start = np.asarray(flags.any(axis=0)), box[axis].start
                first = min(first, start + int(hit.argmax()))
                extents[axis] = first, max(last, box[axis].stop - 1 - int(hit[::-1].argmax()))
        return extents


def _gross(actual: np.ndarray, golden: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Noise is two steps of the type, and what a sum of typical terms loses where they cancel."""
    with np.errstate(all="ignore"):
        some = np.abs(golden.reshape(-1)[:: max(golden.size // 4096, 1) | 1].astype(float))
        typical = some[np.isfinite(some)].sum() / some.size
        ours, theirs = actual[wrong].astype(float), golden[wrong].astype(float)
        noise = 2 * float(ml_dtypes.finfo(actual.dtype).eps) * np.abs(theirs) + _NOISE * typical
        gross = np.array(wrong)
        gross[wrong] = ~(np.abs(ours - theirs) <= noise) | np.isinf(theirs)
    return gross


def _choose(flags: np.ndarray, count: int, quota: int) -> np.ndarray:
    """About `quota` wrong places and as many others, and the first few that are wrong."""
    if quota >= flags.size:
        return np.arange(flags.size)
    rng, first = np.random.default_rng(0), [-1]
    for _ in range(min(FIRST_KEPT, count)):
        first.append(first[-1] + 1 + int(flags[first[-1] + 1 :].argmax()))
    chosen = [np.array(first[1:]), rng.integers(flags.size, size=quota)]
    if count < flags.size // 8:
        wrong = np.flatnonzero(flags)
        chosen.append(wrong if count <= quota else rng.choice(wrong, quota))
    return np.unique(np.concatenate(chosen))
