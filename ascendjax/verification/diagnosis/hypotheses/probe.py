"""A probe is a few outputs with every product behind them, on which to try faults."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.cube.contraction import Coordinates
from ascendjax.cube.mode import CubeMode, ScalePath
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.gathering import values_at
from ascendjax.cube.reference.points import coordinates_on_the_cube
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.hypotheses.k_orders import KOrder, KOrders
from ascendjax.verification.diagnosis.tile_counts import TileCounts
from ascendjax.verification.rules import Bound
from ascendjax.verification.second_look import widest_swings

_INTEGER_HALF_STEP = 0.49
"""Integers must match exactly. Two of these add up to less than 1, and one can be divided by."""

Operand: TypeAlias = Literal["a", "b"]
OPERANDS: tuple[Operand, ...] = ("a", "b")

Change: TypeAlias = Callable[["Probe"], np.ndarray]
"""Gives what a fault would add to each output of any probe, or NaN where that cannot be known."""


@dataclasses.dataclass(frozen=True)
class Scene:
    """What all probes of one result share."""

    reference: Reference
    mode: CubeMode
    """The one of the reference's modes in which the cube is taken to have run."""
    result: TensorView
    tiles: TileCounts | None
    step_length: int
    """The length of one of the cube's steps along K. Without a tiling, it is that of a block."""
    orders: KOrders

    def tile_name(self, point: Sequence[int]) -> str:
        """Name the tile that holds the output at `point`, as well as the tiles are known."""
        if self.tiles is None:
            return f"the tile around {tuple(point)}"
        return self.tiles.tile_name(self.tiles.tile_of(point))


