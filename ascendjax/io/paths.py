"""Paths that users give: the form `FILE:NAME`, and outputs that would replace an input."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from ascendjax.core.errors import AscendError

PathLike: TypeAlias = str | os.PathLike[str]


def split_key(path: Path) -> tuple[Path, str | None]:
    """Split `FILE:NAME` into the file and the tensor's name. A plain path gives None for a name."""
    if path.exists():
        return path, None
    # Either part may hold colons itself, so try each colon until the file exists.
    text = str(path)
    for colon in re.finditer(":", text):
        source = Path(text[: colon.start()])
        if source.is_file():
            return source, text[colon.end() :]
    return path, None


def require_not_an_input(option: str, out: Path | None, *inputs: object) -> None:
    """Refuse to write `out` if it is one of the files that are read, under any of its names.

    `option` names it in the message. An input that is None, or names no file, is passed over.
    """
    if out is None or not out.exists():
        return
    for given in inputs:
        if not isinstance(given, str | os.PathLike):
            continue
        source, _ = split_key(Path(given))
        if source.is_file() and source.samefile(out):
            raise AscendError(
                f"{option} {out} would overwrite the input {source}; give another name."
            )
