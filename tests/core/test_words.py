import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.support import assert_same_bits, random_bits, refused


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_all_64_bits_cross_jit_and_vmap(dtype, x64):
    data = random_bits((3, 5), dtype)
    with jax.enable_x64(x64):
        moved = jax.jit(jax.vmap(lambda words: words[::-1], in_axes=-1))(aj.Words64(data))
    assert_same_bits(moved, data.T[:, ::-1])


def test_any_byte_order_stride_or_rank():
    data = random_bits((4, 6), "int64")
    assert_same_bits(aj.Words64(data.astype(">i8")), data)
    assert_same_bits(aj.Words64(data.T[::2]), data.T[::2])
    assert np.asarray(aj.Words64(np.int64(-(2**40)))) == -(2**40)
    with jax.enable_x64():
        assert_same_bits(aj.Words64(jnp.asarray(data)), data)


def test_from_halves():
    low, high = np.uint32([1]), np.uint32([2**32 - 1])
    assert np.asarray(aj.Words64.from_halves(low, high, "int64")).tolist() == [1 - 2**32]
    with refused("both must be uint32"):
        aj.Words64.from_halves(low, high.view("int32"), "int64")
    with refused("not uint32"):
        aj.Words64(low)
