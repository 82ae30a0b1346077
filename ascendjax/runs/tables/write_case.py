"""Writing one case's inputs and goldens, without ever losing a file of the user's."""

import hashlib

import numpy as np

from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.threads import map_in_threads
from ascendjax.io.atomic import writing
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.replay_folder import Record, bytes_of, checksum
from ascendjax.runs.tables.case_files import NO_OUTPUT, CaseFiles
from ascendjax.runs.tables.provenance import Provenance, provenance_of

_MOST_ATTEMPTS, _SMALL_CASE_BYTES, _LARGE_CASE_BYTES = 32, 2**18, 2**25


def write_case(files: CaseFiles, seed: int, changed: str | None) -> CaseRecord:
    """The status is "written", or "kept" if the folder already holds this row at this seed."""
    folder = files.folder
    found = provenance_of(files, folder.names())
    record = found.record
    is_sound = found.is_for_this_row and not (found.missing or found.changed)
    if record and is_sound and (record.seed == seed or record.adopted):
        if record != folder.record():
            with writing(folder.path):
                folder.write_record(record)
        return _outcome(files, "kept", record)

    adopted = _inputs_to_adopt(files, found, changed)
    contents, backend = _contents(files, seed, adopted)
    is_large = sum(files.sizes.values()) > _LARGE_CASE_BYTES
    digests = map_in_threads(hashlib.sha256, contents.values(), is_large)
    sums = {name: digest.hexdigest() for name, digest in zip(contents, digests, strict=True)}
    sums |= {name: checksum(folder.path / name) for name in adopted}
    at_risk = [k for k in _users_files(found) if checksum(folder.path / k) != sums.get(k)]
    if at_risk and (record is None or changed is None):
        raise _refusal(files, found, at_risk)
    with writing(folder.path):
        new = Record(files.row.digest, seed, files.sizes, files.data_digest, sums, adopted, backend)
        folder.write(new, contents, adopted)
    return _outcome(files, "written", new)


def _users_files(found: Provenance) -> list[str]:
    adopted = found.record.adopted if found.record else ()
    return sorted({*found.changed, *adopted} - set(found.missing))


def _inputs_to_adopt(files: CaseFiles, found: Provenance, changed: str | None) -> tuple[str, ...]:
    inputs = [name for name in _users_files(found) if name.startswith("input")]
    if changed != "adopt":
        # Inputs that were adopted before stay, for as long as they and the row do.
        return tuple(k for k in inputs if found.is_for_this_row and k not in found.changed)
    for name in inputs:
        size = (files.folder.path / name).stat().st_size
        if size != files.sizes.get(name):
            needs = listed(f"{k} of {files.sizes[k]} bytes" for k in files.slots)
            raise AscendError(
                f"cannot adopt {files.folder.path / name} of {size} bytes: the row takes {needs}."
            )
    return tuple(name for name in inputs if name in files.slots)


def _contents(
    files: CaseFiles, seed: int, adopted: tuple[str, ...]
) -> tuple[dict[str, memoryview], str]:
    """Every file but the adopted ones, and the backend. A small case is redrawn to let it fail."""
    may_redraw = not adopted and sum(files.sizes.values()) <= _SMALL_CASE_BYTES
    # If no attempt will do, the data is the first one's.
    for attempt in (*range(_MOST_ATTEMPTS), 0) if may_redraw else (0,):
        inputs = {
            k: files.read(k) if k in adopted else files.draw(k, seed, attempt) for k in files.slots
        }
        goldens, backend = files.compute_goldens(files.case.arguments(list(inputs.values())))
        if not (may_redraw and goldens) or _can_fail(next(iter(goldens.values()))):
            break
    tensors = {name: view.stored for name, view in inputs.items() if name not in adopted} | goldens
    absent = {name: memoryview(b"") for name, size in files.sizes.items() if not size}
    return absent | {name: bytes_of(tensor) for name, tensor in tensors.items()}, backend


def _can_fail(golden: np.ndarray) -> bool:
    """Whether it holds a finite value other than zero. Nearly always, the first few do."""
    parts = golden.reshape(-1)[:64], golden
    return any(((p != 0) & (np.isfinite(p) if is_float(p.dtype) else True)).any() for p in parts)


def _refusal(files: CaseFiles, found: Provenance, names: list[str]) -> AscendError:
    if found.record is None:
        return AscendError(
            f"{files.folder.path} holds {listed(names)}, which `golden` did not write. Move the "
            "folder; or leave only inputs in it, and give --changed adopt to compute their golden."
        )
    what = "has changed" if set(names) & set(found.changed) else "is your own, and the row changed"
    return AscendError(
        f"{listed(names)} in {files.folder.path} {what}. Give --changed adopt to keep your inputs "
        "and compute their golden, or --changed redraw to replace them."
    )


def _outcome(files: CaseFiles, status: str, record: Record) -> CaseRecord:
    warnings = ["the golden is for inputs that were not drawn from the seed"] * bool(record.adopted)
    if not files.outputs:
        warnings.append(NO_OUTPUT)
    if files.folder.path.name != files.folder.safe_name:
        warnings.append(
            "the kit will not look in a folder of that name; remove it to get a new one"
        )
    return CaseRecord(
        name=files.row.name,
        line=files.row.line,
        status=status,
        warnings=warnings,
        backend=record.backend,
    )
