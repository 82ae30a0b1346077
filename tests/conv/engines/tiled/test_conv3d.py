import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from ascendjax.conv.engines.tiled import walk
from ascendjax.conv.engines.tiled.blocks import run_walk
from ascendjax.core.processors import Processor
from tests.conv.cases import blocked, exact, golden, integer_data, tiled_problems
from tests.support import BF16, assert_same_bits, refused

SMALL = aj.Conv3DProblem((2, 20, 3, 6, 5), (18, 20, 2, 3, 3), (1, 2, 1), 1, (2, 1, 1), bias=True)
GEOMETRY = {"stride": SMALL.stride, "padding": SMALL.padding, "dilation": SMALL.dilation}


def dot(values, weights, dtype="float16", bias=None, k_block=None, **keywords):
    """One output: a 1x1x1 convolution over the given channels."""
    x, weight = (np.array(v, dtype).reshape(1, -1, 1, 1, 1) for v in (values, weights))
    tiling = aj.get_tiling(aj.Conv3DProblem(x.shape, weight.shape))
    if k_block:
        tiling = dataclasses.replace(
            tiling, kAL1=k_block, kL0=16, kBL1=0, nBL1=0, al1FullLoad=0, bl1FullLoad=0
        )
    return float(aj.conv3d_ncdhw(x, weight, bias, tiling=tiling, **keywords).item())


@settings(max_examples=50)
@given(tiled_problems)
@pytest.mark.slow
def test_any_tiling_is_bit_exact_on_integers_whatever_the_pad_lanes_hold(case):
    problem, tiling = case
    x, weight, bias = integer_data(problem)
    result = aj.conv3d(*blocked(x, weight, fill=np.nan), tiling, bias)
    assert_same_bits(result, golden(problem, x, weight, bias))


@settings(max_examples=30)
@given(tiled_problems, st.sampled_from([1, 30_000]), st.sampled_from([1, 150, 4000]))
@pytest.mark.slow
def test_small_blocks_are_exact_too(case, room, depth):
    problem, tiling = case
    x, weight, bias = integer_data(problem)
    start = np.zeros(weight.shape[0], "float32") if bias is None else bias.astype("float32")
    limits = Processor(working_set=room, step_depth=depth)
    result = jax.jit(run_walk, static_argnums=5)(
        *blocked(x, weight, np.nan), start, tiling, problem.precision, limits
    )
    assert_same_bits(result, golden(problem, x, weight, bias))


@pytest.mark.parametrize(
    "problem",
    [
        aj.Conv3DProblem((1, 5, 1, 40, 40), (1100, 5, 1, 2, 1), bias=True),
        aj.Conv3DProblem((40, 3, 2, 8, 8), (24, 3, 2, 4, 4), stride=(2, 4, 4)),
        aj.Conv3DProblem((1, 4, 1, 2, 2), (3, 4, 1, 1, 1), stride=3, padding=2, bias=True),
        aj.Conv3DProblem((1, 300, 3, 5, 5), (20, 300, 3, 3, 3), padding=1, dtype="bf16"),
        aj.Conv3DProblem((2, 5, 2, 9, 61), (7, 5, 2, 3, 4), (1, 2, 3), (1, 1, 2)),
        aj.Conv3DProblem((2, 5, 2, 9, 61), (7, 5, 2, 3, 4), (1, 1, 2), 1, dilation=(1, 2, 3)),
        aj.Conv3DProblem((1, 5, 1, 4, 130), (300, 5, 1, 3, 3), padding=(0, 1, 1)),
    ],
    ids=[
        "Cout in several blocks",
        "patch embedding",
        "only padding",
        "long K",
        "light rows",
        "light dilated rows",
        "heavy rows",
    ],
)
@pytest.mark.slow
def test_unusual_layers(problem):
    x, weight, bias = integer_data(problem)
    result = aj.conv3d(*blocked(x, weight), aj.get_tiling(problem), bias)
    assert_same_bits(result, golden(problem, x, weight, bias))


