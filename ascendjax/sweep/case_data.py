"""A case's inputs, which depend only on the seed, the case's name and the slot."""

import hashlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.layout.stored import StoredTensor

DISTRIBUTIONS = ("uniform", "normal", "outliers", "integer", "special")


class Slot(NamedTuple):
    """One input: where its values come from, and how its file holds them."""

    dtype: np.dtype
    shape: tuple[int, ...]
    storage: StoredTensor | None
    low: float
    high: float
    distribution: str

    def load(self, stored: np.ndarray) -> np.ndarray:
        return stored if self.storage is None else self.storage.load(stored)

    def store(self, logical: np.ndarray) -> np.ndarray:
        return logical if self.storage is None else self.storage.store(logical)


def draw(slot: Slot, seed: int, name: str, index: int) -> np.ndarray:
    """Values in logical order."""
    digest = hashlib.sha256(f"{seed}/{index}/{name}".encode()).digest()
    rng = np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16])))
    shape = slot.shape if slot.storage is None else slot.storage.logical
    if not is_float(slot.dtype):
        return rng.integers(int(slot.low), int(slot.high), shape, slot.dtype, endpoint=True)
    if slot.distribution in ("integer", "special"):
        values = rng.integers(int(slot.low), int(slot.high), shape, np.int32, endpoint=True).astype(
            np.float32
        )
    elif slot.distribution == "normal":
        # The range is three standard deviations either side of the mean.
        values = rng.standard_normal(shape, np.float32) * ((slot.high - slot.low) / 6)
        values += (slot.low + slot.high) / 2
    else:
        share = rng.random(shape, np.float32)
        values = share * slot.high + (1 - share) * slot.low
    with np.errstate(over="ignore"):
        if slot.distribution == "outliers":
            values[rng.random(shape, np.float32) < 0.001] *= 1000
        values = values.astype(slot.dtype)
    if slot.distribution == "special":
        limits = ml_dtypes.finfo(slot.dtype)
        edges = np.array(
            [np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal], slot.dtype
        )
        is_edge = rng.random(shape, np.float32) < 0.1
        values[is_edge] = rng.choice(edges, is_edge.sum())
    return values
