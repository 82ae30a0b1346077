"""Short tables, as text and for a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from ascendjax.core.errors import printable


class Table(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]

    def text(self) -> str:
        rows = [list(map(printable, row)) for row in (self.titles, *self.rows)] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *map(printable, self.notes)])

    def html(self) -> str:
        def tagged(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in self.rows)
        return f"<table><tr>{tagged('th', self.titles)}</tr>{body}</table>{tagged('p', self.notes)}"
