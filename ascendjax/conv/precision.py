"""One record for each mode of the cube: all that depends on the type of its operands."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import ArrayKind, array_module
from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import as_dtype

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
    round_operand: Callable[[jax.Array], jax.Array]
    """From any floats to the values that the cube multiplies, as `dtype`."""
    k_per_cycle: int
    """The cube's rate: a cycle multiplies 16 x k by k x 16."""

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

PRECISIONS = {precision.dtype: precision for precision in (FLOAT16, BFLOAT16)}


def saturated(out: ArrayKind) -> ArrayKind:
    """The device's saturating mode: infinities become the finite limits, and NaN becomes 0."""
    xp, largest = array_module(out), ml_dtypes.finfo(out.dtype).max
    finite = xp.where(xp.isinf(out), xp.where(xp.signbit(out), -largest, largest), out)
    return xp.where(xp.isnan(out), xp.zeros_like(out), finite)
