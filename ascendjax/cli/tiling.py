"""`ascendjax tiling check`, `plot`, `compare` and `calibrate`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

_File = Annotated[Path, typer.Argument(help="JSON, a binary struct, a knowledge base or a log.")]
_Dtype = Annotated[str | None, typer.Option(help="Else the file's, else float16.")]
_Bias = Annotated[bool | None, typer.Option("--bias/--no-bias", help="Else the file's, else none.")]
_Batch = Annotated[int | None, typer.Option(min=1, help="Else the file's, else 1.")]


def check(
    file: _File,
    dtype: _Dtype = None,
    bias: _Bias = None,
    batch: _Batch = None,
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
    hf32: options.Hf32 = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Allow only what the API takes.")
    ] = False,
) -> None:
    """Show each tiling's buffer use, broken rules and estimated time."""
    from ascendjax.cli import tiling_report
    from ascendjax.io.tilings.evaluation import distinct_tilings, evaluate, evaluation_document
    from ascendjax.io.tilings.file import read_stored

    tilings = distinct_tilings(read_stored(file, report.note))
    overrides = {"soc": soc, "dtype": dtype, "bias": bias, "batch": batch, "hf32": hf32}
    evaluations = []
    rows: list[report.Row] = []
    for index, stored in tilings.items():
        evaluation = evaluate(stored, overrides, strict)
        evaluations.append(evaluation)
        if rows:
            rows.append(("", ""))
        if len(tilings) > 1:
            rows.append(("Index", str(index)))
        rows += tiling_report.evaluation_rows(evaluation)
        if stored.note:
            rows.append(("Note", stored.note))

    is_legal = all(evaluation.check.ok for evaluation in evaluations)
    documents = [evaluation_document(evaluation) for evaluation in evaluations]
    figures = documents[0] if len(documents) == 1 else {"ok": is_legal, "tilings": documents}
    report.show(as_json, figures, rows)
    raise typer.Exit(0 if is_legal else 1)


def plot(
    file: _File,
    out: Annotated[Path, typer.Option(help="A .png, .svg or .pdf.")] = Path("tiling.png"),
    index: options.Index = None,
    dtype: _Dtype = None,
    bias: _Bias = None,
    batch: _Batch = None,
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
    hf32: options.Hf32 = None,
) -> None:
    """Draw a tiling's cores, walk order, buffer use and time per pipe."""
    from ascendjax.conv.tiling.check import runnable
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tilings.evaluation import evaluate
    from ascendjax.io.tilings.file import read_one
    from ascendjax.plot.api import save_figure
    from ascendjax.plot.tiling_figure import tiling_figure

    require_not_an_input("--out", out, file, soc)
    stored = read_one(file, index, report.note)
    overrides = {"soc": soc, "dtype": dtype, "bias": bias, "batch": batch, "hf32": hf32}
    evaluation = evaluate(stored, overrides)
    runnable("tiling plot", stored.tiling, evaluation.check.setting.mode)
    if evaluation.cost is None:
        raise AscendError(f"tiling plot: {file} is too large to price.")
    save_figure(tiling_figure(evaluation.check, evaluation.cost), out)
    report.show(as_json, {"out": str(out)}, report.saved_row(out))


def compare(
    files: Annotated[list[Path], typer.Argument(help="Each may hold several tilings.")],
    dtype: _Dtype = None,
    bias: _Bias = None,
    batch: _Batch = None,
    soc: Annotated[
        str | None, typer.Option("--soc", help="One chip, or several, as A2,910B4.")
    ] = None,
    hf32: options.Hf32 = None,
    as_json: options.AsJson = False,
) -> None:
    """Set tilings or chips side by side, and say why one is slower."""
    from ascendjax.cli import tiling_report
    from ascendjax.io.tilings.evaluation import Evaluation, compare_files, evaluation_document

    chips: list[str | None] = [name.strip() for name in soc.split(",")] if soc else [None]
    overrides = {"dtype": dtype, "bias": bias, "batch": batch, "hf32": hf32}
    comparison = compare_files(files, chips, overrides, report.note)

    documents = []
    for candidate in comparison.candidates:
        evaluation = Evaluation(candidate.check, candidate.priced.cost)
        documents.append({"name": candidate.priced.name} | evaluation_document(evaluation))
    figures = {
        "fastest": comparison.fastest.priced.name,
        "reasons": comparison.reasons,
        "tilings": documents,
    }
    table = tiling_report.side_by_side([candidate.priced for candidate in comparison.candidates])
    report.show_lines(as_json, figures, [*table, "", *comparison.reasons])
    is_legal = all(candidate.check.ok for candidate in comparison.candidates)
    raise typer.Exit(0 if is_legal else 1)


def calibrate(
    measurements: Annotated[Path, typer.Argument(help="Tilings with their times, or a profile.")],
    out: Annotated[Path, typer.Option(help="The chip file, for --soc.")] = Path("chip.json"),
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit the cost model's constants to times that you measured."""
    import ascendjax as aj
    from ascendjax.core.chips import chip_document
    from ascendjax.io.atomic import require_writable
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.profiles.rows import is_profile
    from ascendjax.io.tilings.file import write_json
    from ascendjax.io.tilings.measurements import read_measurements
    from ascendjax.runs.profile import forward_kernels
    from ascendjax.search.calibration import FITTED

    if out.suffix.lower() != ".json":
        raise AscendError(f"--out {out} must be a .json file.")
    require_writable(out)
    require_not_an_input("--out", out, measurements, soc)
    timed: list[Any]
    if is_profile(measurements):
        profile = aj.price_profile(measurements, soc=soc)
        base = profile.soc
        # A profile has no tilings, so the model's best stand in for them.
        kernels = forward_kernels(profile, measurements)
        timed = [(kernel.problem, kernel.tiling, kernel.microseconds) for kernel in kernels]
        names = [f"{measurements}, line {kernel.line}" for kernel in kernels]
    else:
        timed, names, chip_names = read_measurements(
            measurements, on_file=lambda path: require_not_an_input("--out", out, path)
        )
        if soc is None and len(chip_names) > 1:
            raise AscendError(f"the tilings name {len(chip_names)} chips; give --soc.")
        base = aj.get_soc(soc or min(chip_names, default="A2"))
    with report.working() as stage, warnings.catch_warnings(record=True, action="always") as caught:
        stage("Fitting")
        fitted = aj.calibrate(timed, soc=base, names=names)
    poor_fits = [str(each.message) for each in caught or () if each.category is UserWarning]
    document = chip_document(fitted)
    write_json(out, document)

    rows: list[report.Row] = [("Chip", f"{fitted.name}, from {len(timed)} measurements")]
    for name in FITTED:
        rows.append((name, f"{getattr(base.pipes, name):.0f} -> {getattr(fitted.pipes, name):.0f}"))
    rows.append(("Error before", _describe_errors(fitted.errors_before, names)))
    rows.append(("Error, left out", _describe_errors(fitted.errors, names)))
    rows += [("Warning", text) for text in poor_fits]
    report.show(as_json, document | {"warnings": poor_fits}, rows + report.saved_row(out))


def _describe_errors(errors: Sequence[float], names: Sequence[str]) -> str:
    """Give the median and the worst of a model's relative errors, one for each measurement."""
    import statistics

    sizes = [abs(error) for error in errors]
    median = statistics.median(sizes)
    worst = max(sizes)
    return f"median {median:.1%}; worst {worst:.1%}, in {names[sizes.index(worst)]}"