class Probe:
    """Holds some outputs of a contraction, with the factors of all of their products.

    Unless it says otherwise, each array has a row for each output, and is in float64. Factors have
    a further dimension for each axis of K, with any lanes last. Every value is in the units of the
    sums, so that of a scaled result has been divided by its scale.

    Args:
        scene: the result and its inputs.
        points: the outputs' indices, with a row for each.
        assumed: the faults that have been taken out, and so are no part of `residual`.
    """

    def __init__(self, scene: Scene, points: np.ndarray, assumed: tuple[Change, ...] = ()) -> None:
        self.scene = scene
        self.points = points
        self.assumed = assumed
        self.reference = scene.reference
        self.contraction = scene.reference.contraction
        self.mode = scene.mode
        self.orders = scene.orders
        self._source: tuple[Probe, np.ndarray | slice] | None = None
        self._outputs: dict[int, Probe] = {}
        self._running_totals: dict[KOrder, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: np.ndarray | slice) -> "Probe":
        """Return a probe of just some of the outputs. It shares their factors."""
        probe = Probe(self.scene, self.points[rows], self.assumed)
        probe._source = (self, rows)
        return probe

    def without(self, fault: Change) -> "Probe":
        """Return a probe of the same outputs, with a fault taken out."""
        probe = self.select(slice(None))
        probe.assumed = (*self.assumed, fault)
        return probe

    def output(self, row: int) -> "Probe":
        """Return a probe of a single output, which keeps what it has computed."""
        if row not in self._outputs:
            self._outputs[row] = self.select(slice(row, row + 1))
        return self._outputs[row]

    @property
    def first(self) -> "Probe":
        """The first output alone, on which nearly every wrong guess already fails."""
        return self.output(0)

    def beyond_noise(self) -> "Probe":
        """Return a probe of the finite outputs that the bound rejects, with the clearest first."""
        clarity = np.abs(self.residual) / self.tolerance
        rows = np.flatnonzero(np.isfinite(clarity) & (clarity > 1))
        return self.select(rows[np.argsort(-clarity[rows], kind="stable")])

    # Gathering the factors.

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        """The place of every product along each named axis."""
        return coordinates_on_the_cube(self.contraction, self.points)

    def gather(
        self, operand: Operand, tensor: TensorView | None = None, **moved: np.ndarray
    ) -> np.ndarray:
        """Return the factors that the outputs take from an operand, in its own type.

        They are read from `tensor`, if that is given, and with any coordinates that were `moved`.
        Those that lie outside their axis give zeros, as do the lanes of other groups in `b`.
        """
        c = self.contraction
        coordinates = {**self.coordinates, **moved}
        tensor = getattr(self.reference, operand) if tensor is None else tensor
        factors = values_at(tensor, getattr(c, operand).indices(coordinates))
        limited = set(moved)
        if operand == "b" and self.orders.lanes is not None:
            limited.add(self.orders.lanes)
        for name in limited:
            is_inside = (coordinates[name] >= 0) & (coordinates[name] < c.size((name,)))
            if not is_inside.all():
                factors = np.where(is_inside, factors, np.zeros((), factors.dtype))
        return np.broadcast_to(factors, (len(self), *self.orders.shape))

    @functools.cached_property
    def raw(self) -> dict[Operand, np.ndarray]:
        """The factors from each operand, in its own type and before any rounding."""
        if self._source is None:
            return {operand: self.gather(operand) for operand in OPERANDS}
        source, rows = self._source
        return {operand: factors[rows] for operand, factors in source.raw.items()}

    def as_multiplied(self, factors: np.ndarray) -> np.ndarray:
        """Round factors as the cube does before it multiplies them. float32 holds them all."""
        return self.mode.round_operand(factors).astype(np.float32)

    @functools.cached_property
    def a(self) -> np.ndarray:
        return self.as_multiplied(self.raw["a"])

    @functools.cached_property
    def b(self) -> np.ndarray:
        return self.as_multiplied(self.raw["b"])

    @functools.cached_property
    def products(self) -> np.ndarray:
        return np.multiply(self.a, self.b, dtype=float)

    def running_totals(self, order: KOrder) -> np.ndarray:
        """Return the sum of the products before each place in an order, and then that of all."""
        if order not in self._running_totals:
            totals = np.zeros((len(self), order.length + 1))
            np.cumsum(self.orders.along(order, self.products), axis=1, out=totals[:, 1:])
            self._running_totals[order] = totals
        return self._running_totals[order]

    def change_from(self, operand: Operand, factors: np.ndarray) -> np.ndarray:
        """Return what each output would gain if one operand gave these factors."""
        other = self.b if operand == "a" else self.a
        return sum_products(self.as_multiplied(factors), other) - self.sums

    # What the outputs are, and what they should be.

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """The column of each output, which decides its bias and its scale."""
        return self.points[:, self.contraction.column_dimension]

    @functools.cached_property
    def column_scales(self) -> np.ndarray:
        """The scale of every column of the result. Without one, these are ones."""
        if self.reference.scale is None:
            return np.ones(len(self.column_biases))
        return np.asarray(self.reference.scale).astype(float)

    @functools.cached_property
    def column_biases(self) -> np.ndarray:
        """The bias of every column of the result, as it was given. Without one, these are zeros."""
        is_late = self.has_late_bias and self.reference.bias is not None
        return np.asarray(self.reference.bias if is_late else self.reference.start).astype(float)

    @property
    def has_late_bias(self) -> bool:
        """Whether any bias is added after the scale."""
        return self.mode.scale_path is ScalePath.VECTOR

    @functools.cached_property
    def scale(self) -> np.ndarray:
        return self.column_scales[self.columns]

    def bias_of(self, columns: np.ndarray) -> np.ndarray:
        """Return what the bias of these columns, one for each output, would add to its sum."""
        bias = self.column_biases.take(columns, mode="clip")
        return bias / self.scale if self.has_late_bias else bias

    @functools.cached_property
    def bias(self) -> np.ndarray:
        return self.bias_of(self.columns)

    @functools.cached_property
    def written(self) -> np.ndarray:
        """What the device wrote, in the result's own units. At the type's limits it is NaN.

        Such an output may have been clamped, and then says little about its sum.
        """
        dtype = self.reference.dtype
        limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
        values = self.scene.result.take(self.points).astype(float)
        return np.where(np.abs(values) < float(limits.max), values, np.nan)

    @functools.cached_property
    def actual(self) -> np.ndarray:
        return self.written / self.scale

    @functools.cached_property
    def sums(self) -> np.ndarray:
        """The true sums of the products, without the bias."""
        if self._source is not None:
            return self._source[0].sums[self._source[1]]
        return self.products.reshape(len(self), -1).sum(axis=1)

    @functools.cached_property
    def expected(self) -> np.ndarray:
        """What each output should be, given the faults that are assumed."""
        if not self.assumed:
            return self.sums + self.bias
        right = self.select(slice(None))
        right.assumed = ()
        return right.expected + sum(change(right) for change in self.assumed)

    @functools.cached_property
    def residual(self) -> np.ndarray:
        """What the fault added to each output."""
        return self.actual - self.expected

    @functools.cached_property
    def sum_sizes(self) -> np.ndarray:
        """How large each sum gets on its way, as the bound counts it."""
        if self._source is not None:
            return self._source[0].sum_sizes[self._source[1]]
        norms = np.linalg.norm(self.products.reshape(len(self), -1), axis=1)
        return np.maximum(norms, widest_swings(self.products) + np.abs(self.bias))

    @functools.cached_property
    def addition_error(self) -> np.ndarray:
        """How far the order of addition may move each sum, or for integers, scaling in float32."""
        if self.mode.scale_path is not None:
            return 2 * float(np.finfo(np.float32).eps) * (np.abs(self.actual) + np.abs(self.bias))
        if self.mode.adds_exactly:
            return np.zeros(len(self))
        share = Bound().share(self.contraction.terms, rounds_products=True)
        # Whatever the fault added went through the accumulator too.
        return share * np.maximum(self.sum_sizes, np.abs(self.residual))

    @functools.cached_property
    def rounding_error(self) -> np.ndarray:
        """The most by which rounding to the result's type may have moved each output."""
        error = self.half_step(self.written) / np.abs(self.scale)
        if self.contraction.mode.adds_bias_after_rounding and self.reference.bias is not None:
            error = error + self.half_step(self.actual - self.bias)
        return error

    @functools.cached_property
    def tolerance(self) -> np.ndarray:
        """How far a recomputed output may be from the device's."""
        return self.rounding_error + self.addition_error

    def half_step(self, values: np.ndarray) -> np.ndarray:
        """Return half of a step of the result's type at each value."""
        if not is_float(self.reference.dtype):
            return np.full(np.shape(values), _INTEGER_HALF_STEP)
        limits = ml_dtypes.finfo(self.reference.dtype)
        sizes = np.maximum(np.abs(values), float(limits.smallest_normal))
        # A size is at least 2**(exponent - 1), and there a step is `eps` times that.
        _, exponents = np.frexp(sizes)
        return np.ldexp(float(limits.eps), exponents - 2)


def sum_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply factors that have a row for each output, and return each output's sum in float64."""
    products = np.multiply(a, b, dtype=float)
    return products.reshape(len(products), -1).sum(axis=1)
