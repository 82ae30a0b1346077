"""Every data format, described once, as data."""

import dataclasses
import functools
import math
from enum import IntEnum

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import BLOCK_BYTES, bit_width
from ascendjax.layout.groups import N0, GroupedWeight


class DataFormat(IntEnum):
    """The vendor's enum, then from 8 the formats that it lacks. These are not aclFormat codes."""

    ND = 0
    NZ = 1
    NCHW = 2
    NC1HWC0 = 3
    NHWC = 4
    NCDHW = 5
    NDC1HWC0 = 6
    FRACTAL_Z_3D = 7
    FRACTAL_Z = 8
    NDHWC = 9
    HWCN = 10
    DHWCN = 11
    ZZ = 12
    ZN = 13
    FRACTAL_NZ = 1


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a format stores its logical axes.

    `stored` lists the array's axes, slowest first. "C1" and "C0" are the block number and the lane
    of a split axis C, and "*" merges neighbours. `c0_axis` is split by C0, any other axis by 16.
    """

    logical: str
    stored: str
    c0_axis: str = ""

    @functools.cached_property
    def axes(self) -> list[str]:
        return self.logical.split()

    @functools.cached_property
    def parts(self) -> list[str]:
        """The stored axes, unmerged."""
        return self.stored.replace("*", " ").split()

    @property
    def is_blocked(self) -> bool:
        return bool(self.c0_axis)

    def part_sizes(self, shape: Shape, c0: int) -> dict[str, int]:
        """The size of every stored part, in logical order."""
        sizes = {}
        for axis, size in zip(self.axes, shape, strict=True):
            if axis in self.parts:
                sizes[axis] = size
            else:
                lanes = c0 if axis == self.c0_axis else N0
                sizes[f"{axis}1"], sizes[f"{axis}0"] = -(-size // lanes), lanes
        return sizes

    def padded_shape(self, shape: Shape, c0: int) -> Shape:
        sizes = self.part_sizes(shape, c0)
        return tuple(
            sizes[axis] if axis in sizes else sizes[f"{axis}1"] * sizes[f"{axis}0"]
            for axis in self.axes
        )

    def stored_shape(self, shape: Shape, c0: int) -> Shape:
        sizes = self.part_sizes(shape, c0)
        return tuple(
            math.prod(sizes[part] for part in axis.split("*")) for axis in self.stored.split()
        )


_MATRIX, _IMAGE, _VOLUME = "row col", "N C H W", "N C D H W"

LAYOUTS = {
    DataFormat.ND: Layout(_MATRIX, "row col"),
    DataFormat.NZ: Layout(_MATRIX, "col1 row1 row0 col0", "col"),
    DataFormat.ZZ: Layout(_MATRIX, "row1 col1 row0 col0", "col"),
    DataFormat.ZN: Layout(_MATRIX, "row1 col1 col0 row0", "row"),
    DataFormat.NCHW: Layout(_IMAGE, "N C H W"),
    DataFormat.NHWC: Layout(_IMAGE, "N H W C"),
    DataFormat.HWCN: Layout(_IMAGE, "H W C N"),
    DataFormat.NC1HWC0: Layout(_IMAGE, "N C1 H W C0", "C"),
    DataFormat.FRACTAL_Z: Layout(_IMAGE, "C1*H*W N1 N0 C0", "C"),
    DataFormat.NCDHW: Layout(_VOLUME, "N C D H W"),
    DataFormat.NDHWC: Layout(_VOLUME, "N D H W C"),
    DataFormat.DHWCN: Layout(_VOLUME, "D H W C N"),
    DataFormat.NDC1HWC0: Layout(_VOLUME, "N D C1 H W C0", "C"),
    DataFormat.FRACTAL_Z_3D: Layout(_VOLUME, "D C1 H W N1 N0 C0", "C"),
}


def default_c0(dtype: np.dtype) -> int:
    """The elements that fill one 32-byte block."""
    return BLOCK_BYTES * 8 // bit_width(dtype)


def stored_shapes(data_format: DataFormat, shape: Shape, c0: int, groups: int = 1) -> list[Shape]:
    """The format's array shape, then any other that an unbatched input may have."""
    if data_format is not DataFormat.FRACTAL_Z_3D:
        return [LAYOUTS[data_format].stored_shape(shape, c0)]
    stored = LAYOUTS[data_format].stored_shape(GroupedWeight(shape, groups, c0).dense_shape, c0)
    return [stored, (math.prod(stored[:4]), *stored[4:])]
