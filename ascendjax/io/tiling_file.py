"""Reading a tiling from JSON, the binary struct or a log, and writing it as the first two."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.setting import resolve_setting
from ascendjax.conv.tiling import TConv3DApiTiling, as_static
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file
from ascendjax.io.text_file import parse_json, read_small_file
from ascendjax.io.tiling_json import StoredTiling, parse_document, tiling_document
from ascendjax.io.tiling_log import parse_log
from ascendjax.io.tiling_struct import pack_struct, unpack_struct

_JSON_START = re.compile(r"\s*(\[\s*)?\{")


def read_tilings(path: str | os.PathLike[str]) -> list[TConv3DApiTiling]:
    """Every tiling in a JSON file, a 312-byte binary struct or a debug log. None is judged."""
    return [stored.tiling for stored in read_stored(Path(path))]


def read_stored(path: Path) -> list[StoredTiling]:
    data, where = read_small_file(path), str(path)
    text = data.decode("utf-8-sig", errors="replace")
    if path.suffix.lower() != ".json":
        if is_binary(path) or "\0" in text:
            return [StoredTiling(unpack_struct(data, where), {})]
        if not _JSON_START.match(text):
            return [StoredTiling(tiling, {}) for tiling in parse_log(text, where)]
    return parse_document(parse_json(data, path), where)


def read_one(path: Path, index: int | None) -> StoredTiling:
    """The only tiling of a file, or the one that the user picked."""
    found = read_stored(path)
    if (index or 0) >= len(found) or (index is None and len(found) > 1):
        raise AscendError(
            f"{path} holds {len(found)} tiling(s); pick one with --index, from 0 to "
            f"{len(found) - 1}."
        )
    return found[index or 0]


def write_tiling(
    path: str | os.PathLike[str],
    tiling: TConv3DApiTiling,
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike | None = None,
) -> None:
    """Write the binary struct if the name ends in `.bin`, else JSON; whole or not at all.

    JSON also records the chip, and the problem's batch, dtype and bias, if they are given.
    """
    tiling, path = as_static("write_tiling", tiling), Path(path)
    if is_binary(path):
        with atomic_file(path) as file:
            file.write(pack_struct(tiling))
    elif problem is None and soc is None:
        write_json(path, tiling_document(tiling))
    else:
        setting = resolve_setting("write_tiling", problem, soc or "A2")
        write_json(path, tiling_document(tiling, setting))


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def write_json(path: Path, document: Any) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")
