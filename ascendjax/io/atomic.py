"""Files that are written whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ascendjax.core.errors import AscendError


class CannotWrite(AscendError):
    """A full disk or the like, which stops a whole run."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure under the user's own path, and not that of a hidden file."""
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"cannot write {path}: {error.strerror or error}.") from error


def require_writable(path: Path) -> Path:
    """The file behind any links. Call it before long work, so that a typo does not waste it."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise AscendError(f"cannot write {path}: it is a folder or a device, not a file.")
    if not target.parent.is_dir():
        raise AscendError(f"cannot write {path}: the folder {target.parent} does not exist.")
    return target


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an error."""
    target = require_writable(path)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with writing(path):
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
