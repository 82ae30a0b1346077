"""From a row to a `CaseDescription`, in each of the three dialects of table.

- The kit's kernel CSV has one set of columns for inputs and another for outputs.
- Its aclnn and e2e CSV, called the framework dialect here, list both together as tensors.
- ATK's JSON lists a case's tensors and its attributes together as `inputs`.
"""

import functools
import json
import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ascendjax.core.args import Shape, as_ints
from ascendjax.core.errors import AscendError
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import (
    CaseDescription,
    InputSpec,
    OutputSpec,
    StoredAs,
    TableError,
    Unmodelled,
    Values,
    blaming,
)
from ascendjax.io.tables.rows import Row, find_operator_column
from ascendjax.io.tensors.size_limit import require_size
from ascendjax.io.text import Json, whole_floats_to_ints


class Dialect(NamedTuple):
    """A dialect says where a kind of table keeps things, and has the function that reads a row."""

    operator_column: str
    data_columns: tuple[str, ...]
    """The columns that affect a case's data. Stored records hold a digest of their cells.

    An output's type and shape are not among them, as those show only in its file's name.
    """
    describe: Callable[[Row], CaseDescription]
    """It raises `Unmodelled` with the reason, or a `TableError` that names the line and column."""
    prefix: str = ""
    """The start of every operation's name, which the table may leave out."""

    def operation_name(self, row: Row) -> str:
        """Return the name of a row's operation, in lower case.

        This reads no other cell, so a row of an unknown operation is skipped whatever it holds.
        """
        name = row.text(self.operator_column).lower()
        if not name:
            raise row.error(self.operator_column, "the cell is empty")
        return self.prefix + name.removeprefix(self.prefix)


def find_dialect(row: Row) -> Dialect:
    """Return the dialect of the table that a row comes from."""
    if row.is_json:
        return _ATK
    csv_dialects = {each.operator_column: each for each in (_KERNEL, _FRAMEWORK)}
    return csv_dialects[find_operator_column(row.columns)]


# The kernel dialect.


@functools.cache
def _blocked_spellings() -> set[str]:
    """Return the names and the codes of the blocked formats."""
    # This loads JAX, which a process that only hands out rows does without.
    from ascendjax.layout.formats import LAYOUTS, DataFormat

    # Unlike iteration, `__members__` has the second names too, such as FRACTAL_NZ.
    return {
        spelling
        for name, data_format in DataFormat.__members__.items()
        if LAYOUTS[data_format].is_blocked
        for spelling in (name, str(data_format.value))
    }


def _describe_kernel_row(row: Row) -> CaseDescription:
    cells.require_drawn_inputs(row, "manual_input_binaries")
    return CaseDescription(
        attributes=cells.read_attributes(row),
        inputs=_kernel_inputs(row),
        outputs=_kernel_outputs(row),
        error=row.error,
    )


def _kernel_inputs(row: Row) -> list[InputSpec | None]:
    shapes = cells.read_shapes(row, "input_shapes")
    if not any(shapes):
        raise row.error("input_shapes", "the case has no input")
    count = len(shapes)
    type_names = cells.read_per_tensor(row, "input_dtypes", count)
    formats = _kernel_formats(row, "input", count)

    inputs: list[InputSpec | None] = []
    for index, shape in enumerate(shapes):
        if not shape:
            inputs.append(None)
            continue
        dtype = cells.input_dtype(row.error, type_names[index], shape)
        values = cells.read_values(row, index, count, dtype)
        inputs.append(InputSpec(dtype, shape, formats[index], values))
    return inputs


def _kernel_outputs(row: Row) -> list[OutputSpec]:
    given_shapes = cells.read_shapes(row, "output_shapes")
    count = max(len(given_shapes), len(cells.read_entries(row, "output_dtypes")), 1)
    shapes = cells.fit_length(given_shapes, count)
    type_names = cells.read_per_tensor(row, "output_dtypes", count)
    with blaming(row.error, "output_dtypes"):
        dtypes = [None if name is None else cells.dtype_named(name) for name in type_names]
    formats = _kernel_formats(row, "output", count)
    return [OutputSpec(dtypes[index], shapes[index], formats[index]) for index in range(count)]


