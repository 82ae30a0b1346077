"""A convolution and its gradients on a CPU, a band of output positions at a time.

With the input's channels last, a position's patch is a few long pieces of memory. The output and
the weight's gradient gather those pieces, and the input's gradient adds to them. No product is
computed that the sums do not hold, so an infinity reaches only what it is part of.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.axis import under_taps
from ascendjax.conv.problem import Conv3DProblem, over_groups
from ascendjax.core.arith import ceil_div, counting, varying_zeros
from ascendjax.core.bits import narrowed
from ascendjax.core.fusion import gather_pieces, unfused

_WORKING_SET = 8 * 2**20
"""Bytes for one band's patches and sums."""
_FEWEST_POSITIONS = 256
"""In a band. With fewer, a product spends its time on the weights."""
_MOST_UNROLLED_TAPS = 128
_PIECES = lax.ScatterDimensionNumbers((1,), (), (0,))


def third_tensor(
    left: Array, right: Array, problem: Conv3DProblem, wanted: str, dtype: np.dtype
) -> Array:
    """The "output", "input" or "weight" from the other two: summed in float32, as `dtype`."""
    is_depthwise = problem.groups > 1 and problem.weight_shape[1] == 1
    if is_depthwise and math.prod(problem.weight_shape[2:]) <= _MOST_UNROLLED_TAPS:
        return narrowed(_depthwise(jnp.float32(left), jnp.float32(right), problem, wanted), dtype)

    def one_group(left: Array, right: Array, problem: Conv3DProblem) -> Array:
        co, *of_one = problem.weight_shape
        positions = max(_WORKING_SET // (4 * (math.prod(of_one) + co)), _FEWEST_POSITIONS)
        return getattr(Bands(problem, positions), wanted)(left, right, dtype)

    return over_groups(one_group, left, right, problem, wanted)


def _depthwise(left: Array, right: Array, problem: Conv3DProblem, wanted: str) -> Array:
    """With one input channel in each group, there is no matrix to multiply."""
    depth, height, width = problem.axes

    def convolve(x: Array, weight: Array) -> Array:
        padded = jnp.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in problem.axes)])
        taps = weight.reshape(1, problem.groups, -1, *weight.shape[2:], 1, 1, 1)
        products = [
            window[:, :, None] * taps[:, :, :, kd, kh, kw]
            for kd, planes in enumerate(under_taps(padded, depth, 2))
            for kh, rows in enumerate(under_taps(planes, height, 3))
            for kw, window in enumerate(under_taps(rows, width, 4))
        ]
        return functools.reduce(jnp.add, products).reshape(problem.output_shape)

    if wanted == "output":
        return convolve(left, right)
    like = varying_zeros((left, right), getattr(problem, f"{wanted}_shape"), np.float32)
    if wanted == "input":
        return jax.linear_transpose(lambda x: convolve(x, right), like)(left)[0]
    return jax.linear_transpose(lambda weight: convolve(left, weight), like)(right)[0]


