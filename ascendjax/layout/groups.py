"""How the chip merges a convolution's groups, and lays their weights out.

A group may have fewer channels than the cube takes at once. So neighbouring groups are merged into
one ordinary convolution, whose weight is zero wherever a channel meets another group's.
"""

from typing import Generic, NamedTuple, cast

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, Size, array_module, ceil_div, is_static, maximum, minimum

N0 = 16
"""Rows of a fractal, whatever the dtype."""
MAX_GROUPS = 65535


class Merging(NamedTuple, Generic[Size]):
    """The vendor calls these enlarge, groupOpt, cinOpt and coutOpt."""

    together: Size
    """The groups in one merged group. The last may have fewer."""
    count: Size  # type: ignore[assignment]
    inputs: Size
    outputs: Size


def merge_groups(inputs: Size, outputs: Size, groups: Size, c0: int) -> Merging[Size]:
    """As few together as fill whole blocks on both sides. The channels are the whole layer's.

    >>> merge_groups(32, 64, groups=4, c0=16)
    Merging(together=2, count=2, inputs=16, outputs=32)
    """
    if is_static(groups) and groups <= 1:
        return Merging(cast(Size, 1), cast(Size, 1), inputs, outputs)
    groups = maximum(groups, 1)
    ci, co = maximum(inputs // groups, 1), maximum(outputs // groups, 1)
    # Blocks are powers of two, so only a size's own power of two, `n & -n`, helps to fill one.
    to_fill = maximum(c0 // minimum(ci & -ci, c0), N0 // minimum(co & -co, N0))
    together = minimum(to_fill, groups)
    return Merging(together, ceil_div(groups, together), together * ci, together * co)


class GroupedWeight(NamedTuple):
    """Between a weight (Cout, Cin / groups, KD, KH, KW) and its dense form.

    That is (coutOpt, cinOpt, groupOpt x KD, KH, KW): the merged groups, one after another along
    the depth. FRACTAL_Z_3D stores it as it would any weight.
    """

    shape: Shape
    groups: int
    c0: int

    @property
    def merging(self) -> Merging:
        return merge_groups(self.shape[1] * self.groups, self.shape[0], self.groups, self.c0)

    @property
    def dense_shape(self) -> Shape:
        merging, (depth, *plane) = self.merging, self.shape[2:]
        return merging.outputs, merging.inputs, merging.count * depth, *plane

    def dense_index(self, index: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Where the elements at a weight's five indices go."""
        output, channel, depth, *plane = index
        merged, row = np.divmod(output, self.merging.outputs)
        group = row // (self.shape[0] // self.groups)
        return row, group * self.shape[1] + channel, merged * self.shape[2] + depth, *plane

    def spread(self, weights: AnyArray) -> AnyArray:
        """The dense forms of a stack of weights."""
        xp, (together, count, _, _) = array_module(weights), self.merging
        co, ci = self.shape[0] // self.groups, self.shape[1]
        by_group = weights.reshape(len(weights), self.groups, co, ci, -1)
        missing = count * together - self.groups
        by_group = xp.pad(by_group, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])
        rows = by_group.reshape(len(weights), count, together, co, 1, ci, -1)
        is_own = np.eye(together, dtype=bool).reshape(1, 1, together, 1, together, 1, 1)
        dense = xp.where(is_own, rows, xp.zeros((), weights.dtype))
        return xp.moveaxis(dense, 1, 5).reshape(len(weights), *self.dense_shape)

    def gather(self, dense: AnyArray) -> AnyArray:
        """The inverse of `spread`, which ignores what lies between the groups."""
        together, count, _, _ = self.merging
        co, ci = self.shape[0] // self.groups, self.shape[1]
        blocks = dense.reshape(len(dense), together, co, together, ci, count, -1)
        blocks = blocks.transpose(0, 5, 1, 3, 2, 4, 6).reshape(len(dense), count, together**2, -1)
        diagonal = blocks[:, :, :: together + 1].reshape(len(dense), count * together, -1)
        return diagonal[:, : self.groups].reshape(len(dense), *self.shape)
