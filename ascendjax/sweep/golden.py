"""Writing one case's inputs and golden."""

from pathlib import Path

from ascendjax.io.case_table import Row
from ascendjax.io.replay_folder import ReplayFolder, golden_name, input_name
from ascendjax.sweep.runner import Outcome


def write_golden(row: Row, root: Path, seed: int) -> Outcome:
    """The status is "written", or "kept" if the folder already holds this row at this seed."""
    # These load JAX, which the process that hands out rows can do without.
    from ascendjax.sweep.case_data import draw
    from ascendjax.sweep.case_row import parse_case

    case = parse_case(row)
    folder, origin = ReplayFolder(root, row.name), {"row": row.digest, "seed": seed}
    if folder.is_current(origin):
        return {"status": "kept"}
    files, inputs = {}, []
    for index, slot in enumerate(case.slots):
        if slot is not None:
            inputs.append(draw(slot, seed, row.name, index))
        files[input_name(index, slot and slot.dtype)] = slot and slot.store(inputs[-1])
    operation = case.operation
    files[golden_name(operation.dtype, operation.shapes[0])] = operation.golden(*inputs)
    folder.write(origin, files)
    return {"status": "written"}
