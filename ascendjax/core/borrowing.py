"""Hand a large NumPy array to JAX on a CPU without a copy.

JAX copies an array that does not start at a multiple of 64 bytes, and few do. That copy takes
longer than most of our operations. So the array is passed from the multiple just before its start.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeGuard, TypeVar

import jax
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from ascendjax.core.args import Shape
from ascendjax.core.batches import is_traced
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.snapshots import LARGE_BYTES, copy_at, misalignment_of, snapshots
from ascendjax.core.words import Tensor, Tree

_Result = TypeVar("_Result")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Borrowed:
    """This stands for a NumPy array on its way into a jitted function."""

    memory: np.ndarray
    """This flat view starts a few elements before the array. Those are never used."""
    shape: Shape = dataclasses.field(metadata={"static": True})


def borrowed(tree: Tree) -> Tree:
    """Wrap the large NumPy arrays of a pytree, for a jitted function that calls `unwrapped`.

    The function reads the arrays' own memory, so wait for its result before they may change.
    """
    if jax.default_backend() != "cpu" or is_traced(tree):
        return tree
    return jax.tree.map(_borrow, tree)


def unwrapped(tree: Tree) -> Tree:
    """Undo `borrowed`, inside the jitted function."""

    def unwrap(node: object) -> object:
        if not isinstance(node, _Borrowed):
            return node
        extra_elements = node.memory.size - math.prod(node.shape)
        return lax.slice_in_dim(node.memory, extra_elements, None).reshape(node.shape)

    return jax.tree.map(unwrap, tree, is_leaf=lambda node: isinstance(node, _Borrowed))


def jit_borrowing(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Compile a function whose first argument is static, and let it borrow the other arguments.

    They may be a caller's own arrays, from `as_lent_tensor`. They are free again when it returns.
    """

    @functools.partial(jax.jit, static_argnums=0)
    @functools.wraps(function)
    def jitted(*arguments: object) -> _Result:
        plan, *tensors = arguments
        return on_any_mesh(functools.partial(function, plan))(*unwrapped(tensors))

    @functools.wraps(function)
    def call(plan: object, *tensors: object) -> _Result:
        has_large_array = any(map(_is_worth_borrowing, jax.tree.leaves(tensors)))
        # Under `vmap` or `grad` the result is a placeholder, which cannot be waited for.
        if not has_large_array or is_traced(tensors):
            return jitted(plan, *snapshots(tensors))
        result = jitted(plan, *borrowed(tensors))
        # The caller may overwrite its arrays as soon as this returns.
        return jax.block_until_ready(result)

    return call


def aligned_like(part: Tensor, whole: Tensor) -> Tensor:
    """Return `part`, or a copy of it, at the same distance from a multiple of 64 bytes as `whole`.

    That distance is part of a borrowed array's shape, so one compiled program then takes both.
    """
    if not (isinstance(part, np.ndarray) and isinstance(whole, np.ndarray)):
        return part
    is_aligned_alike = misalignment_of(part) == misalignment_of(whole)
    if part.flags.c_contiguous and is_aligned_alike:
        return part
    return copy_at(part, misalignment_of(whole))


def _is_worth_borrowing(value: object) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.nbytes >= LARGE_BYTES


def _borrow(array: object) -> object:
    """Wrap one leaf of a pytree, or return it as it is if wrapping would save no copy."""
    if not _is_worth_borrowing(array):
        return array
    extra_bytes = misalignment_of(array)
    is_one_piece = array.flags.c_contiguous and array.flags.aligned
    # NumPy calls a complex array aligned even if it starts half an element past a multiple.
    is_whole_elements = extra_bytes % array.itemsize == 0
    if extra_bytes == 0 or not is_one_piece or not is_whole_elements:
        return array
    own_bytes = np.asarray(array).reshape(-1).view(np.uint8)
    # One step of a negative stride reaches the aligned address. The bytes in between share a cache
    # line with the array, and so a page: they are safe to point at.
    aligned_start = as_strided(own_bytes, shape=(2,), strides=(-extra_bytes,))[1:]
    size = extra_bytes + own_bytes.size
    memory = as_strided(aligned_start, shape=(size,), strides=(1,), writeable=False)
    return _Borrowed(memory.view(array.dtype), array.shape)
