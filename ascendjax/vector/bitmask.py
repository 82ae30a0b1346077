"""Compare's memory format: lane i is bit i % 8 of byte i // 8."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, UInt8

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.bits import to_bits
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, Tensor, Words64, as_tensor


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
    *batch, count = lanes.shape
    words = -(-count // 32)
    # Gathering 32 bits at a time vectorises far better on a CPU than gathering 8.
    lanes = jnp.pad(lanes, [(0, 0)] * len(batch) + [(0, 32 * words - count)])
    bits = lanes.reshape(*batch, words, 32).astype(jnp.uint32)
    bits <<= lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - 1)
    packed = lax.reduce(bits, np.uint32(0), lax.bitwise_or, (bits.ndim - 1,))
    octets = lax.bitcast_convert_type(packed, jnp.uint8).reshape(*batch, 4 * words)
    return octets[..., : -(-count // 8)]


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
    unsigned = to_bits(words)
    shape = (*words.shape, 8 * words.dtype.itemsize)
    bits = unsigned[..., None] >> lax.broadcasted_iota(unsigned.dtype, shape, words.ndim)
    return (bits & 1 == 1).reshape(*shape[:-2], shape[-2] * shape[-1])
