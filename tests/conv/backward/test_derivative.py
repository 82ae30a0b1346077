import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import ascendjax as aj
from ascendjax.conv.engines import banded
from ascendjax.core.processors import Processor
from tests.conv.cases import blocked, tiled_problems
from tests.reference import layouts
from tests.support import only_on_a_cpu

SMALL = aj.Conv3DProblem((2, 20, 3, 6, 5), (18, 20, 2, 3, 3), (1, 2, 1), 1, (2, 1, 1), bias=True)


def lax_conv(problem, x, weight, bias=None):
    pads = list(zip(problem.padding[::2], problem.padding[1::2], strict=True))
    wide = jnp.float32(x), jnp.float32(weight)
    out = lax.conv_general_dilated(
        *wide, problem.stride, pads, None, problem.dilation, precision="highest"
    )
    return out if bias is None else out + jnp.float32(bias).reshape(1, -1, 1, 1, 1)


def ours(problem, x, weight, bias=None):
    geometry = {name: getattr(problem, name) for name in ("stride", "padding", "dilation")}
    return aj.conv3d_ncdhw(x, weight, bias, **geometry).astype("float32")


def draw(problem, seed=0, dtype=None):
    """Input, weight, bias and cotangent: whole numbers, so that float32 sums are exact."""
    rng = np.random.default_rng(seed)
    shapes = (
        problem.input_shape,
        problem.weight_shape,
        problem.weight_shape[0],
        problem.output_shape,
    )
    types = problem.dtype, problem.dtype, problem.bias_dtype, "float32"
    return [rng.integers(-3, 4, s).astype(dtype or t) for s, t in zip(shapes, types, strict=True)]


def pull_back(function, problem, *data):
    run = lambda *data: jax.vjp(lambda *a: function(problem, *a), *data[:-1])[1](data[-1])
    return jax.jit(run)(*data)


def assert_equal(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.dtype, np.any(b)) == (b.dtype, True)
        np.testing.assert_array_equal(np.float32(a), np.float32(b))


@settings(max_examples=12)
@given(tiled_problems)
@pytest.mark.slow
def test_gradients_are_those_of_lax_rounded_once(case):
    data = draw(case[0])
    for a, b in zip(*(pull_back(f, case[0], *data) for f in (ours, lax_conv)), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_array_equal(np.float32(a), np.float32(b))


@settings(max_examples=12)
@given(tiled_problems, st.sampled_from([1, 7, 100]))
@pytest.mark.slow
def test_bands_of_any_size_give_the_same_values_and_gradients(case, positions):
    problem, (x, weight, _, cotangent) = case[0], draw(case[0], dtype="float32")
    out, pull = jax.vjp(lambda x, weight: lax_conv(problem, x, weight), x, weight)
    x_gradient, weight_gradient = pull(cotangent)
    bands = banded.Bands(problem, positions, Processor())
    for kernel, operands, expected in (
        (bands.output, (x, weight), out),
        (bands.input_gradient, (cotangent, weight), x_gradient),
        (bands.weight_gradient, (x, cotangent), weight_gradient),
    ):
        actual = jax.jit(kernel, static_argnums=2)(*operands, x.dtype)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "problem",
    [
        aj.Conv3DProblem((1, 4, 1, 5, 5), (3, 4, 3, 3, 3), padding=(2, 0, 1, 1, 1, 1)),
        aj.Conv3DProblem((1, 4, 1, 2, 2), (3, 4, 1, 1, 1), stride=3, padding=2),
        aj.Conv3DProblem((5, 3, 2, 4, 4), (7, 3, 2, 4, 4), stride=(2, 4, 4)),
    ],
    ids=["causal", "only padding", "patch embedding"],
)
@pytest.mark.slow
def test_unusual_layers(problem):
    data = draw(problem)
    for a, b in zip(*(pull_back(f, problem, *data) for f in (ours, lax_conv)), strict=True):
        np.testing.assert_array_equal(a, b)


def test_blocked_gradients_are_zero_in_the_pad_lanes():
    x, weight, bias, cotangent = draw(SMALL)
    dx, dweight, dbias = pull_back(lax_conv, SMALL, x, weight, bias, cotangent)
    conv = lambda problem, x, weight, bias: aj.conv3d(x, weight, aj.get_tiling(problem), bias)
    stored = layouts.store(cotangent.astype("float16"), "NDC1HWC0", fill=np.nan)
    actual = pull_back(conv, SMALL, *blocked(x, weight, np.nan), bias, stored)
    assert_equal(actual, (*blocked(np.asarray(dx), np.asarray(dweight)), dbias))


