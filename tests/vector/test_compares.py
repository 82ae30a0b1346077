import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.dtypes import as_dtype
from tests.reference import vector as reference
from tests.support import BF16, every_pattern, published_examples, random_bits, refused


@pytest.mark.parametrize("mode", reference.MODES)
@pytest.mark.parametrize(("dtype", "soc"), [("f2", "A2"), (BF16, "350"), ("i2", "200I")])
def test_every_16_bit_pattern_against_edge_scalars(dtype, soc, mode):
    x = every_pattern(dtype)
    for scalar in x[[0, 1, 0x3C00, 0x7C00, 0x7F80, 0x7FFF, 0x8000, 0x8001]]:
        expected = reference.compare(x, np.full_like(x, scalar), mode, soc != "A2")
        np.testing.assert_array_equal(aj.compares(x, scalar, mode, soc=soc), expected)


@pytest.mark.parametrize("dtype", ["i1", "u4", "f4", "i8", "u8"])
def test_the_scalar_may_come_first_on_the_350(dtype):
    x = random_bits((3, 256), dtype)
    expected = reference.compare(np.full_like(x, x[1, 9]), x, "LT", True)
    np.testing.assert_array_equal(aj.compares(x[1, 9], x, "LT", soc="350"), expected)
    np.testing.assert_array_equal(aj.compares(x, x[1, 9].item(), "GT", soc="350"), expected)


@pytest.mark.parametrize(("soc", "mask_acts"), [("A2", False), ("350", True)])
def test_strided_repeats_into_a_view(soc, mask_acts):
    x, dst = random_bits((900,), "f4"), random_bits((64,), "u1")
    params = aj.UnaryRepeatParams(srcBlkStride=2, srcRepStride=20)
    lanes, expected = reference.read_repeats(x[8:], 3, 2, 20), dst.copy()
    expected[32:56] = reference.compare(lanes, np.zeros_like(lanes), "GT", True)
    expected[32:56].reshape(3, 8)[:, 5:] *= not mask_acts
    src, to = aj.LocalTensor(x, soc)[8], aj.LocalTensor(dst)[32]
    actual = aj.compares(src, 0, "GT", mask=40, repeat_time=3, repeat_params=params, dst=to)
    np.testing.assert_array_equal(actual, expected)


def test_the_scalar_may_be_traced():
    x = np.arange(128, dtype="f2")
    below = lambda limit: aj.unpack_bits(aj.compares(x, limit, "LT")).sum()
    assert jax.jit(below)(2.5) == 3
    assert jax.vmap(below)(jnp.float16([0, 5, 200])).tolist() == [0, 5, 128]


@pytest.mark.parametrize(
    ("dtype", "scalar", "options", "message"),
    [
        ("f2", 1e5, {}, "does not fit float16"),
        ("i2", 2.5, {"soc": "350"}, "does not fit int16"),
        ("u2", -1, {"soc": "350"}, "does not fit uint16"),
        ("f2", "1", {}, "not a float16 value"),
        ("f2", jnp.float32(1), {}, "scalar is float32 and the tensor float16"),
        ("f2", np.ones(128, "f2"), {}, "use compare"),
        ("i4", 1, {}, "only with EQ, and would silently compute EQ for LT"),
        ("f8", 1, {"soc": "350"}, "takes float64 only with EQ"),
        ("i2", 1, {}, "supported on 350 and 200I"),
        ("i1", 1, {"soc": "350", "repeat_time": 1}, "with repeat_time: int8 is not supported"),
        ("f2", 1, {"soc": "training"}, "not available on training"),
        ("f2", 1, {"count": 100}, "pad to 128"),
        ("f2", 1, {"dst": np.zeros(32, "i1")}, "a bitmask is uint8"),
        ("f2", 1, {"repeat_time": 1, "repeat_params": aj.BinaryRepeatParams()}, "UnaryRepeat"),
    ],
)
def test_refusals(dtype, scalar, options, message):
    with refused(message):
        aj.compares(np.zeros(256, dtype), scalar, "LT", **options)


def test_the_scalar_comes_second_elsewhere():
    with refused("scalar first: not available on A2; it is on 350"):
        aj.compares(1, np.zeros(128, "f2"), "LT")


@pytest.mark.slow
def test_published_examples():
    for example in published_examples("Compares", "Reg.Compares"):
        params, inputs = example["params"], example["inputs"]
        dtype = as_dtype(params["dtype"])
        x = np.array(inputs["src0"], "f8").astype(dtype)
        if "table" in params:
            soc = params["product"].split("/")[0]
            masks = (
                aj.compares(np.resize(x, 128), float(scalar), params["mode"], soc=soc)
                for scalar in inputs["src1"]
            )
            actual = np.transpose([aj.unpack_bits(mask, len(x)) for mask in masks])
        else:
            actual = aj.compares(x, inputs["scalar"], params["mode"], count=params["count"])
        np.testing.assert_array_equal(actual, example["right"], example["id"])
