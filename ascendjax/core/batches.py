"""Indexing and iteration for pytrees whose arrays share leading batch axes."""

from collections.abc import Iterator
from types import EllipsisType
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

_AxisIndex: TypeAlias = int | slice | EllipsisType | list[int] | np.ndarray | jax.Array | None
Index: TypeAlias = _AxisIndex | tuple[_AxisIndex, ...]


class Batched:
    """This base gives a class `len`, iteration, and indexing that raises `IndexError` past the end.

    JAX clamps an index that is out of range, so a loop over a bare pytree would never end.
    """

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        """Return the batch axes, given that each array holds one number an item, or one for all."""
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(self)]
        return np.broadcast_shapes(*shapes)

    def _pick(self, index: Index) -> Self:
        """Index every array, without checking that the index is in range."""
        shape = self._batch_shape

        def pick(leaf: jax.Array) -> jax.Array:
            is_shared = np.ndim(leaf) < len(shape)
            if is_shared:
                leaf = jnp.broadcast_to(leaf, shape)
            return leaf[index]

        return jax.tree.map(pick, self)

    def __getitem__(self, index: Index) -> Self:
        if not is_traced(index):
            # NumPy checks the range for us, on an array that has no memory of its own.
            np.broadcast_to(False, self._batch_shape)[index]
        return self._pick(index)

    def __len__(self) -> int:
        if not self._batch_shape:
            raise TypeError(f"this {type(self).__name__} is a single one, not a batch.")
        return self._batch_shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self._pick, range(len(self)))

    def __bool__(self) -> bool:
        # Python would otherwise ask for the length.
        return True


def is_traced(tree: object) -> bool:
    """Return whether any array in a pytree is only a placeholder, as under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_concrete(*values: object) -> bool:
    """Return whether all are real numbers or arrays, with values that a `repr` can show."""
    kinds = (int, float, np.generic, np.ndarray, jax.Array)
    return all(isinstance(value, kinds) for value in values) and not is_traced(values)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: jax.Array) -> jax.Array:
    """Return `flag`. Under `vmap`, return one flag that says whether any item has it set.

    A `lax.cond` on this stays a real branch, where one on a batch of flags would run both sides.
    """
    return flag


@any_in_batch.def_vmap
def _any_in_mapped_batch(
    batch_size: int, is_mapped: list[bool], flags: jax.Array
) -> tuple[jax.Array, bool]:
    """Reduce the flags of one `vmap`. The False tells JAX that the result has no batch axis."""
    if is_mapped[0]:
        flags = flags.any(axis=0)
    # There may be another `vmap` around this one.
    return any_in_batch(flags), False
