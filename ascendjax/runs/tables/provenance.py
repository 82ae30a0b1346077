"""Finding out which of a folder's files we wrote, and whether they are for the row as it is now."""

import dataclasses
import hashlib
import os
from typing import NamedTuple

from ascendjax.io.runs.replay_folder import ReplayRecord, checksum, tensor_bytes
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.verification.judge import against_inputs
from ascendjax.verification.rules import Bound, Rule, resolve_standard

_CLOCK_TOLERANCE_SECONDS = 2


class Provenance(NamedTuple):
    """How a case's folder compares with the record that was stored when it was written."""

    record: ReplayRecord | None
    """That record, if there is one. It has checksums even if it was stored without."""
    is_for_this_row: bool
    """Whether the folder was written for the row as it is now."""
    missing: list[str]
    """The files that should be there, and are not. Fillers do not count."""
    changed: list[str]
    """The files that are not as we wrote them, or that we never wrote."""
    is_for_this_function: bool = True
    """False if the row's operation is the user's, and may no longer give the stored goldens."""


def find_provenance(files: CaseFiles, present: set[str]) -> Provenance:
    """Check a case's folder against its record. `present` names the files that are in it."""
    record = files.record
    if record is None:
        return Provenance(
            record=None,
            is_for_this_row=False,
            missing=sorted(files.sizes.keys() - present),
            changed=sorted(present),
        )
    if record.data is None:
        record = _complete_old_record(files, record, present)
    recorded_sizes = files.without_fillers(record.files)
    provenance = Provenance(
        record=record,
        is_for_this_row=record.data == files.data_digest and recorded_sizes == files.sizes,
        missing=sorted(recorded_sizes.keys() - present),
        changed=sorted(name for name in present if not files.is_intact(record, name)),
    )
    if provenance.is_for_this_row and record.function != files.operation.function_digest:
        return _with_changed_function(files, provenance, record)
    return provenance


def _with_changed_function(
    files: CaseFiles, provenance: Provenance, record: ReplayRecord
) -> Provenance:
    """Let the goldens stand only if the user's function, as it is now, gives the same bits."""
    is_sound = not provenance.missing and not provenance.changed
    if is_sound and _goldens_follow_from_inputs(files):
        renewed = dataclasses.replace(record, function=files.operation.function_digest)
        return provenance._replace(record=renewed)
    return provenance._replace(is_for_this_function=False)


def folder_warnings(files: CaseFiles, has_failed: bool = False) -> list[str]:
    """Warn if a folder holds a golden that its inputs and its row do not give."""
    if files.record is None:
        if _goldens_follow_from_inputs(files):
            return []
        return [
            "the stored golden does not follow from the row and the folder's inputs, so it was "
            "computed again; check that the device ran this row on these inputs"
        ]
    # No digest sees all that a function depends on, so this is tried before the device is blamed.
    if has_failed and files.operation.is_user_defined and not _goldens_follow_from_inputs(files):
        return [
            "the function no longer gives the stored golden; if a file or a package that it uses "
            "has changed, remove the case's folder and run `golden` again"
        ]
    return []


def _complete_old_record(files: CaseFiles, record: ReplayRecord, present: set[str]) -> ReplayRecord:
    """Add the checksums and the data digest that the oldest records lack.

    Drawing and computing the case again tells which files are ours. A file that is in doubt gets no
    checksum, so that it counts as changed.
    """
    folder = files.folder
    stats = {name: (folder.path / name).stat() for name in present}
    checksums = {
        name: checksum(folder.path / name)
        for name, stat in stats.items()
        if stat.st_size == record.files.get(name)
    }
    if record.files == files.sizes:
        other_inputs = _inputs_not_from_seed(files, record.seed, checksums)
        all_inputs_are_ours = not other_inputs
        is_complete = checksums.keys() == files.sizes.keys()
        is_same_row = record.row == files.row.digest
        # A row that was edited still fits the folder if it draws the same inputs.
        row_fits = is_same_row or all_inputs_are_ours
        if row_fits and is_complete and _goldens_follow_from_inputs(files):
            return ReplayRecord(
                row=record.row,
                seed=record.seed,
                files=record.files,
                data=files.data_digest,
                checksums=checksums,
                adopted=other_inputs,
            )
        if is_same_row:
            in_doubt = other_inputs
            if is_complete and all_inputs_are_ours:
                # The inputs are ours and the goldens do not fit them, so those were changed.
                in_doubt = tuple(files.outputs)
            trusted = {name: digest for name, digest in checksums.items() if name not in in_doubt}
            return dataclasses.replace(record, data=files.data_digest, checksums=trusted)

    # The files were written for an unknown row, so only their age can show that they are ours.
    latest = folder.record_path.stat().st_mtime + _CLOCK_TOLERANCE_SECONDS
    trusted = {name: digest for name, digest in checksums.items() if stats[name].st_mtime <= latest}
    return dataclasses.replace(record, data="", checksums=trusted)


def _inputs_not_from_seed(
    files: CaseFiles, seed: int, checksums: dict[str, str]
) -> tuple[str, ...]:
    """Return the names of the inputs whose files do not hold what the seed draws."""
    names = []
    for name in files.inputs:
        drawn = files.bytes_of(name, files.draw(name, seed).stored)
        if hashlib.sha256(drawn).hexdigest() != checksums.get(name):
            names.append(name)
    return tuple(names)


def _goldens_follow_from_inputs(files: CaseFiles) -> bool:
    """Return whether a folder's goldens are right for the inputs that it holds."""
    if files.operation.is_user_defined:
        # The function may now give other types or shapes, and so other names of files.
        has_same_names = files.fresh_goldens.keys() == files.outputs.keys()
        if not has_same_names or not files.outputs.keys() <= set(os.listdir(files.folder.path)):
            return False
    stored = {name: files.read_stored(name) for name in files.outputs}
    arguments = files.stored_arguments
    if files.operation.golden is not None:
        computed = files.fresh_goldens
        return all(
            tensor_bytes(stored[name].stored) == tensor_bytes(computed[name]) for name in stored
        )

    for name, output in files.outputs.items():
        assert output.reference_spec is not None
        reference = output.reference_spec.build(arguments)
        # Our oldest goldens and the kit's are float32 sums, in an order that may lose the most.
        rule: Rule = Bound.worst_case(reference.contraction.terms)
        exact_rule = reference.contraction.mode.exact_rule
        if exact_rule is not None:
            rule = resolve_standard(exact_rule, output.dtype, {})
        if not against_inputs(stored[name], reference, rule).passed:
            return False
    return True
