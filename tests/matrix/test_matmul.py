"""`matmul`, against NumPy in float64 and in whole numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.reference import conv, scaling
from tests.support import BF16, assert_same_bits, refused

SHAPES = [
    ((5, 70), (70, 19)),
    ((3, 5, 33), (33, 4)),
    ((5, 33), (2, 33, 4)),
    ((2, 1, 5, 9), (1, 3, 9, 4)),
    ((1, 1, 5, 9), (1, 9, 4)),
    ((9,), (2, 9, 4)),
    ((2, 5, 9), (9,)),
    ((9,), (9,)),
]


def integers(shape, dtype, limit=4, seed=0):
    return np.random.default_rng(seed).integers(-limit, limit, shape).astype(dtype)


def stored(x, is_transposed):
    return x.swapaxes(-1, -2).copy() if is_transposed and x.ndim > 1 else x


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
@pytest.mark.parametrize(
    ("dtype", "transposes"),
    [
        ("float16", (False, True)),
        (BF16, (True, False)),
        ("float32", (True, True)),
        ("int8", (False, False)),
    ],
    ids=str,
)
def test_whole_numbers_give_numpys_product_which_passes(a_shape, b_shape, dtype, transposes):
    a, b = integers(a_shape, dtype), integers(b_shape, dtype, seed=1)
    is_integer = dtype == "int8"
    bias = integers(b_shape[-1:] if len(b_shape) > 1 else 1, "int32" if is_integer else "float32")
    expected = np.matmul(a.astype(float), b.astype(float)) + (bias if len(b_shape) > 1 else bias[0])
    expected = np.asarray(expected).astype("int32" if is_integer else dtype)
    operands = (*map(stored, (a, b), transposes), bias)
    keywords = dict(zip(("transpose_a", "transpose_b"), transposes, strict=True))
    assert_same_bits(aj.matmul(*operands, **keywords), expected)

    wrong = expected.copy()
    wrong.flat[-1] += 4
    assert aj.verify_matmul(expected, *operands, **keywords)
    assert aj.verify_matmul(wrong, *operands, **keywords).figures["wrong"] == 1


def test_sums_are_float32_and_rounded_once_to_the_type_asked_for():
    a, b = np.float16([[2048, 1, 1, 1]]), np.ones((4, 1), "float16")
    results = {name: aj.matmul(a, b, out_dtype=name).item() for name in ("half", "bf16", "float")}
    assert results == {"half": 2052, "bf16": 2048, "float": 2051}
    assert jax.jit(lambda a: aj.matmul(a, b).astype("float32"))(a).item() == 2052
    # The bias is not rounded to the operands' type.
    assert aj.matmul(a, b, np.float32([2**-8]), out_dtype="float32").item() == 2051 + 2**-8


@pytest.mark.parametrize(("soc", "bits"), [("A2", 11), ("350", 10)])
def test_hf32_rounds_the_operands(soc, bits):
    a = np.random.default_rng(0).standard_normal((40, 1)).astype("float32")
    one = np.ones((1, 1), "float32")
    assert_same_bits(aj.matmul(a, one, hf32=True, soc=soc), np.float32(conv.hf32(a, bits)))


def test_saturation():
    a, b = np.float16([[300], [np.nan]]), np.float16([[300]])
    assert np.isinf(aj.matmul(a, b)[0, 0])
    assert aj.matmul(a, b, saturate=True).tolist() == [[65504], [0]]


def test_gradients_and_vmap():
    a, b, bias = integers((3, 5, 7), "float16"), integers((4, 7), "float16"), integers(4, "float32")
    loss = lambda f: lambda *arguments: (f(*arguments).astype("float32") ** 2).sum()
    ours = lambda a, b, bias: aj.matmul(a, b, bias, transpose_b=True)
    plain = lambda a, b, bias: jnp.float32(a) @ jnp.float32(b.T)[None] + bias[None, None]
    gradients = (jax.grad(loss(f), (0, 1, 2))(a, b, bias) for f in (ours, plain))
    for actual, expected in zip(*gradients, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert_same_bits(jax.vmap(ours, (0, None, None))(a, b, bias), ours(a, b, bias))


def test_a_float32_result_keeps_its_gradient_wide_until_the_end():
    a, b = np.float16([[1]]), np.float16([[1024]])
    assert jax.grad(lambda a: 1e-8 * aj.matmul(a, b, out_dtype="float32").sum())(a).item() > 0


@pytest.mark.parametrize("dtype", ["float16", BF16], ids=str)
@pytest.mark.parametrize("columns", [(), (23,)])
def test_both_paths_of_int8(dtype, columns):
    rng = np.random.default_rng(0)
    a, b = integers((31, 1500), "int8", 128), integers((1500, 23), "int8", 128, seed=1)
    scale = rng.uniform(-0.01, 0.01, columns).astype("float32")
    sums = a.astype(np.int64) @ b.astype(np.int64)
    late, early = rng.normal(0, 99, 23).astype(dtype), integers(23, "int32", 2**20)
    jitted = jax.jit(lambda bias, scale: aj.matmul(a, b, bias, scale=scale, out_dtype=dtype))
    assert_same_bits(jitted(late, scale), scaling.vector(sums, scale, late, dtype))
    assert_same_bits(
        jitted(early, aj.pack_scale(scale)), scaling.fixpipe(sums, scale, early, dtype)
    )


def test_the_multiply_and_the_add_do_not_fuse():
    a, b = np.full((64, 1), 100, "int8"), np.full((1, 64), 10, "int8")
    scale, bias = np.full(64, 0.1, "float32"), np.full(64, -100, "float32")
    assert not jax.jit(lambda *arguments: aj.matmul(*arguments, scale=scale))(a, b, bias).any()


def test_int32_saturates():
    a = np.full((1, 140_000), -128, "int8")
    b = np.stack([a[0], -1 - a[0], a[0] // 2], axis=1)
    expected = np.int32([[2**31 - 1, -(2**31), 140_000 * 128 * 64]])
    assert_same_bits(aj.matmul(a, b), expected)
    assert aj.verify_matmul(expected, a, b)
    assert aj.matmul(a[:, :1], b[:1], np.int32([2**31 - 9, 9 - 2**31, 0])).tolist() == [
        [2**31 - 1, -(2**31), 8192]
    ]


def test_a_packed_scale():
    words = np.asarray(aj.pack_scale([0.1, -2, 0.0]))
    assert words.dtype == np.uint64
    assert (words ^ np.uint64(2**46)).tolist() == [0x3DCCC000, 0xC0000000, 0]
    one = np.ones((1, 1), "int8")
    # The bits below the scale, and those above it, are ignored.
    assert aj.matmul(one, one, scale=np.int64(0x7F_3DCC_DFFF)).item() == 0.0999755859375
    for bad in (np.inf, np.nan, 1e-40):
        with refused("takes no scale"):
            aj.pack_scale(bad)


HALF, BYTE = np.ones((2, 2), "float16"), np.ones((2, 2), "int8")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((HALF, HALF[:1]), {}, "has K=1"),
        ((HALF, BYTE), {}, "cast one"),
        ((np.stack([HALF] * 2), np.stack([HALF] * 3)), {}, "do not broadcast"),
        ((HALF[:0], HALF), {}, "holds no matrix"),
        ((HALF, HALF, np.ones(3, "float16")), {}, "takes 2 values"),
        ((BYTE, BYTE, np.ones(2, "float32")), {}, "of int32"),
        ((BYTE, BYTE), {"out_dtype": "float16"}, "give a scale"),
        ((BYTE, BYTE), {"scale": 1.0, "out_dtype": "int8"}, "not modelled"),
        ((BYTE, BYTE), {"scale": np.ones(2)}, "scale is float64"),
        ((BYTE, BYTE), {"scale": np.ones(3, "float32")}, "one for each of 2"),
        ((HALF, HALF), {"scale": 1.0}, "not modelled"),
        ((HALF, HALF), {"out_dtype": "int8"}, "not modelled"),
        ((HALF, HALF), {"hf32": True}, "is for float32"),
        ((HALF.astype("int4"),) * 2, {}, "int4 is not modelled"),
    ],
)
def test_refusals(arguments, keywords, message):
    with refused(message):
        aj.matmul(*arguments, **keywords)
