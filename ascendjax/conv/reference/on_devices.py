"""The engine that leaves the multiplying to accelerators. The host only cuts slabs for them."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference.host import Engine
from ascendjax.conv.reference.launches import Correlation, Launcher, Reach
from ascendjax.conv.reference.patches import Channels, Widening, channel_runs
from ascendjax.core.args import Shape
from ascendjax.core.arith import ceil_div
from ascendjax.core.boxes import Box, box_shape, boxes
from ascendjax.layout.view import TensorView

_MOST_SUMS, _MOST_SLAB_VALUES, _MOST_COLUMNS = 2**21, 2**23, 512


class Devices(NamedTuple):
    """Where a reference sends its work."""

    launcher: Launcher
    compute: Callable[[Correlation], np.ndarray]
    """Gives its sums. It may wait for other cases' work, to share a launch with them."""


class DeviceSums(Engine):
    """Any of the three tensors. In the weight's gradient, items and channels change places."""

    def __init__(
        self,
        left: TensorView,
        right: TensorView,
        problem: Conv3DProblem,
        shape: Shape,
        wanted: str,
        devices: Devices,
    ) -> None:
        super().__init__(left, right, problem, shape)
        self.wanted, self.devices = wanted, devices
        stride, dilation = np.array(problem.stride), np.array(problem.dilation)
        before, ones = np.array(problem.padding[::2]), np.ones(3, int)
        self.reach, channels = {
            "output": (Reach(stride, dilation, -before, ones), self.ci),
            "input": (Reach(ones, -dilation, before, stride), self.co),
            "weight": (Reach(dilation, stride, -before, ones), problem.batch),
        }[wanted]
        self.depth = (channels, *right.shape[2:])

    def boxes(self) -> Iterator[Box]:
        first, second, *volume = self.shape
        of_weight = self.wanted == "weight"
        items, columns = (second, first) if of_weight else (first, second)
        groups, spread = self.problem.groups, int(np.prod(self.reach.step))
        for run in channel_runs(groups, columns // groups, _MOST_COLUMNS):
            rows = min(
                _MOST_SUMS // math.prod(run.shape), _MOST_SLAB_VALUES // (run.shape[0] * spread)
            )
            for part, *positions in boxes((items, *volume), max(rows, 1)):
                yield (run.run, part, *positions) if of_weight else (part, run.run, *positions)

    def sums(self, box: Box, widen: Widening) -> np.ndarray:
        items, run = (box[1], box[0]) if self.wanted == "weight" else box[:2]
        columns = Channels.of(run, self.ci if self.wanted == "input" else self.co)
        whole = tuple(slice(0, size) for size in self.depth)
        slab = math.prod(box_shape((items, whole[0], *self._region(box[2:], whole[1:]))))
        largest = columns.shape[0] * max(slab, columns.shape[1] * math.prod(self.depth))
        most = math.prod(self.depth) // ceil_div(largest, _MOST_SLAB_VALUES)
        parts = (
            self.devices.compute(self._correlation(items, columns, box[2:], depth, widen))
            for depth in boxes(self.depth, max(most, 1))
        )
        # As (item, group, column, D, H, W).
        sums = functools.reduce(np.add, parts).transpose(1, 0, 5, 2, 3, 4)
        sums = sums.reshape(len(sums), -1, *sums.shape[3:])
        return sums.swapaxes(0, 1) if self.wanted == "weight" else sums

    def _region(self, positions: Box, taps: Box) -> Box:
        """The part of the left tensor where those positions and taps meet."""
        region = []
        for axis, size in enumerate(self.left.shape[2:]):
            step, tap_step, origin, divisor = (int(field[axis]) for field in self.reach)
            places = [
                (position * step + tap * tap_step + origin) // divisor
                for position in (positions[axis].start, positions[axis].stop - 1)
                for tap in (taps[axis].start, taps[axis].stop - 1)
            ]
            first, last = (min(max(end, 0), size - 1) for end in (min(places), max(places)))
            region.append(slice(first, last + 1))
        return tuple(region)

    def _correlation(
        self, items: slice, columns: Channels, positions: Box, depth: Box, widen: Widening
    ) -> Correlation:
        (channels, *taps), groups = depth, columns.shape[0]
        region = self._region(positions, tuple(taps))

        def by_group(
            tensor: TensorView, axis: int, within: slice, other: slice, volume: Box
        ) -> np.ndarray:
            """(group, within it, the other of the first two axes, D, H, W)."""
            per_group = tensor.shape[axis] // self.problem.groups
            runs = [
                slice(group * per_group + within.start, group * per_group + within.stop)
                for group in range(columns.groups.start, columns.groups.stop)
            ]
            if within.stop - within.start == per_group:
                runs = [slice(runs[0].start, runs[-1].stop)]
            pieces = [
                tensor[other, run, *volume].swapaxes(0, 1) if axis else tensor[run, other, *volume]
                for run in runs
            ]
            return widen(np.concatenate(pieces)).reshape(groups, -1, *pieces[0].shape[1:])

        if self.wanted == "weight":
            left = by_group(self.left, 1, items, channels, region)
        else:
            left = by_group(self.left, 1, channels, items, region).swapaxes(1, 2)
        if self.wanted == "input":
            right = by_group(self.right, 0, channels, columns.within, tuple(taps)).swapaxes(1, 2)
        else:
            axis = 1 if self.wanted == "weight" else 0
            right = by_group(self.right, axis, columns.within, channels, tuple(taps))

        position, tap, place = (np.array([s.start for s in b]) for b in (positions, taps, region))
        step, tap_step, origin, divisor = self.reach
        reach = self.reach._replace(
            origin=origin + position * step + tap * tap_step - place * divisor
        )
        return Correlation(left, np.moveaxis(right, 1, -1), box_shape(positions), reach)
