"""Tilings in pasted debug logs: one `name: value` a line, or many to a line."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator

from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.fields import (
    ALIASES,
    KNOWN,
    OF_THE_950,
    REQUIRED,
    OtherTiling,
    StoredTiling,
    refuse_row_mode,
    refuse_the_950,
    split_from,
    tiling_from,
)

_PROCESS = re.compile(r"\]\s*\w+\((\d+),")
# A value must end cleanly: "48.5", "0x30" and "1,728" are not read as their first digits.
_PAIR = re.compile(r"\b([A-Za-z]\w*)\s*[:=]\s*(-?\d{1,20}|true|false)(?!\w|[.,]\d)")
_OTHER_OPERATOR = re.compile(
    r"OpName:\s*\[(\w*(?:Conv2D|Backprop|Transpose|MatMul)\w*)", re.IGNORECASE
)
_WEIGHT_TYPE = re.compile(r"weight desc.*dtype:\s*DT_(FLOAT16|BF16|FLOAT)\b")
_TYPES = {"FLOAT16": "float16", "BF16": "bfloat16", "FLOAT": "float32"}
_WORDS = {"false": 0, "true": 1}


_REQUIRED = frozenset(REQUIRED)


@dataclasses.dataclass
class _Run:
    """What the operator says of a call, apart from its tiling."""

    values: dict[str, int]
    dtype: str | None = None


@dataclasses.dataclass
class _Entry:
    line: int
    cause: str = ""
    """The first value that set this apart from the tiling before."""
    values: dict[str, int] = dataclasses.field(default_factory=dict)
    run: "_Run | None" = None
    is_row_mode: bool = False

    @property
    def is_complete(self) -> bool:
        """One for the 950 never has all of our fields."""
        names = self.values.keys()
        return names >= _REQUIRED or not names.isdisjoint(OF_THE_950)

    def echoes(self, other: "_Entry") -> bool:
        """Whether this only repeats some of a finished tiling, as summary lines do."""
        return not self.is_complete and self.values.items() <= other.values.items()


def parse_log(text: str, where: str) -> Iterator[StoredTiling | OtherTiling]:
    """The operator prints one call's tiling up to six times, which counts as once."""
    processes, others = collections.defaultdict[str, _Process](_Process), dict[str, int]()
    for number, process, message, operator in _messages(text):
        if operator is None:
            processes[process].read(number, message, where)
        elif _known_pairs(message):
            others.setdefault(operator, number)
    for operator, number in others.items():
        yield OtherTiling(
            f"{where}, line {number}, is a tiling of {operator}, which is not modelled."
        )
    entries = (entry for process in processes.values() for entry in process.finished())
    distinct: dict[str, _Entry] = {}
    found = []
    for entry in sorted(entries, key=lambda entry: entry.line):
        key = repr((sorted(entry.values.items()), entry.run and entry.run.values))
        first = distinct.setdefault(key, entry)
        first.is_row_mode |= entry.is_row_mode
        if first is entry or entry.run is None:
            found.append(key)
    if not distinct and not others:
        raise AscendError(
            f"{where} holds no tiling. Give JSON, the binary struct, or a DEBUG log with lines "
            "such as `mL0: 48`."
        )
    parsed: dict[str, StoredTiling | OtherTiling] = {}
    for key, entry in distinct.items():
        try:
            parsed[key] = _stored(entry, f"{where}: the tiling from line {entry.line}{entry.cause}")
        except OtherTiling as reason:
            parsed[key] = reason
    yield from (parsed[key] for key in found)


def _stored(entry: _Entry, where: str) -> StoredTiling:
    refuse_the_950(entry.values, where)
    if entry.is_row_mode:
        refuse_row_mode(where)
    stored = tiling_from(
        entry.values, where, " If long lines were wrapped or cut short, paste them whole."
    )
    if (run := entry.run) is None:
        return stored
    dtype = run.dtype or ("float32" if run.values.get("k0") == 8 else None)
    given = {"batch": run.values.get("batch"), "bias": run.values.get("hasBias"), "dtype": dtype}
    setting = stored.setting | {
        k: bool(v) if k == "bias" else v for k, v in given.items() if v is not None
    }
    return stored._replace(setting=setting, split=split_from(run.values, where))


class _Process:
    """The tilings that one process printed, as far as its lines have been read."""

    def __init__(self) -> None:
        self.entries, self.enters_row_mode = [_Entry(0)], False

    def read(self, line: int, message: str, where: str) -> None:
        last = self.entries[-1]
        if "Entering HW_Mode" in message:
            self.enters_row_mode = True
        elif "batchDim" in message and "kL0" not in message:
            self.entries.append(_Entry(line, run=_Run(dict(_pairs(message)))))
        elif last.run and (match := _WEIGHT_TYPE.search(message)):
            last.run.dtype = _TYPES[match[1]]
        else:
            for name, value in _known_pairs(message):
                _add(self.entries, line, ALIASES.get(name, name), value, where)
                if self.enters_row_mode and name == "kL0":
                    self.entries[-1].is_row_mode, self.enters_row_mode = True, False

    def finished(self) -> list[_Entry]:
        entries = [entry for entry in self.entries if entry.values]
        return entries[:1] + [
            e for before, e in itertools.pairwise(entries) if not e.echoes(before)
        ]


def _messages(text: str) -> Iterator[tuple[int, str, str, str | None]]:
    """Each line's number, process and message, and its operator if that is not ours."""
    process, operator = "", None
    for number, line in enumerate(text.splitlines(), start=1):
        # A wrapped line has no prefix, and belongs to the line before it.
        if (prefix := _PROCESS.search(line)) or "OpName" in line:
            process = prefix[1] if prefix else process
            operator = match[1] if (match := _OTHER_OPERATOR.search(line)) else None
        yield number, process, line.rpartition("]")[2] if prefix else line, operator


def _pairs(message: str) -> list[tuple[str, int]]:
    return [(k, _WORDS[v] if v in _WORDS else int(v)) for k, v in _PAIR.findall(message)]


def _known_pairs(message: str) -> list[tuple[str, int]]:
    """If the line is about a tiling. One familiar name among others, like `groups`, is chance."""
    pairs = _pairs(message)
    known = [pair for pair in pairs if pair[0] in KNOWN]
    return known if len(known) > 1 or len(known) == len(pairs) else []


def _add(entries: list[_Entry], line: int, name: str, value: int, where: str) -> None:
    entry = entries[-1]
    if name in entry.values and entry.is_complete:
        entries.append(_Entry(line, run=entry.run))
    elif entry.values.get(name, value) != value:
        if len(entries) == 1 or not entry.echoes(entries[-2]):
            raise AscendError(
                f"{where}, line {line}: {name} is {value}, but the unfinished tiling from line "
                f"{entry.line} has {entry.values[name]}; keep only whole tilings."
            )
        entries[-1] = _Entry(line, run=entry.run)
    entry = entries[-1]
    entry.line, entry.values[name] = entry.line or line, value
    old = entries[-2].values.get(name, value) if len(entries) > 1 else value
    if old != value and not entry.cause:
        entry.cause = f", where {name} is {value} and no longer {old},"
