"""Tensors that a kernel printed into its log with DumpTensor, to six decimals."""

import codecs
import collections
import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.bundles import Member
from ascendjax.io.text import read_log

DECIMALS = 6
RESOLUTION = 0.5 * 10.0**-DECIMALS
"""A printed value is at most this far from the true one."""

_TEXT_SUFFIXES = (".log", ".txt", ".csv", ".json")
_PRINTABLE_ASCII = re.compile(rb"[\t\r\n\x1b -~]+")
_GAP_BETWEEN_NUMBERS = re.compile(rb"\d[,;\s]+-?\d")

_LOG_LEVEL = re.compile(rb"\[(?:DEBUG|INFO|WARNING|ERROR|EVENT)\] ")

_MARK = "DumpTensor:"
_PROCESS_ID = re.compile(r"\((\d+),")
_TERMINAL = "terminal"
_HEADER = re.compile(r"desc\s*=")
_HEADER_FIELD = re.compile(r"(\w+)\s*=\s*([^,\s]+)")
# A lone dash stands for a value that was not dumped.
_VALUE = r"(?:[-+]?(?:nan|inf|\d[\d.]*(?:e[-+]?\d+)?)|-)"
# The quantifiers are possessive, so that a long line that does not match fails quickly.
_LINE_OF_VALUES = re.compile(rf"[\s\[\],]*+(?:{_VALUE}(?:[\s\[\],]++|$))*+", re.IGNORECASE)


