"""What to call a convolution: its weight's place in the model, or else its source line."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn

_LIBRARIES = ("jax", "equinox", "flax", "haiku", "ascendjax", "jaxtyping", "beartype")
_IN_A_LIBRARY = re.compile(
    rf"[/\\]({'|'.join(_LIBRARIES)})[/\\](?!tests|experiments)|^<(?!stdin|ipython)"
)
# An attribute or a key that only says "the weight", or the end of a key such as 'conv1.weight'.
_OF_THE_WEIGHT = re.compile(
    r"(\.(weight|kernel|w)|\['(weight|kernel|w)'\])(\.value|\.raw_value)?$|\.weight(?='\]$)"
)


def layer_name(path: jax.tree_util.KeyPath) -> str:
    """Empty for a bare array."""
    text = jax.tree_util.keystr(path)
    return (_OF_THE_WEIGHT.sub("", text).removeprefix(".") or "model") if text else ""


def enclosed_names(function: object) -> dict[int, str]:
    """For the arrays of the models that a function closes over, by their identity."""
    leaves = (pair for held in _enclosed(function, 3) for pair in jax.tree.leaves_with_path(held))
    return {id(leaf): layer_name(path) for path, leaf in leaves if path}


def _enclosed(function: object, depth: int) -> Iterator[object]:
    held: list[object] = [getattr(function, name, None) for name in ("__self__", "__wrapped__")]
    if isinstance(function, functools.partial):
        held += [function.func, *function.args, *function.keywords.values()]
    elif inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            found = inspect.getclosurevars(function)
            held += [*found.nonlocals.values(), *found.globals.values()]
    for each in held:
        with contextlib.suppress(TypeError, ValueError):  # a dict whose keys cannot be sorted
            jax.tree.structure(each)
            yield each
        if depth and callable(each):
            yield from _enclosed(each, depth - 1)


def source_line(equation: JaxprEqn) -> str:
    trace = equation.source_info.traceback
    frames: Sequence[Any] = trace.frames if trace else ()
    for frame in frames:
        if not _IN_A_LIBRARY.search(frame.file_name):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return "convolution"
