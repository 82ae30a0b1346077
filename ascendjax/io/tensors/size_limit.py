"""The limits on a tensor's size and on an operation's work, for files and for a table's rows."""

import math

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError

MAX_TENSOR_BYTES = 2**31
MAX_FLOPS = 2 * 10**13


def require_size(what: str, shape: Shape, dtype: np.dtype) -> None:
    """Refuse a tensor that is too large to hold. `what` names it in the message."""
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_TENSOR_BYTES:
        raise AscendError(
            f"{what} takes {size} bytes as {dtype}{list(shape)}, and the limit is "
            f"{MAX_TENSOR_BYTES} (2 GiB) a tensor; split it."
        )


def require_flops(what: str, flops: int) -> None:
    """Refuse an operation that has too many multiplications to finish in reasonable time."""
    if flops > MAX_FLOPS:
        raise AscendError(
            f"{what} takes {flops / 1e12:.1f} TFLOP, and the limit is {MAX_FLOPS // 10**12}; "
            "split the batch or the depth."
        )