@given(tiled_problems, st.sampled_from([1, 20_000, 200_000]))
def test_every_tile_lies_whole_in_one_block(case, room):
    problem, t = case
    windows = walk.plan_walk(t, problem.precision, problem.batch, Processor(room, 4000)).positions
    m = t.orgHo * t.orgWo
    for core in range(0, m, t.singleCoreM):
        end = min(core + t.singleCoreM, m)
        for first in range(core, end, t.mL0):
            last = min(first + t.mL0, end)
            assert any(at <= first and last <= at + windows.size for at in windows.starts)


def test_kal1_drives_the_sum():
    # From 2**24, float32 loses a 1 added alone, but keeps a 2.
    values, weights = np.zeros((2, 96))
    values[[0, 32, 48, 64]], weights[[0, 32, 48, 64]] = [4096, 1, 1, -4096], [4096, 1, 1, 4096]
    assert (dot(values, weights, k_block=16), dot(values, weights, k_block=32)) == (0, 2)


def test_the_bias_is_the_starting_value():
    values, weights = np.zeros((2, 32))
    values[[0, 16]], weights[[0, 16]] = [4096, -4096], [4096, 4096]
    assert dot(values, weights, bias=np.float16([1]), k_block=16) == 0


def test_a_float32_bias_is_not_narrowed():
    assert dot([256], [-1], BF16, bias=np.float32([256.5])) == 0.5


def test_one_rounding_with_ties_to_even():
    assert [dot([2048, extra], [1, 1]) for extra in (1, 3)] == [2048, 2052]
    assert dot([2048] + [1] * 64, [1] * 65, k_block=16) == 2112
    assert dot([2.0**-24], [3]) == 3 * 2.0**-24


@pytest.mark.parametrize(("dtype", "big"), [("float16", 2048), (BF16, 256)])
def test_roundings_hold_inside_a_callers_jit(dtype, big):
    def widened(x):
        weight = jnp.ones((1, 2, 1, 1, 1), dtype)
        return aj.conv3d_ncdhw(x.astype(dtype).reshape(1, 2, 1, 1, 1), weight).astype("float32")

    assert jax.jit(widened)(np.float32([big, 1])).item() == big
    assert jax.jit(widened)(np.float32([big + 1, -big])).item() == 0


@pytest.mark.parametrize(
    ("dtype", "big", "limit"), [("float16", 300, 65504), (BF16, 1e30, 255 * 2.0**120)]
)
def test_saturation(dtype, big, limit):
    inputs = [([big], [big]), ([big], [-big]), ([np.inf], [0])]
    np.testing.assert_equal([dot(*pair, dtype) for pair in inputs], [np.inf, -np.inf, np.nan])
    assert [dot(*pair, dtype, saturate=True) for pair in inputs] == [limit, -limit, 0]


@pytest.mark.parametrize(("depth", "side"), [(1, 4), (2, 4), (2, 150)])
@pytest.mark.slow
def test_an_infinite_weight_times_padding_is_nan_even_where_the_work_is_skipped(depth, side):
    problem = aj.Conv3DProblem(
        (1, 128, depth, side, side), (2, 128, 3, 1, 1), padding=(2, 0, 0, 0, 0, 0)
    )
    x, weight, _ = integer_data(problem)
    weight[0, 5, 1] = np.inf
    tiling = dataclasses.replace(aj.get_tiling(problem), kAL1=128, kL0=16, al1FullLoad=0)
    result = np.asarray(aj.conv3d(*blocked(x, weight), tiling))
    np.testing.assert_array_equal(result, golden(problem, x, weight, None))
    assert np.isnan(result[0, 0, 0, ..., 0]).all()


def test_jit_vmap_and_four_axis_weights():
    tiling, cases = aj.get_tiling(SMALL), [integer_data(SMALL, seed) for seed in range(2)]
    xs, weights = (
        np.stack(pair) for pair in zip(*(blocked(*case[:2]) for case in cases), strict=True)
    )
    batched = jax.jit(jax.vmap(aj.conv3d, in_axes=(0, 0, None, 0)))
    result = batched(xs, weights.reshape(2, -1, 2, 16, 16), tiling, np.stack([c[2] for c in cases]))
    assert_same_bits(result, np.stack([golden(SMALL, *case) for case in cases]))


