"""`explain_case`: following one case of a table down to the cube step at which it went wrong."""

from __future__ import annotations

import dataclasses
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import require_same_problem
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.loop_nest import block_number, core_block, tile_of
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_static
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError, printable
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tables.rows import Row, only_rows, read_table
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.reference_spec import ReferenceSpec
from ascendjax.ops.user_defined.collection import OperationsLike, UserOperations
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.runs.tables.case_paths import tiled_problem
from ascendjax.runs.tables.judge_case import judge_case
from ascendjax.runs.tables.settings import JudgeSettings, standard_name
from ascendjax.verification.conv import sets_the_order
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.rules import checked_tile

_VARIABLE_FOR_ROLE = {"input": "x", "weight": "weight", "bias": "bias"}
"""What the script calls each tensor."""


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
        lines = [f"{self.record.name}: {self.record.status}"]
        if self.record.explanation:
            lines += self.record.explanation
        elif self._diagnosis is not None:
            # The record of a pass has no explanation.
            lines += self._diagnosis.lines()
        if self.note:
            lines.append(self.note)
        if self.stop:
            place = "block {block}, its tile {tile}, K step {step}".format(**self.stop)
            lines += [f"Look at {place}. To stop the simulator there:", ""]
        lines = [printable(line) for line in lines]
        return "\n".join(lines + self.script.splitlines())


def diagnosis_of(explained: ExplainedCase) -> Diagnosis | None:
    """Return the diagnosis behind an explained case, or None if no dump could be read."""
    return explained._diagnosis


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
    operations: OperationsLike | None = None,
    tile: Sequence[int] | None = None,
) -> ExplainedCase:
    """Judge one case as `validate_table` does, and follow a failure to its block, tile and K step.

    Args:
        table: the table that holds the case.
        goldens: the folder that `write_goldens` filled for it.
        case: its name.
        outputs: the folder of the device's dumps.
        tiling: the one that the device ran. By default the dumped one, else `get_tiling`'s.
        standard, thresholds, saturate, soc, operations, tile: as for `validate_table`.

    Returns:
        The case's `.record`, where to `.stop` the simulator, a `.script`, and `.explain()`.
    """
    row = _find_row(Path(table), case)
    chip = get_soc(soc)
    settings = JudgeSettings(
        goldens=Path(goldens),
        outputs=Path(outputs),
        standard=standard_name(standard),
        thresholds=dict(thresholds or {}),
        saturate=saturate,
        soc=chip,
        tiling=None if tiling is None else as_static("explain_case", tiling),
        tile=checked_tile("explain_case", tile),
    )
    own = None if operations is None else UserOperations(operations)
    files = CaseFiles(row, settings.goldens, chip, own)
    judged = judge_case(files, settings)
    explained = ExplainedCase(judged.record, _diagnosis=judged.diagnosis)
    diagnosis = judged.diagnosis
    spec = judged.reference_spec
    if diagnosis is None or diagnosis.passed or spec is None:
        return explained

    problem = tiled_problem(spec)
    try:
        if problem is None or not isinstance(spec, ReferenceSpec):
            raise AscendError("it walks only the forward convolution.")
        if "scale" in spec.parameters:
            raise AscendError("it does not scale its sums.")
        usable_tiling, note = _tiling_to_simulate(problem, diagnosis.tiling, chip)
    except AscendError as reason:
        return dataclasses.replace(explained, note=f"The simulator cannot run this case: {reason}")
    stop = _find_stop(diagnosis, usable_tiling, problem)
    script = _script(files, spec, problem, usable_tiling, stop)
    return dataclasses.replace(explained, stop=stop._asdict(), script=script, note=note)


def _find_row(table: Path, name: str) -> Row:
    """Return the row that has this very name, or else the only one that matches it as a pattern."""
    rows = only_rows(read_table(table), name)
    for row in rows:
        if row.name == name:
            return row
    if len(rows) > 1:
        raise AscendError(f"{name!r} matches {len(rows)} cases; name one.")
    return rows[0]


def _tiling_to_simulate(
    problem: Conv3DProblem, known: Tiling | None, soc: Soc
) -> tuple[Tiling, str]:
    """Return the known tiling if the simulator can follow it, or else a default and a note."""
    if known is None:
        reason = "No tiling was given or dumped"
    else:
        require_same_problem("explain", known, problem)
        if sets_the_order(known, problem):
            return known, ""
        reason = "That tiling breaks R1 to R7"
    default = get_tiling(problem, soc=soc if soc.product.conv3d else "A2")
    return default, f"{reason}, so what follows is by get_tiling's."


