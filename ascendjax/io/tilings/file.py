"""Reading and writing a tiling file of any kind. The other modules each know one kind."""

from __future__ import annotations

import enum
import json
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import write_atomically
from ascendjax.io.tensors.file import saved_tensor
from ascendjax.io.text import is_json, parse_json, read_log, read_small_file
from ascendjax.io.tilings.binary import pack_struct, unpack_struct
from ascendjax.io.tilings.document import parse_document, tiling_document
from ascendjax.io.tilings.entry_warnings import reasons_not_to_act
from ascendjax.io.tilings.fields import NamedTiling, StoredTiling, UnmodelledTiling
from ascendjax.io.tilings.header import header_text
from ascendjax.io.tilings.knowledge_base import parse_knowledge_base, updated_knowledge_base
from ascendjax.io.tilings.log import parse_log

_DUMP_SUFFIXES = (".bin", ".npy", ".pt")


class TilingFormat(enum.Enum):
    """These are the kinds of file in which tilings can be written."""

    JSON = enum.auto()
    BINARY = enum.auto()
    HEADER = enum.auto()
    KNOWLEDGE_BASE = enum.auto()


def output_format(path: Path) -> TilingFormat:
    """Return the kind of file that a name asks for. An unknown suffix means JSON."""
    if path.name.lower().endswith("_runtime_kb.json"):
        return TilingFormat.KNOWLEDGE_BASE
    if path.suffix.lower() in (".h", ".hpp"):
        return TilingFormat.HEADER
    if path.suffix.lower() == ".bin":
        return TilingFormat.BINARY
    return TilingFormat.JSON


def read_tilings(path: str | os.PathLike[str]) -> list[TConv3DApiTiling]:
    """Read tilings from a file. None is judged.

    One of a kind that is not modelled, such as the 950's, is skipped with a warning.

    Args:
        path: JSON, the API's or the operator's binary struct, a knowledge base, or a debug log.
            Its content tells which, whatever its name.

    Returns:
        Every tiling that it holds, in order.
    """
    return [stored.tiling for stored in read_stored(Path(path))]


def read_stored(path: Path, on_skip: Callable[[str], None] = warnings.warn) -> list[StoredTiling]:
    """Return a file's tilings with all that it says about them, and refuse a file that has none.

    `on_skip` is called with a message for each tiling that is not modelled.
    """
    found = _parse_file(path)
    tilings = [each for each in found if isinstance(each, StoredTiling)]
    unmodelled = [each for each in found if isinstance(each, UnmodelledTiling)]
    if unmodelled and not tilings:
        raise unmodelled[0]
    if not tilings:
        raise AscendError(f"{path} holds no tiling.")
    # A log can yield one and the same error several times.
    for reason in dict.fromkeys(unmodelled):
        on_skip(f"Skipped: {reason}")
    return tilings


def _parse_file(path: Path) -> Sequence[StoredTiling | UnmodelledTiling]:
    """Tell what kind a file is from its content, and hand it to that kind's reader.

    The name says little, since the vendor's kit gives a tiling the suffix of its tensor dumps.
    """
    where = str(path)
    data = read_small_file(path)
    tensor = saved_tensor(path, data)
    if tensor is not None:
        return [unpack_struct(tensor.tobytes(), where)]
    if _is_struct(data, path):
        return [unpack_struct(data, where)]

    text = read_log(path)
    if not is_json(text, path):
        return parse_log(text, where)
    if '"info_dict"' in text:
        return parse_knowledge_base(text, path)
    return parse_document(parse_json(text, path), where)


def _is_struct(data: bytes, path: Path) -> bool:
    """Tell a struct's bytes from text. The name only decides how a damaged file is reported."""
    # Dropping zero bytes turns ASCII that was saved as UTF-16 back into ASCII.
    names_a_field = b"kL0" in data.replace(b"\0", b"")
    if names_a_field:
        return False
    # Small fields leave runs of zero bytes in a struct. Text in UTF-16 has single ones.
    return b"\0\0\0\0" in data or path.suffix.lower() in _DUMP_SUFFIXES


def read_one(
    path: Path, index: int | None, on_skip: Callable[[str], None] = warnings.warn
) -> StoredTiling:
    """Return a file's tiling number `index`, or with None, the only one that it holds."""
    tilings = read_stored(path, on_skip)
    are_all_equal = all(stored == tilings[0] for stored in tilings)
    if index is None and are_all_equal:
        return tilings[0]
    if index is not None and index < len(tilings):
        return tilings[index]
    raise AscendError(
        f"{path} holds {len(tilings)} tiling(s); pick one with --index, from 0 to "
        f"{len(tilings) - 1}."
    )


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
            of the operator's knowledge base for `_runtime_kb.json`, and else JSON. A warning
            says why such an entry would not act.
        tiling: a static one.
        problem: JSON also records its batch, dtype, bias and hf32. An entry needs it, and so does
            the struct for float32.
        soc: JSON also records the chip.
    """
    tiling = as_static("write_tiling", tiling)
    path = Path(path)
    file_format = output_format(path)
    if file_format is TilingFormat.BINARY:
        # The struct holds nothing that depends on the chip.
        mode = resolve_setting("write_tiling", problem, "A2").mode
        write_atomically(path, pack_struct(tiling, mode))
        return

    setting = resolve_setting("write_tiling", problem, soc or "A2")
    layers = [NamedTiling("layer", tiling, problem)]
    if file_format is TilingFormat.HEADER:
        write_header(path, layers, setting.soc)
    elif file_format is TilingFormat.KNOWLEDGE_BASE:
        write_knowledge_base(path, layers, setting.soc)
    elif problem is None and soc is None:
        write_json(path, tiling_document(tiling))
    else:
        write_json(path, tiling_document(tiling, setting))


def write_header(path: Path, layers: Sequence[NamedTiling], soc: Soc) -> None:
    """Write a C++ header with a constant for each layer's tiling on the chip `soc`."""
    write_atomically(path, header_text(path.stem, layers, soc).encode())


def write_knowledge_base(
    path: Path,
    layers: Sequence[NamedTiling],
    soc: Soc,
    on_warning: Callable[[str], None] = warnings.warn,
) -> None:
    """Give a knowledge base for the chip `soc` an entry for each layer, and keep its others.

    `on_warning` is called with each reason why an entry would not act as it was tuned.
    """
    write_atomically(path, updated_knowledge_base(path, layers, soc).encode())
    for reason in reasons_not_to_act(path, layers, soc):
        on_warning(reason)


def write_json(path: Path, document: object) -> None:
    """Write any object as indented JSON."""
    write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")
