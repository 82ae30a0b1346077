"""How the chip merges a convolution's groups, and lays their weights out.

A group may have fewer channels than the cube takes at once. So neighbouring groups are merged into
one ordinary convolution, whose weight is zero wherever a channel meets another group's.
"""

from typing import Generic, NamedTuple, cast

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.arith import AnyArray, Size, array_module, ceil_div, is_static, maximum, minimum

N0 = 16
"""A fractal has this many rows, whatever the dtype."""
MAX_GROUPS = 65535


class Merging(NamedTuple, Generic[Size]):
    """This says how a layer's groups are merged."""

    together: Size
    """One merged group holds this many groups (the vendor's enlarge). The last may hold fewer."""
    count: Size  # type: ignore[assignment]
    """There are this many merged groups (groupOpt)."""
    inputs: Size
    """A merged group has this many input channels (cinOpt)."""
    outputs: Size
    """A merged group has this many output channels (coutOpt)."""


def merge_groups(inputs: Size, outputs: Size, groups: Size, c0: int) -> Merging[Size]:
    """Merge the fewest groups whose input and output channels both fill whole blocks.

    `inputs` and `outputs` count the channels of the whole layer.

    >>> merge_groups(32, 64, groups=4, c0=16)
    Merging(together=2, count=2, inputs=16, outputs=32)
    """
    if is_static(groups) and groups <= 1:
        one = cast(Size, 1)
        return Merging(together=one, count=one, inputs=inputs, outputs=outputs)
    # A tiling that is being checked may hold zeros, which must not cause a division by zero.
    groups = maximum(groups, 1)
    group_inputs = maximum(inputs // groups, 1)
    group_outputs = maximum(outputs // groups, 1)
    needed = maximum(_groups_to_fill(group_inputs, c0), _groups_to_fill(group_outputs, N0))
    together = minimum(needed, groups)
    return Merging(
        together=together,
        count=ceil_div(groups, together),
        inputs=together * group_inputs,
        outputs=together * group_outputs,
    )


def _groups_to_fill(channels: Size, block: int) -> Size:
    """Return how many groups of so many channels it takes to fill a whole number of blocks."""
    # A block is a power of two, so only the largest power of two in `channels` helps to fill one.
    power_of_two = channels & -channels
    return block // minimum(power_of_two, block)


class GroupedWeight(NamedTuple):
    """This converts between a weight (Cout, Cin / groups, KD, KH, KW) and its dense form.

    The dense form is (coutOpt, cinOpt, groupOpt x KD, KH, KW): the merged groups, one after another
    along the depth. FRACTAL_Z_3D stores it as it would any weight.
    """

    shape: Shape
    groups: int
    c0: int

    @property
    def _group_outputs(self) -> int:
        return self.shape[0] // self.groups

    @property
    def _group_inputs(self) -> int:
        return self.shape[1]

    @property
    def merging(self) -> Merging:
        inputs = self._group_inputs * self.groups
        return merge_groups(inputs, outputs=self.shape[0], groups=self.groups, c0=self.c0)

    @property
    def dense_shape(self) -> Shape:
        merging = self.merging
        depth, height, width = self.shape[2:]
        return merging.outputs, merging.inputs, merging.count * depth, height, width

    def dense_index(self, index: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Turn five arrays of indices into the weight into indices into its dense form."""
        output, channel, depth, height, width = index
        merged_group, dense_output = np.divmod(output, self.merging.outputs)
        group_in_merged = dense_output // self._group_outputs
        dense_channel = group_in_merged * self._group_inputs + channel
        dense_depth = merged_group * self.shape[2] + depth
        return dense_output, dense_channel, dense_depth, height, width

    def spread(self, weights: AnyArray) -> AnyArray:
        """Return the dense form of each weight in a stack."""
        xp = array_module(weights)
        cases = len(weights)
        together = self.merging.together
        count = self.merging.count

        # Groups of zeros fill up the last merged group.
        by_group = weights.reshape(cases, self.groups, self._group_outputs, self._group_inputs, -1)
        missing = count * together - self.groups
        by_group = xp.pad(by_group, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])

        # The axes are: case, merged group, output's group, output, input's group, input, tap.
        rows = by_group.reshape(
            cases, count, together, self._group_outputs, 1, self._group_inputs, -1
        )
        is_same_group = np.eye(together, dtype=bool).reshape(1, 1, together, 1, together, 1, 1)
        dense = xp.where(is_same_group, rows, xp.zeros((), weights.dtype))

        # The merged group goes in front of the taps, where it becomes part of the depth.
        return xp.moveaxis(dense, 1, 5).reshape(cases, *self.dense_shape)

    def gather(self, dense: AnyArray) -> AnyArray:
        """Undo `spread`. Whatever lies between the groups is ignored."""
        cases = len(dense)
        together = self.merging.together
        count = self.merging.count

        blocks = dense.reshape(
            cases, together, self._group_outputs, together, self._group_inputs, count, -1
        )
        # The new axes are: case, merged group, output's group, input's group, output, input, tap.
        blocks = blocks.transpose(0, 5, 1, 3, 2, 4, 6)

        # In a flattened square, the diagonal is every (side + 1)th element.
        squares = blocks.reshape(cases, count, together**2, -1)
        diagonal = squares[:, :, :: together + 1]
        by_group = diagonal.reshape(cases, count * together, -1)
        return by_group[:, : self.groups].reshape(cases, *self.shape)
