"""Which of a folder's files we wrote, and whether they are for the row as it is now."""

import dataclasses
import hashlib
import math
from typing import NamedTuple

from ascendjax.io.runs.replay_folder import Record, bytes_of, checksum
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.verification.pieces import against_inputs

_CLOCK_SLACK_SECONDS = 2


class Provenance(NamedTuple):
    record: Record | None
    """With checksums, even if it was stored without."""
    is_for_this_row: bool
    missing: list[str]
    changed: list[str]
    """Or never written by us."""


def provenance_of(files: CaseFiles, present: set[str]) -> Provenance:
    """`present` are the names of the folder's files."""
    record = files.folder.record()
    if record is None:
        return Provenance(None, False, sorted(files.sizes.keys() - present), sorted(present))
    if record.data is None:
        record = _with_checksums(files, record, present)
    return Provenance(
        record,
        record.data == files.data_digest and record.files == files.sizes,
        sorted(record.files.keys() - present),
        sorted(name for name in present if not files.is_intact(record, name)),
    )


def _with_checksums(files: CaseFiles, record: Record, present: set[str]) -> Record:
    """The oldest records hold only sizes. Drawing and computing again tells the rest."""
    folder = files.folder
    stats = {name: (folder.path / name).stat() for name in present}
    sums = {
        k: checksum(folder.path / k) for k, s in stats.items() if s.st_size == record.files.get(k)
    }
    if record.files == files.sizes:
        drawn = {name: bytes_of(files.draw(name, record.seed).stored) for name in files.slots}
        others = tuple(
            k for k, data in drawn.items() if hashlib.sha256(data).hexdigest() != sums.get(k)
        )
        is_whole = sums.keys() == files.sizes.keys()
        is_same_row = record.row == files.row.digest
        if (is_same_row or not others) and is_whole and _goldens_agree(files):
            return Record(record.row, record.seed, record.files, files.data_digest, sums, others)
        if is_same_row:
            doubted = others or (tuple(files.outputs) if is_whole else ())
            sums = {name: digest for name, digest in sums.items() if name not in doubted}
            return dataclasses.replace(record, data=files.data_digest, checksums=sums)
    # The row that they were drawn for is unknown, so only their age can speak for them.
    written = folder.record_path.stat().st_mtime + _CLOCK_SLACK_SECONDS
    sums = {name: digest for name, digest in sums.items() if stats[name].st_mtime <= written}
    return dataclasses.replace(record, data="", checksums=sums)


def _goldens_agree(files: CaseFiles) -> bool:
    """With the stored inputs. Those goldens were float32 sums, so they get the worst-case bound."""
    goldens, arguments = [files.read(name) for name in files.outputs], files.stored_arguments
    if files.operation.references is None:
        computed = files.compute_goldens(arguments).tensors.values()
        return all(
            bytes_of(a.stored) == bytes_of(b) for a, b in zip(goldens, computed, strict=True)
        )
    pairs = zip(goldens, filter(None, files.operation.references(arguments)), strict=True)
    return all(against_inputs(g, r, math.sqrt(r.terms) + 1, False).passed for g, r in pairs)
