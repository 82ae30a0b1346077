"""A convolution's sums, and its gradients', in float64 on the host, a piece at a time.

float64 holds the product of any two operands exactly, subnormal or huge. And NumPy has nothing to
compile, which matters in a table of thousands of shapes.
"""

import abc
import functools
import math
from collections.abc import Iterator

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.folding import fold, outputs_reaching
from ascendjax.conv.reference.patches import Channels, Widening, channel_runs, patches
from ascendjax.core.args import Shape
from ascendjax.core.boxes import Box, box_shape, boxes, whole_box
from ascendjax.layout.view import TensorView

_MOST_PATCH_VALUES, _MOST_WEIGHTS, _MOST_OUTPUTS = 2**21, 2**23, 2**19
_MOST_DEPTH = 2**15
"""Products of one output in one matrix product, unless a single channel has more."""
_FEWEST_ROWS, _FEWEST_CHANNELS = 512, 16
"""With fewer, a matrix product spends its time on the way in and out."""


class Engine(abc.ABC):
    """Gives one of a convolution's three tensors, of `shape`, from the other two."""

    def __init__(
        self, left: TensorView, right: TensorView, problem: Conv3DProblem, shape: Shape
    ) -> None:
        self.left, self.right, self.problem, self.shape = left, right, problem, shape
        outputs, self.ci, *self.kernel = problem.weight_shape
        self.co, self.taps = outputs // problem.groups, math.prod(self.kernel)
        self.weights = functools.lru_cache(maxsize=3)(functools.partial(_weights, right))

    @abc.abstractmethod
    def boxes(self) -> Iterator[Box]:
        """Pieces that cover the result."""

    @abc.abstractmethod
    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        """Of one of those."""

    def patch_values(self, channels: int) -> int:
        """For one position. With a stride, the input under it can be larger than its patch."""
        return channels * max(self.taps, math.prod(self.problem.stride))

    def groups_at_once(self, channels: int, output_shape: Shape) -> int:
        """Several, only if each is taken with all of its input channels."""
        rows = min(math.prod(output_shape) // output_shape[1], _FEWEST_ROWS)
        room = _MOST_PATCH_VALUES // (self.patch_values(channels) * rows)
        return max(room, 1) if channels == self.ci else 1


def _weights(
    weight: TensorView, outputs: tuple[int, int], inputs: tuple[int, int], widen: Widening
) -> np.ndarray:
    """(output channel, K), with K in the order of `patches`."""
    part = weight[slice(*outputs), slice(*inputs), *whole_box(weight.shape[2:])]
    return widen(part.transpose(0, 2, 3, 4, 1)).reshape(len(part), -1)


def _ends(run: slice) -> tuple[int, int]:
    return run.start, run.stop


def _by_group(
    gradient: TensorView, positions: Box, channels: Channels, widen: Widening
) -> np.ndarray:
    """(group, channel, position)."""
    part = gradient[positions[0], channels.run, *positions[1:]]
    return widen(part.swapaxes(0, 1)).reshape(*channels.shape, -1)


class ForwardSums(Engine):
    """From the input and the weight: img2col and a matrix product."""

    @functools.cached_property
    def _runs(self) -> list[slice]:
        return [box[0] for box in boxes((self.ci,), max(_MOST_DEPTH // self.taps, 1))]

    def boxes(self) -> Iterator[Box]:
        (n, _, *volume), lanes = self.shape, self._runs[0].stop
        most = min(
            _MOST_WEIGHTS // (lanes * self.taps), self.co * self.groups_at_once(lanes, self.shape)
        )
        for channels in channel_runs(self.problem.groups, self.co, most):
            groups, width = channels.shape
            rows = min(_MOST_PATCH_VALUES // self.patch_values(lanes), _MOST_OUTPUTS // width)
            for items, *positions in boxes((n, *volume), max(rows // groups, 1)):
                yield items, channels.run, *positions

    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        (n, _, *volume), outputs = box_shape(box), Channels.of(box[1], self.co)

        def products(run: slice) -> np.ndarray:
            inputs = Channels(outputs.groups, run, self.ci)
            matrix = self.weights(_ends(box[1]), _ends(run), widen).reshape(*outputs.shape, -1)
            return matrix @ patches(
                self.left, self.problem, (box[0], *box[2:]), inputs, widen
            ).swapaxes(1, 2)

        return (
            functools.reduce(np.add, map(products, self._runs))
            .reshape(-1, n, *volume)
            .swapaxes(0, 1)
        )


class WeightSums(Engine):
    """From the input and the output's gradient: the same patches, summed over their positions."""

    def boxes(self) -> Iterator[Box]:
        most_inputs = max(_MOST_PATCH_VALUES // _FEWEST_ROWS // self.taps, 1)
        for (inputs,) in boxes((self.ci,), most_inputs):
            lanes = inputs.stop - inputs.start
            most = self.co * self.groups_at_once(lanes, self.right.shape)
            most = min(most, 4 * _MOST_OUTPUTS // (lanes * self.taps))
            for outputs in channel_runs(self.problem.groups, self.co, most):
                yield outputs.run, inputs, *whole_box(self.shape[2:])

    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        (n, _, *volume), outputs = self.right.shape, Channels.of(box[0], self.co)
        inputs, (groups, width) = Channels(outputs.groups, box[1], self.ci), outputs.shape
        rows = _MOST_PATCH_VALUES // (groups * max(self.patch_values(inputs.shape[1]), width))
        products = (
            _by_group(self.right, positions, outputs, widen)
            @ patches(self.left, self.problem, positions, inputs, widen)
            for positions in boxes((n, *volume), max(rows, 1))
        )
        sums = functools.reduce(np.add, products)
        return np.moveaxis(sums.reshape(groups * width, *self.kernel, -1), -1, 1)


class InputSums(Engine):
    """From the output's gradient and the weight: a matrix product, and col2im."""

    def boxes(self) -> Iterator[Box]:
        # Pieces are large, because outputs at their edges are multiplied for both neighbours.
        (n, _, *volume), room = self.shape, 4 * _MOST_OUTPUTS
        most = max(room // math.prod(volume), _FEWEST_CHANNELS)
        per_channel = self.taps * max(
            self.co, min(self.left.size // self.left.shape[1], _FEWEST_ROWS)
        )
        for channels in channel_runs(
            self.problem.groups, self.ci, min(most, _MOST_WEIGHTS // per_channel)
        ):
            for items, *positions in boxes((n, *volume), max(room // math.prod(channels.shape), 1)):
                yield items, channels.run, *positions

    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        inputs, axes = Channels.of(box[1], self.ci), self.problem.axes
        outputs, (groups, lanes) = Channels(inputs.groups, slice(0, self.co), self.co), inputs.shape
        matrix = self.weights(_ends(outputs.run), _ends(inputs.within), widen)
        matrix = matrix.reshape(groups, self.co, -1).swapaxes(1, 2)
        sums = np.zeros(box_shape(box))
        reaching = (box[0], *map(outputs_reaching, axes, box[2:], self.left.shape[2:]))
        if 0 in box_shape(reaching):
            return sums
        rows = _MOST_PATCH_VALUES // (groups * max(lanes * self.taps, self.co))
        for part in boxes(box_shape(reaching), max(rows, 1)):
            positions = tuple(
                slice(whole.start + own.start, whole.start + own.stop)
                for whole, own in zip(reaching, part, strict=True)
            )
            columns = matrix @ _by_group(self.left, positions, outputs, widen)
            columns, places = columns.reshape(groups, *self.kernel, lanes, *box_shape(part)), []
            for index, axis in enumerate(axes):
                columns, place = fold(
                    columns, axis, positions[1 + index], box[2 + index], index - 3
                )
                places.append(place)
            sums[part[0], :, *places] += columns.reshape(
                groups * lanes, *columns.shape[2:]
            ).swapaxes(0, 1)
        return sums


ENGINES: dict[str, type[Engine]] = {"output": ForwardSums, "input": InputSums, "weight": WeightSums}
