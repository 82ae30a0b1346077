"""A caller may refill its arrays as soon as a call returns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.snapshots import copy_at, snapshot
from tests.support import assert_same_bits, only_on_a_cpu

PROBLEM = aj.Conv3DProblem((1, 16, 1, 4, 4), (16, 16, 1, 1, 1), bias=True)
TILING = aj.get_tiling(PROBLEM)
X = PROBLEM.input_shape
WEIGHT = PROBLEM.weight_shape
BLOCKED_X = (1, 1, 1, 4, 4, 16)
FRACTAL = (1, 1, 16, 16)
SMALL = (256,)
LARGE = (2**17,)


def layer(x, weight):
    empty = aj.nn.Conv3d(16, 16, 1, use_bias=False, key=jax.random.key(0))
    return eqx.tree_at(lambda conv: conv.weight, empty, weight)(x)


def halves(array):
    return aj.Words64.from_halves(array.view("uint32"), array.view("uint32"), "int64")


def under_vmap(a, b):
    return jax.vmap(lambda row: aj.compare(row, b, "LT"))(jnp.array(a.tolist(), a.dtype)[None])


CALLS = {
    "verify": (aj.verify, SMALL, SMALL),
    "verify, large": (aj.verify, LARGE, LARGE),
    "verify_conv3d": (
        lambda y, x, w, b: aj.verify_conv3d(y, x, w, PROBLEM, b, data_format="NCDHW"),
        *(X, X, WEIGHT, (16,)),
    ),
    "compare": (lambda a, b: aj.compare(a, b, "LT"), SMALL, SMALL),
    "compare, large": (lambda a, b: aj.compare(a, b, "LT"), LARGE, LARGE),
    "compare under vmap": (under_vmap, LARGE, LARGE),
    "compares": (lambda a, b: aj.compares(a, b, "LT"), SMALL, ()),
    "operator": (lambda a, b: aj.LocalTensor(a) < aj.LocalTensor(b), SMALL, SMALL),
    "select": (lambda a, b: aj.select(np.full(32, 85, "uint8"), a, b), SMALL, SMALL),
    "cast": (lambda a: aj.cast(a, "float32"), SMALL),
    "fake_cast": (lambda a: aj.fake_cast(a, "int8"), SMALL),
    "gather_mask": (lambda a: aj.gather_mask(a, 1), SMALL),
    "convert_format": (lambda x: aj.convert_format(x, "NCDHW", "NDC1HWC0"), X),
    "the same format": (lambda x: aj.convert_format(x, "NCDHW", "NCDHW"), (1, 32, 1, 64, 64)),
    "trans_data": (lambda x: aj.trans_data(x, "NDC1HWC0", "NCDHW", X), BLOCKED_X),
    "load_align": (aj.reg.load_align, SMALL),
    "store_align": (aj.reg.store_align, LARGE, (128,)),
    "squeeze": (lambda a: aj.reg.squeeze(a, np.arange(128) % 2 == 0), (128,)),
    "from_halves": (halves, SMALL),
    "conv3d": (lambda x, w, b: aj.conv3d(x, w, TILING, b), BLOCKED_X, FRACTAL, (16,)),
    "conv3d_ncdhw": (aj.conv3d_ncdhw, X, WEIGHT, (16,)),
    "backprop_input": (lambda dy, w: aj.conv3d_backprop_input(dy, w, X), X, WEIGHT),
    "backprop_filter": (lambda x, dy: aj.conv3d_backprop_filter(x, dy, WEIGHT), X, X),
    "transpose": (aj.conv3d_transpose, X, WEIGHT, (16,)),
    "layer": (layer, X[1:], WEIGHT),
    "to_blocked": (aj.nn.to_blocked, X[1:]),
    "emulate": (aj.nn.emulate(lambda a, b: jnp.convolve(a, b) + b[0]), SMALL, (3,)),
}


@jax.jit
def busy_work(matrix):
    return jax.lax.fori_loop(0, 8, lambda _, m: jnp.tanh(m @ m), matrix)


def leaves_of(result):
    return [np.array(leaf) for leaf in jax.tree.leaves(result)]


def assert_reads_before_returning(function, shapes, wrap):
    rng = np.random.default_rng(0)
    values = [np.array(rng.integers(1, 9, shape), "float16") for shape in shapes]
    expected = leaves_of(function(*values))
    # JAX takes aligned memory as its own, and work that is queued first delays its reading.
    buffers = [copy_at(array, misalignment=0) for array in values]
    arguments = [wrap(buffer) for buffer in buffers]
    busy_work(jnp.ones((256, 256)))
    result = function(*arguments)
    for buffer in buffers:
        buffer[...] = 0
    for leaf, expected_leaf in zip(leaves_of(result), expected, strict=True):
        assert_same_bits(leaf, expected_leaf)


@pytest.mark.parametrize("name", CALLS)
def test_a_result_does_not_change_with_its_numpy_arguments(name):
    function, *shapes = CALLS[name]
    assert_reads_before_returning(function, shapes, wrap=np.asarray)


@pytest.mark.parametrize("name", ["verify", "compare, large", "conv3d_ncdhw", "to_blocked"])
def test_a_result_does_not_change_with_its_pytorch_arguments(name):
    torch = pytest.importorskip("torch")
    function, *shapes = CALLS[name]
    assert_reads_before_returning(function, shapes, wrap=torch.from_numpy)


@pytest.mark.parametrize("misalignment", [0, 16])
def test_verdicts_from_one_buffer(misalignment):
    golden = np.ones(2**18, "float32")
    buffer = copy_at(golden, misalignment)
    verdicts = []
    for wrong in range(10):
        buffer[wrong] = 7
        verdicts.append(aj.verify(buffer, golden, "exact"))
        buffer[wrong] = 1
    for wrong, verdict in enumerate(verdicts):
        assert f"({wrong},): 7.0, expected 1.0" in verdict.explain()


@only_on_a_cpu
def test_a_large_copy_is_the_only_one():
    copy = snapshot(copy_at(np.ones(2**16, "float32"), misalignment=20))
    assert jax.device_put(copy).unsafe_buffer_pointer() == copy.ctypes.data


def test_a_broadcast_array_stays_small():
    row = np.arange(8, dtype="float32")
    copy = snapshot(np.broadcast_to(row, (2**40, 8)))
    row[:] = 0
    assert copy.shape == (2**40, 8)
    assert copy[-1].tolist() == list(range(8))


def test_a_local_tensor_stays_a_view():
    buffer = np.zeros(64, "float32")
    tensor = aj.LocalTensor(buffer)
    buffer[0] = 1
    assert int(aj.compares(tensor, 1.0, "EQ")[0]) == 1


@pytest.mark.parametrize("misalignment", [4, 8, 60])
def test_complex_values_at_any_address(misalignment):
    values = np.random.default_rng(0).random((1, 8, 1, 64, 128), np.float32).view("complex64")
    moved = aj.convert_format(copy_at(values, misalignment), "NCDHW", "NDHWC")
    np.testing.assert_array_equal(moved, np.moveaxis(values, 1, -1))
