"""The structs that carry a vector instruction's strides, which count 32-byte blocks."""

import dataclasses
from typing import ClassVar, TypeVar

import jax

from ascendjax.core.args import as_int, as_ints
from ascendjax.core.errors import AscendError, listed


@dataclasses.dataclass(frozen=True)
class Params:
    """This base checks that each field of a struct fits its integer type on the device."""

    _UINT16_FIELDS: ClassVar[tuple[str, ...]] = ()
    """These fields are uint16, and the others are uint8."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            largest = 65535 if name in self._UINT16_FIELDS else 255
            number = as_int(value, f"{type(self).__name__}: {name}", low=0, high=largest)
            # The record is frozen, and so refuses plain assignment.
            object.__setattr__(self, name, number)


Kind = TypeVar("Kind", bound=Params)


def as_params(kind: type[Kind], params: object, what: str) -> Kind:
    """Return a struct of `kind` that is given as itself, or as the list of its values."""
    if isinstance(params, kind):
        return params
    names = [field.name for field in dataclasses.fields(kind)]
    if not isinstance(params, Params):
        values = as_ints(params, what)
        if len(values) == len(names):
            return kind(*values)
    raise AscendError(
        f"{what}={params} must be a {kind.__name__}, or its {len(names)} values: {listed(names)}."
    )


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
    """The strides of an instruction with one source, in 32-byte blocks from start to start.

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
        src0BlockStride: the stride between the source's blocks in one repeat.
        repeatTimes: the number of repeats.
        src0RepeatStride: the stride between the source's repeats.
        src1RepeatStride: the stride between the repeats of a user's pattern.
    """

    _UINT16_FIELDS = ("repeatTimes", "src0RepeatStride")

    src0BlockStride: int = 1
    repeatTimes: int = 0
    src0RepeatStride: int = 8
    src1RepeatStride: int = 8
