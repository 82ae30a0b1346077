"""Tensors that a kernel printed into its log with DumpTensor, to six decimals."""

import collections
import functools
import re
from pathlib import Path

import numpy as np

from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.bundles import Member
from ascendjax.io.text import ENCODINGS, read_text

DECIMALS = 6
RESOLUTION = 0.5 * 10.0**-DECIMALS
_HEADER = re.compile(r"DumpTensor:\s*(desc\s*=[^\r\n]*)")
_FIELD = re.compile(r"(\w+)\s*=\s*([^,\s]+)")
_VALUE = r"(?:[-+]?(?:nan|inf|\d[\d.]*(?:e[-+]?\d+)?)|-)"
_LINE_OF_VALUES = re.compile(rf"[\s\[\],]*+(?:{_VALUE}(?:[\s\[\],]++|$))*+", re.IGNORECASE)


def printed_members(path: Path) -> dict[str, Member]:
    """Named by `desc`; where a tag repeats, as 5.0, 5.1 and so on."""
    # A log may hold stray bytes, and only its ASCII matters.
    _, *parts = _HEADER.split(read_text(path, (*ENCODINGS, "latin_1")))
    headers = [dict(_FIELD.findall(header)) for header in parts[::2]]
    totals, seen = (
        collections.Counter(h.get("desc", "") for h in headers),
        collections.Counter[str](),
    )
    members = {}
    for header, body in zip(headers, parts[1::2], strict=True):
        tag = header.get("desc", "")
        name = f"{tag}.{seen[tag]}" if totals[tag] > 1 else tag
        seen[tag] += 1
        description = (
            f"{header.get('data_type')}[{header.get('dump_size', '')}] in {header.get('position')}"
        )
        members[name] = Member(
            description, functools.partial(_values, f"{path}:{name}", header, body)
        )
    return members


def _values(where: str, header: dict[str, str], body: str) -> np.ndarray:
    """Flat, and without the dashes that stand for values which were not dumped."""
    dtype = as_dtype(header.get("data_type", "").lower().removeprefix("dt_"), f"{where}: data_type")
    lines, depth = [], 0
    # Other lines of the log may come before the list, or between its lines.
    for line in filter(_LINE_OF_VALUES.fullmatch, body.splitlines()):
        if depth or line.lstrip().startswith("["):
            lines.append(line)
            if (depth := depth + line.count("[") - line.count("]")) <= 0:
                break
    words = [word for word in re.split(r"[\s\[\],]+", " ".join(lines)) if word not in ("", "-")]
    size, is_shaped = header.get("dump_size", ""), "".join(lines).count("[") > 1
    if depth or not words or (size.isdecimal() and len(words) != int(size) and not is_shaped):
        raise AscendError(
            f"{where} has {len(words)} values of {size or 'a list'}; it may be cut short."
        )
    try:
        if is_float(dtype):
            return narrowed(np.array(words, float), dtype)
        return np.array(list(map(int, words)), dtype)
    except (ValueError, OverflowError) as error:
        raise AscendError(f"{where} holds a value that is no {dtype}: {error}.") from None


def nearest_that_prints_alike(printed: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Printing loses a small value's digits. This gives them the benefit of the doubt."""
    if not is_float(printed.dtype):
        return printed
    with np.errstate(all="ignore"):
        shown, wanted = printed.astype(float).round(DECIMALS), other.astype(float)
        near = narrowed(
            wanted.clip(shown - 0.999 * RESOLUTION, shown + 0.999 * RESOLUTION), printed.dtype
        )
        best = np.where(near.astype(float).round(DECIMALS) == shown, near, printed)
        is_alike = np.abs(wanted - shown) <= RESOLUTION * (1 + 1e-9)
        is_alike |= np.isnan(wanted) & np.isnan(shown)
    return np.where(is_alike, narrowed(other, printed.dtype), best)
