"""Tables as the vendor's test kits have them: CSV with Python literals in its cells, or JSON."""

import ast
import csv
import dataclasses
import fnmatch
import functools
import hashlib
import io
import json
import math
import os
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ascendjax.core.errors import AscendError, listed
from ascendjax.io.atomic import write_atomically
from ascendjax.io.tables.description import TableError
from ascendjax.io.text import (
    CSV_DELIMITERS,
    Json,
    is_json,
    parse_json,
    read_text,
    whole_floats_to_ints,
)

MAX_CELL_CHARS = 4096
MAX_NAME_BYTES = 200
_MAX_TITLE_LINES = 50
"""The header may stand below a title or remarks, within so many lines."""

_NAME_COLUMN = "testcase_name"
_REQUIRED_COLUMNS = {
    "op_name": ("input_shapes", "input_dtypes"),
    "api_name": ("tensor_view_shapes", "tensor_dtypes"),
}
"""The column that names the operation tells a CSV's dialect, and so what else it must have."""
_BARE_NUMBERS = {"inf": math.inf, "nan": math.nan}
"""Python prints these floats as names, which are not literals."""


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """A row holds one case of a table as text. Its cells are parsed only when asked for."""

    line: int
    """Where it starts in a CSV file. For an entry of a JSON list, its number there, from 1."""
    columns: Mapping[str, int]
    """The index in `cells` of each column, under its name. A CSV file's rows share it."""
    cells: list[str]
    fault: str = ""
    """What is wrong with the row as a whole, or with its name."""
    is_json: bool = False

    @property
    def name(self) -> str:
        return self.text(_NAME_COLUMN)

    @property
    def digest(self) -> str:
        """Return a hash that changes with any cell, but not with the delimiter or column order."""
        return _hash_cells(self.filled(self.columns))

    def digest_of(self, columns: Iterable[str]) -> str:
        """Return a hash of the cells in `columns` that ignores spaces and the kind of quotes."""
        plain = str.maketrans({" ": None, '"': "'"})
        cells = [(column, text.translate(plain)) for column, text in self.filled(columns)]
        return _hash_cells(cells)

    def filled(self, columns: Iterable[str]) -> list[tuple[str, str]]:
        """Return the name and the text of each of `columns` that is not empty, sorted by name."""
        cells = [(column, self.text(column)) for column in columns]
        return sorted((column, text) for column, text in cells if text)

    def text(self, column: str) -> str:
        """Return a cell's text with no spaces around it, or "" if the row has no such cell."""
        index = self.columns.get(column)
        if index is None or index >= len(self.cells):
            return ""
        return self.cells[index].strip()

    def literal(self, column: str) -> object:
        """Return a cell's value, or None if it is empty. The text is parsed, and never run."""
        text = self.text(column)
        if not text:
            return None
        if len(text) > MAX_CELL_CHARS:
            raise self.error(
                column, f"{len(text)} characters are over the limit of {MAX_CELL_CHARS}"
            )
        try:
            return _parse_literal(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise self.error(column, f"{text[:60]!r} is not a Python literal") from None

    def error(self, column: str, message: object) -> TableError:
        """Return an error that gives the place of a cell and then `message`."""
        place = f"entry {self.line}," if self.is_json else f"line {self.line}, column"
        return TableError(f"{place} {column}: {str(message).rstrip('.')}.")


def _hash_cells(cells: list[tuple[str, str]]) -> str:
    return hashlib.sha256(repr(cells).encode()).hexdigest()


class _BareNumberReplacer(ast.NodeTransformer):
    """This turns the names `inf` and `nan` in a syntax tree into constants."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_BARE_NUMBERS[node.id]) if node.id in _BARE_NUMBERS else node


# Most columns repeat a few texts. Nothing changes the values, so rows can share them.
@functools.lru_cache(maxsize=256)
def _parse_literal(text: str) -> object:
    tree = ast.parse(text, mode="eval")
    if any(word in text for word in _BARE_NUMBERS):
        tree = _BareNumberReplacer().visit(tree)
    return ast.literal_eval(tree)


def read_table(path: Path) -> list[Row]:
    """Return every row of a table that is not blank or a comment.

    A mistake in one row does not stop the others: that row comes back with its `fault` set.
    """
    text = read_text(path)
    if is_json(text, path):
        return _read_json_rows(parse_json(text, path), path)
    # Unlike `str.splitlines`, this ends a line only where CSV does.
    lines = io.StringIO(text, newline="").readlines()
    return _read_csv_rows(lines, path)


def only_rows(rows: list[Row], patterns: str | Iterable[str] | None) -> list[Row]:
    """Return the rows whose name is one of `patterns`, or matches one as a file name would.

    With None, every row comes back. A pattern that matches no row is refused.
    """
    if patterns is None:
        return rows
    if isinstance(patterns, str):
        patterns = [patterns]
    chosen_lines = set()
    for pattern in patterns:
        lines = {row.line for row in rows if _name_matches(row.name, pattern)}
        if not lines:
            raise AscendError(f"no case's name matches {pattern!r}; * stands for any characters.")
        chosen_lines |= lines
    return [row for row in rows if row.line in chosen_lines]


def _name_matches(name: str, pattern: str) -> bool:
    # A name with brackets would not match itself as a pattern.
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def write_table(
    path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]], replace: bool = False
) -> None:
    """Write `rows` as CSV, under the header `columns`.

    Another table at that path may hold the user's edits, so it goes only with `replace`.
    """
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    data = text.getvalue().encode()
    has_content = path.is_file() and path.stat().st_size > 0
    if not replace and has_content and path.read_bytes() != data:
        raise AscendError(f"{path} exists and holds another table; give --force to replace it.")
    write_atomically(path, data)


def _read_json_rows(document: Json, path: Path) -> list[Row]:
    """Make a row of each case of an ATK table."""
    entries = [document] if isinstance(document, dict) else document
    are_objects = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if not are_objects or not any("inputs" in entry for entry in entries):
        raise AscendError(
            f"{path} must be an ATK table: a list of objects with aclnn_name and inputs."
        )
    rows = []
    first_lines: dict[str, int] = {}
    for index, entry in enumerate(entries):
        operator = str(entry.get("aclnn_name") or "")
        case_id = whole_floats_to_ints(entry.get("id", index))
        cells = {
            _NAME_COLUMN: f"{operator}_{case_id}",  # ATK's cases have no names of their own
            "aclnn_name": operator,
            "inputs": json.dumps(entry.get("inputs"), sort_keys=True),
        }
        columns = _number_columns(cells)
        row = Row(line=index + 1, columns=columns, cells=list(cells.values()), is_json=True)
        name_problem = _check_name(row, first_lines)
        if name_problem:
            row = dataclasses.replace(row, fault=str(row.error("id", name_problem)))
        rows.append(row)
    return rows


class _Header(NamedTuple):
    line: int
    """The number of its line, from 1."""
    delimiter: str
    names: list[str]
    """The name of each column, in lower case with underscores. One with no heading has ""."""


def _read_csv_rows(lines: list[str], path: Path) -> list[Row]:
    """Make a row of each record below the header."""
    header = _find_header(lines, path)
    _check_header(header, path)
    rows = []
    first_lines: dict[str, int] = {}
    for row in _split_records(lines, header):
        if row.name.lower() == _NAME_COLUMN:
            continue  # tables that were joined keep their headers
        fault = row.fault or _find_csv_fault(row, header, first_lines)
        rows.append(dataclasses.replace(row, fault=fault))
    if not rows:
        raise AscendError(f"{path} has a header and no cases.")
    return rows


def _find_header(lines: list[str], path: Path) -> _Header:
    """Return the first line that names the column of cases' names, under any delimiter."""
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        start = line[: csv.field_size_limit()]  # the reader raises an error for a longer cell
        for delimiter in CSV_DELIMITERS:
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
            names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if _NAME_COLUMN in names:
                return _Header(number, delimiter, names)
    raise AscendError(
        f"{path} has no header with {_NAME_COLUMN} in its first {_MAX_TITLE_LINES} lines; give "
        "the kit's CSV, or ATK's JSON."
    )


def _check_header(header: _Header, path: Path) -> None:
    """Refuse a header that repeats a column, or lacks one that its dialect needs."""
    where = f"{path}, line {header.line}"
    repeated = {name for name in header.names if name and header.names.count(name) > 1}
    if repeated:
        raise AscendError(f"{where}: the column {listed(sorted(repeated))} appears twice.")
    operator_column = find_operator_column(header.names)
    required = (operator_column, *_REQUIRED_COLUMNS[operator_column])
    missing = [name for name in required if name not in header.names]
    if missing:
        raise AscendError(f"{where}: the header lacks {listed(missing)}.")


def find_operator_column(names: Container[str]) -> str:
    """Return the column that names a CSV's operations. If there is none, it should be `op_name`."""
    return next((column for column in _REQUIRED_COLUMNS if column in names), "op_name")


def _number_columns(names: Iterable[str]) -> dict[str, int]:
    """Return the index of each column that has a name."""
    return {name: index for index, name in enumerate(names) if name}


def _split_records(lines: list[str], header: _Header) -> Iterator[Row]:
    """Yield the records below the header, leaving out blank ones and comments."""
    columns = _number_columns(header.names)
    lines_read = header.line
    while lines_read < len(lines):
        line = lines_read + 1
        # Each record gets a reader of its own, so that a broken quote spoils only its own line.
        rest = (lines[index] for index in range(lines_read, len(lines)))
        reader = csv.reader(rest, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            first_cell = lines[lines_read].split(header.delimiter)[0][:MAX_NAME_BYTES]
            fault = f"line {line}: broken CSV ({error}); check its quotes."
            yield Row(line, columns, [first_cell], fault=fault)
            lines_read += 1
            continue
        filled = [cell for cell in cells if cell.strip()]
        is_comment = len(filled) == 1 and filled[0].startswith("#")
        if filled and not is_comment:
            yield Row(line, columns, cells)
        lines_read += reader.line_num


def _find_csv_fault(row: Row, header: _Header, first_lines: dict[str, int]) -> str:
    """Say what is wrong with a row's number of cells or with its name, or return ""."""
    extra_cells = row.cells[len(header.names) :]
    if any(cell.strip() for cell in extra_cells):
        return (
            f"line {row.line}: more cells than columns; quote any that hold {header.delimiter!r}."
        )
    if len(row.cells) <= max(row.columns.values()):
        return str(row.error(header.names[len(row.cells)], "the row ends before it"))
    name_problem = _check_name(row, first_lines)
    return str(row.error(_NAME_COLUMN, name_problem)) if name_problem else ""


def _check_name(row: Row, first_lines: dict[str, int]) -> str:
    """Say why a row's name cannot be the name of its folder, or return "".

    `first_lines` has the line on which each name so far first stood. A new name is added to it.
    """
    name = row.name
    if not name:
        return "the case has no name"
    has_separator = any(char in name for char in "/\\:")
    if name.startswith(".") or has_separator or not name.isprintable():
        return f"{name[:60]!r} has a leading dot, a slash, a colon or a control character"
    try:
        if len(os.fsencode(name)) > MAX_NAME_BYTES:
            return f"the name is over {MAX_NAME_BYTES} bytes"
    except UnicodeEncodeError:
        return f"{name[:60]!a} cannot be a file name in this locale; set PYTHONUTF8=1"

    # Some file systems ignore letter case, and how accents are encoded.
    folded = unicodedata.normalize("NFC", name).casefold()
    first_line = first_lines.setdefault(folded, row.line)
    if first_line == row.line:
        return ""
    place = "in entry" if row.is_json else "on line"
    return f"{name!r} is a duplicate of the name {place} {first_line}"
