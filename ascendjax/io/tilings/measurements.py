"""A user's own times, each with its tiling: as JSON, or as CSV that names tiling files."""

import csv
import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.struct import Tiling, problem_of
from ascendjax.core.errors import AscendError, reason_of
from ascendjax.io.text import CSV_DELIMITERS, Json, parse_json, read_text, whole_floats_to_ints
from ascendjax.io.tilings.document import parse_items
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.io.tilings.file import read_stored

_TIME = "microseconds"
_REQUIRED_COLUMNS = ("tiling", _TIME)


class Measurement(NamedTuple):
    """This is the triple that `calibrate` takes."""

    problem: Conv3DProblem
    tiling: Tiling
    microseconds: float


class _TimedTiling(NamedTuple):
    stored: StoredTiling
    microseconds: float
    where: str


class _CsvRow(NamedTuple):
    line: int
    cells: list[str]


def read_measurements(
    path: Path, on_file: Callable[[Path], None] = lambda path: None
) -> tuple[list[Measurement], list[str], set[str]]:
    """Return a file's measurements, where each stands, and the chips that its tilings name.

    `on_file` is called with each tiling file that it names, before that is read.
    """
    text = read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{")):
        timed_tilings = _read_json(parse_json(text, path), path)
    else:
        timed_tilings = _read_csv(text, path, on_file)

    measurements = []
    chips = set()
    for timed in timed_tilings:
        tiling = timed.stored.tiling
        setting = timed.stored.setting
        problem = problem_of(
            tiling,
            batch=setting.get("batch", 1),
            dtype=setting.get("dtype", "float16"),
            bias=setting.get("bias", False),
            hf32=setting.get("hf32", False),
        )
        measurements.append(Measurement(problem, tiling, timed.microseconds))
        if "soc" in setting:
            chips.add(str(setting["soc"]))
    return measurements, [timed.where for timed in timed_tilings], chips


def _read_json(document: Json, path: Path) -> list[_TimedTiling]:
    """Read a tiling file to each of whose tilings the user has added a time."""
    timed = []
    for index, (stored, item) in enumerate(parse_items(document, str(path))):
        if _TIME not in item:
            raise AscendError(f"{path}: tiling {index} lacks {_TIME}, the time that you measured.")
        timed.append(_TimedTiling(stored, item[_TIME], f"{path}, tiling {index}"))
    return timed


def _read_csv(text: str, path: Path, on_file: Callable[[Path], None]) -> list[_TimedTiling]:
    """Read a table whose rows each give a tiling file, a time, and perhaps an index in the file."""

    @functools.cache  # many rows may name one file
    def read_file(name: str) -> list[StoredTiling]:
        on_file(path.parent / name)
        return read_stored(path.parent / name)

    header, rows = _find_table(text, path)
    timed = []
    for row in rows:
        where = f"{path}, line {row.line}"
        if any(row.cells[len(header) :]):
            raise AscendError(f"{where} has more cells than columns; write numbers with a point.")
        cells = {column: cell for column, cell in zip(header, row.cells, strict=False) if cell}
        timed.append(_parse_row(cells, where, read_file))
    return timed


def _find_table(text: str, path: Path) -> tuple[list[str], list[_CsvRow]]:
    """Return the header in lower case and the rows below it, under whichever delimiter fits."""
    for delimiter in CSV_DELIMITERS:
        rows = _split_rows(text, delimiter, path)
        for index, row in enumerate(rows):
            header = [cell.lower() for cell in row.cells]
            if all(column in header for column in _REQUIRED_COLUMNS):
                return header, rows[index + 1 :]
    raise AscendError(f"{path} needs a header with the columns tiling and {_TIME}.")


def _split_rows(text: str, delimiter: str, path: Path) -> list[_CsvRow]:
    """Return the rows of CSV text, leaving out blank ones and comments."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and not cells[0].startswith("#"):
                rows.append(_CsvRow(reader.line_num, cells))
    except csv.Error as error:
        raise AscendError(f"{path}, line {reader.line_num}: broken CSV ({error}).") from None
    return rows


def _parse_row(
    cells: dict[str, str], where: str, read_file: Callable[[str], list[StoredTiling]]
) -> _TimedTiling:
    """Read a row from its filled cells. `read_file` returns the tilings of the file it names."""
    for column in _REQUIRED_COLUMNS:
        if column not in cells:
            raise AscendError(f"{where}: the cell for {column} is empty.")
    microseconds = _parse_number(cells, _TIME, where)
    index = None
    if "index" in cells:
        # pandas writes 1.0 for 1 if the column has an empty cell.
        index = whole_floats_to_ints(_parse_number(cells, "index", where))

    name = cells["tiling"]
    try:
        tilings = read_file(name)
    except OSError as error:
        raise AscendError(f"{where}: cannot read the tiling file {reason_of(error)}") from error
    if index is None and len(tilings) == 1:
        return _TimedTiling(tilings[0], microseconds, where)
    if isinstance(index, int) and 0 <= index < len(tilings):
        return _TimedTiling(tilings[index], microseconds, where)
    raise AscendError(f"{where}: {name} holds {len(tilings)} tiling(s); give an index from 0.")


def _parse_number(cells: dict[str, str], column: str, where: str) -> float:
    try:
        return float(cells[column])
    except ValueError:
        raise AscendError(
            f"{where}: {column} is {cells[column][:60]!r}; write a plain number such as 1200.5."
        ) from None
