"""Private copies of a caller's NumPy arrays.

JAX reads a NumPy argument in the background, after the call has returned, and may even keep the
array's memory as its own. A caller who then refills the array would change the result. So an array
is copied as it enters the package, unless `borrowing` waits until it has been read.
"""

from typing import TypeVar

import jax
import numpy as np

_Tree = TypeVar("_Tree")

ALIGNMENT = 64
"""On a CPU, JAX copies any array that does not start at a multiple of so many bytes."""
LARGE_BYTES = 2**17
"""From this size on, that copy is worth avoiding."""


def snapshot(array: np.ndarray) -> np.ndarray:
    """Return a copy of an array. A large one is aligned, so that JAX need not copy it again."""
    array = np.asarray(array)
    if array.nbytes < LARGE_BYTES:
        return array.copy(order="K")
    if array.flags.c_contiguous:
        return copy_at(array, misalignment=0)
    # A broadcast array may stand for far more values than it holds, and must stay that small.
    held = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)
    return np.broadcast_to(array[held].copy(order="K"), array.shape)


def snapshots(tree: _Tree) -> _Tree:
    """Copy each NumPy array of a pytree, and leave its other leaves as they are."""
    return jax.tree.map(lambda leaf: snapshot(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def misalignment_of(array: np.ndarray) -> int:
    """Return how many bytes past a multiple of 64 the array starts."""
    return array.ctypes.data % ALIGNMENT


def copy_at(array: np.ndarray, misalignment: int) -> np.ndarray:
    """Return a contiguous copy that starts so many bytes past a multiple of 64."""
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = (misalignment - misalignment_of(memory)) % ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
