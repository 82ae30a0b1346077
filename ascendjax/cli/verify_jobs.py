"""From `ascendjax verify`'s files to the calls that judge them."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from ascendjax.cli import report
from ascendjax.conv.api import conv3d_ncdhw
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.rules import complaints, problem_rules
from ascendjax.core.args import Shape, as_enum
from ascendjax.core.errors import AscendError
from ascendjax.io.conv_files import ConvFiles
from ascendjax.io.formatted import read_peer, read_stored_tensor, split_batch
from ascendjax.io.tensor_file import agreed_dtype, open_tensor
from ascendjax.io.tiling_json import StoredTiling
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.sweep.batch import judge_stacks
from ascendjax.verify.api import verify
from ascendjax.verify.conv import verify_conv3d
from ascendjax.verify.result import Verification, describe, equal_bits
from ascendjax.verify.standards import resolve_standard


class Layout(NamedTuple):
    data_format: str | None
    shape: Shape | None
    c0: int | None
    pads_hw: bool


class Job(NamedTuple):
    judge: Partial
    tensors: list[np.ndarray]
    is_stacked: bool


def against_golden(
    paths: tuple[Path, Path, Path | None],
    dtypes: tuple[str | None, str | None],
    layout: Layout,
    stored: StoredTiling | None,
    stack: Shape,
    standard: str | None,
    thresholds: dict[str, str],
) -> Job:
    actual, golden, *control = files = [open_tensor(path) for path in paths if path is not None]
    dtype = agreed_dtype(dtypes[0], actual, golden)
    wider = agreed_dtype(dtypes[1], golden) if dtypes[1] or golden.dtype else dtype
    resolve_standard(standard, dtype, thresholds)
    name, shape, keywords = layout.data_format, layout.shape, {}
    if stored is not None:
        t, name = stored.tiling, name or "NCDHW"
        items = (
            actual.shape[len(stack)]
            if actual.shape and len(actual.shape) > 4
            else stored.setting.get("batch", 1)
        )
        shape = shape or (items, t.orgCo, t.orgDo, t.orgHo, t.orgWo)
    types = [dtype, wider, *[dtype] * len(control)]
    if name is None and not (layout.pads_hw or layout.c0):
        if shape is None:
            # The golden is the one to trust for the size.
            whole = golden.shape or actual.shape or golden.read(wider).shape
            shape = whole[1:] if stack and whole[:1] == stack else whole
            shape = (math.prod(whole) // stack[0],) if stack and whole[:1] != stack else shape
        tensors = [file.read(kind, stack + shape) for file, kind in zip(files, types, strict=True)]
    else:
        data_format = as_enum(DataFormat, name or "NCDHW", "--format")
        batch, logical = split_batch(actual, data_format, shape and stack + shape)
        storage = StoredTensor(data_format, batch, logical, dtype, layout.c0, layout.pads_hw)
        peers = zip(files[1:], types[1:], strict=True)
        tensors = [read_stored_tensor(actual, storage)]
        tensors += [read_peer(file, storage, kind) for file, kind in peers]
        keywords = {"data_format": data_format, "shape": logical, "c0": layout.c0}
    return Job(Partial(_judge_golden, standard, keywords | thresholds), tensors, bool(stack))


def _judge_golden(
    standard: str | None, keywords: dict[str, Any], actual: Any, golden: Any, control: Any = None
) -> Verification:
    return verify(actual, golden, standard, control=control, **keywords)


def against_inputs(
    files: ConvFiles,
    problem: Conv3DProblem,
    stored: StoredTiling | None,
    stack: Shape,
    standard: str | None,
    thresholds: dict[str, str],
    saturate: bool,
) -> Job:
    """In a stack, the weight and the bias may each be one for all cases."""
    if stored is not None and (
        broken := complaints(stored.tiling, problem_rules(stored.tiling, problem))
    ):
        raise AscendError(
            f"the tiling is for another convolution: {'; '.join(text for _, text in broken)}."
        )
    standard = None if standard == "bound" else standard
    if standard is not None:
        resolve_standard(standard, problem.dtype, thresholds)
    elif unknown := thresholds.keys() - {"slack"}:
        raise AscendError(f"the error bound has no threshold {min(unknown)!r}; it has slack.")
    tensors = [files.raw(name, problem, stack) for name in ("output", "input")]
    for name in (name for name in ("weight", "bias") if name in files.files):
        try:
            one = files.raw(name, problem)
            tensors.append(np.broadcast_to(one, stack + one.shape))
        except AscendError:
            tensors.append(files.raw(name, problem, stack))
    storages = {name: files.stored(name, problem) for name in ("output", "input", "weight")}
    return Job(
        Partial(_judge_conv, problem, storages, standard, thresholds, saturate),
        tensors,
        bool(stack),
    )


def _judge_conv(
    problem: Conv3DProblem,
    storages: dict[str, StoredTensor],
    standard: str | None,
    thresholds: dict[str, Any],
    saturate: bool,
    actual: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
) -> Verification:
    data_format = storages["output"].data_format
    if standard is None:
        return verify_conv3d(
            actual,
            x,
            weight,
            problem,
            bias,
            saturate=saturate,
            data_format=data_format,
            **thresholds,
        )
    steps: dict[str, Any] = {
        name: getattr(problem, name) for name in ("stride", "padding", "dilation")
    }
    golden = conv3d_ncdhw(
        storages["input"].load(x), storages["weight"].load(weight), bias, saturate=saturate, **steps
    )
    stored = storages["output"].store(golden)
    return verify(
        actual, stored, standard, data_format=data_format, shape=problem.output_shape, **thresholds
    )


def run(
    job: Job,
    stored: StoredTiling | None,
    soc: str | None,
    sources: tuple[Path, Path] | None,
    source_dtype: str | None,
) -> tuple[Verification, dict[str, Any], list[str]]:
    """The result (of a stack's first failure), the figures, and the lines to print."""
    figures, lines, case = {}, [], 0
    if job.is_stacked:
        batch = judge_stacks(
            job.judge, job.tensors, track=lambda starts: report.progress(starts, "Judging")
        )
        case = 0 if batch.passed else int(batch.failing[0])
        result, lines = batch.case(case), [batch.summary()]
        figures = {"cases": batch.cases, "failing": batch.failing.tolist(), "case": case}
    else:
        result = job.judge(*job.tensors)
    if stored is not None:
        result = result.with_tiling(stored.tiling, soc or stored.setting.get("soc", "A2"))
    pair = None
    if sources is not None:
        files = [open_tensor(path) for path in sources]
        dtype = agreed_dtype(source_dtype, *files, option="--source-dtype")
        lanes = 8 * result.wrong.size
        pair = tuple(f.read(dtype).ravel()[case * lanes : (case + 1) * lanes] for f in files)
    described = describe(result, equal_bits(pair))
    if job.is_stacked and result.passed:
        return result, described | figures, lines
    return (
        result,
        described | figures,
        lines + [f"Case {case}:"] * job.is_stacked + described["explanation"],
    )
