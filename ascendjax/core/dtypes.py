"""Element types, under NumPy's and the vendor's spellings."""

import functools
from typing import TypeAlias, cast

import ml_dtypes
import numpy as np

from ascendjax.core.errors import AscendError

DTypeLike: TypeAlias = str | type | np.dtype
"""A type is given as a dtype, or by its name in NumPy's or the vendor's spelling."""

BLOCK_BYTES = 32
"""The chip aligns its data, and counts its strides, in blocks of this size."""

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
    """Return the NumPy dtype that a spelling means. `what` names the argument in an error.

    >>> [as_dtype(name).name for name in ("half", "bfloat16_t", "float", "uint8_t")]
    ['float16', 'bfloat16', 'float32', 'uint8']
    """
    name = spelling
    is_torch_dtype = type(spelling).__module__ == "torch"
    if isinstance(spelling, str) or is_torch_dtype:
        name = str(spelling).lower().removeprefix("torch.").removesuffix("_t")
        name = _VENDOR_SPELLINGS.get(name, name)
    try:
        dtype = np.dtype(cast(DTypeLike, name))
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    # NumPy reads None as float64.
    if spelling is None or dtype is None or not is_numeric(dtype):
        raise AscendError(
            f"{what}={spelling!r} is not a numeric type; use a name such as float16, bfloat16, "
            "float32 or int32."
        )
    if dtype.isnative:
        return dtype
    return dtype.newbyteorder("=")


def is_from_ml_dtypes(dtype: np.dtype) -> bool:
    """Return whether this is a type that NumPy lacks and ml_dtypes adds, such as bfloat16."""
    return dtype.type.__module__ == "ml_dtypes"


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or is_from_ml_dtypes(dtype)


@functools.cache
def is_float(dtype: np.dtype) -> bool:
    """Return whether this is a float type. The `kind` of those from ml_dtypes does not say."""
    return "float" in dtype.name


def bit_width(dtype: np.dtype) -> int:
    """Return the bits of one element on the chip. NumPy gives the 4-bit types a whole byte."""
    if dtype.kind in "biufc":
        return 8 * dtype.itemsize
    if is_float(dtype):
        return ml_dtypes.finfo(dtype).bits
    return ml_dtypes.iinfo(dtype).bits
