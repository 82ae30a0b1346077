"""Pack and UnPack: between wide lanes and one half of a register."""

from __future__ import annotations

import functools
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.core.args import as_enum
from ascendjax.core.bits import to_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor
from ascendjax.reg.register import REGISTER_BYTES, register_lanes

_NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


class HighLowPart(IntEnum):
    """A half of a register."""

    LOWEST = 0
    HIGHEST = 1


def pack(
    src: TensorLike, part: HighLowPart | str | int = "LOWEST", *, soc: SocLike = "350"
) -> jax.Array:
    """Keep the low half of each lane's bits, with no saturation, in one half of a register.

    Args:
        src: a register along the last axis; leading axes are a batch. 64 lanes of a 64-bit type are
            a register pair, which fills the whole result and takes LOWEST only.
        part: LOWEST or HIGHEST: the half to fill. The other is zero.
        soc: the chip.

    Returns:
        A register: uint8 from (u)int16, uint16 from (u)int32, and uint32 from (u)int64.

    >>> packed = pack(jnp.full(64, 0x1234_5678, "uint32"), "HIGHEST")
    >>> packed.shape, int(packed[63]), hex(packed[64])
    ((128,), 0, '0x5678')
    """
    src = as_tensor(src, "pack: src")
    return _pack(plan_pack(src, part, soc), src)


def plan_pack(src: Tensor, part: HighLowPart | str | int, soc: SocLike) -> HighLowPart:
    """All of `pack`'s checks, which need only the shape and type of `src`."""
    require_dtype("pack", get_soc(soc).product, src.dtype, lambda p: p.pack)
    part = as_enum(HighLowPart, part, "pack: part")
    lanes = register_lanes("pack", src)
    if lanes * src.dtype.itemsize > REGISTER_BYTES and part is HighLowPart.HIGHEST:
        raise AscendError(
            f"pack: {lanes} {src.dtype} lanes are a register pair, which takes only "
            f"part=LOWEST; for HIGHEST, give {lanes // 2} lanes."
        )
    return part


@jit_borrowing
def _pack(part: HighLowPart, src: Tensor) -> jax.Array:
    if isinstance(src, Words64):
        low = src.low
    else:
        low = lax.bitcast_convert_type(src, f"uint{4 * src.dtype.itemsize}")[..., 0]
    spare = REGISTER_BYTES // low.dtype.itemsize - low.shape[-1]
    zeros = (0, spare) if part is HighLowPart.LOWEST else (spare, 0)
    return jnp.pad(low, [(0, 0)] * (low.ndim - 1) + [zeros])


def unpack(
    src: TensorLike,
    part: HighLowPart | str | int = "LOWEST",
    *,
    pair: bool = False,
    soc: SocLike = "350",
) -> jax.Array | Words64:
    """Widen one half of a register's lanes.

    Args:
        src: a register of integers along the last axis. Leading axes are a batch.
        part: LOWEST or HIGHEST: the half to take.
        pair: take all 64 lanes of a 32-bit type, which fill a register pair.
        soc: the chip.

    Returns:
        Lanes of twice the width and the same signedness. 32-bit lanes give a `Words64`.

    >>> wide = unpack(jnp.arange(-128, 128, dtype="int8"), "LOWEST")
    >>> wide.dtype.name, wide.shape, int(wide[0])
    ('int16', (128,), -128)
    """
    src, part = as_tensor(src, "unpack: src"), as_enum(HighLowPart, part, "unpack: part")
    require_dtype("unpack", get_soc(soc).product, src.dtype, lambda p: p.registers and _NARROW)
    lanes = register_lanes("unpack", src)
    if not pair:
        return _unpack(src, part * lanes // 2, lanes // 2)
    if src.dtype.itemsize != 4 or part is HighLowPart.HIGHEST:
        raise AscendError(
            f"unpack: a register pair takes 32-bit lanes and LOWEST, not {src.dtype} and "
            f"{part.name}."
        )
    return _unpack(src, 0, lanes)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _unpack(src: jax.Array, start: int, lanes: int) -> jax.Array | Words64:
    half, doubled = src[..., start : start + lanes], f"{src.dtype.kind}{2 * src.dtype.itemsize}"
    if src.dtype.itemsize < 4:
        return half.astype(doubled)
    high = half >> 31 if src.dtype.kind == "i" else jnp.zeros_like(half)
    return Words64.from_halves(to_bits(half), to_bits(high), doubled)
