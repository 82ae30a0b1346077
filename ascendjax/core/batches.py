"""Indexing and iteration for pytrees whose arrays share leading batch axes."""

from collections.abc import Iterator
from types import EllipsisType
from typing import Self, TypeAlias

import jax
import numpy as np

_AxisIndex: TypeAlias = int | slice | EllipsisType | list[int] | np.ndarray | jax.Array | None
Index: TypeAlias = _AxisIndex | tuple[_AxisIndex, ...]


class Batched:
    """Gives a class `len`, iteration, and indexing that raises `IndexError` past the end.

    JAX clamps an index that is out of range, so a loop over a bare pytree would never end.
    """

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        """By default, every array holds one number for each item, or one for all."""
        return np.broadcast_shapes(*(np.shape(leaf) for leaf in jax.tree.leaves(self)))

    def _pick(self, index: Index) -> Self:
        shape = self._batch_shape

        def pick(leaf: jax.Array) -> jax.Array:
            is_shared = np.ndim(leaf) < len(shape)
            return (jax.numpy.broadcast_to(leaf, shape) if is_shared else leaf)[index]

        return jax.tree.map(pick, self)

    def __getitem__(self, index: Index) -> Self:
        if not is_traced(index):
            # An array with no memory of its own, for NumPy's range checks.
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
    """Whether any array in it is only a placeholder, as under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_concrete(*values: object) -> bool:
    """Whether all are real numbers or arrays, with values that a `repr` can show."""
    kinds = (int, float, np.generic, np.ndarray, jax.Array)
    return all(isinstance(value, kinds) for value in values) and not is_traced(values)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: jax.Array) -> jax.Array:
    """`flag`; under `vmap`, whether any item has it.

    A `lax.cond` on this stays a real branch, where one on a batch of flags would run both sides.
    """
    return flag


@any_in_batch.def_vmap
def _(size: int, mapped: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(flags.any(axis=0) if mapped[0] else flags), False
