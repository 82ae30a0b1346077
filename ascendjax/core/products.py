"""What each product line's APIs accept, and where their behaviour differs."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ascendjax.core.errors import AscendError, listed

Types = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Product:
    """The rules that all SoCs of a product line share. No types means no such API."""

    name: str
    default_soc: str
    trans_data: Types = ()
    conv3d: Types = ()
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


_FLOATS = ("float16", "float32")
_16_BIT = ("float16", "bfloat16", "int16", "uint16")

_A2 = Product(
    "A2",
    "Ascend910B1",
    trans_data=_16_BIT,
    conv3d=("float16", "bfloat16"),
    compare=_FLOATS,
    compare_eq_only=("int32",),
    nan_is_unequal=False,
)

PRODUCTS = {
    product.name: product
    for product in (
        _A2,
        dataclasses.replace(_A2, name="A3", default_soc="Ascend910_9391"),
        Product(
            "350",
            "Ascend950PR_957b",
            trans_data=_16_BIT,
            pack=("int16", "uint16", "int32", "uint32", "int64", "uint64"),
            compare=(*_16_BIT, "float32", "int32", "uint32"),
            compare_unstrided_only=("int8", "uint8", "int64", "uint64", "float64"),
            compare_mask_acts=True,
            compare_write_granules=((8, 8),),
        ),
        Product(
            "200I",
            "Ascend310B1",
            compare=_FLOATS,
            compare_has_operators=False,
            compare_mask_acts=True,
            compare_write_granules=((4, 16),),
        ),
        Product("inference", "Ascend310P3", compare=_FLOATS),
        Product("inference-vector", "Ascend310P3-VectorCore", compare_has_operators=False),
        Product("training", "Ascend910A", compare=_FLOATS),
    )
}


def require_api(api: str, product: Product, has: Callable[[Product], object]) -> None:
    """Refuse an API that the product lacks, naming the products that have it."""
    if not has(product):
        others = listed(other.name for other in PRODUCTS.values() if has(other))
        raise AscendError(f"{api}: not available on {product.name}; it is on {others}.")


def require_dtype(
    api: str, product: Product, dtype: np.dtype, types_of: Callable[[Product], Types]
) -> None:
    """Refuse an API or a type that the product lacks, naming the products that have it."""
    if dtype.name not in types_of(product):
        require_api(api, product, types_of)
        others = listed(other.name for other in PRODUCTS.values() if dtype.name in types_of(other))
        elsewhere = f"it is supported on {others}" if others else "no product supports it"
        raise AscendError(
            f"{api}: {dtype} is not supported on {product.name}, which takes "
            f"{listed(types_of(product))}; {elsewhere}."
        )
