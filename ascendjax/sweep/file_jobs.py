"""From the files that `ascendjax verify` is given to the calls that judge them."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.check import require_same_problem
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape, as_enum
from ascendjax.core.errors import AscendError
from ascendjax.io.tensors.convolution import ConvFiles
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor
from ascendjax.io.tensors.formatted import read_peer, read_stored_tensor, split_batch
from ascendjax.io.tilings.document import StoredTiling
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.sweep.ops.record import Arguments
from ascendjax.sweep.stacks import BatchResult, judge_stacks
from ascendjax.verification import standards
from ascendjax.verification.api import verify
from ascendjax.verification.conv import verify_conv3d
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification, diagnose, equal_bits


class StorageOptions(NamedTuple):
    """What the user said about how the files are stored."""

    data_format: str | None
    shape: Shape | None
    c0: int | None
    pads_hw: bool


class Job(NamedTuple):
    judge: Partial
    tensors: list[np.ndarray]
    is_stacked: bool


class Finding(NamedTuple):
    """Of the only case, or of a stack's first failure."""

    result: Verification
    diagnosis: Diagnosis
    batch: BatchResult | None
    case: int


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
    standards.resolve_standard(standard, dtype, thresholds)
    name, shape, keywords = options.data_format, options.shape, {}
    if stored is not None:
        name, shape = name or "NCDHW", shape or _output_shape(stored, actual, stack)
    if name is None and not (options.pads_hw or options.c0):
        # The golden is the one to trust for the size.
        shape = shape or _one_case(
            golden.shape or actual.shape or golden.read(types[1]).shape, stack
        )
        tensors = [file.read(kind, stack + shape) for file, kind in zip(files, types, strict=True)]
    else:
        data_format = as_enum(DataFormat, name or "NCDHW", "--format")
        batch, logical = split_batch(actual, data_format, shape and stack + shape)
        storage = StoredTensor(data_format, batch, logical, dtype, options.c0, options.pads_hw)
        peers = zip(files[1:], types[1:], strict=True)
        tensors = [read_stored_tensor(actual, storage)]
        tensors += [read_peer(file, storage, kind) for file, kind in peers]
        keywords = {"data_format": data_format, "shape": logical, "c0": options.c0}
    return Job(Partial(_judge_golden, standard, {**keywords, **thresholds}), tensors, bool(stack))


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
    standard: str | None,
    keywords: Arguments,
    actual: np.ndarray,
    golden: np.ndarray,
    control: np.ndarray | None = None,
) -> list[Verification]:
    return [verify(actual, golden, standard, control=control, **keywords)]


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
    if standards.is_bound(standard):
        standards.resolve_slack(thresholds)
    else:
        standards.standard_without_control(standard, problem.dtype, thresholds)
    tensors = [files.raw(name, problem, stack) for name in ("output", "input")]
    for name in (name for name in ("weight", "bias") if name in files.files):
        try:
            one = files.raw(name, problem)
            tensors.append(np.broadcast_to(one, stack + one.shape))
        except AscendError:
            tensors.append(files.raw(name, problem, stack))
    data_format = files.stored("output", problem).data_format
    keywords = {"standard": standard, "saturate": saturate, "data_format": data_format}
    judge = Partial(_judge_conv, stored.tiling if stored else problem, {**keywords, **thresholds})
    return Job(judge, tensors, bool(stack))


def _judge_conv(
    tiling: Tiling | Conv3DProblem,
    keywords: Arguments,
    actual: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
) -> list[Verification]:
    return [verify_conv3d(actual, x, weight, tiling, bias, **keywords)]


def run_job(
    job: Job,
    stored: StoredTiling | None,
    soc: str | None,
    sources: tuple[Path, Path] | None,
    source_dtype: str | None,
    track: Callable[[range], Iterable[int]] = iter,
) -> Finding:
    """`sources` are Compare's two inputs, with which the diagnosis can test for EQ."""
    batch, case = None, 0
    if job.is_stacked:
        batch = judge_stacks(job.judge, job.tensors, track=track)
        case = 0 if batch.passed else int(batch.failing[0])
        result = batch.case(case)
    else:
        (result,) = job.judge(*job.tensors)
    if stored is not None:
        result = result.with_tiling(stored.tiling, soc or stored.setting.get("soc", "A2"))
    pair = None
    if sources is not None:
        files = [open_tensor(path) for path in sources]
        dtype = agreed_dtype(source_dtype, *files, option="--source-dtype")
        lanes = 8 * result.wrong.size
        pair = [file.read(dtype).ravel()[case * lanes : (case + 1) * lanes] for file in files]
    return Finding(result, diagnose(result, equal_bits(pair)), batch, case)
