"""Tilings in pasted debug logs: one `name: value` a line, or many to a line.

Nothing in a log marks where a tiling ends. Fields are therefore gathered until the tiling is
complete and a name comes again. Each process is followed apart, since their lines interleave.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.fields import (
    ALIASES,
    FIELDS_OF_950,
    KNOWN_FIELDS,
    REQUIRED_FIELDS,
    StoredTiling,
    UnmodelledTiling,
    refuse_950_tiling,
    refuse_row_mode,
    split_from_fields,
    tiling_from_fields,
)

_PROCESS_ID = re.compile(r"\]\s*\w+\((\d+),")
# A value must end cleanly: "48.5", "0x30" and "1,728" are not read as their first digits.
_PAIR = re.compile(r"\b([A-Za-z]\w*)\s*[:=]\s*(-?\d{1,20}|true|false)(?!\w|[.,]\d)")
_OTHER_OPERATOR = re.compile(
    r"OpName:\s*\[(\w*(?:Conv2D|Backprop|Transpose|MatMul)\w*)", re.IGNORECASE
)
_WEIGHT_TYPE = re.compile(r"weight desc.*dtype:\s*DT_(FLOAT16|BF16|FLOAT)\b")
_DTYPE_NAMES = {"FLOAT16": "float16", "BF16": "bfloat16", "FLOAT": "float32"}
_BOOLEANS = {"false": 0, "true": 1}
_FLOAT32_K0 = 8
_REQUIRED = frozenset(REQUIRED_FIELDS)


class _Line(NamedTuple):
    number: int
    process: str
    message: str
    """The text after the logger's prefix."""
    other_operator: str | None
    """The operator that printed it, if that is not the forward Conv3D."""


@dataclasses.dataclass
class _Call:
    """This is what the operator prints about one of its calls, apart from the tiling."""

    values: dict[str, int]
    dtype: str | None = None


@dataclasses.dataclass
class _Entry:
    """An entry gathers the fields of one tiling as they are printed."""

    line: int
    """Where it starts, or 0 if that is not known yet."""
    call: _Call | None = None
    """None if the API printed it, and not the operator."""
    values: dict[str, int] = dataclasses.field(default_factory=dict)
    first_change: str = ""
    """A clause for messages, on the first value that differs from the tiling before."""
    is_row_mode: bool = False

    @property
    def is_complete(self) -> bool:
        """Tell whether it has every field. One for the 950 never would, so it counts at once."""
        names = self.values.keys()
        return names >= _REQUIRED or not names.isdisjoint(FIELDS_OF_950)

    @property
    def identity(self) -> Hashable:
        """Return a key that is equal for entries that print one tiling of one call."""
        call = None if self.call is None else tuple(self.call.values.items())
        return frozenset(self.values.items()), call

    def repeats_part_of(self, other: "_Entry") -> bool:
        """Tell whether this only repeats some fields of `other`, as summary lines do."""
        return not self.is_complete and self.values.items() <= other.values.items()


class _ProcessReader:
    """This reads the lines of one process in order, and gathers its entries."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.entries = [_Entry(line=0)]
        self.next_is_row_mode = False

    def read(self, line: _Line) -> None:
        message = line.message
        call = self.entries[-1].call
        weight_type = _WEIGHT_TYPE.search(message)
        if "Entering HW_Mode" in message:
            self.next_is_row_mode = True
        elif "batchDim" in message and "kL0" not in message:
            # The operator starts each call with a line on its shapes and its split among cores.
            self.entries.append(_Entry(line.number, _Call(dict(_find_pairs(message)))))
        elif call is not None and weight_type:
            call.dtype = _DTYPE_NAMES[weight_type[1]]
        else:
            for name, value in _find_tiling_fields(message):
                self._add_field(line.number, ALIASES.get(name, name), value)
                # Every tiling has a kL0, so that marks the one which the announcement was for.
                if self.next_is_row_mode and name == "kL0":
                    self.entries[-1].is_row_mode = True
                    self.next_is_row_mode = False

    def _add_field(self, line: int, name: str, value: int) -> None:
        """Add a field to the last entry, after starting a new one if the field belongs to that."""
        entry = self.entries[-1]
        if name in entry.values and entry.is_complete:
            self.entries.append(_Entry(line, entry.call))
        elif name in entry.values and entry.values[name] != value:
            was_only_a_summary = len(self.entries) > 1 and entry.repeats_part_of(self.entries[-2])
            if not was_only_a_summary:
                raise AscendError(
                    f"{self.where}, line {line}: {name} is {value}, but the unfinished tiling from "
                    f"line {entry.line} has {entry.values[name]}; keep only whole tilings."
                )
            self.entries[-1] = _Entry(line, entry.call)

        entry = self.entries[-1]
        entry.line = entry.line or line
        entry.values[name] = value
        if len(self.entries) > 1 and not entry.first_change:
            before = self.entries[-2].values.get(name, value)
            if before != value:
                entry.first_change = f", where {name} is {value} and no longer {before},"

    def finish(self) -> list[_Entry]:
        """Return the entries, without those that are empty or only summarise the one before."""
        entries = [entry for entry in self.entries if entry.values]
        kept = entries[:1]
        for before, entry in itertools.pairwise(entries):
            if not entry.repeats_part_of(before):
                kept.append(entry)
        return kept


def parse_log(text: str, where: str) -> list[StoredTiling | UnmodelledTiling]:
    """Return for each tiling in a log's text either the tiling, or why it is skipped."""
    readers = collections.defaultdict[str, _ProcessReader](lambda: _ProcessReader(where))
    other_operators: dict[str, int] = {}  # the first line with a tiling of each
    for line in _split_lines(text):
        if line.other_operator is None:
            readers[line.process].read(line)
        elif _find_tiling_fields(line.message):
            other_operators.setdefault(line.other_operator, line.number)

    entries = [entry for reader in readers.values() for entry in reader.finish()]
    if not entries and not other_operators:
        raise AscendError(
            f"{where} holds no tiling. Give JSON, the binary struct, or a DEBUG log with lines "
            "such as `mL0: 48`."
        )
    skipped = [
        UnmodelledTiling(f"{where}, line {number}, is a tiling of {name}, which is not modelled.")
        for name, number in other_operators.items()
    ]
    return [*skipped, *_parse_entries(entries, where)]


