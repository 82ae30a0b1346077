"""The `ascendjax verify` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

if TYPE_CHECKING:
    from ascendjax.runs.file_jobs.verify import JobResult
    from ascendjax.verification.diagnosis import Diagnosis

# The panels of `--help`.
_GOLDEN = "Against a golden"
_CONV = "Against a convolution's inputs"
_MATMUL = "Against a matrix product's inputs"


def _option(text: str, panel: str, *names: str) -> object:
    """Declare an option with this help text, in one of the panels."""
    return typer.Option(*names, help=text, rich_help_panel=panel)


def verify(
    actual: Annotated[Path, typer.Argument(help="The device's result.")],
    golden: Annotated[Path | None, typer.Argument(help="Or give the inputs of a sum.")] = None,
    dtype: options.Dtype = None,
    standard: Annotated[
        str | None,
        typer.Option(
            help="exact, binary, close, mixed, relative, cosine, dual_thousandth, cross_check "
            "or ulp."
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
    a: Annotated[Path | None, _option("The left operand.", _MATMUL, "--a")] = None,
    b: Annotated[Path | None, _option("The right operand.", _MATMUL, "--b")] = None,
    a_shape: Annotated[str | None, _option("Its shape in ND, as it is stored.", _MATMUL)] = None,
    b_shape: Annotated[str | None, _option("Its shape in ND, as it is stored.", _MATMUL)] = None,
    transpose_a: Annotated[bool, _option("It is stored as K,M.", _MATMUL, "--transpose-a")] = False,
    transpose_b: Annotated[bool, _option("It is stored as N,K.", _MATMUL, "--transpose-b")] = False,
    nz: Annotated[str | None, _option("Which of a,b,out are in NZ.", _MATMUL)] = None,
    tile: options.Tile = None,
    scale: Annotated[Path | None, typer.Option(help="For int8: float32 or packed scales.")] = None,
    out_dtype: Annotated[
        str | None, typer.Option(help="The type of a product's or a scaled result.")
    ] = None,
    offset_x: Annotated[int, _option("What int8 padding holds.", _CONV)] = 0,
) -> None:
    """Judge a result against a golden, or a sum by its inputs, and locate any fault."""
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tensors.convolution import ConvFiles
    from ascendjax.io.tensors.matrices import MatmulFiles
    from ascendjax.io.tilings.file import read_one
    from ascendjax.runs.file_jobs import sums
    from ascendjax.runs.file_jobs import verify as jobs

    tensors = (actual, golden, control, input, weight, bias, a, b, scale, *(sources or ()))
    require_not_an_input("--error-map", error_map, *tensors, tiling_file, soc)
    stored = None if tiling_file is None else read_one(tiling_file, index, report.note)
    thresholds = options.parse_pairs(threshold, "--threshold")
    stack = () if cases is None else (cases,)
    layer_options = (
        input,
        weight,
        input_shape,
        weight_shape,
        stride,
        padding,
        dilation,
        groups,
        offset_x,
    )
    product_options = (a, b, a_shape, b_shape, transpose_a, transpose_b, nz)
    golden_options = (shape, data_format, c0, pad_hw, golden_dtype, control, sources, row_pitch)
    sum_options = sums.SumOptions(
        standard=standard,
        thresholds=thresholds,
        saturate=saturate,
        soc=soc,
        out_dtype=out_dtype,
        offset_x=offset_x,
    )

    if golden is not None:
        if any((*layer_options, *product_options, bias, scale, out_dtype, hf32, saturate)):
            raise AscendError(
                "give either a golden, or a convolution's --input and --weight, or a product's --a "
                "and --b."
            )
        if device_layout and not data_format:
            data_format = "NDC1HWC0"
        paths = jobs.GoldenFiles(
            actual=actual, golden=golden, control=control, dtype=dtype, golden_dtype=golden_dtype
        )
        storage = jobs.StorageOptions(
            data_format=data_format or None,
            shape=None if shape is None else options.parse_ints(shape, "--shape"),
            c0=c0,
            pads_hw=pad_hw,
            row_pitch=row_pitch,
        )
        job = jobs.job_against_golden(
            paths, storage, stored=stored, stack=stack, standard=standard, thresholds=thresholds
        )
    elif any(product_options):
        if a is None or b is None:
            raise AscendError("a matrix product needs both --a and --b.")
        if any((*layer_options, *golden_options, tiling_file, device_layout)):
            raise AscendError(
                "a matrix product is described by --a-shape, --b-shape, --nz and --tile, not by "
                "the options of a golden or of a convolution."
            )
        matrices = MatmulFiles.open(
            _parse_nz(nz), stack, a=a, b=b, out=actual, bias=bias, scale=scale
        )
        product = matrices.problem(
            options.parse_shapes(a=a_shape, b=b_shape), transpose_a, transpose_b
        )
        job = sums.matmul_job(
            matrices, product, sum_options, dtype=matrices.operand_dtype(dtype), hf32=bool(hf32)
        )
    else:
        if input is None or weight is None:
            raise AscendError(
                "give a golden, or a convolution's --input and --weight, or a product's --a and "
                "--b."
            )
        if tile is not None:
            raise AscendError("--tile is for matrices; give a convolution its --tiling.")
        if any(golden_options):
            raise AscendError(
                "a convolution is described by --input-shape and --device-layout, not by a "
                "golden's options."
            )
        files = ConvFiles.open(
            device_layout, input=input, weight=weight, bias=bias, scale=scale, output=actual
        )
        shapes = options.parse_shapes(input=input_shape, weight=weight_shape)
        geometry = options.parse_geometry(stride=stride, padding=padding, dilation=dilation)
        layer = files.problem(stored, dtype, shapes, geometry, groups, hf32, stack)
        job = sums.convolution_job(files, layer, sum_options, stored=stored, stack=stack)

    result = jobs.run_job(
        job,
        stored=stored,
        soc=soc,
        sources=sources,
        source_dtype=source_dtype,
        track=lambda steps: report.progress(steps, "Judging"),
        tile=options.parse_tile(tile),
    )
    lines = _lines(result, cases)
    if error_map is not None:
        save_error_map(result.diagnosis, error_map)
        lines.append(f"Saved {error_map}")
    report.show_lines(as_json, _figures(result, cases), lines)
    raise typer.Exit(0 if result.diagnosis.passed else 1)


def _parse_nz(text: str | None) -> frozenset[str]:
    """Read the value of `--nz`, such as "b,out"."""
    if text is None:
        return frozenset()
    names = frozenset(name.strip().lower() for name in text.split(","))
    if not names <= {"a", "b", "out"}:
        raise AscendError(f"--nz {text!r} must list some of a, b and out, as in b,out.")
    return names


def save_error_map(diagnosis: "Diagnosis", path: Path) -> None:
    """Save the picture that `--error-map` asks for. Matplotlib is loaded only now."""
    from ascendjax.plot.api import save_figure
    from ascendjax.plot.error_map import error_map

    save_figure(error_map(diagnosis), path)


def _figures(result: "JobResult", cases: int | None) -> dict[str, object]:
    """Return the report as JSON data. For a stack, it has the totals of all cases too."""
    figures = dict(result.diagnosis.as_data())
    if cases is not None:
        figures |= {
            "cases": cases,
            "failing": result.failing,
            "case": result.case,
            "finite_compared": result.finite_compared,
            "warnings": list(result.warnings),
        }
    return figures


def _lines(result: "JobResult", cases: int | None) -> list[str]:
    """Return the report in words. Of a stack, only the first failure is shown in full."""
    from ascendjax.runs.stacks.result import tally

    if cases is None:
        return result.diagnosis.lines()
    lines = [tally(cases, result.failing, result.warnings, result.diagnosis.standard)]
    if result.failing:
        lines += [f"Case {result.case}:", *result.diagnosis.lines()]
    lines.append(f"In all, {result.finite_compared} finite values were compared.")
    return lines
