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
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import ArrayLike, as_tensor, described
from ascendjax.reg.register import (
    REGISTER_BYTES,
    checked_mask,
    lane_flags,
    lanes_of_dtype,
    lanes_of_register,
)
from ascendjax.vector.gathering import compact

_SQUEEZE_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32")


class MaskPattern(IntEnum):
    """A pattern says which lanes a new mask turns on.

    VLn turns on the lowest n lanes, and Mn every nth. H turns on the low half, Q the low quarter,
    and ALLF none.
    """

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
    lanes = lanes_of_dtype("create_mask", dtype, pair, soc)
    name = as_enum(MaskPattern, pattern, "create_mask: pattern").name

    # The mask turns on every `step`th of the lowest `count` lanes.
    count = lanes
    step = 1
    if name.startswith("VL"):
        count = int(name.removeprefix("VL"))
    elif name.startswith("M"):
        step = int(name.removeprefix("M"))
    elif name == "H":
        count = lanes // 2
    elif name == "Q":
        count = lanes // 4
    elif name == "ALLF":
        count = 0
    if count > lanes:
        raise AscendError(f"create_mask: {name} is undefined for {lanes} {dtype} lanes; use ALL.")
    lane = _lane_of_byte(lanes)
    return _as_constant((lane < count) & (lane % step == 0))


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
    dtype = as_dtype(dtype, "update_mask: dtype")
    lanes = lanes_of_dtype("update_mask", dtype, pair, soc)
    lane = _lane_of_byte(lanes)
    if not isinstance(count, jax.Array):
        count = as_int(count, "update_mask: count", low=0, high=2**32 - 1)
        covered = min(count, lanes)
        return _as_constant(lane < covered), count - covered
    # An 8-bit count could not hold the number of lanes.
    is_wide_integer = count.dtype.kind in "iu" and count.dtype.itemsize >= 2
    if count.ndim > 0 or not is_wide_integer:
        raise AscendError(f"update_mask: count is {described(count)}; give one uint32 or int32.")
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
    require_dtype(
        "squeeze", product, register.dtype, lambda line: _SQUEEZE_TYPES if line.registers else ()
    )
    lanes = lanes_of_register("squeeze", register)
    return _squeeze(register, checked_mask("squeeze", mask, lanes, register))


@jax.jit
@on_any_mesh
def _squeeze(src: jax.Array, mask: jax.Array) -> jax.Array:
    keep = lane_flags(mask, src.shape[-1])
    return move_bits(compact, src, by=(keep,))


def _lane_of_byte(lanes: int) -> np.ndarray:
    """Return, for each byte of a register, the number of the lane that starts there.

    Every other byte gets a number beyond the last lane, so that `lane < count` leaves it off.
    """
    lane = np.full(REGISTER_BYTES, REGISTER_BYTES, np.int32)
    lane[:: REGISTER_BYTES // lanes] = np.arange(lanes)
    return lane


def _as_constant(mask: np.ndarray) -> jax.Array:
    """Return a JAX array that a caller's jit does not trace, so a store can check its lanes."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(mask)