def _kernel_formats(row: Row, side: str, count: int) -> list[StoredAs]:
    """Read how each of `count` tensors is stored. `side` is "input" or "output"."""
    original_formats = cells.read_per_tensor(row, f"{side}_ori_formats", count)
    formats = cells.read_per_tensor(row, f"{side}_formats", count)
    # The kit also writes an empty cell as `()` or `None`.
    if all(name is None for name in formats):
        formats = original_formats
    # Only a blocked format needs the original shape.
    if not any(str(name).upper() in _blocked_spellings() for name in formats):
        return [StoredAs(formats[i], original_formats[i]) for i in range(count)]
    shapes = cells.fit_length(cells.read_shapes(row, f"{side}_ori_shapes"), count)
    return [StoredAs(formats[i], original_formats[i], shapes[i]) for i in range(count)]


_KERNEL = Dialect(
    operator_column="op_name",
    data_columns=(
        "op_name",
        "input_dtypes",
        "input_shapes",
        "input_formats",
        "input_ori_shapes",
        "input_ori_formats",
        "input_data_ranges",
        "input_distributions",
        "output_formats",
        "output_ori_formats",
        *cells.ATTRIBUTE_COLUMNS,
    ),
    describe=_describe_kernel_row,
)


# The framework dialect.

_FRAMEWORK_COLUMN_FOR_PART = {
    "input_shapes": "tensor_view_shapes",
    "input_ori_shapes": "tensor_view_shapes",
    "output_shapes": "tensor_view_shapes",
    "input_dtypes": "tensor_dtypes",
    "output_dtypes": "tensor_dtypes",
    "input_formats": "tensor_formats",
    "input_ori_formats": "tensor_formats",
    "output_formats": "tensor_formats",
}
_DEFAULT_INPUT_COUNT = 3
"""If a row does not say which tensors are outputs, all after the first so many are."""


def _describe_framework_row(row: Row) -> CaseDescription:
    make_error = functools.partial(_framework_error, row)
    cells.require_drawn_inputs(row, "manual_tensor_binaries")
    shapes = cells.read_shapes(row, "tensor_view_shapes")
    _require_contiguous(row, shapes)
    count = len(shapes)
    type_names = cells.read_per_tensor(row, "tensor_dtypes", count)
    formats = cells.read_per_tensor(row, "tensor_formats", count)

    def read_input(index: int) -> InputSpec | None:
        shape = shapes[index]
        if not shape:
            return None
        dtype = cells.input_dtype(make_error, type_names[index], shape)
        values = cells.read_values(row, index, count, dtype)
        return InputSpec(dtype, shape, StoredAs(formats[index]), values)

    def read_output(index: int) -> OutputSpec:
        shape = shapes[index]
        if not shape:
            return OutputSpec()
        with blaming(make_error, "output_dtypes"):
            dtype = cells.dtype_named(type_names[index])
        # An output that the row does not ask for still gets a file of this size.
        with blaming(make_error, "output_shapes"):
            require_size("the output", shape, dtype)
        return OutputSpec(dtype, shape, StoredAs(formats[index]))

    output_indexes = _read_output_indexes(row, count)
    return CaseDescription(
        inputs=[read_input(index) for index in range(count) if index not in output_indexes],
        outputs=[read_output(index) for index in output_indexes],
        attributes=cells.read_attributes(row),
        error=make_error,
        output_slots=tuple(output_indexes),
    )


def _framework_error(row: Row, part: str, message: object) -> TableError:
    """Return an error that points at the column in which this dialect keeps a part of a case."""
    return row.error(_FRAMEWORK_COLUMN_FOR_PART.get(part, part), message)


def _read_output_indexes(row: Row, count: int) -> list[int]:
    """Return which of a row's `count` tensors are outputs. The cell may count from the end."""
    column = "output_tensor_indexes"
    given = row.literal(column)
    if given in (None, (), []):
        return list(range(_DEFAULT_INPUT_COUNT, count))
    with blaming(row.error, column):
        indexes = as_ints([given] if isinstance(given, int) else given, "the cell")
    if not all(-count <= index < count for index in indexes):
        raise row.error(column, f"{indexes} must pick from the row's {count} tensors")
    return [index % count for index in indexes]


