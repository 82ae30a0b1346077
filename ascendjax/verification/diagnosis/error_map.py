"""Which elements of a result are wrong, at one bit each, and a sample of them with their values."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, ceil_div
from ascendjax.core.boxes import Box, box_shape, overlap
from ascendjax.core.dtypes import is_float
from ascendjax.layout.formats import LAYOUTS
from ascendjax.layout.view import TensorView
from ascendjax.verification.measurement import Expectation

FIRST_KEPT = 5
"""The sample always holds this many of the first errors, which reports list."""

CANCELLATION_NOISE = 2.0**-14
"""Where its terms cancel, a correct sum may be off by this share of a typical value."""

_SAMPLE_SIZE = 2**16
"""A result of up to this many elements is its own sample."""


class Sample(NamedTuple):
    """Some elements of a result, in logical order. They may be right or wrong."""

    points: np.ndarray
    """The indices, with a row for each element."""
    actual: np.ndarray
    expected: Expectation
    wrong: np.ndarray
    """A flag for each element."""

    def select(self, chosen: np.ndarray) -> "Sample":
        """Return the elements that an array of indices or of flags picks."""
        return jax.tree.map(lambda column: column[chosen], self)

    def first_errors(self, count: int) -> "Sample":
        """Return the first `count` wrong elements, or all of them if there are fewer."""
        return self.select(np.flatnonzero(self.wrong)[:count])


class ErrorMap:
    """Collects the wrong elements of the result `actual`, a piece at a time."""

    def __init__(self, actual: TensorView) -> None:
        self.actual = actual
        self.shape = actual.shape
        self.size = actual.size
        self.count = 0
        """The number of wrong elements."""
        self._packed_flags: list[tuple[Box, np.ndarray]] = []
        self._samples: list[Sample] = []
        self._large_errors: ErrorMap | None = None

    def add(self, box: Box, wrong: AnyArray, expected: Expectation) -> None:
        """Record the piece `box`, with a flag for each wrong element and what it should be."""
        flags = np.asarray(wrong).reshape(box_shape(box))
        self._record(box, flags, expected)
        may_be_noise = expected.standard.is_tolerance and is_float(self.actual.dtype)
        if may_be_noise and flags.any():
            if self._large_errors is None:
                self._large_errors = ErrorMap(self.actual)
            is_large = _exceeds_noise(self.actual[box], np.asarray(expected.values), flags)
            self._large_errors._record(box, is_large, expected)

    def _record(self, box: Box, wrong: np.ndarray, expected: Expectation) -> None:
        """Keep a piece's flags and its share of the sample, if it holds an error."""
        flags = wrong.ravel()
        count = int(np.count_nonzero(flags))
        if count == 0:
            return
        self.count += count
        self._packed_flags.append((box, np.packbits(flags)))

        quota = ceil_div(_SAMPLE_SIZE * flags.size, self.size)
        chosen = _choose_sample(flags, count, quota)
        # NumPy cannot unravel into a shape of no axes, so a scalar gets one for a moment.
        index = np.unravel_index(chosen, box_shape(box) or (1,))
        points = np.transpose(index)[:, : len(box)] + _corner(box)
        sample = Sample(
            points=points,
            actual=self.actual.take(points),
            expected=jax.tree.map(lambda array: np.atleast_1d(array)[index], expected),
            wrong=flags[chosen],
        )
        self._samples.append(sample)

    @property
    def beyond_noise(self) -> "ErrorMap":
        """The errors that rounding alone could not make. If there are none, it has all errors."""
        if self._large_errors is None or self._large_errors.count == 0:
            return self
        return self._large_errors

    @functools.cached_property
    def sample(self) -> Sample:
        """A sample of the pieces that hold an error. There must be one."""
        joined = jax.tree.map(lambda *columns: np.concatenate(columns), *self._samples)
        if not self.shape:
            return joined
        # The last key of `lexsort` counts most, so the axes go in backwards.
        return joined.select(np.lexsort(joined.points.T[::-1]))

    @property
    def axis_names(self) -> list[str]:
        """A name for each axis: its letter in the result's format, or else its number."""
        storage = self.actual.storage
        letters = []
        if storage is not None:
            letters = [axis.lower() for axis in LAYOUTS[storage.data_format].axes]
        numbers = [f"axis {index}" for index in range(len(self.shape) - len(letters))]
        return numbers + letters

    def pieces(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Give each piece that holds an error, with its flags."""
        for box, packed in self._packed_flags:
            shape = box_shape(box)
            flags = np.unpackbits(packed, count=math.prod(shape))
            yield box, flags.view(bool).reshape(shape)

    def whole(self) -> np.ndarray:
        """Return a flag for every element of the result, which is set if it is wrong."""
        wrong = np.zeros(self.shape, bool)
        for box, flags in self.pieces():
            wrong[box] = flags
        return wrong

    def is_wrong(self, points: np.ndarray) -> np.ndarray:
        """Flag each row of indices that is an error's."""
        wrong = np.zeros(len(points), bool)
        for box, packed in self._packed_flags:
            in_box = points - _corner(box)
            is_inside = ((in_box >= 0) & (in_box < box_shape(box))).all(axis=1)
            # Reading single bits is quicker than unpacking the piece. A byte's first is its top.
            offsets = np.ravel_multi_index(tuple(in_box[is_inside].T), box_shape(box))
            byte, bit = np.divmod(offsets, 8)
            wrong[is_inside] = (packed[byte] >> (7 - bit)) & 1
        return wrong

    def counts_in(self, regions: list[Box]) -> list[int]:
        """Return the number of errors in each of some regions."""
        counts = [0] * len(regions)
        for box, flags in self.pieces():
            for index, region in enumerate(regions):
                counts[index] += int(np.count_nonzero(flags[overlap(box, region)]))
        return counts

    def bounding_box(self) -> Box:
        """Return the smallest box that holds all of the errors. There must be one."""
        starts = list(self.shape)
        stops = [0] * len(self.shape)
        for box, flags in self.pieces():
            for axis, part in enumerate(box):
                has_error = np.asarray(flags.reshape(len(flags), -1).any(axis=1))
                starts[axis] = min(starts[axis], part.start + int(has_error.argmax()))
                stops[axis] = max(stops[axis], part.stop - int(has_error[::-1].argmax()))
                # Folding this axis away leaves less to look through for the next.
                flags = np.asarray(flags.any(axis=0))
        return tuple(map(slice, starts, stops))

    def picture(self, height: int = 16, width: int = 64) -> list[str]:
        """Draw up to `height` lines of `width` characters, with # where the sample has an error.

        The lines stand for a volume's channels. For any other result, they stand for all axes but
        the last.
        """
        axes = list(range(len(self.shape)))
        down = [1] if len(axes) == 5 else axes[:-1]
        across = [axis for axis in axes if axis not in down]
        rows, row_count = self._cells_along(down, height)
        columns, column_count = self._cells_along(across, width)
        grid = np.full((row_count, column_count), ".")
        grid[rows, columns] = "#"
        return ["".join(row) for row in grid]

    def _cells_along(self, axes: list[int], most: int) -> tuple[np.ndarray, int]:
        """Squeeze some axes into cells. Return each sampled error's cell, and how many exist."""
        points = self.sample.points[self.sample.wrong]
        if not axes:
            return np.zeros(len(points), int), 1
        lengths = [self.shape[axis] for axis in axes]
        size = math.prod(lengths)
        cell_count = min(size, most)
        positions = np.ravel_multi_index(tuple(points.T[axes]), lengths)
        return np.asarray(positions * cell_count // size), cell_count


def _corner(box: Box) -> np.ndarray:
    """Return the indices of a box's first element."""
    return np.array([part.start for part in box], int)


def _exceeds_noise(actual: np.ndarray, golden: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Flag the errors that exceed two steps of the type plus what cancellation can lose."""
    with np.errstate(all="ignore"):
        # An odd stride does not keep landing in the same lane of a block.
        stride = max(golden.size // 4096, 1) | 1
        sizes = np.abs(golden.reshape(-1)[::stride].astype(float))
        typical = sizes[np.isfinite(sizes)].sum() / sizes.size

        got = actual[wrong].astype(float)
        wanted = golden[wrong].astype(float)
        two_steps = 2 * float(ml_dtypes.finfo(actual.dtype).eps) * np.abs(wanted)
        is_noise = np.abs(got - wanted) <= two_steps + CANCELLATION_NOISE * typical
        is_large = np.array(wrong)
        is_large[wrong] = ~is_noise | np.isinf(wanted)
    return is_large


def _choose_sample(flags: np.ndarray, error_count: int, quota: int) -> np.ndarray:
    """Pick indices into flat `flags`: the first errors, about `quota` more, and as many others."""
    if quota >= flags.size:
        return np.arange(flags.size)

    # A list of all errors could be huge, so the first ones are found one by one.
    first_errors = []
    start = 0
    for _ in range(min(FIRST_KEPT, error_count)):
        index = start + int(flags[start:].argmax())
        first_errors.append(index)
        start = index + 1

    rng = np.random.default_rng(0)
    chosen = [np.array(first_errors), rng.integers(flags.size, size=quota)]
    # Where errors are common, the random picks already hold enough of them.
    if error_count < flags.size // 8:
        errors = np.flatnonzero(flags)
        if error_count > quota:
            errors = rng.choice(errors, quota)
        chosen.append(errors)
    return np.unique(np.concatenate(chosen))
