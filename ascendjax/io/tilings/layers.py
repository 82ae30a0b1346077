"""A network's convolutions, as a JSON list of layers."""

import difflib
from pathlib import Path
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import as_int, as_shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.text import Json, parse_json, read_text, whole_numbers

MAX_LAYERS = 10_000
_REQUIRED = ("N", "Cin", "D", "H", "W", "Cout", "kernel")
_OPTIONAL = {
    "stride": "stride",
    "pad": "padding",
    "dilation": "dilation",
    "dtype": "dtype",
    "bias": "bias",
    "groups": "groups",
    "hf32": "hf32",
}
"""Each key's name in `Conv3DProblem`."""


class Layer(NamedTuple):
    name: str
    problem: Conv3DProblem
    calls: int
    """How often the network runs it: the file's `count`."""


def read_layers(path: Path, dtype: DTypeLike = "float16", hf32: bool = False) -> list[Layer]:
    """`dtype` and `hf32` are for those that give no dtype."""
    layers = parse_json(read_text(path), path)
    if not isinstance(layers, list) or not 1 <= len(layers) <= MAX_LAYERS:
        raise AscendError(f"{path} must be a JSON list of 1 to {MAX_LAYERS} layers.")
    named = []
    for index, layer in enumerate(layers):
        if not isinstance(layer, dict):
            raise AscendError(f"{path}: layer {index} must be an object with {listed(_REQUIRED)}.")
        name = " ".join(str(layer[key]) for key in ("network", "layer") if layer.get(key))
        try:
            calls = as_int(whole_numbers(layer.get("count", 1)), "count", low=1)
            named.append(Layer(name or f"layer {index}", _problem(layer, dtype, hf32), calls))
        except AscendError as error:
            raise AscendError(f"{path}: layer {index}{name and f' ({name})'}: {error}") from error
    return named


def _problem(given: dict[str, Json], dtype: DTypeLike, hf32: bool) -> Conv3DProblem:
    layer = {key: whole_numbers(value) for key, value in given.items()}
    # Other keys are the user's remarks, unless one looks like a misspelling of an absent key.
    absent = [key for key in _OPTIONAL if key not in layer]
    for key in layer:
        if close := difflib.get_close_matches(key.lower(), absent, n=1):
            raise AscendError(f"unknown key {key!r}; did you mean {close[0]}?")
    if missing := [key for key in _REQUIRED if key not in layer]:
        raise AscendError(f"it lacks {listed(missing)}.")
    kernel = layer["kernel"] if isinstance(layer["kernel"], list) else [layer["kernel"]] * 3
    keywords: dict[str, Json] = {"dtype": dtype, "hf32": hf32 and "dtype" not in layer}
    keywords |= {name: layer[key] for key, name in _OPTIONAL.items() if key in layer}
    shape = as_shape([layer[key] for key in _REQUIRED[:5]], "Conv3D: input_shape", "NCDHW")
    of_group = ceil_div(shape[1], as_int(layer.get("groups", 1), "Conv3D: groups", low=1))
    problem = Conv3DProblem(shape, [layer["Cout"], of_group, *kernel], **keywords)
    if layer.get("out_DHW", out := list(problem.output_shape[2:])) != out:
        raise AscendError(f"out_DHW is {layer['out_DHW']}, but the other keys give {out}.")
    return problem
