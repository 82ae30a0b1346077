"""The `ascendjax` command. Each command imports JAX only when it runs, so `--help` is quick."""

from collections.abc import Callable
from typing import Annotated

import typer

from ascendjax import __version__
from ascendjax.cli import (
    compare,
    conv3d,
    convert,
    diff,
    explain,
    pack,
    profile,
    tables,
    tiling,
    tiling_search,
    verify,
)
from ascendjax.cli.report import exit_on_bad_input


def _add_commands(group: typer.Typer, *commands: Callable[..., None]) -> None:
    """Add each function to `group` as a command of the same name. `--help` keeps their order."""
    for command in commands:
        group.command()(exit_on_bad_input(command))


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_add_commands(
    app,
    conv3d.conv3d,
    convert.convert,
    compare.compare,
    pack.pack,
    verify.verify,
    tables.cases,
    tables.golden,
    tables.validate,
    explain.explain,
    diff.diff,
    profile.profile,
)

tiling_app = typer.Typer(no_args_is_help=True, help="Check, find, compare and plot Conv3D tilings.")
_add_commands(
    tiling_app, tiling.check, tiling_search.search, tiling.compare, tiling.calibrate, tiling.plot
)
app.add_typer(tiling_app, name="tiling")


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"ascendjax {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Ascend C's TransData, Compare, Pack and Conv3D, with no NPU.

    Exits with 0 for success, 1 for a failed check and 2 for bad input.
    """
