"""A convolution and its gradients on a CPU, a band of output positions at a time.

A band's patches are a matrix of (K, positions), with K in the weight's own order. So no tensor has
to be transposed. Along a row of outputs, one tap reads neighbouring inputs, which are copied as one
*piece*. The output and the weight's gradient gather those pieces, and the input's gradient adds to
them. No product is computed that the sums do not hold, so an infinity reaches only what it is part
of.

All tensors are in NCDHW. Sums are rounded once, to the `dtype` that is asked for.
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
from ascendjax.core.arith import arange32, ceil_div, divisors, varying_zeros
from ascendjax.core.bits import kept_rounded, narrowed, to_bits, type_for_slicing
from ascendjax.core.fusion import gather_pieces, unfused
from ascendjax.core.processors import Processor

_MIN_BAND_POSITIONS = 256
"""With fewer positions in a band, a matrix product spends its time on reading the weights."""
_MIN_PIECE_LENGTH = 16
"""Shorter pieces are slow to copy."""
_MAX_WIDENED_WEIGHTS = 2**22
"""More weights are widened a part at a time, as the pages of a large buffer are slow to get."""
_WIDENED_PART = 2**19
"""About so many weights are in such a part."""
_SUM_BYTES = 4
_SCATTER_PIECES = lax.ScatterDimensionNumbers(
    update_window_dims=(1,), inserted_window_dims=(), scatter_dims_to_operand_dims=(0,)
)


def output(
    x: Array,
    weight: Array,
    problem: Conv3DProblem,
    processor: Processor,
    dtype: np.dtype,
    start: Array | None = None,
) -> Array:
    """Compute the convolution itself. `start` is added to each channel's sums, if it is given."""
    bands = _bands_of_one_group(problem, processor)

    def one_group(x: Array, weight: Array, start: Array | None = None) -> Array:
        return bands.output(x, weight, dtype, start)

    if start is None:
        return _over_groups(one_group, (x, weight), problem.groups, in_axes=(1, 0), out_axis=1)
    operands = (x, weight, start)
    return _over_groups(one_group, operands, problem.groups, in_axes=(1, 0, 0), out_axis=1)


def input_gradient(
    grad_output: Array, weight: Array, problem: Conv3DProblem, processor: Processor, dtype: np.dtype
) -> Array:
    """Compute the gradient for the input."""
    bands = _bands_of_one_group(problem, processor)
    one_group = functools.partial(bands.input_gradient, dtype=dtype)
    operands = (grad_output, weight)
    return _over_groups(one_group, operands, problem.groups, in_axes=(1, 0), out_axis=1)


def weight_gradient(
    x: Array, grad_output: Array, problem: Conv3DProblem, processor: Processor, dtype: np.dtype
) -> Array:
    """Compute the gradient for the weight."""
    bands = _bands_of_one_group(problem, processor)
    one_group = functools.partial(bands.weight_gradient, dtype=dtype)
    return _over_groups(one_group, (x, grad_output), problem.groups, in_axes=(1, 1), out_axis=0)


