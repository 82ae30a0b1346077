"""Judging one case's device outputs."""

import dataclasses
import os
from collections.abc import Iterator

from ascendjax.core.errors import AscendError, listed, reason_of
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.dumps import Dump, usual_path
from ascendjax.io.runs.replay_folder import Record
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tensors.bundles import MissingReader
from ascendjax.io.tensors.file import open_tensor
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.io.tilings.file import read_one
from ascendjax.layout.view import TensorView
from ascendjax.ops.record import Output
from ascendjax.runs.tables.case_files import NO_OUTPUT, CaseFiles
from ascendjax.runs.tables.findings import Finding, case_record
from ascendjax.runs.tables.provenance import provenance_of
from ascendjax.runs.tables.settings import Validator, dump_names
from ascendjax.runs.tables.sums_judge import SumsJudge
from ascendjax.verification import standards
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.pieces import against_golden

_VENDORS_RULE = "mixed"


def examine(validator: Validator, files: CaseFiles) -> tuple[CaseRecord, list[Finding]]:
    if not files.outputs:
        raise Unmodelled(NO_OUTPUT)
    record = _require_sound(files)
    findings = list(_findings(validator, files, record))
    return case_record(files, None if record is None else record.seed, findings), findings


def _findings(validator: Validator, files: CaseFiles, record: Record | None) -> Iterator[Finding]:
    """Every mode that dumped one output must have dumped them all."""
    numbers = list(files.golden_names)
    dumps, names = validator.dumps(files.row, numbers), files.operation.outputs
    for mode in dict.fromkeys(dump.mode for dump in dumps) or ["dyn"]:
        for number in numbers:
            name = f"output {number} ({names[number]}): " * (len(names) > 1)
            found = [dump for dump in dumps if (dump.mode, dump.output) == (mode, number)]
            if not found:
                path = usual_path(validator.outputs, dump_names(files.row)[0], mode, number)
                yield Finding(name, f"the output {path} is missing.")
            for dump in found:
                label = f"{dump.path.name}: " if len(dumps) > len(numbers) else name
                yield _judge_dump(validator, files, record, dump, label)


def _judge_dump(
    validator: Validator, files: CaseFiles, record: Record | None, dump: Dump, label: str
) -> Finding:
    name, operation = files.golden_names[dump.output], files.operation
    output = files.outputs[name]
    try:
        actual = _read_dump(dump, output)
    except MissingReader:
        raise
    except AscendError as error:
        return Finding(label, str(error))
    verdicts, backend = {}, "cpu"
    if operation.references is None:
        rule = standards.resolve_standard(operation.standard, output.dtype, {})
        diagnosis = against_golden(actual, files.read(name), rule)
    else:
        judge = SumsJudge(files, record, dump.output, actual, validator.saturate)
        diagnosis = judge.diagnosis(validator.standard, validator.thresholds)
        verdicts = {diagnosis.standard.name: diagnosis.passed}
        if validator.by_both_rules and validator.standard is None:
            verdicts[_VENDORS_RULE] = judge.passes_by_counting(_VENDORS_RULE)
        elif validator.by_both_rules:
            verdicts[standards.BOUND] = judge.diagnosis(None, {}).passed
        backend = judge.backend
    diagnosis = operation.diagnose(
        _located(validator, diagnosis, dump), lambda: files.stored_arguments
    )
    return Finding(label, diagnosis, verdicts, backend)


def _located(validator: Validator, diagnosis: Diagnosis, dump: Dump) -> Diagnosis:
    """A failure, with the tiling that the device dumped. We read only the forward one."""
    if diagnosis.reference is None or diagnosis.reference.wanted != "output":
        return diagnosis
    if validator.tiling is not None:
        return diagnosis.with_tiling(validator.tiling, validator.soc.cube_cores)
    if dump.tiling is None or diagnosis.passed:
        return diagnosis
    try:
        stored = read_one(dump.tiling, None)
        return diagnosis.with_tiling(stored.tiling, validator.soc.cube_cores, stored.split)
    except (AscendError, OSError) as error:
        remark = f"The dumped tiling could not be used: {reason_of(error)}"
        return dataclasses.replace(diagnosis, remarks=(remark,))


def _require_sound(files: CaseFiles) -> Record | None:
    """A missing, stale or damaged folder is bad input, and no failure of the device."""
    path = files.folder.path
    if not path.is_dir():
        raise AscendError(f"{path} is missing; give the folder that `golden` wrote.")
    present = {name for name in os.listdir(path) if name in files.sizes}
    found = provenance_of(files, present)
    if found.record is None:
        # The kit's own folder, or one copied without its record. Only sizes can be checked.
        for name in files.slots:
            files.read(name)
    elif not found.is_for_this_row:
        if (
            str(found.record.data).partition("/")[0] == files.data_digest.partition("/")[0]
            and found.record.files == files.sizes
        ):
            raise AscendError(
                "its golden is for another chip's HF32; give `golden` the same --soc."
            )
        raise AscendError("the row has changed since its golden was written; run `golden` again.")
    elif found.missing:
        raise AscendError(f"{path} lacks {listed(found.missing)}; run `golden` to restore it.")
    elif found.changed:
        raise AscendError(
            f"{listed(found.changed)} in {path} has changed since `golden` wrote it; run that "
            "again, with --changed adopt or --changed redraw."
        )
    return found.record


def _read_dump(dump: Dump, output: Output) -> TensorView:
    if dump.dtype is not None:
        named = cells.dtype_named(dump.dtype).name
        if named not in (output.dtype.name, *output.other_dtypes):
            raise AscendError(
                f"{dump.path} is named as {named}, but the case gives {output.dtype}."
            )
    file = open_tensor(dump.path)
    if output.storage is not None and file.shape not in output.shapes:
        return TensorView(read_stored_tensor(file, output.storage), output.storage)
    return TensorView(file.read(output.dtype, *output.shapes), output.storage)
