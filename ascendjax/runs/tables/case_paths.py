"""The paths through a kernel that a case took: by its dumped tilings, or else by our own."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem, mode_of
from ascendjax.conv.tiling.check import require_same_problem, runnable
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.kernel_path import KernelPath
from ascendjax.conv.tiling.paths import paths_taken
from ascendjax.core.chips import Soc, get_soc
from ascendjax.core.errors import AscendError, reason_of
from ascendjax.io.reports.path_coverage import FROM_DUMP, FROM_GET_TILING
from ascendjax.io.reports.record import CaseRecord
from ascendjax.io.tilings.file import read_one
from ascendjax.ops.reference_spec import SumsSpec, is_forward_convolution


def with_paths(
    record: CaseRecord, spec: SumsSpec | None, tiling_files: Sequence[Path], soc: Soc
) -> CaseRecord:
    """Add its paths to the record of a forward convolution. Any other comes back as it is."""
    problem = None if spec is None else tiled_problem(spec)
    if problem is None:
        return record
    # A chip whose Conv3D is not modelled borrows A2's tilings, as `explain` does.
    if not soc.product.conv3d:
        soc = get_soc("A2")

    by_dumps = []
    for file in tiling_files:
        try:
            by_dumps.append(_paths_by_dump(file, problem, soc))
        except (AscendError, OSError) as error:
            record = dataclasses.replace(record, tiling_problem=reason_of(error))
    if by_dumps:
        # The kit may compile a kernel in several modes, each with a tiling of its own.
        taken = frozenset().union(*by_dumps)
        source = FROM_DUMP
    else:
        try:
            taken = paths_taken(get_tiling(problem, soc=soc), problem, soc)
        except AscendError:
            return record  # no tiling exists, and the reports count the case as left out
        source = FROM_GET_TILING
    codes = [path.value for path in KernelPath if path in taken]
    return dataclasses.replace(record, paths=codes, paths_from=source)


def tiled_problem(spec: SumsSpec) -> Conv3DProblem | None:
    """Return the layer as the cube runs it, or None unless it is a whole forward convolution."""
    if not is_forward_convolution(spec) or spec.shape not in ((), spec.problem.output_shape):
        return None
    mode = spec.modes[0]
    return dataclasses.replace(
        spec.problem, dtype=mode.operand_dtype, hf32=mode.is_hf32, bias="bias" in spec.parameters
    )


def _paths_by_dump(file: Path, problem: Conv3DProblem, soc: Soc) -> frozenset[KernelPath]:
    """Return the paths of a dumped tiling, or refuse one that cannot have run this layer."""
    dumped = read_one(file, None)
    tiling = runnable(str(file), dumped.tiling, mode_of(problem, soc))
    require_same_problem(str(file), tiling, problem)
    return paths_taken(tiling, problem, soc, dumped.split)
