"""A profile's rows, added up by kernel as they stream past, so that memory stays bounded."""

import collections
import csv
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.text import CSV_DELIMITERS, open_text

MAX_KERNELS = 10_000
"""Of the kernels that differ in type or shapes, only so many are told apart."""
_HEADER_LINES = 50

_SPELLINGS = {
    "name": ("name", "op name"),
    "type": ("type", "op type"),
    "core": ("accelerator core", "task type"),
    "duration": ("duration(us)", "task duration(us)", "average duration(us)"),
    "cores": ("block dim", "block num"),
    "hf32": ("hf32 eligible",),
    "input_shapes": ("input shapes",),
    "dtypes": ("input data types",),
    "input_formats": ("input formats",),
    "output_shapes": ("output shapes",),
    "output_formats": ("output formats",),
    "core_time": ("aicore time(us)",),
    "cycles": ("aic total cycles",),
    "occupancy": ("cube utilization(%)",),
    "first_generation": ("total cycles",),
    "cube": ("aic mac ratio", "mac ratio"),
    "mte1": ("aic mte1 ratio", "mte1 ratio"),
    "mte2": ("aic mte2 ratio", "mte2 ratio"),
    "fixpipe": ("aic fixpipe ratio",),
    "scalar": ("aic scalar ratio", "scalar ratio"),
}
"""Each field, with the titles that the profiler's versions give its column."""
_PIPES = ("cube", "mte1", "mte2", "fixpipe", "scalar")
_CUBE_CORES = ("AI_CORE", "MIX_AIC")
_CUBE_TYPE = re.compile(r"conv[23]d|matmul|gemm", re.IGNORECASE)
_GROUPED_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


class Signature(NamedTuple):
    """What the calls of one kernel have in common, as the file writes it."""

    type: str
    input_shapes: str
    dtypes: str
    input_formats: str
    output_shapes: str
    output_formats: str
    hf32: str
    cores: str


@dataclasses.dataclass
class Calls:
    """The rows that have one signature."""

    name: str
    line: int
    """Both are those of the first."""
    count: int = 0
    microseconds: float = 0.0
    busy: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """For each pipe that was recorded, its busy share times the duration."""


@dataclasses.dataclass
class Totals:
    """All that is kept of a profile."""

    kernels: dict[Signature, Calls] = dataclasses.field(default_factory=dict)
    """Those that run on the cube."""
    conversions: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    """The shapes that went into a layout conversion, and that came out."""
    rows: int = 0
    microseconds: float = 0.0
    conversion_microseconds: float = 0.0
    surplus_microseconds: float = 0.0
    """The time of the cube's kernels beyond `MAX_KERNELS`."""
    untimed_rows: int = 0
    clocks: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    core_counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    """How many kernels point to each clock, in MHz, and to each number of cores."""
    is_first_generation: bool = False


def parse_shapes(text: str) -> list[Shape]:
    """Read shapes such as "32,3;64". An empty one is a scalar's. Give none if they are unknown."""
    if not re.fullmatch(r"[\d,; ]+", text):
        return []
    return [tuple(map(int, re.findall(r"\d+", shape))) for shape in text.split(";")]


def is_profile(path: Path) -> bool:
    """Tell whether a file has the header of a profile."""
    with open_text(path) as file:
        return _find_header(file) is not None


def read_profile(path: Path) -> Totals:
    """Add up a `kernel_details.csv` or an `op_summary`."""
    totals = Totals()
    with open_text(path) as file:
        header = _find_header(file)
        if header is None:
            raise AscendError(
                f"{path} is no kernel_details.csv or op_summary: its first {_HEADER_LINES} lines "
                "have no header with Duration(us) or Task Duration(us)."
            )
        totals.is_first_generation = "first_generation" in header.columns
        reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                _add_row(totals, _Row(cells, header, path, header.line + reader.line_num))
        except csv.Error as error:
            line = header.line + reader.line_num
            raise AscendError(f"{path}, line {line}: broken CSV ({error}).") from None
    if not totals.rows:
        raise AscendError(f"{path} has no row with a duration.")
    return totals


class _Header(NamedTuple):
    columns: dict[str, int]
    """The place of each field that the file has."""
    titles: list[str]
    delimiter: str
    line: int


