"""Reading a tiling from JSON, the binary struct or a log, and writing it as the first two."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file
from ascendjax.io.tensors.file import open_tensor
from ascendjax.io.text import ENCODINGS, parse_json, read_small_file, read_text
from ascendjax.io.tilings.binary import pack_struct, unpack_struct
from ascendjax.io.tilings.document import parse_document, tiling_document
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.io.tilings.log import parse_log

_JSON_START = re.compile(r"\s*(\[\s*)?\{")


def read_tilings(path: str | os.PathLike[str]) -> list[TConv3DApiTiling]:
    """Read tilings from a file. None is judged.

    Args:
        path: JSON, the 312-byte binary struct, or a debug log.

    Returns:
        Every tiling that it holds, in order.
    """
    return [stored.tiling for stored in read_stored(Path(path))]


def read_stored(path: Path) -> list[StoredTiling]:
    data, where, suffix = read_small_file(path), str(path), path.suffix.lower()
    if suffix in (".npy", ".pt"):
        data, suffix = open_tensor(path).mapped.tobytes(), ".bin"
    # Small fields leave runs of zero bytes in a struct. Text in UTF-16 has single ones.
    if suffix == ".bin" or (suffix != ".json" and b"\0" * 4 in data):
        return [unpack_struct(data, where)]
    # A log may hold stray bytes, and only its ASCII matters.
    text = read_text(path, (*ENCODINGS, "latin_1"))
    if suffix == ".json" or _JSON_START.match(text):
        return parse_document(parse_json(text, path), where)
    return parse_log(text, where)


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
    """Write a tiling, whole or not at all.

    Args:
        path: gets the binary struct if its name ends in `.bin`, else JSON.
        tiling: a static one.
        problem: JSON also records its batch, dtype, bias and hf32. The struct needs it for float32.
        soc: JSON also records the chip.
    """
    tiling, path = as_static("write_tiling", tiling), Path(path)
    setting = resolve_setting("write_tiling", problem, "A2" if is_binary(path) else soc or "A2")
    if is_binary(path):
        with atomic_file(path) as file:
            file.write(pack_struct(tiling, setting.precision))
    elif problem is None and soc is None:
        write_json(path, tiling_document(tiling))
    else:
        write_json(path, tiling_document(tiling, setting))


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def write_json(path: Path, document: object) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")
