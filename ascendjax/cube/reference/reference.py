"""`Reference`: a contraction with its operands, from which all sums and goldens come."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, array_module, varying_zeros
from ascendjax.core.batches import any_in_batch
from ascendjax.core.bits import narrowed
from ascendjax.core.boxes import Box, map_in_threads
from ascendjax.core.float32 import SMALLEST_NORMAL
from ascendjax.cube.contraction import Contraction, Region
from ascendjax.cube.mode import CubeMode, ScalePath, saturated
from ascendjax.cube.reference.bulk import GatheredSums, ScatteredSums
from ascendjax.cube.reference.gathering import Widening
from ascendjax.cube.reference.on_devices import WIDEST_SPREAD, Devices, DeviceSums
from ascendjax.cube.reference.points import PointSums
from ascendjax.cube.reference.readings import (
    Extremes,
    Reading,
    find_extremes,
    finite_magnitudes,
    finite_squares,
    nonfinite_flags,
    widen_exactly,
    widen_finite,
    widen_flushed,
)
from ascendjax.cube.reference.sums import (
    Sums,
    error_of_float64_sums,
    flagged_columns,
    spread_over_merged_groups,
    usual_sizes,
)
from ascendjax.cube.reference.traced import compensated_sums, traced_sums
from ascendjax.cube.reference.traced_golden import traced_golden
from ascendjax.cube.scaling import scaled
from ascendjax.layout.view import TensorView

_INT32 = np.iinfo(np.int32)
_FEWEST_PRODUCTS_FOR_THREADS = 2**27

_Piece = TypeVar("_Piece")
_ForOutputs: TypeAlias = Callable[[AnyArray], AnyArray]
"""From one value for each column of the result, gives the values for the outputs at hand."""

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Reference:
    """The inputs of one contraction, and the ways to compute what a device should make of them.

    The methods whose names begin with `traced` work on JAX arrays, and so under `jit`. The others
    work on NumPy arrays, in bounded memory.
    """

    contraction: Contraction
    a: TensorView
    b: TensorView
    bias: AnyArray | None = None
    saturate: bool = dataclasses.field(default=False, metadata=_STATIC)
    """Whether the device turns infinities into the finite limits, and NaN into 0."""
    other_modes: tuple[CubeMode, ...] = ()
    """The other modes in which the device may have read its operands."""
    other_dtypes: tuple[np.dtype, ...] = dataclasses.field(default=(), metadata=_STATIC)
    """The other types to which it may have rounded the sums on their way out."""
    devices: Devices | None = dataclasses.field(default=None, metadata=_STATIC)
    """The accelerators on which `pieces` and `golden` multiply, in place of the host."""
    scale: AnyArray | None = None
    """In a mode that scales its sums, the float32 factor of each column."""

    @property
    def shape(self) -> Shape:
        """The result's logical shape."""
        return self.contraction.out.shape

    @property
    def dtype(self) -> np.dtype:
        """The golden's type."""
        return self.contraction.mode.output_dtype

    @property
    def modes(self) -> tuple[CubeMode, ...]:
        """Every mode in which the device may have run. The golden follows the first."""
        return (self.contraction.mode, *self.other_modes)

    @property
    def start(self) -> AnyArray:
        """The value from which each column's sums start: the bias, or else zero."""
        c = self.contraction
        dtype = c.mode.accumulator_dtype
        if self.bias is None or c.mode.scale_path is ScalePath.VECTOR:
            return array_module(self.a.stored).zeros(self.shape[c.column_dimension], dtype)
        bias = self.bias.astype(dtype)
        if c.mode.casts_bias:
            return c.mode.round_operand(bias).astype(dtype)
        return bias

    @property
    def backend(self) -> str:
        """What multiplies for `pieces` and `golden`: "cpu", "gpu" or "tpu"."""
        if self._usable_devices is None:
            return "cpu"
        return self._usable_devices.launcher.platform

    def golden(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Give the true sums, rounded once, a piece at a time."""
        engine = self._engine(self.a, self.b)
        widen = Reading(self.contraction.mode, widen_exactly)
        start = np.asarray(self.start)

        def piece(region: Region, box: Box) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                sums = engine.sums(region, widen)
                # This matters with no bias too: the accumulator's +0 turns a sum of -0 into +0.
                sums += self._for_box(box, start)
            if self.contraction.mode.adds_exactly:
                sums = sums.clip(_INT32.min, _INT32.max).astype(np.int32)
            return np.asarray(self._finished(sums, functools.partial(self._for_box, box)))

        return self._over_regions(engine, piece)

    def pieces(self) -> Iterator[tuple[Box, Sums]]:
        """Give every sum in float64, a piece at a time."""
        engine = self._engine(self.a, self.b)
        stray_operands = self._stray_nan_operands
        stray_engine = self._engine(*stray_operands) if stray_operands else None
        devices = self._usable_devices

        def piece(region: Region, box: Box) -> Sums:
            strays = stray_engine.sums(region, widen_exactly) if stray_engine else None
            sum_products = functools.partial(engine.sums, region)
            sums = self._host_sums(sum_products, strays, functools.partial(self._for_box, box))
            if devices is None:
                return sums
            return sums._replace(own_error=devices.launcher.own_error(self.contraction.terms))

        return self._over_regions(engine, piece)

    def at(self, points: np.ndarray) -> Sums:
        """Give the sums in float64 at each row of `points`, which holds an output's indices."""
        c = self.contraction
        strays = None
        if self._stray_nan_operands is not None:
            strays = PointSums(c, *self._stray_nan_operands, points).sums(widen_exactly)
        columns = points[:, c.column_dimension]
        sum_products = PointSums(c, self.a, self.b, points).sums
        return self._host_sums(sum_products, strays, lambda values: values[columns])

    def products_at(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """Give the finite products behind some points in float64, a few points at a time.

        Each array has a dimension for its points, and then one for each axis of K.
        """
        c = self.contraction
        return PointSums(c, self.a, self.b, points).products(Reading(c.mode, widen_finite))

    def traced_operands(self) -> tuple[jax.Array, jax.Array]:
        """Give `a` and `b` in logical order, as the cube multiplies them."""
        mode = self.contraction.mode
        a = mode.round_operand(jnp.asarray(self.a.whole()))
        b = mode.round_operand(jnp.asarray(self.b.whole()))
        return a, b

    def traced_golden(self) -> jax.Array:
        """Give the true sums, rounded once, in JAX."""
        a, b = self.traced_operands()
        c = self.contraction
        dtype = c.mode.accumulator_dtype if c.mode.adds_exactly else self.dtype
        sums = traced_golden(c, a, b, self.start, dtype)
        return jnp.asarray(self._finished(sums, c.along_columns))

    def _finished(self, sums: AnyArray, for_outputs: _ForOutputs) -> AnyArray:
        """Do to the sums all that happens on their way out: any scale, rounding and saturation."""
        if self.scale is None:
            golden = narrowed(sums, self.dtype)
        else:
            xp = array_module(sums)
            late_bias = None
            if self.bias is not None and self.contraction.mode.scale_path is ScalePath.VECTOR:
                late_bias = for_outputs(xp.asarray(self.bias))
            golden = _scaled(sums, for_outputs(xp.asarray(self.scale)), late_bias, self.dtype)
        return saturated(golden) if self.saturate else golden

    def traced_sums(self) -> Sums:
        """Give every sum in float32, in JAX."""
        assert not self.other_modes, "only tables have other modes, and they run on the host"
        c = self.contraction
        a, b = self.traced_operands()
        sums = self._with_biases(traced_sums(c, a, b, self.start), c.along_columns)
        strays = _traced_stray_nans(c, a) if c.merged_groups > 1 else None
        columns = None
        if c.skips_padding:
            columns = c.along_columns(flagged_columns(c, ~jnp.isfinite(b)))
        return _with_nans_allowed(sums, strays, columns)

    def _for_box(self, box: Box, values: AnyArray) -> AnyArray:
        """Select, from one value for each column, those that broadcast against a box."""
        c = self.contraction
        return c.along_columns(values[box[c.column_dimension]])

    def _engine(self, a: TensorView, b: TensorView) -> GatheredSums | ScatteredSums:
        """Choose what multiplies. The choice, and so the regions, hold for any `a` and `b`."""
        if self._usable_devices is not None:
            return DeviceSums(self.contraction, a, b, self._usable_devices)
        if self.contraction.skips_padding:
            return ScatteredSums(self.contraction, a, b)
        return GatheredSums(self.contraction, a, b)

    def _over_regions(
        self, engine: GatheredSums | ScatteredSums, piece: Callable[[Region, Box], _Piece]
    ) -> Iterator[tuple[Box, _Piece]]:
        """Call `piece` on each of the engine's regions, in threads if there is enough work."""

        def with_box(region: Region) -> tuple[Box, _Piece]:
            box = self.contraction.out.box(region)
            return box, piece(region, box)

        products = self.contraction.terms * math.prod(self.shape)
        wants_threads = products > _FEWEST_PRODUCTS_FOR_THREADS and self._usable_devices is None
        return map_in_threads(with_box, engine.regions(), wants_threads)

    def _host_sums(
        self,
        sum_products: Callable[[Widening], np.ndarray],
        strays: np.ndarray | None,
        for_outputs: _ForOutputs,
    ) -> Sums:
        """Put together all that is known about some outputs. `strays` counts their stray NaNs."""
        c = self.contraction
        start = np.asarray(for_outputs(self.start))
        with np.errstate(invalid="ignore"):
            readings = tuple(sum_products(each) + each.widen(start) for each in self._readings)
            squares = sum_products(Reading(c.mode, finite_squares)) + finite_squares(start)
            sizes = usual_sizes(readings[0], np.sqrt(squares))
        sums = Sums(readings, sizes, error_of_float64_sums(c.terms))
        if self._may_overflow:
            of_products = sum_products(Reading(c.mode, finite_magnitudes))
            sums = sums._replace(magnitudes=of_products + finite_magnitudes(start))
        columns = None
        if self._stray_nan_columns is not None:
            columns = for_outputs(self._stray_nan_columns)
        return _with_nans_allowed(self._with_biases(sums, for_outputs), strays, columns)

    def _with_biases(self, sums: Sums, for_outputs: _ForOutputs) -> Sums:
        """Allow for the other ways in which a device may add the bias."""
        if self.bias is None:
            return sums
        xp = array_module(self.bias)
        start = for_outputs(self.start)
        if self.contraction.mode.adds_bias_after_rounding:
            sums = sums._replace(late_bias=xp.where(xp.isfinite(start), start, 0))
        other_bias = self._other_bias(self.bias.astype(np.float32))
        if other_bias is None:
            return sums
        with np.errstate(invalid="ignore"):
            change = for_outputs(other_bias) - start
        change = xp.where(xp.isfinite(change), change, 0)
        if sums.scale is not None:
            change = change / sums.scale / sums.scale
        changed = tuple(reading + change for reading in sums.readings)
        return sums._replace(readings=sums.readings + changed)

    def _other_bias(self, bias: AnyArray) -> AnyArray | None:
        """Give the bias as other paths read it. Some shorten it with the operands, and some not."""
        if self.contraction.mode.casts_bias:
            return bias
        for mode in self.modes:
            if mode.is_hf32:
                return mode.round_operand(bias)
        return None

    @functools.cached_property
    def _operand_extremes(self) -> tuple[Extremes, Extremes]:
        """The range of `a`, and that of `b`."""
        return find_extremes(self.a), find_extremes(self.b)

    @functools.cached_property
    def _readings(self) -> list[Reading]:
        """The ways to read the operands that give different sums on this data."""
        readings = [Reading(mode, widen_exactly) for mode in self.modes]
        if not self.contraction.mode.spans_float32:
            return readings
        has_subnormals = any(each.smallest < SMALLEST_NORMAL for each in self._operand_extremes)
        if has_subnormals:
            readings += [Reading(mode, widen_flushed) for mode in self.modes]
        return readings

    @functools.cached_property
    def _may_overflow(self) -> bool:
        """Whether a partial sum could leave float32's range."""
        if not self.contraction.mode.spans_float32:
            return False
        of_a, of_b = self._operand_extremes
        of_start = find_extremes(TensorView(np.asarray(self.start)))
        largest_sum = self.contraction.terms * of_a.largest * of_b.largest + of_start.largest
        return largest_sum > 2.0**126

    @functools.cached_property
    def _usable_devices(self) -> Devices | None:
        """The devices, unless they would give another result than the host on this data."""
        if self.devices is None:
            return None
        of_a, of_b = self._operand_extremes
        # They multiply the padding too, which would turn an infinity in `b` into NaN.
        if self.contraction.skips_padding and of_b.has_nonfinite:
            return None
        if self.devices.launcher.dtype == np.float64:
            return self.devices
        if self.contraction.mode.adds_exactly:
            return None
        # The others add in float32, which would flush the smallest products to zero.
        is_too_wide = max(of_a.spread, of_b.spread) > WIDEST_SPREAD
        return None if is_too_wide else self.devices

    @functools.cached_property
    def _stray_nan_operands(self) -> tuple[TensorView, TensorView] | None:
        """The operands whose sums count the NaNs that stray between merged groups, if any can."""
        c = self.contraction
        if c.merged_groups == 1:
            return None
        flags = nonfinite_flags(self.a, c.mode)
        if flags is None:
            return None
        spread = np.asarray(spread_over_merged_groups(c, flags))
        return TensorView(spread), TensorView(np.broadcast_to(True, c.b.shape))

    @functools.cached_property
    def _stray_nan_columns(self) -> AnyArray | None:
        """The columns in which the padding may have met a NaN or an infinity, if any has."""
        c = self.contraction
        if not c.skips_padding:
            return None
        flags = nonfinite_flags(self.b, c.mode)
        return None if flags is None else flagged_columns(c, flags)


def _scaled(
    sums: AnyArray, factors: AnyArray, late_bias: AnyArray | None, dtype: np.dtype
) -> AnyArray:
    """Scale int32 sums. On the host, each step is exact in float64 and then rounded to float32."""
    if isinstance(sums, jax.Array):
        return scaled(sums, factors, late_bias, dtype)
    float32 = np.dtype(np.float32)
    with np.errstate(all="ignore"):
        values = narrowed(sums.astype(float32).astype(float) * factors, float32)
        if late_bias is not None:
            # float64 is so wide that rounding a sum of two float32 twice changes nothing.
            values = narrowed(values.astype(float) + late_bias.astype(float), float32)
    return narrowed(values, dtype)


def _with_nans_allowed(sums: Sums, strays: AnyArray | None, columns: AnyArray | None) -> Sums:
    """Allow NaN where the count of stray NaNs is above zero, and in the flagged columns."""
    if strays is None and columns is None:
        return sums
    allowed = array_module(sums.sizes).zeros(sums.sizes.shape, bool)
    if strays is not None:
        allowed |= strays > 0
    if columns is not None:
        allowed |= columns
    return sums._replace(nan_allowed=allowed)


def _traced_stray_nans(c: Contraction, a: jax.Array) -> jax.Array:
    """Count, for each output, the NaNs that stray into it from the other groups of its merge."""
    flags = ~jnp.isfinite(a)

    def count() -> jax.Array:
        spread = jnp.float32(spread_over_merged_groups(c, flags))
        return compensated_sums(c, spread, jnp.ones(c.b.shape, np.float32)).sums

    zeros = varying_zeros((a,), c.out.shape, np.float32)
    return lax.cond(any_in_batch(flags.any()), count, lambda: zeros)