def _find_header(lines: Iterator[str]) -> _Header | None:
    """Read up to the header, and return it."""
    for number, line in enumerate(itertools.islice(lines, _HEADER_LINES), start=1):
        for delimiter in CSV_DELIMITERS:
            titles = [title.strip(' "\r\n\t') for title in line.split(delimiter)]
            plain = [" ".join(title.lower().replace("_", " ").split()) for title in titles]
            places = {title.replace(" (", "("): place for place, title in enumerate(plain)}
            columns = {
                field: places[spelling]
                for field, spellings in _SPELLINGS.items()
                for spelling in spellings
                if spelling in places
            }
            if "duration" in columns and len(columns) > 1:
                return _Header(columns, titles, delimiter, number)
    return None


class _Row(NamedTuple):
    cells: list[str]
    header: _Header
    path: Path
    line: int

    def text(self, field: str) -> str:
        """Return a cell without its quotes and spaces, or "" if the value is missing."""
        place = self.header.columns.get(field, len(self.cells))
        text = self.cells[place].strip(' "\t\xa0') if place < len(self.cells) else ""
        return "" if text in ("N/A", "NA", "nan") else text

    def number(self, field: str) -> float | None:
        """Read a number, which a spreadsheet may have given a decimal comma or thousands."""
        text = self.text(field)
        if not text:
            return None
        digits = re.sub(r"[\s']", "", text).replace("%", "e-2" if field in _PIPES else "")
        if "," in digits:
            has_decimal_comma = digits.rfind(",") > digits.rfind(".") and digits.count(",") == 1
            if self.header.delimiter == "," and _GROUPED_THOUSANDS.fullmatch(digits):
                has_decimal_comma = False
            dropped = "." if has_decimal_comma else ","
            digits = digits.replace(dropped, "").replace(",", ".")
        try:
            value = float(digits)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            title = self.header.titles[self.header.columns[field]]
            raise AscendError(
                f"{self.path}, line {self.line}: {title} is {text[:60]!r}; it must be a plain "
                "number such as 1200.5."
            )
        return value


def _add_row(totals: Totals, row: _Row) -> None:
    # Files that were joined repeat their header, and a spreadsheet may add a row of sums.
    is_a_header = row.text("duration") == row.header.titles[row.header.columns["duration"]]
    if is_a_header or not any(map(row.text, ("core", "type", "input_shapes"))):
        return
    if any(cell.strip() for cell in row.cells[len(row.header.titles) :]):
        raise AscendError(f"{row.path}, line {row.line} has more cells than columns.")
    duration = row.number("duration")
    if duration is None:
        totals.untimed_rows += 1
        return
    totals.rows += 1
    totals.microseconds += duration

    # A table of one operator has no column for it, and is named after it.
    has_types = "type" in row.header.columns or "name" in row.header.columns
    kind = (row.text("type") or row.text("name")) if has_types else row.path.stem
    if "transdata" in kind.lower():
        totals.conversion_microseconds += duration
        if len(totals.conversions) < MAX_KERNELS:
            totals.conversions.add((row.text("input_shapes"), row.text("output_shapes")))
        return
    core = row.text("core").upper()
    # On the first generation every kernel is on an AI core, whether or not it multiplies.
    multiplies = bool(_CUBE_TYPE.search(kind)) and "VECTOR" not in core and "CPU" not in core
    if multiplies or (core in _CUBE_CORES and row.number("cube") != 0):
        _add_kernel(totals, row, kind, duration)


def _add_kernel(totals: Totals, row: _Row, kind: str, duration: float) -> None:
    cores = row.number("cores")
    texts = (row.text(field) for field in Signature._fields[1:-1])
    signature = Signature(kind, *texts, cores=f"{cores:.0f}" if cores else "")  # type: ignore[misc]
    if signature not in totals.kernels:
        if len(totals.kernels) == MAX_KERNELS:
            totals.surplus_microseconds += duration
            return
        totals.kernels[signature] = Calls(row.text("name") or kind, row.line)
        _note_the_chip(totals, row, duration)
    calls = totals.kernels[signature]
    calls.count += 1
    calls.microseconds += duration
    for pipe in _PIPES:
        calls.busy[pipe] += duration * (row.number(pipe) or 0)  # type: ignore[assignment]


def _note_the_chip(totals: Totals, row: _Row, duration: float) -> None:
    """A profile names no chip, but its cycles give the clock, and the cube's use the cores."""
    cycles, core_time, cores = map(row.number, ("cycles", "core_time", "cores"))
    if not cycles or not core_time or not cores:
        return
    mhz = cycles / core_time / cores
    totals.clocks[50 * round(mhz / 50)] += 1
    percent = row.number("occupancy")
    if percent and duration:
        totals.core_counts[round(cycles / (mhz * duration) * 100 / percent)] += 1
