"""What became of one case of a table."""

import dataclasses
from collections.abc import Mapping

from ascendjax.core.errors import printable
from ascendjax.io.text import Json


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class CaseRecord:
    """What became of one case, as results.json holds it.

    Attributes:
        name: the case's name.
        line: where it stands in the table; in a JSON table, its number from 1.
        status: "written" or "kept" for a golden; "passed" or "failed" for a result; "skipped"
            if the case is not modelled; "error" if its row or its files could not be used.
        standard: the pass rule that was applied.
        thresholds: that rule's.
        figures: what it measured.
        first_wrong: the logical indices of the first few wrong elements.
        causes: a sentence for each fault that explains them, under its code.
        message: one line on why the case did not pass.
        explanation: for a failure, the whole diagnosis.
        warnings: what the status alone would hide, such as that all zeros would also have passed.
    """

    name: str
    line: int
    status: str
    standard: str = ""
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    figures: Mapping[str, float | str] = dataclasses.field(default_factory=dict)
    first_wrong: list[list[int]] = dataclasses.field(default_factory=list)
    causes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    message: str = ""
    explanation: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def __repr__(self) -> str:
        reason = f": {self.message}" if self.message else ""
        return printable(f"<CaseRecord: {self.name} {self.status}{reason}>")


def as_json(record: CaseRecord) -> dict[str, Json]:
    """Without the fields that do not apply. `CaseRecord(**data)` is the inverse."""
    return {key: value for key, value in vars(record).items() if value or key == "name"}
