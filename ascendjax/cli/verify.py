"""`ascendjax verify`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

_GOLDEN, _CONV = "Against a golden", "Against a convolution's inputs"


def _option(text: str, panel: str, *names: str) -> object:
    return typer.Option(*names, help=text, rich_help_panel=panel)


def verify(
    actual: Annotated[Path, typer.Argument(help="The device's result.")],
    golden: Annotated[Path | None, typer.Argument(help="Or give --input and --weight.")] = None,
    dtype: options.Dtype = None,
    standard: Annotated[
        str | None,
        typer.Option(
            help="exact, binary, close, mixed, relative, cosine, dual_thousandth or cross_check."
        ),
    ] = None,
    threshold: options.Thresholds = None,
    tiling_file: options.TilingFile = None,
    index: options.Index = None,
    cases: Annotated[
        int | None, typer.Option(min=1, help="The files hold so many stacked cases.")
    ] = None,
    error_map: Annotated[Path | None, typer.Option(help="Save a picture of the errors.")] = None,
    shape: Annotated[str | None, _option("One case's logical shape.", _GOLDEN)] = None,
    data_format: Annotated[
        str | None, _option("How the files are stored.", _GOLDEN, "--format")
    ] = None,
    c0: Annotated[
        int | None, typer.Option(min=1, help="Lanes per block.", rich_help_panel=_GOLDEN)
    ] = None,
    pad_hw: Annotated[
        bool, _option("NCDHW has H*W padded, as by TransData.", _GOLDEN, "--pad-hw")
    ] = False,
    golden_dtype: Annotated[str | None, _option("If the golden is wider.", _GOLDEN)] = None,
    control: Annotated[Path | None, _option("Another result, for cross_check.", _GOLDEN)] = None,
    sources: Annotated[tuple[Path, Path] | None, _option("Compare's two inputs.", _GOLDEN)] = None,
    source_dtype: Annotated[str | None, _option("Their type.", _GOLDEN)] = None,
    input: Annotated[Path | None, _option("The input.", _CONV)] = None,
    weight: Annotated[Path | None, _option("The weight.", _CONV)] = None,
    bias: Annotated[Path | None, _option("The bias.", _CONV)] = None,
    input_shape: options.InputShape = None,
    weight_shape: options.WeightShape = None,
    stride: options.Stride = None,
    padding: options.Padding = None,
    dilation: options.Dilation = None,
    device_layout: options.DeviceLayout = False,
    saturate: options.Saturate = False,
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
    groups: options.Groups = None,
    hf32: options.Hf32 = None,
    row_pitch: Annotated[int | None, _option("Bytes from row to row, with gaps.", _GOLDEN)] = None,
) -> None:
    """Judge a result by a named rule, or a convolution by its error bound, and locate any fault."""
    from ascendjax.io.tensors.convolution import ConvFiles
    from ascendjax.io.tilings.file import read_one
    from ascendjax.runs import file_jobs
    from ascendjax.runs.stacks.batch_result import tally

    stored = None if tiling_file is None else read_one(tiling_file, index, report.note)
    thresholds, stack = options.parse_pairs(threshold, "--threshold"), (cases,) if cases else ()
    of_a_convolution = (input, weight, bias, input_shape, weight_shape, stride, padding, dilation)
    if golden is not None:
        if any(of_a_convolution) or saturate or groups or hf32:
            raise AscendError("give either a golden, or a convolution's --input and --weight.")
        storage = file_jobs.StorageOptions(
            data_format or ("NDC1HWC0" if device_layout else None),
            None if shape is None else options.parse_ints(shape, "--shape"),
            c0,
            pad_hw,
            row_pitch,
        )
        paths, dtypes = (actual, golden, control), (dtype, golden_dtype)
        job = file_jobs.against_golden(paths, dtypes, storage, stored, stack, standard, thresholds)
    elif input is None or weight is None:
        raise AscendError("give a golden, or a convolution's --input and --weight.")
    elif any((shape, data_format, c0, pad_hw, golden_dtype, control, sources, row_pitch)):
        raise AscendError(
            "a convolution is described by --input-shape and --device-layout, not by a golden's "
            "options."
        )
    else:
        files = ConvFiles.open(device_layout, input=input, weight=weight, bias=bias, output=actual)
        shapes = options.parse_shapes(input=input_shape, weight=weight_shape)
        steps = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)
        problem = files.problem(stored, dtype, shapes, steps, groups, hf32)
        job = file_jobs.against_inputs(
            files, problem, stored, stack, standard, thresholds, saturate
        )

    diagnosis, case, failing, finite, warnings = file_jobs.run_job(
        job, stored, soc, sources, source_dtype, lambda starts: report.progress(starts, "Judging")
    )
    figures, lines = diagnosis.as_data(), diagnosis.lines()
    if cases is not None:
        figures |= {"cases": cases, "failing": failing, "case": case, "finite_compared": finite}
        figures["warnings"] = list(warnings)
        lines = [f"Case {case}:", *lines] if failing else []
        lines.insert(0, tally(cases, failing, warnings, f" {diagnosis.standard}"))
        lines.append(f"In all, {finite} finite values were compared.")
    if error_map is not None:
        from ascendjax.plot.error_map import error_map as draw
        from ascendjax.plot.saving import save_figure

        save_figure(draw(diagnosis), error_map)
        lines.append(f"Saved {error_map}")
    report.show_lines(as_json, figures, lines)
    raise typer.Exit(0 if diagnosis.passed else 1)
