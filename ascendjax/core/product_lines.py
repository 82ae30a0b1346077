"""What each product line's APIs accept, and where their behaviour differs."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ascendjax.core.errors import AscendError, listed

Types = tuple[str, ...]
Casts = tuple[tuple[str, Types, Types], ...]
"""(source, destinations, rounding modes)."""


@dataclasses.dataclass(frozen=True)
class ProductLine:
    """The rules that all SoCs of a product line share. No types means no such API."""

    name: str
    default_soc: str
    trans_data: Types = ()
    conv3d: Types = ()
    """Of the operator. The API takes only the 16-bit ones."""
    hf32_mantissa_bits: int = 11
    pack: Types = ()
    compare: Types = ()
    """Types that every mode takes, in every form."""
    compare_eq_only: Types = ()
    compare_unstrided_only: Types = ()
    """Further types of the operator and `count` forms."""
    compare_has_operators: bool = True
    compare_mask_acts: bool = False
    nan_is_unequal: bool = True
    """The result of NE with a NaN. IEEE's is assumed where the vendor gives none."""
    compare_write_granules: tuple[tuple[int, int], ...] = ()
    """(element bytes, granule): Compare zero-fills dst up to a multiple of the granule."""
    compares: Types = ()
    compares_eq_only: Types = ()
    scalar_may_come_first: bool = False
    """In Compares and Select."""
    select: Types = ()
    select_unstrided_only: Types = ()
    select_has_every_mode: bool = True
    select_scratch_bytes: int = 0
    """Of the Unified Buffer, in modes 1 and 2."""
    gather_mask: Types = ()
    gather_patterns: int = 7
    gather_counts_in_total: bool = False
    """Whether reduce mode's mask covers the whole call, and not each repeat."""
    casts: Casts = ()
    """Empty where the list is not known."""
    whole_zero_keeps_sign: bool = False
    """In Cast from float32 to float32."""
    registers: Types = ()
    """The types that the register-level API loads and stores."""


_FLOATS = ("float16", "float32")
_16_BIT = ("float16", "bfloat16", "int16", "uint16")
_8_BIT, _64_BIT = ("int8", "uint8"), ("int64", "uint64")
_INTEGERS = ("int16", "uint16", "int32", "uint32")
_ROUNDED, _NONE = ("RINT", "FLOOR", "CEIL", "ROUND", "TRUNC"), ("NONE",)


def _common_casts(either: Types) -> Casts:
    """`either` holds the modes of the pairs that take NONE on some products only."""
    return (
        ("float32", ("bfloat16", "float32", "int16", "int32"), _ROUNDED),
        ("float32", ("float16",), (*_NONE, *_ROUNDED, "ODD")),
        ("float16", ("int16", "int32"), _ROUNDED),
        ("bfloat16", ("int32",), _ROUNDED),
        ("float16", _8_BIT, either),
        ("int16", ("float16",), either),
        ("int32", ("float32",), either),
        *((source, ("float32",), _NONE) for source in ("float16", "bfloat16", "int16")),
        *((source, ("float16",), _NONE) for source in _8_BIT),
        ("int32", ("int16",), _NONE),
    )


_350_CASTS: Casts = (
    *_common_casts(_ROUNDED),
    ("float16", ("bfloat16",), _ROUNDED),
    ("bfloat16", ("float16",), _ROUNDED),
    ("int8", ("int16", "int32"), _NONE),
    ("uint8", ("uint16", "uint32"), _NONE),
    ("int16", ("uint8", "int32", "uint32"), _NONE),
    ("uint16", ("uint8", "uint32"), _NONE),
    ("int32", ("uint8", "uint16"), _NONE),
    ("uint32", ("uint8", "int16", "uint16"), _NONE),
)

_A2 = ProductLine(
    "A2",
    "Ascend910B1",
    trans_data=_16_BIT,
    conv3d=("float16", "bfloat16", "float32"),
    compare=_FLOATS,
    compare_eq_only=("int32",),
    nan_is_unequal=False,
    compares=_FLOATS,
    compares_eq_only=("int32",),
    select=_FLOATS,
    select_scratch_bytes=8192,
    gather_mask=(*_FLOATS, "bfloat16", *_INTEGERS),
    casts=_common_casts(_NONE + _ROUNDED),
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
            pack=("int16", "uint16", "int32", "uint32", "int64", "uint64"),
            compare=(*_16_BIT, "float32", "int32", "uint32"),
            compare_unstrided_only=("int8", "uint8", "int64", "uint64", "float64"),
            compare_mask_acts=True,
            compare_write_granules=((8, 8),),
            hf32_mantissa_bits=10,
            compares=(*_FLOATS, "bfloat16", *_INTEGERS),
            compares_eq_only=("float64",),
            scalar_may_come_first=True,
            select=(*_FLOATS, "bfloat16", *_INTEGERS),
            select_unstrided_only=(*_8_BIT, *_64_BIT, "complex64"),
            gather_mask=(*_FLOATS, "bfloat16", *_8_BIT, *_INTEGERS),
            casts=_350_CASTS,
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


def require_api(api: str, product: ProductLine, has: Callable[[ProductLine], object]) -> None:
    """Refuse an API that the product lacks, naming the products that have it."""
    if not has(product):
        others = listed(other.name for other in PRODUCT_LINES.values() if has(other))
        raise AscendError(f"{api}: not available on {product.name}; it is on {others}.")


def require_dtype(
    api: str, product: ProductLine, dtype: np.dtype, types_of: Callable[[ProductLine], Types]
) -> None:
    """Refuse an API or a type that the product lacks, naming the products that have it."""
    if dtype.name not in types_of(product):
        require_api(api, product, types_of)
        others = listed(
            other.name for other in PRODUCT_LINES.values() if dtype.name in types_of(other)
        )
        elsewhere = f"it is supported on {others}" if others else "no product supports it"
        raise AscendError(
            f"{api}: {dtype} is not supported on {product.name}, which takes "
            f"{listed(types_of(product))}; {elsewhere}."
        )
