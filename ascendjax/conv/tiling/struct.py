"""The tiling struct, as a pytree whose ints are static and whose arrays are leaves."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Generic, Self, TypeAlias, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import CEILING, AnyArray, Size, ceil_div, is_static
from ascendjax.core.batches import Batched, Index, is_traced
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed

# The annotation is the width of the field's C type, which `FIELD_BITS` reads.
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
        groups: the layer's groups. With several, K and N are those of one merged group.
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
        # The class is frozen, so its fields are set through the instance's dictionary.
        fields = vars(self)
        for name, value in fields.items():
            if type(value) is not int:
                fields[name] = _as_field_value(name, value)

    def _pick(self, index: Index) -> Self:
        picked = super()._pick(index)
        if picked._batch_shape or is_traced(picked):
            return picked
        # One tiling out of a stack is static again, so it hashes and equals the original.
        return jax.tree.map(int, picked)

    def tree_flatten_with_keys(
        self,
    ) -> tuple[list[tuple[object, AnyArray]], tuple[int | None, ...]]:
        """Return the arrays as leaves, and then the ints, with None in the place of each array."""
        leaves: list[tuple[object, AnyArray]] = []
        static: list[int | None] = []
        for name, value in vars(self).items():
            if type(value) is int:
                static.append(value)
            else:
                static.append(None)
                leaves.append((jax.tree_util.GetAttrKey(name), value))
        return leaves, tuple(static)

    @classmethod
    def tree_unflatten(cls, static: tuple[int | None, ...], leaves: Iterable[object]) -> Self:
        """Rebuild a tiling from the ints and the leaves that `tree_flatten_with_keys` gave."""
        # JAX passes placeholders through here, so the constructor's checks must not run.
        tiling = object.__new__(cls)
        fields = vars(tiling)
        remaining_leaves = iter(leaves)
        for name, number in zip(FIELD_BITS, static, strict=True):
            value = next(remaining_leaves) if number is None else number
            fields[name] = int(value) if isinstance(value, np.integer) else value
        return tiling


Tiling = TConv3DApiTiling
"""The struct's short name. A bare `Tiling` is static, and a `Tiling[Size]` may hold arrays."""

FIELD_BITS = {field.name: get_args(field.type)[1] for field in dataclasses.fields(Tiling)}
"""Every field, with the width of its unsigned C type."""

_INPUT_FIELDS = ("orgCi", "orgDi", "orgHi", "orgWi")
_OUTPUT_FIELDS = ("orgCo", "orgDo", "orgHo", "orgWo")
_KERNEL_FIELDS = ("kernelD", "kernelH", "kernelW")
_STRIDE_FIELDS = ("strideD", "strideH", "strideW")
_DILATION_FIELDS = ("dilationD", "dilationH", "dilationW")
_PADDING_FIELDS = ("padHead", "padTail", "padUp", "padDown", "padLeft", "padRight")

SHAPE_FIELDS = _INPUT_FIELDS + _OUTPUT_FIELDS + _KERNEL_FIELDS + _STRIDE_FIELDS + _DILATION_FIELDS
"""The fields that give the layer's sizes. Each must be at least 1."""

PROBLEM_FIELDS = ("groups", *SHAPE_FIELDS, *_PADDING_FIELDS)
"""All the fields that the layer fixes. The others are the tiling's own choices."""

CORE_FIELDS = ("singleCoreDo", "singleCoreCo", "singleCoreM")
"""The fields that give the size of one core's block."""


def _as_field_value(name: str, value: object) -> int | AnyArray:
    """Convert a field's value to a Python int or an integer array, or refuse it."""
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
    """Narrow integers to int32, and refuse any on which 32-bit arithmetic could overflow."""
    if values.size > 0 and (values.min() <= -CEILING or values.max() >= CEILING):
        raise AscendError(f"{what} holds a value of 2**30 or more, which only a Python int can.")
    return values.astype(np.int32)


def problem_fields(problem: Conv3DProblem) -> dict[str, int]:
    """Return the value of each field of the struct that a problem fixes."""
    fields = {"groups": problem.groups}
    fields.update(zip(_INPUT_FIELDS, problem.input_shape[1:], strict=True))
    fields.update(zip(_OUTPUT_FIELDS, problem.output_shape[1:], strict=True))
    fields.update(zip(_KERNEL_FIELDS, problem.weight_shape[2:], strict=True))
    fields.update(zip(_STRIDE_FIELDS, problem.stride, strict=True))
    fields.update(zip(_DILATION_FIELDS, problem.dilation, strict=True))
    fields.update(zip(_PADDING_FIELDS, problem.padding, strict=True))
    return fields


