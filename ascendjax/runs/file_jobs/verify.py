"""The work of `ascendjax verify`: from the user's files to a diagnosis.

`job_against_golden`, or a function of `sums.py`, opens the files, checks that they fit together,
and returns a `Job`. `run_job` then judges it. The files hold either one case, or a stack of cases
along a first axis. `stack` is that axis as a shape: (cases,), or () for one case.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from jax.tree_util import Partial

from ascendjax.core.args import Shape, as_enum
from ascendjax.core.boxes import whole_box
from ascendjax.core.chips import Soc, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor
from ascendjax.io.tensors.formatted import open_golden, read_stored_tensor, split_batch
from ascendjax.io.tensors.printed import nearest_that_prints_alike
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor, without_row_gaps
from ascendjax.layout.view import TensorView
from ascendjax.runs.stacks.chunks import judge_in_chunks
from ascendjax.runs.stacks.result import BatchResult
from ascendjax.verification import rules
from ascendjax.verification.api import check_comparable
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.golden import Golden
from ascendjax.verification.judge import PIECE, against_golden, judge_whole
from ascendjax.verification.result import Evidence, Verification, equal_bits

Track: TypeAlias = Callable[[range], Iterable[int]]
"""Goes through a range, and may show its progress."""


class GoldenFiles(NamedTuple):
    """The files of a comparison with a golden, and the types that the user gave them."""

    actual: Path
    golden: Path
    control: Path | None = None
    """Another result, for the rule cross_check."""
    dtype: str | None = None
    golden_dtype: str | None = None
    """The golden's type, if it is not that of the others."""


class StorageOptions(NamedTuple):
    """What the user said about how those files are stored."""

    data_format: str | None = None
    shape: Shape | None = None
    """The logical shape of one case."""
    c0: int | None = None
    pads_hw: bool = False
    """Whether NCDHW has H*W padded, as TransData pads it."""
    row_pitch: int | None = None
    """The bytes from one row to the next, if there are gaps between them."""


class Job(NamedTuple):
    """Files that are ready to be judged."""

    stack: Shape
    diagnose: Callable[[int], Diagnosis]
    """Judges the case with this index, on the host and a piece at a time."""
    judge_stack: Callable[[Track], BatchResult] | None = None
    """Judges the whole stack under `vmap`, if its cases are so small that this is quicker."""


class JobResult(NamedTuple):
    """What a job found."""

    diagnosis: Diagnosis
    """That of the first case that failed, or else of the first case."""
    case: int
    """The index of that case."""
    failing: list[int]
    """The indices of all cases that failed."""
    finite_compared: int
    """How many finite values were compared, in all cases together."""
    warnings: dict[str, int]
    """Each warning, with the number of cases that have it."""


def job_against_golden(
    paths: GoldenFiles,
    options: StorageOptions,
    *,
    stored: StoredTiling | None,
    stack: Shape,
    standard: str | None,
    thresholds: rules.Thresholds,
) -> Job:
    """Prepare to compare a result with a golden. A tiling, if `stored`, gives the default shape."""
    files = {"actual": open_tensor(paths.actual), "golden": open_tensor(paths.golden)}
    if paths.control is not None:
        files["control"] = open_tensor(paths.control)
    dtype = agreed_dtype(paths.dtype, files["actual"], files["golden"])
    dtypes = dict.fromkeys(files, dtype)
    if paths.golden_dtype or files["golden"].dtype:
        dtypes["golden"] = agreed_dtype(paths.golden_dtype, files["golden"])
    rule = rules.resolve_standard(standard, dtype, thresholds)

    if stored is not None:
        options = options._replace(
            data_format=options.data_format or "NCDHW",
            shape=options.shape or _output_shape(stored, files["actual"], stack),
        )
    views = _read_views(files, dtypes, options, stack)
    _require_axis_of_cases(views["actual"], stack)
    check_comparable(rule, views["actual"], views["golden"], views.get("control"))
    if files["actual"].is_printed:
        views["actual"] = snap_to_print_precision(views["actual"], _values(views["golden"]))
    if files["golden"].is_printed:
        views["golden"] = snap_to_print_precision(views["golden"], _values(views["actual"]))

    def diagnose(case: int) -> Diagnosis:
        one = {name: view.case(case) if stack else view for name, view in views.items()}
        return against_golden(one["actual"], one["golden"], rule, one.get("control"))

    def judge_stack(track: Track) -> BatchResult:
        storages = [view.case(0).storage for view in views.values()]
        judge = Partial(_judge_traced_case, rule, storages)
        return judge_in_chunks(judge, [view.stored for view in views.values()], track=track)

    if stack and views["actual"].size // stack[0] <= PIECE:
        return Job(stack, diagnose, judge_stack)
    return Job(stack, diagnose)


