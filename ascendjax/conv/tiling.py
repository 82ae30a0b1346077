"""The tiling struct, as a pytree whose ints are static and whose arrays are leaves."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.arith import CEILING, Size, is_static
from ascendjax.core.errors import AscendError, listed

UInt8: TypeAlias = Annotated[Size, 8]
UInt32: TypeAlias = Annotated[Size, 32]
UInt64: TypeAlias = Annotated[Size, 64]


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, kw_only=True)
class TConv3DApiTiling:
    """The 38 documented fields, under the vendor's names, and the double-buffering flags.

    Any field may be an integer array, which makes the tiling run-time data or a batch for `vmap`.
    Building one never judges it; `check_tiling` does. `kBL1 = nBL1 = 0` means that weights bypass
    L1. Change fields with `dataclasses.replace`.
    """

    groups: UInt32
    singleCoreDo: UInt64
    singleCoreCo: UInt32
    singleCoreM: UInt64
    orgDo: UInt64
    orgCo: UInt32
    orgHo: UInt64
    orgWo: UInt64
    orgCi: UInt32
    orgDi: UInt64
    orgHi: UInt64
    orgWi: UInt64
    kernelD: UInt32
    kernelH: UInt32
    kernelW: UInt32
    strideD: UInt32
    strideH: UInt32
    strideW: UInt32
    dilationD: UInt32
    dilationH: UInt32
    dilationW: UInt32
    padHead: UInt32
    padTail: UInt32
    padUp: UInt32
    padDown: UInt32
    padLeft: UInt32
    padRight: UInt32
    mL0: UInt32
    kL0: UInt32
    nL0: UInt32
    kAL1: UInt32
    kBL1: UInt32
    nBL1: UInt32
    mAL1: UInt32
    al1FullLoad: UInt8
    bl1FullLoad: UInt8
    iterateMNOrder: UInt8
    biasFullLoadFlag: UInt8
    pBufferFlag: UInt32 = 0
    """Bits 0 to 4 double-buffer L0A, L0B, L0C, the input in L1 and the weight in L1."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int:
                vars(self)[name] = _field_value(name, value)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[int | None, ...]]:
        fields = vars(self).items()
        leaves = [(jax.tree_util.GetAttrKey(k), v) for k, v in fields if type(v) is not int]
        return leaves, tuple(v if type(v) is int else None for _, v in fields)

    @classmethod
    def tree_unflatten(
        cls, static: tuple[int | None, ...], leaves: Iterable[Any]
    ) -> "TConv3DApiTiling":
        # JAX passes placeholders through here, so the constructor's checks must not run.
        tiling, remaining = object.__new__(cls), iter(leaves)
        for name, value in zip(FIELD_BITS, static, strict=True):
            value = next(remaining) if value is None else value
            vars(tiling)[name] = int(value) if isinstance(value, np.integer) else value
        return tiling


FIELD_BITS = {f.name: get_args(f.type)[1] for f in dataclasses.fields(TConv3DApiTiling)}
"""Every field, with the width of its unsigned C type."""


def _field_value(name: str, value: Any) -> Size:
    if isinstance(value, int):
        return int(value)
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.dtype.kind not in "biu":
        raise AscendError(
            f"TConv3DApiTiling: {name}={value!r} must be an integer, or an array of them."
        )
    if isinstance(array, jax.Array):
        return array
    if array.ndim == 0:
        return int(array)
    return _as_int32(f"TConv3DApiTiling: {name}", array)


def _as_int32(what: str, values: np.ndarray) -> np.ndarray:
    if values.size and not -CEILING < values.min() <= values.max() < CEILING:
        raise AscendError(f"{what} holds a value of 2**30 or more, which only a Python int can.")
    return values.astype(np.int32)


def require_tiling(api: str, tiling: Any) -> TConv3DApiTiling:
    if not isinstance(tiling, TConv3DApiTiling):
        raise AscendError(
            f"{api}: tiling must be a TConv3DApiTiling, not a {type(tiling).__name__}; get one "
            "from get_tiling."
        )
    return tiling


def as_static(api: str, tiling: TConv3DApiTiling) -> TConv3DApiTiling:
    """The same tiling in Python ints. Concrete scalar arrays, as from indexing a batch, will do."""
    arrays = {k: v for k, v in vars(require_tiling(api, tiling)).items() if not is_static(v)}
    if dynamic := [k for k, v in arrays.items() if isinstance(v, jax.core.Tracer) or v.ndim]:
        names = listed(dynamic) if len(dynamic) < 4 else f"{', '.join(dynamic[:3])} and others"
        raise AscendError(f"{api}: needs one static tiling, but {names} are traced or batched.")
    return jax.tree.map(int, tiling) if arrays else tiling


def as_bounded(tiling: TConv3DApiTiling) -> TConv3DApiTiling:
    """A tiling that is safe for 32-bit arithmetic: unchanged if static, else within ±CEILING."""
    if is_static(*vars(tiling).values()):
        return tiling

    def bound(value: Any) -> Size:
        if is_static(value):
            return max(-CEILING, min(value, CEILING))
        if value.dtype.itemsize >= 4:
            value = jnp.clip(value, -CEILING if value.dtype.kind == "i" else 0, CEILING)
        return jnp.asarray(value, jnp.int32)

    return TConv3DApiTiling(**{name: bound(value) for name, value in vars(tiling).items()})


def as_arrays(tiling: TConv3DApiTiling) -> TConv3DApiTiling:
    """Every field as an int32 array."""
    fields = {
        k: min(v, CEILING) if is_static(v) else v for k, v in vars(as_bounded(tiling)).items()
    }
    return TConv3DApiTiling(**{k: jnp.asarray(v, jnp.int32) for k, v in fields.items()})


def stack_tilings(tilings: Iterable[TConv3DApiTiling]) -> TConv3DApiTiling:
    """One tiling whose fields are int32 arrays over `tilings`: a batch, for `vmap`."""
    rows = [vars(as_static("stack_tilings", tiling)) for tiling in tilings]
    if not rows:
        raise AscendError("stack_tilings: there are no tilings to stack.")
    columns = {name: np.array([row[name] for row in rows]) for name in FIELD_BITS}
    return TConv3DApiTiling(
        **{k: jnp.asarray(_as_int32(f"stack_tilings: {k}", v)) for k, v in columns.items()}
    )
