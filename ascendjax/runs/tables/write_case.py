"""Writing one case's inputs and goldens, without ever losing a file of the user's."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ascendjax.core.boxes import map_in_threads
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.io.atomic import writing
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.replay_folder import ReplayRecord, checksum
from ascendjax.layout.view import TensorView
from ascendjax.runs.tables.case_files import NO_OUTPUT, CaseFiles, Goldens
from ascendjax.runs.tables.provenance import Provenance, find_provenance
from ascendjax.verification.measurement import MOST_OVERFLOWS, MOSTLY_OVERFLOWS

_MAX_ATTEMPTS = 32
_MAX_BYTES_TO_REDRAW = 2**18
_MIN_BYTES_FOR_THREADS = 2**25


class _CaseData(NamedTuple):
    inputs: dict[str, TensorView]
    goldens: Goldens


def write_case(
    files: CaseFiles, seed: int, changed: str | None, devices: Devices | None = None
) -> CaseRecord:
    """Write a case's folder, unless it already holds this row at this seed.

    `changed` is as for `write_goldens`. The record's status is "written" or "kept".
    """
    folder = files.folder
    present = folder.names()
    provenance = find_provenance(files, present)
    if provenance.record is not None and _is_up_to_date(provenance, provenance.record, seed):
        if files.fillers.keys() - present:
            return _case_record(files, "written", _add_fillers(files, provenance.record, present))
        # A record that has just been given its checksums, or its function's digest, is kept.
        if provenance.record != files.record:
            with writing(folder.path):
                folder.write_record(provenance.record)
        return _case_record(files, "kept", provenance.record)

    users_files = _users_files(provenance, present)
    adopted = _inputs_to_adopt(files, provenance, users_files, changed)
    data = _make_data(files, seed, adopted, devices)
    files.expect_outputs(data.goldens.tensors)
    contents = _file_contents(files, data, adopted)
    checksums = _checksums(files, contents, adopted)
    _protect_users_files(files, provenance, users_files, checksums, changed)
    record = ReplayRecord(
        row=files.row.digest,
        seed=seed,
        files=files.all_sizes,
        data=files.data_digest,
        checksums=checksums,
        adopted=adopted,
        backend=data.goldens.backend,
        function=files.operation.function_digest,
    )
    with writing(folder.path):
        folder.write(record, contents, adopted)
    return _case_record(files, "written", record, _overflow_warnings(files, data.goldens))


def _overflow_warnings(files: CaseFiles, goldens: Goldens) -> list[str]:
    """Warn of a scaled result that tests little, before any time is spent on it on the device."""
    if not any(tensor.parameter == "scale" for tensor in files.inputs.values()):
        return []
    (golden,) = goldens.tensors.values()
    return [MOSTLY_OVERFLOWS] if np.isfinite(golden).mean() < 1 - MOST_OVERFLOWS else []


def _is_up_to_date(provenance: Provenance, record: ReplayRecord, seed: int) -> bool:
    """Return whether the folder can stay as it is. With adopted inputs, any seed will do."""
    if not provenance.is_for_this_row or provenance.missing or provenance.changed:
        return False
    if not provenance.is_for_this_function:
        return False
    return record.seed == seed or bool(record.adopted)


def _add_fillers(files: CaseFiles, record: ReplayRecord, present: set[str]) -> ReplayRecord:
    """Write the fillers that a sound folder lacks, and return its new record.

    The other files stay as they are, so the device's dumps for them remain valid.
    """
    contents = {name: _zeros(size) for name, size in files.fillers.items() if name not in present}
    completed = dataclasses.replace(
        record,
        files=files.all_sizes,
        checksums=record.checksums | _checksums(files, contents, adopted=()),
        adopted=tuple(name for name in record.adopted if name in present),
    )
    with writing(files.folder.path):
        files.folder.write(completed, contents, kept=present)
    return completed


def _zeros(size: int) -> memoryview:
    """Return so many zero bytes. They take no memory, as nothing writes to them."""
    return np.zeros(size, np.uint8).data


def _users_files(provenance: Provenance, present: set[str]) -> list[str]:
    """Return the names of the files that may be the user's own: changed now, or adopted before."""
    names = set(provenance.changed)
    if provenance.record is not None:
        names.update(provenance.record.adopted)
    return sorted(names & present)


def _inputs_to_adopt(
    files: CaseFiles, provenance: Provenance, users_files: list[str], changed: str | None
) -> tuple[str, ...]:
    """Return the names of the user's inputs that are to stay, in place of drawn ones."""
    # An input that the row does not take is among these too, so that it can be refused.
    names = [name for name in users_files if name.startswith("input")]
    if changed != "adopt":
        # Inputs that were adopted before stay, as long as neither they nor the row have changed.
        if not provenance.is_for_this_row:
            return ()
        return tuple(name for name in names if name not in provenance.changed)

    for name in names:
        path = files.folder.path / name
        size = path.stat().st_size
        if size != files.all_sizes.get(name):
            needed = listed(f"{each} of {files.sizes[each]} bytes" for each in files.inputs)
            raise AscendError(f"cannot adopt {path} of {size} bytes: the row takes {needed}.")
    # An empty file holds nothing of the user's.
    return tuple(name for name in names if files.all_sizes[name] > 0)


