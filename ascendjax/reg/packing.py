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
from ascendjax.core.dtypes import bit_width
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import Tensor, TensorLike, Words64, as_lent_tensor, as_tensor
from ascendjax.reg.register import REGISTER_BYTES, lanes_of_register

_UNPACK_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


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
    src = as_lent_tensor(src, "pack: src")
    return _pack(plan_pack(src, part, soc), src)


def plan_pack(src: Tensor, part: HighLowPart | str | int, soc: SocLike) -> HighLowPart:
    """Check the arguments of `pack`, and return the part. Of `src`, no values are read."""
    require_dtype("pack", get_soc(soc).product, src.dtype, lambda line: line.pack)
    part = as_enum(HighLowPart, part, "pack: part")
    lanes = lanes_of_register("pack", src)
    is_pair = lanes * src.dtype.itemsize > REGISTER_BYTES
    if is_pair and part is HighLowPart.HIGHEST:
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
        # A bitcast to half the width adds an axis of two, with the low half first.
        half_bits = bit_width(src.dtype) // 2
        low = lax.bitcast_convert_type(src, f"uint{half_bits}")[..., 0]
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
    src = as_tensor(src, "unpack: src")
    part = as_enum(HighLowPart, part, "unpack: part")
    product = get_soc(soc).product
    require_dtype(
        "unpack", product, src.dtype, lambda line: _UNPACK_TYPES if line.registers else ()
    )
    lanes = lanes_of_register("unpack", src)
    if not pair:
        half = lanes // 2
        start = half if part is HighLowPart.HIGHEST else 0
        return _unpack(src, start, half)
    if src.dtype.itemsize != 4 or part is HighLowPart.HIGHEST:
        raise AscendError(
            f"unpack: a register pair takes 32-bit lanes and LOWEST, not {src.dtype} and "
            f"{part.name}."
        )
    return _unpack(src, 0, lanes)


@functools.partial(jax.jit, static_argnames=("start", "count"))
def _unpack(src: jax.Array, start: int, count: int) -> jax.Array | Words64:
    """Widen `count` lanes, from `start` on, to twice their width."""
    narrow = src[..., start : start + count]
    is_signed = src.dtype.kind == "i"
    family = "int" if is_signed else "uint"
    wide_dtype = f"{family}{2 * bit_width(src.dtype)}"
    if src.dtype.itemsize < 4:
        return narrow.astype(wide_dtype)
    # Shifting a signed word right by 31 fills it with its sign bit.
    high = narrow >> 31 if is_signed else jnp.zeros_like(narrow)
    return Words64.from_halves(to_bits(narrow), to_bits(high), wide_dtype)
