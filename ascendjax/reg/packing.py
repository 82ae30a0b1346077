"""Pack: the low half of every lane, into one half of a register."""

import functools
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.core.args import as_enum
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.products import require_dtype
from ascendjax.core.words import TensorLike, Words64, as_tensor

REGISTER_BYTES = 256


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
    lanes, has_pairs = REGISTER_BYTES // src.dtype.itemsize, src.dtype.itemsize == 8
    if has_pairs and src.shape[-1:] == (2 * lanes,):
        if part is HighLowPart.HIGHEST:
            raise AscendError(
                f"pack: {2 * lanes} {src.dtype} lanes are a register pair, which takes only "
                f"part=LOWEST; for HIGHEST, give {lanes} lanes."
            )
    elif src.shape[-1:] != (lanes,):
        pair = f" (or {2 * lanes}, for a pair)" if has_pairs else ""
        raise AscendError(
            f"pack: src has shape {src.shape}, but its last axis must be one {REGISTER_BYTES}-byte "
            f"register of {lanes} {src.dtype} lanes{pair}; reshape it to (-1, {lanes})."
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
