"""`ascendjax explain`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import options, report


def explain(
    table: Annotated[Path, typer.Argument(help="The table that holds the case.")],
    goldens: Annotated[Path, typer.Argument(help="What `golden` wrote.")],
    case: Annotated[str, typer.Argument(help="The case's name.")],
    outputs: Annotated[Path, typer.Option(help="The folder of the kit's dumps.")],
    tiling_file: options.TilingFile = None,
    index: options.Index = None,
    error_map: Annotated[Path | None, typer.Option(help="Save a picture of the errors.")] = None,
    standard: Annotated[str | None, typer.Option(help="A vendor's rule, for the bound.")] = None,
    threshold: options.Thresholds = None,
    saturate: options.Saturate = False,
    soc: options.SocName = "A2",
    as_json: options.AsJson = False,
) -> None:
    """Follow one failed case to its cause, block, tile and K step."""
    import ascendjax as aj
    from ascendjax.io.reports.record import as_json as record_as_json
    from ascendjax.io.tilings.file import read_one

    result = aj.explain_case(
        table,
        goldens,
        case,
        outputs,
        tiling=None if tiling_file is None else read_one(tiling_file, index, report.note).tiling,
        standard=standard,
        thresholds=options.parse_pairs(threshold, "--threshold"),
        saturate=saturate,
        soc=soc,
    )
    figures = record_as_json(result.record) | {
        k: getattr(result, k) for k in ("stop", "script", "note")
    }
    if error_map is not None and result._diagnosis is not None:
        from ascendjax.plot.error_map import error_map as draw
        from ascendjax.plot.saving import save_figure

        save_figure(draw(result._diagnosis), error_map)
        report.note(f"Saved {error_map}")
    report.show_lines(as_json, figures, result.explain().splitlines())
    raise typer.Exit(0 if result else 1)
