"""Tilings in pasted debug logs: one `name: value` a line, or many to a line."""

import dataclasses
import re
from collections.abc import Iterator

from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.fields import (
    ALIASES,
    KNOWN,
    REQUIRED,
    StoredTiling,
    refuse_the_950,
    tiling_from,
)

_PROCESS = re.compile(r"\]\s*\w+\((\d+),")
# A value must end cleanly: "48.5", "0x30" and "1,728" are not read as their first digits.
_PAIR = re.compile(r"\b([A-Za-z]\w*)\s*[:=]\s*(-?\d{1,20}|true|false)(?!\w|[.,]\d)")
_WORDS = {"false": 0, "true": 1}


@dataclasses.dataclass
class _Entry:
    line: int
    cause: str = ""
    """The first value that set this apart from the tiling before."""
    values: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return all(name in self.values for name in REQUIRED)

    def echoes(self, other: "_Entry") -> bool:
        """Whether this only repeats some of a finished tiling, as summary lines do."""
        return not self.is_complete and self.values.items() <= other.values.items()


def parse_log(text: str, where: str) -> list[StoredTiling]:
    by_process: dict[str, list[_Entry]] = {}
    for number, process, pairs in _tiling_lines(text):
        refuse_the_950(dict(pairs), f"{where}, line {number},")
        entries = by_process.setdefault(process, [_Entry(number)])
        for name, value in pairs:
            _add(entries, number, ALIASES.get(name, name), value, where)
    found = [
        entry
        for entries in by_process.values()
        for index, entry in enumerate(entries)
        if not (index and entry.echoes(entries[index - 1]))
    ]
    if not found:
        raise AscendError(
            f"{where} holds no tiling. Give JSON, the binary struct, or a DEBUG log with lines "
            "such as `mL0: 48`."
        )
    hint = " If long lines were wrapped or cut short, paste them whole."
    return [
        tiling_from(entry.values, f"{where}: the tiling from line {entry.line}{entry.cause}", hint)
        for entry in sorted(found, key=lambda entry: entry.line)
    ]


def _tiling_lines(text: str) -> Iterator[tuple[int, str, list[tuple[str, int]]]]:
    """Lines that are about a tiling. One familiar name among others, like `groups`, is chance."""
    process = ""
    for number, line in enumerate(text.splitlines(), start=1):
        # A wrapped line has no prefix, and belongs to the process before it.
        if prefix := _PROCESS.search(line):
            process = prefix[1]
        message = line.rpartition("]")[2] if prefix else line
        pairs = _PAIR.findall(message)
        known = [(k, _WORDS[v] if v in _WORDS else int(v)) for k, v in pairs if k in KNOWN]
        if len(known) > 1 or len(known) == len(pairs) == 1:
            yield number, process, known


def _add(entries: list[_Entry], line: int, name: str, value: int, where: str) -> None:
    entry = entries[-1]
    if name in entry.values and entry.is_complete:
        entries.append(_Entry(line))
    elif entry.values.get(name, value) != value:
        if len(entries) == 1 or not entry.echoes(entries[-2]):
            raise AscendError(
                f"{where}, line {line}: {name} is {value}, but the unfinished tiling from line "
                f"{entry.line} has {entry.values[name]}; keep only whole tilings."
            )
        entries[-1] = _Entry(line)
    entry = entries[-1]
    entry.values[name] = value
    old = entries[-2].values.get(name, value) if len(entries) > 1 else value
    if old != value and not entry.cause:
        entry.cause = f", where {name} is {value} and no longer {old},"
