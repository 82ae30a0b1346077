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
        operation: the name of what the case runs.
        dtype: the type of its data.
        elements: of all its inputs and outputs together.
        seed: from which its inputs were drawn, if that is known.
        traits: what may set it apart from other cases, such as "a bias".
        verdicts: whether it passes by the bound and by a vendor's rule, under their names.
        details: the parameters of the first cause, such as the K steps that were left out.
        tiles: up to 100 wrong tiles, the worst first, if a tiling is known. Each has the fields of
            a `TileSchedule` that place it, and the number of elements that are `wrong`.
        error_map: a coarse picture of the errors, as rows of text with # for an error.
        backend: what computed its golden or its bound: "cpu", "gpu" or "tpu".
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
    operation: str = ""
    dtype: str = ""
    elements: int = 0
    seed: int | None = None
    traits: list[str] = dataclasses.field(default_factory=list)
    verdicts: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    details: Mapping[str, object] = dataclasses.field(default_factory=dict)
    tiles: list[dict[str, int]] = dataclasses.field(default_factory=list)
    error_map: list[str] = dataclasses.field(default_factory=list)
    backend: str = ""

    def __repr__(self) -> str:
        reason = f": {self.message}" if self.message else ""
        return printable(f"<CaseRecord: {self.name} {self.status}{reason}>")


def as_json(record: CaseRecord) -> dict[str, Json]:
    """Without the fields that do not apply. `CaseRecord(**data)` is the inverse."""
    always = ("name",) if record.seed is None else ("name", "seed")
    return {key: value for key, value in vars(record).items() if value or key in always}
