"""Judging one case: checking its folder, finding the device's dumps, and making one record."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ascendjax.core.dtypes import type_name
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.checksums import dump_checksums, replay_checksum
from ascendjax.io.runs.dumps import Dump, find_dumps, usual_mode, usual_path
from ascendjax.io.runs.replay_folder import ReplayRecord
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import Unmodelled
from ascendjax.io.tensors.bundles import MissingReader
from ascendjax.io.tensors.file import open_tensor
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.layout.view import TensorView
from ascendjax.ops.record import Output
from ascendjax.ops.reference_spec import SumsSpec
from ascendjax.runs.tables.case_files import NO_OUTPUT, CaseFiles
from ascendjax.runs.tables.case_paths import with_paths
from ascendjax.runs.tables.judge_output import JudgedOutput, explain_output, judge_output
from ascendjax.runs.tables.provenance import find_provenance, folder_warnings
from ascendjax.runs.tables.settings import JudgeSettings
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.error_map import ErrorMap


class JudgedCase(NamedTuple):
    """A case's record, and the diagnosis that the record's figures and causes come from."""

    record: CaseRecord
    diagnosis: Diagnosis | None = None
    """That of the first dump that failed, or else of the first. None if none could be read."""
    reference_spec: SumsSpec | None = None
    """For a result of the cube, the sums behind the output that this dump holds."""


class _DumpResult(NamedTuple):
    """What became of one dump that a case should have."""

    output: Output
    label: str
    """What tells it from the case's other dumps, as a prefix for its message."""
    judged: JudgedOutput | None = None
    """None if the dump is missing or unreadable, which fails the case."""
    read_error: str = ""

    def failure_lines(self) -> list[str]:
        """Say what is wrong with the dump. For one that passed, the list is empty."""
        if self.judged is None:
            return [self.label + self.read_error]
        if self.judged.diagnosis.passed:
            return []
        first, *rest = self.judged.diagnosis.lines()
        return [self.label + first, *rest]


def judge_case(
    files: CaseFiles, settings: JudgeSettings, devices: Devices | None = None
) -> JudgedCase:
    """Judge every dump of a case. Any sums that this takes are computed on `devices`, if given."""
    is_user_defined = files.operation.is_user_defined
    if not files.outputs and not is_user_defined:
        raise Unmodelled(NO_OUTPUT)
    stored = _require_intact_folder(files)
    if stored is None and is_user_defined:
        files.expect_outputs(files.fresh_goldens)
    dumps = find_dumps(settings.outputs, files.row, list(files.golden_names))
    results = list(_judge_dumps(files, dumps, stored, settings, devices))
    record = dataclasses.replace(
        _case_record(files, stored, results),
        replay_sha256=replay_checksum(files.folder, files.record),
        output_sha256=dump_checksums(settings.outputs, dumps),
    )

    # A record has room for one diagnosis, and that of a failure or a warning says the most.
    diagnosed = [(each.judged.diagnosis, each.output) for each in results if each.judged]
    if not diagnosed:
        return JudgedCase(record)
    failed = [(diagnosis, output) for diagnosis, output in diagnosed if not diagnosis.passed]
    warned = [(diagnosis, output) for diagnosis, output in diagnosed if diagnosis.warnings]
    shown, shown_output = (failed or warned or diagnosed)[0]
    record = _with_diagnosis(record, shown, [diagnosis for diagnosis, _ in diagnosed])
    if settings.by_both_rules:
        tiling_files = list(dict.fromkeys(dump.tiling for dump in dumps if dump.tiling))
        record = with_paths(record, shown_output.reference_spec, tiling_files, settings.soc)
    return JudgedCase(record, shown, shown_output.reference_spec)


def _require_intact_folder(files: CaseFiles) -> ReplayRecord | None:
    """Refuse a folder that is missing, stale or damaged, since that is no failure of the device.

    Return the folder's record, if it has one.
    """
    path = files.folder.path
    if not path.is_dir():
        raise AscendError(f"{path} is missing; give the folder that `golden` wrote.")
    present = {name for name in os.listdir(path) if name in files.sizes}
    provenance = find_provenance(files, present)
    if provenance.record is None:
        # This is the kit's own folder, or a copy without its record. Reading checks the sizes.
        for name in files.inputs:
            files.read(name)
        return None
    if not provenance.is_for_this_row:
        if files.differs_only_in_hf32(provenance.record):
            raise AscendError(
                "its golden is for another chip's HF32; give `golden` the same --soc."
            )
        raise AscendError("the row has changed since its golden was written; run `golden` again.")
    if provenance.missing:
        raise AscendError(f"{path} lacks {listed(provenance.missing)}; run `golden` to restore it.")
    if provenance.changed:
        raise AscendError(
            f"{listed(provenance.changed)} in {path} has changed since `golden` wrote it; run that "
            "again, with --changed adopt or --changed redraw."
        )
    if not provenance.is_for_this_function:
        raise AscendError(
            f"its golden is stale, as the function {files.operation.name} has changed; run "
            "`golden` again."
        )
    return provenance.record


