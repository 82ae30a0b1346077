"""Users' small text and JSON files."""

import json
import math
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer

from ascendjax.core.errors import AscendError

Json: TypeAlias = Any
"""Whatever a file held, until its reader has checked it."""

MAX_TEXT_BYTES = 2**26
ENCODINGS = ("utf_8", "utf_32", "utf_16", "gbk")


def read_small_file(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise AscendError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB; cut it down.")
    return data


def read_text(path: Path, encodings: tuple[str, ...] = ENCODINGS) -> str:
    # Of those that can decode it, the first. A score would rest on too few words.
    found = charset_normalizer.from_bytes(
        read_small_file(path), cp_isolation=[*encodings], threshold=math.inf
    )
    if not found:
        raise AscendError(f"{path} is not text in UTF-8, UTF-16 or GBK; save it as UTF-8.")
    return str(min(found, key=lambda match: [*encodings, "ascii"].index(match.encoding)))


def parse_json(text: str, path: Path) -> Json:
    """Like `json.loads`, but a key that an object gives two values is refused."""

    def unambiguous(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        result: dict[str, Json] = {}
        for key, value in pairs:
            if key in result and result[key] != value:
                raise AscendError(f"{path} gives {key} as both {result[key]!r} and {value!r}.")
            result[key] = value
        return result

    try:
        return json.loads(text, object_pairs_hook=unambiguous)
    except AscendError:
        raise
    except (ValueError, RecursionError) as error:
        raise AscendError(f"{path} is not valid JSON: {error}.") from error


def whole_numbers(value: Json) -> Json:
    """`value` with floats such as 16.0, which some tools write for 16, as ints."""
    if isinstance(value, list):
        return [whole_numbers(item) if isinstance(item, float) else item for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
