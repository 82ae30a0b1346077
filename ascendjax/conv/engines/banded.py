"""A convolution and its gradients on a CPU, a band of output positions at a time.

With the input's channels last, a position's patch is a few long pieces of memory. The output and
the weight's gradient gather those pieces, and the input's gradient adds to them. No product is
computed that the sums do not hold, so an infinity reaches only what it is part of.

All tensors are in NCDHW. Sums are float32, and are rounded once, to the `dtype` that is asked for.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import arange32, ceil_div, varying_zeros
from ascendjax.core.bits import narrowed
from ascendjax.core.fusion import gather_pieces, unfused

_WORKING_SET_BYTES = 8 * 2**20
"""The room for one band's patches and sums."""
_MIN_BAND_POSITIONS = 256
"""With fewer positions in a band, a matrix product spends its time on reading the weights."""
_FLOAT32_BYTES = 4
_SCATTER_PIECES = lax.ScatterDimensionNumbers(
    update_window_dims=(1,), inserted_window_dims=(), scatter_dims_to_operand_dims=(0,)
)


def output(x: Array, weight: Array, problem: Conv3DProblem, dtype: np.dtype) -> Array:
    """Compute the convolution itself, with no bias."""
    one_group = functools.partial(_bands_of_one_group(problem).output, dtype=dtype)
    return _over_groups(one_group, (x, weight), problem.groups, in_axes=(1, 0), out_axis=1)


def input_gradient(
    grad_output: Array, weight: Array, problem: Conv3DProblem, dtype: np.dtype
) -> Array:
    """Compute the gradient for the input."""
    one_group = functools.partial(_bands_of_one_group(problem).input_gradient, dtype=dtype)
    operands = (grad_output, weight)
    return _over_groups(one_group, operands, problem.groups, in_axes=(1, 0), out_axis=1)


def weight_gradient(x: Array, grad_output: Array, problem: Conv3DProblem, dtype: np.dtype) -> Array:
    """Compute the gradient for the weight."""
    one_group = functools.partial(_bands_of_one_group(problem).weight_gradient, dtype=dtype)
    return _over_groups(one_group, (x, grad_output), problem.groups, in_axes=(1, 1), out_axis=0)


