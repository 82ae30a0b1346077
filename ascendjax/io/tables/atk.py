"""ATK's JSON, where a case lists its tensors and its attributes together as `inputs`."""

import json
import random

import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.io.tables import cells
from ascendjax.io.tables.description import (
    Blame,
    CaseDescription,
    InputSpec,
    Misdescribed,
    StoredAs,
    Values,
    blaming,
)
from ascendjax.io.tables.rows import Row
from ascendjax.io.text import Json, whole_numbers


def describe(row: Row) -> CaseDescription:
    def error(part: str, message: object) -> Misdescribed:
        return row.error("inputs", message)

    items = json.loads(row.text("inputs"))
    if not isinstance(items, list):
        raise error("", "it must be a list of tensors and attributes")
    inputs: list[InputSpec | None] = []
    attributes = {}
    for item in items:
        parts = item if isinstance(item, list) else [item]
        if not all(isinstance(part, dict) and "name" in part for part in parts):
            raise error("", f"{str(item)[:60]} must be an object with a name, or a list of them")
        if isinstance(item, dict) and item.get("type") == "tensor":
            inputs.append(_tensor(item, error, f"{row.name}/{len(inputs)}"))
        elif parts:
            values = [whole_numbers(part.get("range_values")) for part in parts]
            attributes[str(parts[0]["name"])] = values if isinstance(item, list) else values[0]
    stored_as = StoredAs(attributes.pop("format", None))
    inputs = [spec and spec._replace(stored_as=stored_as) for spec in inputs]
    return CaseDescription(inputs, [], attributes, error)


def _tensor(item: dict[str, Json], error: Blame, seed: str) -> InputSpec | None:
    if not item.get("shape"):
        return None

    def own_error(part: str, message: object) -> Misdescribed:
        return error(part, f"the tensor {item['name']!r}: {message}")

    with blaming(own_error, "input_shapes"):
        shape = cells.checked_shape(whole_numbers(item["shape"]))
        dtype = cells.input_dtype(own_error, item.get("dtype"), shape)
        return InputSpec(dtype, shape, StoredAs(), _values(item.get("range_values"), dtype, seed))


def _values(given: Json, dtype: np.dtype, seed: str) -> Values:
    """A pair is a uniform range. An object gives ranges for a normal distribution's parameters."""
    if not isinstance(given, dict):
        return cells.values_within(given, dtype, "uniform")
    if given.get("name") != "nd" or not {"mean", "std"} <= given.keys():
        raise AscendError(f"range_values={given!r} must be a pair, or nd with a mean and a std")
    rng, wide = random.Random(seed), np.dtype("float32")
    mean, std = (
        rng.uniform(*cells.values_within(given[k], wide, "uniform")[:2]) for k in ("mean", "std")
    )
    return cells.values_within((mean - 3 * std, mean + 3 * std), dtype, "normal")
