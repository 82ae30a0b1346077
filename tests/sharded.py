"""Every kind of operation on a sharded batch. `test_sharding.py` runs this on four devices."""

import contextlib
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ascendjax as aj
from tests.conv.cases import blocked

DEVICES = 4
BATCH = 8
KINDS = pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto], ids=str)
rng = np.random.default_rng(0)


def integers(*shape, dtype="float16"):
    return rng.integers(-2, 3, shape).astype(dtype)


def with_gradients(function):
    def call(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(result % 2)

    return call


X = integers(BATCH, 20, 2, 4, 5)
W = integers(18, 20, 2, 3, 3)
PROBLEM = aj.Conv3DProblem(X.shape, W.shape)
TILING = aj.get_tiling(PROBLEM)
DY = integers(*PROBLEM.output_shape)
BLOCKED_X, FRACTAL_W = map(np.asarray, blocked(X, W))
A = integers(BATCH, 128, dtype="float32")
MASK = rng.integers(0, 256, (BATCH, 16), np.uint8)
LAYER = aj.nn.Conv3d(20, 18, 2, key=jax.random.key(0))
LAYER = jax.tree.map(lambda leaf: integers(*leaf.shape, dtype="float32"), LAYER)
EMULATED = aj.nn.emulate(lambda x, w: lax.conv(x, w, (1, 1, 1), "SAME"))

# Each is a function, its arguments with a batch, and those without.
CALLS = {
    "conv3d": (with_gradients(partial(aj.conv3d, tiling=TILING)), [BLOCKED_X], [FRACTAL_W]),
    "conv3d_ncdhw": (with_gradients(aj.conv3d_ncdhw), [X], [W, integers(18)]),
    "library": (partial(aj.conv3d_ncdhw, engine="library"), [X], [W]),
    "input gradient": (partial(aj.conv3d_backprop_input, input_shape=X.shape), [DY], [W]),
    "filter gradient": (partial(aj.conv3d_backprop_filter, weight_shape=W.shape), [X, DY], []),
    "transposed": (with_gradients(partial(aj.conv3d_transpose, stride=2)), [DY], [W]),
    "matmul": (with_gradients(aj.matmul), [integers(BATCH, 64, 44)], [integers(44, 28)]),
    "matmul of rows": (with_gradients(aj.matmul), [integers(512, 44)], [integers(44, 28)]),
    "quant_conv3d": (partial(aj.quant_conv3d, scale=0.1), [np.int8(X)], [np.int8(W)]),
    "emulate": (with_gradients(EMULATED), [np.float32(X)], [np.float32(W)]),
    "layer": (with_gradients(lambda x, layer: jax.vmap(layer)(x)), [np.float32(X)], [LAYER]),
    "convert_format": (
        with_gradients(lambda x: aj.convert_format(x, "NCDHW", "NDC1HWC0")),
        [X],
        [],
    ),
    "compare": (partial(aj.compare, mode="LT"), [A.ravel(), -A.ravel()], []),
    "select": (with_gradients(lambda a, b: aj.select(MASK, a, b)), [A, -A], []),
    "gather_mask": (aj.gather_mask, [A, MASK.view("uint32")], []),
    "cast": (partial(aj.cast, dtype="half", round_mode="ODD"), [A / 7], []),
    "squeeze": (aj.reg.squeeze, [A[:, :64], A[:, 64:] > 0], []),
}


def placed(mesh, batched, shared):
    whole = NamedSharding(mesh, P())
    return *jax.device_put(batched, NamedSharding(mesh, P("data"))), *jax.device_put(shared, whole)


def mesh_of(kind):
    return jax.make_mesh((DEVICES,), ("data",), axis_types=(kind,))


def assert_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def assert_batch_stays_sharded(results):
    for result in jax.tree.leaves(results):
        if len(result) % BATCH == 0:
            assert result.addressable_shards[0].data.shape[0] == len(result) // DEVICES


@pytest.mark.parametrize("name", CALLS)
def test_the_devices_share_the_work(name):
    function, batched, shared = CALLS[name]
    function = jax.jit(function)
    alone = function.lower(*batched, *shared).compile()
    for kind in (AxisType.Explicit, AxisType.Auto):
        arguments = placed(mesh_of(kind), batched, shared)
        program = function.lower(*arguments).compile()
        results = program(*arguments)
        assert_equal(results, alone(*batched, *shared))
        assert_batch_stays_sharded(results)
        assert "all-gather" not in program.as_text()
        # Each device still prepares all the weights.
        assert program.cost_analysis()["flops"] < alone.cost_analysis()["flops"] / 3.3


def test_shardings_that_only_jit_knows():
    sharding = NamedSharding(mesh_of(AxisType.Auto), P("data"))
    function = partial(aj.conv3d_ncdhw, weight=W)
    program = jax.jit(function, in_shardings=sharding).lower(X).compile()
    alone = jax.jit(function).lower(X).compile()
    assert_equal(program(X), alone(X))
    assert program.cost_analysis()["flops"] < alone.cost_analysis()["flops"] / 3.3


@KINDS
@pytest.mark.parametrize("is_set", [False, True])
def test_two_mesh_axes_and_a_sharded_weight_without_jit(kind, is_set):
    mesh = jax.make_mesh((2, 2), ("model", "data"), axis_types=(kind, kind))
    x = jax.device_put(np.float32(X), NamedSharding(mesh, P("data")))
    weight = jax.device_put(np.float32(W), NamedSharding(mesh, P("model")))
    function = with_gradients(aj.conv3d_ncdhw)
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        results = function(x, weight)
    assert_equal(results, function(np.float32(X), np.float32(W)))
    assert results[0].sharding.spec[0] == "data"


@KINDS
def test_a_gradient_for_each_example(kind):
    function = jax.jit(jax.vmap(with_gradients(aj.conv3d_ncdhw), (0, None)))
    results = function(*placed(mesh_of(kind), [X[:, None]], [W]))
    assert_equal(results, function(X[:, None], W))
    assert_batch_stays_sharded(results)


@KINDS
def test_verdicts(kind):
    right = np.array(aj.conv3d(BLOCKED_X, FRACTAL_W, TILING))
    wrong = right.copy()
    wrong[-1, 0, 0, 0, 0, 0] += 1
    judge = jax.jit(lambda y, x, w: aj.verify_conv3d(y, x, w, TILING).passed)
    assert judge(*placed(mesh_of(kind), [right, BLOCKED_X], [FRACTAL_W]))
    assert not judge(*placed(mesh_of(kind), [wrong, BLOCKED_X], [FRACTAL_W]))


@KINDS
def test_drift_and_price(kind):
    arguments = placed(mesh_of(kind), [np.float32(X) / 7], [np.float32(W)])
    function = partial(lax.conv, window_strides=(1, 1, 1), padding="SAME")
    price = aj.nn.price(function)
    assert price(*arguments).microseconds == price(*jax.device_get(arguments)).microseconds
    assert "e-04" in str(aj.nn.drift(function)(*arguments))
