"""Reading the cells that mean the same in every dialect: shapes, types, ranges and attributes."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import TypeVar

import ml_dtypes
import numpy as np

from ascendjax.core.args import Shape, as_ints
from ascendjax.core.chips import Soc, is_in_series
from ascendjax.core.dtypes import as_dtype, is_coded, is_float, is_narrow
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.tables.description import DISTRIBUTIONS, MakeError, Unmodelled, Values, blaming
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.size_limit import require_size

ATTRIBUTE_COLUMNS = ("attributes", *(f"attributes{index}" for index in range(1, 10)))

_TOLERANCE_COLUMNS = {"precision_tolerances": ["rtol", "ptol"], "absolute_precision": ["atol"]}
"""Each column gives these thresholds, in this order."""
_UNMODELLED_TYPES = ("float8", "fp8", "float4", "int4", "complex")
"""A type with such a word in its name is skipped, unless it is one of the chip's narrow types."""
_MAX_AXES = 16

# Values are drawn in float32, which holds every whole number up to 2**24, and nothing past 3.4e38.
_MAX_WHOLE_FLOAT = 2**24
_MAX_FLOAT = 3e38

_Limit = int | float | None
"""One end of a range, where None asks for the default."""
_Item = TypeVar("_Item")


def require_enabled(row: Row, soc: Soc) -> None:
    """Raise `Unmodelled` if the row is switched off, or is meant for other chips than `soc`."""
    if row.text("is_enabled").lower() in ("false", "0"):
        raise Unmodelled("is_enabled is false")
    # The cell lists series of chips. A minus sign before one excludes it.
    names = re.findall(r"-?\w[\w-]*", row.text("soc_series").replace("None", ""))
    excluded = [name.removeprefix("-") for name in names if name.startswith("-")]
    included = [name for name in names if not name.startswith("-")]
    is_included = not included or any(is_in_series(soc, name) for name in included)
    is_excluded = any(is_in_series(soc, name) for name in excluded)
    if is_excluded or not is_included:
        raise Unmodelled(f"soc_series leaves out {soc.name}; --soc names another chip")


def require_drawn_inputs(row: Row, column: str) -> None:
    """Raise `Unmodelled` if `column` names input files, which the kit would read and we do not."""
    if row.text(column) not in ("", "()", "None"):
        raise Unmodelled("the row names its own input files; put them in its folder instead")


def read_attributes(row: Row) -> dict[str, object]:
    """Return the operator's attributes from all the columns that hold some. Later columns win."""
    merged: dict[str, object] = {}
    for column, _ in row.filled(ATTRIBUTE_COLUMNS):
        attributes = row.literal(column) or {}
        if not isinstance(attributes, dict):
            raise row.error(column, f"{attributes!r} must be a dict")
        merged |= attributes
    # Names that start with @ are the kit's own settings.
    return {name: value for name, value in merged.items() if not str(name).startswith("@")}


def tolerances(row: Row, output: int) -> dict[str, float]:
    """Return the thresholds that the row gives the rule `close`, for output number `output`."""
    thresholds: dict[str, float] = {}
    for column, names in _TOLERANCE_COLUMNS.items():
        value = row.literal(column)
        if value is None:
            continue
        try:
            per_output = np.array(value, float).reshape(-1, len(names))
        except (TypeError, ValueError):
            per_output = np.array([])
        if not per_output.size or not (per_output >= 0).all():
            raise row.error(column, f"{row.text(column)!r} must give {' and '.join(names)}")
        # The last entry also serves all later outputs.
        entry = per_output[min(output, len(per_output) - 1)]
        thresholds.update(zip(names, entry.tolist(), strict=True))
    return thresholds


def read_entries(row: Row, column: str) -> Sequence[object]:
    """Return the entries of a cell that holds a tuple. A bare name or an empty cell is one."""
    value = row.literal(column)
    if isinstance(value, str) or value is None:
        return (value,)
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple, with an entry for each tensor")
    return value


def read_per_tensor(row: Row, column: str, count: int) -> list[object]:
    """Return a cell's entry for each of `count` tensors, with None where it has too few."""
    return _spread(read_entries(row, column), count)


def _spread(entries: Sequence[object], count: int) -> list[object]:
    """Return an entry for each of `count` tensors. A single one applies to them all."""
    if len(entries) == 1:
        return [entries[0]] * count
    return fit_length(entries, count)


def fit_length(items: Sequence[_Item], count: int) -> list[_Item | None]:
    """Cut `items` down to `count`, or fill them up to it with None."""
    fitted: list[_Item | None] = list(items[:count])
    return fitted + [None] * (count - len(fitted))


def read_shapes(row: Row, column: str) -> list[Shape | None]:
    """Return the shapes in a cell, with None for an absent tensor."""
    value = row.literal(column) or ()
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple of shapes")
    is_one_bare_shape = len(value) > 0 and all(isinstance(size, int) for size in value)
    if is_one_bare_shape:
        value = [value]
    with blaming(row.error, column):
        return [None if shape is None else checked_shape(shape) for shape in value]


