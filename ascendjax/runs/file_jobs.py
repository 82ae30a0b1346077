"""From the files that `ascendjax verify` is given to the calls that judge them."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, cast

import ml_dtypes
import numpy as np
from jax.tree_util import Partial

from ascendjax.conv.operands import Operands
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.conv.tiling.check import require_same_problem
from ascendjax.core.args import Shape, as_enum
from ascendjax.core.boxes import whole_box
from ascendjax.core.chips import get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor
from ascendjax.io.tensors.convolution import ConvFiles
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor
from ascendjax.io.tensors.formatted import read_stored_tensor, split_batch, view_peer
from ascendjax.io.tensors.printed import RESOLUTION, nearest_that_prints_alike
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.pitch import without_row_gaps
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.runs.stacks.stacks import judge_stacks
from ascendjax.verification import pieces, standards
from ascendjax.verification.api import check_comparable
from ascendjax.verification.conv import sets_the_order, tiled_golden
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.evidence import Evidence
from ascendjax.verification.golden import Golden
from ascendjax.verification.result import Verification, equal_bits, verification_of


class StorageOptions(NamedTuple):
    """What the user said about how the files are stored."""

    data_format: str | None
    shape: Shape | None
    c0: int | None
    pads_hw: bool
    row_pitch: int | None = None


class Job(NamedTuple):
    cases: int | None
    """None unless the files are stacks."""
    judge: Callable[[int], Diagnosis]
    """Of one case, on the host and in pieces."""
    in_batches: tuple[Partial, list[np.ndarray]] | None = None
    """For `judge_stacks`, which is quicker for a stack of small cases."""


class Finding(NamedTuple):
    diagnosis: Diagnosis
    """Of the only case, or of a stack's first failure."""
    case: int
    failing: list[int]
    finite_compared: int
    warnings: dict[str, int]


def against_golden(
    paths: tuple[Path, Path, Path | None],
    dtypes: tuple[str | None, str | None],
    options: StorageOptions,
    stored: StoredTiling | None,
    stack: Shape,
    standard: str | None,
    thresholds: standards.Thresholds,
) -> Job:
    """`paths` are the result, the golden and any control; `dtypes` those of the first two."""
    actual, golden, *control = files = [open_tensor(path) for path in paths if path is not None]
    dtype = agreed_dtype(dtypes[0], actual, golden)
    golden_dtype = agreed_dtype(dtypes[1], golden) if dtypes[1] or golden.dtype else dtype
    types = [dtype, golden_dtype, *[dtype] * len(control)]
    rule = standards.resolve_standard(standard, dtype, thresholds)
    name, shape = options.data_format, options.shape
    if stored is not None:
        name, shape = name or "NCDHW", shape or _output_shape(stored, actual, stack)
    is_plain = name is None and not (options.pads_hw or options.c0)
    if options.row_pitch is not None:
        rows = stack + shape if shape else golden.shape
        if not is_plain or not rows:
            raise AscendError(
                "--row-pitch needs --shape or a golden with a header, and no --format."
            )
        views = [
            _with_pitch(*pair, rows, options.row_pitch) for pair in zip(files, types, strict=True)
        ]
    elif is_plain:
        # The golden is the one to trust for the size.
        shapes = [file.shape for file in (golden, actual) if file.shape and not file.is_printed]
        whole = next(iter(shapes), None) or golden.read(types[1]).shape
        shape = stack + (shape or _one_case(whole, stack))
        views = [TensorView(f.read(kind, shape)) for f, kind in zip(files, types, strict=True)]
    else:
        data_format = as_enum(DataFormat, name or "NCDHW", "--format")
        batch, logical = split_batch(actual, data_format, shape and stack + shape)
        storage = StoredTensor(data_format, batch, logical, dtype, options.c0, options.pads_hw)
        peers = zip(files[1:], types[1:], strict=True)
        views = [TensorView(read_stored_tensor(actual, storage), storage)]
        views += [view_peer(file, storage, kind) for file, kind in peers]
    check_comparable(rule, views[0], views[1], views[2] if control else None)
    for own, other in ((0, 1), (1, 0)):
        if files[own].is_printed:
            views[own] = _given_the_doubt(views[own], views[other][whole_box(views[other].shape)])

    def judge(case: int) -> Diagnosis:
        result, expected, *others = (view.case(case) if stack else view for view in views)
        return pieces.against_golden(result, expected, rule, others[0] if others else None)

    if not stack or views[0].size // stack[0] > pieces.PIECE:
        return Job(stack[0] if stack else None, judge)
    storages = [view.case(0).storage for view in views]
    return Job(stack[0], judge, (Partial(_judge_golden, rule, storages), [v.stored for v in views]))


def _with_pitch(file: TensorFile, dtype: np.dtype, shape: Shape, row_pitch: int) -> TensorView:
    """A file may also be dense, as a golden usually is."""
    data = file.read(dtype)
    is_dense = data.size == math.prod(shape)
    return TensorView(
        file.read(dtype, shape)
        if is_dense
        else without_row_gaps(data, shape, row_pitch, str(file.path))
    )


def _given_the_doubt(printed: TensorView, other: np.ndarray) -> TensorView:
    view, box = TensorView(printed.stored.copy(), printed.storage), whole_box(printed.shape)
    view[box] = nearest_that_prints_alike(view[box], other)
    return view


def _output_shape(stored: StoredTiling, actual: TensorFile, stack: Shape) -> Shape:
    """The struct holds no batch, so that comes from a header, or else from the tiling's file."""
    t, header = stored.tiling, actual.shape or ()
    items = header[len(stack)] if len(header) > 4 else stored.setting.get("batch", 1)
    return items, t.orgCo, t.orgDo, t.orgHo, t.orgWo


