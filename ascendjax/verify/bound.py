"""How far a correct float32 accumulation may stray from the exact sum."""

from typing import Any

_UNIT_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126


def summation_slack(magnitude: Any, terms: int) -> Any:
    """A bound on the error of adding `terms` exact products whose sizes add up to `magnitude`.

    Rounding errors of either sign grow as the square root of their number, far below the worst
    case. Subnormal products may be flushed to zero.
    """
    return min(terms, 4 * terms**0.5) * _UNIT_ROUNDOFF * magnitude + terms * _SMALLEST_NORMAL
