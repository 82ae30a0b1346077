"""The `ascendjax explain` command."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import options, report
from ascendjax.cli.verify import save_error_map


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
    operations: options.OperationsFile = None,
    tile: options.Tile = None,
) -> None:
    """Follow one failed case to its cause, block, tile and K step."""
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.reports.record import as_json as record_as_json
    from ascendjax.io.tilings.file import read_one
    from ascendjax.runs.tables.explain_case import diagnosis_of, explain_case

    require_not_an_input("--error-map", error_map, table, tiling_file, soc, operations)
    tiling = None if tiling_file is None else read_one(tiling_file, index, report.note).tiling
    explained = explain_case(
        table,
        goldens,
        case,
        outputs,
        tiling=tiling,
        standard=standard,
        thresholds=options.parse_pairs(threshold, "--threshold"),
        saturate=saturate,
        soc=soc,
        operations=operations,
        tile=options.parse_tile(tile),
    )
    diagnosis = diagnosis_of(explained)
    if error_map is not None and diagnosis is not None:
        save_error_map(diagnosis, error_map)
        report.note(f"Saved {error_map}")
    figures = {
        **record_as_json(explained.record),
        "stop": explained.stop,
        "script": explained.script,
        "note": explained.note,
    }
    report.show_lines(as_json, figures, explained.explain().splitlines())
    raise typer.Exit(0 if explained else 1)
