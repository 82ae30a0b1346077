"""Judging one case's device outputs."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from pathlib import Path

import numpy as np

from ascendjax.conv.precision import saturated
from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.replay_folder import ReplayFolder, golden_name, input_name
from ascendjax.io.tables import kernel
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.file import open_tensor
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.io.tilings.file import read_one
from ascendjax.sweep.cases import read_case
from ascendjax.sweep.ops.record import Arguments, Case, Output, TableOperation
from ascendjax.verification import standards
from ascendjax.verification.api import judge_against_golden
from ascendjax.verification.conv import judge_by_bound
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification


@dataclasses.dataclass(frozen=True)
class Validator:
    goldens: Path
    outputs: Path
    standard: str | None
    """In place of the error bound. Operations that are exact stay so."""
    thresholds: dict[str, float | str]
    saturate: bool
    soc: Soc

    def __post_init__(self) -> None:
        for folder in (self.goldens, self.outputs):
            if not folder.is_dir():
                raise AscendError(f"{folder} is not a folder.")
        if self.standard is None:
            standards.resolve_slack(self.thresholds)
        else:
            standards.standard_without_control(self.standard, np.dtype("float16"), self.thresholds)

    def fingerprint(self, row: Row) -> str:
        """Changes with anything that could change the row's outcome."""
        files = []
        if not row.fault:
            files = [self._dump(row, f"output_{i}.{end}") for i in (0, 1) for end in ("bin", "npy")]
            if (folder := self.goldens / row.name).is_dir():
                files += sorted(folder.iterdir())
        stats = [os.stat(file) for file in files if file.exists()]
        marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
        described = repr((self, row.line, row.fault, row.digest, marks))
        return hashlib.sha256(described.encode()).hexdigest()

    def judge(self, row: Row) -> CaseRecord:
        operation, case = read_case(row)
        # The kit applies a row's tolerances only under `close`.
        own = kernel.tolerances(row) if self.standard == "close" else {}
        self._require_golden(row)
        try:
            diagnoses = self._judge_files(row, operation, case, own | self.thresholds)
        except (AscendError, OSError) as error:
            message = (
                f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error
            )
            return CaseRecord(name=row.name, line=row.line, status="failed", message=str(message))
        return _record(row, operation, diagnoses)

    def _require_golden(self, row: Row) -> None:
        """A missing or stale golden is bad input, and no failure of the device."""
        folder = ReplayFolder(self.goldens, row.name)
        if not folder.path.is_dir():
            raise AscendError(f"{folder.path} is missing; give the folder that `golden` wrote.")
        if (record := folder.record()) and record.get("origin", {}).get("row") != row.digest:
            raise AscendError(
                "the row has changed since its golden was written; run `golden` again."
            )

    def _dump(self, row: Row, ending: str) -> Path:
        return self.outputs / f"{row.name}_dyn_{ending}"

    def _judge_files(
        self, row: Row, operation: TableOperation, case: Case, thresholds: standards.Thresholds
    ) -> list[Diagnosis]:
        def read(name: str, dtype: np.dtype, shape: Shape) -> np.ndarray:
            return open_tensor(self.goldens / row.name / name).read(dtype, shape)

        @functools.cache
        def arguments() -> Arguments:
            present = [(index, slot) for index, slot in enumerate(case.slots) if slot]
            return case.arguments(
                [s.load(read(input_name(i, s.dtype), s.dtype, s.shape)) for i, s in present]
            )

        def judge(index: int, output: Output) -> Verification:
            actual = self._read_output(row, index, output)
            if operation.reference and output.storage and self.standard is None:
                usual = 0 if case.sums_are_exact else standards.DEFAULT_SLACK
                slack = standards.resolve_slack(thresholds, usual)
                reference = operation.reference(arguments())
                with np.errstate(all="ignore"):
                    return judge_by_bound(actual, output.storage, reference, slack, self.saturate)
            dtype, shape = output.dtype, output.shapes[0]
            golden = read(golden_name(index, dtype, shape), dtype, shape).reshape(actual.shape)
            if operation.reference:
                rule = standards.resolve_standard(self.standard, dtype, thresholds)
                golden = saturated(golden) if self.saturate else golden
            else:
                rule = standards.resolve_standard(operation.standard, dtype, {})
            return judge_against_golden(actual, golden, None, rule, output.storage)

        results = [judge(index, output) for index, output in enumerate(case.outputs)]
        return [operation.diagnose(self._located(row, result), arguments) for result in results]

    def _read_output(self, row: Row, index: int, output: Output) -> np.ndarray:
        path = self._dump(row, f"output_{index}.bin")
        if not path.exists() and not (path := path.with_suffix(".npy")).exists():
            raise AscendError(f"the output {path.with_suffix('.bin')} is missing.")
        if output.storage is not None:
            return read_stored_tensor(open_tensor(path), output.storage)
        return open_tensor(path).read(output.dtype, *output.shapes)

    def _located(self, row: Row, result: Verification) -> Verification:
        """A failure, with the tiling that the device dumped, if that is one for this output."""
        # The dump is often an operator's own struct, which says nothing that we can use.
        with contextlib.suppress(AscendError, OSError):
            if not result.passed:
                dumped = read_one(self._dump(row, "tiling_data.bin"), None)
                return result.with_tiling(dumped.tiling, self.soc)
        return result


def _record(row: Row, operation: TableOperation, diagnoses: list[Diagnosis]) -> CaseRecord:
    """The figures are those of the first output that failed, or else of the first."""
    failures = [(i, diagnosis) for i, diagnosis in enumerate(diagnoses) if not diagnosis.passed]
    shown = failures[0][1] if failures else diagnoses[0]
    lines = []
    for index, diagnosis in failures:
        first, *rest = diagnosis.lines()
        label = f"output {index} ({operation.outputs[index]}): " if len(diagnoses) > 1 else ""
        lines += [label + first, *rest]
    return CaseRecord(
        name=row.name,
        line=row.line,
        status="failed" if failures else "passed",
        standard=shown.evidence.standard.name,
        thresholds=dict(shown.evidence.standard.thresholds),
        figures=shown.figures,
        first_wrong=shown.first_wrong,
        causes=shown.causes,
        message=lines[0] if lines else "",
        explanation=lines,
    )
