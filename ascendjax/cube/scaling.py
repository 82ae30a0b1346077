"""How integer sums become floats on their way out of the cube. It works in NumPy and in JAX.

The chip has two paths, which add the bias in different places. Each step rounds to float32, and
the result is then rounded to its own type:

    vector:   sum * scale + bias        with a float32 scale and a float bias
    fixpipe:  (sum + bias) * scale      with a packed scale and an int32 bias

The *fixpipe* is the unit that carries results out of the cube. A *packed* scale is a 64-bit word,
whose low half holds a float32 with only the top 10 bits of its mantissa.
"""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.float32 import SMALLEST_NORMAL
from ascendjax.core.fusion import rounded_product
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor, as_words, described
from ascendjax.cube.mode import BFLOAT16, FLOAT16, FLOAT32, INT8, CubeMode, ScalePath

FEWEST_TERMS_TO_OVERFLOW = 2**17
"""With fewer products of two int8 values, no sum can leave int32."""

_SCALE_BITS = np.uint32(0xFFFF_E000)
_SIGNED_RESULT = np.uint32(1 << (46 - 32))
_INT32 = np.iinfo(np.int32)
_SCALED_TYPES = (FLOAT16.output_dtype, BFLOAT16.output_dtype)


def pack_scale(scale: TensorLike) -> Words64:
    """Pack scales into the 64-bit words that the chip applies as a sum leaves the cube.

    A word keeps the sign, the exponent and the top 10 mantissa bits of the float32, and cuts off
    the rest. Its bit 46 is set, and it has no offset.

    Args:
        scale: a number or an array of floats. None may be infinite, NaN or subnormal.

    Returns:
        uint64 words of the same shape. `np.asarray` turns them into a NumPy array.

    >>> hex(int(np.asarray(pack_scale(0.1))))
    '0x40003dccc000'
    """
    values = _as_float32(scale, "pack_scale: scale")
    if not isinstance(values, jax.core.Tracer):
        sizes = np.abs(np.asarray(values))
        is_usable = (sizes == 0) | (np.isfinite(sizes) & (sizes >= SMALLEST_NORMAL))
        if not is_usable.all():
            first = np.asarray(values)[~is_usable][0]
            raise AscendError(f"pack_scale: the chip takes no scale of {first} in float32.")
    low = jnp.asarray(truncated(values)).view(np.uint32)
    return Words64.from_halves(low, jnp.full_like(low, _SIGNED_RESULT), "uint64")


def truncated(scale: AnyArray) -> AnyArray:
    """Return float32 scales as they act once they are packed."""
    return (scale.view(np.uint32) & _SCALE_BITS).view(np.float32)


def packed_on_the_host(scale: np.ndarray) -> np.ndarray:
    """Do what `pack_scale` does, in NumPy and with no check."""
    low = np.asarray(truncated(scale)).view(np.uint32).astype(np.uint64)
    return low | (np.uint64(_SIGNED_RESULT) << np.uint64(32))


def _as_float32(value: TensorLike, what: str) -> AnyArray:
    """Read floats of any width, or a plain Python number, as float32."""
    tensor = as_tensor(float(value) if type(value) is int else value, what)
    if not is_float(tensor.dtype):
        raise AscendError(f"{what} is {described(tensor)}, but must hold floats.")
    array = np.asarray(tensor) if isinstance(tensor, Words64) else tensor
    return narrowed(array, FLOAT32.operand_dtype)


def as_scale(api: str, scale: TensorLike, columns: int) -> Tensor:
    """Check a caller's scale: float32 or packed, and one for all columns or one for each."""
    is_python_number = type(scale) in (int, float)
    tensor = _as_float32(scale, f"{api}: scale") if is_python_number else as_tensor(scale, api)
    if isinstance(tensor, jax.Array) and tensor.weak_type and is_float(tensor.dtype):
        # This is a Python number that came through a caller's jit.
        tensor = tensor.astype(np.float32)
    if tensor.dtype.name not in ("float32", "int64", "uint64"):
        raise AscendError(
            f"{api}: scale is {tensor.dtype}; give float32, or the 64-bit words of pack_scale."
        )
    if tensor.shape not in ((), (1,), (columns,), (1, columns)):
        raise AscendError(
            f"{api}: scale has shape {tensor.shape}, but needs one value, or one for each of "
            f"{columns} output channels."
        )
    return tensor


def scale_factors(scale: Tensor, mode: CubeMode, columns: int) -> AnyArray:
    """Return the float32 by which each column is multiplied."""
    factors: AnyArray
    if isinstance(scale, Words64) or scale.dtype.itemsize == 8:
        factors = as_words(scale).low.view(np.float32)
    else:
        factors = scale
    if mode.scale_path is ScalePath.FIXPIPE:
        factors = truncated(factors)
    return array_module(factors).broadcast_to(factors.reshape(-1), (columns,))


def scaled_mode(api: str, is_packed: bool, out_dtype: DTypeLike) -> CubeMode:
    """Return the mode in which int8 sums are scaled, and rounded to a type."""
    dtype = as_dtype(out_dtype, f"{api}: out_dtype")
    if dtype not in _SCALED_TYPES:
        known = listed(_SCALED_TYPES, "or")
        raise AscendError(f"{api}: scaling int8 sums to {dtype} is not modelled; use {known}.")
    if is_packed:
        return dataclasses.replace(INT8, output_dtype=dtype, scale_path=ScalePath.FIXPIPE)
    wide = FLOAT32.bias_dtype
    return dataclasses.replace(
        INT8, output_dtype=dtype, bias_dtype=wide, scale_path=ScalePath.VECTOR
    )


def integer_bias_types(mode: CubeMode) -> tuple[np.dtype, ...]:
    """Return the types that the bias of an int8 sum may have."""
    if mode.scale_path is ScalePath.VECTOR:
        return (mode.bias_dtype, mode.output_dtype)
    return (mode.bias_dtype,)


def scaled(
    sums: AnyArray, factors: AnyArray, late_bias: AnyArray | None, dtype: np.dtype
) -> AnyArray:
    """Scale int32 sums, add any bias of the vector path, and round. All three broadcast."""
    with np.errstate(all="ignore"):
        values = rounded_product(sums.astype(np.float32), factors)
        if late_bias is not None:
            values = values + late_bias.astype(np.float32)
    return narrowed(values, dtype)


def leaving_the_cube(
    wrapped: jax.Array,
    estimate: jax.Array | None,
    bias: jax.Array | None,
    factors: jax.Array | None,
    mode: CubeMode,
) -> jax.Array:
    """Turn an engine's int32 sums of products into the result. All arrays broadcast together.

    XLA's sums wrap around, where the chip's saturate. If they are long enough for that, `estimate`
    must hold the same sums in float32.
    """
    late_bias = bias if mode.scale_path is ScalePath.VECTOR else None
    if bias is not None and late_bias is None:
        estimate = jnp.float32(wrapped if estimate is None else estimate) + jnp.float32(bias)
        wrapped = wrapped + bias
    sums = wrapped
    if estimate is not None:
        # A sum that wrapped around is off by a multiple of 2**32, far more than the estimate errs.
        lost = estimate - jnp.float32(wrapped)
        sums = jnp.where(lost > 2.0**31, _INT32.max, jnp.where(lost < -(2.0**31), _INT32.min, sums))
    if factors is None:
        return sums
    return jnp.asarray(scaled(sums, factors, late_bias, mode.output_dtype))
