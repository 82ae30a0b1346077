"""The `ascendjax profile` command."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import options, report


def profile(
    file: Annotated[Path, typer.Argument(help="kernel_details.csv, or an op_summary.")],
    top: Annotated[int, typer.Option(min=1, help="Show so many kernels. JSON has all.")] = 30,
    soc: Annotated[str | None, typer.Option(help="Else told from the clock and the cores.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Set each cube kernel of a profile beside the model's best time for it."""
    import ascendjax as aj

    with report.counting("Searching") as progress:
        found = aj.price_profile(file, soc=soc, progress=progress)
    figures = {
        "soc": found.soc.name,
        "mhz": found.soc.mhz,
        "microseconds": found.microseconds,
        "conversion_share": found.conversion_share,
        "notes": found.notes,
        "kernels": found.records(),
    }
    report.show_lines(as_json, figures, found.explain(top).splitlines())
