"""What the primitives of `forward` and `bilinear` need in order to act like JAX's own."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Array

from ascendjax.conv.problem import Conv3DProblem, device_shapes
from ascendjax.conv.stacks import (
    ITEMS,
    Role,
    Stack,
    StackedRun,
    Tensors,
    batch_axes,
    dimension_of,
)
from ascendjax.core.args import Shape
from ascendjax.core.arith import varying_zeros
from ascendjax.core.sharding import axis_names, devices_along, mesh_of, with_auto_axes

_PLATFORMS = ("cpu", "cuda", "tpu")


class Plan(Protocol):
    """The one parameter of such a primitive. It is a frozen dataclass."""

    @property
    def problem(self) -> Conv3DProblem:
        """The convolution of one case."""

    @property
    def stacks(self) -> tuple[Stack, ...]:
        """The `vmap`s around the call, from the outermost in."""

    @property
    def operands(self) -> Sequence[Role]:
        """The roles of the primitive's operands, in order."""

    @property
    def result(self) -> Role:
        """The role of its result."""


def register_computation(primitive: Primitive, compute: Callable[..., Array]) -> None:
    """Make a primitive run as `compute(*operands, plan=plan, platform=platform, shards=shards)`.

    The platform is "cpu", "cuda", "tpu" or "other". `shards` is for `run_stacked`. Both are known
    only when a program is lowered, so only the engine that will run is ever traced. A `vmap` is
    just noted in the plan until then.
    """
    jitted = jax.jit(compute, static_argnames=("plan", "platform", "shards"))

    def run(*operands: Array, plan: Plan, platform: str, devices: int = 1) -> Array:
        types = [jax.typeof(operand) for operand in operands]
        shards = _shards(types, plan, devices)
        function = functools.partial(jitted, plan=plan, platform=platform, shards=shards)
        return with_auto_axes(function, *operands, result_specs=_result_spec(types, plan))

    def lower(context: mlir.LoweringRuleContext, *values: Any, plan: Plan, platform: str) -> Any:
        # With `in_shardings` and no mesh set, only the context knows of the other devices.
        devices = getattr(context.module_context.axis_context, "num_devices", 1)
        function = functools.partial(run, platform=platform, devices=devices)
        return mlir.lower_fun(function, multiple_results=False)(context, *values, plan=plan)

    for platform in _PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(lower, platform=platform), platform)
    mlir.register_lowering(primitive, functools.partial(lower, platform="other"))

    # Binding the primitive again under `jit` would never end under `jax.disable_jit`.
    @primitive.def_impl
    def run_eagerly(*operands: Array, plan: Plan) -> Array:
        on = {name: functools.partial(run, plan=plan, platform=name) for name in _PLATFORMS}
        default = functools.partial(run, plan=plan, platform="other")
        return lax.platform_dependent(*operands, default=default, **on)

    batching.primitive_batchers[primitive] = functools.partial(_note_vmap, primitive)


def _note_vmap(
    primitive: Primitive, operands: Sequence[Array], axes: Sequence[int | None], *, plan: Any
) -> tuple[Array, int]:
    """Put each mapped axis first, and add a stack for it to the plan."""
    moved = []
    roles = {plan.result}
    for role, operand, axis in zip(plan.operands, operands, axes, strict=True):
        if axis is not None:
            operand = jnp.moveaxis(operand, axis, 0)
            size = len(operand)
            roles.add(role)
        moved.append(operand)
    stacks = (Stack(size, frozenset(roles)), *plan.stacks)
    return primitive.bind(*moved, plan=dataclasses.replace(plan, stacks=stacks)), 0


def run_stacked(
    compute: Callable[[Any, Tensors], Array],
    plan: Any,
    operands: Sequence[Array],
    shards: Sequence[int],
    in_turn: bool,
) -> Array:
    """Compute a plan's result, given `compute(plan, tensors)` for a plan that has no stacks.

    `shards` says into how many parts each batch axis is cut. `in_turn` is as for `StackedRun`.
    """
    problem = plan.problem

    def for_its_items(tensors: Tensors) -> Array:
        items = next(len(tensor) for role, tensor in tensors.items() if role in ITEMS)
        resized = dataclasses.replace(problem, input_shape=(items, *problem.input_shape[1:]))
        return compute(dataclasses.replace(plan, problem=resized, stacks=()), tensors)

    shapes = device_shapes(problem)
    run = StackedRun(
        compute=for_its_items,
        result=plan.result,
        axes=batch_axes(plan.stacks),
        item_elements=max(math.prod(shapes[role.value][1:]) for role in ITEMS),
        in_turn=in_turn,
    )
    return run.in_shards(dict(zip(plan.operands, operands, strict=True)), shards)


def result_type(
    types: Sequence[ShapedArray], plan: Plan, shape: Shape, dtype: np.dtype
) -> ShapedArray:
    """Return the type of a primitive's result, given its operands' and the shape of one case's."""
    sizes = [stack.size for stack in plan.stacks if plan.result in stack.roles]
    mesh = mesh_of(types)
    sharding = None if mesh is None else NamedSharding(mesh, _result_spec(types, plan))
    return types[0].update(shape=(*sizes, *shape), dtype=dtype, weak_type=False, sharding=sharding)


def _explicit_axes(types: Sequence[ShapedArray], plan: Plan) -> list[tuple[str, ...]]:
    """Return the Explicit mesh axes over which each batch axis is sharded, as the operands say."""
    axes = batch_axes(plan.stacks)
    found: list[tuple[str, ...]] = []
    for axis in range(len(axes)):
        names: tuple[str, ...] = ()
        for role, each in zip(plan.operands, types, strict=True):
            dimension = dimension_of(role, axes, axis)
            if dimension is not None and not names:
                names = axis_names(each.sharding.spec, dimension)
        # Two operands may use one mesh axis for different batch axes. The result cannot.
        found.append(tuple(name for name in names if not any(name in outer for outer in found)))
    return found


def _result_spec(types: Sequence[ShapedArray], plan: Plan) -> PartitionSpec:
    """Keep the batch axes as they are sharded over Explicit axes, and leave the others whole."""
    pairs = zip(batch_axes(plan.stacks), _explicit_axes(types, plan), strict=True)
    return PartitionSpec(*(names or None for roles, names in pairs if plan.result in roles))


def _shards(types: Sequence[ShapedArray], plan: Plan, devices: int) -> tuple[int, ...]:
    """Say into how many parts to cut each batch axis, in a program that runs on so many devices.

    Over Auto axes, it is not known yet what will be sharded. So the outermost axes are cut as far
    as the devices go. If they turn out not to be sharded, their parts share a device.
    """
    mesh = mesh_of(types)
    unused = devices if mesh is None else devices_along(mesh, AxisType.Auto)
    sizes = [*(stack.size for stack in plan.stacks), plan.problem.batch]
    shards = []
    for size, names in zip(sizes, _explicit_axes(types, plan), strict=True):
        explicit = 1 if mesh is None else math.prod(mesh.shape[name] for name in names)
        automatic = math.gcd(size // explicit, unused)
        unused //= automatic
        shards.append(explicit * automatic)
    return tuple(shards)


def varying_alike(*operands: Array) -> list[Array]:
    """Return the same values, each varying over every `shard_map` axis over which any does.

    A primitive's result can then take its type from its first operand alone.
    """
    # Subtracting zero keeps -0, where adding it would not. XLA drops the subtraction.
    return [operand - varying_zeros(operands, (), operand.dtype) for operand in operands]