def forward_mode(conv, data, directions):
    return jax.jvp(conv, data, directions)[1]


def bias_alone(conv, data, directions):
    return jax.jvp(lambda bias: conv(*data[:2], bias), data[2:], directions[2:])[1]


def gradient(conv):
    return jax.grad(lambda *args: jnp.sum(conv(*args)[..., ::4, ::4] * 2), argnums=(0, 1))


def forward_over_reverse(conv, data, directions):
    return jax.jvp(gradient(conv), data, directions)[1]


def reverse_over_reverse(conv, data, directions):
    return jax.vjp(lambda x, w: gradient(conv)(x, w, data[2]), *data[:2])[1](directions[:2])


def vmap_over_weights(conv, data, directions):
    both = lambda w: (conv(data[0], w, data[2]), gradient(conv)(data[0], w, data[2]))
    return jax.vmap(both)(jnp.stack([data[1], directions[1]]))


def checkpointed(conv, data, directions):
    return gradient(jax.checkpoint(conv))(*data)


@pytest.mark.parametrize(
    "transformed",
    [
        forward_mode,
        bias_alone,
        forward_over_reverse,
        reverse_over_reverse,
        vmap_over_weights,
        checkpointed,
    ],
)
@pytest.mark.slow
def test_transformations(transformed):
    data, directions = (tuple(draw(SMALL, seed)[:3]) for seed in range(2))
    run = lambda f: jax.jit(lambda *a: transformed(lambda *b: f(SMALL, *b), *a))(data, directions)
    assert_equal(run(ours), run(lax_conv))


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("name", ["layer", "conv3d_ncdhw", "select", "fake_cast"])
@pytest.mark.slow
def test_second_derivatives_through_a_recurrent_scan(name, outer):
    layer = aj.nn.Conv3d(1, 1, 1, use_bias=False, key=jax.random.key(0))
    one = jnp.ones((1,) * 5)
    times = {
        "layer": lambda w, x: jax.tree.map(lambda _: w * one, layer)(x * one[0]),
        "conv3d_ncdhw": lambda w, x: aj.conv3d_ncdhw(jnp.float16(x * one), jnp.float16(w * one)),
        "select": lambda w, x: aj.select(np.uint8([1]), w[None], x[None]) * x,
        "fake_cast": lambda w, x: aj.fake_cast(w * x, "half"),
    }[name]
    step = lambda w: lambda x, _: (jnp.float32(times(w, x).sum()), None)
    sixth_power = lambda w: lax.scan(step(w), jnp.float32(1), length=3)[0] ** 2
    assert jax.jit(outer(jax.grad(sixth_power)))(jnp.float32(2)) == 6 * 5 * 2**4


@pytest.mark.slow
def test_the_backward_pass_keeps_no_img2col_matrix():
    layer = aj.nn.Conv3d(32, 32, 3, padding=1, key=jax.random.key(0))
    x = jax.ShapeDtypeStruct((32, 32, 96, 96), "float32")
    step = jax.jit(jax.grad(lambda layer, x: jnp.sum(layer(x) ** 2), argnums=(0, 1)))
    scratch = step.lower(layer, x).compile().memory_analysis().temp_size_in_bytes
    # The img2col matrix would be 27 times the input.
    assert scratch < 6 * x.size * 4


@only_on_a_cpu
def test_an_infinity_reaches_only_the_gradients_that_it_is_part_of():
    row = lambda *values: np.float16(values).reshape(1, 1, 1, 1, -1)
    gradients = jax.jit(jax.grad(lambda x, w: jnp.float32(aj.conv3d_ncdhw(x, w)).sum(), (0, 1)))
    assert gradients(row(np.inf, 1, 1, 1), row(1, 1, 1))[1].ravel().tolist() == [np.inf, 2, 2]
    of_x = gradients(row(1, 1, 1, 1), row(np.inf, 1, 1))[0]
    assert of_x.ravel().tolist() == [np.inf, np.inf, 2, 1]
