"""One record for each mode of the cube: all that depends on the type of its operands."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, ArrayKind, array_module
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.dtypes import as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.products import PRODUCTS, require_dtype

GRANULE = 16
"""Of M and N, in every mode: the cube works on 16 output positions by 16 output channels."""

ACCUMULATOR_BYTES = 4
"""Sums are float32, in every mode."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Precision:
    dtype: np.dtype
    """Of the input, the weight and the output."""
    c0: int
    """The channels in one block of those tensors, and so the granule of K."""
    item_bytes: int
    bias_dtype: np.dtype
    round_operand: Callable[..., Any]
    """From any floats to the values that the cube multiplies, as `dtype`."""
    k_per_cycle: int
    """The cube's rate: a cycle multiplies 16 x k by k x 16."""
    is_hf32: bool = False

    @property
    def name(self) -> str:
        return f"{self.dtype} as HF32" if self.is_hf32 else self.dtype.name

    @property
    def is_in_api(self) -> bool:
        """Whether the Conv3D API has this mode, and not only the operator."""
        return self.item_bytes == 2

    @property
    def rounds_products(self) -> bool:
        """Whether the product of two operands can have more digits than float32 holds."""
        return self.dtype == np.float32 and not self.is_hf32

    @property
    def block_bytes(self) -> int:
        """Of one block of channels at one position."""
        return self.c0 * self.item_bytes

    @property
    def spans_float32(self) -> bool:
        """Whether operands have float32's range, so that their products can leave it."""
        return ml_dtypes.finfo(self.dtype).nexp == 8

    @property
    def products_per_cycle(self) -> int:
        return GRANULE * GRANULE * self.k_per_cycle


def _sixteen_bits(name: str, bias: str) -> Precision:
    dtype = as_dtype(name)
    return Precision(
        dtype=dtype,
        c0=16,
        item_bytes=2,
        bias_dtype=as_dtype(bias),
        round_operand=functools.partial(narrowed, dtype=dtype),
        k_per_cycle=16,
    )


FLOAT16 = _sixteen_bits("float16", bias="float16")
"""Also the mode assumed where a tiling comes with no type."""
BFLOAT16 = _sixteen_bits("bfloat16", bias="float32")

FLOAT32 = Precision(
    dtype=as_dtype("float32"),
    c0=8,
    item_bytes=4,
    bias_dtype=as_dtype("float32"),
    round_operand=functools.partial(narrowed, dtype=as_dtype("float32")),
    k_per_cycle=4,
)


def _round_mantissa(x: AnyArray, kept_bits: int) -> AnyArray:
    """float32 with so many stored mantissa bits: to nearest, with ties to even. NaN stays."""

    def on_the_bits(values: AnyArray) -> AnyArray:
        bits, dropped = values.astype(np.float32).view(np.uint32), 23 - kept_bits
        nearest = (bits + (2 ** (dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
        is_nan = bits & 0x7FFF_FFFF > 0x7F80_0000
        return array_module(bits).where(is_nan, bits, nearest).view(np.float32)

    return straight_through(on_the_bits, x) if isinstance(x, jax.Array) else on_the_bits(x)


@functools.cache
def hf32_mode(mantissa_bits: int) -> Precision:
    """Tensors, sums and the bias stay float32, but the cube multiplies shortened operands."""
    rounding = functools.partial(_round_mantissa, kept_bits=mantissa_bits)
    return dataclasses.replace(FLOAT32, round_operand=rounding, k_per_cycle=8, is_hf32=True)


HF32 = hf32_mode(PRODUCTS["A2"].hf32_mantissa_bits)

PRECISIONS = {precision.dtype: precision for precision in (FLOAT16, BFLOAT16, FLOAT32)}
"""By dtype, so without HF32."""


def precision_of(api: str, dtype: np.dtype, hf32: bool = False) -> Precision:
    """The mode for a type. A type that has none is refused."""
    require_dtype(api, PRODUCTS["A2"], dtype, lambda product: product.conv3d)
    if hf32 and dtype != HF32.dtype:
        raise AscendError(f"{api}: hf32=True is for float32, and the data is {dtype}; drop it.")
    return HF32 if hf32 else PRECISIONS[dtype]


def precision_for(dtype: np.dtype) -> Precision:
    """The mode in which to read a tiling, for tensors whose type is checked elsewhere."""
    return PRECISIONS.get(dtype, FLOAT16)


def saturated(out: ArrayKind) -> ArrayKind:
    """The device's saturating mode: infinities become the finite limits, and NaN becomes 0."""
    xp, largest = array_module(out), ml_dtypes.finfo(out.dtype).max
    finite = xp.where(xp.isinf(out), xp.where(xp.signbit(out), -largest, largest), out)
    return xp.where(xp.isnan(out), xp.zeros_like(out), finite)
