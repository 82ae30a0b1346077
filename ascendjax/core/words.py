"""64-bit data as pairs of 32-bit words, and the way every tensor enters the package."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
import numpy.typing as npt

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_numeric
from ascendjax.core.errors import AscendError

ArrayLike: TypeAlias = npt.ArrayLike | jax.Array
"""A NumPy or JAX array, a PyTorch tensor on the CPU, or anything that NumPy turns into an array."""

_64_BIT_TYPES = ("int64", "uint64", "float64")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Words64(Batched):
    """An int64, uint64 or float64 array, held as uint32 halves.

    Without x64, `jax.jit` silently cuts a 64-bit array to 32 bits. Wrap it before your own `jit`
    or `vmap`; a direct call wraps NumPy input itself. `np.asarray` turns it back.

    Args:
        array: a NumPy or JAX array of one of those types.

    Attributes:
        low: the low 32 bits of every element.
        high: the high 32 bits.
        dtype: the 64-bit type.

    >>> words = Words64(np.array([2**40 + 5]))
    >>> int(words.low[0]), int(words.high[0]), np.asarray(words).tolist()
    (5, 256, [1099511627781])
    """

    low: AnyArray
    high: AnyArray
    dtype: np.dtype

    def __init__(self, array: ArrayLike) -> None:
        if isinstance(array, jax.Array):
            _require_64_bits(array.dtype)
            words: AnyArray = jax.lax.bitcast_convert_type(array, np.uint32)
            self._fill(words[..., 0], words[..., 1], array.dtype)
        else:
            array = to_numpy(array)
            dtype = _require_64_bits(array.dtype)
            words = np.ascontiguousarray(array[..., None], dtype.newbyteorder("<")).view("<u4")
            self._fill(words[..., 0].copy(), words[..., 1].copy(), dtype)

    @classmethod
    def from_halves(cls, low: AnyArray, high: AnyArray, dtype: DTypeLike) -> Words64:
        """Join the halves of every element.

        Args:
            low: the low 32 bits, as uint32.
            high: the high 32 bits, of the same shape.
            dtype: int64, uint64 or float64.

        Returns:
            The 64-bit array.
        """
        if low.shape != high.shape or not low.dtype == high.dtype == np.uint32:
            raise AscendError(
                f"Words64: the halves are {low.dtype}{list(low.shape)} and "
                f"{high.dtype}{list(high.shape)}; both must be uint32, of one shape."
            )
        return cls.tree_unflatten(_require_64_bits(dtype), (low, high))

    def _fill(self, low: AnyArray, high: AnyArray, dtype: np.dtype) -> None:
        vars(self).update(low=low, high=high, dtype=dtype)

    @property
    def shape(self) -> Shape:
        return self.low.shape

    @property
    def ndim(self) -> int:
        return self.low.ndim

    def __repr__(self) -> str:
        if not is_concrete(self.low, self.high):
            return f"Words64({self.dtype}, traced)"
        values = np.array2string(np.asarray(self), separator=", ", threshold=16, prefix="Words64(")
        return f"Words64({values}, dtype={self.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise AscendError("Words64: joining the halves needs a copy.")
        words = np.stack([np.asarray(self.low), np.asarray(self.high)], axis=-1)
        joined = np.ascontiguousarray(words, "<u4").view(self.dtype.newbyteorder("<"))[..., 0]
        return joined.astype(self.dtype if dtype is None else dtype, copy=False)

    def tree_flatten(self) -> tuple[tuple[AnyArray, AnyArray], np.dtype]:
        return (self.low, self.high), self.dtype

    @classmethod
    def tree_unflatten(cls, dtype: np.dtype, halves: tuple[AnyArray, AnyArray]) -> Words64:
        words = object.__new__(cls)
        words._fill(*halves, dtype)
        return words


Tensor: TypeAlias = jax.Array | np.ndarray | Words64
"""What `as_tensor` gives."""
TensorLike: TypeAlias = ArrayLike | Words64
TensorKind = TypeVar("TensorKind", bound=Tensor)
"""For a result of the same kind as the argument."""
Tree = TypeVar("Tree")


def _require_64_bits(spelling: DTypeLike) -> np.dtype:
    dtype = as_dtype(spelling, "Words64: dtype")
    if dtype.name not in _64_BIT_TYPES:
        raise AscendError(f"Words64: holds int64, uint64 or float64, not {dtype}.")
    return dtype


def map_words(function: Callable[[AnyArray], AnyArray], tensor: Tree) -> Tree:
    """Apply a change of position to an array, or to both halves of a `Words64`."""
    return jax.tree.map(function, tensor)


def is_torch(value: object) -> bool:
    # Without importing PyTorch, which is no dependency: whoever has a tensor has imported it.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> np.ndarray:
    """`np.asarray`, also for PyTorch tensors that it refuses."""
    if not is_torch(value):
        return np.asarray(value)
    if value.device.type != "cpu":
        raise AscendError(f"a PyTorch tensor is on {value.device}; call .cpu() on it first.")
    dtype, tensor = as_dtype(value.dtype), value.detach().resolve_conj().resolve_neg()
    if dtype.type.__module__ == "numpy":
        return tensor.numpy()
    return (
        tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")).numpy().view(dtype)
    )


def to_jax(value: object) -> jax.Array:
    """`jnp.asarray`, also for PyTorch tensors."""
    return jax.numpy.asarray(to_numpy(value) if is_torch(value) else value)


def as_tensor(value: object, what: str) -> Tensor:
    """`value` in a form that crosses a `jit` boundary with all of its bits."""
    if isinstance(value, jax.Array | Words64):
        return value
    array = to_numpy(value)
    if not is_numeric(array.dtype):
        hint = " View it as its real type first." if array.dtype.kind == "V" else ""
        raise AscendError(f"{what} must be a numeric array, not one of {array.dtype}.{hint}")
    if array.dtype.name in _64_BIT_TYPES:
        return Words64(array)
    if array.dtype.itemsize > 8:
        raise AscendError(f"{what} is {array.dtype}; the widest type on the chip has 64 bits.")
    return array.astype(as_dtype(array.dtype), copy=False)


def as_array(value: object, what: str) -> AnyArray:
    """For an API that takes no 64-bit type. Its own check of the dtype refuses one."""
    tensor = as_tensor(value, what)
    if isinstance(tensor, Words64):
        return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)
    return tensor


def described(tensor: Tensor) -> str:
    """As in "float16[2, 3]"."""
    return f"{tensor.dtype}{list(tensor.shape)}"
