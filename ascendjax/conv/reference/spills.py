"""Where the chip gives NaN although the true sum is finite, because it multiplies zeros.

A merged group's weight is zero between its groups, and those zeros meet every input. The input
gradient also meets its weights with the zeros that it puts between and around the outputs.
"""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.host import ENGINES, Engine
from ascendjax.core.boxes import Box, box_shape
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.groups import Merging, merge_groups
from ascendjax.layout.view import TensorView

_SCANNED_AT_ONCE = 2**22


def _merging(problem: Conv3DProblem, precision: CubeMode) -> Merging:
    return merge_groups(
        problem.input_shape[1], problem.weight_shape[0], problem.groups, precision.c0
    )


def traced_spills(x: jax.Array, problem: Conv3DProblem, precision: CubeMode) -> jax.Array | None:
    """Of the forward pass, for operands that are already rounded."""
    together, count, inputs, outputs = _merging(problem, precision)
    if together == 1:
        return None
    flags = jnp.pad(~jnp.isfinite(x), [(0, 0), (0, count * inputs - x.shape[1]), *[(0, 0)] * 3])
    flags = flags.reshape(len(x), count, inputs, *x.shape[2:]).any(axis=2)
    sides = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in problem.axes)]
    window, stride, dilation = (
        (1, 1, *sizes) for sizes in (problem.weight_shape[2:], problem.stride, problem.dilation)
    )
    reached = lax.reduce_window(flags, False, lax.bitwise_or, window, stride, sides, None, dilation)
    return reached[:, np.arange(problem.weight_shape[0]) // outputs]


class Spills:
    """On the host, for the sums of an engine that gives the "output" or the "input"."""

    def __init__(self, engine: Engine, wanted: str, precision: CubeMode) -> None:
        problem, self._precision = engine.problem, precision
        together, count, read, self._written = _merging(problem, precision)
        self._channels = np.zeros(engine.shape[1], bool)
        if wanted == "input":
            read, self._written = self._written, read
            for output, channel, *_ in self._specials(engine.right):
                self._channels[output // engine.co * engine.ci + channel] = True

        # Counting the specials under each position is a convolution too, with a channel for each
        # merged group.
        flags, self._counter = (
            np.zeros((engine.shape[0], count, *engine.left.shape[2:]), bool),
            None,
        )
        for item, channel, *position in self._specials(engine.left) if together > 1 else []:
            flags[item, channel // read, *position] = True
            if self._counter is None:
                ones = np.ones((count, 1, *engine.kernel), bool)
                shape = (problem.batch, count, *problem.input_shape[2:])
                counting = dataclasses.replace(
                    problem, input_shape=shape, weight_shape=ones.shape, groups=count
                )
                self._counter = ENGINES[wanted](TensorView(flags), TensorView(ones), counting, ())

    def _specials(self, tensor: TensorView) -> Iterator[list[np.ndarray]]:
        """For each piece that has any, their indices along each axis."""
        for box in tensor.boxes(_SCANNED_AT_ONCE):
            is_finite = np.isfinite(self._precision.round_operand(tensor[box]))
            if not is_finite.all():
                yield [
                    at + part.start for at, part in zip(np.nonzero(~is_finite), box, strict=True)
                ]

    @property
    def are_possible(self) -> bool:
        return self._counter is not None or bool(self._channels.any())

    def within(self, box: Box) -> np.ndarray | None:
        """None if the data leaves no room for any."""
        if not self.are_possible:
            return None
        spills = np.broadcast_to(self._channels[box[1], None, None, None], box_shape(box))
        if self._counter is None:
            return spills
        merged = np.arange(box[1].start, box[1].stop) // self._written
        own = (box[0], slice(int(merged[0]), int(merged[-1]) + 1), *box[2:])
        return (
            spills
            | (self._counter.sums(own, lambda flags: flags.astype(float)) > 0)[
                :, merged - merged[0]
            ]
        )
