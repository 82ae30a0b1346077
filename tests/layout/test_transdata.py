import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ascendjax as aj
from tests.reference import layouts as ref
from tests.support import (
    BF16,
    assert_same_bits,
    every_pattern,
    published_examples,
    random_bits,
    refused,
)

BLOCKED = ["NDC1HWC0", "FRACTAL_Z_3D"]
TYPES = ["float16", BF16, "int16", "uint16"]


def check_both_ways(items, blocked, wrap=lambda f: f):
    """Inputs hold 123 in every tail and pad lane; outputs must hold zeros."""
    shape = items.shape[1:]
    stack = lambda store: np.stack([store(item) for item in items])
    forward = wrap(lambda x: aj.trans_data(x, "NCDHW", blocked, shape))
    backward = wrap(lambda x: aj.trans_data(x, blocked, "NCDHW", shape))
    assert_same_bits(
        forward(stack(lambda x: ref.pad_hw(x, 123))), stack(lambda x: ref.store(x, blocked))
    )
    assert_same_bits(backward(stack(lambda x: ref.store(x, blocked, fill=123))), stack(ref.pad_hw))


@given(
    st.tuples(*(st.integers(1, most) for most in (2, 19, 35, 3, 4, 8))),
    st.sampled_from(BLOCKED),
    st.sampled_from(TYPES),
)
@pytest.mark.slow
def test_any_shape_matches_the_index_laws(shape, blocked, dtype):
    check_both_ways(random_bits(shape, dtype), blocked)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: jax.jit(jax.vmap(f))], ids=["direct", "jit"]
)
@pytest.mark.parametrize("blocked", BLOCKED)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.slow
def test_every_16_bit_pattern(dtype, blocked, wrap, full_compile):
    for shape in [(1, 17, 35, 3, 5, 9), (1, 1, 1, 1, 1, 2**16 + 1), (1, 32, 32, 4, 4, 4)]:
        check_both_ways(np.resize(every_pattern(dtype), shape), blocked, wrap)


def test_depth_is_outside_the_channel_blocks():
    x = np.arange(2 * 32 * 16, dtype="int16").reshape(1, 32, 2, 2, 8)
    y = aj.trans_data(x, "NCDHW", "NDC1HWC0", x.shape, dst_shape=(1, 2, 2, 2, 8, 16), tmp_size=2112)
    assert (y[0, 1, 0, 0, 0, 0], y[0, 0, 1, 0, 0, 0]) == (16, 512)


def test_published_examples():
    for example in published_examples("TransData"):
        shape, dst_shape = example["params"]["src_shape"], example["params"]["dst_shape"]
        source = np.arange(np.prod(shape), dtype="float16").reshape(shape)
        result = aj.trans_data(source, "NCDHW", "NDC1HWC0", shape, dst_shape=dst_shape)
        assert result.ravel().tolist() == example["right"]


def test_the_gradient_skips_the_tail():
    loss = lambda x: aj.trans_data(x, "NCDHW", "FRACTAL_Z_3D", (2, 3, 1, 3, 5)).sum()
    gradient = jax.grad(loss)(jnp.ones((2, 3, 1, 16), BF16))
    assert_same_bits(gradient, ref.pad_hw(np.ones((2, 3, 1, 3, 5), BF16)))


@pytest.mark.parametrize(
    ("src", "dst", "shape", "size"),
    [
        ("NCDHW", "NDC1HWC0", (1, 16, 2, 4, 4), 1088),
        ("NCDHW", "NDC1HWC0", (3, 17, 2, 3, 6), 4224),
        ("NDC1HWC0", "NCDHW", (3, 17, 2, 3, 6), 4608),
        ("NCDHW", "FRACTAL_Z_3D", (3, 17, 2, 3, 6), 2176 + 65536),
        ("NCDHW", "FRACTAL_Z_3D", (17, 1, 1, 3, 5), 960 + 16384),
        ("FRACTAL_Z_3D", "NCDHW", (16, 32, 1, 3, 5), 16384),
        ("FRACTAL_Z_3D", "NCDHW", (15, 32, 1, 3, 5), 32768),
    ],
)
def test_tmp_size(src, dst, shape, size):
    assert aj.trans_data_tmp_size(src, dst, shape, "bf16") == (size, size)


@pytest.mark.parametrize(
    ("array", "dst", "shape", "keywords", "message"),
    [
        ((1, 16, 2, 3, 5), "NDC1HWC0", (1, 16, 2, 3, 5), {}, "pad them from 15 to 16"),
        ((1, 16, 2, 16), "NDHWC", (1, 16, 2, 3, 5), {}, "not a device conversion"),
        ((1, 16, 2, 16), "NDC1HWC0", (1, 16, 2, 16), {}, "5 positive sizes"),
        ((1, 16, 2, 16), "NDC1HWC0", (1, 16, 2, 4, 4), {"tmp_size": 1087}, "needs 1088 B"),
        (
            (1, 16, 2, 16),
            "NDC1HWC0",
            (1, 16, 2, 4, 4),
            {"dst_shape": (1, 1, 2, 4, 4, 16)},
            "disagrees",
        ),
        ((1, 16, 16, 16), "FRACTAL_Z_3D", (1, 16, 16, 1, 1), {"strict": True}, "256 repeats"),
        ((1, 64, 1, 1024), "NDC1HWC0", (1, 64, 1, 32, 32), {"strict": True}, "Unified Buffer"),
    ],
)
def test_refusals(array, dst, shape, keywords, message):
    with refused(message):
        aj.trans_data(np.zeros(array, "float16"), "NCDHW", dst, shape, **keywords)


def test_strict_passes_a_call_at_the_repeat_limit():
    x = np.zeros((1, 16, 15, 16), "float16")
    assert aj.trans_data(x, "NCDHW", "FRACTAL_Z_3D", (1, 16, 15, 1, 1), strict=True).shape[0] == 15


def test_only_16_bit_types():
    with refused("float32 is not supported on A2.*no product"):
        aj.trans_data(np.zeros((1, 1, 1, 16), "float32"), "NCDHW", "NDC1HWC0", (1, 1, 1, 4, 4))
