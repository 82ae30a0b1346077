"""A few wrong outputs of a convolution, with every product behind them, to try faults on."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import ml_dtypes
import numpy as np

from ascendjax.conv.contractions import ForwardContraction, forward_contraction
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.contraction import Contraction, Coordinates
from ascendjax.cube.mode import CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.gathering import values_at
from ascendjax.cube.reference.points import coordinates_on_the_cube
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.groups import GroupedWeight
from ascendjax.layout.view import TensorView
from ascendjax.verification.rules import Bound

MARGIN_BITS = 10
"""A fit counts only if chance would give it once in 2**10 tries, among all that were tried."""
_MOST_BITS_EACH = 12


class Cause(NamedTuple):
    code: str
    text: str
    details: Mapping[str, object] = {}
    """Its parameters, as plain data."""
    point: tuple[int, ...] | None = None
    """An output that it spoilt."""
    k: int | None = None
    """Where along K it first struck."""


@dataclasses.dataclass(frozen=True)
class Probe:
    """Each array has a row for each of `points`, which are (item, channel, d, h, w)."""

    reference: Reference
    mode: CubeMode
    output: TensorView
    points: np.ndarray
    tiling: Tiling | None = None

    @property
    def problem(self) -> Conv3DProblem:
        return cast(ForwardContraction, self.reference.contraction).problem

    @property
    def tensors(self) -> list[TensorView]:
        """The input and the weight."""
        return [self.reference.a, self.reference.b]

    @functools.cached_property
    def _contraction(self) -> Contraction:
        """The layer in this probe's mode, whose C0 decides the lanes."""
        return forward_contraction(self.problem, self.mode, self.reference.shape)

    @functools.cached_property
    def _coordinates(self) -> Coordinates:
        return coordinates_on_the_cube(self._contraction, self.points)

    @functools.cached_property
    def lanes(self) -> np.ndarray:
        """The input channels of each output's merged group, in whole blocks."""
        channels = self._contraction.a.indices(self._coordinates)[1]
        return channels[:, 0, 0, 0]

    @functools.cached_property
    def raw_inputs(self) -> np.ndarray:
        """(point, kd, kh, kw, lane), before any rounding."""
        return self.inputs_of(self.tensors[0])

    @functools.cached_property
    def raw_weights(self) -> np.ndarray:
        return self.weights_of(self.tensors[1])

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        return self.multiplied(self.raw_inputs)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return self.multiplied(self.raw_weights)

    @functools.cached_property
    def biases(self) -> np.ndarray:
        """Of all channels."""
        return np.asarray(self.reference.start).astype(float)

    @property
    def bias(self) -> np.ndarray:
        return self.biases[self.points[:, 1]]

    @functools.cached_property
    def actual(self) -> np.ndarray:
        return self.output.take(self.points).astype(float)

    @functools.cached_property
    def products(self) -> np.ndarray:
        """Their true sums, without the bias."""
        return dot(self.inputs, self.weights)

    @functools.cached_property
    def residual(self) -> np.ndarray:
        """What the fault added."""
        return self.actual - self.products - self.bias

    @functools.cached_property
    def allowed(self) -> np.ndarray:
        """What the order of addition may add, as the bound has it."""
        sizes = dot(np.abs(self.inputs), np.abs(self.weights)) + np.abs(self.bias)
        share = Bound().share(self.reference.contraction.terms, rounds_products=True)
        return share * np.maximum(sizes, np.abs(self.residual))

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        return self.half_step(self.actual) + self.allowed

    def half_step(self, values: np.ndarray) -> np.ndarray:
        """The most that rounding to the result's type may have moved them."""
        limits = ml_dtypes.finfo(self.reference.dtype)
        exponents = np.frexp(np.maximum(np.abs(values), float(limits.smallest_normal)))[1]
        return np.ldexp(float(limits.eps), exponents - 2)

    def multiplied(self, values: np.ndarray) -> np.ndarray:
        return self.mode.round_operand(values).astype(float)

    def inputs_of(self, x: TensorView) -> np.ndarray:
        return values_at(x, self._contraction.a.indices(self._coordinates))

    def weights_of(self, weight: TensorView) -> np.ndarray:
        """Each output's own, under `raw_inputs`. They are zero in the lanes of other groups."""
        return values_at(weight, self._contraction.b.indices(self._coordinates))

    def stored_weights(self, weight: TensorView) -> np.ndarray:
        """The same, but with whatever a weight in FRACTAL_Z_3D holds in the other lanes."""
        storage, c0 = weight.storage, self.mode.c0
        if not storage or (storage.data_format, storage.lanes) != (DataFormat.FRACTAL_Z_3D, c0):
            return self.weights_of(weight)
        outputs = GroupedWeight(weight.shape, storage.groups, c0).merging.outputs
        group, row = np.divmod(self.points[:, 1], outputs)
        _, c1, kh, kw, n1, n0, _ = storage.shape
        own = weight.stored.reshape(-1, weight.shape[2], c1, kh, kw, n1 * n0, c0)[
            group, ..., row, :
        ]
        return np.moveaxis(own, 2, 4).reshape(len(own), -1, kh, kw, c1 * c0)

    def along_k(self, values: np.ndarray) -> np.ndarray:
        """(point, K), in the cube's order (kd, c1, kh, kw, c0)."""
        blocks = values.reshape(*values.shape[:4], -1, self.mode.c0)
        return np.moveaxis(blocks, 4, 2).reshape(len(values), -1)

    @functools.cached_property
    def step_sums(self) -> np.ndarray:
        """(point, step), where a step is the C0 products of one (kd, c1, kh, kw)."""
        products = self.along_k(self.inputs * self.weights)
        return products.reshape(len(products), -1, self.mode.c0).sum(axis=2)

    def step_label(self, step: int) -> tuple[int, ...]:
        kd, kh, kw = self.problem.weight_shape[2:]
        shape = kd, self.lanes.shape[1] // self.mode.c0, kh, kw
        return tuple(map(int, np.unravel_index(step, shape)))

    def beyond_noise(self) -> "Probe":
        """Just the finite outputs that the bound rejects, the clearest first."""
        largest = float(ml_dtypes.finfo(self.reference.dtype).max)
        clarity = np.where(np.abs(self.actual) < largest, np.abs(self.residual) / self.tolerance, 0)
        order = np.argsort(-np.nan_to_num(clarity, nan=0, posinf=0), kind="stable")
        kept = order[(clarity[order] > 1) & np.isfinite(clarity[order])]
        probe = dataclasses.replace(self, points=self.points[kept])
        vars(probe).update(raw_inputs=self.raw_inputs[kept], raw_weights=self.raw_weights[kept])
        return probe

    def fitting(self, changes: Callable[[int, np.ndarray], np.ndarray], count: int) -> np.ndarray:
        """Which of `count` faults reproduce every output, the closest first.

        `changes(row, faults)` gives what each would add to that output, or NaN if it cannot say.
        """
        alive, bits, floor = np.arange(count), np.zeros(count), self.half_step(self.actual)
        for row, residual in enumerate(self.residual):
            if not alive.size:
                break
            miss = np.abs(changes(row, alive) - residual)
            # Chance comes this close about once in residual / miss tries.
            gain = np.log2(abs(residual) / np.maximum(miss, floor[row])).clip(max=_MOST_BITS_EACH)
            fits = ~(miss > self.tolerance[row])
            alive, bits = alive[fits], (bits + np.nan_to_num(gain))[fits]
        order = np.argsort(-bits.round(), kind="stable")
        return alive[order][bits[order] >= math.log2(max(count, 1)) + MARGIN_BITS]

    def first_fitting(self, sums: Sequence[np.ndarray]) -> int | None:
        """The same, from all of each fault's sums without the bias."""
        changes = np.reshape(sums, (len(sums), len(self.points))) - self.products
        found = self.fitting(lambda row, alive: changes[alive, row], len(sums))
        return int(found[0]) if found.size else None

    def cause(self, code: str, text: str, k: int | None = None, /, **details: object) -> Cause:
        return Cause(code, text, details, tuple(self.points[0].tolist()), k)


def dot(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over all but the first axis."""
    return (inputs * weights).sum(axis=(1, 2, 3, 4))
