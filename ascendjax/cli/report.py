"""Printing. Paths and other users' text are never read as markup or as terminal controls."""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from datetime import timedelta
from typing import TypeVar

import typer
from rich.console import Console
from rich.progress import Progress, ProgressColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from ascendjax.core.errors import AscendError, printable, reason_of

Item = TypeVar("Item")
Row = tuple[str, str | Text]
"""A row is a label and its text. An empty label continues the row above."""

_FIRST_LINE_SECONDS = 5
_MAX_LINE_SECONDS = 60
"""In a pipe, the wait for the next line on progress doubles from the first figure up to this."""


def show(as_json: bool, figures: Mapping[str, object], rows: Iterable[Row]) -> None:
    """Print the figures as JSON, or else the labelled rows for a reader."""
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
        return
    rows = list(rows)
    width = max(len(label) for label, _ in rows) + 2
    console = Console(soft_wrap=True)
    for label, value in rows:
        text = value if isinstance(value, Text) else printable(value)
        console.print(Text.assemble((printable(label).ljust(width), "bold"), text))


def show_lines(as_json: bool, figures: Mapping[str, object], lines: Iterable[str]) -> None:
    """Print the figures as JSON, or else the lines for a reader."""
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
    else:
        typer.echo("\n".join(map(printable, lines)))


def note(text: str) -> None:
    """Print a remark on stderr, where it never mixes with JSON."""
    typer.echo(printable(text), err=True)


def verdict(passed: bool, text: str) -> Text:
    """Return `text` in green if something passed, and else in red."""
    return Text(printable(text), "green" if passed else "bold red")


def saved_row(path: object) -> list[Row]:
    """Return the row that says where a result was saved, or no row if `path` is None."""
    return [] if path is None else [("Saved", str(path))]


def _progress_display(*columns: ProgressColumn) -> Progress:
    """Return a display on stderr that shows only on a terminal, and vanishes when it is done."""
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextlib.contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Show a spinner during the block. Yield a function that sets the name of the stage."""
    stage_name = TextColumn("{task.description}", markup=False)
    with _progress_display(SpinnerColumn(), stage_name, TimeElapsedColumn()) as display:
        task = display.add_task("", total=None)
        yield lambda stage: display.update(task, description=stage)


@contextlib.contextmanager
def counting(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show progress during the block. Yield a function that takes the work done and due.

    A terminal gets a bar. A pipe, such as a CI server's log, gets a line now and then.
    """
    with _progress_display() as display:
        if display.disable:
            yield _ProgressLines(label)
            return
        task = display.add_task(label, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)


class _ProgressLines:
    """Prints a line on progress to stderr whenever enough time has passed since the last."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._start = time.monotonic()
        self._wait = _FIRST_LINE_SECONDS
        self._next_line = self._start + self._wait

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._next_line:
            return
        elapsed = timedelta(seconds=round(now - self._start))
        note(f"{self._label}: {done} of {total} after {elapsed}")
        self._wait = min(2 * self._wait, _MAX_LINE_SECONDS)
        self._next_line = now + self._wait


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and show the progress through them. Give `total` if they have no length."""
    if total is None:
        assert isinstance(items, Sized)
        total = len(items)
    with counting(label) as advance:
        for done, item in enumerate(items, start=1):
            yield item
            advance(done, total)


def exit_on_bad_input(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that bad input gives one message and exit status 2, and no traceback."""

    @functools.wraps(command)
    def guarded(*args: object, **kwargs: object) -> None:
        try:
            return command(*args, **kwargs)
        except BrokenPipeError:
            raise  # the reader has left, as `head` does, and Typer ends quietly for that
        except (AscendError, OSError) as error:
            note(f"error: {reason_of(error)}")
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            note("Interrupted. No file is half written, and `golden` or `validate` will resume.")
            raise typer.Exit(130) from None

    return guarded
