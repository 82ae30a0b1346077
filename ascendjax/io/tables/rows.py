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
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ascendjax.core.errors import AscendError, listed
from ascendjax.io.atomic import atomic_file
from ascendjax.io.tables.description import Misdescribed
from ascendjax.io.text import Json, parse_json, read_text, whole_numbers

MAX_CELL_CHARS = 4096
MAX_NAME_BYTES = 200
_NAME = "testcase_name"
_KERNEL_COLUMNS = ("op_name", "input_shapes", "input_dtypes")
_FRAMEWORK_COLUMNS = ("api_name", "tensor_view_shapes", "tensor_dtypes")
_ATK_COLUMNS = {_NAME: 0, "aclnn_name": 1, "inputs": 2}
_JSON_START = re.compile(r"\s*(\[\s*)?\{")
_TITLE_LINES = 50
_BARE_NUMBERS = {"inf": math.inf, "nan": math.nan}


class _WithBareNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_BARE_NUMBERS[node.id]) if node.id in _BARE_NUMBERS else node


# Most columns repeat a few texts. Nothing changes the values, so rows can share them.
@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> object:
    tree = ast.parse(text, mode="eval")
    has_bare_numbers = any(word in text for word in _BARE_NUMBERS)
    return ast.literal_eval(_WithBareNumbers().visit(tree) if has_bare_numbers else tree)


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    line: int
    columns: Mapping[str, int]
    cells: list[str]
    fault: str = ""
    """What is wrong with the row as a whole, or with its name."""
    is_json: bool = False
    """Whether it is an entry of a JSON list. Its `line` is then its number there, from 1."""

    @property
    def name(self) -> str:
        return self.text(_NAME)

    @property
    def digest(self) -> str:
        """Changes with any cell's content, and not with the table's dialect or column order."""
        return _digest(self.filled(self.columns))

    def digest_of(self, columns: Iterable[str]) -> str:
        """Of those cells alone, whatever their spaces and quotes."""
        plain = str.maketrans({" ": None, '"': "'"})
        return _digest([(column, text.translate(plain)) for column, text in self.filled(columns)])

    def filled(self, columns: Iterable[str]) -> list[tuple[str, str]]:
        return sorted((column, text) for column in columns if (text := self.text(column)))

    def text(self, column: str) -> str:
        index = self.columns.get(column, len(self.cells))
        return self.cells[index].strip() if index < len(self.cells) else ""

    def literal(self, column: str) -> object:
        """The cell's value, parsed and never evaluated; None if it is empty."""
        text = self.text(column)
        if len(text) > MAX_CELL_CHARS:
            raise self.error(
                column, f"{len(text)} characters are over the limit of {MAX_CELL_CHARS}"
            )
        try:
            return _parsed(text) if text else None
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise self.error(column, f"{text[:60]!r} is not a Python literal") from None

    def error(self, column: str, message: object) -> Misdescribed:
        place = f"entry {self.line}," if self.is_json else f"line {self.line}, column"
        return Misdescribed(f"{place} {column}: {str(message).rstrip('.')}.")


def _digest(cells: list[tuple[str, str]]) -> str:
    return hashlib.sha256(repr(cells).encode()).hexdigest()


def only_rows(rows: list[Row], patterns: str | Iterable[str] | None) -> list[Row]:
    """Those whose names are among the patterns, or match one as file names do."""
    if patterns is None:
        return rows
    lines = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = {r.line for r in rows if r.name == pattern or fnmatch.fnmatchcase(r.name, pattern)}
        if not found:
            raise AscendError(f"no case's name matches {pattern!r}; * stands for any characters.")
        lines |= found
    return [row for row in rows if row.line in lines]


def read_table(path: Path) -> list[Row]:
    """Every row that is not blank. One with a bad name or too many cells carries its `fault`."""
    text = read_text(path)
    if path.suffix.lower() == ".json" or _JSON_START.match(text):
        return _json_rows(parse_json(text, path), path)
    return _csv_rows(io.StringIO(text, newline="").readlines(), path)


