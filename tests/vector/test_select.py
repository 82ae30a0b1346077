import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from tests.reference import vector as reference
from tests.support import (
    BF16,
    assert_same_bits,
    every_pattern,
    published_examples,
    random_bits,
    refused,
)


@settings(max_examples=30)
@given(
    dtype=st.sampled_from(["f2", "f4", BF16, "u2"]),
    word=st.sampled_from(["u1", "u2", "u4", "u8"]),
    mode=st.integers(0, 2),
    mask=st.integers(0, 64) | st.tuples(st.integers(0, 2**64 - 1), st.just(0)),
    repeats=st.integers(0, 3),
    strides=st.tuples(st.integers(1, 3), *[st.integers(0, 3)] * 2, *[st.integers(0, 20)] * 3),
)
def test_strided_calls_match_the_reference(dtype, word, mode, mask, repeats, strides):
    a, b, dst = random_bits((3, 1200), dtype)
    bits, b = random_bits((48,), word), b[0] if mode == 1 else b
    form = {"mask": mask, "repeat_time": repeats, "repeat_params": strides}
    expected = reference.select(bits, a, b, mode, mask, repeats, strides, dst)
    assert_same_bits(aj.select(bits, a, b, mode, **form, dst=dst, soc="350"), expected)


@pytest.mark.parametrize("dtype", ["i1", "f4", "i8", "c8"])
def test_any_count_between_views(dtype):
    a, b, dst = random_bits((3, 2, 200), dtype)
    bits, expected = random_bits((41,), "u1"), dst.copy()
    takes_a = np.unpackbits(bits[32:], bitorder="little")[:70] == 1
    expected[:, 64:134] = np.where(takes_a, a[:, 32:102], b[:, :70])
    view = lambda array, offset: aj.LocalTensor(array, "350")[offset]
    assert_same_bits(
        aj.select(view(bits, 32), view(a, 32), b, count=70, dst=view(dst, 64)), expected
    )


def test_every_bit_survives_a_callers_jit():
    x, bits = every_pattern(BF16), random_bits((8192,), "u1")
    choose = jax.jit(lambda x, dst: aj.select(bits, x, x, dst=dst, soc="350"))
    assert_same_bits(choose(x, np.append(x, x)), np.append(x, x))


def test_compare_then_select_is_an_activation():
    def leaky(x, slope):
        return aj.select(aj.compares(x, 0, "GT"), x, slope * x)

    x = jnp.linspace(-1, 1, 128, dtype="f4").reshape(2, 64)
    np.testing.assert_array_equal(leaky(x, 0.5), jax.nn.leaky_relu(x, 0.5))
    dx, dslope = jax.jit(jax.grad(lambda *a: jax.vmap(leaky, (0, None))(*a).sum(), (0, 1)))(x, 0.5)
    np.testing.assert_array_equal(dx, np.where(x > 0, 1, 0.5))
    np.testing.assert_allclose(dslope, x[0].sum(), 1e-6)


def test_gradients_reach_the_scalar_and_the_kept_part_of_dst():
    def total(a, scalar, dst):
        return aj.select(np.uint8([0b0001]), a, scalar, mask=4, repeat_time=1, dst=dst).sum()

    da, dscalar, ddst = jax.grad(total, (0, 1, 2))(*map(jnp.float32, ([1] * 4, 2, [3] * 6)))
    assert (da.tolist(), dscalar, ddst.tolist()) == ([1, 0, 0, 0], 3, [0, 0, 0, 0, 1, 1])


def test_either_source_may_be_the_scalar_on_the_350():
    assert aj.select(np.uint8([1]), 9, np.int16([1, 2]), soc="350").tolist() == [9, 2]


BITS, X = np.zeros(16, "u1"), np.zeros(128, "f2")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((BITS[:15], X, X), {}, "sel_mask has 15 elements, but the call reads 16"),
        ((BITS != 0, X, X), {}, "pack_bits"),
        ((BITS, X, X, 1), {}, "takes a scalar"),
        ((BITS, X, 0, 2), {}, "takes two tensors"),
        ((BITS, 0, X), {}, "scalar first"),
        ((BITS, 0, 0), {}, "both scalars"),
        ((BITS, X, X[:5]), {}, "make them equal"),
        ((BITS, X, X), {"soc": "training"}, "sel_mode=2: not available on training"),
        ((BITS, X.view("i2"), 0), {}, "supported on 350"),
        ((BITS, X.view("i1"), 0), {"soc": "350", "repeat_time": 1}, "int8 is not supported"),
        ((BITS, X, X), {"repeat_time": 1, "repeat_params": [0, 1, 1, 8, 8, 8]}, "dstBlkStride=0"),
        ((BITS, X, X), {"dst": X[:100]}, "dst has 100 elements, but the call writes 128"),
    ],
)
def test_refusals(arguments, options, message):
    with refused(message):
        aj.select(*arguments, **options)


def test_strict_counts_the_scratch_space_of_modes_1_and_2():
    x, bits = np.zeros(31_000, "f2"), np.zeros(3875, "u1")
    assert aj.select(bits, x, x, 0, strict=True).shape == x.shape
    with refused("scratch 8192"):
        aj.select(bits, x, x, strict=True)


def test_published_examples():
    for example in published_examples("Select"):
        params, inputs = example["params"], example["inputs"]
        a, b = np.float32(inputs["src0"]), np.float32(inputs.get("src1", inputs.get("scalar")))
        if "sel_mode" in params:
            actual = aj.select(np.uint8(inputs["sel_mask"]), a, b, params["sel_mode"])
        else:
            bits, lanes = (aj.pack_bits(np.bool_(inputs[k])) for k in ("sel_bits", "mask_lanes"))
            dst = np.float32(inputs["dst_before"])
            actual = aj.select(bits, a, b, mask=[int(lanes[0]), 0], repeat_time=1, dst=dst)
        assert_same_bits(actual, np.float32(example["right"]))
