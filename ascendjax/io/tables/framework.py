"""The kit's aclnn and e2e dialects, which list inputs and outputs together as tensors."""

import math
from collections.abc import Sequence

from ascendjax.core.args import Shape, as_ints
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import (
    CaseDescription,
    InputSpec,
    Misdescribed,
    OutputSpec,
    StoredAs,
    Unmodelled,
    blaming,
)
from ascendjax.io.tables.rows import Row

_COLUMNS = {"shapes": "tensor_view_shapes", "dtypes": "tensor_dtypes", "formats": "tensor_formats"}
_OUTPUTS = "output_tensor_indexes"
_INPUTS = 3
DATA_COLUMNS = (
    *("api_name", "input_data_ranges", "input_distributions", _OUTPUTS),
    *_COLUMNS.values(),
    *cells.ATTRIBUTE_COLUMNS,
)


def describe(row: Row) -> CaseDescription:
    def error(part: str, message: object) -> Misdescribed:
        return row.error(_COLUMNS.get(part.rpartition("_")[2], part), message)

    cells.require_drawn_inputs(row, "manual_tensor_binaries")
    shapes = cells.shapes_of(row, _COLUMNS["shapes"])
    _require_contiguous(row, shapes)
    names, formats = (
        cells.per_tensor(cells.entries(row, _COLUMNS[part]), len(shapes))
        for part in ("dtypes", "formats")
    )

    def input_spec(index: int) -> InputSpec | None:
        if not (shape := shapes[index]):
            return None
        dtype = cells.input_dtype(error, names[index], shape)
        values = cells.values_of(row, index, len(shapes), dtype)
        return InputSpec(dtype, shape, StoredAs(formats[index]), values)

    def output_spec(index: int) -> OutputSpec:
        if not shapes[index]:
            return OutputSpec()
        with blaming(error, "output_dtypes"):
            return OutputSpec(
                cells.dtype_named(names[index]), shapes[index], StoredAs(formats[index])
            )

    outputs = _output_indexes(row, len(shapes))
    inputs = [input_spec(index) for index in range(len(shapes)) if index not in outputs]
    return CaseDescription(inputs, list(map(output_spec, outputs)), cells.attributes_of(row), error)


def _output_indexes(row: Row, count: int) -> list[int]:
    """With none, any tensors after the operator's inputs are its outputs."""
    given = row.literal(_OUTPUTS)
    if given in (None, (), []):
        return list(range(_INPUTS, count))
    with blaming(row.error, _OUTPUTS):
        indexes = as_ints([given] if isinstance(given, int) else given, "the cell")
    if not all(-count <= index < count for index in indexes):
        raise row.error(_OUTPUTS, f"{indexes} must pick from the row's {count} tensors")
    return [index % count for index in indexes]


def _require_contiguous(row: Row, shapes: list[Shape | None]) -> None:
    """A view with gaps or another order has a file that differs from its tensor."""
    plain: dict[str, Sequence[object]] = {
        "tensor_storage_shapes": shapes,
        "tensor_view_offsets": [0] * len(shapes),
        "tensor_view_strides": [
            shape and tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            for shape in shapes
        ],
    }
    for column, expected in plain.items():
        for given, own in zip(cells.entries(row, column), expected, strict=False):
            if given and (tuple(given) if isinstance(given, list) else given) != own:
                raise Unmodelled(f"views that are not contiguous ({column}) are not modelled")
