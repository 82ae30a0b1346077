import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.reference import conv, layouts
from tests.support import BF16, assert_same_bits, refused

KEY = jax.random.key(3)


def whole(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


def with_whole_parameters(layer):
    return jax.tree.map(lambda leaf: whole(leaf.shape, leaf.size), layer)


@jax.jit
def result_and_gradients(layer, x):
    out, pull = jax.vjp(lambda layer, x: layer(x), layer, x)
    return jax.tree.leaves((out, pull(whole(out.shape, 5))))


def test_one_key_gives_equinoxs_parameters():
    ours, theirs = (kind(3, 5, (1, 2, 3), key=KEY) for kind in (aj.nn.Conv3d, eqx.nn.Conv3d))
    assert_same_bits(ours.weight, np.asarray(theirs.weight))
    assert_same_bits(ours.bias, np.asarray(theirs.bias))
    assert aj.nn.Conv3d(3, 5, 1, use_bias=False, key=KEY).bias is None


@pytest.mark.parametrize(
    "arguments",
    [
        (3, 1, 1),
        (2, 2, "SAME"),
        (2, (1, 2, 3), "same_lower", (2, 1, 2)),
        ((1, 3, 2), 1, "VALID", 1, 1, False),
        (3, 2, (0, 1, 2)),
        (3, 1, [[2, 0], [0, 1], [1, 3]], (1, 2, 1)),
    ],
    ids=str,
)
@pytest.mark.slow
def test_results_and_gradients_are_equinoxs_on_whole_numbers(arguments):
    layers = (kind(5, 7, *arguments, key=KEY) for kind in (aj.nn.Conv3d, eqx.nn.Conv3d))
    results = (result_and_gradients(with_whole_parameters(c), whole((5, 5, 7, 6))) for c in layers)
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BF16])
def test_operands_and_result_are_rounded_inside_a_callers_jit(dtype):
    # One product per output, so that no order of addition matters.
    layer = aj.nn.Conv3d(1, 40, 1, key=KEY, compute_dtype=dtype)
    x = np.random.default_rng(0).standard_normal((1, 3, 4, 5), np.float32)
    bias = np.asarray(layer.bias).ravel().astype("float32" if dtype == BF16 else dtype)
    sums = conv.conv3d(x[None].astype(dtype), np.asarray(layer.weight).astype(dtype), bias)[0]
    expected = sums.astype("float32").astype(dtype)
    assert_same_bits(jax.jit(lambda c, x: c(x))(layer, x), expected.astype("float32"))
    assert_same_bits(layer(x.astype(dtype)), expected)


@pytest.mark.parametrize("scale", [1e-8, 1e5])
@pytest.mark.parametrize("data_format", ["NCDHW", "NDC1HWC0"])
@pytest.mark.slow
def test_tiny_and_huge_cotangents_survive(scale, data_format):
    plain = with_whole_parameters(eqx.nn.Conv3d(3, 4, 2, key=KEY))
    layer = with_whole_parameters(aj.nn.Conv3d(3, 4, 2, key=KEY, data_format=data_format))
    x, enter = whole((3, 3, 4, 4)), aj.nn.to_blocked if data_format != "NCDHW" else jnp.asarray
    actual = jax.jit(jax.grad(lambda c, x: scale * c(enter(x)).sum(), (0, 1)))(layer, x)
    unscaled = jax.grad(lambda c, x: c(x).sum(), (0, 1))(plain, x)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(unscaled), strict=True):
        np.testing.assert_allclose(a / scale, b, atol=1e-4)


def test_gradients_see_the_rounded_operands_at_every_order():
    layer = aj.nn.Conv3d(1, 1, 1, use_bias=False, key=KEY)
    f = lambda w, x: jax.tree.map(lambda _: w.reshape(1, 1, 1, 1, 1), layer)(x.reshape(1, 1, 1, 1))
    first = jax.grad(lambda w, x: f(w, x).sum(), (0, 1))
    w, x = jnp.float32(2049), jnp.float32(1 + 2**-12)
    assert first(w, x) == (1, 2048)
    assert jax.grad(lambda x: 1e-8 * first(w, x)[0])(x) == np.float32(1e-8)


@pytest.mark.slow
def test_a_stack_stays_blocked_whatever_an_activation_puts_in_the_pad_lanes():
    def stack(data_format):
        first, second = (
            aj.nn.Conv3d(*channels, 2, key=KEY, data_format=data_format)
            for channels in ((3, 20), (20, 5))
        )
        return lambda x: second(jnp.abs(first(x)) + 1)

    x = whole((3, 4, 5, 6))
    assert_same_bits(aj.nn.to_blocked(x), layouts.store(x[None], "NDC1HWC0", c0=16)[0])
    blocked = stack("NDC1HWC0")(aj.nn.to_blocked(x))
    assert blocked.shape == (2, 1, 3, 4, 16)
    assert_same_bits(aj.nn.from_blocked(blocked, 5), np.asarray(stack("NCDHW")(x)))


