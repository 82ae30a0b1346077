"""A user's own times, each with its tiling: as JSON, or as CSV that names tiling files."""

import csv
import io
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json, parse_json, read_text, whole_numbers
from ascendjax.io.tilings.document import parse_document
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.io.tilings.file import read_stored

Measurement = tuple[Conv3DProblem, Tiling, float]
_TIME = "microseconds"


def read_measurements(path: Path) -> tuple[list[Measurement], set[str]]:
    """Also the chips that the tilings name."""
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
    timed = _from_json(parse_json(text, path), path) if is_json else _from_csv(text, path)
    measurements = []
    for (t, setting, *_), time in timed:
        parts = setting.get("batch", 1), setting.get("dtype", "float16"), setting.get("bias", False)
        measurements.append((problem_of(t, *parts, setting.get("hf32", False)), t, time))
    return measurements, {str(s.setting["soc"]) for s, _ in timed if "soc" in s.setting}


def _from_json(document: Json, path: Path) -> list[tuple[StoredTiling, float]]:
    stored = parse_document(document, str(path))
    items = document.get("tilings", [document]) if isinstance(document, dict) else document
    if untimed := [index for index, item in enumerate(items) if _TIME not in item]:
        raise AscendError(f"{path}: tiling {untimed[0]} lacks {_TIME}, the time that you measured.")
    return [(each, item[_TIME]) for each, item in zip(stored, items, strict=True)]


def _from_csv(text: str, path: Path) -> list[tuple[StoredTiling, float]]:
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise AscendError(f"{path}, line {reader.line_num}: broken CSV ({error}).") from None
        rows = [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]
        headers = (
            at for at, (_, row) in enumerate(rows) if {"tiling", _TIME} <= {*map(str.lower, row)}
        )
        if (start := next(headers, None)) is not None:
            header, files = (
                [name.lower() for name in rows[start][1]],
                dict[str, list[StoredTiling]](),
            )
            return [
                _from_row(header, row, path, f"{path}, line {line}", files)
                for line, row in rows[start + 1 :]
            ]
    raise AscendError(f"{path} needs a header with the columns tiling and {_TIME}.")


def _from_row(
    header: list[str], row: list[str], path: Path, where: str, files: dict[str, list[StoredTiling]]
) -> tuple[StoredTiling, float]:
    if any(row[len(header) :]):
        raise AscendError(f"{where} has more cells than columns; write numbers with a point.")
    cells = {name: cell for name, cell in zip(header, row, strict=False) if cell}
    if missing := [column for column in ("tiling", _TIME) if column not in cells]:
        raise AscendError(f"{where}: the cell for {missing[0]} is empty.")
    name, time = cells["tiling"], _number(cells, _TIME, where)
    # pandas writes 1.0 for 1 if the column has an empty cell.
    index = whole_numbers(_number(cells, "index", where)) if "index" in cells else None
    if name not in files:
        files[name] = read_stored(path.parent / name)
    if index not in range(count := len(files[name])) and (index is not None or count > 1):
        raise AscendError(f"{where}: {name} holds {count} tiling(s); give an index from 0.")
    return files[name][index or 0], time


def _number(cells: dict[str, str], column: str, where: str) -> float:
    try:
        return float(cells[column])
    except ValueError:
        raise AscendError(
            f"{where}: {column} is {cells[column][:60]!r}; write a plain number such as 1200.5."
        ) from None
