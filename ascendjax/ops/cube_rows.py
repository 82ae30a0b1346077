"""What the rows of the cube's operators share: their modes, their int8 data and their scales."""

import functools
import math
import random
from collections.abc import Collection, Iterable

import numpy as np

from ascendjax.core.args import as_int
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, FLOAT32, MODES, CubeMode, cube_mode
from ascendjax.cube.scaling import packed_on_the_host
from ascendjax.io.tables.cells import parse_range
from ascendjax.io.tables.description import CaseDescription, InputSpec, Unmodelled
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.random_rows import Distribution
from ascendjax.ops.record import Input

# The values of cubeMathType.
_KEEP_DTYPE = 0
_ALLOW_DOWN_PRECISION = 1
_USE_FP16 = 2
_USE_HF32 = 3
USE_FP32_ADD = 4

_EXACT_SUM_LIMIT = 2**23
"""float32 holds every whole number up to twice this."""
_FRAMEWORK_SCALES = (0.01, 1)
"""The kit draws a framework's packed scales from this range, whatever the row says."""


def hf32_mode_of(soc: SocLike) -> CubeMode:
    """Return the mode in which a chip's cube multiplies float32 operands under HF32."""
    return cube_mode("Conv3D", soc, FLOAT32.operand_dtype, hf32=True)


def has_other_hf32(modes: Iterable[CubeMode]) -> bool:
    """Return whether any of the modes is an HF32 that is not A2's."""
    width = hf32_mode_of("A2").hf32_mantissa_bits
    return any(mode.is_hf32 and mode.hf32_mantissa_bits != width for mode in modes)


def require_float_modes(specs: Iterable[InputSpec | None], what: str) -> None:
    """Skip a row that has an input which is none of the floats that the cube multiplies."""
    for spec in specs:
        if spec is not None and (spec.dtype not in MODES or not is_float(spec.dtype)):
            raise Unmodelled(f"{what} of {spec.dtype} is not modelled")


def require_known_attributes(attributes: Iterable[str], known: Collection[str]) -> None:
    """Refuse a row with an attribute that its operator does not have."""
    unknown = [repr(name) for name in attributes if name not in known]
    if unknown:
        raise AscendError(f"unknown attribute {listed(unknown)}; use {listed(known)}")


def modes_by_math_type(description: CaseDescription, dtype: np.dtype) -> tuple[CubeMode, ...]:
    """Return the modes in which the cube may run data of this type, by the row's cubeMathType."""
    plain = MODES[dtype]
    is_float32 = plain is FLOAT32
    given = description.attributes.get("cubeMathType", _KEEP_DTYPE)
    math_type = as_int(given, "cubeMathType", _KEEP_DTYPE, USE_FP32_ADD)
    if is_float32 and math_type in (_ALLOW_DOWN_PRECISION, _USE_HF32):
        return (hf32_mode_of(description.soc),)
    if is_float32 and math_type == _USE_FP16:
        return (FLOAT16,)
    if plain is not FLOAT16 and math_type == _USE_FP16:
        # The vendor says that bfloat16 does not take this, and still tests it.
        return (plain, FLOAT16)
    return (plain,)


def sums_are_exact(factors: Iterable[Input], bias: Input | None, products: int) -> bool:
    """Return whether the inputs are whole numbers so small that every float32 sum is exact."""

    def largest(tensor: Input) -> float:
        if tensor.values.distribution != "integer" or tensor.values.required:
            return math.inf
        return max(-tensor.values.low, tensor.values.high)

    largest_bias = 0 if bias is None else largest(bias)
    return products * math.prod(map(largest, factors)) + largest_bias < _EXACT_SUM_LIMIT


def size_traits(sizes: Iterable[tuple[str, int, int]]) -> dict[str, bool]:
    """Say how each named size compares with its block, in words that a report can show."""
    applies = {}
    for name, size, block in sizes:
        applies[f"{name} a multiple of {block}"] = size % block == 0
        applies[f"{name} not a multiple of {block}"] = size % block != 0
        applies[f"{name} above {block}"] = size > block
        applies[f"{name} above {2 * block}"] = size > 2 * block
    return applies


def cube_input(parameter: str, spec: InputSpec, storage: StoredTensor | None = None) -> Input:
    """Describe an input of the cube. Normal integers are drawn as floats, and then clipped."""
    tensor = Input.from_spec(parameter, spec, storage)
    low, high = spec.values.stated
    if is_float(spec.dtype) or spec.values.distribution != "normal" or None in (low, high):
        return tensor
    values = parse_range((low, high), FLOAT32.operand_dtype, "normal")
    return tensor._replace(values=values, encode=functools.partial(_clipped, dtype=spec.dtype))


def _clipped(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    limits = np.iinfo(dtype)
    # In float32, the largest int32 would round up and overflow.
    wide = values if dtype.itemsize < 4 else values.astype(np.float64)
    return np.rint(wide).clip(limits.min, limits.max).astype(dtype)


def scale_input(spec: InputSpec, columns: int, is_from_a_framework: bool) -> Input:
    """Describe a scale. The range of a packed one means its values, and not its bits."""
    if spec.dtype.name not in ("float32", "int64", "uint64"):
        raise Unmodelled(f"a scale of {spec.dtype} is not modelled")
    if math.prod(spec.shape) not in (1, columns):
        raise AscendError(f"the scale has shape {spec.shape}, but needs 1 or {columns} values")
    tensor = Input.from_spec("scale", spec)._replace(max_nonfinite=0)
    if is_float(spec.dtype):
        return tensor

    limits = _FRAMEWORK_SCALES if is_from_a_framework else spec.values.stated
    are_whole = all(limit is None or float(limit).is_integer() for limit in limits)
    values = parse_range(limits, FLOAT32.operand_dtype, "integer" if are_whole else "uniform")
    return tensor._replace(
        values=values, encode=lambda each: packed_on_the_host(each).view(spec.dtype)
    )


def random_scaling(rng: random.Random) -> tuple[str, str, str]:
    """Pick the types of the scale, the bias and the result of an int8 operator, on either path."""
    if rng.random() < 0.5:
        return "uint64", "int32", "float16"
    result = rng.choice(("float16", "bfloat16"))
    return "float32", rng.choice(("float32", result)), result


def scale_distribution(products: int) -> Distribution:
    """Give a range of scales under which no sum of so many int8 products overflows float16."""
    largest = 2.0 ** -math.ceil(math.log2(products + 1))
    return Distribution("uniform", largest / 8, largest)


def integer_bias_distribution(dtype: str) -> Distribution:
    """Give a range for the bias of an int8 operator. An int32 one is scaled with the sum."""
    return (
        Distribution("uniform", -(2**14), 2**14)
        if dtype == "int32"
        else Distribution("uniform", -100, 100)
    )