def _bands_of_one_group(problem: Conv3DProblem, processor: Processor) -> "Bands":
    """Cut one group of a layer into bands that fill the working set."""
    outputs, inputs, *kernel = problem.weight_shape
    outputs //= problem.groups
    group = dataclasses.replace(
        problem,
        input_shape=(problem.batch, inputs, *problem.input_shape[2:]),
        weight_shape=(outputs, inputs, *kernel),
        groups=1,
    )
    bytes_per_position = _SUM_BYTES * (inputs * math.prod(kernel) + outputs)
    max_positions = max(processor.working_set // bytes_per_position, _MIN_BAND_POSITIONS)
    return Bands(group, max_positions, processor)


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
    """The most positions that a band may have, unless one piece is longer."""
    processor: Processor

    def output(self, x: Array, weight: Array, dtype: np.dtype, start: Array | None = None) -> Array:
        """Multiply the weight by each band's patches."""
        source = self._source(x)
        multiply = self._product_with(weight.reshape(len(weight), -1))

        stored = type_for_slicing(dtype)

        def finish(sums: Array, start: Array | None) -> Array:
            if start is not None:
                sums += start[:, None]
            return sums.astype(dtype).view(stored)

        def write_band(out: Array, first: Array) -> tuple[Array, None]:
            sums = multiply(self._patches(source, first, x.dtype))
            band = unfused(finish, sums, start)
            return lax.dynamic_update_slice_in_dim(out, band, first, axis=1), None

        batch, channels, *volume = self.problem.output_shape
        out = varying_zeros((x, weight), (channels, self._positions), stored)
        # The last band overlaps the one before it, so that it ends with the output.
        band_starts = jnp.minimum(self._band_starts, self._positions - self._band_size)
        out, _ = lax.scan(write_band, out, band_starts)
        by_item = _swap_first_axes(out.reshape(channels, batch, -1))
        out = kept_rounded(by_item, dtype)
        return out.reshape(batch, channels, *volume)

    def input_gradient(self, grad_output: Array, weight: Array, dtype: np.dtype) -> Array:
        """Compute the gradient of each band's patches, and add it to the places they came from."""
        gradients = self._gradient_matrix(grad_output)
        matrix = self.processor.as_multiplied(weight.reshape(len(weight), -1))

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            band = self._band(gradients, first, grad_output.dtype)
            patches = _product("nk,nm->km", matrix, band)
            starts = self._piece_starts(first)[:, None]
            pieces = patches.reshape(-1, self._piece_length)
            return lax.scatter_add(sums, starts, pieces, _SCATTER_PIECES, mode="drop"), None

        def crop_and_round(sums: Array) -> Array:
            inside = [slice(axis.before, axis.before + axis.size) for axis in self.problem.axes]
            return narrowed(sums[:, :, *inside], dtype)

        zeros = varying_zeros((grad_output, weight), (math.prod(self._padded_shape),), np.float32)
        sums, _ = lax.scan(add_band, zeros, self._band_starts)
        stride = self.problem.stride[2]
        in_order = _transposed_rows(sums, stride, self._padded_shape[-1] // stride)
        return unfused(crop_and_round, in_order.reshape(self._padded_shape))

    def weight_gradient(self, x: Array, grad_output: Array, dtype: np.dtype) -> Array:
        """Multiply each band's gradients by its patches, and add up the bands."""
        source = self._source(x)
        gradients = self._gradient_matrix(grad_output)

        def add_band(sums: Array, first: Array) -> tuple[Array, None]:
            band = self._band(gradients, first, grad_output.dtype)
            return sums + _product("nm,km->nk", band, self._patches(source, first, x.dtype)), None

        outputs, *patch = self.problem.weight_shape
        zeros = varying_zeros((x, grad_output), (outputs, math.prod(patch)), np.float32)
        sums, _ = lax.scan(add_band, zeros, self._band_starts)
        return narrowed(sums, dtype).reshape(outputs, *patch)

    def _product_with(self, matrix: Array) -> Callable[[Array], Array]:
        """Return a function that multiplies the weight, as (Cout, K), by a band's patches."""
        prepared = self.processor.as_multiplied
        is_widened = matrix.dtype.itemsize < 4 and not self.processor.multiplies(matrix.dtype)
        # With several bands, the parts are widened again for each.
        has_one_band = self._band_size == self._positions
        is_large = matrix.size > (_WIDENED_PART if has_one_band else _MAX_WIDENED_WEIGHTS)
        if not (is_widened and is_large):
            return functools.partial(_product, "nk,km->nm", prepared(matrix))

        channels, depth = matrix.shape
        rows = min(divisors(channels), key=lambda rows: abs(math.log(rows * depth / _WIDENED_PART)))
        parts = matrix.view(type_for_slicing(matrix.dtype)).reshape(-1, rows, depth)

        def multiply(patches: Array) -> Array:
            def one_part(bits: Array) -> Array:
                return _product("nk,km->nm", prepared(bits.view(matrix.dtype)), patches)

            return lax.map(one_part, parts).reshape(channels, -1)

        return multiply

    @property
    def _positions(self) -> int:
        """The number of output positions in all the bands."""
        return self.problem.batch * math.prod(self.problem.output_shape[2:])

    @functools.cached_property
    def _piece_length(self) -> int:
        """For how many successive positions one tap's inputs are copied together."""
        _, height, width = self.problem.axes
        rows_adjoin = height.stride * self._padded_shape[-1] == width.out
        run = width.out * height.out if rows_adjoin else width.out

        def misfit(length: int) -> float:
            return max(length / self.max_positions, _MIN_PIECE_LENGTH / length, 1)

        # Of lengths that fit equally well, the largest comes first, and so wins.
        return min(sorted(divisors(run), reverse=True), key=misfit)

    @property
    def _band_size(self) -> int:
        """The number of positions in a band. It is chosen so that the last is nearly full."""
        pieces = self._positions // self._piece_length
        bands = ceil_div(pieces, max(self.max_positions // self._piece_length, 1))
        return ceil_div(pieces, bands) * self._piece_length

    @property
    def _band_starts(self) -> Array:
        """The first position of each band."""
        return arange32(ceil_div(self._positions, self._band_size)) * self._band_size

    @property
    def _padded_shape(self) -> tuple[int, ...]:
        """The shape of the padded input. Its rows are filled up to a whole number of strides."""
        depth, height, width = self.problem.axes
        row = ceil_div(width.padded, width.stride) * width.stride
        return *self.problem.input_shape[:2], depth.padded, height.padded, row

    def _source(self, x: Array) -> Array:
        """Return the bits of the padded input, flat, with each row sorted by phase.

        A position's *phase* is its remainder by the stride. All that one tap reads along a row has
        the same phase, and so comes to lie together.
        """
        shape = self._padded_shape
        sides = [(0, 0), (0, 0)]
        for axis, padded in zip(self.problem.axes, shape[2:], strict=True):
            sides.append((axis.before, padded - axis.size - axis.before))
        flat = unfused(lambda x: jnp.pad(to_bits(x), sides), x).ravel()
        stride = self.problem.stride[2]
        return _transposed_rows(flat, shape[-1] // stride, stride)

    def _piece_starts(self, first: Array) -> Array:
        """Return where each piece of a band's patches starts in the source, by K and position.

        The last band may run past the last position. Those pieces get negative starts.
        """
        problem = self.problem
        depth, height, width = problem.axes
        shape = self._padded_shape
        item_pitch, channel_pitch, plane_pitch, row_pitch = (
            math.prod(shape[axis + 1 :]) for axis in range(4)
        )

        # Where each tap lies, counted from its patch's corner.
        kd, kh, kw = np.indices(problem.weight_shape[2:]).reshape(3, -1)
        column, phase = np.divmod(kw * width.dilation, width.stride)
        taps = kd * depth.dilation * plane_pitch + kh * height.dilation * row_pitch
        taps += phase * (row_pitch // width.stride) + column
        channels = arange32(shape[1]) * channel_pitch
        offsets = (channels[:, None] + taps[None].astype(np.int32)).ravel()

        # Where the corner of each piece's first patch lies.
        position = first + arange32(self._band_size // self._piece_length) * self._piece_length
        item, do, ho, wo = jnp.unravel_index(position, (problem.batch, *problem.output_shape[2:]))
        corners = item * item_pitch + do * depth.stride * plane_pitch
        corners += ho * height.stride * row_pitch + wo
        outside = -math.prod(shape)
        corners = jnp.where(position < self._positions, corners, outside).astype(jnp.int32)
        return unfused(jnp.add, offsets[:, None], corners[None]).ravel()

    def _patches(self, source: Array, first: Array, dtype: np.dtype) -> Array:
        """Gather the patches of the band that starts at `first`, as (K, positions)."""

        def as_multiplied(bits: Array) -> Array:
            return self.processor.as_multiplied(bits.view(dtype))

        starts = self._piece_starts(first)
        pieces = gather_pieces(source, starts, self._piece_length, then=as_multiplied)
        return pieces.reshape(-1, self._band_size)

    def _gradient_matrix(self, grad_output: Array) -> Array:
        """Return the bits of dL/dy as (Cout, positions), with zeros to fill the last band."""
        batch, channels = grad_output.shape[:2]
        by_channel = _swap_first_axes(to_bits(grad_output).reshape(batch, channels, -1))
        missing = -self._positions % self._band_size
        return jnp.pad(by_channel.reshape(channels, -1), [(0, 0), (0, missing)])

    def _band(self, gradients: Array, first: Array, dtype: np.dtype) -> Array:
        """Cut the band that starts at `first` out of the gradient matrix."""
        bits = lax.dynamic_slice_in_dim(gradients, first, self._band_size, axis=1)
        return self.processor.as_multiplied(bits.view(dtype))


def _product(subscripts: str, left: Array, right: Array) -> Array:
    """Multiply two matrices with every digit, and add in 32 bits."""
    dtype = np.int32 if jnp.issubdtype(left.dtype, np.integer) else np.float32
    return jnp.einsum(subscripts, left, right, precision="highest", preferred_element_type=dtype)


def _swap_first_axes(tensor: Array) -> Array:
    """Swap the first two of three axes."""
    first, second, rest = tensor.shape
    if 1 in (first, second):
        return tensor.reshape(second, first, rest)
    return unfused(lambda tensor: tensor.swapaxes(0, 1), tensor)


def _transposed_rows(flat: Array, rows: int, columns: int) -> Array:
    """Read a flat array as a series of small matrices of this shape, and transpose each."""
    if 1 in (rows, columns):
        return flat
    matrices = flat.reshape(-1, rows, columns)
    return unfused(lambda matrices: matrices.swapaxes(1, 2), matrices).ravel()
