"""Calls that a PyTorch user makes, and that must give what PyTorch or the chip gives."""

import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.support import BF16, assert_same_bits, only_on_a_cpu, refused

RNG = np.random.default_rng


def test_a_bfloat16_bias_is_widened_through_every_door():
    problem = aj.Conv3DProblem((1, 3, 2, 3, 3), (4, 3, 1, 2, 2), dtype=BF16, bias=True)
    tiling = aj.get_tiling(problem)
    shapes = (problem.input_shape, problem.weight_shape, (4,))
    x, weight, bias = (RNG(0).normal(size=shape).astype(BF16) for shape in shapes)
    expected = np.asarray(aj.conv3d_ncdhw(x, weight, np.float32(bias)))
    assert_same_bits(aj.conv3d_ncdhw(x, weight, bias), expected)
    assert_same_bits(jax.jit(aj.conv3d_ncdhw)(x, weight, bias), expected)

    blocked = aj.convert_format(x, "NCDHW", "NDC1HWC0")
    fractal = aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D")
    output = np.asarray(aj.convert_format(expected, "NCDHW", "NDC1HWC0"))
    assert_same_bits(aj.conv3d(blocked, fractal, tiling, bias), output)
    assert aj.verify_conv3d(
        aj.simulate_conv3d(blocked, fractal, tiling, bias).output, blocked, fractal, tiling, bias
    )
    assert not aj.verify_conv3d(output, blocked, fractal, tiling, -bias)
    assert aj.validate_batch("conv3d_ncdhw", x[None], expected[None], weight=weight, bias=bias)

    with refused(r"bias is float16\[4\]"):
        aj.conv3d_ncdhw(x, weight, np.float16(bias))
    with refused(r"bias is bfloat16\[3\]"):
        aj.conv3d_ncdhw(x, weight, bias[:3])


def scattered(x, weight, stride, padding, extra, dilation, groups):
    """The transposed convolution along W alone, as each input times each tap."""
    inputs, outputs, _, _, taps = weight.shape
    size = (x.shape[-1] - 1) * stride + (taps - 1) * dilation + 1 + extra
    full = np.zeros((1, outputs * groups, 1, 1, size))
    for channel, output, place, tap in np.ndindex(inputs, outputs, x.shape[-1], taps):
        target = channel // (inputs // groups) * outputs + output
        product = x[0, channel, 0, 0, place] * weight[channel, output, 0, 0, tap]
        full[0, target, 0, 0, place * stride + tap * dilation] += product
    return full[..., padding : size - padding].astype(x.dtype)


@only_on_a_cpu
@pytest.mark.parametrize(
    ("stride", "padding", "extra", "dilation", "groups"),
    [(1, 0, 1, 2, 1), (1, 1, 2, 3, 1), (2, 3, 2, 3, 1), (2, 1, 1, 1, 1), (1, 0, 2, 3, 2)],
)
def test_output_padding_multiplies_no_infinite_weight(stride, padding, extra, dilation, groups):
    x = RNG(0).integers(1, 4, (1, 2, 1, 1, 3)).astype("float32")
    weight = RNG(1).integers(1, 4, (2, 2 // groups, 1, 1, 2)).astype("float32")
    weight[0, 0] = np.inf
    keywords = {
        "stride": (1, 1, stride),
        "padding": (0, 0, padding),
        "output_padding": (0, 0, extra),
        "dilation": (1, 1, dilation),
        "groups": groups,
    }
    expected = scattered(x, weight, stride, padding, extra, dilation, groups)
    assert_same_bits(aj.conv3d_transpose(x, weight, **keywords), expected)
    assert aj.validate_batch("conv3d_transpose", x[None], expected[None], weight=weight, **keywords)


def test_the_vjp_under_hf32_differs_only_in_not_rounding_the_cotangent():
    x, weight, dy = (
        RNG(seed).standard_normal(shape, np.float32)
        for seed, shape in enumerate([(1, 4, 2, 4, 4), (5, 4, 1, 2, 2), (1, 5, 2, 3, 3)])
    )
    _, pullback = jax.vjp(lambda x, weight: aj.conv3d_ncdhw(x, weight, hf32=True), x, weight)
    operators = (
        aj.conv3d_backprop_input(dy, weight, x.shape, hf32=True),
        aj.conv3d_backprop_filter(x, dy, weight.shape, hf32=True),
    )
    rounded_dy = jax.lax.reduce_precision(dy, exponent_bits=8, mantissa_bits=11)
    for rounded, unrounded, operator in zip(
        pullback(rounded_dy), pullback(dy), operators, strict=True
    ):
        assert_same_bits(rounded, np.asarray(operator))
        assert not np.array_equal(unrounded, operator)
