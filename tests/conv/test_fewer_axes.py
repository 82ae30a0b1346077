"""Layers with one or two spatial axes."""

import jax
import numpy as np
import pytest
from jax import lax

import ascendjax as aj
from tests.support import assert_same_bits, refused

LAYERS = {
    "2-D": ((2, 5, 7, 9), (6, 5, 3, 2), (2, 1), [(1, 0), (2, 1)], (1, 2)),
    "1-D": ((2, 5, 19), (6, 5, 3), (2,), [(1, 2)], (3,)),
}


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


@pytest.mark.parametrize("name", LAYERS)
def test_every_function_takes_them(name):
    x_shape, weight_shape, stride, padding, dilation = LAYERS[name]
    x, weight = integers(x_shape), integers(weight_shape, 1)
    plain = lambda x, w: lax.conv_general_dilated(x, w, stride, padding, rhs_dilation=dilation)
    y, pull_back = jax.vjp(plain, x, weight)
    dx, dw = pull_back(y)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    for actual, expected in (
        (aj.conv3d_ncdhw(x, weight, **geometry), y),
        (aj.conv3d_backprop_input(y, weight, x_shape, **geometry), dx),
        (aj.conv3d_backprop_filter(x, y, weight_shape, **geometry), dw),
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert aj.conv3d_transpose(y, weight, stride=stride).ndim == x.ndim

    problem = aj.Conv3DProblem(x_shape, weight_shape, dtype="float32", **geometry)
    assert aj.verify_conv3d(y, x, weight, problem, data_format="NCHW")
    assert not aj.verify_conv3d(y + 1, x, weight, aj.get_tiling(problem), data_format="NCDHW")
    assert aj.validate_batch("conv3d_ncdhw", x[None], y[None], weight=weight, **geometry).passed
    keywords = {"weight": weight, "input_shape": x_shape, **geometry}
    assert aj.validate_batch("conv3d_backprop_input", y[None], dx[None], **keywords).passed


def test_one_number_acts_only_on_the_axes_that_are_there():
    picture = aj.Conv3DProblem((1, 3, 8, 8), (4, 3, 3, 3), stride=2, padding=1, dilation=2)
    assert picture == aj.Conv3DProblem(
        (1, 3, 1, 8, 8), (4, 3, 1, 3, 3), (1, 2, 2), (0, 1, 1), (1, 2, 2)
    )
    sides = aj.Conv3DProblem((1, 3, 8, 8), (4, 3, 3, 3), padding=(1, 2, 3, 4)).padding
    assert sides == (0, 0, 1, 2, 3, 4)
    assert aj.Conv3DProblem((1, 3, 8), (4, 3, 3), padding="SAME").padding == (0, 0, 0, 0, 1, 1)
    with refused("one for each of 2 axes"):
        aj.Conv3DProblem((1, 3, 8, 8), (4, 3, 3, 3), stride=(1, 2, 2))
    with refused("must both have 3, 4 or 5 axes"):
        aj.Conv3DProblem((1, 3, 8, 8), (4, 3, 1, 3, 3))


def test_blocked_pictures():
    x, weight = np.float16(integers((2, 20, 6, 5))), np.float16(integers((18, 20, 3, 3), 1))
    tiling = aj.get_tiling(aj.Conv3DProblem(x.shape, weight.shape, padding=1))
    operands = (
        aj.convert_format(x, "NCHW", "NC1HWC0"),
        aj.convert_format(weight, "NCHW", "FRACTAL_Z"),
    )
    result = aj.conv3d(*operands, tiling)
    expected = aj.convert_format(aj.conv3d_ncdhw(x, weight, padding=1), "NCHW", "NC1HWC0")
    assert_same_bits(result, expected)
    assert aj.verify_conv3d(result, *operands, tiling, data_format="NC1HWC0")
