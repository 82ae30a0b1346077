"""The structs that carry a vector instruction's strides, which count 32-byte blocks."""

import dataclasses
from typing import ClassVar, TypeVar

import jax

from ascendjax.core.args import as_int, as_ints
from ascendjax.core.errors import AscendError, listed


@dataclasses.dataclass(frozen=True)
class Params:
    _UINT16_FIELDS: ClassVar[tuple[str, ...]] = ()
    """The rest are uint8."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = 65535 if name in self._UINT16_FIELDS else 255
            vars(self)[name] = as_int(value, f"{type(self).__name__}: {name}", 0, most)


Kind = TypeVar("Kind", bound=Params)


def as_params(kind: type[Kind], params: object, what: str) -> Kind:
    """The record, given as itself or as a kernel's braced list."""
    if isinstance(params, kind):
        return params
    names = [field.name for field in dataclasses.fields(kind)]
    if isinstance(params, Params) or len(values := as_ints(params, what)) != len(names):
        raise AscendError(
            f"{what}={params} must be a {kind.__name__}, or its {len(names)} values: "
            f"{listed(names)}."
        )
    return kind(*values)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class BinaryRepeatParams(Params):
    """The strides of an instruction with two sources, in 32-byte blocks from start to start.

    An instruction works in repeats of eight blocks.

    Args:
        dstBlkStride, src0BlkStride, src1BlkStride: between the blocks of one repeat.
        dstRepStride, src0RepStride, src1RepStride: between repeats.
    """

    dstBlkStride: int = 1
    src0BlkStride: int = 1
    src1BlkStride: int = 1
    dstRepStride: int = 8
    src0RepStride: int = 8
    src1RepStride: int = 8


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class UnaryRepeatParams(Params):
    """`BinaryRepeatParams` for one source.

    Args:
        dstBlkStride, srcBlkStride: between the blocks of one repeat.
        dstRepStride, srcRepStride: between repeats.
    """

    _UINT16_FIELDS = ("dstBlkStride", "srcBlkStride")

    dstBlkStride: int = 1
    srcBlkStride: int = 1
    dstRepStride: int = 8
    srcRepStride: int = 8


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class GatherMaskParams(Params):
    """GatherMask's repeats. Strides count 32-byte blocks.

    Args:
        src0BlockStride: between the source's blocks in one repeat.
        repeatTimes: the number of repeats.
        src0RepeatStride: between the source's repeats.
        src1RepeatStride: between those of a user's pattern.
    """

    _UINT16_FIELDS = ("repeatTimes", "src0RepeatStride")

    src0BlockStride: int = 1
    repeatTimes: int = 0
    src0RepeatStride: int = 8
    src1RepeatStride: int = 8
