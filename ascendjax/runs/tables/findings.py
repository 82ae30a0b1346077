"""From what was found in each of a case's dumps to the case's one record."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ascendjax.io.reports.record import CaseRecord
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.verification.diagnosis import Diagnosis


class Finding(NamedTuple):
    label: str
    """Tells the dump from the case's others."""
    result: Diagnosis | str
    """Or why it could not be read."""
    verdicts: Mapping[str, bool] = {}
    backend: str = "cpu"


def shown_diagnosis(findings: Sequence[Finding]) -> Diagnosis | None:
    """Of the first dump that failed, or else of the first."""
    diagnoses = (each.result for each in findings if isinstance(each.result, Diagnosis))
    return min(diagnoses, key=lambda diagnosis: diagnosis.passed, default=None)


def case_record(files: CaseFiles, seed: int | None, findings: Sequence[Finding]) -> CaseRecord:
    lines, verdicts = [], dict[str, bool]()
    for label, result, own, _ in findings:
        verdicts |= {rule: passed and verdicts.get(rule, True) for rule, passed in own.items()}
        if isinstance(result, str) or not result.passed:
            first, *rest = [result] if isinstance(result, str) else result.lines()
            lines += [label + first, *rest]
    slots, operation = [slot for _, slot in files.slots.values()], files.operation.name
    dtype = files.case.mode or max(slots, key=lambda slot: math.prod(slot.shape)).dtype.name
    shapes = [slot.shape for slot in slots] + [each.shapes[0] for each in files.outputs.values()]
    record = CaseRecord(
        name=files.row.name,
        line=files.row.line,
        status="failed" if lines else "passed",
        message=lines[0] if lines else "",
        explanation=lines,
        operation=operation,
        dtype=dtype,
        elements=sum(map(math.prod, shapes)),
        seed=seed,
        traits=[f"the operation {operation}", f"{dtype} data", *files.case.traits],
        verdicts=verdicts,
        backend=next((each.backend for each in findings if each.backend != "cpu"), "cpu"),
    )
    if (shown := shown_diagnosis(findings)) is None:
        return record
    diagnoses = [each.result for each in findings if isinstance(each.result, Diagnosis)]
    finite = sum(int(diagnosis.figures["finite_compared"]) for diagnosis in diagnoses)
    return dataclasses.replace(
        record,
        standard=shown.standard.name,
        thresholds=dict(shown.standard.thresholds),
        figures=shown.figures | {"finite_compared": finite},
        first_wrong=shown.first_wrong,
        causes=shown.causes,
        warnings=list(dict.fromkeys(text for each in diagnoses for text in each.warnings)),
        details=shown.details,
        tiles=shown.wrong_tiles,
        error_map=shown.faults.picture() if shown.errors.count and not shown.passed else [],
    )
