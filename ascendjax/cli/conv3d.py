"""The `ascendjax conv3d` command."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascendjax.cli import options, report

if TYPE_CHECKING:
    from ascendjax.runs.file_jobs.conv3d import Conv3DRun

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
        Path | None, typer.Option(help="Of the data's type; for bfloat16, also float32.")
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
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tensors.convolution import ConvFiles
    from ascendjax.io.tilings.file import read_one
    from ascendjax.runs.file_jobs.conv3d import run_conv3d

    require_not_an_input("--out", out, input, weight, bias, tiling_file, soc)
    files = ConvFiles.open(device_layout, input=input, weight=weight, bias=bias)
    stored = None if tiling_file is None else read_one(tiling_file, index, report.note)
    shapes = options.parse_shapes(input=input_shape, weight=weight_shape)
    geometry = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)
    problem = files.problem(stored, dtype, shapes, geometry, groups, hf32)
    with report.working() as announce:
        run = run_conv3d(
            files,
            problem,
            stored=stored,
            soc=soc,
            saturate=saturate,
            seed=seed,
            samples=samples,
            out=out,
            announce=announce,
            rank=files.rank(shapes),
        )
    report.show(as_json, _figures(run, out), _rows(run, seed) + report.saved_row(out))
    raise typer.Exit(0 if run.error.passed else 1)


def _figures(run: "Conv3DRun", out: Path | None) -> dict[str, object]:
    """Return the report as JSON data. It is also a tiling file, for `--tiling` to read."""
    from ascendjax.cli import tiling_report
    from ascendjax.io.tilings.document import tiling_document
    from ascendjax.io.tilings.evaluation import buffer_figures

    return {
        **tiling_document(run.tiling, run.check.setting),
        "problem": tiling_report.problem_figures(run.problem),
        "seeded": run.seeded,
        "tiling_is_legal": bool(run.check.ok),
        "needs_operator": bool(run.check.needs_operator),
        "buffers": buffer_figures(run.check),
        "backend": run.backend,
        "compile_seconds": run.compile_seconds,
        "run_seconds": run.run_seconds,
        "gflops": run.gflops,
        "error": dataclasses.asdict(run.error),
        "passed": run.error.passed,
        "out": None if out is None else str(out),
    }


def _rows(run: "Conv3DRun", seed: int) -> list[report.Row]:
    """Return the report as labelled rows for a reader."""
    from ascendjax.cli import tiling_report

    data = run.check.setting.describe("dtype", "bias")
    if run.seeded:
        data += f"; {' and '.join(run.seeded)} from seed {seed}"
    times = (
        f"compile {run.compile_seconds:.2f} s, run {run.run_seconds:.3f} s, "
        f"{run.gflops:.1f} GFLOP/s on this {run.backend}"
    )
    error = run.error
    largest = f"at most {error.max_abs_error:.3g}, {error.max_share_of_bound:.0%} of the bound"
    outcome = "passed" if error.passed else f"FAILED at {error.failures}"
    finite = error.finite_compared or "none"
    verdict = f"{outcome}: {error.samples} outputs against float64, {finite} of them finite"
    warnings = [("Warning", report.verdict(False, reason)) for reason in run.check.reasons()]
    return [
        *tiling_report.problem_rows(run.problem),
        ("", data),
        *tiling_report.tiling_rows(run.tiling, run.check.setting),
        *tiling_report.buffer_rows(run.check),
        *warnings,
        ("Time", times),
        ("Error", largest),
        ("Check", report.verdict(error.passed, verdict)),
    ]