class _Stop(NamedTuple):
    """Where the simulator is to stop. `ExplainedCase.stop` explains the fields."""

    block: int
    tile: int
    step: int
    stop_after: int


def _find_stop(diagnosis: Diagnosis, tiling: Tiling, problem: Conv3DProblem) -> _Stop:
    """Find the block, the tile and the K step in which a wrong element was computed."""
    cause = diagnosis.main_cause
    point = cause.point if cause is not None and cause.point else diagnosis.first_wrong[0]
    item, channel, plane, row, column = point
    position = row * tiling.orgWo + column

    mode = problem.precision
    block_index = block_number(tiling, mode, item, channel, plane, position)
    block = core_block(tiling, mode, block_index)
    # Given an array of tile numbers, `tile_of` describes all of the block's tiles at once.
    tiles = tile_of(tiling, mode, block, cast(int, np.arange(block.tile_count(tiling))))
    has_position = (tiles.m.start <= position) & (position < tiles.m.start + tiles.m.size)
    has_channel = (tiles.n.start <= channel) & (channel < tiles.n.start + tiles.n.size)
    tile = int(np.argmax((tiles.plane == plane) & has_position & has_channel))

    steps_per_tile = ceil_div(geometry.k_total(tiling, mode), tiling.kL0)
    # If the cause blames no part of K, the tile's last step is the one to look at.
    step = steps_per_tile - 1
    if cause is not None and cause.k is not None:
        step = min(cause.k // tiling.kL0, step)
    stop_after = tile * steps_per_tile + step + 1
    return _Stop(block=block_index, tile=tile, step=step, stop_after=stop_after)


def _script(
    files: CaseFiles, spec: ReferenceSpec, problem: Conv3DProblem, tiling: Tiling, stop: _Stop
) -> str:
    """Write Python that loads the case's inputs, and runs the simulator up to `stop`."""
    fields = ", ".join(f"{name}={value}" for name, value in vars(tiling).items())
    lines = [
        "import numpy as np",
        "import ascendjax as aj",
        "",
        "tiling = aj.TConv3DApiTiling(",
        textwrap.indent(textwrap.fill(fields, 96), "    "),
        ")",
    ]

    role_of_parameter = {parameter: role for role, parameter in spec.parameters.items()}
    for name, tensor in files.inputs.items():
        role = role_of_parameter.get(tensor.parameter)
        if role is None:
            continue
        path = str(files.folder.path / name)
        shape = tensor.storage.shape if tensor.storage else tensor.shape
        loading = f"np.fromfile({path!a}, {tensor.dtype.name!r}).reshape{shape}"
        dtype = problem.bias_dtype if role == "bias" else problem.dtype
        if dtype != tensor.dtype:
            loading += f".astype({dtype.name!r})"
        lines.append(f"{_VARIABLE_FOR_ROLE[role]} = {loading}")
        if tensor.storage is not None:
            lines += _conversion_lines(role, tensor.storage, problem)

    arguments = ["x", "weight", "tiling"]
    if problem.bias:
        arguments.append("bias")
    arguments += [f"block={stop.block}", f"stop_after={stop.stop_after}"]
    if problem.hf32:
        arguments.append("hf32=True")
    lines.append(f"run = aj.simulate_conv3d({', '.join(arguments)})")
    lines.append("print(run.al1, run.bl1, run.l0a, run.l0b, run.l0c)")
    return "\n".join(lines)


def _conversion_lines(role: str, storage: StoredTensor, problem: Conv3DProblem) -> list[str]:
    """Write the lines that bring the input or the weight into the format that the cube reads."""
    variable = _VARIABLE_FOR_ROLE[role]
    target = DataFormat.NDC1HWC0 if role == "input" else DataFormat.FRACTAL_Z_3D
    if storage.data_format is target and storage.lanes == problem.precision.c0:
        return []
    lines = []
    if storage.data_format is not DataFormat.NCDHW:
        formats = f"{storage.data_format.name!r}, 'NCDHW'"
        keywords = f"shape={storage.logical}, c0={storage.lanes}, groups={storage.groups}"
        lines.append(f"{variable} = aj.convert_format({variable}, {formats}, {keywords})")
    groups = f", groups={problem.groups}" if role == "weight" and problem.groups > 1 else ""
    lines.append(f"{variable} = aj.convert_format({variable}, 'NCDHW', {target.name!r}{groups})")
    return lines