def _bands_of_one_group(problem: Conv3DProblem) -> "Bands":
    """Cut one group of a layer into bands that fill the working set."""
    outputs, inputs, *kernel = problem.weight_shape
    outputs //= problem.groups
    group = dataclasses.replace(
        problem,
        input_shape=(problem.batch, inputs, *problem.input_shape[2:]),
        weight_shape=(outputs, inputs, *kernel),
        groups=1,
    )
    bytes_per_position = _FLOAT32_BYTES * (inputs * math.prod(kernel) + outputs)
    return Bands(group, max(_WORKING_SET_BYTES // bytes_per_position, _MIN_BAND_POSITIONS))


def _over_groups(
    one_group: Callable[..., Array],
    operands: Sequence[Array],
    groups: int,
    in_axes: tuple[int, ...],
    out_axis: int,
) -> Array:
    """Run all groups at once. The groups divide the operands' `in_axes`, and the result's axis."""
    if groups == 1:
        return one_group(*operands)
    by_group = [
        operand.reshape(*operand.shape[:axis], groups, -1, *operand.shape[axis + 1 :])
        for operand, axis in zip(operands, in_axes, strict=True)
    ]
    results = jax.vmap(one_group, in_axes, out_axis)(*by_group)
    return lax.collapse(results, out_axis, out_axis + 2)


@dataclasses.dataclass(frozen=True)
class Bands:
    """A layer of one group, whose output positions, over (N, Do, Ho, Wo), are cut into bands."""

    problem: Conv3DProblem
    max_positions: int
    """The most positions that a band may have."""

    def output(self, x: Array, weight: Array, dtype: np.dtype) -> Array:
        """Multiply each band's patches by the weight."""
        source = self._flat_padded_input(x)
        matrix = self._weight_matrix(weight)

        def multiply(first: Array) -> Array:
            patches = self._patches(source, first)
            return jnp.einsum("nk,mk->nm", matrix, patches, precision="highest")

        sums = jnp.hstack(lax.map(multiply, self._band_starts))[:, : self._positions]
        batch, channels, *volume = self.problem.output_shape
        return narrowed(sums.reshape(channels, batch, *volume).swapaxes(0, 1), dtype)

    def input_gradient(self, grad_output: Array, weight: Array, dtype: np.dtype) -> Array:
        """Compute the gradient of each band's patches, and add it to the places they came from."""
        gradients = self._gradient_matrix(grad_output)
        matrix = self._weight_matrix(weight)

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            band = self._band(gradients, first)
            patches = jnp.einsum("nm,nk->mk", band, matrix, precision="highest")
            starts = self._piece_starts(first)[:, None]
            pieces = patches.reshape(-1, self._piece_length)
            return lax.scatter_add(sums, starts, pieces, _SCATTER_PIECES, mode="drop"), None

        def crop_and_round(sums: Array) -> Array:
            inside = [slice(axis.before, axis.before + axis.size) for axis in self.problem.axes]
            return narrowed(sums[:, *inside], dtype)

        zeros = varying_zeros((grad_output, weight), (math.prod(self._padded_shape),), np.float32)
        sums, _ = lax.scan(add_band, zeros, self._band_starts)
        return _channels_first(unfused(crop_and_round, sums.reshape(self._padded_shape)))

    def weight_gradient(self, x: Array, grad_output: Array, dtype: np.dtype) -> Array:
        """Multiply each band's gradients by its patches, and add up the bands."""
        source = self._flat_padded_input(x)
        gradients = self._gradient_matrix(grad_output)

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            band = self._band(gradients, first)
            patches = self._patches(source, first)
            return sums + jnp.matmul(band, patches, precision="highest"), None

        outputs, inputs, *kernel = self.problem.weight_shape
        zeros = varying_zeros((x, grad_output), (outputs, inputs * math.prod(kernel)), np.float32)
        sums, _ = lax.scan(add_band, zeros, self._band_starts)
        rounded = narrowed(sums, dtype)
        if self._keeps_weight_order:
            return rounded.reshape(outputs, inputs, *kernel)
        return _channels_first(rounded.reshape(outputs, *kernel, inputs))

    @property
    def _positions(self) -> int:
        """The number of output positions in all the bands."""
        return self.problem.batch * math.prod(self.problem.output_shape[2:])

    @property
    def _band_size(self) -> int:
        """The number of positions in a band. It is chosen so that the last is nearly full."""
        bands = ceil_div(self._positions, self.max_positions)
        return ceil_div(self._positions, bands)

    @property
    def _band_starts(self) -> Array:
        """The first position of each band."""
        return arange32(ceil_div(self._positions, self._band_size)) * self._band_size

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        """The shape of the padded input, with its channels last."""
        batch, channels = self.problem.input_shape[:2]
        return batch, *(axis.padded for axis in self.problem.axes), channels

    @property
    def _keeps_weight_order(self) -> bool:
        """Whether a patch has its channels first, as the weight does.

        With very few patches, gathering them value by value is quicker than transposing the weight.
        """
        return self._positions < self.problem.weight_shape[0]

    @property
    def _piece_length(self) -> int:
        """How many successive values of a patch are neighbours in the padded input too."""
        if self._keeps_weight_order:
            return 1
        channels = self.problem.input_shape[1]
        width = self.problem.axes[2]
        return channels * width.kernel if width.dilation == 1 else channels

    def _piece_starts(self, first: Array) -> Array:
        """Return where each piece of each patch of a band starts in the flat padded input.

        The last band may run past the last position. Those pieces get negative starts.
        """
        problem = self.problem
        shape = self._padded_shape
        # The distance between neighbours along N, D, H and W.
        pitches = np.array([math.prod(shape[axis + 1 :]) for axis in range(4)])

        # Where each piece lies, counted from its patch's corner.
        channel, *taps = np.indices(problem.weight_shape[1:])
        offsets = channel + np.stack(taps, -1) @ (pitches[1:] * problem.dilation)
        if not self._keeps_weight_order:
            offsets = np.moveaxis(offsets, 0, -1)
        piece_offsets = jnp.asarray(offsets.ravel()[:: self._piece_length], jnp.int32)

        # Where each patch's corner lies.
        position = first + arange32(self._band_size)
        indices = jnp.unravel_index(position, (problem.batch, *problem.output_shape[2:]))
        steps = (pitches * (1, *problem.stride)).tolist()
        corners = sum(index * step for index, step in zip(indices, steps, strict=True))
        outside = -math.prod(shape)
        corners = jnp.where(position < self._positions, corners, outside).astype(jnp.int32)
        return unfused(jnp.add, corners[:, None], piece_offsets[None]).ravel()

    def _patches(self, source: Array, first: Array) -> Array:
        """Gather the patches of the band that starts at `first`, as (positions, K)."""
        pieces = gather_pieces(source, self._piece_starts(first), self._piece_length)
        return pieces.reshape(self._band_size, -1).astype(jnp.float32)

    def _flat_padded_input(self, x: Array) -> Array:
        """Put the input's channels last, pad it, and flatten it."""
        sides = [(0, 0), *((axis.before, axis.after) for axis in self.problem.axes), (0, 0)]
        return unfused(lambda x: jnp.pad(x, sides), _channels_last(x)).ravel()

    def _weight_matrix(self, weight: Array) -> Array:
        """Return the weight as (Cout, K), with K in the order of a patch."""
        ordered = weight if self._keeps_weight_order else _channels_last(weight)
        return ordered.reshape(len(weight), -1).astype(jnp.float32)

    def _gradient_matrix(self, grad_output: Array) -> Array:
        """Return the output's gradient as (Cout, positions), with zeros to fill the last band."""
        batch, channels = grad_output.shape[:2]
        flat = grad_output.reshape(batch, channels, -1)
        if batch > 1:
            flat = unfused(lambda flat: flat.swapaxes(0, 1), flat)
        missing = -self._positions % self._band_size
        return jnp.pad(flat.reshape(channels, -1), [(0, 0), (0, missing)])

    def _band(self, gradients: Array, first: Array) -> Array:
        """Cut the band that starts at `first` out of the gradient matrix."""
        band = lax.dynamic_slice_in_dim(gradients, first, self._band_size, axis=1)
        return band.astype(jnp.float32)


def _channels_last(tensor: Array) -> Array:
    """Turn NCDHW into NDHWC."""
    batch, channels, *volume = tensor.shape
    swapped = unfused(lambda flat: flat.swapaxes(1, 2), tensor.reshape(batch, channels, -1))
    return swapped.reshape(batch, *volume, channels)


def _channels_first(tensor: Array) -> Array:
    """Turn NDHWC into NCDHW."""
    batch, *volume, channels = tensor.shape
    swapped = unfused(lambda flat: flat.swapaxes(1, 2), tensor.reshape(batch, -1, channels))
    return swapped.reshape(batch, channels, *volume)