@pytest.mark.parametrize("count", [0, 3])
def test_vmap_over_inputs_within_vmap_over_biases(count):
    (_, weight, _), cases = integer_data(SMALL), [integer_data(SMALL, seed) for seed in range(3)]
    xs, _, biases = map(np.stack, zip(*cases, strict=True))
    inner = jax.vmap(lambda x, bias: aj.conv3d_ncdhw(x, weight, bias, **GEOMETRY), (0, None))
    expected = np.float16([[exact(SMALL, x, weight, bias) for x in xs] for bias in biases])
    assert_same_bits(jax.vmap(inner, (None, 0))(xs[:count], biases), expected[:, :count])


def test_ncdhw():
    data = integer_data(SMALL)
    assert_same_bits(aj.conv3d_ncdhw(*data, **GEOMETRY), exact(SMALL, *data).astype("float16"))


def test_gradients_are_the_adjoint_of_the_reference():
    data, directions = integer_data(SMALL), integer_data(SMALL, 1)
    cotangent = np.random.default_rng(2).integers(-1, 2, SMALL.output_shape).astype("float16")
    loss = lambda *args: jnp.sum(aj.conv3d_ncdhw(*args, **GEOMETRY) * cotangent)
    gradients = jax.jit(jax.grad(loss, argnums=(0, 1, 2)))(*data)
    for index, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        moved = [a + direction if i == index else a for i, a in enumerate(data)]
        change = np.sum((exact(SMALL, *moved) - exact(SMALL, *data)) * cotangent)
        assert np.sum(np.float64(gradient) * direction) == change != 0


def test_buffer_capacity_is_not_the_executors_business():
    tiling = dataclasses.replace(aj.get_tiling(SMALL), mL0=8192, mAL1=8192)
    x, weight, bias = integer_data(SMALL)
    assert not aj.check_tiling(tiling).ok
    assert_same_bits(aj.conv3d(*blocked(x, weight), tiling, bias), golden(SMALL, x, weight, bias))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x", lambda x: x[:, :2], r"x has shape \(2, 2, 2, 6, 5, 16\)"),
        ("x", lambda x: x[0], "NDC1HWC0 has six axes"),
        ("x", lambda x: x.astype("int16"), "int16 is not supported"),
        ("x", lambda x: x.astype("float64"), "float64 is not supported"),
        ("weight", lambda w: w[:1], "in FRACTAL_Z_3D"),
        ("weight", lambda w: w.astype(BF16), "x is float16 and weight is bfloat16"),
        ("bias", lambda b: b.astype("float32"), r"takes float16\[18\]"),
        ("bias", lambda b: b[:16], r"takes float16\[18\]"),
        ("tiling", lambda t: dataclasses.replace(t, kL0=80), "R3: kL0=80 must divide"),
        ("tiling", lambda t: dataclasses.replace(t, groups=3), "groups=3 must"),
        ("tiling", lambda t: aj.stack_tilings([t, t]), "one static tiling"),
        ("tiling", vars, "must be a TConv3DApiTiling"),
    ],
)
def test_refusals(name, change, message):
    x, weight, bias = integer_data(SMALL)
    arguments = dict(zip(("x", "weight"), blocked(x, weight), strict=True))
    arguments |= {"bias": bias, "tiling": aj.get_tiling(SMALL)}
    with refused(message):
        aj.conv3d(**(arguments | {name: change(arguments[name])}))


def test_ncdhw_refuses_another_problems_tiling_and_a_vast_output():
    x, weight, _ = integer_data(SMALL)
    with refused("strideH=2 disagrees with the problem's 1"):
        aj.conv3d_ncdhw(x, weight, padding=1, dilation=SMALL.dilation, tiling=aj.get_tiling(SMALL))
    with refused("the output has .* elements, and the limit"):
        aj.conv3d_ncdhw(x, weight, padding=(10**8, 0, 0))
