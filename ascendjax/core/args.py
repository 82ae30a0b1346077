"""Turn static arguments into plain hashable values, or refuse them.

`what` names the argument in the message, as in "compare: count".
"""

import operator
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import SupportsIndex, TypeVar, cast

import numpy as np

from ascendjax.core.errors import AscendError, listed

Shape = tuple[int, ...]
Member = TypeVar("Member", bound=IntEnum)


def _whole(value: object) -> int:
    """Raises `TypeError` for all but an integer."""
    return operator.index(cast(SupportsIndex, value))


def as_int(value: object, what: str, low: int | None = None, high: int | None = None) -> int:
    try:
        number = _whole(value)
    except TypeError:
        raise AscendError(f"{what} must be a static integer, not {value!r}.") from None
    if low is not None and number < low:
        raise AscendError(f"{what}={number} must be at least {low}.")
    if high is not None and number > high:
        raise AscendError(f"{what}={number} must be at most {high}.")
    return number


def as_flag(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_):
        raise AscendError(f"{what} must be True or False, not a {type(value).__name__}.")
    return bool(value)


def as_ints(values: object, what: str) -> Shape:
    try:
        return tuple(map(_whole, cast(Iterable[object], values)))
    except TypeError:
        raise AscendError(f"{what} must be a sequence of integers, not {values!r}.") from None


def as_shape(values: object, what: str, axes: Sequence[str]) -> Shape:
    """One positive size for each of the named axes."""
    shape = as_ints(values, what)
    if len(shape) != len(axes) or min(shape) < 1:
        raise AscendError(
            f"{what}={shape} must be {len(axes)} positive sizes: ({', '.join(axes)})."
        )
    return shape


def as_enum(kind: type[Member], value: object, what: str) -> Member:
    """A member, given as itself, its value, or its name in any letter case."""
    try:
        if isinstance(value, str):
            return kind[value.upper()]
        # Members of other enums are integers too, and would pass for the wrong thing.
        if isinstance(value, kind) or not isinstance(value, IntEnum | bool):
            return kind(_whole(value))
    except (KeyError, TypeError, ValueError):
        pass
    names = listed((member.name for member in kind), "or")
    raise AscendError(f"{what}={value!r} is not a {kind.__name__}; use {names}.")
