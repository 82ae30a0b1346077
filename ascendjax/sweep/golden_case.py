"""Writing one case's inputs and goldens."""

from pathlib import Path

import numpy as np

from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.runs.replay_folder import ReplayFolder, golden_name, input_name
from ascendjax.io.tables.rows import Row
from ascendjax.sweep.cases import read_case
from ascendjax.sweep.drawing import draw


def write_case(row: Row, root: Path, seed: int) -> CaseRecord:
    """The status is "written", or "kept" if the folder already holds this row at this seed."""
    operation, case = read_case(row)
    folder, origin = ReplayFolder(root, row.name), {"row": row.digest, "seed": seed}
    if folder.is_current(origin):
        return CaseRecord(name=row.name, line=row.line, status="kept")
    files: dict[str, np.ndarray | None] = {}
    inputs = []
    for index, slot in enumerate(case.slots):
        if slot is None:
            files[input_name(index, None)] = None
        else:
            inputs.append(draw(slot, seed, row.name, index))
            files[input_name(index, slot.dtype)] = slot.store(inputs[-1])
    goldens = operation.golden(case.arguments(inputs))
    for index, (output, golden) in enumerate(zip(case.outputs, goldens, strict=True)):
        files[golden_name(index, output.dtype, output.shapes[0])] = output.store(golden)
    folder.write(origin, files)
    return CaseRecord(name=row.name, line=row.line, status="written")
