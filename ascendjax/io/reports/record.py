"""The record of one case of a table, and the labels that every report takes from it."""

import dataclasses
from collections.abc import Mapping, Sequence

from ascendjax.core.errors import printable
from ascendjax.core.places import PLACES
from ascendjax.io.text import Json

GOLDEN_STATUSES = ("written", "kept", "error", "skipped")
VALIDATION_STATUSES = ("passed", "failed", "error", "skipped")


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
        input_shapes: the shape of each input that is present, as its file holds it.
        output_shapes: the same for each output.
        error_map_axes: under "down" and "across", the sizes of the result's axes that run that way
            in `error_map`, by name.
        row_sha256: a checksum of its row's cells.
        replay_sha256: one checksum for the inputs and goldens in its folder.
        output_sha256: the checksum of each of its dumps, by its path within the outputs' folder.
        paths: the codes of the paths through a kernel that its tiling takes, such as "m_tiles".
        paths_from: whose tiling that is: "dump" or "get_tiling". It is empty if none is known.
        tiling_problem: why a tiling that was dumped for it could not be used.
        carried_from: the date of the earlier run that judged it, if this run did not.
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
    input_shapes: list[list[int]] = dataclasses.field(default_factory=list)
    output_shapes: list[list[int]] = dataclasses.field(default_factory=list)
    error_map_axes: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    row_sha256: str = ""
    replay_sha256: str = ""
    output_sha256: Mapping[str, str] = dataclasses.field(default_factory=dict)
    paths: list[str] = dataclasses.field(default_factory=list)
    paths_from: str = ""
    tiling_problem: str = ""
    carried_from: str = ""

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
    return next((text for code, text in case.causes.items() if code not in PLACES), None)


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
    return next((code for code in case.causes if code not in PLACES), "no cause found")


def rule_label(case: CaseRecord) -> str:
    """Return the name of the rule that judged a case, with its thresholds in brackets."""
    # The bound's K differs from case to case, and would keep cases from being counted together.
    limits = [f"{name}={value:g}" for name, value in case.thresholds.items() if name != "K"]
    if not limits:
        return case.standard
    return f"{case.standard} ({', '.join(limits)})"


def figures_label(case: CaseRecord) -> str:
    """Put all of a case's figures on one line, as in "wrong=0, max_abs_error=0.001"."""
    texts = []
    for name, value in case.figures.items():
        texts.append(f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}")
    return ", ".join(texts)


def shapes_label(shapes: Sequence[Sequence[int]]) -> str:
    """Put shapes on one line, as in "1x16x4x6x6, 8x16x3x3x3"."""
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def verdict_labels(case: CaseRecord) -> list[str]:
    """Return the verdict of each rule in words, such as "mixed passed"."""
    return [f"{rule} {'passed' if passed else 'failed'}" for rule, passed in case.verdicts.items()]