def checked_shape(sizes: object) -> Shape:
    """Return `sizes` as a shape, and refuse one that no tensor of ours can have."""
    shape = as_ints(sizes, "a shape")
    if min(shape, default=0) < 0 or len(shape) > _MAX_AXES:
        raise AscendError(f"a shape has a negative size, or over {_MAX_AXES} axes")
    if 0 in shape:
        raise Unmodelled("empty tensors are not modelled")
    return shape


def dtype_named(name: object) -> np.dtype:
    """Return the type that the kit means by `name`."""
    spelling = str(name).lower()
    if any(word in spelling for word in _UNMODELLED_TYPES):
        with contextlib.suppress(AscendError):
            if is_narrow(as_dtype(name)):
                return as_dtype(name)
        raise Unmodelled(f"{name} is not modelled")
    # The kit counts bits, where NumPy would count bytes.
    return as_dtype("uint8" if spelling == "u8" else name)


def input_dtype(make_error: MakeError, name: object, shape: Shape) -> np.dtype:
    """Return the type called `name`, and refuse it if an input of `shape` would be too large."""
    with blaming(make_error, "input_dtypes"):
        dtype = dtype_named(name)
    with blaming(make_error, "input_shapes"):
        require_size("an input", shape, dtype)
    return dtype


def read_values(row: Row, index: int, count: int, dtype: np.dtype) -> Values:
    """Return how to draw tensor number `index`, of type `dtype`, among a row's `count` tensors."""
    distribution = read_per_tensor(row, "input_distributions", count)[index] or "uniform"
    if distribution not in DISTRIBUTIONS:
        known = listed(DISTRIBUTIONS, "or")
        raise row.error("input_distributions", f"{distribution!r} is unknown; use {known}")

    ranges = read_entries(row, "input_data_ranges")
    is_one_bare_range = len(ranges) > 0 and all(isinstance(entry, _Limit) for entry in ranges)
    if row.literal("input_data_ranges") is None and _holds_floats(dtype):
        ranges = [(-1, 1)]
    elif is_one_bare_range:
        ranges = [ranges]
    with blaming(row.error, "input_data_ranges"):
        return parse_range(_spread(ranges, count)[index], dtype, str(distribution))


def parse_range(limits: object, dtype: np.dtype, distribution: str) -> Values:
    """Turn a table's range for a tensor of `dtype` into the values that can be drawn.

    One number is a constant. Two are the ends of a range, and any others must appear too. As an
    end, None stands for -2 or 2 with floats, and for the type's limit with integers.
    """
    low, high, required = _split_range(limits)
    stated = (low, high)
    is_integer = not _holds_floats(dtype)
    draws_whole_numbers = is_integer or distribution in ("integer", "special")
    lowest, highest = _drawable_range(dtype, draws_whole_numbers)
    if is_integer and not all(lowest <= value <= highest for value in required):
        raise AscendError(f"{limits!r} holds a value that {dtype} cannot")
    if low is None:
        low = lowest if is_integer else -2
    if high is None:
        high = highest if is_integer else 2

    is_constant_nan = math.isnan(low) and math.isnan(high)
    is_constant_infinity = math.isinf(low) and low == high
    if (is_constant_nan or is_constant_infinity) and not is_integer:
        return Values(low, high, "uniform", required, stated)
    if math.isnan(low) or math.isnan(high) or is_constant_infinity:
        raise AscendError(f"{limits!r} holds no value of {dtype}")

    low = min(max(low, lowest), highest)
    high = min(max(high, lowest), highest)
    lies_between_integers = low <= high and math.ceil(low) > high
    if is_integer and lies_between_integers:
        # A table may give all of its tensors one range, such as (0.1, 0.9). Do as a cast does.
        low = int(low)
        high = low
    if draws_whole_numbers:
        low = math.ceil(low)
        high = math.floor(high)
    if low > high:
        raise AscendError(f"{limits!r} holds no value")
    return Values(low, high, distribution, required, stated)


def _holds_floats(dtype: np.dtype) -> bool:
    return is_float(dtype) or is_coded(dtype)


def _split_range(limits: object) -> tuple[_Limit, _Limit, tuple[float, ...]]:
    """Return the two ends of a table's range, and the other values that it lists."""
    numbers = [limits] if isinstance(limits, _Limit) else limits
    if not isinstance(numbers, tuple | list) or not all(isinstance(n, _Limit) for n in numbers):
        raise AscendError(f"{limits!r} must be a pair (low, high), within a tuple of pairs")
    if not numbers:
        return None, None, ()
    if len(numbers) == 1:
        return numbers[0], numbers[0], ()
    low, high, *others = numbers
    return low, high, tuple(value for value in others if value is not None)


def _drawable_range(dtype: np.dtype, draws_whole_numbers: bool) -> tuple[float, float]:
    """Return the lowest and the highest value that can be drawn for a type."""
    if is_coded(dtype):
        # The nearest code is taken, so any value will do.
        dtype = np.dtype(np.float32)
    if dtype.kind in "iu" or dtype.name == "int4":
        return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    if not is_float(dtype):
        raise Unmodelled(f"{dtype} is not modelled")
    limit = _MAX_WHOLE_FLOAT if draws_whole_numbers else _MAX_FLOAT
    highest = min(float(ml_dtypes.finfo(dtype).max), limit)
    return -highest, highest