def _make_data(
    files: CaseFiles, seed: int, adopted: tuple[str, ...], devices: Devices | None
) -> _CaseData:
    """Draw the inputs and compute the goldens.

    A small case can come out as all zeros or NaN by chance, and would then catch no bug. It is
    drawn again, and if no attempt does better, it keeps the data of the first.
    """

    def make(attempt: int) -> _CaseData:
        inputs = {
            name: files.read(name) if name in adopted else files.draw(name, seed, attempt)
            for name in files.inputs
        }
        arguments = files.case.arguments(list(inputs.values()))
        return _CaseData(inputs, files.compute_goldens(arguments, devices))

    first = make(attempt=0)
    may_redraw = first.goldens.tensors and not adopted and files.total_bytes <= _MAX_BYTES_TO_REDRAW
    if not may_redraw or _can_catch_a_bug(first.goldens):
        return first
    for attempt in range(1, _MAX_ATTEMPTS):
        data = make(attempt)
        if _can_catch_a_bug(data.goldens):
            return data
    return first


def _can_catch_a_bug(goldens: Goldens) -> bool:
    """Return whether the first golden holds a finite value other than zero."""
    golden = next(iter(goldens.tensors.values()))
    # Nearly always the first few values do, and then the rest need no look.
    return _has_finite_nonzero(golden.reshape(-1)[:64]) or _has_finite_nonzero(golden)


def _has_finite_nonzero(values: np.ndarray) -> bool:
    is_nonzero = values != 0
    if is_float(values.dtype):
        is_nonzero &= np.isfinite(values)
    return bool(is_nonzero.any())


def _file_contents(
    files: CaseFiles, data: _CaseData, adopted: tuple[str, ...]
) -> dict[str, memoryview]:
    """Return the bytes of every file that is to be written, by its name."""
    # An input that is absent has an empty file.
    contents = {name: memoryview(b"") for name, size in files.sizes.items() if size == 0}
    for name, size in files.fillers.items():
        if name not in adopted:
            contents[name] = _zeros(size)
    for name, view in data.inputs.items():
        if name not in adopted:
            contents[name] = files.bytes_of(name, view.stored)
    for name, golden in data.goldens.tensors.items():
        contents[name] = files.bytes_of(name, golden)
    return contents


def _checksums(
    files: CaseFiles, contents: dict[str, memoryview], adopted: tuple[str, ...]
) -> dict[str, str]:
    """Return the checksum of every file, as it will be once the folder is written."""
    is_large = files.total_bytes > _MIN_BYTES_FOR_THREADS
    digests = map_in_threads(hashlib.sha256, contents.values(), is_large)
    checksums = {name: digest.hexdigest() for name, digest in zip(contents, digests, strict=True)}
    for name in adopted:
        checksums[name] = checksum(files.folder.path / name)
    return checksums


def _protect_users_files(
    files: CaseFiles,
    provenance: Provenance,
    users_files: list[str],
    new_checksums: dict[str, str],
    changed: str | None,
) -> None:
    """Refuse to replace a file that may be the user's with other bytes, unless that was asked."""
    path = files.folder.path
    at_risk = [name for name in users_files if checksum(path / name) != new_checksums.get(name)]
    if not at_risk:
        return
    if provenance.record is None:
        raise AscendError(
            f"{path} holds {listed(at_risk)}, which `golden` did not write. Move the "
            "folder; or leave only inputs in it, and give --changed adopt to compute their golden."
        )
    if changed is None:
        was_edited = any(name in provenance.changed for name in at_risk)
        reason = "has changed" if was_edited else "is your own, and the row changed"
        raise AscendError(
            f"{listed(at_risk)} in {path} {reason}. Give --changed adopt to keep your inputs "
            "and compute their golden, or --changed redraw to replace them."
        )


def _case_record(
    files: CaseFiles, status: str, record: ReplayRecord, of_data: Sequence[str] = ()
) -> CaseRecord:
    warnings = list(of_data)
    if record.adopted:
        warnings.append("the golden is for inputs that were not drawn from the seed")
    if not files.outputs:
        warnings.append(NO_OUTPUT)
    if files.folder.path.name != files.folder.safe_name:
        warnings.append(
            "the kit will not look in a folder of that name; remove it to get a new one"
        )
    if files.has_older_numbering:
        warnings.append(
            "the kit numbers these inputs otherwise; remove the folder to get a new one"
        )
    return CaseRecord(
        name=files.row.name,
        line=files.row.line,
        status=status,
        warnings=warnings,
        backend=record.backend,
    )
