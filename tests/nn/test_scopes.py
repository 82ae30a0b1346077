"""Whole JAX models: every product, every rounding, blame, and gradients."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ascendjax as aj
from tests.nn.test_any_function import KEY, WEIGHT, X, conv, half, whole_numbers, with_vjp
from tests.reference.conv import hf32
from tests.support import flax_or_skip, refused

A, B, BIAS = whole_numbers(0, 5, 24), whole_numbers(1, 24, 7), whole_numbers(2, 7)


def normal(seed, *shape):
    return jnp.float32(np.random.default_rng(seed).normal(size=shape))


def mlp(weights, x):
    for weight in weights.values():
        x = jnp.tanh(x @ weight)
    return x


WEIGHTS = {name: normal(seed, 64, 64) / 8 for seed, name in enumerate("abc")}
INPUT = normal(9, 32, 64)


def test_products_are_rounded_once_with_their_bias_in_any_form():
    linear = eqx.nn.Linear(24, 7, key=KEY)
    linear = eqx.tree_at(lambda each: (each.weight, each.bias), linear, (B.T, BIAS))
    for function in (lambda a: a @ B + BIAS[None], jax.vmap(linear)):
        np.testing.assert_array_equal(
            aj.nn.emulate(function, scope="cube")(A), half(A @ B + BIAS[None])
        )
        (listed,) = aj.nn.price(function, scope="cube")(A).layers
        assert (listed.problem.weight_shape[:2], listed.problem.bias) == ((7, 24), True)
    scores = lambda q: jnp.einsum("bqd,bkd->bqk", q, q)
    np.testing.assert_array_equal(aj.nn.emulate(scores, scope="cube")(X), half(scores(X)))


@pytest.mark.parametrize("api", [aj.nn.emulate, aj.nn.drift, aj.nn.price])
def test_what_a_scope_leaves_out_is_said(api):
    with pytest.warns(UserWarning, match="covers 0.0% .* leaves out 100.0%") as caught:
        report = api(jnp.matmul)(A, B)
    assert caught[0].filename == __file__
    assert api is aj.nn.emulate or "leaves out 100.0%" in str(report)
    with warnings.catch_warnings(action="error"):
        api(jnp.matmul, scope="cube")(A, B)
    with refused("scope='all' is unknown"):
        api(jnp.matmul, scope="all")


def test_an_overflow_in_a_product_is_found_and_leaves_no_blame():
    report = aj.nn.drift(lambda x: x @ x.T, scope="cube")(jnp.full((2, 64), 100.0))
    assert (report.first_overflow, report.output_error) == (0, np.inf)
    assert np.isnan(report.layers[0].blame)
    assert "977%" in str(report)
    assert "infinite or NaN" in aj.plot.drift(report).axes[0].get_legend_handles_labels()[1]


def test_the_model_scope_rounds_each_operator_but_not_within_one():
    x = normal(0, 1000)
    emulated = lambda function: aj.nn.emulate(function, scope="model")
    chain = lambda x: jnp.square(x) * 3 + 0.1
    expected = half(half(half(np.square(half(x))) * 3) + np.float32(0.1))
    for function in (emulated(chain), jax.jit(emulated(chain)), emulated(jax.jit(chain))):
        np.testing.assert_array_equal(function(x), expected)
    assert emulated(jnp.mean)(jnp.ones(100_000)) == 1
    assert emulated(jnp.sum)(jnp.ones(100_000)) == np.inf
    for function in (jax.nn.softmax, jax.nn.gelu, jax.nn.silu, eqx.nn.LayerNorm(1000)):
        np.testing.assert_array_equal(emulated(function)(300 * x), half(function(half(300 * x))))
    assert "outside the cube overflows" in str(aj.nn.drift(jnp.exp, scope="model")(x + 20))


def test_blame_follows_the_layer_that_matters_and_keeping_it_cures():
    def model(weights, x):
        return 0.05 * (x @ weights["minor"]) + jax.jit(jnp.matmul)(x, weights["major"])

    weights = {"minor": WEIGHTS["a"], "major": WEIGHTS["b"]}
    report = aj.nn.drift(model, scope="cube")(weights, INPUT)
    minor, major = report.layers
    assert minor.local_error == pytest.approx(major.local_error, rel=0.2)
    assert (minor.blame + major.blame, major.blame) == pytest.approx((1, 1), abs=0.01)
    cured = aj.nn.drift(model, scope="cube", keep=["*maj*"])(weights, INPUT)
    assert cured.output_error < report.output_error / 10
    np.testing.assert_array_equal(
        aj.nn.emulate(jnp.matmul, scope="cube", keep="*")(A, B), jnp.matmul(A, B)
    )
    with refused(r"keep has 'mayor', which names no layer; the nearest names are \['major'\]"):
        aj.nn.emulate(model, scope="cube", keep=["mayor"])(weights, INPUT)


@pytest.mark.slow
def test_blame_in_a_loop_and_for_the_other_operators():
    looped = lambda w, x: lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, w)[0]
    (layer,) = aj.nn.drift(looped, scope="cube")(jnp.stack([*WEIGHTS.values()]), INPUT).layers
    assert (layer.calls, layer.blame) == (3, pytest.approx(1, abs=0.01))
    report = aj.nn.drift(mlp, scope="model")(WEIGHTS, INPUT)
    assert 0.1 < report.other_blame < 0.6
    many = {f"w{i}": WEIGHTS["a"] for i in range(12)}
    assert "These 5 of 12 layers" in str(aj.nn.drift(mlp, scope="cube")(many, INPUT))[:200]


def test_each_output_has_its_error_and_a_narrow_model_a_float32_baseline():
    report = aj.nn.drift(lambda x: (1e4 * x, conv(x / 2**30)))(X)
    assert report.output_errors[0] == 0 < 0.05 < report.output_errors[1] == report.output_error
    narrow = jax.tree.map(jnp.bfloat16, (WEIGHTS, INPUT))
    report = aj.nn.drift(jax.jit(mlp), dtype="bfloat16", scope="cube")(*narrow)
    true = mlp(*jax.tree.map(jnp.float32, narrow))
    error = jnp.linalg.norm(mlp(*narrow) - true) / jnp.linalg.norm(true)
    assert report.output_error == pytest.approx(float(error), rel=0.05)
    assert aj.nn.drift(conv)(X * 1000, WEIGHT / 2**22).layers[0].underflow > 0.9


def test_arguments_are_traced_as_by_jit_unless_their_values_are_needed():
    nnx = flax_or_skip()
    model = nnx.Conv(4, 4, 1, rngs=nnx.Rngs(0))
    x = normal(0, 1, 5, 4)
    out = aj.nn.emulate(nnx.jit(lambda model, x: model(x)))(model, x)
    np.testing.assert_allclose(out, model(x), atol=0.01)
    emulated = aj.nn.emulate(lambda x: conv(x.at[0].set(0)))
    np.testing.assert_array_equal(emulated(np.array(X)), half(conv(X.at[0].set(0))))
    sliced = aj.nn.emulate(lambda x, count: conv(x)[: int(count)])
    assert len(sliced(X, np.array(1))) == 1


def test_the_950_has_its_own_hf32_and_other_chips_are_not_modelled():
    x = normal(0, 2, 4, 9)
    for soc, bits in (("A2", 11), ("950", 10)):
        out = aj.nn.emulate(conv, dtype="float32", hf32=True, soc=soc)(x, jnp.eye(4)[..., None])
        np.testing.assert_array_equal(out, hf32(np.array(x), bits))
    with refused("the cube of Ascend310P3 is not modelled"):
        aj.nn.drift(conv, soc="310P")


def loss(weights, x, scale=1.0):
    return scale * (conv(conv(x, weights["a"]), weights["b"]) @ weights["c"]).mean()


NETWORK = {"a": normal(0, 4, 4, 3), "b": normal(1, 4, 4, 3), "c": normal(2, 9, 3)}


@pytest.mark.slow
@pytest.mark.parametrize("backward", ["float32", "device"])
def test_a_gradient_inside_is_as_one_outside(backward):
    options = {"scope": "cube", "backward": backward}
    for scale in (1.0, 1e-9):
        inside = aj.nn.emulate(jax.grad(loss), **options)(NETWORK, X / 9, scale)
        outside = jax.grad(aj.nn.emulate(loss, **options))(NETWORK, X / 9, scale)
        for name in NETWORK:
            largest = np.abs(outside[name]).max()
            np.testing.assert_allclose(inside[name], outside[name], atol=1e-5 * largest)
    assert inside["a"].any() == (backward == "float32")


@pytest.mark.slow
def test_the_range_of_loss_scales_is_true_at_both_ends():
    def report(scale):
        return aj.nn.drift(jax.grad(loss), scope="cube")(NETWORK, X / 9, 1e-7 * scale)

    first = report(1)
    assert sorted(layer.name for layer in first.layers if layer.role != "forward") == [
        "['a'] (weight gradient)",
        "['b'] (input gradient)",
        "['b'] (weight gradient)",
        "['c'] (input gradient)",
        "['c'] (weight gradient)",
    ]
    assert first.layers[-1].underflow > 0.9
    lowest, highest = first.loss_scales
    assert max(report(lowest).output_error, report(highest).output_error) < 2e-3
    assert report(lowest / 256).output_error > 5e-3
    assert report(2 * highest).first_overflow is not None


def test_a_custom_rule_that_escapes_the_devices_rounding_gets_a_warning():
    with pytest.warns(UserWarning, match="comes from a custom rule"):
        aj.nn.emulate(with_vjp, backward="device")(X)


def test_prices_of_gradients_transposed_layers_and_our_own_product():
    x, weight = (jax.ShapeDtypeStruct(s, "float32") for s in ((8, 64, 28, 28), (64, 64, 3, 3)))
    layer = lambda x, weight: jnp.square(lax.conv(x, weight, (1, 1), "SAME")).sum()
    forward, gradient = aj.nn.price(jax.grad(layer, 1))(x, weight).layers
    assert gradient.problem.weight_shape == (64, 8 * 28 * 28, 1, 1, 1)
    assert gradient.cost.microseconds < 3 * forward.cost.microseconds
    upsample = eqx.nn.ConvTranspose2d(16, 16, 2, 2, key=KEY)
    assert aj.nn.price(upsample)(jnp.ones((16, 8, 8))).layers[0].padding_waste == 0.75
    ours = lambda a, b: aj.matmul(a, b, out_dtype="float32")
    operands = jnp.bfloat16(A * 4096), jnp.bfloat16(B)
    assert len(aj.nn.price(ours, scope="cube")(*operands).layers) == 1
    np.testing.assert_array_equal(aj.nn.emulate(ours, scope="model")(*operands), ours(*operands))
