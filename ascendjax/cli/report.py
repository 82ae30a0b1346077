"""Printing. Paths and other users' text are never read as markup or as terminal controls."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn, track
from rich.text import Text

from ascendjax.core.errors import AscendError, printable, reason_of

Item = TypeVar("Item")
Row = tuple[str, str | Text]


def show(as_json: bool, figures: Mapping[str, object], rows: Iterable[Row]) -> None:
    """Print the figures as JSON, or the labelled rows for a reader."""
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
        return
    console, rows = Console(soft_wrap=True), list(rows)
    width = max(len(label) for label, _ in rows) + 2
    for label, value in rows:
        text = value if isinstance(value, Text) else printable(value)
        console.print(Text.assemble((printable(label).ljust(width), "bold"), text))


def show_lines(as_json: bool, figures: Mapping[str, object], lines: Iterable[str]) -> None:
    typer.echo(json.dumps(figures, indent=2) if as_json else "\n".join(map(printable, lines)))


def note(text: str) -> None:
    """On stderr, so that it never mixes with JSON."""
    typer.echo(printable(text), err=True)


def verdict(passed: bool, text: str) -> Text:
    return Text(printable(text), "green" if passed else "bold red")


def saved_row(path: object) -> list[Row]:
    return [] if path is None else [("Saved", str(path))]


@contextlib.contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal's stderr. Yields a function that names the current stage."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage: bar.update(task, description=stage)


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a progress bar on a terminal's stderr."""
    console = Console(stderr=True)
    return track(
        items, label, total, console=console, transient=True, disable=not console.is_terminal
    )


@contextlib.contextmanager
def counting(label: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar on a terminal's stderr. Yields a function of the work done and its total."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def refusing_bad_input(command: Callable[..., None]) -> Callable[..., None]:
    """Turn bad input into one message and exit status 2."""

    @functools.wraps(command)
    def guarded(*args: object, **kwargs: object) -> None:
        try:
            return command(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (AscendError, OSError) as error:
            note(f"error: {reason_of(error)}")
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            note("Interrupted. No file is half written, and `golden` or `validate` will resume.")
            raise typer.Exit(130) from None

    return guarded
