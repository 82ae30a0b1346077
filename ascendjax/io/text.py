"""Reading users' text and JSON files, in whatever encoding they were saved."""

import json
import math
import re
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import charset_normalizer

from ascendjax.core.errors import AscendError

Json: TypeAlias = Any
"""A value from a JSON file, whose type its reader has yet to check."""

MAX_TEXT_BYTES = 2**26
CSV_DELIMITERS = ",;\t"
"""Spreadsheets save with any of these, depending on the user's locale."""

_ENCODINGS = ("utf_8", "utf_32", "utf_16", "gbk")
_SNIFFED_BYTES = 2**16
_JSON_START = re.compile(r"\s*(\[\s*)?\{")


def read_small_file(path: Path) -> bytes:
    """Return the bytes of a file, and refuse one that is too large to be text of the user's."""
    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise AscendError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB; cut it down.")
    return data


def read_text(path: Path, encodings: tuple[str, ...] = _ENCODINGS) -> str:
    """Return the text of a file, in the first of `encodings` that can decode it."""
    return str(_decoded(read_small_file(path), path, encodings))


def open_text(path: Path) -> TextIO:
    """Open a text file of any size. Its first lines tell its encoding."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    if len(start) == _SNIFFED_BYTES and b"\0" not in start:
        # A character of several bytes must not be cut in two.
        start = start.rpartition(b"\n")[0]
    encoding = _decoded(start, path, _ENCODINGS).encoding
    encoding = "utf_8_sig" if encoding in ("utf_8", "ascii") else encoding
    return path.open(encoding=encoding, errors="replace", newline="")


def _decoded(
    data: bytes, path: Path, encodings: tuple[str, ...]
) -> charset_normalizer.CharsetMatch:
    matches = charset_normalizer.from_bytes(data, cp_isolation=list(encodings), threshold=math.inf)
    if not matches:
        raise AscendError(f"{path} is not text in UTF-8, UTF-16 or GBK; save it as UTF-8.")
    # The library's own ranking would rest on too few words, as these files are mostly numbers.
    preference = [*encodings, "ascii"]
    return min(matches, key=lambda match: preference.index(match.encoding))


def read_log(path: Path) -> str:
    """Return the text of a log. Stray bytes are no error, since only its ASCII matters."""
    return read_text(path, (*_ENCODINGS, "latin_1"))


def is_json(text: str, path: Path) -> bool:
    """Tell whether a file is named .json, or its text starts as an object or a list of objects."""
    return path.suffix.lower() == ".json" or _JSON_START.match(text) is not None


def parse_json(text: str, path: Path) -> Json:
    """Parse the text of the file `path`, and refuse an object that gives one key two values."""

    def build_object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        result: dict[str, Json] = {}
        for key, value in pairs:
            if key in result and result[key] != value:
                raise AscendError(f"{path} gives {key} as both {result[key]!r} and {value!r}.")
            result[key] = value
        return result

    try:
        return json.loads(text, object_pairs_hook=build_object)
    except AscendError:
        raise
    except (ValueError, RecursionError) as error:
        raise AscendError(f"{path} is not valid JSON: {error}.") from error


def whole_floats_to_ints(value: Json) -> Json:
    """Turn a float such as 16.0, which some tools write for 16, into an int.

    The items of a flat list are turned too. Anything else comes back as it is.
    """
    if isinstance(value, list):
        return [_whole_float_to_int(item) for item in value]
    return _whole_float_to_int(value)


def _whole_float_to_int(value: Json) -> Json:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