def _output_shape(stored: StoredTiling, actual: TensorFile, stack: Shape) -> Shape:
    """Return the NCDHW shape of the output that a tiling computes."""
    # The struct holds no batch, so that comes from a header, or else from the tiling's file.
    header = actual.shape or ()
    has_batch_axis = len(header) > 4
    batch = header[len(stack)] if has_batch_axis else stored.setting.get("batch", 1)
    tiling = stored.tiling
    return batch, tiling.orgCo, tiling.orgDo, tiling.orgHo, tiling.orgWo


def _read_views(
    files: Mapping[str, TensorFile],
    dtypes: Mapping[str, np.dtype],
    options: StorageOptions,
    stack: Shape,
) -> dict[str, TensorView]:
    """Read the "actual", "golden" and any "control" file as tensors of one logical shape."""
    has_format = options.data_format is not None or options.pads_hw or bool(options.c0)
    shape = stack + options.shape if options.shape else None

    if options.row_pitch is not None:
        shape = shape or files["golden"].shape
        if has_format or not shape:
            raise AscendError(
                "--row-pitch needs --shape or a golden with a header, and no --format."
            )
        return {
            name: _read_with_pitch(file, dtypes[name], shape, options.row_pitch)
            for name, file in files.items()
        }

    if not has_format:
        shape_in_files = _shape_in_files(files, dtypes["golden"])
        shape = shape or stack + _shape_of_one_case(shape_in_files, stack)
        return {name: TensorView(file.read(dtypes[name], shape)) for name, file in files.items()}

    data_format = as_enum(DataFormat, options.data_format or "NCDHW", "--format")
    batch, logical = split_batch(files["actual"], data_format, shape)
    storage = StoredTensor(
        data_format, batch, logical, dtypes["actual"], c0=options.c0, pads_hw=options.pads_hw
    )
    views = {"actual": TensorView(read_stored_tensor(files["actual"], storage), storage)}
    for name, file in files.items():
        if name != "actual":
            views[name] = open_golden(file, storage, dtypes[name])
    return views


def _require_axis_of_cases(view: TensorView, stack: Shape) -> None:
    """Refuse a header's shape that does not start with the number of cases that the user gave."""
    leading_axes = view.shape if view.storage is None else view.storage.batch
    if leading_axes[: len(stack)] != stack:
        raise AscendError(
            f"--cases {stack[0]} needs a first axis of so many cases, but the files have the shape "
            f"{view.shape}; check the number, or give one case's --shape."
        )


def _read_with_pitch(file: TensorFile, dtype: np.dtype, shape: Shape, row_pitch: int) -> TensorView:
    """Read a file without the gaps between its rows. It may have none, as a golden usually has."""
    data = file.read(dtype)
    if data.size == math.prod(shape):
        return TensorView(file.read(dtype, shape))
    return TensorView(without_row_gaps(data, shape, row_pitch, str(file.path)))


def _shape_in_files(files: Mapping[str, TensorFile], golden_dtype: np.dtype) -> Shape:
    """Return the shape that a header gives, or else the golden's length. The golden comes first."""
    for file in (files["golden"], files["actual"]):
        if file.shape and not file.is_printed:
            return file.shape
    return files["golden"].read(golden_dtype).shape


