"""The modes of the cube: the types in which it multiplies, adds and gives its results."""

import dataclasses
import enum
import functools
from typing import cast

import jax
import ml_dtypes
import numpy as np

from ascendjax.core.arith import AnyArray, ArrayKind, array_module
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import BLOCK_BYTES, as_dtype, is_float, is_narrow, type_name
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.float32 import INFINITY_BITS, MANTISSA_BITS
from ascendjax.core.product_lines import PRODUCT_LINES, require_dtype

GRANULE = 16
"""In every mode, the cube works on 16 rows (M) by 16 columns (N) of its result at a time."""


class ScalePath(enum.Enum):
    """A way for integer sums to be scaled to floats. `scaling.py` explains both."""

    VECTOR = "vector"
    FIXPIPE = "fixpipe"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class CubeMode:
    """Everything about the cube that depends on the types of its tensors."""

    operand_dtype: np.dtype
    """The type of the two tensors that are multiplied."""
    accumulator_dtype: np.dtype
    """The type in which their products are added up."""
    bias_dtype: np.dtype
    output_dtype: np.dtype
    """The type to which a finished sum is rounded."""
    k_per_cycle: int
    """The cube's rate: in one cycle it multiplies a 16 x k matrix by a k x 16 one."""
    hf32_mantissa_bits: int | None = None
    """Under HF32, float32 operands are rounded to so many mantissa bits before they multiply."""
    adds_bias_after_rounding: bool = False
    """Whether the bias may be added to the rounded sum, where usually the sum starts from it."""
    casts_bias: bool = False
    """Whether a framework cast the layer's tensors to `operand_dtype`, the bias among them."""
    scale_path: ScalePath | None = None
    """How the sums are scaled before they are rounded, if they are."""

    @property
    def name(self) -> str:
        if self.is_hf32:
            return f"{self.operand_dtype} as HF32"
        return self.operand_dtype.name

    @property
    def is_hf32(self) -> bool:
        return self.hf32_mantissa_bits is not None

    @property
    def dtype(self) -> np.dtype:
        """The name under which users of `Conv3DProblem.precision` know `operand_dtype`."""
        return self.operand_dtype

    @functools.cached_property
    def item_bytes(self) -> int:
        """The size of one element of an operand."""
        return self.operand_dtype.itemsize

    @functools.cached_property
    def c0(self) -> int:
        """The channels in one block of an operand. The cube takes K in whole blocks."""
        return BLOCK_BYTES // self.item_bytes

    @property
    def output_c0(self) -> int:
        """The channels in one block of the output."""
        return BLOCK_BYTES // self.output_dtype.itemsize

    @property
    def block_bytes(self) -> int:
        """The size of one block of channels, which is the same for every type."""
        return BLOCK_BYTES

    @property
    def products_per_cycle(self) -> int:
        return GRANULE * GRANULE * self.k_per_cycle

    @property
    def is_in_api(self) -> bool:
        """Whether the Conv3D API has this mode, and not only the operator."""
        return self.item_bytes == 2

    @property
    def adds_exactly(self) -> bool:
        """Whether sums are integers, so that every order of addition gives the same result."""
        return not is_float(self.accumulator_dtype)

    @property
    def exact_rule(self) -> str | None:
        """The rule that judges the mode's results if its sums are exact, and otherwise None."""
        if not self.adds_exactly:
            return None
        # The width of the fixpipe's product is unpublished, and so are the bits of a NaN.
        rules = {None: "exact", ScalePath.VECTOR: "binary", ScalePath.FIXPIPE: "ulp"}
        return rules[self.scale_path]

    @property
    def rounds_products(self) -> bool:
        """Whether the product of two operands can have more digits than float32 holds."""
        return self.operand_dtype == np.float32 and not self.is_hf32

    @property
    def spans_float32(self) -> bool:
        """Whether operands have float32's range, so that their products can leave it."""
        return is_float(self.operand_dtype) and ml_dtypes.finfo(self.operand_dtype).nexp == 8

    def reads_operands_like(self, other: "CubeMode") -> bool:
        """Tell whether another mode rounds operands in the same way, whatever else it does."""
        same_width = self.hf32_mantissa_bits == other.hf32_mantissa_bits
        return same_width and self.operand_dtype == other.operand_dtype

    def round_operand(self, values: ArrayKind) -> ArrayKind:
        """Give the values that the cube multiplies, as `operand_dtype`. NaN stays NaN."""
        if self.hf32_mantissa_bits is None:
            return narrowed(values, self.operand_dtype)
        rounding = functools.partial(_round_mantissa, kept_bits=self.hf32_mantissa_bits)
        if isinstance(values, jax.Array):
            return cast(ArrayKind, straight_through(rounding, values))
        return cast(ArrayKind, rounding(values))


