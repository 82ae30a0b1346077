"""Tracing a function into a `Program`, in which each weight is named by its place in the model."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax

from ascendjax.nn.tracing.program import Program
from ascendjax.nn.tracing.site_reader import Context, Origin

_WEIGHT_SUFFIX = re.compile(
    r"(\.(weight|kernel|w)|\['(weight|kernel|w)'\])(\.value|\.raw_value)?$|\.weight(?='\]$)"
)
"""An attribute or a key that only says "the weight", or the end of a key such as 'conv1.weight'."""
_MAX_WRAPPERS = 3
"""A model is looked for through so many functions that wrap one another."""


class Trace(NamedTuple):
    """A traced function."""

    program: Program
    arguments: list[Any]
    """The values for the program's inputs."""
    as_result: Callable[[Sequence[Any]], Any]
    """Turns the program's outputs into what the function returned."""


def trace_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Trace:
    """Trace a call as `jax.jit` would. If it needs its arguments' values, they become constants."""
    try:
        return _trace_on_copies(function, args, kwargs)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        trees = (function, *args, *kwargs.values())
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(trees)):
            raise
    names = _names_in([*captured_trees(function), *trees])
    return _trace(lambda: function(*args, **kwargs), arrays=[], names=[], constant_names=names)


def _trace_on_copies(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Trace:
    """Trace a call on copies of the function and its arguments, whose arrays become named inputs.

    The arrays may be `jax.ShapeDtypeStruct`s.
    """
    leaves, structure = jax.tree.flatten((function, args, dict(kwargs)))
    # A path starts within the model or the argument. Flattening has put the keywords in order.
    paths = []
    for tree in (function, *args, *(kwargs[name] for name in sorted(kwargs))):
        paths += [path for path, _ in jax.tree.leaves_with_path(tree)]
    array_places = [place for place, leaf in enumerate(leaves) if _is_array(leaf)]

    def call(*arrays: Any) -> Any:
        new_leaves = list(leaves)
        for place, array in zip(array_places, arrays, strict=True):
            new_leaves[place] = array
        new_function, new_args, new_kwargs = jax.tree.unflatten(structure, new_leaves)
        return new_function(*new_args, **new_kwargs)

    return _trace(
        call,
        arrays=[leaves[place] for place in array_places],
        names=[_layer_name(paths[place]) for place in array_places],
        constant_names=_names_in(captured_trees(function)),
    )


def _trace(
    call: Callable[..., Any], arrays: list[Any], names: list[str], constant_names: Mapping[int, str]
) -> Trace:
    """Trace `call(*arrays)`. What it returns besides arrays is kept, and put back afterwards."""
    traced, shapes, other_results = eqx.filter_make_jaxpr(call)(*arrays)
    structure = jax.tree.structure(shapes)

    def as_result(outputs: Sequence[Any]) -> Any:
        return eqx.combine(jax.tree.unflatten(structure, outputs), other_results)

    inputs = [Origin(name, is_weight=bool(name)) for name in names]
    return Trace(Program(traced, inputs, constant_names, Context()), arrays, as_result)


def _is_array(leaf: object) -> bool:
    """Say whether a leaf is an array, or stands for one."""
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


def _layer_name(path: jax.tree_util.KeyPath) -> str:
    """Name the layer whose weight is at this path. A bare array has no path, and gets no name."""
    text = jax.tree_util.keystr(path)
    if not text:
        return ""
    name = _WEIGHT_SUFFIX.sub("", text).removeprefix(".")
    return name or "model"


def _names_in(trees: Iterable[object]) -> dict[int, str]:
    """Name the arrays of some models, each under its `id`."""
    names = {}
    for tree in trees:
        for path, leaf in jax.tree.leaves_with_path(tree):
            if path:
                names[id(leaf)] = _layer_name(path)
    return names


def captured_trees(function: object, depth: int = _MAX_WRAPPERS) -> Iterator[object]:
    """Yield the pytrees that a function holds, and those of its functions, down to a depth."""
    captured: list[object] = [
        getattr(function, "__self__", None),
        getattr(function, "__wrapped__", None),
    ]
    if isinstance(function, functools.partial):
        captured += [function.func, *function.args, *function.keywords.values()]
    elif inspect.isfunction(function):
        # This fails if one of the variables is not yet assigned.
        with contextlib.suppress(ValueError):
            variables = inspect.getclosurevars(function)
            captured += [*variables.nonlocals.values(), *variables.globals.values()]
    for value in captured:
        if _can_be_flattened(value):
            yield value
        if depth > 0 and callable(value):
            yield from captured_trees(value, depth - 1)


def _can_be_flattened(value: object) -> bool:
    """Say whether JAX takes a value as a pytree. It refuses a dict whose keys cannot be sorted."""
    try:
        jax.tree.structure(value)
    except (TypeError, ValueError):
        return False
    return True
