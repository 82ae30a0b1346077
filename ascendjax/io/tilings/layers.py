"""A network's convolutions, as a JSON list of layers."""

import difflib
from pathlib import Path
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import as_int, as_shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.text import Json, parse_json, read_text, whole_floats_to_ints

MAX_LAYERS = 10_000
_INPUT_KEYS = ("N", "Cin", "D", "H", "W")
_REQUIRED_KEYS = (*_INPUT_KEYS, "Cout", "kernel")
_ABSENT_BY_AXES = {2: ("D",), 1: ("D", "H")}
"""The keys that a layer leaves out if it has so few spatial axes."""
_OPTIONAL_KEYS = {
    "stride": "stride",
    "pad": "padding",
    "dilation": "dilation",
    "dtype": "dtype",
    "bias": "bias",
    "groups": "groups",
    "hf32": "hf32",
}
"""Each optional key of a layer maps to its keyword in `Conv3DProblem`."""


class Layer(NamedTuple):
    """A layer is one convolution of a network."""

    name: str
    problem: Conv3DProblem
    calls: int
    """How often the network runs it: the file's `count`."""


def read_layers(path: Path, dtype: DTypeLike = "float16", hf32: bool = False) -> list[Layer]:
    """Return the layers that a file lists. `dtype` and `hf32` apply to those that give no type."""
    items = parse_json(read_text(path), path)
    if not isinstance(items, list) or not 1 <= len(items) <= MAX_LAYERS:
        raise AscendError(f"{path} must be a JSON list of 1 to {MAX_LAYERS} layers.")
    layers = []
    for index, item in enumerate(items):
        where = f"{path}: layer {index}"
        if not isinstance(item, dict):
            raise AscendError(f"{where} must be an object with {listed(_REQUIRED_KEYS)}.")
        name = " ".join(str(item[key]) for key in ("network", "layer") if item.get(key))
        if name:
            where += f" ({name})"
        values = {key: whole_floats_to_ints(value) for key, value in item.items()}
        try:
            calls = as_int(values.get("count", 1), "count", low=1)
            problem = _parse_problem(values, dtype, hf32)
        except AscendError as error:
            raise AscendError(f"{where}: {error}") from error
        layers.append(Layer(name or f"layer {index}", problem, calls))
    return layers


def _parse_problem(layer: dict[str, Json], dtype: DTypeLike, hf32: bool) -> Conv3DProblem:
    _check_keys(layer)
    keywords: dict[str, Json] = {}
    if "dtype" not in layer:
        keywords = {"dtype": dtype, "hf32": hf32}
    keywords |= {keyword: layer[key] for key, keyword in _OPTIONAL_KEYS.items() if key in layer}

    keys = [key for key in _INPUT_KEYS if key in layer]
    input_shape = as_shape(
        [layer[key] for key in keys], "Conv3D: input_shape", [key[0] for key in keys]
    )
    axes = len(keys) - 2
    groups = as_int(layer.get("groups", 1), "Conv3D: groups", low=1)
    channels_per_group = ceil_div(input_shape[1], groups)
    kernel = layer["kernel"] if isinstance(layer["kernel"], list) else [layer["kernel"]] * axes
    weight_shape = [layer["Cout"], channels_per_group, *kernel]
    problem = Conv3DProblem(input_shape, weight_shape, **keywords)

    output_volume = list(problem.output_shape[2:])
    if "out_DHW" in layer and layer["out_DHW"] != output_volume:
        raise AscendError(
            f"out_DHW is {layer['out_DHW']}, but the other keys give {output_volume}."
        )
    return problem


def _check_keys(layer: dict[str, Json]) -> None:
    """Refuse a layer that lacks a required key, or that seems to misspell an optional one."""
    # Other keys are the user's remarks, unless one looks like an optional key that is absent.
    absent = [key for key in _OPTIONAL_KEYS if key not in layer]
    for key in layer:
        close = difflib.get_close_matches(key.lower(), absent, n=1)
        if close:
            raise AscendError(f"unknown key {key!r}; did you mean {close[0]}?")
    missing = tuple(key for key in _REQUIRED_KEYS if key not in layer)
    # Only a kernel with fewer axes shows that D or H was left out on purpose.
    kernel = layer.get("kernel")
    axes = len(kernel) if isinstance(kernel, list) else 3
    if missing and missing != _ABSENT_BY_AXES.get(axes):
        raise AscendError(f"it lacks {listed(missing)}.")
