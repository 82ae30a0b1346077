"""The `ascendjax diff` command."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import ascendjax as aj
from ascendjax.cli import options, report


def diff(
    old: Annotated[Path, typer.Argument(help="The earlier run's results.json, or its folder.")],
    new: Annotated[Path, typer.Argument(help="The later run's.")],
    as_json: options.AsJson = False,
) -> None:
    """List what was fixed, what broke and what changed its cause. Exit with 1 if any got worse."""
    changes = aj.diff_results(old, new)
    figures = {"passed": changes.passed, "worse": changes.worse, **dataclasses.asdict(changes)}
    report.show_lines(as_json, figures, changes.summary().splitlines())
    raise typer.Exit(0 if changes else 1)
