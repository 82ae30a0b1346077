"""Checking, pricing and comparing the tilings that files hold."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ascendjax.conv.tiling.check import TilingCheck, check_in
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.document import tiling_document
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.io.tilings.file import read_stored
from ascendjax.search.comparison import Priced, why_slower
from ascendjax.search.cost import Estimate, estimate_in

_MAX_COMPARED = 8


class Evaluation(NamedTuple):
    """An evaluation is the verdict on a tiling together with its price."""

    check: TilingCheck
    cost: Estimate | None
    """None if the tiling's sizes make no sense, or are too large to price."""


def evaluate(
    stored: StoredTiling, overrides: Mapping[str, object], strict: bool = False
) -> Evaluation:
    """Check and price a tiling from a file.

    Args:
        stored: the tiling, and what its file says about it.
        overrides: any of "soc", "batch", "dtype", "bias" and "hf32". Each that is not None takes
            the place of the file's.
        strict: allow only what the API takes, and not all that the operator does.

    Returns:
        The verdict and the price.
    """
    keywords: dict[str, Any] = {"soc": "A2"} | stored.setting
    keywords |= {name: value for name, value in overrides.items() if value is not None}
    setting = resolve_setting("tiling", None, **keywords, strict=strict)
    if stored.split is not None:
        # A stored split holds only for its own batch, and on a chip with enough cores.
        is_same_batch = setting.batch == stored.setting.get("batch")
        has_enough_cores = math.prod(stored.split) <= setting.soc.cube_cores
        if is_same_batch and has_enough_cores:
            setting = dataclasses.replace(setting, split=stored.split)

    check = check_in(setting, stored.tiling)
    try:
        cost = estimate_in(setting, stored.tiling)
    except AscendError:
        cost = None
    return Evaluation(check, cost)


def distinct_tilings(tilings: Sequence[StoredTiling]) -> dict[int, StoredTiling]:
    """Return the tilings that repeat no earlier one, under their indices in `tilings`."""
    seen = set()
    distinct = {}
    for index, stored in enumerate(tilings):
        # A dict cannot be hashed, so the setting goes by its text.
        key = (stored.tiling, repr(stored.setting), stored.split, stored.note)
        if key not in seen:
            seen.add(key)
            distinct[index] = stored
    return distinct


def evaluation_document(evaluation: Evaluation) -> dict[str, object]:
    """Return an evaluation as a JSON object, which can also be read back as a tiling file."""
    check = evaluation.check
    return tiling_document(check.tiling, check.setting) | {
        "assumed": check.setting.assumed,
        "ok": bool(check.ok),
        "needs_operator": bool(check.needs_operator),
        "violations": [{"rule": rule, "message": text} for rule, text in check.violations],
        "buffers": buffer_figures(check),
        "estimate": None if evaluation.cost is None else _estimate_figures(evaluation.cost),
    }


def buffer_figures(check: TilingCheck) -> dict[str, object]:
    """Return the bytes that a tiling uses of each buffer, and the buffer's capacity."""
    used = check.buffers
    return {name: {"used": used[name], "capacity": size} for name, size in check.capacities.items()}


def _estimate_figures(cost: Estimate) -> dict[str, object]:
    return {
        "cycles": cost.cycles,
        "microseconds": cost.microseconds,
        "pipe_cycles": cost.pipe_cycles,
        "bottleneck": cost.bottleneck,
        "limit": cost.limit,
        "cube_utilisation": cost.cube_utilisation,
        "core_blocks": int(cost.core_blocks),
        "rounds": int(cost.rounds),
        "traffic": {path: round(amount) for path, amount in cost.traffic._asdict().items()},
    }


class Candidate(NamedTuple):
    """A candidate is one tiling on one chip, in a comparison."""

    priced: Priced
    check: TilingCheck


class Comparison(NamedTuple):
    """This is what `compare_files` found."""

    candidates: list[Candidate]
    fastest: Candidate
    """The fastest legal candidate, or the fastest of all if none is legal."""
    reasons: list[str]
    """A sentence on each candidate that is illegal or is not the fastest."""


def compare_files(
    paths: Sequence[Path],
    chips: Sequence[str | None],
    overrides: Mapping[str, object],
    on_skip: Callable[[str], None] = warnings.warn,
) -> Comparison:
    """Price every tiling of some files on every one of some chips.

    Args:
        paths: the files.
        chips: the names of the chips, where None stands for each file's own.
        overrides: as for `evaluate`, apart from the chip.
        on_skip: called with a message for each tiling that is not modelled.

    Returns:
        The candidates in order, the fastest, and why each other is slower.
    """
    candidates = []
    for path in paths:
        tilings = read_stored(path, on_skip)
        for (index, stored), chip in itertools.product(enumerate(tilings), chips):
            name = f"{path}[{index}]" if len(tilings) > 1 else str(path)
            if len(chips) > 1:
                name += f" on {chip}"
            evaluation = evaluate(stored, {**overrides, "soc": chip})
            if evaluation.cost is None:
                raise AscendError(f"{name} cannot be priced; see `tiling check`.")
            priced = Priced(name, stored.tiling, evaluation.cost)
            candidates.append(Candidate(priced, evaluation.check))
    if not 2 <= len(candidates) <= _MAX_COMPARED:
        raise AscendError(
            f"give 2 to {_MAX_COMPARED} tilings or chips to compare, not {len(candidates)}."
        )

    legal = [candidate for candidate in candidates if candidate.check.ok]
    fastest = min(legal or candidates, key=lambda each: float(each.priced.cost.microseconds))
    reasons = []
    for candidate in candidates:
        if not candidate.check.ok:
            reasons.append(f"{candidate.priced.name} is illegal: {candidate.check.reasons()[0]}.")
        elif candidate is not fastest:
            reasons.append(why_slower(candidate.priced, fastest.priced))
    return Comparison(candidates, fastest, reasons)
