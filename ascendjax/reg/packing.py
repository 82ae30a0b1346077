"""Pack and UnPack: between wide lanes and one half of a register."""

import functools
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.core.args import as_enum
from ascendjax.core.bits import to_bits
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.products import require_dtype
from ascendjax.core.words import TensorLike, Words64, as_tensor
from ascendjax.reg.register import REGISTER_BYTES, register_lanes

_NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


class HighLowPart(IntEnum):
    """A half of a register."""

    LOWEST = 0
    HIGHEST = 1


def pack(
    src: TensorLike, part: HighLowPart | str | int = "LOWEST", *, soc: SocLike = "350"
) -> jax.Array:
    """Keep the low half of each lane's bits, with no saturation, in the `part` half of a register.

    The other half of the result is zero. (u)int16 gives uint8, (u)int32 gives uint16 and (u)int64
    gives uint32. The last axis is one register, and leading axes are a batch. 64 lanes of a 64-bit
    type are a register pair, which fills the whole result and takes LOWEST only.

    >>> packed = pack(jnp.full(64, 0x1234_5678, "uint32"), "HIGHEST")
    >>> packed.shape, int(packed[63]), hex(packed[64])
    ((128,), 0, '0x5678')
    """
    src = as_tensor(src, "pack: src")
    return _pack(src, plan_pack(src, part, soc=soc))


def plan_pack(src: Any, part: Any = "LOWEST", *, soc: SocLike = "350") -> HighLowPart:
    require_dtype("pack", get_soc(soc).product, src.dtype, lambda p: p.pack)
    part = as_enum(HighLowPart, part, "pack: part")
    lanes = register_lanes("pack", src)
    if lanes * src.dtype.itemsize > REGISTER_BYTES and part is HighLowPart.HIGHEST:
        raise AscendError(
            f"pack: {lanes} {src.dtype} lanes are a register pair, which takes only "
            f"part=LOWEST; for HIGHEST, give {lanes // 2} lanes."
        )
    return part


@functools.partial(jax.jit, static_argnums=1)
def _pack(src: jax.Array | Words64, part: HighLowPart) -> jax.Array:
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
) -> Any:
    """The `part` half of a register's lanes, at twice the width and of the same signedness.

    32-bit lanes give a `Words64`. With `pair=True`, all 64 of them fill a register pair.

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
    half, wide = src[..., start : start + lanes], f"{src.dtype.kind}{2 * src.dtype.itemsize}"
    if src.dtype.itemsize < 4:
        return half.astype(wide)
    high = half >> 31 if src.dtype.kind == "i" else jnp.zeros_like(half)
    return Words64.from_halves(to_bits(half), to_bits(high), wide)