def _parse_entries(entries: list[_Entry], where: str) -> list[StoredTiling | UnmodelledTiling]:
    """Turn entries into tilings, in the order of their lines. Equal ones are parsed only once."""
    first_copies: dict[Hashable, _Entry] = {}
    order = []
    for entry in sorted(entries, key=lambda entry: entry.line):
        first = first_copies.setdefault(entry.identity, entry)
        first.is_row_mode |= entry.is_row_mode
        # The operator prints one call's tiling up to six times. The API prints each call's once.
        if entry is first or entry.call is None:
            order.append(entry.identity)

    parsed: dict[Hashable, StoredTiling | UnmodelledTiling] = {}
    for identity, entry in first_copies.items():
        place = f"{where}: the tiling from line {entry.line}{entry.first_change}"
        try:
            parsed[identity] = _parse_entry(entry, place)
        except UnmodelledTiling as reason:
            parsed[identity] = reason
    return [parsed[identity] for identity in order]


def _parse_entry(entry: _Entry, where: str) -> StoredTiling:
    refuse_950_tiling(entry.values, where)
    if entry.is_row_mode:
        refuse_row_mode(where)
    hint = " If long lines were wrapped or cut short, paste them whole."
    stored = tiling_from_fields(entry.values, where, hint)
    call = entry.call
    if call is None:
        return stored

    setting = dict(stored.setting)
    if "batch" in call.values:
        setting["batch"] = call.values["batch"]
    if "hasBias" in call.values:
        setting["bias"] = bool(call.values["hasBias"])
    if call.dtype is not None:
        setting["dtype"] = call.dtype
    elif call.values.get("k0") == _FLOAT32_K0:
        setting["dtype"] = "float32"
    return StoredTiling(stored.tiling, setting, split_from_fields(call.values, where))


def _split_lines(text: str) -> Iterator[_Line]:
    """Yield each line of a log, with the process and the operator that printed it."""
    # A wrapped line has no prefix, so it keeps these two from the line before it.
    process = ""
    other_operator = None
    for number, line in enumerate(text.splitlines(), start=1):
        message = line
        prefix = _PROCESS_ID.search(line)
        if prefix:
            process = prefix[1]
            message = line.rpartition("]")[2]
        if prefix or "OpName" in line:
            operator = _OTHER_OPERATOR.search(line)
            other_operator = operator[1] if operator else None
        yield _Line(number, process, message, other_operator)


def _find_pairs(message: str) -> list[tuple[str, int]]:
    """Return every `name: value` in a message whose value is a whole number or a boolean."""
    pairs = []
    for name, text in _PAIR.findall(message):
        value = _BOOLEANS[text] if text in _BOOLEANS else int(text)
        pairs.append((name, value))
    return pairs


def _find_tiling_fields(message: str) -> list[tuple[str, int]]:
    """Return the fields of a tiling in a message, or none if it is about something else."""
    pairs = _find_pairs(message)
    known = [(name, value) for name, value in pairs if name in KNOWN_FIELDS]
    # One familiar name among others, such as `groups`, is chance.
    is_chance = len(known) == 1 and len(pairs) > 1
    return [] if is_chance else known
