"""Columns that nothing reads, and names that look like a known one misspelt."""

import difflib
import functools
from collections.abc import Collection, Sequence

from ascendjax.io.tables.dialects import find_dialect
from ascendjax.io.tables.rows import Row

_MIN_LIKENESS = 0.8
_MIN_ABBREVIATION_CHARS = 4

_READ_IN_EVERY_CSV = (
    "testcase_name",
    "is_enabled",
    "soc_series",
    "dump_file_prefix",
    "precision_tolerances",
    "absolute_precision",
)
_READ_IN_DIALECT = {
    "op_name": ("output_shapes", "output_dtypes", "output_ori_shapes", "manual_input_binaries"),
    "api_name": (
        "tensor_storage_shapes",
        "tensor_view_offsets",
        "tensor_view_strides",
        "manual_tensor_binaries",
    ),
}
"""These are read besides a dialect's `data_columns`. The key is the column that tells it."""
_ONLY_FOR_THE_KIT = (
    "golden_api",
    "manual_golden_binaries",
    "network_name",
    "output_inplace_indexes",
    "priority",
    "remark",
    "scalar_data_ranges",
    "scalar_dtypes",
)
"""The kit knows these, so they are no misspelling, though they mean nothing here."""


def nearest_name(name: str, known: Collection[str]) -> str | None:
    """Return the known name of which `name` looks like a misspelling, if there is one.

    >>> nearest_name("conv3d_v3", ["cast", "conv3d_v2"]), nearest_name("relu", ["cast"])
    ('conv3d_v2', None)
    """
    matches = difflib.get_close_matches(name, known, n=1, cutoff=_MIN_LIKENESS)
    return matches[0] if matches else None


def unread_columns(rows: Sequence[Row]) -> list[str]:
    """Return the columns of a table that hold something, and that nothing here reads."""
    read = _read_columns(rows[0])
    unknown = [column for column in rows[0].columns if column not in read]
    return [column for column in unknown if any(row.text(column) for row in rows)]


def column_warnings(row: Row) -> list[str]:
    """Warn of each cell that was not read, and whose column looks like a known one misspelt."""
    misspelt = _misspelt_columns(tuple(row.columns), _read_columns(row))
    return [
        f"the column {column!r} was not read, and may be a misspelling of {meant!r}"
        for column, meant in misspelt.items()
        if row.text(column)
    ]


def _read_columns(row: Row) -> tuple[str, ...]:
    if row.is_json:
        return tuple(row.columns)  # we made those up ourselves
    dialect = find_dialect(row)
    others = _READ_IN_DIALECT.get(dialect.operator_column, ())
    return (*dialect.data_columns, *others, *_READ_IN_EVERY_CSV)


# All rows of a table share one header, so it is looked through just once.
@functools.lru_cache(maxsize=8)
def _misspelt_columns(header: tuple[str, ...], read: tuple[str, ...]) -> dict[str, str]:
    """Return the column that was probably meant, under each one that is nearly a known one."""
    absent = [column for column in read if column not in header]
    misspelt = {}
    for column in header:
        if column in read or column in _ONLY_FOR_THE_KIT:
            continue
        meant = nearest_name(column, read) or _written_out(column, absent)
        if meant is not None:
            misspelt[column] = meant
    return misspelt


def _written_out(column: str, known: Sequence[str]) -> str | None:
    """Return the first known name that `column` abbreviates, as "attrs" does "attributes"."""
    stem = column.removesuffix("s")
    if len(stem) < _MIN_ABBREVIATION_CHARS:
        return None
    for name in known:
        if name.startswith(stem) or name.removesuffix("s").endswith(f"_{stem}"):
            return name
    return None
