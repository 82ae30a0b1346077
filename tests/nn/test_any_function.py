"""emulate, price and drift, on plain JAX, Equinox and Flax."""

import json
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

import ascendjax as aj
from tests.support import flax_or_skip, refused

KEY = jax.random.key(0)


def whole_numbers(seed, *shape, most=60):
    """Sums of their products are exact in float32, and mostly not in float16."""
    return jnp.float32(np.random.default_rng(seed).integers(-most, most + 1, shape))


def half(values):
    return np.float32(np.float16(values))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 10))]
)
def test_every_form_of_the_general_convolution_is_rounded_once_with_its_bias(seed):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.choice([1, 2, 6]))
    pick = lambda low, high: rng.integers(low, high + 1, rank).tolist()
    specs = ["".join(rng.permutation([*lead, *"DHW"[:rank]])) for lead in ("NC", "OI", "NC")]
    sizes = dict(zip("DHW", pick(7, 9), strict=False), N=2, C=6)
    kernel = dict(zip("DHW", pick(1, 3), strict=False), O=12, I=6 // groups)
    x, weight = (
        whole_numbers(seed, *map(s.get, spec))
        for s, spec in zip((sizes, kernel), specs, strict=False)
    )
    bias = whole_numbers(1, *(12 if axis == "C" else 1 for axis in specs[2]))
    steps = (
        pick(1, 2),
        list(zip(pick(-1, 3), pick(-1, 3), strict=True)),
        pick(1, 1 + seed % 2 * 2),
        pick(1, 2),
    )
    layer = lambda x, w, b: lax.conv_general_dilated(x, w, *steps, tuple(specs), groups) + b
    emulated = jax.jit(aj.nn.emulate(layer))
    np.testing.assert_array_equal(emulated(x, weight, bias), half(layer(x, weight, bias)))
    if seed < 4:
        gradients = (
            jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1, 2))(x, weight, bias)
            for f in (emulated, layer)
        )
        jax.tree.map(np.testing.assert_array_equal, *gradients)


X, WEIGHT = whole_numbers(0, 2, 4, 9), whole_numbers(1, 4, 4, 3)


def conv(x, weight=WEIGHT):
    return lax.conv(x, weight, (1,), "SAME")


@jax.custom_jvp
def with_jvp(x):
    return conv(x)


@jax.custom_vjp
def with_vjp(x):
    return conv(x)


with_jvp.defjvp(lambda primals, tangents: (with_jvp(*primals), 3 * tangents[0]))
with_vjp.defvjp(lambda x: (conv(x), None), lambda _, gradient: (3 * gradient,))
MESH = Mesh(np.array(jax.devices()[:1]), ("items",))
WRAPPED = {
    "jit": jax.jit(conv),
    "vmap": lambda x: jax.vmap(conv)(x[:, None])[:, 0],
    "scan": lambda x: lax.scan(lambda _, item: (None, conv(item[None])[0]), None, x)[1],
    "while": lambda x: lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, conv(s[1])), (0, x))[
        1
    ],
    "cond": lambda x: lax.cond(x[0, 0, 0] < 999, conv, lambda x: x, x),
    "checkpoint": jax.checkpoint(conv),
    "shard_map": jax.shard_map(
        conv, mesh=MESH, in_specs=PartitionSpec("items"), out_specs=PartitionSpec("items")
    ),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPED)
def test_all_three_see_through(name):
    function = lambda x: WRAPPED[name](x)
    assert (half(conv(X)) != conv(X)).any()
    np.testing.assert_array_equal(aj.nn.emulate(function)(X), half(conv(X)))
    (listed,) = aj.nn.price(function)(X).layers
    assert listed.problem.batch * listed.repeats == 2
    (layer,) = aj.nn.drift(function)(X).layers
    assert 0 < layer.error == layer.local_error < 2**-11
    if name != "while":
        gradients = (
            jax.grad(lambda x, f=f: f(x).sum())(X) for f in (aj.nn.emulate(function), function)
        )
        np.testing.assert_array_equal(*gradients)


