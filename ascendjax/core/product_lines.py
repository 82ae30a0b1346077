"""What each product line's APIs accept, and where their behaviour differs."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ascendjax.core.errors import AscendError, listed

Types = tuple[str, ...]
"""Types are listed by their NumPy names."""


class CastRule(NamedTuple):
    """Cast takes `source` to any of the `targets`, in any of the rounding `modes`."""

    source: str
    targets: Types
    modes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class ProductLine:
    """All SoCs of a product line share these rules.

    A field that is named after an API lists the types that it takes. If the list is empty, the
    product does not have that API.
    """

    name: str
    default_soc: str
    """The product's name stands for this SoC."""
    trans_data: Types = ()
    conv3d: Types = ()
    """The operator takes all of these. The API takes only the 16-bit ones."""
    has_unmodelled_conv3d: bool = False
    """If this is True, the product has a Conv3D of its own, whose tilings are not modelled."""
    scale_paths: tuple[str, ...] = ()
    """Its convolution of int8 can scale the sums on these paths. See `cube/scaling.py`."""
    hf32_mantissa_bits: int = 11
    pack: Types = ()
    compare: Types = ()
    """Compare takes these in every mode and every form."""
    compare_eq_only: Types = ()
    """Compare also takes these, but only in the mode EQ."""
    compare_unstrided_only: Types = ()
    """Compare and Compares also take these, but not with `repeat_time`."""
    compare_has_operators: bool = True
    """This says whether Compare can be written as `a < b`."""
    compare_mask_acts: bool = False
    """If this is False, Compare and Compares ignore their mask."""
    nan_is_unequal: bool = True
    """NE gives this for a NaN. IEEE's result is assumed where the vendor gives none."""
    compare_write_granules: tuple[tuple[int, int], ...] = ()
    """Each pair is (element bytes, granule). Compare zero-fills dst to a multiple of the latter."""
    compares: Types = ()
    compares_eq_only: Types = ()
    scalar_may_come_first: bool = False
    """This says whether the first source of Compares and Select may be the scalar."""
    select: Types = ()
    select_unstrided_only: Types = ()
    select_has_every_mode: bool = True
    """If this is False, Select has only mode 0."""
    select_scratch_bytes: int = 0
    """In modes 1 and 2, Select needs this much more of the Unified Buffer."""
    gather_mask: Types = ()
    gather_patterns: int = 7
    """GatherMask has the built-in patterns from 1 up to this one."""
    gather_counts_in_total: bool = False
    """If this is True, the mask of reduce mode covers the whole call, and not each repeat."""
    casts: tuple[CastRule, ...] = ()
    """This is empty where the product's list is not known."""
    narrow_casts: tuple[CastRule, ...] = ()
    """Cast also has these: the 8-bit floats, the 4-bit types, and int32 with a scale."""
    whole_zero_keeps_sign: bool = False
    """If this is True, Cast from float32 to float32 rounds a small negative value to -0."""
    registers: Types = ()
    """The register-level API loads and stores these types."""


_FLOATS = ("float16", "float32")
_INTEGERS = ("int16", "uint16", "int32", "uint32")
_8_BIT = ("int8", "uint8")
_16_BIT = ("float16", "bfloat16", "int16", "uint16")
_64_BIT = ("int64", "uint64")

_NONE = ("NONE",)
_ROUNDED = ("RINT", "FLOOR", "CEIL", "ROUND", "TRUNC")


def _common_casts(varying_modes: tuple[str, ...]) -> tuple[CastRule, ...]:
    """Return the casts that every product has. Three of them take modes that vary by product."""
    return (
        CastRule("float32", ("bfloat16", "float32", "int16", "int32"), _ROUNDED),
        CastRule("float32", ("float16",), (*_NONE, *_ROUNDED, "ODD")),
        CastRule("float16", ("int16", "int32"), _ROUNDED),
        CastRule("bfloat16", ("int32",), _ROUNDED),
        CastRule("float16", _8_BIT, varying_modes),
        CastRule("int16", ("float16",), varying_modes),
        CastRule("int32", ("float32",), varying_modes),
        CastRule("float16", ("float32",), _NONE),
        CastRule("bfloat16", ("float32",), _NONE),
        CastRule("int16", ("float32",), _NONE),
        CastRule("int8", ("float16",), _NONE),
        CastRule("uint8", ("float16",), _NONE),
        CastRule("int32", ("int16",), _NONE),
    )


_350_CASTS = (
    *_common_casts(_ROUNDED),
    CastRule("float16", ("bfloat16",), _ROUNDED),
    CastRule("bfloat16", ("float16",), _ROUNDED),
    CastRule("int8", ("int16", "int32"), _NONE),
    CastRule("uint8", ("uint16", "uint32"), _NONE),
    CastRule("int16", ("uint8", "int32", "uint32"), _NONE),
    CastRule("uint16", ("uint8", "uint32"), _NONE),
    CastRule("int32", ("uint8", "uint16"), _NONE),
    CastRule("uint32", ("uint8", "int16", "uint16"), _NONE),
)

_8_BIT_FLOATS = ("float8_e4m3fn", "float8_e5m2")
_4_BIT_FLOATS = ("float4_e2m1fn", "float4_e1m2")


