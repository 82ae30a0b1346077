"""`ascendjax tiling check`, `plot`, `compare` and `calibrate`."""

import contextlib
import dataclasses
import itertools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

if TYPE_CHECKING:
    from ascendjax.conv.tiling.check import TilingCheck
    from ascendjax.io.tilings.fields import StoredTiling
    from ascendjax.search.cost import Estimate

_MOST_COMPARED = 8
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
    from ascendjax.io.tilings.file import read_stored

    found, firsts = read_stored(file, report.note), dict[object, int]()
    for index, (tiling, setting, *rest) in enumerate(found):
        firsts.setdefault((tiling, repr(setting), *rest), index)
    given = {"soc": soc, "dtype": dtype, "bias": bias, "batch": batch, "hf32": hf32}
    judged = [_judge(found[index], strict, **given) for index in firsts.values()]
    rows: list[report.Row] = []
    for index, (verdict, cost) in zip(firsts.values(), judged, strict=True):
        if len(judged) > 1:
            rows += [("", ""), ("Index", str(index))] if index else [("Index", "0")]
        rows += tiling_report.judged_rows(verdict, cost)
        rows += [("Note", found[index].note)] * bool(found[index].note)
    documents = [tiling_report.judged_figures(*pair) for pair in judged]
    is_legal = all(document["ok"] for document in documents)
    report.show(
        as_json, documents[0] if len(judged) == 1 else {"ok": is_legal, "tilings": documents}, rows
    )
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
    from ascendjax.io.tilings.file import read_one
    from ascendjax.plot.saving import save_figure
    from ascendjax.plot.tiling_figure import tiling_figure

    stored = read_one(file, index, report.note)
    verdict, cost = _judge(stored, soc=soc, dtype=dtype, bias=bias, batch=batch, hf32=hf32)
    runnable("tiling plot", stored.tiling, verdict.setting.mode)
    if cost is None:
        raise AscendError(f"tiling plot: {file} is too large to price.")
    save_figure(tiling_figure(verdict, cost), out)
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
    from ascendjax.io.tilings.file import read_stored
    from ascendjax.search.comparison import Priced, why_slower

    chips: list[str | None] = [name.strip() for name in soc.split(",")] if soc else [None]
    priced, verdicts = [], []
    for file in files:
        found = read_stored(file, report.note)
        for (index, stored), chip in itertools.product(enumerate(found), chips):
            name = str(file) + f"[{index}]" * (len(found) > 1) + f" on {chip}" * (len(chips) > 1)
            verdict, cost = _judge(stored, soc=chip, dtype=dtype, bias=bias, batch=batch, hf32=hf32)
            if cost is None:
                raise AscendError(f"{name} cannot be priced; see `tiling check`.")
            priced.append(Priced(name, stored.tiling, cost))
            verdicts.append(verdict)
    if not 2 <= len(priced) <= _MOST_COMPARED:
        raise AscendError(
            f"give 2 to {_MOST_COMPARED} tilings or chips to compare, not {len(priced)}."
        )
    legal = [each for each, verdict in zip(priced, verdicts, strict=True) if verdict]
    best = min(legal or priced, key=lambda each: float(each.cost.microseconds))
    sentences = [
        why_slower(each, best) if verdict else f"{each.name} is illegal: {verdict.reasons()[0]}."
        for each, verdict in zip(priced, verdicts, strict=True)
        if each is not best or not legal
    ]
    documents = [
        {"name": each.name, **tiling_report.judged_figures(verdict, each.cost)}
        for each, verdict in zip(priced, verdicts, strict=True)
    ]
    figures = {"fastest": best.name, "reasons": sentences, "tilings": documents}
    report.show_lines(as_json, figures, [*tiling_report.side_by_side(priced), "", *sentences])
    raise typer.Exit(0 if len(legal) == len(priced) else 1)


def calibrate(
    measurements: Annotated[Path, typer.Argument(help="Tilings with their microseconds.")],
    out: Annotated[Path, typer.Option(help="The chip file, for --soc.")] = Path("chip.json"),
    soc: options.SocOverride = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit the cost model's constants to times that you measured."""
    import statistics

    import ascendjax as aj
    from ascendjax.core.chips import chip_document
    from ascendjax.io.atomic import require_writable
    from ascendjax.io.tilings.file import write_json
    from ascendjax.io.tilings.measurements import read_measurements
    from ascendjax.search.calibration import FITTED

    if out.suffix.lower() != ".json" or out.resolve() == measurements.resolve():
        raise AscendError(f"--out {out} must be a .json file other than the measurements.")
    require_writable(out)
    timed, named = read_measurements(measurements)
    if soc is None and len(named) > 1:
        raise AscendError(f"the tilings name {len(named)} chips; give --soc.")
    base = aj.get_soc(soc or min(named, default="A2"))
    with report.working() as stage:
        stage("Fitting")
        chip = aj.calibrate(timed, soc=base)
    write_json(out, chip_document(chip))
    rows: list[report.Row] = [("Chip", f"{chip.name}, from {len(timed)} measurements")]
    rows += [(k, f"{getattr(base.pipes, k):.0f} -> {getattr(chip.pipes, k):.0f}") for k in FITTED]
    for label, errors in (("Error before", chip.errors_before), ("Error, left out", chip.errors)):
        sizes = [abs(error) for error in errors]
        worst = f"worst {max(sizes):.1%}, in measurement {sizes.index(max(sizes))}"
        rows.append((label, f"median {statistics.median(sizes):.1%}; {worst}"))
    report.show(as_json, chip_document(chip), rows + report.saved_row(out))


def _judge(
    stored: "StoredTiling", strict: bool = False, **given: object
) -> "tuple[TilingCheck, Estimate | None]":
    """The verdict, and the estimate unless the sizes make no sense. Options override the file."""
    from ascendjax.conv.tiling.check import check_in
    from ascendjax.conv.tiling.setting import resolve_setting
    from ascendjax.search.cost import estimate_in

    keywords: dict[str, Any] = (
        {"soc": "A2"} | stored.setting | {k: v for k, v in given.items() if v is not None}
    )
    setting = resolve_setting("tiling", None, **keywords, strict=strict)
    # A stored split holds only for its own batch, and on a chip with cores enough.
    is_same_batch = setting.batch == stored.setting.get("batch")
    if stored.split and is_same_batch and math.prod(stored.split) <= setting.soc.cube_cores:
        setting = dataclasses.replace(setting, split=stored.split)
    verdict = check_in(setting, stored.tiling)
    with contextlib.suppress(AscendError):
        return verdict, estimate_in(setting, stored.tiling)
    return verdict, None
