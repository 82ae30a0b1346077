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
    "hif8": "hifloat8",
    "float8_e4m3": "float8_e4m3fn",  # ml_dtypes has another type of this name, which the chip lacks
    "fp8_e4m3fn": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
    "float4_e2m1": "float4_e2m1fn",
    "fp4x2_e2m1": "float4_e2m1fn",
    "fp4x2_e1m2": "float4_e1m2",
    "bfp16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (16, 32, 64)},  # NumPy's u8 is 8 bytes
}

_CODED_BITS = {"hifloat8": 8, "float4_e1m2": 4}
"""NumPy and JAX lack these types, so their values travel as uint8 codes of so many bits.

Their dtype is a uint8 that carries their name. It equals a plain one; `type_name` tells them apart.
"""
_NARROW_TYPES = ("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4", *_CODED_BITS)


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
        if name in _CODED_BITS:
            return np.dtype(np.uint8, metadata={"codes_of": name})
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


def is_coded(dtype: np.dtype) -> bool:
    """Return whether this is a type whose values travel as uint8 codes, such as hifloat8."""
    return dtype.metadata is not None and "codes_of" in dtype.metadata


def type_name(dtype: np.dtype) -> str:
    """Return a type's name, which for a coded one is not NumPy's.

    >>> type_name(as_dtype("hifloat8_t")), as_dtype("hifloat8_t").name
    ('hifloat8', 'uint8')
    """
    return dtype.name if dtype.metadata is None else dtype.metadata.get("codes_of", dtype.name)


def is_narrow(dtype: np.dtype) -> bool:
    """Return whether this is one of the chip's 8-bit floats, or one of its 4-bit types."""
    return type_name(dtype) in _NARROW_TYPES


def stored_bytes(count: int, dtype: np.dtype) -> int:
    """Return the bytes that so many elements take on the chip, and in a dump."""
    return (count * bit_width(dtype) + 7) // 8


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
    if is_coded(dtype):
        return _CODED_BITS[type_name(dtype)]
    if dtype.kind in "biufc":
        return 8 * dtype.itemsize
    if is_float(dtype):
        return ml_dtypes.finfo(dtype).bits
    return ml_dtypes.iinfo(dtype).bits
