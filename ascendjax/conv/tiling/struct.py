"""The tiling struct, as a pytree whose ints are static and whose arrays are leaves."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Generic, Self, TypeAlias, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.arith import CEILING, AnyArray, Size, is_static
from ascendjax.core.batches import Batched, Index, is_traced
from ascendjax.core.errors import AscendError, listed

UInt8: TypeAlias = Annotated[Size, 8]
UInt32: TypeAlias = Annotated[Size, 32]
UInt64: TypeAlias = Annotated[Size, 64]


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, kw_only=True)
class TConv3DApiTiling(Batched, Generic[Size]):
    """How a convolution is cut up: the vendor's struct, under the vendor's field names.

    M counts the positions of an output plane, N the output channels, and K the products of one
    output. Any field may be an integer array, which makes the tiling run-time data or a batch for
    `vmap`. Building one never judges it; `check_tiling` does. Change fields with
    `dataclasses.replace`.

    Args:
        groups: the layer's. With several, K and N are those of one merged group.
        singleCoreDo, singleCoreCo, singleCoreM: the output planes, channels and positions in one
            core's block.
        orgDo, orgCo, orgHo, orgWo: the output's depth, channels, height and width.
        orgCi, orgDi, orgHi, orgWi: the input's channels, depth, height and width.
        kernelD, kernelH, kernelW: the kernel's size.
        strideD, strideH, strideW: its strides.
        dilationD, dilationH, dilationW: its dilations.
        padHead, padTail, padUp, padDown, padLeft, padRight: the padding at each end of D, H and W.
        mL0, kL0, nL0: one step of the cube.
        kAL1, mAL1: the input's block in L1.
        kBL1, nBL1: the weight's block in L1. Both are 0 if the weights bypass L1.
        al1FullLoad, bl1FullLoad: 1 if L1 holds all of a core's input plane, or of its weights.
        iterateMNOrder: 0 walks M first, and 1 walks N first.
        biasFullLoadFlag: 1 if L1 holds all of a core's bias.
        pBufferFlag: bits 0 to 4 double-buffer L0A, L0B, L0C, the input in L1 and the weight in L1.
    """

    groups: UInt32[Size]
    singleCoreDo: UInt64[Size]
    singleCoreCo: UInt32[Size]
    singleCoreM: UInt64[Size]
    orgDo: UInt64[Size]
    orgCo: UInt32[Size]
    orgHo: UInt64[Size]
    orgWo: UInt64[Size]
    orgCi: UInt32[Size]
    orgDi: UInt64[Size]
    orgHi: UInt64[Size]
    orgWi: UInt64[Size]
    kernelD: UInt32[Size]
    kernelH: UInt32[Size]
    kernelW: UInt32[Size]
    strideD: UInt32[Size]
    strideH: UInt32[Size]
    strideW: UInt32[Size]
    dilationD: UInt32[Size]
    dilationH: UInt32[Size]
    dilationW: UInt32[Size]
    padHead: UInt32[Size]
    padTail: UInt32[Size]
    padUp: UInt32[Size]
    padDown: UInt32[Size]
    padLeft: UInt32[Size]
    padRight: UInt32[Size]
    mL0: UInt32[Size]
    kL0: UInt32[Size]
    nL0: UInt32[Size]
    kAL1: UInt32[Size]
    kBL1: UInt32[Size]
    nBL1: UInt32[Size]
    mAL1: UInt32[Size]
    al1FullLoad: UInt8[Size]
    bl1FullLoad: UInt8[Size]
    iterateMNOrder: UInt8[Size]
    biasFullLoadFlag: UInt8[Size]
    pBufferFlag: UInt32[Size] = 0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int:
                vars(self)[name] = _field_value(name, value)

    def _pick(self, index: Index) -> Self:
        picked = super()._pick(index)
        # One tiling out of a stack is static again, so it hashes and equals the original.
        return picked if picked._batch_shape or is_traced(picked) else jax.tree.map(int, picked)

    def tree_flatten_with_keys(
        self,
    ) -> tuple[list[tuple[object, AnyArray]], tuple[int | None, ...]]:
        fields = vars(self).items()
        leaves: list[tuple[object, AnyArray]] = [
            (jax.tree_util.GetAttrKey(k), v) for k, v in fields if type(v) is not int
        ]
        return leaves, tuple(v if type(v) is int else None for _, v in fields)

    @classmethod
    def tree_unflatten(cls, static: tuple[int | None, ...], leaves: Iterable[object]) -> Self:
        # JAX passes placeholders through here, so the constructor's checks must not run.
        tiling, remaining = object.__new__(cls), iter(leaves)
        for name, number in zip(FIELD_BITS, static, strict=True):
            value = next(remaining) if number is None else number
            vars(tiling)[name] = int(value) if isinstance(value, np.integer) else value
        return tiling


Tiling = TConv3DApiTiling
"""Its short name. A bare `Tiling` is static, and a `Tiling[Size]` may hold arrays."""

FIELD_BITS = {f.name: get_args(f.type)[1] for f in dataclasses.fields(TConv3DApiTiling)}
"""Every field, with the width of its unsigned C type."""


def _field_value(name: str, value: object) -> int | AnyArray:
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


def require_tiling(api: str, tiling: Tiling[Size]) -> Tiling[Size]:
    if not isinstance(tiling, TConv3DApiTiling):
        raise AscendError(
            f"{api}: tiling must be a TConv3DApiTiling, not a {type(tiling).__name__}; get one "
            "from get_tiling."
        )
    return tiling


def as_static(api: str, tiling: Tiling[Size]) -> Tiling:
    """The same tiling in Python ints. Concrete scalar arrays, as from indexing a batch, will do."""
    arrays = {k: v for k, v in vars(require_tiling(api, tiling)).items() if not is_static(v)}
    if dynamic := [k for k, v in arrays.items() if isinstance(v, jax.core.Tracer) or v.ndim]:
        names = listed(dynamic) if len(dynamic) < 4 else f"{', '.join(dynamic[:3])} and others"
        raise AscendError(f"{api}: needs one static tiling, but {names} are traced or batched.")
    return jax.tree.map(int, tiling) if arrays else cast(Tiling, tiling)


def as_bounded(tiling: Tiling[Size]) -> Tiling[Size]:
    """A tiling that is safe for 32-bit arithmetic: unchanged if static, else within ±CEILING."""
    if is_static(*vars(tiling).values()):
        return tiling

    def bound(value: int | AnyArray) -> int | jax.Array:
        if isinstance(value, int):
            return max(-CEILING, min(value, CEILING))
        if value.dtype.itemsize >= 4:
            value = jnp.clip(value, -CEILING if value.dtype.kind == "i" else 0, CEILING)
        return jnp.asarray(value, jnp.int32)

    fields = {name: bound(value) for name, value in vars(tiling).items()}
    return Tiling(**cast(dict[str, Size], fields))


def as_arrays(tiling: Tiling[Size]) -> Tiling[jax.Array]:
    """Every field as an int32 array."""
    fields = {
        k: min(v, CEILING) if is_static(v) else v for k, v in vars(as_bounded(tiling)).items()
    }
    return TConv3DApiTiling(**{k: jnp.asarray(v, jnp.int32) for k, v in fields.items()})


def stack_tilings(tilings: Iterable[TConv3DApiTiling]) -> TConv3DApiTiling[jax.Array]:
    """Make a batch of tilings, for `vmap`.

    Args:
        tilings: one or more static tilings.

    Returns:
        One tiling whose fields are int32 arrays. Index it, or loop over it, to get them back.
    """
    rows = [vars(as_static("stack_tilings", tiling)) for tiling in tilings]
    if not rows:
        raise AscendError("stack_tilings: there are no tilings to stack.")
    columns = {name: np.array([row[name] for row in rows]) for name in FIELD_BITS}
    return TConv3DApiTiling(
        **{k: jnp.asarray(_as_int32(f"stack_tilings: {k}", v)) for k, v in columns.items()}
    )
