"""Checksums that say which files a verdict is about."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from ascendjax.io.runs.dumps import Dump
from ascendjax.io.runs.replay_folder import ReplayFolder, ReplayRecord, checksum


def listing_checksum(checksums: Mapping[str, str]) -> str:
    """Return the SHA-256 of what `sha256sum` prints for some files, in the order of their names."""
    listing = "".join(f"{checksums[name]}  {name}\n" for name in sorted(checksums))
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()


def dump_checksums(root: Path, dumps: Iterable[Dump]) -> dict[str, str]:
    """Return the SHA-256 of each dump, under its path within `root`."""
    return {dump.path.relative_to(root).as_posix(): checksum(dump.path) for dump in dumps}


def replay_checksum(folder: ReplayFolder, record: ReplayRecord | None) -> str:
    """Return one checksum for a case's inputs and goldens. `record` is the folder's own."""
    if record is not None and record.checksums:
        return listing_checksum(record.checksums)
    files = [path for path in folder.path.iterdir() if path.is_file()]
    return listing_checksum({path.name: checksum(path) for path in files})
