"""explain_case: one case of a table, down to the cube step at which it went wrong."""

from __future__ import annotations

import dataclasses
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import require_same_problem
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.loop_nest import block_number, core_block, tile_of
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_static
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError, printable
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.rows import only_rows, read_table
from ascendjax.layout.formats import DataFormat
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.runs.tables.findings import shown_diagnosis
from ascendjax.runs.tables.judge_case import examine
from ascendjax.runs.tables.settings import Validator
from ascendjax.verification.conv import sets_the_order
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.standards import is_bound, own_name


@dataclasses.dataclass(frozen=True, repr=False)
class ExplainedCase:
    """What `explain_case` gives. It is true if the case passed.

    Attributes:
        record: the case's verdict, causes and wrong tiles.
        stop: for a failed forward convolution, its `block`, the `tile` within that, the cube's
            `step` within that, and the `stop_after` that leaves the simulator just after it.
        script: Python that loads the case's inputs, and runs `simulate_conv3d` up to there.
        note: what had to be assumed, or why there is no script.
    """

    record: CaseRecord
    stop: dict[str, int] = dataclasses.field(default_factory=dict)
    script: str = ""
    note: str = ""
    _diagnosis: Diagnosis | None = None

    def __bool__(self) -> bool:
        return self.record.status == "passed"

    def __repr__(self) -> str:
        causes = "".join(f", {code}" for code in self.record.causes)
        return printable(f"<ExplainedCase: {self.record.name} {self.record.status}{causes}>")

    def explain(self) -> str:
        """Put the case in words.

        Returns:
            Its diagnosis, where to stop, and the script.
        """
        diagnosis = self.record.explanation or (self._diagnosis.lines() if self._diagnosis else [])
        lines = [
            f"{self.record.name}: {self.record.status}",
            *diagnosis,
            *filter(None, [self.note]),
        ]
        if self.stop:
            place = "block {block}, its tile {tile}, K step {step}".format(**self.stop)
            lines += [f"Look at {place}. To stop the simulator there:", ""]
        return "\n".join([*map(printable, lines), *self.script.splitlines()])


def explain_case(
    table: str | os.PathLike[str],
    goldens: str | os.PathLike[str],
    case: str,
    outputs: str | os.PathLike[str],
    *,
    tiling: TConv3DApiTiling | None = None,
    standard: str | None = None,
    thresholds: Mapping[str, float | str] | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
) -> ExplainedCase:
    """Judge one case as `validate_table` does, and follow a failure to its block, tile and K step.

    Args:
        table: the table that holds the case.
        goldens: the folder that `write_goldens` filled for it.
        case: its name.
        outputs: the folder of the device's dumps.
        tiling: the one that the device ran. By default the dumped one, else `get_tiling`'s.
        standard, thresholds, saturate, soc: as for `validate_table`.

    Returns:
        The case's `.record`, where to `.stop` the simulator, a `.script`, and `.explain()`.
    """
    rows = only_rows(read_table(Path(table)), case)
    rows = [row for row in rows if row.name == case][:1] or rows
    if len(rows) > 1:
        raise AscendError(f"{case!r} matches {len(rows)} cases; name one.")
    rule, chip = None if is_bound(standard) else own_name(str(standard)), get_soc(soc)
    given = None if tiling is None else as_static("explain_case", tiling)
    folders = Path(goldens), Path(outputs)
    validator = Validator(*folders, rule, dict(thresholds or {}), saturate, chip, tiling=given)
    files = CaseFiles(rows[0], Path(goldens), chip)
    record, findings = examine(validator, files)
    result = ExplainedCase(record, _diagnosis=(diagnosis := shown_diagnosis(findings)))
    if diagnosis is None or diagnosis.passed or diagnosis.reference is None:
        return result
    try:
        problem, t, note = _runnable(diagnosis.reference, diagnosis.tiling, chip)
    except AscendError as reason:
        return dataclasses.replace(result, note=f"The simulator cannot run this case: {reason}")
    stop = _stop_for(diagnosis, t, problem)
    script = _script(files, problem, t, stop)
    return dataclasses.replace(result, stop=stop._asdict(), script=script, note=note)