def _mode(*, operand: str, accumulator: str, bias: str, output: str, rate: int) -> CubeMode:
    return CubeMode(
        operand_dtype=as_dtype(operand),
        accumulator_dtype=as_dtype(accumulator),
        bias_dtype=as_dtype(bias),
        output_dtype=as_dtype(output),
        k_per_cycle=rate,
    )


_MODES = (
    _mode(operand="float16", accumulator="float32", bias="float16", output="float16", rate=16),
    _mode(operand="bfloat16", accumulator="float32", bias="float32", output="bfloat16", rate=16),
    _mode(operand="float32", accumulator="float32", bias="float32", output="float32", rate=4),
    _mode(operand="int8", accumulator="int32", bias="int32", output="int32", rate=32),
)

MODES = {mode.operand_dtype: mode for mode in _MODES}
"""The mode of each operand type. HF32 is not among them, because it depends on the chip."""

FLOAT16 = MODES[as_dtype("float16")]
BFLOAT16 = MODES[as_dtype("bfloat16")]
FLOAT32 = MODES[as_dtype("float32")]
INT8 = MODES[as_dtype("int8")]


@functools.cache
def hf32_mode(mantissa_bits: int) -> CubeMode:
    """Give the float32 mode in which the cube shortens its operands, and so runs twice as fast."""
    return dataclasses.replace(FLOAT32, hf32_mantissa_bits=mantissa_bits, k_per_cycle=8)


def cube_mode(api: str, soc: SocLike, dtype: np.dtype, hf32: bool = False) -> CubeMode:
    """Look up the mode in which a chip's cube multiplies operands of a type.

    A type that has no mode is refused, in the name of `api`. Whether the chip has a particular
    operator is for that operator to check.
    """
    if dtype not in MODES:
        if is_narrow(dtype):
            known = listed(MODES, "or")
            raise AscendError(f"{api}: {type_name(dtype)} is not modelled; use {known}.")
        # A2 has every mode, so its list is the one that helps the user.
        require_dtype(api, PRODUCT_LINES["A2"], dtype, lambda line: line.conv3d)
    if not hf32:
        return MODES[dtype]
    if dtype != np.float32:
        raise AscendError(f"{api}: hf32=True is for float32, and the data is {dtype}; drop it.")
    return hf32_mode(get_soc(soc).product.hf32_mantissa_bits)


def saturated(values: ArrayKind) -> ArrayKind:
    """Apply the device's saturation: infinities become the finite limits, and NaN becomes 0."""
    if not is_float(values.dtype):
        return values
    xp = array_module(values)
    largest = ml_dtypes.finfo(values.dtype).max
    limit = xp.where(xp.signbit(values), -largest, largest)
    finite = xp.where(xp.isinf(values), limit, values)
    return xp.where(xp.isnan(values), xp.zeros_like(values), finite)


def _round_mantissa(values: AnyArray, kept_bits: int) -> AnyArray:
    """Round to float32 with so many stored mantissa bits: to nearest, with ties to even."""
    bits = values.astype(np.float32).view(np.uint32)
    dropped = MANTISSA_BITS - kept_bits
    # Just under half a step, and 1 more if the last kept bit is odd, carries when it should.
    is_odd = (bits >> dropped) & 1
    carried = bits + (2 ** (dropped - 1) - 1) + is_odd
    nearest = (carried >> dropped) << dropped
    # The carry could turn a NaN into an infinity or a zero.
    is_nan = (bits & 0x7FFF_FFFF) > INFINITY_BITS
    return array_module(bits).where(is_nan, bits, nearest).view(np.float32)
