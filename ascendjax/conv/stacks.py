"""Many convolutions of one shape at once: the cases of a `vmap`, and the shards of a batch.

A *stack* is a first axis that some of a convolution's tensors have in front of their own. The items
of the batch are much like one more: the input and the output have that axis, and the weight lacks
it. Together these are the *batch axes*. An operand that lacks one is shared along it, and a result
that lacks one is summed over it.
"""

import enum
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
from jax import lax
from jaxtyping import Array

from ascendjax.conv.operands import MAX_ELEMENTS


class Role(enum.Enum):
    """A tensor's place in the forward convolution. A gradient has the role of its tensor."""

    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    BIAS = "bias"

    def __lt__(self, other: "Role") -> bool:
        # JAX sorts the keys of a dict.
        return self.value < other.value


Roles: TypeAlias = frozenset[Role]
Tensors: TypeAlias = Mapping[Role, Array]

ITEMS: Roles = frozenset([Role.INPUT, Role.OUTPUT])
"""The tensors that have an axis for the items of the batch."""


class Stack(NamedTuple):
    """One `jax.vmap` around a convolution."""

    size: int
    roles: Roles
    """The tensors that have its axis."""


def batch_axes(stacks: Sequence[Stack]) -> list[Roles]:
    """Say which tensors have each batch axis, from the outermost in."""
    return [*(stack.roles for stack in stacks), ITEMS]


def dimension_of(role: Role, axes: Sequence[Roles], axis: int) -> int | None:
    """Return where a tensor has batch axis number `axis`, or None if it lacks it."""
    if role not in axes[axis]:
        return None
    return sum(role in outer for outer in axes[:axis])


class StackedRun(NamedTuple):
    """How to compute a result from tensors that have stacks."""

    compute: Callable[[Tensors], Array]
    """Computes one convolution, for as many items as its tensors have."""
    result: Role
    axes: Sequence[Roles]
    """As `batch_axes` gives them."""
    item_elements: int
    """The most elements that an engine has to index for one item."""
    in_turn: bool
    """Whether cases with weights of their own run one after another, as suits a CPU's caches."""

    def in_shards(self, tensors: Tensors, shards: Sequence[int]) -> Array:
        """Compute the result in so many equal parts along each batch axis.

        The compiler cannot share out a loop over the batch. So the parts run side by side under
        `vmap`, whose axis it can give to the devices.
        """
        axis = next((axis for axis, count in enumerate(shards) if count > 1), None)
        if axis is None:
            return self._on_one_device(tensors)

        dimensions = {role: dimension_of(role, self.axes, axis) for role in tensors}
        parts = {}
        for role, tensor in tensors.items():
            dimension = dimensions[role]
            parts[role] = tensor if dimension is None else _split(tensor, dimension, shards[axis])
        other_shards = [*shards[:axis], 1, *shards[axis + 1 :]]
        one_part = functools.partial(self.in_shards, shards=other_shards)

        dimension = dimension_of(self.result, self.axes, axis)
        if dimension is None:
            return jax.vmap(one_part, (dimensions,))(parts).sum(axis=0)
        results = jax.vmap(one_part, (dimensions,), out_axes=dimension)(parts)
        return lax.collapse(results, dimension, dimension + 2)

    def _on_one_device(self, tensors: Tensors) -> Array:
        """Run cases that share their weights as one larger batch, and any others one by one."""
        if len(self.axes) == 1:
            return self.compute(tensors)
        if all(roles == ITEMS for roles in self.axes):
            with_items = tensors.get(Role.INPUT, tensors.get(Role.OUTPUT))
            assert with_items is not None
            sizes = with_items.shape[: len(self.axes)]
            if 0 < math.prod(sizes) * self.item_elements <= MAX_ELEMENTS:
                return self._as_one_batch(tensors, sizes)

        roles, *inner_axes = self.axes
        stacked = {role: tensor for role, tensor in tensors.items() if role in roles}

        def one_case(slices: Tensors) -> Array:
            return self._replace(axes=inner_axes)._on_one_device({**tensors, **slices})

        results = lax.map(one_case, stacked) if self.in_turn else jax.vmap(one_case)(stacked)
        return results if self.result in roles else results.sum(axis=0)

    def _as_one_batch(self, tensors: Tensors, sizes: tuple[int, ...]) -> Array:
        merged = {
            role: lax.collapse(tensor, 0, len(sizes)) if role in ITEMS else tensor
            for role, tensor in tensors.items()
        }
        result = self.compute(merged)
        return result.reshape(*sizes, *result.shape[1:]) if self.result in ITEMS else result


def _split(tensor: Array, dimension: int, parts: int) -> Array:
    """Cut a dimension into two, the first of which counts the parts."""
    shape = tensor.shape
    sizes = (parts, shape[dimension] // parts)
    return tensor.reshape(*shape[:dimension], *sizes, *shape[dimension + 1 :])