def test_an_explicit_tiling_drives_the_sum():
    x, weight = np.zeros((2, 96), "float32")
    x[[0, 32, 48, 64]], weight[[0, 32, 48, 64]] = [4096, 1, 1, -4096], [4096, 1, 1, 4096]
    default = aj.get_tiling(aj.Conv3DProblem((1, 96, 1, 1, 1), (1, 96, 1, 1, 1)))

    def result(k_block):
        fields = {"kL0": 16, "kBL1": 0, "nBL1": 0, "al1FullLoad": 0, "bl1FullLoad": 0}
        tiling = dataclasses.replace(default, kAL1=k_block, **fields)
        layer = aj.nn.Conv3d(96, 1, 1, use_bias=False, key=KEY, tiling=tiling)
        layer = eqx.tree_at(lambda c: c.weight, layer, weight.reshape(1, 96, 1, 1, 1))
        return layer(x.reshape(96, 1, 1, 1)).item()

    assert (result(16), result(32)) == (0, 2)


@pytest.mark.slow
def test_vmap_over_examples():
    layer, plain = (
        with_whole_parameters(kind(3, 4, 3, padding=1, key=KEY))
        for kind in (aj.nn.Conv3d, eqx.nn.Conv3d)
    )
    loss = jax.jit(jax.value_and_grad(lambda c, xs: (jax.vmap(c)(xs) * xs[:, :1]).sum(), (0, 1)))
    results = (jax.tree.leaves(loss(c, whole((3, 3, 4, 5, 6)))) for c in (layer, plain))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_parameters_saved_from_equinox_load(tmp_path):
    plain = eqx.nn.Conv3d(3, 4, 2, key=jax.random.key(9))
    eqx.tree_serialise_leaves(tmp_path / "layer.eqx", plain)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "layer.eqx", aj.nn.Conv3d(3, 4, 2, key=KEY))
    assert_same_bits(loaded.weight, np.asarray(plain.weight))


TILING = aj.get_tiling(aj.Conv3DProblem((1, 4, 5, 5, 5), (6, 4, 3, 3, 3)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": 7}, "divisible|divide"),
        ({"padding_mode": "reflect"}, "pads with zeros only"),
        ({"padding": "FULL"}, "padding"),
        ({"padding": -1}, "each at least 0"),
        ({"stride": 64}, "no tiling exists"),
        ({"compute_dtype": "int8"}, "int8 is not modelled"),
        ({"hf32": True}, "hf32=True is for float32"),
        ({"data_format": "NDHWC"}, "must be NCDHW or NDC1HWC0"),
        ({"soc": "200I"}, "A2"),
        ({"tiling": TILING, "stride": 2}, "strideD=1 disagrees"),
    ],
)
def test_refused_layers(keywords, message):
    with refused(message):
        aj.nn.Conv3d(4, 6, 3, key=KEY, **keywords)


@pytest.mark.parametrize(
    ("keywords", "x", "message"),
    [
        ({}, whole((2, 4, 5, 5, 5)), r"one example of shape \(4, D, H, W\); use jax.vmap"),
        ({}, whole((3, 5, 5, 5)), r"x has shape \(3, 5, 5, 5\)"),
        ({}, np.ones((4, 5, 5, 5), "int32"), "x is int32"),
        ({"data_format": "NDC1HWC0"}, whole((4, 5, 5, 5)), r"\(D, 1, H, W, 16\)"),
        ({"tiling": TILING}, whole((4, 5, 6, 5)), "orgHi=5 disagrees"),
    ],
)
def test_refused_inputs(keywords, x, message):
    with refused(message):
        aj.nn.Conv3d(4, 6, 3, key=KEY, **keywords)(x)


@pytest.mark.parametrize(("groups", "hf32"), [(3, False), (6, True)])
@pytest.mark.slow
def test_a_grouped_float32_layer_in_both_formats(groups, hf32):
    keywords = {
        "groups": groups,
        "compute_dtype": "float32",
        "hf32": hf32,
        "key": jax.random.key(0),
    }
    layer, x = aj.nn.Conv3d(6, 6, 2, **keywords), jax.random.normal(jax.random.key(1), (6, 3, 4, 4))
    problem, weight, bias = layer.problem(x.shape), layer.weight, layer.bias.ravel()
    assert (problem.groups, problem.hf32) == (groups, hf32)
    assert aj.verify_conv3d(layer(x)[None], x[None], weight, problem, bias, data_format="NCDHW")
    blocked = aj.nn.Conv3d(6, 6, 2, **keywords, data_format="NDC1HWC0")(aj.nn.to_blocked(x, c0=8))
    np.testing.assert_array_equal(aj.nn.from_blocked(blocked, 6), layer(x))
