"""`quant_conv3d`, and what else follows from the cube's int8 mode."""

import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.conv.cases import blocked
from tests.reference import conv, layouts, scaling
from tests.support import BF16, assert_same_bits, refused

X = np.int8([100, -128, 127]).reshape(1, 1, 1, 1, 3)
W = np.int8([50, -3, 7]).reshape(1, 1, 1, 1, 3)


@pytest.mark.parametrize(
    ("is_packed", "keywords", "expected"),
    [
        (False, {}, [-99.625, 647.5, -658]),
        (False, {"offset_x": -5}, [-99.625, 647.5, -658]),
        (False, {"out_dtype": "bfloat16"}, [-99.5, 648, -660]),
        (True, {}, [-117.5625, 629, -676]),
        (True, {"offset_x": -5}, [-142.625, 629, -679.5]),
    ],
)
def test_a_worked_example(is_packed, keywords, expected):
    scale, bias = (aj.pack_scale([0.1]), np.int32([20])) if is_packed else (0.1, np.float32([20]))
    result = aj.quant_conv3d(X, W, scale, bias, padding=(0, 0, 1), **keywords)
    assert result.ravel().tolist() == expected


def int8s(rng, shape):
    return rng.integers(-128, 128, shape).astype("int8")


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "groups"),
    [
        ((2, 70, 3, 6, 5), (24, 70, 2, 3, 3), 1),
        ((1, 70, 1, 6, 5), (9, 70, 3, 3, 3), 1),
        ((1, 40, 2, 4, 5), (20, 4, 1, 3, 2), 10),
        ((1, 40, 2, 4, 5), (40, 1, 1, 3, 2), 40),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_against_whole_numbers(x_shape, weight_shape, groups, is_packed):
    rng = np.random.default_rng(0)
    x, weight, channels = int8s(rng, x_shape), int8s(rng, weight_shape), weight_shape[0]
    scale = rng.uniform(-0.02, 0.02, channels).astype("float32")
    bias = rng.normal(0, 500, channels).astype("int32" if is_packed else BF16)
    offset, dtype, path = (
        (7, "float16", scaling.fixpipe) if is_packed else (0, BF16, scaling.vector)
    )
    padded = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 3, constant_values=offset)
    pairs = zip(np.split(padded, groups, 1), np.split(weight, groups), strict=True)
    sums = np.hstack([conv.conv3d(*pair, stride=(1, 1, 2)) for pair in pairs]).astype(np.int64)
    right = path(sums, scale[:, None, None, None], bias[:, None, None, None], dtype)

    given = aj.pack_scale(scale) if is_packed else scale
    geometry = {"stride": (1, 1, 2), "padding": 1, "groups": groups}
    keywords = {"out_dtype": dtype, "offset_x": offset, **geometry}
    result = jax.jit(lambda *arguments: aj.quant_conv3d(*arguments, **keywords))(
        x, weight, given, bias
    )
    assert_same_bits(result, right)

    wrong = right.copy()
    wrong.view("uint16")[0, 3, 0, 1, 1] += 1 + is_packed
    stacks = ([np.stack([x, x])], np.stack([right, wrong]))
    batch = aj.validate_batch(
        "quant_conv3d", *stacks, weight=weight, scale=given, bias=bias, **keywords
    )
    assert batch.elements.tolist() == [[1, 0, 3, 0, 1, 1]]
    problem = aj.Conv3DProblem(x.shape, weight.shape, dtype="int8", **geometry)
    in_blocks = (
        layouts.store(x, "NDC1HWC0", 32),
        aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=groups),
    )
    assert aj.verify_conv3d(
        right, *in_blocks, aj.get_tiling(problem), bias, scale=given, offset_x=offset
    )


def test_the_multiply_and_the_add_do_not_fuse():
    x, weight = np.full((1, 1, 8, 8), 100, "int8"), np.full((4, 1, 1, 1), 10, "int8")
    assert not jax.jit(aj.quant_conv3d)(x, weight, 0.1, np.full(4, -100, "float32")).any()


def test_sums_saturate_before_they_are_scaled():
    x = np.full((1, 140_000, 1), -128, "int8")
    assert aj.quant_conv3d(x, x, 2.0**-20).item() == 2048


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x": np.float16(X)}, "only int8 is modelled"),
        ({"bias": np.int32([1])}, "float32 or float16"),
        ({"scale": aj.pack_scale(1), "bias": np.float32([1])}, "of int32"),
        ({"out_dtype": "float32"}, "not modelled"),
        ({"offset_x": 128}, "offset_x"),
        ({"strict": True}, "needs a bias"),
        ({"strict": True, "scale": aj.pack_scale(1)}, "A2 has no convolution on the fixpipe path"),
    ],
)
def test_refusals(keywords, message):
    with refused(message):
        aj.quant_conv3d(**{"x": X, "weight": W, "scale": 1.0} | keywords)


def test_tilings_layouts_and_costs_follow_from_the_mode():
    rng = np.random.default_rng(0)
    problem = aj.Conv3DProblem((2, 40, 3, 6, 5), (24, 40, 2, 3, 3), 1, 1, dtype="int8", bias=True)
    x, weight = int8s(rng, problem.input_shape), int8s(rng, problem.weight_shape)
    # float32 cannot hold these, so a sum that passed through it would show.
    bias = rng.integers(2**29, 2**30, len(weight)).astype("int32")
    expected = conv.conv3d(x, weight, bias, padding=(1,) * 6).astype("int32")
    assert_same_bits(aj.conv3d_ncdhw(x, weight, bias, padding=1), expected)

    tiling = aj.get_tiling(problem)
    assert tiling.kL0 % 32 == 0
    run = aj.simulate_conv3d(*blocked(x, weight), tiling, bias)
    assert_same_bits(run.output, layouts.store(expected, "NDC1HWC0", 8))
    assert_same_bits(aj.conv3d(*blocked(x, weight), tiling, bias), run.output)
    assert aj.check_tiling(tiling, problem).needs_operator
    assert aj.estimate(tiling, problem).traffic.l0c_to_gm == run.traffic.l0c_to_gm

    verify = lambda actual: aj.verify_conv3d(actual, x, weight, tiling, bias, data_format="NCDHW")
    off_by_one = expected.copy()
    off_by_one[1, 2, 3, 4, 4] += 1
    for door in (verify, jax.jit(verify)):
        assert door(expected)
        assert "FAILED exact: 1 of" in door(off_by_one).explain()


def test_a_dense_layer_is_priced_at_about_half_of_float16():
    shapes = (4, 256, 8, 28, 28), (256, 256, 3, 3, 3)
    times = [
        aj.search_tiling(aj.Conv3DProblem(*shapes, padding=1, dtype=dtype)).cost.microseconds
        for dtype in ("int8", "float16")
    ]
    assert 0.45 < times[0] / times[1] < 0.6
