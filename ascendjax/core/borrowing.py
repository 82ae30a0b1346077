"""Handing a large NumPy array to JAX on a CPU without a copy.

JAX copies an array that does not start at a multiple of 64 bytes, and few do. That copy takes
longer than most of our operations. So the array is passed from the multiple just before its start.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from ascendjax.core.args import Shape
from ascendjax.core.batches import is_traced
from ascendjax.core.words import Tensor, Tree

_Result = TypeVar("_Result")

_ALIGNMENT = 64
_FEWEST_BYTES = 2**17


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Borrowed:
    memory: np.ndarray
    """Flat. Its first few elements are not the array's, and are never used."""
    shape: Shape = dataclasses.field(metadata={"static": True})


def borrowed(tree: Tree) -> Tree:
    """For a jitted function that calls `unwrapped`. Wait for it before the arrays may change."""
    if jax.default_backend() != "cpu" or is_traced(tree):
        return tree
    return jax.tree.map(_borrow, tree)


def _borrow(array: object) -> object:
    if not isinstance(array, np.ndarray) or array.nbytes < _FEWEST_BYTES:
        return array
    lead = array.ctypes.data % _ALIGNMENT
    if not (lead and array.flags.c_contiguous and array.flags.aligned):
        return array
    # Those bytes share a cache line with the array, and so a page: they are safe to point at.
    octets = np.asarray(array).reshape(-1).view(np.uint8)
    line = as_strided(octets, (2,), (-lead,))[1:]
    memory = as_strided(line, (lead + octets.size,), (1,), writeable=False)
    return _Borrowed(memory.view(array.dtype), array.shape)


def aligned_like(part: Tensor, whole: Tensor) -> Tensor:
    """`part`, copied unless it is misaligned just as `whole` is, so that one program takes both."""
    if not (isinstance(part, np.ndarray) and isinstance(whole, np.ndarray)):
        return part
    if part.flags.c_contiguous and not (whole.ctypes.data - part.ctypes.data) % _ALIGNMENT:
        return part
    room = np.empty(part.nbytes + _ALIGNMENT, np.uint8)
    start = (whole.ctypes.data - room.ctypes.data) % _ALIGNMENT
    copy = room[start : start + part.nbytes].view(part.dtype).reshape(part.shape)
    copy[...] = part
    return copy


def unwrapped(tree: Tree) -> Tree:
    def unwrap(node: object) -> object:
        if not isinstance(node, _Borrowed):
            return node
        lead = node.memory.size - math.prod(node.shape)
        return lax.slice_in_dim(node.memory, lead, None).reshape(node.shape)

    return jax.tree.map(unwrap, tree, is_leaf=lambda node: isinstance(node, _Borrowed))


def jit_borrowing(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`jax.jit` for a function whose first argument is static."""

    @functools.partial(jax.jit, static_argnums=0)
    @functools.wraps(function)
    def jitted(*arguments: object) -> _Result:
        return function(arguments[0], *unwrapped(arguments[1:]))

    @functools.wraps(function)
    def call(plan: object, *tensors: object) -> _Result:
        leaves = jax.tree.leaves(tensors)
        if not any(isinstance(x, np.ndarray) and x.nbytes >= _FEWEST_BYTES for x in leaves):
            return jitted(plan, *tensors)
        return jax.block_until_ready(jitted(plan, *borrowed(tensors)))

    return call
