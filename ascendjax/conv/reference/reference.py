"""`Reference`: a convolution's sums, from the engine that suits where its tensors are."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.host import ENGINES, Engine
from ascendjax.conv.reference.on_devices import Devices, DeviceSums
from ascendjax.conv.reference.patches import Widening
from ascendjax.conv.reference.points import PointSums
from ascendjax.conv.reference.spills import Spills, traced_spills
from ascendjax.conv.reference.sums import Sums
from ascendjax.conv.reference.traced import traced_sums
from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, array_module, ceil_div
from ascendjax.core.bits import float32_pattern, narrowed
from ascendjax.core.boxes import Box
from ascendjax.core.threads import map_in_threads
from ascendjax.cube.mode import CubeMode, saturated
from ascendjax.layout.view import TensorView

_SMALLEST_NORMAL = 2.0**-126
_INFINITY_BITS = 0x7F80_0000
_SCANNED_AT_ONCE = 2**22
_MODERATE = 2.0**45
"""Within this factor of 1, no product or sum of operands leaves float32's normal range."""
_FEWEST_FOR_THREADS = 2**27
"""Products."""
_Piece = TypeVar("_Piece")
_Index = tuple[slice | np.ndarray | None, ...]


@dataclasses.dataclass(frozen=True)
class Reference:
    """Two of a convolution's tensors, with NCDHW as their logical order, that give the third.

    Only `traced` takes JAX arrays. The rest works on the host, where a tensor may be a view.
    """

    left: AnyArray | TensorView
    """The input; or for the input's gradient, the output's."""
    right: AnyArray | TensorView
    """The weight; or for the weight's gradient, the output's."""
    bias: AnyArray | None
    problem: Conv3DProblem
    wanted: str = "output"
    """Or the gradient of the "input" or the "weight". The first is the transposed convolution."""
    precisions: tuple[CubeMode, ...] = ()
    """The modes in which the device may have run, if not just the problem's."""
    types: tuple[np.dtype, ...] = ()
    """Those to which it may have rounded the sums, if not just the operator's own."""
    shape: Shape = ()
    """Of the result, if that leaves out some of the problem's last outputs."""
    devices: Devices | None = None
    """To multiply on, in place of the host."""

    def __post_init__(self) -> None:
        """Where there are several choices, the golden follows the first."""
        own_type = np.dtype(np.float32) if self.wanted == "weight" else self.problem.dtype
        vars(self).update(
            precisions=self.precisions or (self.problem.precision,),
            types=self.types or (own_type,),
            shape=self.shape or getattr(self.problem, f"{self.wanted}_shape"),
        )

    @property
    def terms(self) -> int:
        """In one element's sum, at most: its products, and the bias."""
        problem = self.problem
        if self.wanted == "output":
            return math.prod(problem.weight_shape[1:]) + 1
        if self.wanted == "weight":
            return math.prod(self.right.shape) // self.right.shape[1] + 1
        # The taps that meet one input lie a whole number of strides apart.
        taps = (ceil_div(a.kernel * math.gcd(a.stride, a.dilation), a.stride) for a in problem.axes)
        return problem.weight_shape[0] // problem.groups * math.prod(taps) + 1

    @property
    def start(self) -> AnyArray:
        """The bias as float32, or zeros."""
        if self.bias is None:
            return array_module(self.left).zeros(self.shape[1], np.float32)
        bias, precision = self.bias.astype(np.float32), self.precisions[0]
        is_cast = precision.dtype != self.problem.dtype
        return precision.round_operand(bias).astype(np.float32) if is_cast else bias

    @property
    def backend(self) -> str:
        """What multiplies for `pieces` and `golden`: "cpu", "gpu" or "tpu"."""
        return self._suited_devices.launcher.platform if self._suited_devices else "cpu"

    def traced(self) -> Sums:
        """Every output of the forward pass, in JAX."""
        assert self.wanted == "output"
        (precision,) = self.precisions
        x, weight = map(precision.round_operand, (self.left, self.right))
        sums = traced_sums(x, weight, self.start, self.problem)
        sums = self._with_other_biases(sums, (None, slice(None), None, None, None))
        return sums._replace(may_be_nan=traced_spills(x, self.problem, precision))

    def pieces(self) -> Iterator[tuple[Box, Sums]]:
        """Every element, in float64."""
        engine = self._engine()
        spills = (
            None if self.wanted == "weight" else Spills(engine, self.wanted, self.precisions[0])
        )

        def piece(box: Box) -> Sums:
            sums = self._sums(functools.partial(engine.sums, box), (box[1], None, None, None))
            if devices := self._suited_devices:
                sums = sums._replace(own_error=devices.launcher.own_error(self.terms))
            return sums._replace(may_be_nan=spills.within(box) if spills else None)

        return self._over_boxes(engine, piece)

    def golden(self, saturate: bool = False) -> Iterator[tuple[Box, np.ndarray]]:
        """The true sums, rounded once."""
        engine, start = self._engine(), np.asarray(self.start)
        widen = _Widening(self.precisions[0], _exactly)

        def piece(box: Box) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                sums = engine.sums(box, widen)
                # Even with no bias, since the accumulator's +0 turns a sum of -0 into +0.
                sums += start[box[1], None, None, None]
            out = narrowed(sums, self.types[0])
            return saturated(out) if saturate else out

        return self._over_boxes(engine, piece)

    def _over_boxes(
        self, engine: Engine, piece: Callable[[Box], _Piece]
    ) -> Iterator[tuple[Box, _Piece]]:
        is_large = self.terms * math.prod(self.shape) > _FEWEST_FOR_THREADS
        is_on_the_host = self._suited_devices is None
        return map_in_threads(lambda b: (b, piece(b)), engine.boxes(), is_large and is_on_the_host)

    def at(self, points: np.ndarray) -> Sums:
        """The forward outputs at each row (item, channel, d, h, w) of `points`, in float64."""
        x, weight = self.views()
        sums = self._sums(PointSums(points, x, weight, self.problem), (points[:, 1],))
        spills = Spills(self._engine(), self.wanted, self.precisions[0])
        found = (
            [spills.within(tuple(slice(at, at + 1) for at in point)) for point in points.tolist()]
            if spills.are_possible
            else []
        )
        return sums._replace(may_be_nan=np.array(found).ravel() if found else None)

    def _sums(self, products: Callable[[Widening], np.ndarray], channels: _Index) -> Sums:
        """`channels` spreads the bias over the elements that `products` gives."""
        (widenings, may_overflow), start = self._hazards, np.asarray(self.start)[channels]
        with np.errstate(invalid="ignore"):
            readings = tuple(products(widen) + widen.read(start) for widen in widenings)
            sizes = products(_Widening(self.precisions[0], _finite_sizes)) + _finite_sizes(start)
        sums = Sums(readings, sizes, self.terms * 2.0**-53, may_overflow)
        if self.wanted == "input" and self.bias is not None:
            sums = sums._replace(late_bias=np.where(np.isfinite(start), start, 0))
        return self._with_other_biases(sums, channels)

    def _with_other_biases(self, sums: Sums, channels: _Index) -> Sums:
        """Where the cube shortens float32 operands, some paths shorten the bias too."""
        shortening = [p for p in self.precisions if p.is_hf32 or p.dtype != self.problem.dtype]
        if self.bias is None or not shortening:
            return sums
        whole, xp = self.bias.astype(np.float32), array_module(self.bias)
        other = shortening[0].round_operand(whole) if shortening[0].is_hf32 else whole
        with np.errstate(invalid="ignore"):
            change = (other - self.start)[channels]
        change = xp.where(xp.isfinite(change), change, 0)
        if sums.growth is not None:
            change = change / sums.growth / sums.growth
        return sums._replace(readings=(*sums.readings, *(each + change for each in sums.readings)))

    @functools.cached_property
    def _hazards(self) -> tuple[list["_Widening"], bool]:
        """The ways to read the operands that differ on this data, and whether it may overflow."""
        exact = [_Widening(precision, _exactly) for precision in self.precisions]
        if not self.precisions[0].spans_float32:
            return exact, False
        left, right, start = map(_extremes, (*self.views(), TensorView(np.asarray(self.start))))
        largest = self.terms * left.largest * right.largest + start.largest
        flushes = min(left.smallest, right.smallest) < _SMALLEST_NORMAL
        flushed = [_Widening(precision, _flushed) for precision in self.precisions if flushes]
        return exact + flushed, largest > 2.0**126

    def views(self) -> list[TensorView]:
        tensors = self.left, self.right
        return [t if isinstance(t, TensorView) else TensorView(np.asarray(t)) for t in tensors]

    @functools.cached_property
    def _suited_devices(self) -> Devices | None:
        """None for data on which they would give another result than the host."""
        if self.devices is None:
            return None
        left, right = map(_extremes, self.views())
        # They multiply the zeros between the outputs too, which turns an infinity into NaN.
        if self.wanted == "input" and right.has_specials:
            return None
        smallest, largest = min(left.smallest, right.smallest), max(left.largest, right.largest)
        is_moderate = smallest >= 1 / _MODERATE and largest <= _MODERATE
        return self.devices if is_moderate or self.devices.launcher.dtype == np.float64 else None

    def _engine(self) -> Engine:
        left, right = self.views()
        if devices := self._suited_devices:
            return DeviceSums(left, right, self.problem, self.shape, self.wanted, devices)
        return ENGINES[self.wanted](left, right, self.problem, self.shape)


@dataclasses.dataclass(frozen=True)
class _Widening:
    """Engines keep their weights for as long as this stays equal."""

    precision: CubeMode
    read: Widening

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.read(self.precision.round_operand(values))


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
    """Of the absolute values that are finite and not zero."""

    smallest: float
    largest: float
    has_specials: bool


def _extremes(tensor: TensorView) -> _Extremes:
    smallest, largest, has_specials = _INFINITY_BITS, 0, False
    for box in tensor.boxes(_SCANNED_AT_ONCE):
        sizes = np.asarray(float32_pattern(tensor[box])) & 0x7FFF_FFFF
        # Zeros wrap around, and so are never the least.
        smallest = min(smallest, int((sizes - 1).min()) + 1)
        if (top := int(sizes.max())) >= _INFINITY_BITS:
            top, has_specials = int(sizes.max(where=sizes < _INFINITY_BITS, initial=0)), True
        largest = max(largest, top)
    low, high = np.array([smallest, largest], np.uint32).view(np.float32).tolist()
    return _Extremes(low, high, has_specials)
