"""Compare's memory format: lane i is bit i % 8 of byte i // 8."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, UInt8

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, array_module, ceil_div, round_up
from ascendjax.core.bits import to_bits
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, Tensor, Words64, as_tensor

_TPU_ROW = 128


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
            f"pack_bits: bools is {lanes.dtype}{list(lanes.shape)}; give a boolean array with at "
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
            f"unpack_bits: bitmask is {words.dtype}{list(words.shape)}; give a uint8 or int8 array "
            "with at least one axis."
        )
    if count is None:
        return unpack_lanes(words)
    return unpack_lanes(words)[..., : as_int(count, "unpack_bits: count", 0, 8 * words.shape[-1])]


@jax.jit
def pack_lanes(lanes: Bool[Array, "*batch lanes"]) -> UInt8[Array, "*batch bytes"]:
    return lax.platform_dependent(lanes, tpu=packed_by_product, default=_packed_by_shifts)


def _in_rows(lanes: Array, width: int) -> Array:
    """The last axis as rows of that width, filled up with zeros."""
    *batch, count = lanes.shape
    filled = jnp.pad(lanes, [(0, 0)] * len(batch) + [(0, -count % width)])
    return filled.reshape(*batch, ceil_div(count, width), width)


def _bytes_for(lanes: Array, rows: Array) -> Array:
    *batch, count = lanes.shape
    return rows.reshape(*batch, rows.shape[-2] * rows.shape[-1])[..., : ceil_div(count, 8)]


def _packed_by_shifts(lanes: Array) -> Array:
    # Gathering 32 bits at a time vectorises far better on a CPU than gathering 8.
    bits = _in_rows(lanes, 32).astype(jnp.uint32)
    bits <<= lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - 1)
    words = lax.reduce(bits, np.uint32(0), lax.bitwise_or, (bits.ndim - 1,))
    return _bytes_for(lanes, lax.bitcast_convert_type(words, jnp.uint8))


def packed_by_product(lanes: Array) -> Array:
    """A TPU works on rows of 128 values, and is slow across them, except in a matrix product.

    Each byte is a sum of eight powers of two, which bfloat16 operands give exactly.
    """
    width = min(max(round_up(lanes.shape[-1], 8), 8), 8 * _TPU_ROW)
    byte, bit = np.divmod(np.arange(width), 8)
    powers = np.zeros((width, width // 8), jnp.bfloat16)
    powers[np.arange(width), byte] = 2**bit
    rows = _in_rows(lanes, width).astype(jnp.bfloat16)
    sums = jnp.matmul(rows, powers, preferred_element_type=jnp.float32)
    return _bytes_for(lanes, sums.astype(jnp.uint8))


def bits_of(words: Tensor) -> AnyArray:
    """`unpack_lanes`, which for NumPy data stays on the host."""
    if array_module(*jax.tree.leaves(words)) is not np:
        return unpack_lanes(words)
    octets = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little").view(bool)


@jax.jit
def unpack_lanes(words: Array | Words64) -> Bool[Array, "*batch lanes"]:
    """The bits of integers of any width, as one little-endian stream along the last axis."""
    if isinstance(words, Words64):
        halves = jnp.stack([words.low, words.high], axis=-1)
        words = halves.reshape(*words.shape[:-1], 2 * words.shape[-1])
    return lax.platform_dependent(to_bits(words), tpu=unpacked_by_product, default=_unpacked)


def _unpacked(unsigned: Array) -> Array:
    shape = (*unsigned.shape, 8 * unsigned.dtype.itemsize)
    bits = unsigned[..., None] >> lax.broadcasted_iota(unsigned.dtype, shape, unsigned.ndim)
    return (bits & 1 == 1).reshape(*shape[:-2], shape[-2] * shape[-1])


def unpacked_by_product(unsigned: Array) -> Array:
    """For a TPU: a product repeats each byte for its eight lanes, which then pick their bits."""
    (*batch, count), size = unsigned.shape, unsigned.dtype.itemsize
    octets = lax.bitcast_convert_type(unsigned, jnp.uint8).reshape(*batch, count * size)
    width = min(max(count * size, 1), _TPU_ROW)
    repeat = np.eye(width, dtype=jnp.bfloat16).repeat(8, axis=1)
    rows = _in_rows(octets, width).astype(jnp.bfloat16)
    repeated = jnp.matmul(rows, repeat, preferred_element_type=jnp.float32).astype(jnp.int32)
    bits = repeated >> (lax.broadcasted_iota(jnp.int32, repeated.shape, repeated.ndim - 1) & 7)
    return (bits & 1 == 1).reshape(*batch, rows.shape[-2] * 8 * width)[..., : 8 * count * size]
