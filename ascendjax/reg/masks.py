"""Mask registers, as 256 booleans, one for each byte of data; and Squeeze, which follows one."""

from __future__ import annotations

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.args import as_enum, as_int
from ascendjax.core.bits import move_bits
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import ArrayLike, as_tensor
from ascendjax.reg.register import (
    REGISTER_BYTES,
    checked_mask,
    lane_count,
    lane_flags,
    register_lanes,
)
from ascendjax.vector.gathering import compacted

_SQUEEZED = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32")


class MaskPattern(IntEnum):
    """VLn: the lowest n lanes. Mn: every nth. H, Q: the low half, quarter. ALLF: none."""

    ALL = 0
    VL1 = 1
    VL2 = 2
    VL3 = 3
    VL4 = 4
    VL8 = 5
    VL16 = 6
    VL32 = 7
    VL64 = 8
    VL128 = 9
    M3 = 10
    M4 = 11
    H = 12
    Q = 13
    ALLF = 15


def create_mask(
    dtype: DTypeLike,
    pattern: MaskPattern | str | int = "ALL",
    *,
    pair: bool = False,
    soc: SocLike = "350",
) -> jax.Array:
    """Make a mask register from a pattern.

    Args:
        dtype: the type of the lanes.
        pattern: a `MaskPattern`, or its name.
        pair: whether two registers hold the 64 lanes of a 64-bit type.
        soc: the chip.

    Returns:
        256 booleans, one for each byte of a register. Each lane's first byte holds its bit.

    >>> create_mask("half", "VL3").nonzero()[0].tolist()
    [0, 2, 4]
    """
    dtype = as_dtype(dtype, "create_mask: dtype")
    lanes = lane_count("create_mask", dtype, pair, soc)
    name = as_enum(MaskPattern, pattern, "create_mask: pattern").name
    lowest = {"H": lanes // 2, "Q": lanes // 4, "ALLF": 0}.get(name, lanes)
    if name.startswith("VL"):
        lowest = int(name[2:])
    if lowest > lanes:
        raise AscendError(f"create_mask: {name} is undefined for {lanes} {dtype} lanes; use ALL.")
    every = int(name[1:]) if name.startswith("M") else 1
    return _known(_lane_of_byte(lanes, every) < lowest)


def update_mask(
    dtype: DTypeLike, count: int | jax.Array, *, pair: bool = False, soc: SocLike = "350"
) -> tuple[jax.Array, int | jax.Array]:
    """Make a mask of the lowest lanes, as a loop over a buffer does on each turn.

    Args:
        dtype: the type of the lanes.
        count: the elements that are left. It may be traced.
        pair: whether two registers hold the 64 lanes of a 64-bit type.
        soc: the chip.

    Returns:
        The mask register, and the count that is left after it.

    >>> mask, left = update_mask("float32", 70)
    >>> int(mask.sum()), left
    (64, 6)
    """
    lanes = lane_count("update_mask", as_dtype(dtype, "update_mask: dtype"), pair, soc)
    lane = _lane_of_byte(lanes, 1)
    if not isinstance(count, jax.Array):
        count = as_int(count, "update_mask: count", 0, 2**32 - 1)
        return _known(lane < min(count, lanes)), max(count - lanes, 0)
    if count.ndim or count.dtype.kind not in "iu" or count.dtype.itemsize < 2:
        raise AscendError(
            f"update_mask: count is {count.dtype}{list(count.shape)}; give one uint32 or int32."
        )
    taken = jnp.minimum(count, lanes)
    return taken.astype(jnp.int32) > lane, count - taken


def squeeze(src: ArrayLike, mask: ArrayLike, *, soc: SocLike = "350") -> jax.Array:
    """Move a register's enabled lanes to its front, in order and with every bit as it is.

    Args:
        src: a register along the last axis. Leading axes are a batch.
        mask: a mask register, or one boolean a lane.
        soc: the chip.

    Returns:
        A register of those lanes, then zeros.

    >>> squeeze(jnp.arange(64, dtype="int32"), create_mask("int32", "M3"))[:4].tolist()
    [0, 3, 6, 9]
    """
    register = as_tensor(src, "squeeze: src")
    product = get_soc(soc).product
    require_dtype("squeeze", product, register.dtype, lambda p: p.registers and _SQUEEZED)
    lanes = register_lanes("squeeze", register)
    return _squeeze(register, checked_mask("squeeze", mask, lanes, register))


@jax.jit
def _squeeze(src: jax.Array, mask: jax.Array) -> jax.Array:
    return move_bits(compacted, src, by=(lane_flags(mask, src.shape[-1]),))


def _lane_of_byte(lanes: int, every: int) -> np.ndarray:
    """For the first byte of every nth lane, that lane; for other bytes, one beyond any."""
    lane, within = np.divmod(np.arange(REGISTER_BYTES, dtype=np.int32), REGISTER_BYTES // lanes)
    return np.where((within == 0) & (lane % every == 0), lane, np.int32(REGISTER_BYTES))


def _known(mask: np.ndarray) -> jax.Array:
    """Not traced even inside a caller's jit, so that a store can check the lanes that it writes."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(mask)
