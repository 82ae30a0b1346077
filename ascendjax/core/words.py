"""64-bit data as pairs of 32-bit words, and the way every tensor enters the package."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import numpy.typing as npt

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import as_dtype, is_numeric
from ascendjax.core.errors import AscendError

_WIDE_TYPES = ("int64", "uint64", "float64")


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Words64:
    """An int64, uint64 or float64 array, held as uint32 halves.

    Without x64, `jax.jit` silently cuts a 64-bit array to 32 bits. Wrap it before your own `jit`
    or `vmap`; a direct call wraps NumPy input itself. `np.asarray` turns it back.

    >>> words = Words64(np.array([2**40 + 5]))
    >>> int(words.low[0]), int(words.high[0]), np.asarray(words).tolist()
    (5, 256, [1099511627781])
    """

    low: Any
    high: Any
    dtype: np.dtype

    def __init__(self, array: npt.ArrayLike) -> None:
        if isinstance(array, jax.Array):
            _require_wide(array.dtype)
            words: Any = jax.lax.bitcast_convert_type(array, np.uint32)
            self._fill(words[..., 0], words[..., 1], array.dtype)
        else:
            array = np.asarray(array)
            dtype = _require_wide(array.dtype)
            words = np.ascontiguousarray(array[..., None], dtype.newbyteorder("<")).view("<u4")
            self._fill(words[..., 0].copy(), words[..., 1].copy(), dtype)

    @classmethod
    def from_halves(cls, low: Any, high: Any, dtype: npt.DTypeLike) -> "Words64":
        """Join the low and high 32 bits of every element: two uint32 arrays of one shape."""
        if low.shape != high.shape or not low.dtype == high.dtype == np.uint32:
            raise AscendError(
                f"Words64: the halves are {low.dtype}{list(low.shape)} and "
                f"{high.dtype}{list(high.shape)}; both must be uint32, of one shape."
            )
        return cls.tree_unflatten(_require_wide(dtype), (low, high))

    def _fill(self, low: Any, high: Any, dtype: np.dtype) -> None:
        vars(self).update(low=low, high=high, dtype=dtype)

    @property
    def shape(self) -> Shape:
        return self.low.shape

    @property
    def ndim(self) -> int:
        return self.low.ndim

    def __getitem__(self, index: Any) -> "Words64":
        return map_words(lambda half: half[index], self)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise AscendError("Words64: joining the halves needs a copy.")
        words = np.stack([np.asarray(self.low), np.asarray(self.high)], axis=-1)
        joined = np.ascontiguousarray(words, "<u4").view(self.dtype.newbyteorder("<"))[..., 0]
        return joined.astype(self.dtype if dtype is None else dtype, copy=False)

    def tree_flatten(self) -> tuple[tuple[Any, Any], np.dtype]:
        return (self.low, self.high), self.dtype

    @classmethod
    def tree_unflatten(cls, dtype: np.dtype, halves: tuple[Any, Any]) -> "Words64":
        words = object.__new__(cls)
        words._fill(*halves, dtype)
        return words


Tensor: TypeAlias = jax.Array | np.ndarray | Words64
TensorLike: TypeAlias = npt.ArrayLike | Words64


def _require_wide(spelling: Any) -> np.dtype:
    dtype = as_dtype(spelling, "Words64: dtype")
    if dtype.name not in _WIDE_TYPES:
        raise AscendError(f"Words64: holds int64, uint64 or float64, not {dtype}.")
    return dtype


def map_words(function: Callable[[Any], Any], tensor: Any) -> Any:
    """Apply a change of position to an array, or to both halves of a `Words64`."""
    return jax.tree.map(function, tensor)


def as_tensor(value: Any, what: str) -> Any:
    """`value` in a form that crosses a `jit` boundary with all of its bits."""
    if isinstance(value, jax.Array | Words64):
        return value
    array = np.asarray(value)
    if not is_numeric(array.dtype):
        hint = " View it as its real type first." if array.dtype.kind == "V" else ""
        raise AscendError(f"{what} must be a numeric array, not one of {array.dtype}.{hint}")
    if array.dtype.name in _WIDE_TYPES:
        return Words64(array)
    if array.dtype.itemsize > 8:
        raise AscendError(f"{what} is {array.dtype}; the widest type on the chip has 64 bits.")
    return array.astype(as_dtype(array.dtype), copy=False)
