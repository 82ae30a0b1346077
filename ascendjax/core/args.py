"""Turn static arguments into plain hashable values, or refuse them.

In every function, `what` names the argument in the error message, as in "compare: count".
"""

import operator
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import SupportsIndex, TypeVar, cast

import numpy as np

from ascendjax.core.errors import AscendError, listed

Shape = tuple[int, ...]
Member = TypeVar("Member", bound=IntEnum)


def _to_python_int(value: object) -> int:
    """Convert an integer of any kind. Raise `TypeError` for anything else, such as 2.0."""
    return operator.index(cast(SupportsIndex, value))


def as_int(value: object, what: str, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as a Python int. The limits `low` and `high` are both allowed values."""
    try:
        number = _to_python_int(value)
    except TypeError:
        raise AscendError(f"{what} must be a static integer, not {value!r}.") from None
    if low is not None and number < low:
        raise AscendError(f"{what}={number} must be at least {low}.")
    if high is not None and number > high:
        raise AscendError(f"{what}={number} must be at most {high}.")
    return number


def as_flag(value: object, what: str) -> bool:
    """Return a bool or an int as a Python bool."""
    if not isinstance(value, int | np.bool_):
        raise AscendError(f"{what} must be True or False, not a {type(value).__name__}.")
    return bool(value)


def as_ints(values: object, what: str) -> Shape:
    """Return a sequence of integers as a tuple of Python ints."""
    try:
        return tuple(map(_to_python_int, cast(Iterable[object], values)))
    except TypeError:
        raise AscendError(f"{what} must be a sequence of integers, not {values!r}.") from None


def as_shape(values: object, what: str, axes: Sequence[str]) -> Shape:
    """Return `values` as a shape, which must have one positive size for each of the named axes."""
    shape = as_ints(values, what)
    if len(shape) != len(axes) or min(shape) < 1:
        raise AscendError(
            f"{what}={shape} must be {len(axes)} positive sizes: ({', '.join(axes)})."
        )
    return shape


def as_enum(kind: type[Member], value: object, what: str) -> Member:
    """Return a member of `kind` that is given as itself, its value, or its name in any case."""
    if isinstance(value, kind):
        return value
    try:
        if isinstance(value, str):
            return kind[value.upper()]
        # Bools and members of other enums are integers too, and would pass for the wrong thing.
        if not isinstance(value, IntEnum | bool):
            return kind(_to_python_int(value))
    except (KeyError, TypeError, ValueError):
        pass
    names = listed((member.name for member in kind), "or")
    raise AscendError(f"{what}={value!r} is not a {kind.__name__}; use {names}.")
