"""The time of TransData, which converts a tensor between its plain layout and the cube's.

It runs on the vector cores, as a kernel of its own. `experiments/conversion_times.py` fits these
constants, which are for a chip of 24 cores at 1800 MHz, and scale with both.
"""

import math
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.core.chips import Soc

_FITTED_MHZ = 1800
_FITTED_CORES = 24


class ConversionRates(NamedTuple):
    """Rates count the bytes that are read and written together, in MB per microsecond."""

    startup: float = 14.0
    """In microseconds."""
    data: float = 3.09
    weight: float = 0.25
    """A weight's kernel positions lie too close together to be moved in blocks."""
    beyond_l2: float = 0.88
    """Bytes for which L2 has no room take this long besides."""


def conversion_microseconds(
    moved_bytes: float, is_weight: bool, soc: Soc, rates: ConversionRates | None = None
) -> float:
    """Return the time to convert one tensor. `moved_bytes` counts it in both layouts."""
    rates = rates or ConversionRates()
    megabytes = moved_bytes / 1e6 / (rates.weight if is_weight else rates.data)
    spilled = max(moved_bytes - soc.l2_bytes, 0) / 1e6 / rates.beyond_l2
    moving = (megabytes + spilled) * _FITTED_CORES / soc.cube_cores
    return (rates.startup + moving) * _FITTED_MHZ / soc.mhz


def layer_conversions(problem: Conv3DProblem, soc: Soc) -> float:
    """Return the microseconds to convert a convolution's input and weight, and its output back."""
    total = 0.0
    for role in ("input", "weight", "output"):
        stored = storage_of(problem, role)
        elements = math.prod(stored.shape) + math.prod(stored.logical)
        total += conversion_microseconds(elements * stored.dtype.itemsize, role == "weight", soc)
    return total
