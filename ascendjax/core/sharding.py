"""Letting a function take arrays that are sharded over a mesh with Explicit axes.

Over an Auto axis, the compiler decides how each value is sharded. Over an Explicit one, which is
what `jax.make_mesh` gives, the sharding is part of an array's type. JAX then refuses many reshapes
and loops, since it cannot tell the type of their results.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def mesh_of(types: Sequence[ShapedArray]) -> AbstractMesh | None:
    """Return the mesh that some arrays' types name, if any does."""
    for each in types:
        if not each.sharding.mesh.empty:
            return each.sharding.mesh
    return None


def devices_along(mesh: AbstractMesh, axis_type: AxisType) -> int:
    """Count the devices that a mesh's axes of one type span together."""
    pairs = zip(mesh.axis_sizes, mesh.axis_types, strict=True)
    return math.prod(size for size, each in pairs if each is axis_type)


def with_auto_axes(function: Callable[..., _Result], *arguments: Any, result_specs: Any) -> _Result:
    """Return `function(*arguments)`, and leave it to the compiler to shard what lies in between.

    The arguments are arrays. `result_specs` says how the results are sharded over any Explicit
    axes, by one `PartitionSpec` for all or by one for each.
    """
    mesh = _explicit_mesh(arguments)
    if mesh is None:
        return function(*arguments)
    shardings = jax.tree.map(functools.partial(NamedSharding, mesh), result_specs)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=shardings
        )
        return automatic(*arguments)


def on_any_mesh(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Let the body of a jitted function take Explicit axes. Its results keep the batch sharded."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        if _explicit_mesh(arrays) is None:
            return function(*args, **kwargs)

        def of_arrays(*new_arrays: jax.Array) -> _Result:
            remaining = iter(new_arrays)
            new_leaves = [
                next(remaining) if isinstance(leaf, jax.Array) else leaf for leaf in leaves
            ]
            new_args, new_kwargs = jax.tree.unflatten(structure, new_leaves)
            return function(*new_args, **new_kwargs)

        unsharded = functools.partial(with_auto_axes, of_arrays, result_specs=PartitionSpec())
        results = jax.eval_shape(unsharded, *arrays)
        specs = jax.tree.map(lambda result: _spec_like(arrays, result.shape), results)
        return with_auto_axes(of_arrays, *arrays, result_specs=specs)

    return call


def axis_names(spec: PartitionSpec, dimension: int) -> tuple[str, ...]:
    """Return the mesh axes over which one dimension is sharded."""
    entry = spec[dimension] or ()
    return entry if isinstance(entry, tuple) else (entry,)


def _explicit_mesh(arrays: Sequence[jax.Array]) -> AbstractMesh | None:
    mesh = mesh_of([jax.typeof(array) for array in arrays])
    return mesh if mesh is not None and mesh.explicit_axes else None


def _spec_like(arrays: Sequence[jax.Array], shape: tuple[int, ...]) -> PartitionSpec:
    """Shard a result like the first sharded array, up to the first size in which they differ."""
    types = [jax.typeof(array) for array in arrays]
    model = next((each for each in types if any(each.sharding.spec)), None)
    if model is None:
        return PartitionSpec()
    entries = []
    for dimension, (size, model_size) in enumerate(zip(shape, model.shape, strict=False)):
        names = axis_names(model.sharding.spec, dimension)
        devices = math.prod(model.sharding.mesh.shape[name] for name in names)
        entries.append(names if names and size % devices == 0 else None)
        if size != model_size:
            break
    return PartitionSpec(*entries)
