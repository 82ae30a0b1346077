"""A depthwise convolution on a CPU, as a sum of shifted copies of the input.

With one input channel in each group, there is no matrix to multiply. Each kernel tap scales one
window of the input, and XLA fuses all the taps into one loop.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import jax.numpy as jnp
from jaxtyping import Array

from ascendjax.conv.axis import Axis, under_taps
from ascendjax.conv.problem import Conv3DProblem

MAX_TAPS = 128
"""Each tap is written out in the program, so a larger kernel would take too long to compile."""


def suits(problem: Conv3DProblem) -> bool:
    """Say whether `plain_sums` can take a layer."""
    is_depthwise = problem.groups > 1 and problem.weight_shape[1] == 1
    return is_depthwise and math.prod(problem.weight_shape[2:]) <= MAX_TAPS


def plain_sums(x: Array, weight: Array, problem: Conv3DProblem) -> Array:
    """Convolve NCDHW tensors in their own type. A group may have several output channels."""
    taps = weight.reshape(1, problem.groups, -1, *weight.shape[2:], 1, 1, 1)

    def multiply(window: Array, kd: int, kh: int, kw: int) -> Array:
        return window[:, :, None] * taps[:, :, :, kd, kh, kw]

    planes = tap_products(x, problem.axes, (2, 3, 4), multiply)
    products = [product for plane in planes for product in plane]
    return add_in_order(products).reshape(problem.output_shape)


def tap_products(
    x: Array,
    axes: Sequence[Axis[int]],
    dimensions: Sequence[int],
    multiply: Callable[[Array, int, int, int], Array],
) -> list[list[Array]]:
    """Return `multiply(window, kd, kh, kw)` for every tap, as one list for each `kd`.

    A tap's window holds the input value that it meets for each output. `axes` are D, H and W, and
    `dimensions` says where `x` has them.
    """
    sides = [(0, 0)] * x.ndim
    for axis, dimension in zip(axes, dimensions, strict=True):
        sides[dimension] = (axis.before, axis.after)
    padded = jnp.pad(x, sides)

    def along(index: int, tensor: Array) -> Iterable[tuple[int, Array]]:
        return enumerate(under_taps(tensor, axes[index], dimensions[index]))

    by_depth_tap = []
    for kd, planes in along(0, padded):
        products = []
        for kh, rows in along(1, planes):
            for kw, window in along(2, rows):
                products.append(multiply(window, kd, kh, kw))
        by_depth_tap.append(products)
    return by_depth_tap


def add_in_order(terms: Iterable[Array]) -> Array:
    """Add the terms from the first to the last."""
    return functools.reduce(jnp.add, terms)
