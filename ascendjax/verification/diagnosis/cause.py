"""A cause is a fault that accounts for the wrong values, and that chance would hardly imitate."""

from collections.abc import Mapping
from typing import NamedTuple

FEWEST_ERRORS = 4
"""It takes this many wrong elements to tell a pattern from an accident."""

_CHANCE = 1e-3


class Cause(NamedTuple):
    """A fault that explains a failed result."""

    code: str
    """Its name, such as "k_missing". Reports group failures by it."""
    text: str
    """One or two sentences that describe it."""
    details: Mapping[str, object] = {}
    """Its parameters, as plain data."""
    point: tuple[int, ...] | None = None
    """The indices of one output that it made wrong."""
    k: int | None = None
    """The first index along K that it affects."""


def is_beyond_chance(share: float, error_count: int) -> bool:
    """Tell whether so many errors would hardly all fall in a share of the result by accident."""
    return share**error_count <= _CHANCE
