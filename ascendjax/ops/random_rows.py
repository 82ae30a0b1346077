"""The random choices that several operations share when they generate a row.

A seed must always give the same table. So no generator may change which numbers it draws, or their
order, even where a draw goes unused.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.record import Cells
from ascendjax.vector.addressing import lanes_per_repeat

DATA_MODES = ("L0", "L1", "L2", "integer")
"""The test kit's three sign-off levels, and small whole numbers, whose sums are exact."""

MAX_REPEATS = 33


class Distribution(NamedTuple):
    """How a row tells one input to be drawn. With no limits, the whole type's range is meant."""

    name: str
    low: float | None = None
    high: float | None = None


FULL_RANGE = Distribution("uniform")
SMALL_INTEGERS = Distribution("integer", -4, 4)


def random_size(rng: random.Random, largest: int) -> int:
    """Pick a size from 1 to `largest`. Half of the time it is an end, or near a multiple of 16."""
    if rng.random() >= 0.5:
        return rng.randint(1, largest)
    edges = [1, largest]
    for multiple in range(16, largest + 1, 16):
        edges += [multiple - 1, multiple, multiple + 1]
    return min(rng.choice(edges), largest)


def float_distribution(rng: random.Random, data_mode: str) -> Distribution:
    """Pick a distribution for floats, from the test kit's mix for one of `DATA_MODES`."""
    if data_mode == "integer":
        return SMALL_INTEGERS
    mean = rng.randint(-100, 100)
    sigma = rng.randint(1, 25)
    candidates = [
        Distribution("uniform", -5, 5),
        Distribution("normal", mean - 3 * sigma, mean + 3 * sigma),
        Distribution("uniform", -0.001, 0.001),
        Distribution("outliers", -5, 5),
    ]
    weights = (5, 5, 0, 0) if data_mode == "L0" else (3, 4, 1, 2)
    return rng.choices(candidates, weights)[0]


def distribution_for(rng: random.Random, data_mode: str, dtype: str) -> Distribution:
    """Pick a distribution for any type. Integers take their whole range."""
    return float_distribution(rng, data_mode) if "float" in dtype else FULL_RANGE


def distribution_cells(distributions: Sequence[Distribution]) -> Cells:
    """Return the cells of a row that give each input its distribution."""
    return {
        "input_distributions": tuple(each.name for each in distributions),
        "input_data_ranges": tuple((each.low, each.high) for each in distributions),
    }


def random_bitwise_mask(rng: random.Random, lanes: int) -> list[int]:
    """Pick the two 64-bit words of a mask over so many lanes, with at least one lane on."""
    low_word = rng.getrandbits(64) or 1
    high_word = rng.getrandbits(64) if lanes > 64 else 0
    return [low_word, high_word]


def random_elementwise_form(rng: random.Random, dtypes: Sequence[str]) -> tuple[int, Cells]:
    """Pick a buffer's size for Select or Cast, and attributes for a `count` or masked repeats."""
    lanes = min(lanes_per_repeat(as_dtype(dtype)) for dtype in dtypes)
    repeats = random_size(rng, MAX_REPEATS)
    size = lanes * repeats
    if rng.random() < 0.5:
        in_last_repeat = random_size(rng, lanes)
        return size, {"count": lanes * (repeats - 1) + in_last_repeat}
    mask = rng.choice([random_bitwise_mask(rng, lanes), random_size(rng, lanes)])
    return size, {"mask": mask, "repeat_time": repeats}
