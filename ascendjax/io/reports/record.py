"""The record of one case of a table, and the labels that every report takes from it."""

import dataclasses
from collections.abc import Mapping

from ascendjax.core.errors import printable
from ascendjax.io.text import Json


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class CaseRecord:
    """A record says what became of one case, as results.json holds it.

    Attributes:
        name: the case's name.
        line: where it stands in the table; in a JSON table, its number from 1.
        status: "written" or "kept" for a golden; "passed" or "failed" for a result; "skipped"
            if the case is not modelled; "error" if its row or its files could not be used.
        standard: the pass rule that was applied.
        thresholds: the limits of that rule.
        figures: what that rule measured.
        first_wrong: the logical indices of the first few wrong elements.
        causes: a sentence for each fault that explains them, under its code, the likeliest first.
        message: one line on why the case did not pass.
        explanation: for a failure, the whole diagnosis.
        warnings: what the status alone would hide, such as that all zeros would also have passed.
        operation: the name of what the case runs.
        dtype: the type of its data.
        elements: the number of elements in all its inputs and outputs together.
        seed: the seed from which its inputs were drawn, if that is known.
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
    """Return the fields of a record that are not empty. `CaseRecord(**data)` is the inverse."""
    data = {}
    for field, value in vars(record).items():
        # A seed of 0 is a real seed, and a row that has no name still needs the field.
        is_known_seed = field == "seed" and value is not None
        if value or is_known_seed or field == "name":
            data[field] = value
    return data


def finite_compared(case: CaseRecord) -> int:
    """Return the number of finite values that were compared for a case."""
    return int(case.figures.get("finite_compared", 0))


def likeliest_cause(case: CaseRecord) -> str | None:
    """Return the sentence on the likeliest cause of a failure, or None if no cause was found."""
    return next(iter(case.causes.values()), None)


def lacks_usable_output(case: CaseRecord) -> bool:
    """Tell whether a failed case has neither a cause nor a wrong element to point at.

    That is so when its output is missing or cannot be read.
    """
    return not case.causes and not case.first_wrong


def cause_label(case: CaseRecord) -> str:
    """Return the few words under which reports file a failure, or "" for any other status."""
    if case.status != "failed":
        return ""
    if lacks_usable_output(case):
        return "no usable output"
    return next(iter(case.causes), "no cause found")


def rule_label(case: CaseRecord) -> str:
    """Return the name of the rule that judged a case, with its thresholds in brackets."""
    # The bound's K differs from case to case, and would keep cases from being counted together.
    limits = [f"{name}={value:g}" for name, value in case.thresholds.items() if name != "K"]
    if not limits:
        return case.standard
    return f"{case.standard} ({', '.join(limits)})"


def verdict_labels(case: CaseRecord) -> list[str]:
    """Return the verdict of each rule in words, such as "mixed passed"."""
    return [f"{rule} {'passed' if passed else 'failed'}" for rule, passed in case.verdicts.items()]
