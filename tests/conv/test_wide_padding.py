"""Layers whose padded input would be far larger than all that is read from it."""

import itertools

import jax
import numpy as np
import pytest

import ascendjax as aj

SIZE = 4
KERNEL = 3
CHANNELS = 16


def plain_loops(x, weight, dy, stride, padding, dilation):
    """Return the output and both gradients, for a weight of one group."""
    y = np.zeros_like(dy)
    dx = np.zeros_like(x)
    dw = np.zeros_like(weight)
    links = []
    for output, tap in itertools.product(range(dy.shape[2]), range(KERNEL)):
        source = output * stride - padding + tap * dilation
        if 0 <= source < SIZE:
            links.append((output, tap, source))
    for triple in itertools.product(links, repeat=3):
        output, tap, source = zip(*triple, strict=True)
        y[:, :, *output] += x[:, :, *source] @ weight[:, :, *tap].T
        dx[:, :, *source] += dy[:, :, *output] @ weight[:, :, *tap]
        dw[:, :, *tap] += dy[:, :, *output].T @ x[:, :, *source]
    return y, dx, dw


def integers(seed, shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"),
    [(1, 255, 255, 1), (1, 255, 255, CHANNELS), (63, 252, 1, 1), (20, 39, 20, 1)],
)
def test_the_output_and_the_gradients(stride, padding, dilation, groups):
    keywords = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x = integers(0, (1, CHANNELS, SIZE, SIZE, SIZE))
    weight = integers(1, (CHANNELS, CHANNELS // groups, KERNEL, KERNEL, KERNEL))
    dy = integers(2, aj.Conv3DProblem(x.shape, weight.shape, **keywords).output_shape)
    diagonal = np.eye(CHANNELS, dtype="float32")[:, :, None, None, None]
    dense_weight = weight if groups == 1 else weight * diagonal
    y, dx, dw = plain_loops(x, dense_weight, dy, stride, padding, dilation)
    if groups > 1:
        dw = (dw * diagonal).sum(axis=1, keepdims=True)
    assert y.any()

    output, tangent = jax.jvp(lambda x: aj.conv3d_ncdhw(x, weight, **keywords), (x,), (x,))
    np.testing.assert_array_equal(output, y)
    np.testing.assert_array_equal(tangent, y)
    np.testing.assert_array_equal(aj.conv3d_backprop_input(dy, weight, x.shape, **keywords), dx)
    np.testing.assert_array_equal(aj.conv3d_backprop_filter(x, dy, weight.shape, **keywords), dw)


@pytest.mark.parametrize(
    ("size", "kernel", "padding", "dilation", "output_padding"),
    [(3, KERNEL, 255, 255, 1), (2, 1, 3, 7, 6)],
    ids=["a wide kernel", "only padding is reached"],
)
def test_a_transposed_layer_with_output_padding(size, kernel, padding, dilation, output_padding):
    x = integers(0, (1, CHANNELS, size, size, size))
    weight = integers(1, (CHANNELS, CHANNELS, kernel, kernel, kernel))
    result = aj.conv3d_transpose(
        x, weight, padding=padding, dilation=dilation, output_padding=output_padding
    )
    if kernel == 1:
        expected = np.zeros((1, CHANNELS, 2, 2, 2))
    else:
        _, expected, _ = plain_loops(np.zeros(result.shape), weight, x, 1, padding, dilation)
    np.testing.assert_array_equal(result, expected)
