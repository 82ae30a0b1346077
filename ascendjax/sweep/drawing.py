"""A case's inputs, which depend only on the seed, the case's name and the slot."""

import hashlib

import ml_dtypes
import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.sweep.ops.record import Slot


def draw(slot: Slot, seed: int, name: str, index: int) -> np.ndarray:
    """Values in logical order."""
    digest = hashlib.sha256(f"{seed}/{index}/{name}".encode()).digest()
    rng = np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16])))
    shape, (low, high, distribution) = slot.logical_shape, slot.values
    if not is_float(slot.dtype):
        return rng.integers(int(low), int(high), shape, slot.dtype, endpoint=True)
    if distribution in ("integer", "special"):
        whole = rng.integers(int(low), int(high), shape, np.int32, endpoint=True)
        values = whole.astype(np.float32)
    elif distribution == "normal":
        # The range is three standard deviations either side of the mean.
        values = rng.standard_normal(shape, np.float32) * ((high - low) / 6)
        values += (low + high) / 2
    else:
        share = rng.random(shape, np.float32)
        values = share * high + (1 - share) * low
    with np.errstate(over="ignore"):
        if distribution == "outliers":
            values[rng.random(shape, np.float32) < 0.001] *= 1000
        values = values.astype(slot.dtype)
    if distribution == "special":
        limits = ml_dtypes.finfo(slot.dtype)
        edges = [np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal]
        is_edge = rng.random(shape, np.float32) < 0.1
        values[is_edge] = rng.choice(np.array(edges, slot.dtype), is_edge.sum())
    return values