def test_a_sum_that_is_also_read_elsewhere_is_rounded_before_its_bias():
    bias = whole_numbers(2, 1, 4, 1)
    function = lambda x, flag: {"both": ((out := conv(x)), out + bias), "flag": flag}
    result = aj.nn.emulate(function)(X, flag="kept")
    np.testing.assert_array_equal(result["both"][1], half(conv(X)) + bias)
    assert result["flag"] == "kept"


def test_what_cannot_be_taken_is_named_with_its_share():
    def function(x):
        return conv(x), conv(jnp.int32(x), jnp.int32(WEIGHT)), x @ jnp.ones((9, 24))

    with pytest.warns(UserWarning, match=r"test_any_function.py:\d+: it is of int32"):
        aj.nn.emulate(function)(X)
    listing = aj.nn.price(function)(jax.ShapeDtypeStruct(X.shape, X.dtype))
    assert ([*listing.left_shares.values()], listing.product_share) == ([0.25], 0.5)
    assert "only floats are modelled. (25.0% of the work)" in str(listing)
    with refused("backward='half' is unknown"):
        aj.nn.emulate(conv, backward="half")


def test_a_layer_with_no_tiling_is_emulated_with_a_warning_and_is_not_priced():
    weights = {"wide": WEIGHT}
    x = whole_numbers(2, 1, 4, 200)
    function = lambda weights, x: lax.conv(x, weights["wide"], (64,), "VALID")
    reason = "no tiling exists: strideW=64 must be at most 63."
    emulated = aj.nn.emulate(function)
    # The second call runs what the first compiled, and must still warn.
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"emulate runs \['wide'\]") as caught:
            out = emulated(weights, x)
        assert f"with the smallest tiles, because {reason}" in str(caught[0].message)
        assert caught[0].filename == __file__
    np.testing.assert_array_equal(out, half(function(weights, x)))
    with pytest.warns(UserWarning, match=r"drift runs \['wide'\] with the smallest tiles"):
        aj.nn.drift(function)(weights, x)
    assert aj.nn.price(function)(weights, x).left == {"['wide']": reason}


@pytest.mark.parametrize("api", [aj.nn.emulate, aj.nn.drift, aj.nn.price])
@pytest.mark.parametrize("dtype", ["float64", "int16", "float8_e5m2"])
def test_a_type_that_the_cube_lacks_is_refused(api, dtype):
    with refused(f"{dtype} is not (modelled|supported)"):
        api(conv, dtype=dtype)


@pytest.mark.slow
def test_device_gradients_are_rounded_and_saturation_clamps():
    layer = aj.nn.Conv3d(
        4, 4, (1, 1, 3), padding="SAME", use_bias=False, backward="device", saturate=True, key=KEY
    )
    layer = eqx.tree_at(lambda each: each.weight, layer, WEIGHT[:, :, None, None])
    as_a_layer = lambda x: jax.vmap(layer)(x[:, :, None, None])[:, :, 0, 0]
    seed = whole_numbers(3, *X.shape) + 1 / 4096
    for function in (aj.nn.emulate(conv, backward="device", saturate=True), as_a_layer):
        pull_back = jax.vjp(function, X)[1]
        np.testing.assert_allclose(
            pull_back(seed)[0], half(jax.vjp(conv, X)[1](half(seed))[0]), atol=0
        )
        assert not pull_back(seed * 1e-10)[0].any()
        np.testing.assert_array_equal(function(64 * X), half(np.clip(conv(64 * X), -65504, 65504)))
    assert jax.vjp(aj.nn.emulate(conv), X)[1](seed * 1e-10)[0].any()


