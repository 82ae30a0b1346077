"""Files that are written whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ascendjax.core.errors import AscendError


class CannotWrite(AscendError):
    """A file could not be written, as on a full disk. This stops a whole run, not only one row."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report any `OSError` in the block as a failure to write `path`.

    The error itself often names a temporary file, which means nothing to the user.
    """
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"cannot write {path}: {error.strerror or error}.") from error


def require_writable(path: Path) -> Path:
    """Refuse a path at which no file can be made, and return it with its links resolved.

    Call this before long work, so that a typo does not waste the work.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise AscendError(f"cannot write {path}: it is a folder or a device, not a file.")
    if not target.parent.is_dir():
        raise AscendError(f"cannot write {path}: the folder {target.parent} does not exist.")
    return target


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends without an error."""
    target = require_writable(path)
    # A rename is atomic only within one file system, so the new file starts beside its target.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with writing(path):
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Make `path` hold `data`, or leave it as it was."""
    with atomic_file(path) as file:
        file.write(data)
