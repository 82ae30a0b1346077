"""How many lanes a register has, and which of them a mask turns on."""

import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import ArrayLike, Tensor, as_array

REGISTER_BYTES = 256


def lane_count(api: str, dtype: np.dtype, pair: bool, soc: SocLike) -> int:
    require_dtype(api, get_soc(soc).product, dtype, lambda p: p.registers)
    if pair and dtype.itemsize != 8:
        raise AscendError(f"{api}: a register pair holds a 64-bit type, not {dtype}.")
    return REGISTER_BYTES // dtype.itemsize * (2 if pair else 1)


def register_lanes(api: str, src: Tensor) -> int:
    """The size of the last axis, which must be one register or, for 64-bit types, a pair."""
    lanes, has_pairs = REGISTER_BYTES // src.dtype.itemsize, src.dtype.itemsize == 8
    if src.shape[-1:] not in [(lanes,), (2 * lanes if has_pairs else lanes,)]:
        pair = f" (or {2 * lanes}, for a pair)" if has_pairs else ""
        raise AscendError(
            f"{api}: src has shape {src.shape}, but its last axis must be one "
            f"{REGISTER_BYTES}-byte register of {lanes} {src.dtype} lanes{pair}; reshape it to "
            f"(-1, {lanes})."
        )
    return src.shape[-1]


def checked_mask(api: str, mask: ArrayLike, lanes: int, *others: Tensor) -> AnyArray:
    """A mask register, or one boolean a lane, whose batch axes suit those of the other arrays."""
    mask = as_array(mask, f"{api}: mask")
    if mask.dtype != np.bool_ or mask.shape[-1:] not in [(REGISTER_BYTES,), (lanes,)]:
        raise AscendError(
            f"{api}: mask is {mask.dtype}{list(mask.shape)}; give the {REGISTER_BYTES} booleans "
            f"of create_mask or update_mask, or one for each of the {lanes} lanes."
        )
    batches = [array.shape[:-1] for array in (mask, *others)]
    try:
        np.broadcast_shapes(*batches)
    except ValueError:
        raise AscendError(f"{api}: the batch axes {batches} do not broadcast.") from None
    return mask


def lane_flags(mask: AnyArray, lanes: int) -> AnyArray:
    """One boolean a lane: of a mask register's bits for the lane's bytes, only the first acts."""
    return mask[..., :: mask.shape[-1] // lanes]