@pytest.mark.slow
def test_equinox_and_flax_models_by_their_own_names():
    nnx = flax_or_skip()

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.down = nnx.Conv(4, 4, (3, 3), strides=2, feature_group_count=4, rngs=rngs)
            self.up = nnx.ConvTranspose(4, 2, (2, 2), strides=2, rngs=rngs)

        def __call__(self, x):
            return self.up(self.down(x))

    layers = [
        eqx.nn.Conv2d(4, 4, 3, 2, groups=4, key=KEY),
        eqx.nn.ConvTranspose2d(4, 2, 2, 2, key=KEY),
    ]
    fill = lambda model: jax.tree.map(
        lambda leaf: whole_numbers(4, *leaf.shape, most=3) + 0 * leaf, model
    )
    flax_model, equinox_model = fill(Block(nnx.Rngs(0))), fill(eqx.nn.Sequential(layers))
    x = whole_numbers(5, 4, 4, 4, 4, most=200)
    for function, stages, names in (
        (flax_model, (flax_model.down, flax_model.up), ["down", "up"]),
        (jax.vmap(equinox_model), map(jax.vmap, equinox_model.layers), ["layers[0]", "layers[1]"]),
    ):
        first, second = stages
        with warnings.catch_warnings(action="error"):
            np.testing.assert_array_equal(aj.nn.emulate(function)(x), half(second(half(first(x)))))
        listing = aj.nn.price(function)(x)
        assert [(each.name, each.problem.bias) for each in listing.layers] == [
            (n, True) for n in names
        ]
    with pytest.warns(UserWarning, match="aj.nn.emulate"):
        aj.nn.swap_convolutions(flax_model)


@pytest.mark.slow
def test_drift_names_the_first_layer_to_overflow():
    def network(weights, x):
        return conv(conv(conv(x, weights["a"]), weights["<b>"]), weights["c"])

    weights = {"a": WEIGHT / 64, "<b>": WEIGHT * 64, "c": WEIGHT / 2.0**40}
    report = aj.nn.drift(network)(weights, X)
    assert (report.first_overflow, report.layers[1].name) == (1, "['<b>']")
    assert report.layers[0].peak == np.abs(conv(X, weights["a"])).max()
    assert report.layers[1].peak_share > 1
    assert not report.layers[2].overflows
    assert "['<b>'] is the first to overflow" in str(report)
    assert "<b>" not in report._repr_html_()
    assert report.records()[0]["local_error"] == report.layers[0].error
    assert aj.plot.drift(report)._repr_png_().startswith(b"\x89PNG")
    assert aj.nn.drift(network, dtype="bf16")(weights, X).first_overflow is None
    assert aj.nn.drift(conv)(X / 2**30).layers[0].underflow > 0.9


def test_a_patch_embedding_is_priced_as_a_matrix_product():
    layer = eqx.nn.Conv3d(3, 1280, (2, 14, 14), (2, 14, 14), use_bias=False, key=KEY)
    listing = aj.nn.price(jax.vmap(layer))(jax.ShapeDtypeStruct((1024, 3, 2, 14, 14), "float32"))
    assert 20 < listing.microseconds < 45
    assert "matrix product" in json.loads(json.dumps(listing.records()))[0]["remark"]


@pytest.mark.slow
def test_a_search_prices_lower_and_our_own_layers_are_left_as_they_are():
    layer, x = aj.nn.Conv3d(40, 24, 3, compute_dtype="bf16", key=KEY), whole_numbers(6, 40, 4, 9, 9)
    np.testing.assert_array_equal(aj.nn.emulate(layer)(x), layer(x))
    default, best, api = (
        aj.nn.price(layer, tiling=name)(x) for name in ("default", "search", "api")
    )
    assert api.microseconds >= best.microseconds <= default.microseconds
    assert (api.layers[0].tiling.kBL1, api.layers[0].problem.dtype) == (0, "bfloat16")
    assert len(aj.plot.tiling(best.layers[0].tiling, best.layers[0].problem).axes) == 4
    assert aj.plot.errors(aj.verify(x, x + 1)).axes


def test_a_swap_can_be_changed_and_undone():
    plain = eqx.nn.Sequential([eqx.nn.Conv3d(2, 2, 3, padding=1, groups=2, key=KEY)])
    again = aj.nn.swap_convolutions(
        aj.nn.swap_convolutions(plain).model, compute_dtype="bf16"
    ).model
    assert again.layers[0].compute_dtype == "bfloat16"
    assert eqx.tree_equal(aj.nn.restore_convolutions(again), plain)
