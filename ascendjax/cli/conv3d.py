"""`ascendjax conv3d`."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from ascendjax.cli import options, report

_Result = TypeVar("_Result")
_Source = Annotated[Path | None, typer.Option(help="A .npy file or a dump.", show_default="seeded")]


def conv3d(
    input_shape: options.InputShape = None,
    weight_shape: options.WeightShape = None,
    stride: options.Stride = None,
    padding: options.Padding = None,
    dilation: options.Dilation = None,
    dtype: options.Dtype = None,
    input: _Source = None,
    weight: _Source = None,
    bias: Annotated[
        Path | None, typer.Option(help="float16 for float16 data, else float32.")
    ] = None,
    tiling_file: options.TilingFile = None,
    index: options.Index = None,
    out: options.Out = None,
    device_layout: options.DeviceLayout = False,
    saturate: options.Saturate = False,
    seed: Annotated[int, typer.Option(min=0, help="For the data and the samples.")] = 0,
    samples: Annotated[int, typer.Option(min=1, max=10**6, help="Outputs to check.")] = 2000,
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
    groups: options.Groups = None,
    hf32: options.Hf32 = None,
) -> None:
    """Run a convolution, time it, and check it against float64 at sampled outputs."""
    import jax
    import numpy as np

    import ascendjax as aj
    from ascendjax.cli import tiling_report
    from ascendjax.conv.reference import Reference
    from ascendjax.conv.tiling.heuristic import tiling_for
    from ascendjax.io.atomic import require_writable
    from ascendjax.io.tensors.convolution import ConvFiles
    from ascendjax.io.tensors.file import write_tensor
    from ascendjax.io.tilings.document import tiling_document
    from ascendjax.io.tilings.file import read_one
    from ascendjax.verification.sampled import sampled_error

    files = ConvFiles.open(device_layout, input=input, weight=weight, bias=bias)
    stored = None if tiling_file is None else read_one(tiling_file, index, report.note)
    shapes = options.parse_shapes(input=input_shape, weight=weight_shape)
    steps = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)
    problem = files.problem(stored, dtype, shapes, steps, groups, hf32)
    soc = soc or (stored.setting if stored else {}).get("soc", "A2")
    tiling = tiling_for("conv3d", problem, stored.tiling if stored else None, soc)
    check = aj.check_tiling(tiling, problem, soc=soc)
    if out is not None:
        require_writable(out)

    with report.working() as stage:
        stage("Preparing the tensors")
        start = files.bias(problem)
        x, taps = files.tensor("input", problem, seed), files.tensor("weight", problem, seed)
        blocked = (
            aj.convert_format(x, "NCDHW", "NDC1HWC0"),
            aj.convert_format(taps, "NCDHW", "FRACTAL_Z_3D", groups=problem.groups),
        )
        jax.block_until_ready(blocked)
        stage("Compiling")
        jitted = jax.jit(
            lambda x, w, b: aj.conv3d(x, w, tiling, b, saturate=saturate, hf32=problem.hf32)
        )
        compiled, compile_s = _timed(lambda: jitted.lower(*blocked, start).compile())
        stage(f"Convolving {problem.flops / 1e9:.1f} GFLOP")
        result, run_s = _timed(lambda: compiled(*blocked, start).block_until_ready())
        stage("Checking")
        plain = np.asarray(
            aj.convert_format(result, "NDC1HWC0", "NCDHW", shape=problem.output_shape)
        )
        reference = Reference(x, taps, start, problem)
        error = sampled_error(plain, reference, samples=samples, seed=seed, saturate=saturate)
    if out is not None:
        write_tensor(out, result if device_layout else plain)

    seeded = [name for name in ("input", "weight") if name not in files.files]
    figures = {
        **tiling_document(tiling, check.setting),
        "problem": tiling_report.problem_figures(problem),
        "seeded": seeded,
        "tiling_is_legal": bool(check.ok),
        "needs_operator": bool(check.needs_operator),
        "buffers": tiling_report.buffer_figures(check),
        "backend": jax.default_backend(),
        "compile_seconds": compile_s,
        "run_seconds": run_s,
        "gflops": problem.flops / run_s / 1e9,
        "error": dataclasses.asdict(error),
        "passed": error.passed,
        "out": out and str(out),
    }
    data = f"; {' and '.join(seeded)} from seed {seed}" if seeded else ""
    outcome = "passed" if error.passed else f"FAILED at {error.failures}"
    finite = f", {error.finite_compared or 'none'} of them finite"
    rows = [
        *tiling_report.problem_rows(problem),
        ("", check.setting.describe("dtype", "bias") + data),
        *tiling_report.tiling_rows(tiling, check.setting),
        *tiling_report.buffer_rows(check),
        *(("Warning", report.verdict(False, reason)) for reason in check.reasons()),
        (
            "Time",
            f"compile {compile_s:.2f} s, run {run_s:.3f} s, {figures['gflops']:.1f} GFLOP/s "
            f"on this {figures['backend']}",
        ),
        (
            "Error",
            f"at most {error.max_abs_error:.3g}, {error.max_share_of_bound:.0%} of the bound",
        ),
        (
            "Check",
            report.verdict(
                error.passed, f"{outcome}: {error.samples} outputs against float64{finite}"
            ),
        ),
    ]
    report.show(as_json, figures, rows + report.saved_row(out))
    raise typer.Exit(0 if error.passed else 1)


def _timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