def _runnable(
    reference: Reference, t: Tiling | None, soc: Soc
) -> tuple[Conv3DProblem, Tiling, str]:
    problem, precision = reference.problem, reference.precisions[0]
    if reference.wanted != "output" or reference.shape != problem.output_shape:
        raise AscendError("it walks only the forward convolution.")
    problem = dataclasses.replace(
        problem, dtype=precision.dtype, hf32=precision.is_hf32, bias=reference.bias is not None
    )
    if t is not None:
        require_same_problem("explain", t, problem)
    if t is not None and sets_the_order(t, problem):
        return problem, t, ""
    reason = "No tiling was given or dumped" if t is None else "That tiling breaks R1 to R7"
    chip = soc if soc.product.conv3d else "A2"
    return problem, get_tiling(problem, soc=chip), f"{reason}, so what follows is by get_tiling's."


class _Stop(NamedTuple):
    block: int
    tile: int
    step: int
    stop_after: int


def _stop_for(diagnosis: Diagnosis, t: Tiling, problem: Conv3DProblem) -> _Stop:
    """With no K to blame, the tile's last step."""
    cause, p = diagnosis.main_cause, problem.precision
    item, channel, plane, row, column = (cause and cause.point) or diagnosis.first_wrong[0]
    position, steps = row * t.orgWo + column, ceil_div(geometry.k_total(t, p), t.kL0)
    number = block_number(t, p, item, channel, plane, position)
    block = core_block(t, p, number)
    tiles = tile_of(t, p, block, cast(int, np.arange(block.tile_count(t))))
    holds = tiles.plane == plane
    for span, at in ((tiles.m, position), (tiles.n, channel)):
        holds &= (span.start <= at) & (at < span.start + span.size)
    tile = int(np.argmax(holds))
    step = steps - 1 if cause is None or cause.k is None else min(cause.k // t.kL0, steps - 1)
    return _Stop(number, tile, step, tile * steps + step + 1)


def _script(files: CaseFiles, problem: Conv3DProblem, t: Tiling, stop: _Stop) -> str:
    lines = ["import numpy as np", "import ascendjax as aj", ""]
    fields = textwrap.fill(", ".join(f"{name}={value}" for name, value in vars(t).items()), 96)
    lines += ["tiling = aj.TConv3DApiTiling(", textwrap.indent(fields, "    "), ")"]
    recipe = next(filter(None, files.case.keywords["recipes"]))
    names = dict(zip(recipe[:3], ("x", "weight", "bias"), strict=True))
    for file, (_, slot) in files.slots.items():
        if (name := names.get(slot.parameter)) is None:
            continue
        dtype = problem.bias_dtype if name == "bias" else problem.dtype
        cast_it = f".astype({dtype.name!r})" if dtype != slot.dtype else ""
        shape = slot.storage.shape if slot.storage else slot.shape
        path = str(files.folder.path / file)
        lines.append(f"{name} = np.fromfile({path!a}, {slot.dtype.name!r}).reshape{shape}{cast_it}")
        if slot.storage is None:
            continue
        held, target = slot.storage, DataFormat.NDC1HWC0 if name == "x" else DataFormat.FRACTAL_Z_3D
        if (held.data_format, held.lanes) == (target, problem.precision.c0):
            continue
        if held.data_format is not DataFormat.NCDHW:
            keywords = f"shape={held.logical}, c0={held.lanes}, groups={held.groups}"
            formats = f"{held.data_format.name!r}, 'NCDHW'"
            lines.append(f"{name} = aj.convert_format({name}, {formats}, {keywords})")
        groups = f", groups={problem.groups}" if name == "weight" and problem.groups > 1 else ""
        lines.append(f"{name} = aj.convert_format({name}, 'NCDHW', {target.name!r}{groups})")
    options = ", bias" * problem.bias + f", block={stop.block}, stop_after={stop.stop_after}"
    lines.append(
        f"run = aj.simulate_conv3d(x, weight, tiling{options}{', hf32=True' * problem.hf32})"
    )
    return "\n".join([*lines, "print(run.al1, run.bl1, run.l0a, run.l0b, run.l0c)"])