def problem_of(
    t: Tiling, batch: int, dtype: DTypeLike, bias: bool, hf32: bool = False
) -> Conv3DProblem:
    """Return the problem behind a static tiling. The struct does not hold the other arguments."""

    def values(names: tuple[str, ...]) -> list[int]:
        return [getattr(t, name) for name in names]

    # An illegal count of groups must get as far as the problem's own check.
    channels_per_group = ceil_div(t.orgCi, max(t.groups, 1))
    return Conv3DProblem(
        input_shape=(batch, *values(_INPUT_FIELDS)),
        weight_shape=(t.orgCo, channels_per_group, *values(_KERNEL_FIELDS)),
        stride=values(_STRIDE_FIELDS),
        padding=values(_PADDING_FIELDS),
        dilation=values(_DILATION_FIELDS),
        dtype=dtype,
        bias=bias,
        groups=t.groups,
        hf32=hf32,
    )


def require_tiling(api: str, tiling: Tiling[Size]) -> Tiling[Size]:
    """Return `tiling`, or refuse it in the name of `api` if it is no `TConv3DApiTiling`."""
    if not isinstance(tiling, TConv3DApiTiling):
        raise AscendError(
            f"{api}: tiling must be a TConv3DApiTiling, not a {type(tiling).__name__}; get one "
            "from get_tiling."
        )
    return tiling


def is_static_tiling(tiling: Tiling[Size]) -> bool:
    """Say whether every field is a Python int."""
    return is_static(*vars(tiling).values())


def as_static(api: str, tiling: Tiling[Size]) -> Tiling:
    """Return the same tiling in Python ints, or refuse one that is traced or a batch.

    Fields may be concrete scalar arrays, such as those that indexing a batch gives.
    """
    require_tiling(api, tiling)
    if is_static_tiling(tiling):
        return cast(Tiling, tiling)
    dynamic = [
        name
        for name, value in vars(tiling).items()
        if isinstance(value, jax.core.Tracer) or np.ndim(value) > 0
    ]
    if dynamic:
        names = listed(dynamic) if len(dynamic) < 4 else f"{', '.join(dynamic[:3])} and others"
        raise AscendError(f"{api}: needs one static tiling, but {names} are traced or batched.")
    return jax.tree.map(int, tiling)


def as_bounded(tiling: Tiling[Size]) -> Tiling[Size]:
    """Make a tiling safe for 32-bit arithmetic, by clipping every field to ±CEILING.

    A static tiling is returned as it is, because Python ints cannot overflow.
    """
    if is_static_tiling(tiling):
        return tiling
    fields = {name: _clip_field(value) for name, value in vars(tiling).items()}
    return Tiling(**cast(dict[str, Size], fields))


def _clip_field(value: int | AnyArray) -> int | jax.Array:
    """Clip a field to ±CEILING. An int stays an int, and an array becomes int32."""
    if isinstance(value, int):
        return max(-CEILING, min(value, CEILING))
    # A narrower type can hold neither the limits nor anything beyond them.
    if value.dtype.itemsize >= 4:
        is_signed = value.dtype.kind == "i"
        value = jnp.clip(value, -CEILING if is_signed else 0, CEILING)
    return jnp.asarray(value, jnp.int32)


def as_arrays(tiling: Tiling[Size]) -> Tiling[jax.Array]:
    """Return the tiling with every field as an int32 array, clipped to ±CEILING."""
    fields = {
        name: jnp.asarray(_clip_field(value), jnp.int32) for name, value in vars(tiling).items()
    }
    return Tiling(**fields)


def stack_tilings(tilings: Iterable[TConv3DApiTiling]) -> TConv3DApiTiling[jax.Array]:
    """Make a batch of tilings, for `vmap`.

    Args:
        tilings: one or more static tilings.

    Returns:
        One tiling whose fields are int32 arrays. Index it, or loop over it, to get them back.
    """
    rows = [as_static("stack_tilings", tiling) for tiling in tilings]
    if not rows:
        raise AscendError("stack_tilings: there are no tilings to stack.")
    columns = {}
    for name in FIELD_BITS:
        values = np.array([getattr(row, name) for row in rows])
        columns[name] = jnp.asarray(_as_int32(f"stack_tilings: {name}", values))
    return Tiling(**columns)
