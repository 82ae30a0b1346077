"""`Reference`: a convolution's sums, from the engine that suits where its tensors are."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv.precision import saturated
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.host import ForwardSums, Widening
from ascendjax.conv.reference.points import sums_at
from ascendjax.conv.reference.sums import Sums
from ascendjax.conv.reference.traced import traced_sums
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.bits import float32_pattern, narrowed
from ascendjax.core.boxes import Box
from ascendjax.layout.view import TensorView

_SMALLEST_NORMAL = 2.0**-126
_SCANNED_AT_ONCE = 2**22


class Reference(NamedTuple):
    """A convolution's tensors, with NCDHW as their logical order.

    Only `traced` takes JAX arrays. The rest works on the host, where a tensor may be a view.
    """

    x: AnyArray | TensorView
    weight: AnyArray | TensorView
    bias: AnyArray | None
    problem: Conv3DProblem

    @property
    def terms(self) -> int:
        """In one output's sum: its products, and the bias."""
        return math.prod(self.problem.weight_shape[1:]) + 1

    @property
    def start(self) -> AnyArray:
        """The bias as float32, or zeros."""
        if self.bias is None:
            return array_module(self.x).zeros(self.problem.weight_shape[0], np.float32)
        return self.bias.astype(np.float32)

    def traced(self) -> Sums:
        """Every output, in JAX."""
        assert not isinstance(self.x, TensorView)
        assert not isinstance(self.weight, TensorView)
        return traced_sums(self.x, self.weight, self.start, self.problem)

    def pieces(self) -> Iterator[tuple[Box, Sums]]:
        """Every output, in float64."""
        engine, (widenings, may_overflow) = self._engine(), self._hazards()
        for box in engine.boxes():
            readings = tuple(self._sums(engine, box, widen) for widen in widenings)
            sizes = self._sums(engine, box, _finite_sizes)
            yield box, Sums(readings, sizes, self.terms * 2.0**-53, may_overflow)

    def golden(self, saturate: bool = False) -> Iterator[tuple[Box, np.ndarray]]:
        """The true sums, rounded."""
        engine = self._engine()
        for box in engine.boxes():
            out = narrowed(self._sums(engine, box, _exactly), self.problem.dtype)
            yield box, saturated(out) if saturate else out

    def at(self, points: np.ndarray) -> Sums:
        """The outputs at each row (item, channel, d, h, w) of `points`, in float64."""
        x, weight, start = map(np.asarray, (self.x, self.weight, self.start))
        widenings, may_overflow = self._hazards()
        *readings, sizes = (
            sums_at(points, x, weight, start, self.problem, widen)
            for widen in (*widenings, _finite_sizes)
        )
        return Sums(tuple(readings), sizes, self.terms * 2.0**-53, may_overflow)

    def _hazards(self) -> tuple[list[Widening], bool]:
        """The ways to read the operands that differ on this data, and whether it may overflow."""
        if not self.problem.precision.spans_float32:
            return [_exactly], False
        x, weight, start = map(_extremes, (*self._views(), TensorView(np.asarray(self.start))))
        largest = self.terms * x.largest * weight.largest + start.largest
        flushes = x.has_subnormals or weight.has_subnormals
        return [_exactly, _flushed] if flushes else [_exactly], largest > 2.0**126

    def _views(self) -> list[TensorView]:
        tensors = self.x, self.weight
        return [t if isinstance(t, TensorView) else TensorView(np.asarray(t)) for t in tensors]

    def _engine(self) -> ForwardSums:
        x, weight = self._views()
        return ForwardSums(x, weight, self.problem)

    def _sums(self, engine: ForwardSums, box: Box, widen: Widening) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            sums = engine.sums(box, widen)
            # Even with no bias, since the accumulator's +0 turns a sum of -0 into +0.
            sums += widen(np.asarray(self.start)[box[1], None, None, None])
        return sums


def _exactly(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64, order="C")


def _flushed(values: np.ndarray) -> np.ndarray:
    values = _exactly(values)
    return np.where(np.abs(values) < _SMALLEST_NORMAL, 0, values)


def _finite_sizes(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(_exactly(values))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


class _Extremes(NamedTuple):
    has_subnormals: bool
    largest: float
    """Of the finite absolute values."""


def _extremes(tensor: TensorView) -> _Extremes:
    has_subnormals, largest = False, 0
    for box in tensor.boxes(_SCANNED_AT_ONCE):
        sizes = np.asarray(float32_pattern(tensor[box])) & 0x7FFF_FFFF
        has_subnormals |= bool(((sizes > 0) & (sizes < 0x0080_0000)).any())
        largest = max(largest, int(np.where(sizes < 0x7F80_0000, sizes, 0).max()))
    return _Extremes(has_subnormals, float(np.uint32(largest).view(np.float32)))
