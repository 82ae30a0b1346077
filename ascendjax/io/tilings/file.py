"""Reading a tiling from JSON, the binary struct or a log, and writing it as the first two."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.check import check_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file
from ascendjax.io.tensors.file import open_tensor
from ascendjax.io.text import ENCODINGS, parse_json, read_small_file, read_text
from ascendjax.io.tilings import header
from ascendjax.io.tilings.binary import pack_struct, unpack_struct
from ascendjax.io.tilings.document import parse_document, tiling_document
from ascendjax.io.tilings.fields import OtherTiling, StoredTiling
from ascendjax.io.tilings.knowledge_base import (
    is_knowledge_base,
    parse_knowledge_base,
    updated_knowledge_base,
)
from ascendjax.io.tilings.log import parse_log

_JSON_START = re.compile(r"\s*(\[\s*)?\{")


def read_tilings(path: str | os.PathLike[str]) -> list[TConv3DApiTiling]:
    """Read tilings from a file. None is judged.

    One of a kind that is not modelled, such as the 950's, is skipped with a warning.

    Args:
        path: JSON, the API's or the operator's binary struct, a knowledge base, or a debug log.

    Returns:
        Every tiling that it holds, in order.
    """
    return [stored.tiling for stored in read_stored(Path(path))]


def read_stored(path: Path, on_skip: Callable[[str], None] = warnings.warn) -> list[StoredTiling]:
    found = list(_parse(path))
    ours = [each for each in found if isinstance(each, StoredTiling)]
    others = [each for each in found if isinstance(each, OtherTiling)]
    if not ours:
        raise others[0] if others else AscendError(f"{path} holds no tiling.")
    for reason in dict.fromkeys(others):
        on_skip(f"Skipped: {reason}")
    return ours


def _parse(path: Path) -> Iterable[StoredTiling | OtherTiling]:
    data, where, suffix = read_small_file(path), str(path), path.suffix.lower()
    if suffix in (".npy", ".pt"):
        data, suffix = open_tensor(path).mapped.tobytes(), ".bin"
    # Small fields leave runs of zero bytes in a struct. Text in UTF-16 has single ones.
    if suffix == ".bin" or (suffix != ".json" and b"\0" * 4 in data):
        return [unpack_struct(data, where)]
    # A log may hold stray bytes, and only its ASCII matters.
    text = read_text(path, (*ENCODINGS, "latin_1"))
    if suffix != ".json" and not _JSON_START.match(text):
        return parse_log(text, where)
    if '"info_dict"' in text:
        return parse_knowledge_base(text, path)
    return parse_document(parse_json(text, path), where)


def read_one(
    path: Path, index: int | None, on_skip: Callable[[str], None] = warnings.warn
) -> StoredTiling:
    """The only tiling of a file, or the one that the user picked."""
    found = read_stored(path, on_skip)
    if (index or 0) >= len(found) or (index is None and found.count(found[0]) < len(found)):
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
        path: gets the API's struct if it ends in `.bin`, a C++ header for `.h`, an entry
            of the operator's knowledge base for `_runtime_kb.json`, and else JSON.
        tiling: a static one.
        problem: JSON also records its batch, dtype, bias and hf32. An entry needs it, and so does
            the struct for float32.
        soc: JSON also records the chip.
    """
    tiling, path = as_static("write_tiling", tiling), Path(path)
    setting = resolve_setting("write_tiling", problem, "A2" if is_binary(path) else soc or "A2")
    if is_for_a_kernel(path):
        write_for_a_kernel(path, [("layer", tiling, problem)], setting.soc)
    elif is_binary(path):
        with atomic_file(path) as file:
            file.write(pack_struct(tiling, setting.mode))
    elif problem is None and soc is None:
        write_json(path, tiling_document(tiling))
    else:
        write_json(path, tiling_document(tiling, setting))


def is_for_a_kernel(path: Path) -> bool:
    return is_knowledge_base(path) or path.suffix.lower() in header.SUFFIXES


def write_for_a_kernel(
    path: Path, layers: Sequence[tuple[str, TConv3DApiTiling, Conv3DProblem | None]], soc: Soc
) -> None:
    """A header, or entries among those that a knowledge base already has."""
    if is_knowledge_base(path):
        known = [(problem, t) for _, t, problem in layers if problem is not None]
        if len(known) < len(layers):
            raise AscendError("write_tiling: a knowledge base's entry needs the problem; give it.")
        for problem, t in known:
            if not (check := check_tiling(t, problem, soc=soc)):
                raise AscendError(
                    f"write_tiling: the operator cannot run it: {check.reasons()[0]}."
                )
        text = updated_knowledge_base(path, known, soc)
    else:
        settings = [(name, t, resolve_setting("write_tiling", p, soc)) for name, t, p in layers]
        text = header.header_text(path.stem, settings)
    with atomic_file(path) as file:
        file.write(text.encode())


def is_binary(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def write_json(path: Path, document: object) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")