def _one_case(whole: Shape, stack: Shape) -> Shape:
    if not stack:
        return whole
    return whole[1:] if whole[:1] == stack else (math.prod(whole) // stack[0],)


def _judge_golden(
    rule: standards.Standard, storages: list[StoredTensor | None], actual: Tensor, *others: Tensor
) -> list[Verification]:
    pairs = zip(others, storages[1:], strict=True)
    golden, *control = (storage.load(tensor) if storage else tensor for tensor, storage in pairs)
    return [verification_of(Evidence(actual, storages[0], Golden(golden, rule, *control)))]


def against_inputs(
    files: ConvFiles,
    problem: Conv3DProblem,
    stored: StoredTiling | None,
    stack: Shape,
    standard: str | None,
    thresholds: standards.Thresholds,
    saturate: bool,
) -> Job:
    """In a stack, the weight and the bias may each be one for all cases."""
    if stored is not None:
        require_same_problem("verify", stored.tiling, problem)
    rule = standards.rule_for_sums(standard, problem.dtype, thresholds)
    tensors = {name: files.raw(name, problem, stack) for name in ("output", "input")}
    for name in (name for name in ("weight", "bias") if name in files.files):
        try:
            one = files.raw(name, problem)
            tensors[name] = np.broadcast_to(one, stack + one.shape)
        except AscendError:
            tensors[name] = files.raw(name, problem, stack)

    if not isinstance(rule, standards.Standard):
        printed = (
            k for k in ("input", "weight", "bias") if k in tensors and files.files[k].is_printed
        )
        rule += sum(_slack_for_printing(tensors[name], problem) for name in printed)

    def judge(case: int) -> Diagnosis:
        own = {name: tensor[case] if stack else tensor for name, tensor in tensors.items()}
        actual, x, weight = (
            TensorView(own[name], files.stored(name, problem))
            for name in ("output", "input", "weight")
        )
        reference = Reference(x, weight, own.get("bias"), problem)
        if files.files["output"].is_printed:
            true = np.empty(problem.output_shape, problem.dtype)
            for box, piece in reference.golden(saturate):
                true[box] = piece
            actual = _given_the_doubt(actual, true)
        if (
            isinstance(rule, standards.Standard)
            and stored
            and sets_the_order(stored.tiling, problem)
        ):
            storages = {name: files.stored(name, problem) for name in ("input", "weight")}
            operands = Operands(own["input"], own["weight"], own.get("bias"), problem)
            golden = np.asarray(tiled_golden(operands, storages, stored.tiling, saturate))
            diagnosis = pieces.against_golden(actual, TensorView(golden), rule)
            return dataclasses.replace(diagnosis, reference=reference)
        return pieces.against_inputs(actual, reference, rule, saturate)

    return Job(stack[0] if stack else None, judge)


def _slack_for_printing(operand: np.ndarray, problem: Conv3DProblem) -> float:
    """What covers the digits that an operand lost, if they are spread evenly over its values."""
    values = np.abs(operand[np.isfinite(operand)]).astype(float)
    is_inexact = values * float(ml_dtypes.finfo(operand.dtype).eps) < 4 * RESOLUTION
    share = RESOLUTION * is_inexact.sum() / max(values.sum(), RESOLUTION)
    return float(share * 2**24 / math.sqrt(math.prod(problem.weight_shape[1:]) + 1))


def run_job(
    job: Job,
    stored: StoredTiling | None,
    soc: str | None,
    sources: tuple[Path, Path] | None,
    source_dtype: str | None,
    track: Callable[[range], Iterable[int]] = iter,
) -> Finding:
    """`sources` are Compare's two inputs, with which the diagnosis can test for EQ."""
    finding = _in_batches(job, track) if job.in_batches else _one_by_one(job, track)
    diagnosis = finding.diagnosis
    if stored is not None:
        chip = get_soc(soc or stored.setting.get("soc", "A2"))
        diagnosis = diagnosis.with_tiling(stored.tiling, chip.cube_cores, stored.split)
    if sources is not None:
        files = [open_tensor(path) for path in sources]
        dtype = agreed_dtype(source_dtype, *files, option="--source-dtype")
        lanes = 8 * diagnosis.errors.size
        a, b = (file.read(dtype).ravel()[finding.case * lanes :][:lanes] for file in files)
        steps = (slice(at, at + pieces.PIECE) for at in range(0, lanes, pieces.PIECE))
        bits = np.hstack([cast(np.ndarray, equal_bits((a[step], b[step]))) for step in steps])
        diagnosis = dataclasses.replace(diagnosis, equal_bits=bits)
    return finding._replace(diagnosis=diagnosis)


def _in_batches(job: Job, track: Callable[[range], Iterable[int]]) -> Finding:
    assert job.in_batches is not None
    batch = judge_stacks(*job.in_batches, track=track)
    case = 0 if batch.passed else int(batch.failing[0])
    return Finding(
        job.judge(case), case, batch.failing.tolist(), batch.finite_compared, batch.warnings
    )


def _one_by_one(job: Job, track: Callable[[range], Iterable[int]]) -> Finding:
    shown, failing, finite, warnings = None, [], 0, collections.Counter[str]()
    for case in track(range(job.cases)) if job.cases else [0]:
        diagnosis = job.judge(case)
        if shown is None or (shown.passed and not diagnosis.passed):
            shown = diagnosis
        failing += [] if diagnosis.passed else [case]
        finite += int(diagnosis.figures["finite_compared"])
        warnings.update(diagnosis.warnings)
    assert shown is not None
    return Finding(shown, min(failing, default=0), failing, finite, dict(warnings))