def _require_contiguous(row: Row, shapes: list[Shape | None]) -> None:
    """Raise `Unmodelled` for a view with gaps or another order, whose file is not its tensor."""
    contiguous: dict[str, Sequence[object]] = {
        "tensor_storage_shapes": shapes,
        "tensor_view_offsets": [0] * len(shapes),
        "tensor_view_strides": [_row_major_strides(shape) if shape else shape for shape in shapes],
    }
    for column, expected_entries in contiguous.items():
        for entry, expected in zip(cells.read_entries(row, column), expected_entries, strict=False):
            given = tuple(entry) if isinstance(entry, list) else entry
            if given and given != expected:
                raise Unmodelled(f"views that are not contiguous ({column}) are not modelled")


def _row_major_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


_FRAMEWORK = Dialect(
    operator_column="api_name",
    data_columns=(
        "api_name",
        "tensor_view_shapes",
        "tensor_dtypes",
        "tensor_formats",
        "output_tensor_indexes",
        "input_data_ranges",
        "input_distributions",
        *cells.ATTRIBUTE_COLUMNS,
    ),
    describe=_describe_framework_row,
)


# ATK's JSON.


def _describe_atk_row(row: Row) -> CaseDescription:
    items = json.loads(row.text("inputs"))
    if not isinstance(items, list):
        raise row.error("inputs", "it must be a list of tensors and attributes")

    tensors: list[InputSpec | None] = []
    attributes = {}
    for item in items:
        # An attribute with several values is a list, with an object for each value.
        parts = item if isinstance(item, list) else [item]
        if not all(isinstance(part, dict) and "name" in part for part in parts):
            raise row.error(
                "inputs", f"{str(item)[:60]} must be an object with a name, or a list of them"
            )
        if isinstance(item, dict) and item.get("type") == "tensor":
            tensors.append(_atk_tensor(row, item, index=len(tensors)))
        elif parts:
            values = [whole_floats_to_ints(part.get("range_values")) for part in parts]
            attributes[str(parts[0]["name"])] = values if isinstance(item, list) else values[0]

    # One attribute gives the format of every tensor.
    stored_as = StoredAs(attributes.pop("format", None))
    return CaseDescription(
        inputs=[None if spec is None else spec._replace(stored_as=stored_as) for spec in tensors],
        outputs=[],
        attributes=attributes,
        error=lambda part, message: row.error("inputs", message),
    )


def _atk_tensor(row: Row, item: dict[str, Json], index: int) -> InputSpec | None:
    """Read a row's tensor number `index` from its object. One with no shape is absent."""
    if not item.get("shape"):
        return None

    def make_error(part: str, message: object) -> TableError:
        return row.error("inputs", f"the tensor {item['name']!r}: {message}")

    with blaming(make_error, "input_shapes"):
        shape = cells.checked_shape(whole_floats_to_ints(item["shape"]))
        dtype = cells.input_dtype(make_error, item.get("dtype"), shape)
        values = _atk_values(item.get("range_values"), dtype, seed=f"{row.name}/{index}")
    return InputSpec(dtype, shape, StoredAs(), values)


def _atk_values(given: Json, dtype: np.dtype, seed: str) -> Values:
    """Read a tensor's `range_values`.

    A pair is a uniform range, and one number a constant. An object is a normal distribution, with a
    range each for its mean and its deviation. Those two are drawn here, from `seed`.
    """
    if not isinstance(given, dict):
        return cells.parse_range(_with_named_numbers(given), dtype, "uniform")
    if given.get("name") != "nd" or "mean" not in given or "std" not in given:
        raise AscendError(f"range_values={given!r} must be a pair, or nd with a mean and a std")
    means = cells.parse_range(given["mean"], np.dtype("float32"), "uniform")
    deviations = cells.parse_range(given["std"], np.dtype("float32"), "uniform")
    rng = random.Random(seed)
    mean = rng.uniform(means.low, means.high)
    deviation = rng.uniform(deviations.low, deviations.high)
    # The range of a normal distribution stands for three deviations on each side of its mean.
    return cells.parse_range((mean - 3 * deviation, mean + 3 * deviation), dtype, "normal")


def _with_named_numbers(given: Json) -> object:
    """Turn "inf", "-inf" and "nan" into floats. JSON has no numbers for them."""
    if isinstance(given, list):
        return [_with_named_numbers(each) for each in given]
    if isinstance(given, str) and given.lower() in ("inf", "+inf", "-inf", "nan"):
        return float(given)
    return given


_ATK = Dialect(
    operator_column="aclnn_name",
    data_columns=("aclnn_name", "inputs"),
    describe=_describe_atk_row,
    prefix="aclnn",
)
