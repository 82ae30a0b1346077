"""How the host reads an operand for its float64 sums, and what it learns from a scan of one."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ascendjax.core.bits import float32_pattern
from ascendjax.core.float32 import INFINITY_BITS, SMALLEST_NORMAL
from ascendjax.cube.mode import CubeMode
from ascendjax.cube.reference.gathering import Widening
from ascendjax.layout.view import TensorView

_SCANNED_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True)
class Reading:
    """One way to read an operand. It can be compared, so an engine can keep what it has read."""

    mode: CubeMode
    widen: Widening

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.widen(self.mode.round_operand(values))


def widen_exactly(values: np.ndarray) -> np.ndarray:
    """Widen to float64, in the order of memory that a slab needs."""
    return values.astype(np.float64, order="C")


def widen_flushed(values: np.ndarray) -> np.ndarray:
    """Widen to float64, with zeros in place of the values that are subnormal in float32."""
    values = widen_exactly(values)
    return np.where(np.abs(values) < SMALLEST_NORMAL, 0, values)


def widen_finite(values: np.ndarray) -> np.ndarray:
    """Widen to float64, with zeros in place of NaN and the infinities."""
    values = widen_exactly(values)
    values[~np.isfinite(values)] = 0
    return values


def finite_magnitudes(values: np.ndarray) -> np.ndarray:
    return np.abs(widen_finite(values))


def finite_squares(values: np.ndarray) -> np.ndarray:
    return np.square(widen_finite(values))


def nonfinite_flags(tensor: TensorView, mode: CubeMode) -> np.ndarray | None:
    """Mark the elements that the cube reads as NaN or infinite. Give None if there are none."""
    flags = None
    for box in tensor.boxes(_SCANNED_AT_ONCE):
        is_finite = np.isfinite(mode.round_operand(tensor[box]))
        if is_finite.all():
            continue
        if flags is None:
            flags = np.zeros(tensor.shape, bool)
        flags[box] = ~is_finite
    return flags


class Extremes(NamedTuple):
    """The range of a tensor's absolute values that are finite and not zero."""

    smallest: float
    largest: float
    has_nonfinite: bool

    @property
    def spread(self) -> float:
        return self.largest / self.smallest


def find_extremes(tensor: TensorView) -> Extremes:
    """Find a tensor's range. It works on the bits, which order as the absolute values do."""
    smallest = INFINITY_BITS
    largest = 0
    has_nonfinite = False
    for box in tensor.boxes(_SCANNED_AT_ONCE):
        sizes = np.asarray(float32_pattern(tensor[box])) & 0x7FFF_FFFF
        # Zeros wrap around when 1 is taken off, and so are never the least.
        smallest = min(smallest, int((sizes - 1).min()) + 1)
        top = int(sizes.max())
        if top >= INFINITY_BITS:
            has_nonfinite = True
            top = int(sizes.max(where=sizes < INFINITY_BITS, initial=0))
        largest = max(largest, top)
    low, high = np.array([smallest, largest], np.uint32).view(np.float32).tolist()
    return Extremes(low, high, has_nonfinite)
