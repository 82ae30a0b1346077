"""Every data format, described once, as data."""

import dataclasses
import functools
import math
from enum import IntEnum

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.dtypes import BLOCK_BYTES, bit_width
from ascendjax.layout.groups import N0, GroupedWeight


class DataFormat(IntEnum):
    """A way to store a tensor's axes in memory.

    The values up to 7 are those of the vendor's enum, which lacks the other formats. They are not
    aclFormat codes.
    """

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
    DHWNC = 14
    FRACTAL_NZ = 1


@dataclasses.dataclass(frozen=True)
class Layout:
    """A layout says how a format stores its logical axes.

    A blocked format splits some axes into two parts: C becomes the block number "C1" and the lane
    "C0". An axis that is not split is one part.
    """

    logical: str
    """This names the logical axes, with spaces between them."""
    stored: str
    """This names the array's axes, slowest first. Parts joined by "*" are merged into one axis."""
    c0_axis: str = ""
    """This axis is split into blocks of C0. Any other split axis has blocks of 16."""

    @functools.cached_property
    def axes(self) -> list[str]:
        """Return the names of the logical axes."""
        return self.logical.split()

    @functools.cached_property
    def parts(self) -> list[str]:
        """Return the names of the parts, in the order in which they are stored."""
        return self.stored.replace("*", " ").split()

    @property
    def is_blocked(self) -> bool:
        return bool(self.c0_axis)

    def part_sizes(self, shape: Shape, c0: int) -> dict[str, int]:
        """Return the size of every part of a logical shape, in logical order."""
        sizes = {}
        for axis, size in zip(self.axes, shape, strict=True):
            if axis in self.parts:
                sizes[axis] = size
            else:
                lanes = c0 if axis == self.c0_axis else N0
                sizes[f"{axis}1"] = ceil_div(size, lanes)
                sizes[f"{axis}0"] = lanes
        return sizes

    def padded_shape(self, shape: Shape, c0: int) -> Shape:
        """Return a logical shape with every split axis rounded up to whole blocks."""
        sizes = self.part_sizes(shape, c0)
        padded = []
        for axis in self.axes:
            if axis in sizes:
                padded.append(sizes[axis])
            else:
                padded.append(sizes[f"{axis}1"] * sizes[f"{axis}0"])
        return tuple(padded)

    def stored_shape(self, shape: Shape, c0: int) -> Shape:
        """Return the shape of the array that holds a tensor of a logical shape."""
        sizes = self.part_sizes(shape, c0)
        stored = []
        for axis in self.stored.split():
            stored.append(math.prod(sizes[part] for part in axis.split("*")))
        return tuple(stored)


_MATRIX = "row col"
_IMAGE = "N C H W"
_VOLUME = "N C D H W"

LAYOUTS = {
    DataFormat.ND: Layout(_MATRIX, "row col"),
    DataFormat.NZ: Layout(_MATRIX, "col1 row1 row0 col0", c0_axis="col"),
    DataFormat.ZZ: Layout(_MATRIX, "row1 col1 row0 col0", c0_axis="col"),
    DataFormat.ZN: Layout(_MATRIX, "row1 col1 col0 row0", c0_axis="row"),
    DataFormat.NCHW: Layout(_IMAGE, "N C H W"),
    DataFormat.NHWC: Layout(_IMAGE, "N H W C"),
    DataFormat.HWCN: Layout(_IMAGE, "H W C N"),
    DataFormat.NC1HWC0: Layout(_IMAGE, "N C1 H W C0", c0_axis="C"),
    DataFormat.FRACTAL_Z: Layout(_IMAGE, "C1*H*W N1 N0 C0", c0_axis="C"),
    DataFormat.NCDHW: Layout(_VOLUME, "N C D H W"),
    DataFormat.NDHWC: Layout(_VOLUME, "N D H W C"),
    DataFormat.DHWCN: Layout(_VOLUME, "D H W C N"),
    DataFormat.DHWNC: Layout(_VOLUME, "D H W N C"),
    DataFormat.NDC1HWC0: Layout(_VOLUME, "N D C1 H W C0", c0_axis="C"),
    DataFormat.FRACTAL_Z_3D: Layout(_VOLUME, "D C1 H W N1 N0 C0", c0_axis="C"),
}


def formats_with_same_axes(data_format: DataFormat) -> list[DataFormat]:
    """Return every format with these logical axes. The first stores them in logical order."""
    axes = LAYOUTS[data_format].logical
    return [other for other, layout in LAYOUTS.items() if layout.logical == axes]


def default_c0(dtype: np.dtype) -> int:
    """Return the number of elements that fill one 32-byte block."""
    return BLOCK_BYTES * 8 // bit_width(dtype)


def stored_shapes(data_format: DataFormat, shape: Shape, c0: int, groups: int = 1) -> list[Shape]:
    """Return the format's array shape, and then any other that an unbatched input may have."""
    layout = LAYOUTS[data_format]
    if data_format is not DataFormat.FRACTAL_Z_3D:
        return [layout.stored_shape(shape, c0)]
    dense_shape = GroupedWeight(shape, groups, c0).dense_shape
    stored = layout.stored_shape(dense_shape, c0)
    # D, C1, H and W may also come merged into one axis.
    merged = (math.prod(stored[:4]), *stored[4:])
    return [stored, merged]
