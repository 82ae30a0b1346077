"""64-bit data as pairs of 32-bit words, and the way every tensor enters the package."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import Batched, is_concrete
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_from_ml_dtypes, is_numeric
from ascendjax.core.errors import AscendError
from ascendjax.core.snapshots import snapshot, snapshots

ArrayLike: TypeAlias = npt.ArrayLike | jax.Array
"""This is a JAX array, a PyTorch tensor on the CPU, or anything that NumPy turns into an array."""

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
            self._set_fields(low=words[..., 0], high=words[..., 1], dtype=array.dtype)
        else:
            array = to_numpy(array)
            dtype = _require_64_bits(array.dtype)
            # In little-endian order, the low word of each element comes first.
            little_endian = np.ascontiguousarray(array[..., None], dtype.newbyteorder("<"))
            words = little_endian.view("<u4")
            self._set_fields(low=words[..., 0].copy(), high=words[..., 1].copy(), dtype=dtype)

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
        are_uint32 = low.dtype == np.uint32 and high.dtype == np.uint32
        if low.shape != high.shape or not are_uint32:
            raise AscendError(
                f"Words64: the halves are {described(low)} and {described(high)}; both must be "
                "uint32, of one shape."
            )
        return cls.tree_unflatten(_require_64_bits(dtype), snapshots((low, high)))

    def _set_fields(self, low: AnyArray, high: AnyArray, dtype: np.dtype) -> None:
        """Set the fields of a new instance, which is frozen and so refuses plain assignment."""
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
        little_endian = np.ascontiguousarray(words, "<u4")
        joined = little_endian.view(self.dtype.newbyteorder("<"))[..., 0]
        return joined.astype(self.dtype if dtype is None else dtype, copy=False)

    def tree_flatten(self) -> tuple[tuple[AnyArray, AnyArray], np.dtype]:
        return (self.low, self.high), self.dtype

    @classmethod
    def tree_unflatten(cls, dtype: np.dtype, halves: tuple[AnyArray, AnyArray]) -> Words64:
        # JAX may pass placeholders for the halves, so the constructor's checks are skipped.
        low, high = halves
        words = object.__new__(cls)
        words._set_fields(low, high, dtype)
        return words


Tensor: TypeAlias = jax.Array | np.ndarray | Words64
"""A tensor crosses a `jit` boundary with all of its bits. `as_tensor` makes one."""
TensorLike: TypeAlias = ArrayLike | Words64
TensorKind = TypeVar("TensorKind", bound=Tensor)
"""This is `Tensor` for a function whose result is of the same kind as its argument."""
Tree = TypeVar("Tree")


def _require_64_bits(spelling: DTypeLike) -> np.dtype:
    dtype = as_dtype(spelling, "Words64: dtype")
    if dtype.name not in _64_BIT_TYPES:
        raise AscendError(f"Words64: holds int64, uint64 or float64, not {dtype}.")
    return dtype


def as_words(tensor: Tensor) -> Words64:
    """Return a 64-bit tensor as a `Words64`. Under x64 it may be a plain JAX array."""
    if isinstance(tensor, Words64):
        return tensor
    return Words64(tensor)


def map_words(function: Callable[[AnyArray], AnyArray], tensor: Tree) -> Tree:
    """Apply a change of position to an array, or to both halves of a `Words64`."""
    return jax.tree.map(function, tensor)


def is_torch(value: object) -> bool:
    """Return whether `value` is a PyTorch tensor, without importing PyTorch."""
    # PyTorch is no dependency, but whoever has a tensor has imported it already.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> np.ndarray:
    """Return `np.asarray(value)`, also for the PyTorch tensors that NumPy refuses."""
    if not is_torch(value):
        return np.asarray(value)
    if value.device.type != "cpu":
        raise AscendError(f"a PyTorch tensor is on {value.device}; call .cpu() on it first.")
    dtype = as_dtype(value.dtype)
    if value.is_nested:
        raise AscendError("a nested PyTorch tensor has no one shape; give its parts one by one.")
    # This changes only a sparse tensor.
    tensor = value.detach().to_dense().resolve_conj().resolve_neg()
    if not is_from_ml_dtypes(dtype):
        return tensor.numpy()
    # PyTorch does not hand over types such as bfloat16, so their bits travel as integers.
    integer_type = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
    return tensor.view(integer_type).numpy().view(dtype)


def to_jax(value: object) -> jax.Array:
    """Return `jnp.asarray(value)`, also for PyTorch tensors, and never in the caller's memory."""
    if is_torch(value) or isinstance(value, np.ndarray):
        value = snapshot(to_numpy(value))
    return jnp.asarray(value)


def as_tensor(value: object, what: str) -> Tensor:
    """Return `value` in a form that crosses a `jit` boundary with all of its bits.

    It shares no memory that the caller could change. `what` names the argument in an error.
    """
    tensor = as_lent_tensor(value, what)
    return snapshot(tensor) if isinstance(tensor, np.ndarray) else tensor


def as_lent_tensor(value: object, what: str) -> Tensor:
    """Do what `as_tensor` does, but with no copy, for an argument of a `jit_borrowing` function."""
    if isinstance(value, jax.Array | Words64):
        return value
    array = to_numpy(value)
    if not is_numeric(array.dtype):
        # A .npy file stores bfloat16 as untyped bytes.
        hint = " View it as its real type first." if array.dtype.kind == "V" else ""
        raise AscendError(f"{what} must be a numeric array, not one of {array.dtype}.{hint}")
    if array.dtype.name in _64_BIT_TYPES:
        return Words64(array)
    if array.dtype.itemsize > 8:
        raise AscendError(f"{what} is {array.dtype}; the widest type on the chip has 64 bits.")
    native_dtype = as_dtype(array.dtype)
    return array.astype(native_dtype, copy=False)


def as_array(value: object, what: str) -> AnyArray:
    """Return `value` as a plain array, for an API that takes no 64-bit type.

    64-bit data becomes a stand-in of its shape and type, for the API's own type check to refuse.
    """
    tensor = as_tensor(value, what)
    if isinstance(tensor, Words64):
        return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape)
    return tensor


def described(tensor: Tensor) -> str:
    """Describe a tensor's type and shape for a message, as in "float16[2, 3]"."""
    return f"{tensor.dtype}{list(tensor.shape)}"
