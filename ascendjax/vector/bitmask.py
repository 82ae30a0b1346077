"""Compare's memory format: lane i is bit i % 8 of byte i // 8."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, UInt8

from ascendjax.core.args import Shape, as_int
from ascendjax.core.arith import AnyArray, array_module, ceil_div, pad_last_axis
from ascendjax.core.bits import to_bits
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import ArrayLike, Tensor, Words64, as_tensor, described

_TPU_ROW = 128
"""A TPU works on rows of this many values."""


def pack_bits(bools: ArrayLike) -> jax.Array:
    """Turn booleans into a bitmask, least significant bit first.

    Args:
        bools: lanes along the last axis. Leading axes are a batch.

    Returns:
        uint8, with eight lanes a byte. Zeros fill the last.

    >>> pack_bits([True, False, True]).tolist()
    [5]
    """
    lanes = as_tensor(bools, "pack_bits: bools")
    if lanes.dtype != np.bool_ or lanes.ndim == 0:
        raise AscendError(
            f"pack_bits: bools is {described(lanes)}; give a boolean array with at "
            "least one axis, such as `x != 0`."
        )
    return pack_lanes(lanes)


def unpack_bits(bitmask: ArrayLike, count: int | None = None) -> jax.Array:
    """Turn a bitmask into booleans.

    Args:
        bitmask: uint8 or int8, as `compare` gives it. Leading axes are a batch.
        count: keep only the first lanes.

    Returns:
        One boolean for each bit of the last axis.

    >>> unpack_bits(np.uint8([5]), count=3).tolist()
    [True, False, True]
    """
    words = as_tensor(bitmask, "unpack_bits: bitmask")
    if words.dtype.name not in ("uint8", "int8") or words.ndim == 0:
        raise AscendError(
            f"unpack_bits: bitmask is {described(words)}; give a uint8 or int8 array "
            "with at least one axis."
        )
    lanes = unpack_lanes(words)
    if count is None:
        return lanes
    count = as_int(count, "unpack_bits: count", low=0, high=lanes.shape[-1])
    return lanes[..., :count]


@jax.jit
@on_any_mesh
def pack_lanes(lanes: Bool[Array, "*batch lanes"]) -> UInt8[Array, "*batch bytes"]:
    """Pack booleans into bytes, in the way that is quickest on the backend."""
    return lax.platform_dependent(lanes, tpu=pack_by_matmul, default=_pack_by_shifts)


@jax.jit
@on_any_mesh
def unpack_lanes(words: Array | Words64) -> Bool[Array, "*batch lanes"]:
    """Return the bits of integers of any width, as one little-endian stream on the last axis."""
    if isinstance(words, Words64):
        words = _join_rows(jnp.stack([words.low, words.high], axis=-1))
    return lax.platform_dependent(to_bits(words), tpu=unpack_by_matmul, default=_unpack_by_shifts)


def unpack_tensor(words: Tensor) -> AnyArray:
    """Do as `unpack_lanes` does, but keep NumPy data on the host."""
    if array_module(*jax.tree.leaves(words)) is not np:
        return unpack_lanes(words)
    as_bytes = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(as_bytes, axis=-1, bitorder="little").view(bool)


def _pack_by_shifts(lanes: Array) -> Array:
    """Pack booleans by shifting each to its place in a word."""
    # Gathering 32 bits at a time vectorises far better on a CPU than gathering 8.
    bits = _split_into_rows(lanes, 32).astype(jnp.uint32)
    bits <<= _index_in_row(bits.shape, jnp.uint32)
    words = lax.reduce(bits, np.uint32(0), lax.bitwise_or, (bits.ndim - 1,))
    packed = _join_rows(lax.bitcast_convert_type(words, jnp.uint8))
    return packed[..., : ceil_div(lanes.shape[-1], 8)]


def _unpack_by_shifts(unsigned: Array) -> Array:
    """Unpack unsigned integers by shifting each once for every one of its bits."""
    shape = (*unsigned.shape, 8 * unsigned.dtype.itemsize)
    shifted = unsigned[..., None] >> _index_in_row(shape, unsigned.dtype)
    return _join_rows((shifted & 1) == 1)


def pack_by_matmul(lanes: Array) -> Array:
    """Pack booleans on a TPU, which combines the values of a row quickly only in a matrix product.

    Each byte is a sum of eight powers of two, which bfloat16 operands give exactly.
    """
    byte_count = ceil_div(lanes.shape[-1], 8)
    bytes_per_row = min(max(byte_count, 1), _TPU_ROW)
    lane = np.arange(8 * bytes_per_row)
    powers = np.zeros((lane.size, bytes_per_row), jnp.bfloat16)
    powers[lane, lane // 8] = 2 ** (lane % 8)
    rows = _split_into_rows(lanes, lane.size).astype(jnp.bfloat16)
    sums = jnp.matmul(rows, powers, preferred_element_type=jnp.float32)
    return _join_rows(sums.astype(jnp.uint8))[..., :byte_count]


def unpack_by_matmul(unsigned: Array) -> Array:
    """Unpack on a TPU. A product copies each byte to its eight lanes, and each picks its bit."""
    byte_count = unsigned.shape[-1] * unsigned.dtype.itemsize
    as_bytes = lax.bitcast_convert_type(unsigned, jnp.uint8)
    as_bytes = as_bytes.reshape(*unsigned.shape[:-1], byte_count)
    bytes_per_row = min(max(byte_count, 1), _TPU_ROW)
    eight_copies = np.eye(bytes_per_row, dtype=jnp.bfloat16).repeat(8, axis=1)
    rows = _split_into_rows(as_bytes, bytes_per_row).astype(jnp.bfloat16)
    copies = jnp.matmul(rows, eight_copies, preferred_element_type=jnp.float32).astype(jnp.int32)
    bit_in_byte = _index_in_row(copies.shape, jnp.int32) & 7
    shifted = copies >> bit_in_byte
    return _join_rows((shifted & 1) == 1)[..., : 8 * byte_count]


def _split_into_rows(array: Array, width: int) -> Array:
    """Split the last axis into rows of `width` values. Zeros fill up the last row."""
    row_count = ceil_div(array.shape[-1], width)
    padded = pad_last_axis(array, row_count * width)
    return padded.reshape(*array.shape[:-1], row_count, width)


def _join_rows(rows: Array) -> Array:
    """Merge the last two axes. A size of -1 would fail on an empty batch."""
    *batch, row_count, width = rows.shape
    return rows.reshape(*batch, row_count * width)


def _index_in_row(shape: Shape, dtype: DTypeLike) -> Array:
    """Return an array in which each element is its own index along the last axis."""
    return lax.broadcasted_iota(dtype, shape, len(shape) - 1)
