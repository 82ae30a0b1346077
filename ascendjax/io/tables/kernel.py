"""The kit's kernel dialect: from a row's cells to a `CaseDescription`."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ascendjax.core.args import Shape, as_ints
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.tables.description import (
    DISTRIBUTIONS,
    CaseDescription,
    InputSpec,
    OutputSpec,
    StoredAs,
    Unmodelled,
    Values,
    blaming,
)
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.file import require_size
from ascendjax.layout.formats import LAYOUTS

_UNMODELLED_TYPES = ("hifloat", "float8", "fp8", "float4", "int4", "complex")
_BLOCKED = {key for f in LAYOUTS if LAYOUTS[f].is_blocked for key in (f.name, str(f.value))}
_MOST_AXES = 16


def operation_name(row: Row) -> str:
    """Read first, so that a row of an unknown operation is skipped whatever else it holds."""
    if row.fault:
        raise AscendError(row.fault)
    if not (name := row.text("op_name").lower()):
        raise row.error("op_name", "the cell is empty")
    return name


def describe(row: Row) -> CaseDescription:
    """Raises `Unmodelled` with the reason, or an error that names the line and column."""
    if row.text("manual_input_binaries") not in ("", "()", "None"):
        raise Unmodelled("the row names its own input files")
    attributes = row.literal("attributes") or {}
    if not isinstance(attributes, dict):
        raise row.error("attributes", f"{attributes!r} must be a dict")
    return CaseDescription(_inputs(row), _outputs(row), attributes, row.error)


def tolerances(row: Row) -> dict[str, float]:
    """The row's own thresholds for the rule `close`. The kit's pair is (rtol, ptol)."""
    found: dict[str, float] = {}
    columns = {"precision_tolerances": ["rtol", "ptol"], "absolute_precision": ["atol"]}
    for column, names in columns.items():
        if (value := row.literal(column)) is None:
            continue
        try:
            numbers = np.array(value, float).reshape(len(names))
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if not (numbers >= 0).all():
            raise row.error(column, f"{row.text(column)!r} must give {' and '.join(names)}")
        found |= zip(names, numbers.tolist(), strict=True)
    return found


def _entries(row: Row, column: str) -> Sequence[object]:
    value = row.literal(column)
    if isinstance(value, str) or value is None:
        return (value,)
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple, with an entry for each tensor")
    return value


def _per_tensor(row: Row, column: str, count: int) -> list[object]:
    """A single entry applies to every tensor, and absent ones are None."""
    entries = _entries(row, column)
    return [*entries] * count if len(entries) == 1 else [*entries, *[None] * count][:count]


def _shapes(row: Row, column: str) -> list[Shape | None]:
    value = row.literal(column) or ()
    if not isinstance(value, tuple | list):
        raise row.error(column, f"{value!r} must be a tuple of shapes")
    with blaming(row.error, column):
        shapes = [None if shape is None else as_ints(shape, "a shape") for shape in value]
    present = [shape for shape in shapes if shape]
    if any(min(shape) < 0 or len(shape) > _MOST_AXES for shape in present):
        raise row.error(column, f"a shape has a negative size, or over {_MOST_AXES} axes")
    if any(0 in shape for shape in present):
        raise Unmodelled("empty tensors are not modelled")
    return shapes


def _stored_as(row: Row, side: str, count: int) -> list[StoredAs]:
    """Only a blocked format needs the `ori` columns."""
    formats = _per_tensor(row, f"{side}_formats", count)
    if not any(str(name).upper() in _BLOCKED for name in formats):
        return [StoredAs(name) for name in formats]
    shapes = [*_shapes(row, f"{side}_ori_shapes"), *[None] * count]
    return list(map(StoredAs, formats, _per_tensor(row, f"{side}_ori_formats", count), shapes))


def _inputs(row: Row) -> list[InputSpec | None]:
    shapes = _shapes(row, "input_shapes")
    if not any(shapes):
        raise row.error("input_shapes", "the case has no input")
    columns = ("input_dtypes", "input_data_ranges", "input_distributions")
    names, ranges, distributions = (_per_tensor(row, column, len(shapes)) for column in columns)
    stored_as = _stored_as(row, "input", len(shapes))

    def spec(index: int, shape: Shape) -> InputSpec:
        dtype = _dtype(row, "input_dtypes", names[index])
        with blaming(row.error, "input_shapes"):
            require_size("an input", shape, dtype)
        distribution = distributions[index] or "uniform"
        if distribution not in DISTRIBUTIONS:
            known = listed(DISTRIBUTIONS, "or")
            raise row.error("input_distributions", f"{distribution!r} is unknown; use {known}")
        with blaming(row.error, "input_data_ranges"):
            values = _values(ranges[index], dtype, str(distribution))
        return InputSpec(dtype, shape, stored_as[index], values)

    return [spec(index, shape) if shape else None for index, shape in enumerate(shapes)]


def _outputs(row: Row) -> list[OutputSpec]:
    shapes = _shapes(row, "output_shapes")
    count = max(len(shapes), len(_entries(row, "output_dtypes")), 1)
    names = _per_tensor(row, "output_dtypes", count)
    dtypes = [None if name is None else _dtype(row, "output_dtypes", name) for name in names]
    return list(map(OutputSpec, dtypes, shapes + [None] * count, _stored_as(row, "output", count)))


def _dtype(row: Row, column: str, name: object) -> np.dtype:
    if any(word in str(name).lower() for word in _UNMODELLED_TYPES):
        raise Unmodelled(f"{name} is not modelled")
    with blaming(row.error, column):
        return as_dtype(name)


def _values(limits: object, dtype: np.dtype, distribution: str) -> Values:
    """By default -1 to 1 for floats, and everything for integers."""
    is_whole = not is_float(dtype) or distribution in ("integer", "special")
    least: float
    most: float
    if dtype.kind in "iu":
        least, most = defaults = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif is_float(dtype):
        most = min(float(ml_dtypes.finfo(dtype).max), 2**24 if is_whole else 3e38)
        least, defaults = -most, (-1, 1)
    else:
        raise Unmodelled(f"{dtype} is not modelled")
    match (None, None) if limits is None else limits:
        case [int() | float() | None as first, int() | float() | None as last]:
            low = min(max(defaults[0] if first is None else first, least), most)
            high = min(max(defaults[1] if last is None else last, least), most)
        case _:
            raise AscendError(f"{limits!r} must be a pair (low, high), within a tuple of pairs")
    if is_whole:
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise AscendError(f"{limits!r} holds no value")
    return Values(low, high, distribution)
