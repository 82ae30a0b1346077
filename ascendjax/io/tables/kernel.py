"""The kit's kernel dialect: from a row's cells to a `CaseDescription`."""

from ascendjax.core.args import Shape
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import (
    CaseDescription,
    InputSpec,
    OutputSpec,
    StoredAs,
    blaming,
)
from ascendjax.io.tables.rows import Row
from ascendjax.layout.formats import LAYOUTS

_PARTS = ("dtypes", "shapes", "formats", "ori_shapes", "ori_formats")
DATA_COLUMNS = (
    *(
        "op_name",
        "input_data_ranges",
        "input_distributions",
        "output_formats",
        "output_ori_formats",
    ),
    *(f"input_{part}" for part in _PARTS),
    *cells.ATTRIBUTE_COLUMNS,
)

_BLOCKED = {key for f in LAYOUTS if LAYOUTS[f].is_blocked for key in (f.name, str(f.value))}


def describe(row: Row) -> CaseDescription:
    cells.require_drawn_inputs(row, "manual_input_binaries")
    attributes = cells.attributes_of(row)
    return CaseDescription(_inputs(row), _outputs(row), attributes, row.error)


def _column(row: Row, column: str, count: int) -> list[object]:
    return cells.per_tensor(cells.entries(row, column), count)


def _stored_as(row: Row, side: str, count: int) -> list[StoredAs]:
    """An empty format falls back to the original one. Only a blocked one needs more."""
    originals = _column(row, f"{side}_ori_formats", count)
    formats = _column(row, f"{side}_formats", count) if row.text(f"{side}_formats") else originals
    if not any(str(name).upper() in _BLOCKED for name in formats):
        return [StoredAs(name) for name in formats]
    shapes = [*cells.shapes_of(row, f"{side}_ori_shapes"), *[None] * count]
    return list(map(StoredAs, formats, originals, shapes))


def _inputs(row: Row) -> list[InputSpec | None]:
    shapes = cells.shapes_of(row, "input_shapes")
    if not any(shapes):
        raise row.error("input_shapes", "the case has no input")
    names, stored_as = (
        _column(row, "input_dtypes", len(shapes)),
        _stored_as(row, "input", len(shapes)),
    )

    def spec(index: int, shape: Shape) -> InputSpec:
        dtype = cells.input_dtype(row.error, names[index], shape)
        values = cells.values_of(row, index, len(shapes), dtype)
        return InputSpec(dtype, shape, stored_as[index], values)

    return [spec(index, shape) if shape else None for index, shape in enumerate(shapes)]


def _outputs(row: Row) -> list[OutputSpec]:
    shapes = cells.shapes_of(row, "output_shapes")
    count = max(len(shapes), len(cells.entries(row, "output_dtypes")), 1)
    with blaming(row.error, "output_dtypes"):
        names = _column(row, "output_dtypes", count)
        dtypes = [None if name is None else cells.dtype_named(name) for name in names]
    return list(map(OutputSpec, dtypes, shapes + [None] * count, _stored_as(row, "output", count)))
