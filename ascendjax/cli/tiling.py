"""`ascendjax tiling check` and `ascendjax tiling plot`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ascendjax.cli import options, report
from ascendjax.core.errors import AscendError

if TYPE_CHECKING:
    from ascendjax.conv.tiling.check import TilingCheck
    from ascendjax.io.tilings.fields import StoredTiling
    from ascendjax.search.cost import Estimate

_File = Annotated[Path, typer.Argument(help="JSON, the 312-byte struct, or a pasted log.")]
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

    judged = [
        _judge(stored, strict, soc=soc, dtype=dtype, bias=bias, batch=batch, hf32=hf32)
        for stored in read_stored(file)
    ]
    rows: list[report.Row] = []
    for index, (verdict, cost) in enumerate(judged):
        if len(judged) > 1:
            rows += [("", ""), ("Index", str(index))] if index else [("Index", "0")]
        rows += tiling_report.judged_rows(verdict, cost)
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
    from ascendjax.plot.tiling import tiling_figure

    stored = read_one(file, index)
    verdict, cost = _judge(stored, soc=soc, dtype=dtype, bias=bias, batch=batch, hf32=hf32)
    runnable("tiling plot", stored.tiling, verdict.setting.precision)
    if cost is None:
        raise AscendError(f"tiling plot: {file} is too large to price.")
    save_figure(tiling_figure(verdict, cost), out)
    report.show(as_json, {"out": str(out)}, report.saved_row(out))


def _judge(
    stored: "StoredTiling", strict: bool = False, **given: object
) -> "tuple[TilingCheck, Estimate | None]":
    """The verdict, and the estimate unless the sizes make no sense. Options override the file."""
    from ascendjax.conv.tiling.check import check_in
    from ascendjax.conv.tiling.setting import resolve_setting
    from ascendjax.search.cost import estimate

    keywords: dict[str, Any] = (
        {"soc": "A2"} | stored.setting | {k: v for k, v in given.items() if v is not None}
    )
    verdict = check_in(resolve_setting("tiling", None, **keywords, strict=strict), stored.tiling)
    with contextlib.suppress(AscendError):
        return verdict, estimate(stored.tiling, **keywords)
    return verdict, None