def _shape_of_one_case(whole: Shape, stack: Shape) -> Shape:
    """Take the axis of cases off a shape. If the shape has no such axis, a case is flat."""
    if not stack:
        return whole
    if whole[:1] == stack:
        return whole[1:]
    (cases,) = stack
    values = math.prod(whole)
    if values % cases:
        raise AscendError(
            f"--cases {cases} does not divide the {values} values that the files hold; check the "
            "number of cases and the dtype."
        )
    return (values // cases,)


def _values(view: TensorView) -> np.ndarray:
    """Return all values of a view, in logical order."""
    return view[whole_box(view.shape)]


def snap_to_print_precision(printed: TensorView, other: np.ndarray) -> TensorView:
    """Move each printed value as near to `other` as the digits that were printed allow.

    A log holds six decimals, and what it lost must not count as an error of the device.
    """
    snapped = TensorView(printed.stored.copy(), printed.storage)
    snapped[whole_box(printed.shape)] = nearest_that_prints_alike(_values(printed), other)
    return snapped


def _judge_traced_case(
    rule: rules.Standard,
    storages: list[StoredTensor | None],
    actual: Tensor,
    *golden_and_control: Tensor,
) -> list[Verification]:
    """Judge one case of a stack under `vmap`. `storages` has an entry for each of the tensors."""
    actual_storage, *other_storages = storages
    golden, *control = (
        tensor if storage is None else storage.load(tensor)
        for tensor, storage in zip(golden_and_control, other_storages, strict=True)
    )
    return [judge_whole(Evidence(actual, actual_storage, Golden(golden, rule, *control)))]


def chip_for(soc: str | None, stored: StoredTiling | None) -> Soc:
    """Return the chip that the user named, or else the one in the tiling's file, or else A2."""
    setting = {} if stored is None else stored.setting
    return get_soc(soc or setting.get("soc", "A2"))


def run_job(
    job: Job,
    *,
    stored: StoredTiling | None = None,
    soc: str | None = None,
    sources: tuple[Path, Path] | None = None,
    source_dtype: str | None = None,
    track: Track = iter,
    tile: tuple[int, int] | None = None,
) -> JobResult:
    """Judge every case of a job, and diagnose the first that fails.

    Args:
        job: what to judge.
        stored: the tiling that the device ran, with which the errors are placed in its tiles.
        soc: the chip that ran it; by default the tiling file's, or else A2.
        sources: Compare's two inputs, with which the diagnosis can test for EQ.
        source_dtype: their type, unless their headers give it.
        track: goes through the steps of a stack.
        tile: for a result that is matrices, the (M, N) of the tiles in which to place the errors.

    Returns:
        That diagnosis, and the totals of all cases.
    """
    if job.judge_stack is None:
        result = _diagnose_each_case(job, track)
    else:
        batch = job.judge_stack(track)
        case = 0 if batch.passed else int(batch.failing[0])
        result = JobResult(
            diagnosis=job.diagnose(case),
            case=case,
            failing=batch.failing.tolist(),
            finite_compared=batch.finite_compared,
            warnings=batch.warnings,
        )

    diagnosis = dataclasses.replace(result.diagnosis, tile=tile)
    if stored is not None:
        chip = chip_for(soc, stored)
        diagnosis = diagnosis.with_tiling(stored.tiling, chip.cube_cores, stored.split)
    if sources is not None:
        # Each byte of Compare's result stands for eight lanes.
        lanes = 8 * diagnosis.errors.size
        bits = _result_of_eq(sources, source_dtype, first_lane=result.case * lanes, lanes=lanes)
        diagnosis = dataclasses.replace(diagnosis, equal_bits=bits)
    return result._replace(diagnosis=diagnosis)


def _diagnose_each_case(job: Job, track: Track) -> JobResult:
    """Judge the cases in turn, and keep the diagnosis of only one of them."""
    shown = None
    failing: list[int] = []
    finite_compared = 0
    warnings: collections.Counter[str] = collections.Counter()
    cases = track(range(job.stack[0])) if job.stack else [0]
    for case in cases:
        diagnosis = job.diagnose(case)
        is_first_failure = not diagnosis.passed and not failing
        if shown is None or is_first_failure:
            shown = diagnosis
        if not diagnosis.passed:
            failing.append(case)
        finite_compared += int(diagnosis.figures["finite_compared"])
        warnings.update(diagnosis.warnings)
    assert shown is not None
    return JobResult(
        diagnosis=shown,
        case=min(failing, default=0),
        failing=failing,
        finite_compared=finite_compared,
        warnings=dict(warnings),
    )


def _result_of_eq(
    sources: tuple[Path, Path], dtype_name: str | None, first_lane: int, lanes: int
) -> np.ndarray:
    """Return the bitmask that EQ gives for a run of lanes of Compare's two inputs."""
    files = [open_tensor(path) for path in sources]
    dtype = agreed_dtype(dtype_name, *files, option="--source-dtype")
    src0, src1 = (file.read(dtype).ravel()[first_lane : first_lane + lanes] for file in files)
    parts = []
    for start in range(0, lanes, PIECE):
        piece = slice(start, start + PIECE)
        parts.append(cast(np.ndarray, equal_bits((src0[piece], src1[piece]))))
    return np.hstack(parts)