def _judge_dumps(
    files: CaseFiles,
    dumps: Sequence[Dump],
    stored: ReplayRecord | None,
    settings: JudgeSettings,
    devices: Devices | None,
) -> Iterator[_DumpResult]:
    """Judge each dump that the case has, and report each that it lacks.

    `stored` is the record that was saved with the case's goldens, if there is one.

    The kit may compile a kernel in several modes. A mode that dumped one output must dump them all.
    """
    numbers = list(files.golden_names)
    compile_modes = list(dict.fromkeys(dump.mode for dump in dumps)) or [usual_mode(files.row)]
    some_output_has_several_dumps = len(dumps) > len(numbers)
    for mode in compile_modes:
        for number in numbers:
            output = files.outputs[files.golden_names[number]]
            label = _output_label(files, number)
            matching = [dump for dump in dumps if dump.mode == mode and dump.output == number]
            if not matching:
                path = usual_path(settings.outputs, files.row, mode, number)
                yield _DumpResult(output, label, read_error=f"the output {path} is missing.")
            for dump in matching:
                if some_output_has_several_dumps:
                    label = f"{dump.path.name}: "
                try:
                    actual = _read_dump(dump, output)
                except MissingReader:
                    # A package that is not installed here is no failure of the device.
                    raise
                except AscendError as error:
                    yield _DumpResult(output, label, read_error=str(error))
                    continue
                judged = judge_output(files, number, actual, stored, settings, devices)
                diagnosis = explain_output(files, judged.diagnosis, dump, settings)
                yield _DumpResult(output, label, judged._replace(diagnosis=diagnosis))


def _output_label(files: CaseFiles, number: int) -> str:
    """Name an output for a message, unless it is the operation's only one."""
    if files.operation.is_user_defined:
        return f"output {number}: " if len(files.outputs) > 1 else ""
    names = files.operation.outputs
    return f"output {number} ({names[number]}): " if len(names) > 1 else ""


def _read_dump(dump: Dump, output: Output) -> TensorView:
    """Read a dump, or raise `AscendError` if it does not have the output's type and size."""
    if dump.dtype is not None:
        named = cells.dtype_named(dump.dtype)
        if not output.accepts_dtype(named):
            raise AscendError(
                f"{dump.path} is named as {named.name}, but the case gives {output.dtype}."
            )
    file = open_tensor(dump.path)
    if output.storage is not None and file.shape not in output.shapes:
        return TensorView(read_stored_tensor(file, output.storage), output.storage)
    return TensorView(file.read(output.dtype, *output.shapes), output.storage)


def _case_record(
    files: CaseFiles, stored: ReplayRecord | None, results: Sequence[_DumpResult]
) -> CaseRecord:
    """Make the record of a case, with its status and with what the row says about it."""
    explanation = []
    verdicts: dict[str, bool] = {}
    warnings = []
    backend = "cpu"
    for result in results:
        explanation += result.failure_lines()
        if result.judged is None:
            continue
        warnings += result.judged.warnings
        # The case passes a rule only if each of its dumps does.
        for rule, passed in result.judged.verdicts.items():
            verdicts[rule] = passed and verdicts.get(rule, True)
        if result.judged.backend != "cpu":
            backend = result.judged.backend
    warnings += folder_warnings(files, has_failed=bool(explanation))

    operation = files.operation.name
    largest_input = max(files.inputs.values(), key=lambda tensor: math.prod(tensor.shape))
    dtype = files.case.dtype_name or type_name(largest_input.dtype)
    elements = sum(math.prod(tensor.shape) for tensor in files.inputs.values())
    elements += sum(math.prod(output.shape) for output in files.outputs.values())
    return CaseRecord(
        name=files.row.name,
        line=files.row.line,
        status="failed" if explanation else "passed",
        message=explanation[0] if explanation else "",
        explanation=explanation,
        operation=operation,
        dtype=dtype,
        elements=elements,
        seed=None if stored is None else stored.seed,
        traits=[f"the operation {operation}", f"{dtype} data", *files.case.traits],
        verdicts=verdicts,
        warnings=list(dict.fromkeys(warnings)),
        backend=backend,
        input_shapes=[list(tensor.shape) for tensor in files.inputs.values()],
        output_shapes=[list(output.shape) for output in files.outputs.values()],
    )


def _with_diagnosis(
    record: CaseRecord, shown: Diagnosis, diagnoses: Sequence[Diagnosis]
) -> CaseRecord:
    """Add the figures and causes of one dump to a record, and count the values of all."""
    finite_compared = sum(int(each.figures["finite_compared"]) for each in diagnoses)
    has_errors_to_draw = shown.errors.count and not shown.passed
    return dataclasses.replace(
        record,
        standard=shown.standard.name,
        thresholds=dict(shown.standard.thresholds),
        figures=shown.figures | {"finite_compared": finite_compared},
        first_wrong=shown.first_wrong,
        causes=shown.causes,
        details=shown.details,
        tiles=shown.wrong_tiles,
        error_map=shown.faults.picture() if has_errors_to_draw else [],
        error_map_axes=_picture_axes(shown.errors) if has_errors_to_draw else {},
    )


def _picture_axes(errors: ErrorMap) -> dict[str, dict[str, int]]:
    """Return the sizes of the axes that `ErrorMap.picture` lays down and across, by name."""
    sizes = dict(zip(errors.axis_names, map(int, errors.shape), strict=True))
    names = list(sizes)
    is_volume = len(names) == 5
    down = [names[1]] if is_volume else names[:-1]
    return {
        "down": {name: sizes[name] for name in down},
        "across": {name: size for name, size in sizes.items() if name not in down},
    }
