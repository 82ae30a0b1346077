"""The random choices that several operations' case generators share."""

import random
from collections.abc import Sequence

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.record import Cells
from ascendjax.vector.addressing import lanes_per_repeat

DATA_MODES = ("L0", "L1", "L2", "integer")

Data = tuple[str, tuple[float | None, float | None]]
"""A distribution and its range."""

ANY_BITS: Data = ("uniform", (None, None))


def edgy_size(rng: random.Random, most: int) -> int:
    """Any size up to `most`; half of the time 1, or next to a multiple of 16."""
    edges = [1, most, *(n + step for n in range(16, most + 1, 16) for step in (-1, 0, 1))]
    return min(rng.choice(edges), most) if rng.random() < 0.5 else rng.randint(1, most)


def float_data(rng: random.Random, mode: str) -> Data:
    """The kit's mix of distributions for a sign-off level."""
    if mode == "integer":
        return "integer", (-4, 4)
    mean, sigma = rng.randint(-100, 100), rng.randint(1, 25)
    kinds: list[Data] = [
        ("uniform", (-5, 5)),
        ("normal", (mean - 3 * sigma, mean + 3 * sigma)),
        ("uniform", (-0.001, 0.001)),
        ("outliers", (-5, 5)),
    ]
    return rng.choices(kinds, (5, 5, 0, 0) if mode == "L0" else (3, 4, 1, 2))[0]


def data_for(rng: random.Random, mode: str, dtype: str) -> Data:
    return float_data(rng, mode) if "float" in dtype else ANY_BITS


def data_cells(*inputs: Data) -> Cells:
    distributions, ranges = zip(*inputs, strict=True)
    return {"input_distributions": distributions, "input_data_ranges": ranges}


def lane_mask(rng: random.Random, lanes: int) -> list[int]:
    """A bitwise mask with at least one lane on."""
    return [rng.getrandbits(64) or 1, rng.getrandbits(64) if lanes > 64 else 0]


def elementwise_form(rng: random.Random, dtypes: Sequence[str]) -> tuple[int, Cells]:
    """For Select and Cast: a buffer's size, and either a `count` or masked repeats."""
    lanes = min(lanes_per_repeat(as_dtype(dtype)) for dtype in dtypes)
    repeats = edgy_size(rng, 33)
    if rng.random() < 0.5:
        return lanes * repeats, {"count": lanes * (repeats - 1) + edgy_size(rng, lanes)}
    mask = rng.choice([lane_mask(rng, lanes), edgy_size(rng, lanes)])
    return lanes * repeats, {"mask": mask, "repeat_time": repeats}