@dataclasses.dataclass(frozen=True)
class Bands:
    """One group. Positions are numbered over (N, Do, Ho, Wo)."""

    problem: Conv3DProblem
    most_positions: int
    """In a band."""

    def output(self, x: Array, weight: Array, dtype: np.dtype) -> Array:
        source, matrix = self._padded(x), self._matrix(weight)

        def multiply(first: Array) -> Array:
            return jnp.einsum(
                "nk,mk->nm", matrix, self._patches(source, first), precision="highest"
            )

        n, co, *volume = self.problem.output_shape
        sums = jnp.hstack(lax.map(multiply, self._firsts))[:, : self._positions]
        return narrowed(sums.reshape(co, n, *volume).swapaxes(0, 1), dtype)

    def input(self, gradient: Array, weight: Array, dtype: np.dtype) -> Array:
        columns, matrix = self._by_channel(gradient), self._matrix(weight)

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            patches = jnp.einsum(
                "nm,nk->mk", self._band(columns, first), matrix, precision="highest"
            )
            starts, pieces = self._piece_starts(first)[:, None], patches.reshape(-1, self._piece)
            return lax.scatter_add(sums, starts, pieces, _PIECES, mode="drop"), None

        zeros = varying_zeros((gradient, weight), (math.prod(self._padded_shape),), np.float32)
        sums = lax.scan(add_band, zeros, self._firsts)[0].reshape(self._padded_shape)
        inside = [slice(axis.before, axis.before + axis.size) for axis in self.problem.axes]
        return _channels_first(unfused(lambda sums: narrowed(sums[:, *inside], dtype), sums))

    def weight(self, x: Array, gradient: Array, dtype: np.dtype) -> Array:
        source, columns = self._padded(x), self._by_channel(gradient)

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            band, patches = self._band(columns, first), self._patches(source, first)
            return sums + jnp.matmul(band, patches, precision="highest"), None

        co, ci, *kernel = self.problem.weight_shape
        zeros = varying_zeros((x, gradient), (co, ci * math.prod(kernel)), np.float32)
        sums = narrowed(lax.scan(add_band, zeros, self._firsts)[0], dtype)
        if self._keeps_the_weights_order:
            return sums.reshape(co, ci, *kernel)
        return _channels_first(sums.reshape(co, *kernel, ci))

    @property
    def _positions(self) -> int:
        return self.problem.batch * math.prod(self.problem.output_shape[2:])

    @property
    def _size(self) -> int:
        """The positions in a band."""
        return ceil_div(self._positions, ceil_div(self._positions, self.most_positions))

    @property
    def _firsts(self) -> Array:
        return counting(ceil_div(self._positions, self._size)) * self._size

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        n, channels = self.problem.input_shape[:2]
        return n, *(axis.padded for axis in self.problem.axes), channels

    @property
    def _keeps_the_weights_order(self) -> bool:
        """Whether the patches are so few that it is quicker to gather them value by value."""
        return self._positions < self.problem.weight_shape[0]

    @property
    def _piece(self) -> int:
        """The values of a patch that are neighbours in the input too."""
        channels, width = self.problem.input_shape[1], self.problem.axes[2]
        if self._keeps_the_weights_order:
            return 1
        return channels * width.kernel if width.dilation == 1 else channels

    def _piece_starts(self, first: Array) -> Array:
        """In the padded input, for each position of a band. Past the last, they are outside it."""
        problem, shape = self.problem, self._padded_shape
        pitches = np.array([math.prod(shape[axis + 1 :]) for axis in range(4)])
        channel, *taps = np.indices(problem.weight_shape[1:])
        offsets = channel + np.stack(taps, -1) @ (pitches[1:] * problem.dilation)
        if not self._keeps_the_weights_order:
            offsets = np.moveaxis(offsets, 0, -1)
        of_pieces = jnp.asarray(offsets.ravel()[:: self._piece], jnp.int32)

        number = first + counting(self._size)
        position = jnp.unravel_index(number, (problem.batch, *problem.output_shape[2:]))
        steps = (pitches * (1, *problem.stride)).tolist()
        corner = sum(at * step for at, step in zip(position, steps, strict=True))
        corner = jnp.where(number < self._positions, corner, -math.prod(shape)).astype(jnp.int32)
        return unfused(jnp.add, corner[:, None], of_pieces[None]).ravel()

    def _patches(self, source: Array, first: Array) -> Array:
        return gather_pieces(source, self._piece_starts(first), self._piece).reshape(self._size, -1)

    def _padded(self, x: Array) -> Array:
        sides = [(0, 0), *((axis.before, axis.after) for axis in self.problem.axes), (0, 0)]
        return unfused(lambda x: jnp.pad(x, sides), _channels_last(x)).ravel()

    def _matrix(self, weight: Array) -> Array:
        """(Cout, K), with K in the order of a patch."""
        ordered = weight if self._keeps_the_weights_order else _channels_last(weight)
        return ordered.reshape(len(weight), -1).astype(jnp.float32)

    def _by_channel(self, gradient: Array) -> Array:
        """(Cout, position), filled up to whole bands."""
        n, co = gradient.shape[:2]
        columns = gradient.reshape(n, co, -1)
        if n > 1:
            columns = unfused(lambda columns: columns.swapaxes(0, 1), columns)
        return jnp.pad(columns.reshape(co, -1), [(0, 0), (0, -self._positions % self._size)])

    def _band(self, columns: Array, first: Array) -> Array:
        return lax.dynamic_slice_in_dim(columns, first, self._size, axis=1).astype(jnp.float32)


def _channels_last(tensor: Array) -> Array:
    n, channels, *volume = tensor.shape
    swapped = unfused(lambda flat: flat.swapaxes(1, 2), tensor.reshape(n, channels, -1))
    return swapped.reshape(n, *volume, channels)


def _channels_first(tensor: Array) -> Array:
    n, *volume, channels = tensor.shape
    swapped = unfused(lambda flat: flat.swapaxes(1, 2), tensor.reshape(n, -1, channels))
    return swapped.reshape(n, channels, *volume)