def is_text(path: Path, head: bytes) -> bool:
    """Tell from a file's name and first bytes whether it is text, and not a tensor's raw bytes."""
    # Dropping zero bytes turns ASCII that was saved as UTF-16 back into ASCII.
    if path.suffix.lower() in _TEXT_SUFFIXES or b"DumpTensor" in head.replace(b"\0", b""):
        return True
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head[2:].replace(b"\0", b"")
    head = head.removeprefix(codecs.BOM_UTF8)
    if _LOG_LEVEL.match(head):
        return True
    if not _PRINTABLE_ASCII.fullmatch(head):
        return False
    # Raw values can all be printable by chance, but they do not spell out number after number.
    return len(_GAP_BETWEEN_NUMBERS.findall(head)) >= max(len(head) // 64, 3)


@dataclasses.dataclass
class _Dump:
    """A dump is one call of DumpTensor, as one of the two outputs of the runtime shows it."""

    header: dict[str, str]
    is_logged: bool
    """Whether it is from the INFO log, which repeats what is printed on the terminal."""
    lines: list[str] = dataclasses.field(default_factory=list)
    """Those that follow the header, without any prefix of the log."""

    @functools.cached_property
    def text(self) -> str:
        """Return its list of values, on one line."""
        return _first_list(self.lines)

    @functools.cached_property
    def words(self) -> list[str]:
        """Return each value as it was printed, without those that were not dumped."""
        return [word for word in re.split(r"[\s\[\],]+", self.text) if word not in ("", "-")]

    @property
    def is_closed(self) -> bool:
        """Tell whether its list was printed to the end."""
        return bool(self.words) and self.text.count("[") == self.text.count("]")

    def shows_same_values(self, other: "_Dump") -> bool:
        """Tell whether two dumps agree as far as both go."""
        shared = min(len(self.words), len(other.words))
        return self.words[:shared] == other.words[:shared]


def printed_members(path: Path) -> dict[str, Member]:
    """Return a log's tensors under their `desc` tags. A repeated 5 gives 5.0, 5.1 and so on."""
    dumps = _without_repeats(_find_dumps(read_log(path)))
    totals = collections.Counter(dump.header.get("desc", "") for dump in dumps)
    seen = collections.Counter[str]()
    members = {}
    for dump in dumps:
        header = dump.header
        tag = header.get("desc", "")
        name = f"{tag}.{seen[tag]}" if totals[tag] > 1 else tag
        seen[tag] += 1
        size = header.get("dump_size", "")
        description = f"{header.get('data_type')}[{size}] in {header.get('position')}"
        load = functools.partial(_parse_values, f"{path}:{name}", dump)
        members[name] = Member(description, load)
    return members


def _find_dumps(text: str) -> list[_Dump]:
    """Give each line to its dump. Those of the terminal and of each process's log interleave."""
    dumps: list[_Dump] = []
    latest: dict[str, _Dump] = {}  # under `_TERMINAL`, or the id of the process that logged it
    for line in text.splitlines():
        prefix, mark, message = line.partition(_MARK)
        message = message.strip()
        process = _PROCESS_ID.search(prefix) if mark else None
        log = process[1] if process else ""
        if _HEADER.match(message):
            # Only the log ends a header with a full stop.
            header = dict(_HEADER_FIELD.findall(message.removesuffix(".")))
            dump = _Dump(header, is_logged=message.endswith("."))
            dumps.append(dump)
            latest[log if dump.is_logged else _TERMINAL] = dump
        elif dumps and mark:
            latest.get(log, dumps[-1]).lines.append(message.removesuffix("."))
        elif dumps:
            latest.get(_TERMINAL, dumps[-1]).lines.append(line)
    return dumps


def _without_repeats(dumps: list[_Dump]) -> list[_Dump]:
    """Count a dump once if both the terminal and the log show it, and keep its fuller copy."""
    kept: list[_Dump] = []
    # These are places in `kept`, of dumps whose other copy has not come yet.
    unpaired = collections.defaultdict[object, list[int]](list)
    for dump in dumps:
        header = tuple(dump.header.items())
        candidates = unpaired[header, not dump.is_logged]
        place = next((each for each in candidates if kept[each].shows_same_values(dump)), None)
        if place is None:
            unpaired[header, dump.is_logged].append(len(kept))
            kept.append(dump)
        else:
            candidates.remove(place)
            kept[place] = max(kept[place], dump, key=lambda copy: (len(copy.words), copy.is_closed))
    return kept


def _parse_values(where: str, dump: _Dump) -> np.ndarray:
    """Return the values of one dump as a flat array."""
    type_name = dump.header.get("data_type", "").lower().removeprefix("dt_")
    dtype = as_dtype(type_name, f"{where}: data_type")
    words = dump.words
    size = dump.header.get("dump_size", "")
    if not dump.is_closed:
        raise AscendError(
            f"{where} has {len(words)} values of {size or 'a list'}; it may be cut short."
        )
    # Fewer are no mistake: a tensor that is printed with a shape shows only as many as that has.
    is_nested = dump.text.count("[") > 1
    if size.isdecimal() and len(words) > int(size) and not is_nested:
        raise AscendError(
            f"{where} has {len(words)} values, but a dump_size of {size}; the lines of two dumps "
            "may be mixed."
        )
    try:
        if is_float(dtype):
            return narrowed(np.array(words, float), dtype)
        return np.array([int(word) for word in words], dtype)
    except (ValueError, OverflowError) as error:
        raise AscendError(f"{where} holds a value that is no {dtype}: {error}.") from None


def _first_list(body: list[str]) -> str:
    """Return the first list in brackets among lines of a log, joined into one line."""
    lines = []
    open_brackets = 0
    for line in body:
        # Other lines of the log may come before the list, or between its lines.
        if not _LINE_OF_VALUES.fullmatch(line):
            continue
        if open_brackets == 0 and not line.lstrip().startswith("["):
            continue
        lines.append(line)
        open_brackets += line.count("[") - line.count("]")
        if open_brackets <= 0:
            break
    return " ".join(lines)


def nearest_that_prints_alike(printed: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Move each value of `printed` as close to `other` as it can go and still print the same.

    Printing loses the digits of small values, and that loss must not count as the device's error.
    """
    if not is_float(printed.dtype):
        return printed
    with np.errstate(all="ignore"):
        shown = printed.astype(float).round(DECIMALS)
        target = other.astype(float)
        # Stay just inside the interval, whose very ends could round the other way.
        reach = 0.999 * RESOLUTION
        moved = narrowed(target.clip(shown - reach, shown + reach), printed.dtype)
        # Rounding to the tensor's type can carry a value out of the interval again.
        still_prints_alike = moved.astype(float).round(DECIMALS) == shown
        closest = np.where(still_prints_alike, moved, printed)

        # The margin keeps an exact tie, which float64's own rounding could lose.
        target_prints_alike = np.abs(target - shown) <= RESOLUTION * (1 + 1e-9)
        target_prints_alike |= np.isnan(target) & np.isnan(shown)
    return np.where(target_prints_alike, narrowed(other, printed.dtype), closest)