def _json_rows(document: Json, path: Path) -> list[Row]:
    """ATK's cases have no names, so each gets its operator's and its id."""
    entries = [document] if isinstance(document, dict) else document
    are_cases = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if not are_cases or not any("inputs" in entry for entry in entries):
        raise AscendError(
            f"{path} must be an ATK table: a list of objects with aclnn_name and inputs."
        )
    rows, seen = [], dict[str, int]()
    for number, entry in enumerate(entries, start=1):
        operator = str(entry.get("aclnn_name") or "")
        name = f"{operator}_{whole_numbers(entry.get('id', number - 1))}"
        cells = [name, operator, json.dumps(entry.get("inputs"), sort_keys=True)]
        row = Row(number, _ATK_COLUMNS, cells, is_json=True)
        problem = _name_fault(row.name, seen, number, "in entry")
        rows.append(dataclasses.replace(row, fault=problem and str(row.error("id", problem))))
    return rows


def _csv_rows(lines: list[str], path: Path) -> list[Row]:
    skipped, delimiter, header = _find_header(lines, path)
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise AscendError(
            f"{path}, line {skipped + 1}: the column {listed(sorted(repeated))} appears twice."
        )
    is_framework = "api_name" in header and "op_name" not in header
    required = _FRAMEWORK_COLUMNS if is_framework else _KERNEL_COLUMNS
    if missing := [name for name in required if name not in header]:
        raise AscendError(f"{path}, line {skipped + 1}: the header lacks {listed(missing)}.")
    columns = {name: index for index, name in enumerate(header) if name}
    rows, seen = [], dict[str, int]()
    for line, cells, fault in _records(lines, skipped + 1, delimiter):
        row = Row(line, columns, cells)
        if row.name.lower() == _NAME:
            continue  # tables that were joined keep their headers
        if not fault and any(cell.strip() for cell in cells[len(header) :]):
            fault = f"line {line}: more cells than columns; quote any that hold {delimiter!r}."
        if not fault and len(cells) <= max(columns.values()):
            fault = f"line {line}, column {header[len(cells)]}: the row ends before it."
        if not fault and (problem := _name_fault(row.name, seen, line)):
            fault = str(row.error(_NAME, problem))
        rows.append(dataclasses.replace(row, fault=fault))
    if not rows:
        raise AscendError(f"{path} has a header and no cases.")
    return rows


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t":
            cells = next(
                csv.reader(
                    [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
                ),
                [],
            )
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if _NAME in header:
                return index, delimiter, header
    raise AscendError(
        f"{path} has no header with {_NAME} in its first {_TITLE_LINES} lines; give the kit's "
        "CSV, or ATK's JSON."
    )


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str], str]]:
    """(line number, cells, fault). A broken quote spoils its own line, and reading goes on."""
    while start < len(lines):
        rest = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            first = lines[start].split(delimiter)[0][:MAX_NAME_BYTES]
            yield start + 1, [first], f"line {start + 1}: broken CSV ({error}); check its quotes."
            start += 1
            continue
        filled = [cell for cell in cells if cell.strip()]
        if filled and not (len(filled) == 1 and filled[0].startswith("#")):
            yield start + 1, cells, ""
        start += reader.line_num


def _name_fault(name: str, seen: dict[str, int], line: int, unit: str = "on line") -> str:
    if not name:
        return "the case has no name"
    if name.startswith(".") or not name.isprintable() or set(name) & set("/\\:"):
        return f"{name[:60]!r} has a leading dot, a slash, a colon or a control character"
    try:
        if len(os.fsencode(name)) > MAX_NAME_BYTES:
            return f"the name is over {MAX_NAME_BYTES} bytes"
    except UnicodeEncodeError:
        return f"{name[:60]!a} cannot be a file name in this locale; set PYTHONUTF8=1"
    # Some file systems ignore case and accents' encoding.
    first = seen.setdefault(unicodedata.normalize("NFC", name).casefold(), line)
    return f"{name!r} is a duplicate of the name {unit} {first}" if first != line else ""


def write_table(
    path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]], replace: bool = False
) -> None:
    """Another table at that path may have been edited, so it goes only with `replace`."""
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    data = text.getvalue().encode()
    if not replace and path.is_file() and path.stat().st_size and path.read_bytes() != data:
        raise AscendError(f"{path} exists and holds another table; give --force to replace it.")
    with atomic_file(path) as file:
        file.write(data)
