"""Cells that mean the same in every CSV dialect of the kit."""

import math
import re
from collections.abc import Sequence
from typing import cast

import ml_dtypes
import numpy as np

from ascendjax.core.args import Shape, as_ints
from ascendjax.core.chips import Soc, is_in_series
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.tables.description import DISTRIBUTIONS, Blame, Unmodelled, Values, blaming
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.file import require_size

ATTRIBUTE_COLUMNS = ("attributes", *(f"attributes{index}" for index in range(1, 10)))

_UNMODELLED_TYPES = ("hifloat", "hif8", "float8", "fp8", "float4", "int4", "complex")
_MOST_AXES = 16
_Number = int | float | None


def require_enabled(row: Row, soc: Soc) -> None:
    if row.text("is_enabled").lower() in ("false", "0"):
        raise Unmodelled("is_enabled is false")
    names = re.findall(r"-?\w[\w-]*", row.text("soc_series").replace("None", ""))
    excluded = [name[1:] for name in names if name.startswith("-")]
    included = [name for name in names if not name.startswith("-")]
    is_included = not included or any(is_in_series(soc, name) for name in included)
    if not is_included or any(is_in_series(soc, name) for name in excluded):
        raise Unmodelled(f"soc_series leaves out {soc.name}; --soc names another chip")


def require_drawn_inputs(row: Row, column: str) -> None:
    if row.text(column) not in ("", "()", "None"):
        raise Unmodelled("the row names its own input files; put them in its folder instead")


def attributes_of(row: Row) -> dict[str, object]:
    """Later columns win. Names that start with @ are the kit's own."""
    merged: dict[str, object] = {}
    for column, _ in row.filled(ATTRIBUTE_COLUMNS):
        attributes = row.literal(column) or {}
        if not isinstance(attributes, dict):
            raise row.error(column, f"{attributes!r} must be a dict")
        merged |= attributes
    return {name: value for name, value in merged.items() if not str(name).startswith("@")}


def tolerances(row: Row, output: int) -> dict[str, float]:
    """The row's own thresholds for the rule `close`. The kit's pair is (rtol, ptol)."""
    found: dict[str, float] = {}
    columns = {"precision_tolerances": ["rtol", "ptol"], "absolute_precision": ["atol"]}
    for column, names in columns.items():
        if (value := row.literal(column)) is None:
            continue
        try:
            per_output = np.array(value, float).reshape(-1, len(names))
        except (TypeError, ValueError):
            per_output = np.array([])
        if not per_output.size or not (per_output >= 0).all():
            raise row.error(column, f"{row.text(column)!r} must give {' and '.join(names)}")
        found |= zip(names, per_output[min(output, len(per_output) - 1)].tolist(), strict=True)
    return found


def entries(row: Row, column: str) -> Sequence[object]:
    value = row.literal(column)
    if isinstance(value, str) or value is None:
        return (value,)
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple, with an entry for each tensor")
    return value


def per_tensor(given: Sequence[object], count: int) -> list[object]:
    """A single entry applies to every tensor, and absent ones are None."""
    return [*given] * count if len(given) == 1 else [*given, *[None] * count][:count]


def shapes_of(row: Row, column: str) -> list[Shape | None]:
    value = row.literal(column) or ()
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple of shapes")
    if value and all(isinstance(size, int) for size in value):
        value = [value]
    with blaming(row.error, column):
        return [None if shape is None else checked_shape(shape) for shape in value]


def checked_shape(sizes: object) -> Shape:
    shape = as_ints(sizes, "a shape")
    if min(shape, default=0) < 0 or len(shape) > _MOST_AXES:
        raise AscendError(f"a shape has a negative size, or over {_MOST_AXES} axes")
    if 0 in shape:
        raise Unmodelled("empty tensors are not modelled")
    return shape


def dtype_named(name: object) -> np.dtype:
    if any(word in str(name).lower() for word in _UNMODELLED_TYPES):
        raise Unmodelled(f"{name} is not modelled")
    # The kit counts bits, where NumPy would count bytes.
    return as_dtype("uint8" if str(name).lower() == "u8" else name)


def input_dtype(error: Blame, name: object, shape: Shape) -> np.dtype:
    """The named type, unless an input of that shape would then be too large."""
    with blaming(error, "input_dtypes"):
        dtype = dtype_named(name)
    with blaming(error, "input_shapes"):
        require_size("an input", shape, dtype)
    return dtype


def values_of(row: Row, index: int, count: int, dtype: np.dtype) -> Values:
    """For one of a row's `count` tensors."""
    distribution = per_tensor(entries(row, "input_distributions"), count)[index] or "uniform"
    if distribution not in DISTRIBUTIONS:
        known = listed(DISTRIBUTIONS, "or")
        raise row.error("input_distributions", f"{distribution!r} is unknown; use {known}")
    ranges = entries(row, "input_data_ranges")
    if row.literal("input_data_ranges") is None and is_float(dtype):
        ranges = [(-1, 1)]
    elif ranges and all(isinstance(entry, _Number) for entry in ranges):
        ranges = [ranges]
    with blaming(row.error, "input_data_ranges"):
        return values_within(per_tensor(ranges, count)[index], dtype, str(distribution))


def values_within(limits: object, dtype: np.dtype, distribution: str) -> Values:
    """One value is a constant. Two are a range, and any others must appear too.

    None stands for -2 or 2 with floats, and for the type's limit with integers.
    """
    given = [limits] if isinstance(limits, _Number) else limits
    if not isinstance(given, tuple | list) or not all(isinstance(v, _Number) for v in given):
        raise AscendError(f"{limits!r} must be a pair (low, high), within a tuple of pairs")
    first, last, *others = cast(
        list[_Number], [*given, *given[:1]] if len(given) == 1 else given or [None] * 2
    )
    is_whole = not is_float(dtype) or distribution in ("integer", "special")
    (least, most), defaults = _limits_of(dtype, is_whole)
    required = tuple(value for value in others if value is not None)
    if not is_float(dtype) and not all(least <= value <= most for value in required):
        raise AscendError(f"{limits!r} holds a value that {dtype} cannot")
    ends = (defaults[0] if first is None else first, defaults[1] if last is None else last)
    if any(map(math.isnan, ends)) or (ends[0] == ends[1] and math.isinf(ends[0])):
        if not is_float(dtype) or str(ends[0]) != str(ends[1]):
            raise AscendError(f"{limits!r} holds no value of {dtype}")
        return Values(*ends, "uniform", required)
    low, high = (min(max(end, least), most) for end in ends)
    if not is_float(dtype) and low <= high and math.ceil(low) > high:
        low = high = int(low)  # as a cast does, where a table gives all of its tensors one range
    if is_whole:
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise AscendError(f"{limits!r} holds no value")
    return Values(low, high, distribution, required)


def _limits_of(dtype: np.dtype, is_whole: bool) -> tuple[tuple[float, float], tuple[float, float]]:
    """The widest range that can be drawn, and the default one."""
    if dtype.kind in "iu":
        return ((np.iinfo(dtype).min, np.iinfo(dtype).max),) * 2
    if not is_float(dtype):
        raise Unmodelled(f"{dtype} is not modelled")
    most = min(float(ml_dtypes.finfo(dtype).max), 2**24 if is_whole else 3e38)
    return (-most, most), (-2, 2)
