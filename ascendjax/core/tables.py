"""The short tables that reports print, as text and for a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.errors import printable


class Table(NamedTuple):
    """Rows of cells under their titles, and sentences that follow them."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    lead: Sequence[str] = ()
    """Sentences that come before the table."""

    def text(self) -> str:
        """Lay the table out in aligned columns. With no rows, only the notes are shown."""
        lines = [printable(line) for line in self.lead]
        if self.rows:
            rows = [[printable(cell) for cell in row] for row in (self.titles, *self.rows)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
                lines.append("  ".join(cells).rstrip())
        lines += [printable(note) for note in self.notes]
        return "\n".join(lines)

    def html(self) -> str:
        """Write the table as HTML, with a paragraph for each note."""
        head = f"<tr>{_elements('th', self.titles)}</tr>"
        body = "".join(f"<tr>{_elements('td', row)}</tr>" for row in self.rows)
        return f"{_elements('p', self.lead)}<table>{head}{body}</table>{_elements('p', self.notes)}"


def times(count: int) -> str:
    """Return a suffix such as " x 3" for what is repeated, and nothing for what happens once."""
    return f" x {count}" if count > 1 else ""


def _elements(tag: str, texts: Sequence[str]) -> str:
    """Escape each text, and wrap it in the tag."""
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
