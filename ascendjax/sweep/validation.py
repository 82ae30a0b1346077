"""Judging one case's device output."""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError
from ascendjax.io.case_table import Row
from ascendjax.io.formatted import read_stored_tensor
from ascendjax.io.replay_folder import ReplayFolder, golden_name, input_name
from ascendjax.io.tensor_file import open_tensor
from ascendjax.io.tiling_file import read_one
from ascendjax.sweep.case_row import Case, parse_case
from ascendjax.sweep.operations import Compare, Convolution, host_sums
from ascendjax.sweep.runner import Outcome
from ascendjax.verify.api import verification
from ascendjax.verify.bound import DEFAULT_SLACK
from ascendjax.verify.conv import bounded_verification
from ascendjax.verify.result import Verification, describe
from ascendjax.verify.standards import as_threshold, resolve_standard


@dataclasses.dataclass(frozen=True)
class Validator:
    goldens: Path
    outputs: Path
    standard: str | None
    """For convolutions; by default their error bound. The other APIs are always exact."""
    thresholds: dict[str, Any]
    saturate: bool
    soc: Soc

    def __post_init__(self) -> None:
        for folder in (self.goldens, self.outputs):
            if not folder.is_dir():
                raise AscendError(f"{folder} is not a folder.")
        if self.standard is None and (unknown := self.thresholds.keys() - {"slack"}):
            raise AscendError(f"the error bound has no threshold {min(unknown)!r}; it has slack.")
        if self.standard == "cross_check":
            raise AscendError("cross_check needs a control result; use `ascendjax verify`.")
        if self.standard is not None:
            resolve_standard(self.standard, np.dtype("float16"), self.thresholds)
        as_threshold(self.thresholds.get("slack", 0), "slack")

    def fingerprint(self, row: Row) -> str:
        """Changes with anything that could change the row's outcome."""
        files = [self._dump(row, f"output_0.{end}") for end in ("bin", "npy")]
        if not row.fault and (folder := self.goldens / row.name).is_dir():
            files += sorted(folder.iterdir())
        stats = [os.stat(file) for file in files if not row.fault and file.exists()]
        marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
        return hashlib.sha256(
            repr((self, row.line, row.fault, row.digest, marks)).encode()
        ).hexdigest()

    def judge(self, row: Row) -> Outcome:
        case = parse_case(row)
        thresholds = self._row_tolerances(row) | self.thresholds
        self._require_golden(row)
        try:
            return self._judge_files(row, case, thresholds)
        except AscendError as error:
            return {"status": "failed", "message": str(error)}
        except OSError as error:
            return {"status": "failed", "message": f"{error.filename}: {error.strerror}."}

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

    def _row_tolerances(self, row: Row) -> dict[str, float]:
        """The kit applies a row's tolerances only under `close`. The pair is (rtol, ptol)."""
        if self.standard != "close":
            return {}
        found: dict[str, float] = {}
        for column, names in (
            ("precision_tolerances", ["rtol", "ptol"]),
            ("absolute_precision", ["atol"]),
        ):
            if (value := row.literal(column)) is not None:
                try:
                    numbers = np.array(value, float).reshape(len(names))
                    found |= {k: as_threshold(v, k) for k, v in zip(names, numbers, strict=True)}
                except (TypeError, ValueError):
                    raise row.error(
                        column, f"{row.text(column)!r} must give {' and '.join(names)}"
                    ) from None
        return found

    def _judge_files(self, row: Row, case: Case, thresholds: dict[str, Any]) -> Outcome:
        folder, operation = ReplayFolder(self.goldens, row.name), case.operation

        def read(name: str, dtype: np.dtype, shape: Shape) -> np.ndarray:
            return open_tensor(folder.path / name).read(dtype, shape)

        def inputs() -> list[np.ndarray]:
            present = ((i, slot) for i, slot in enumerate(case.slots) if slot)
            return [
                slot.load(read(input_name(i, slot.dtype), slot.dtype, slot.shape))
                for i, slot in present
            ]

        actual, equal_bits = self._read_output(row, case), None
        if isinstance(operation, Convolution) and self.standard is None:
            x, weight, *bias = inputs()
            slack = float(thresholds.get("slack", 0 if operation.sums_are_exact else DEFAULT_SLACK))
            operands = x, weight, bias[0] if bias else None, operation.problem
            with np.errstate(all="ignore"):
                result = bounded_verification(
                    actual, operation.output, operands, host_sums, slack, self.saturate
                )
        else:
            dtype, shape = operation.dtype, operation.shapes[0]
            golden = read(golden_name(dtype, shape), dtype, shape).reshape(actual.shape)
            rule = resolve_standard("exact", dtype, {})
            if isinstance(operation, Convolution):
                rule = resolve_standard(self.standard, dtype, thresholds)
                golden = _saturated(golden) if self.saturate else golden
            result = verification(actual, golden, None, rule, operation.storage)
        if not result.passed and isinstance(operation, Compare):
            equal_bits = operation.golden(*inputs(), mode="EQ").view(np.uint8)
        if not result.passed and isinstance(operation, Convolution):
            result = self._with_dumped_tiling(row, result)
        return _outcome(describe(result, equal_bits))

    def _read_output(self, row: Row, case: Case) -> np.ndarray:
        path, operation = self._dump(row, "output_0.bin"), case.operation
        if not path.exists() and not (path := self._dump(row, "output_0.npy")).exists():
            raise AscendError(f"the output {path.with_suffix('.bin')} is missing.")
        if operation.storage is not None:
            return read_stored_tensor(open_tensor(path), operation.storage)
        return open_tensor(path).read(operation.dtype, *operation.shapes)

    def _with_dumped_tiling(self, row: Row, result: Verification) -> Verification:
        # The dump is often an operator's own struct, which says nothing that we can use.
        with contextlib.suppress(AscendError, OSError):
            return result.with_tiling(
                read_one(self._dump(row, "tiling_data.bin"), None).tiling, self.soc
            )
        return result


def _saturated(golden: np.ndarray) -> np.ndarray:
    largest = (np.array(np.inf, golden.dtype).view(np.uint16) - 1).view(golden.dtype)
    return np.where(
        np.isnan(golden), np.zeros_like(largest), np.maximum(np.minimum(golden, largest), -largest)
    )


def _outcome(report: dict[str, Any]) -> Outcome:
    passed, lines = report.pop("passed"), report.pop("explanation")
    details = {} if passed else {"message": lines[0], "explanation": lines}
    return (
        {"status": "passed" if passed else "failed"}
        | {k: v for k, v in report.items() if v}
        | details
    )
