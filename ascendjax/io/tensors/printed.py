"""Tensors that a kernel printed into its log with DumpTensor, to six decimals."""

import codecs
import collections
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

_HEADER = re.compile(r"DumpTensor:\s*(desc\s*=[^\r\n]*)")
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
    if not _PRINTABLE_ASCII.fullmatch(head):
        return False
    # Raw values can all be printable by chance, but they do not spell out number after number.
    return len(_GAP_BETWEEN_NUMBERS.findall(head)) >= max(len(head) // 64, 3)


def printed_members(path: Path) -> dict[str, Member]:
    """Return a log's tensors under their `desc` tags. A repeated 5 gives 5.0, 5.1 and so on."""
    # Splitting gives the text before the first header, and then headers and bodies in turn.
    pieces = _HEADER.split(read_log(path))
    headers = [dict(_HEADER_FIELD.findall(text)) for text in pieces[1::2]]
    bodies = pieces[2::2]

    totals = collections.Counter(header.get("desc", "") for header in headers)
    seen = collections.Counter[str]()
    members = {}
    for header, body in zip(headers, bodies, strict=True):
        tag = header.get("desc", "")
        name = f"{tag}.{seen[tag]}" if totals[tag] > 1 else tag
        seen[tag] += 1
        size = header.get("dump_size", "")
        description = f"{header.get('data_type')}[{size}] in {header.get('position')}"
        load = functools.partial(_parse_values, f"{path}:{name}", header, body)
        members[name] = Member(description, load)
    return members


def _parse_values(where: str, header: dict[str, str], body: str) -> np.ndarray:
    """Return the values that follow one header as a flat array, without those not dumped."""
    type_name = header.get("data_type", "").lower().removeprefix("dt_")
    dtype = as_dtype(type_name, f"{where}: data_type")
    text = _first_list(body)
    words = [word for word in re.split(r"[\s\[\],]+", text) if word not in ("", "-")]

    size = header.get("dump_size", "")
    is_unclosed = text.count("[") != text.count("]")
    # A tensor that is printed with a shape shows as many values as that shape has.
    is_nested = text.count("[") > 1
    has_wrong_count = size.isdecimal() and len(words) != int(size) and not is_nested
    if is_unclosed or not words or has_wrong_count:
        raise AscendError(
            f"{where} has {len(words)} values of {size or 'a list'}; it may be cut short."
        )
    try:
        if is_float(dtype):
            return narrowed(np.array(words, float), dtype)
        return np.array([int(word) for word in words], dtype)
    except (ValueError, OverflowError) as error:
        raise AscendError(f"{where} holds a value that is no {dtype}: {error}.") from None


def _first_list(body: str) -> str:
    """Return the first list in brackets of a log's text, joined into one line."""
    lines = []
    open_brackets = 0
    for line in body.splitlines():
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
