"""Element types, under NumPy's and the vendor's spellings."""

import functools
from typing import TypeAlias, cast

import ml_dtypes
import numpy as np

from ascendjax.core.errors import AscendError

DTypeLike: TypeAlias = str | type | np.dtype
"""A dtype, or its name in NumPy's or the vendor's spelling."""

BLOCK_BYTES = 32
"""The unit of alignment and of strides on the chip."""

_VENDOR_SPELLINGS = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float": "float32",  # C's float; NumPy would read the word as float64
    "fp32": "float32",
    "fp64": "float64",
    "int": "int32",
    "int4b": "int4",
    "bfp16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (16, 32, 64)},  # NumPy's u8 is 8 bytes
}


def as_dtype(spelling: object, what: str = "dtype") -> np.dtype:
    """The NumPy dtype of a spelling.

    >>> [as_dtype(name).name for name in ("half", "bfloat16_t", "float", "uint8_t")]
    ['float16', 'bfloat16', 'float32', 'uint8']
    """
    name = spelling
    if isinstance(spelling, str) or type(spelling).__module__ == "torch":
        name = str(spelling).lower().removeprefix("torch.").removesuffix("_t")
        name = _VENDOR_SPELLINGS.get(name, name)
    try:
        dtype = np.dtype(cast(DTypeLike, name))
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if spelling is None or dtype is None or not is_numeric(dtype):
        raise AscendError(
            f"{what}={spelling!r} is not a numeric type; use a name such as float16, bfloat16, "
            "float32 or int32."
        )
    return dtype.newbyteorder("=") if not dtype.isnative else dtype


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


@functools.cache
def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def bit_width(dtype: np.dtype) -> int:
    """Bits per element on the chip; NumPy gives the 4-bit types a whole byte."""
    if dtype.kind in "biufc":
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits
