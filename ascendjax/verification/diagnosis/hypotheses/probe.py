"""A probe is a few wrong outputs with every product behind them, on which to try faults."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import ml_dtypes
import numpy as np

from ascendjax.conv.contractions import ForwardContraction, forward_contraction
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.dtypes import is_float
from ascendjax.cube.contraction import Coordinates
from ascendjax.cube.mode import CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.gathering import values_at
from ascendjax.cube.reference.points import coordinates_on_the_cube
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.groups import GroupedWeight
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.tile_map import tile_around
from ascendjax.verification.rules import Bound
from ascendjax.verification.second_look import widest_swings

MARGIN_BITS = 10
"""A fit counts only if chance would give it once in 2**10 tries, among all that were tried."""

_MOST_BITS_EACH = 12
"""One output gives no more evidence than this, however closely it is matched."""

_INTEGER_HALF_STEP = 0.49
"""Integers must match exactly. Two of these add up to less than 1, and one can be divided by."""

Changes: TypeAlias = Callable[[int, np.ndarray], np.ndarray]
"""Takes a row of a probe and the numbers of some faults. Gives what each would add to that output,
or NaN where that cannot be known."""


class Probe:
    """Holds some outputs of a forward convolution, with the factors of all of their products.

    Unless it says otherwise, each array has a row for each output, and is in float64. Factors have
    the axes (output, kd, kh, kw, lane). A *block* of K is the C0 lanes of one (kd, c1, kh, kw).

    Args:
        reference: the convolution's inputs.
        mode: the one of the reference's modes in which the cube is taken to have run.
        result: all that the device wrote.
        points: the outputs' indices, as rows of (item, channel, d, h, w).
        tiling: the tiling that the device ran, if it is known.
    """

    def __init__(
        self,
        reference: Reference,
        mode: CubeMode,
        result: TensorView,
        points: np.ndarray,
        tiling: Tiling | None,
    ) -> None:
        self.reference = reference
        self.mode = mode
        self.result = result
        self.points = points
        self.tiling = tiling
        self.problem = cast(ForwardContraction, reference.contraction).problem

    def select(self, rows: np.ndarray | slice) -> "Probe":
        """Return a probe of just some of the outputs."""
        probe = Probe(self.reference, self.mode, self.result, self.points[rows], self.tiling)
        # Gathering is the slow part, so it is not done again.
        probe.raw_inputs = self.raw_inputs[rows]
        probe.raw_weights = self.raw_weights[rows]
        return probe

    def beyond_noise(self) -> "Probe":
        """Return a probe of the finite outputs that the bound rejects, with the clearest first."""
        dtype = self.reference.dtype
        limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
        clarity = np.abs(self.residual) / self.tolerance
        # An output at the type's limit may have been clamped, and then says little about its sum.
        is_in_range = np.abs(self.actual) < float(limits.max)
        rows = np.flatnonzero(is_in_range & np.isfinite(clarity) & (clarity > 1))
        return self.select(rows[np.argsort(-clarity[rows], kind="stable")])

    # Gathering the factors.

    @functools.cached_property
    def _contraction(self) -> ForwardContraction:
        """The layer in this probe's mode, whose C0 decides the lanes."""
        return forward_contraction(self.problem, self.mode, self.reference.shape)

    @functools.cached_property
    def _coordinates(self) -> Coordinates:
        return coordinates_on_the_cube(self._contraction, self.points)

    @functools.cached_property
    def lane_channels(self) -> np.ndarray:
        """The input channel in each lane, as (output, lane). The lanes cover a merged group."""
        channels = self._contraction.a.indices(self._coordinates)[1]
        return channels[:, 0, 0, 0]

    def gather_inputs(self, x: TensorView) -> np.ndarray:
        """Return the factors that the outputs would take from the input `x`, in its own type."""
        return values_at(x, self._contraction.a.indices(self._coordinates))

    def gather_weights(self, weight: TensorView) -> np.ndarray:
        """Return the factors that the outputs would take from `weight`, in its own type.

        They are zero in pad lanes, and in the lanes of other groups.
        """
        return values_at(weight, self._contraction.b.indices(self._coordinates))

    def gather_stored_weights(self, weight: TensorView) -> np.ndarray:
        """Do as `gather_weights` does, but read what FRACTAL_Z_3D holds where zeros belong."""
        storage = weight.storage
        c0 = self.mode.c0
        is_fractal = storage is not None and storage.data_format is DataFormat.FRACTAL_Z_3D
        if storage is None or not is_fractal or storage.lanes != c0:
            return self.gather_weights(weight)
        # Seen as a weight without groups whose channels fill their blocks, every lane is data.
        grouped = GroupedWeight(weight.shape, storage.groups, c0)
        outputs, _, *kernel = grouped.dense_shape
        shape = (outputs, self.lane_channels.shape[1], *kernel)
        dense = StoredTensor(DataFormat.FRACTAL_Z_3D, (), shape, weight.dtype, c0=c0)
        index = grouped.dense_index(tuple(self._contraction.b.indices(self._coordinates)))
        return values_at(TensorView(weight.stored, dense), index)

    def as_multiplied(self, factors: np.ndarray) -> np.ndarray:
        """Round factors as the cube does before it multiplies them, and return them in float64."""
        return self.mode.round_operand(factors).astype(float)

    @functools.cached_property
    def raw_inputs(self) -> np.ndarray:
        """The factors from the input, in its own type and before any rounding."""
        return self.gather_inputs(self.reference.a)

    @functools.cached_property
    def raw_weights(self) -> np.ndarray:
        """The factors from the weight, in its own type and before any rounding."""
        return self.gather_weights(self.reference.b)

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        return self.as_multiplied(self.raw_inputs)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return self.as_multiplied(self.raw_weights)

    # What the outputs are, and what they should be.

    @functools.cached_property
    def channel_biases(self) -> np.ndarray:
        """The bias of every output channel of the layer. Without one, these are zeros."""
        return np.asarray(self.reference.start).astype(float)

    @functools.cached_property
    def bias(self) -> np.ndarray:
        return self.channel_biases[self.points[:, 1]]

    @functools.cached_property
    def actual(self) -> np.ndarray:
        return self.result.take(self.points).astype(float)

    @functools.cached_property
    def sums(self) -> np.ndarray:
        """The true sums of the products, without the bias."""
        return sum_products(self.inputs, self.weights)

    @functools.cached_property
    def residual(self) -> np.ndarray:
        """What the fault added to each output."""
        return self.actual - self.sums - self.bias

    @functools.cached_property
    def addition_error(self) -> np.ndarray:
        """How far the order of addition may move each sum, according to the bound."""
        if self.mode.adds_exactly:
            return np.zeros(len(self.points))
        squares = sum_products(np.square(self.inputs), np.square(self.weights))
        swings = widest_swings(self.inputs * self.weights) + np.abs(self.bias)
        sizes = np.maximum(np.sqrt(squares), swings)
        share = Bound().share(self.reference.contraction.terms, rounds_products=True)
        # Whatever the fault added went through the accumulator too.
        return share * np.maximum(sizes, np.abs(self.residual))

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        """How far a recomputed output may be from the device's."""
        return self.half_step(self.actual) + self.addition_error

    def half_step(self, values: np.ndarray) -> np.ndarray:
        """Return the most by which rounding to the result's type may have moved each value."""
        if not is_float(self.reference.dtype):
            return np.full(np.shape(values), _INTEGER_HALF_STEP)
        limits = ml_dtypes.finfo(self.reference.dtype)
        sizes = np.maximum(np.abs(values), float(limits.smallest_normal))
        # A size is at least 2**(exponent - 1), and there a step is `eps` times that.
        _, exponents = np.frexp(sizes)
        return np.ldexp(float(limits.eps), exponents - 2)

    # The blocks of K.

    def along_k(self, factors: np.ndarray) -> np.ndarray:
        """Reorder factors to (output, K), with K in the cube's order of (kd, c1, kh, kw, c0)."""
        by_block = factors.reshape(*factors.shape[:4], -1, self.mode.c0)
        return np.moveaxis(by_block, 4, 2).reshape(len(factors), -1)

    @functools.cached_property
    def block_sums(self) -> np.ndarray:
        """The sum of each block's products, as (output, block)."""
        products = self.along_k(self.inputs * self.weights)
        return products.reshape(len(products), -1, self.mode.c0).sum(axis=2)

    @property
    def block_count(self) -> int:
        """The number of blocks in K."""
        return self.inputs[0].size // self.mode.c0

    def block_label(self, block: int) -> tuple[int, ...]:
        """Return the (kd, c1, kh, kw) of the block with this number."""
        _, kd, kh, kw, lanes = self.inputs.shape
        index = np.unravel_index(block, (kd, lanes // self.mode.c0, kh, kw))
        return tuple(map(int, index))

    # Trying faults.

    def best_fault(self, changes: Changes, count: int) -> int | None:
        """Return the number of the fault that best reproduces every output, or None if none does.

        There are `count` faults, and `changes` says what they do. It is asked only about those
        that fit all earlier outputs. Among fits that are about as close, the lowest number wins.
        """
        faults = np.arange(count)
        evidence_bits = np.zeros(count)
        half_steps = self.half_step(self.actual)
        for row, residual in enumerate(self.residual):
            if not faults.size:
                return None
            miss = np.abs(changes(row, faults) - residual)
            # Chance comes this close about once in residual / miss tries.
            bits = np.log2(abs(residual) / np.maximum(miss, half_steps[row]))
            # A miss of NaN counts neither for a fault nor against it.
            evidence_bits += np.nan_to_num(bits.clip(max=_MOST_BITS_EACH))
            is_refuted = miss > self.tolerance[row]
            faults = faults[~is_refuted]
            evidence_bits = evidence_bits[~is_refuted]

        is_convincing = evidence_bits >= math.log2(max(count, 1)) + MARGIN_BITS
        if not is_convincing.any():
            return None
        best = evidence_bits[is_convincing].round().argmax()
        return int(faults[is_convincing][best])

    def best_sums(self, candidates: Sequence[np.ndarray]) -> int | None:
        """Do as `best_fault` does, for faults that are each given by what `sums` would become."""
        changes = np.reshape(candidates, (len(candidates), len(self.points))) - self.sums
        return self.best_fault(lambda row, faults: changes[faults, row], len(candidates))

    def is_reproduced_by(self, sums: np.ndarray) -> bool:
        """Tell whether these sums, with the bias added, give the device's values."""
        return self.best_sums([sums]) is not None

    def cause(
        self, code: str, text: str, details: dict[str, object] | None = None, k: int | None = None
    ) -> Cause:
        """Return a `Cause` with these fields, whose point is the probe's first output."""
        point = tuple(self.points[0].tolist())
        return Cause(code, text, details=details or {}, point=point, k=k)

    def tile_name(self, point: Sequence[int]) -> str:
        """Name the tile that holds the output at `point`, as well as the tiling is known."""
        if self.tiling is None:
            return f"the tile around {tuple(point)}"
        return tile_around(point, self.tiling, self.mode).name


def sum_products(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiply factors of the shape (output, kd, kh, kw, lane), and return each output's sum."""
    return (inputs * weights).sum(axis=(1, 2, 3, 4))