def _common_narrow_casts(to_int4: tuple[str, ...]) -> tuple[CastRule, ...]:
    return (
        CastRule("float16", ("int4",), to_int4),
        CastRule("int4", ("float16",), _NONE),
        # This one ignores its mode.
        CastRule("int32", ("float16",), (*_NONE, *_ROUNDED, "ODD")),
    )


_350_NARROW_CASTS = (
    *_common_narrow_casts(_ROUNDED),
    CastRule("int4", ("int16", "bfloat16"), _NONE),
    CastRule("int16", ("int4",), _NONE),
    CastRule("float32", _8_BIT_FLOATS, ("RINT",)),
    *(CastRule(source, ("float32",), _NONE) for source in _8_BIT_FLOATS),
    *(CastRule(source, ("hifloat8",), ("ROUND", "HYBRID")) for source in _FLOATS),
    CastRule("hifloat8", _FLOATS, _NONE),
    CastRule("bfloat16", _4_BIT_FLOATS, _ROUNDED),
    *(CastRule(source, ("bfloat16",), _NONE) for source in _4_BIT_FLOATS),
)

_A2 = ProductLine(
    "A2",
    "Ascend910B1",
    trans_data=_16_BIT,
    conv3d=("float16", "bfloat16", "float32", "int8"),
    scale_paths=("vector",),
    compare=_FLOATS,
    compare_eq_only=("int32",),
    nan_is_unequal=False,
    compares=_FLOATS,
    compares_eq_only=("int32",),
    select=_FLOATS,
    select_scratch_bytes=8192,
    gather_mask=(*_FLOATS, "bfloat16", *_INTEGERS),
    casts=_common_casts(_NONE + _ROUNDED),
    narrow_casts=_common_narrow_casts(_NONE + _ROUNDED),
)

PRODUCT_LINES = {
    product.name: product
    for product in (
        _A2,
        dataclasses.replace(_A2, name="A3", default_soc="Ascend910_9391"),
        ProductLine(
            "350",
            "Ascend950PR_957b",
            trans_data=_16_BIT,
            pack=_INTEGERS + _64_BIT,
            compare=(*_16_BIT, "float32", "int32", "uint32"),
            compare_unstrided_only=("int8", "uint8", "int64", "uint64", "float64"),
            compare_mask_acts=True,
            compare_write_granules=((8, 8),),
            has_unmodelled_conv3d=True,
            scale_paths=("vector", "fixpipe"),
            hf32_mantissa_bits=10,
            compares=(*_FLOATS, "bfloat16", *_INTEGERS),
            compares_eq_only=("float64",),
            scalar_may_come_first=True,
            select=(*_FLOATS, "bfloat16", *_INTEGERS),
            select_unstrided_only=(*_8_BIT, *_64_BIT, "complex64"),
            gather_mask=(*_FLOATS, "bfloat16", *_8_BIT, *_INTEGERS),
            casts=_350_CASTS,
            narrow_casts=_350_NARROW_CASTS,
            whole_zero_keeps_sign=True,
            registers=(*_FLOATS, "bfloat16", *_8_BIT, *_INTEGERS, *_64_BIT),
        ),
        ProductLine(
            "200I",
            "Ascend310B1",
            compare=_FLOATS,
            compare_has_operators=False,
            compare_mask_acts=True,
            compare_write_granules=((4, 16),),
            compares=_FLOATS + _INTEGERS,
            select=_FLOATS,
            gather_mask=_FLOATS + _INTEGERS,
            casts=_A2.casts,
        ),
        ProductLine(
            "inference",
            "Ascend310P3",
            compare=_FLOATS,
            compares=_FLOATS,
            select=_FLOATS,
            select_scratch_bytes=8192,
            gather_mask=_FLOATS + _INTEGERS,
            gather_patterns=6,
            gather_counts_in_total=True,
        ),
        ProductLine("inference-vector", "Ascend310P3-VectorCore", compare_has_operators=False),
        ProductLine(
            "training", "Ascend910A", compare=_FLOATS, select=_FLOATS, select_has_every_mode=False
        ),
    )
}


def products_with(has: Callable[[ProductLine], object]) -> str:
    """List, for a message, the products for which `has` is true. With none, the text is empty."""
    return listed(product.name for product in PRODUCT_LINES.values() if has(product))


def require_api(api: str, product: ProductLine, has: Callable[[ProductLine], object]) -> None:
    """Refuse an API that the product lacks, naming the products that have it."""
    if not has(product):
        raise AscendError(f"{api}: not available on {product.name}; it is on {products_with(has)}.")


def require_dtype(
    api: str, product: ProductLine, dtype: np.dtype, types_of: Callable[[ProductLine], Types]
) -> None:
    """Refuse an API or a type that the product lacks, naming the products that have it."""
    if dtype.name in types_of(product):
        return
    require_api(api, product, types_of)
    others = products_with(lambda line: dtype.name in types_of(line))
    elsewhere = f"it is supported on {others}" if others else "no product supports it"
    raise AscendError(
        f"{api}: {dtype} is not supported on {product.name}, which takes "
        f"{listed(types_of(product))}; {elsewhere}."
    )
