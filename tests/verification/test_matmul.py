"""The verdict on a matrix product, through every door."""

import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.reference import layouts, scaling
from tests.support import BF16, refused


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def float32_product(a, b):
    return np.float32(a) @ np.float32(b)


def stepped(values, steps):
    """Move the first value so many steps of its type away from zero."""
    bits = values.copy().view(f"u{values.itemsize}")
    bits.flat[0] += steps
    return bits.view(values.dtype)


@pytest.mark.parametrize("depth", [1, 300, 70_000])
@pytest.mark.parametrize("dtype", ["float16", BF16, "float32"], ids=str)
def test_right_passes_and_barely_wrong_fails(depth, dtype):
    a, b = normal((9, depth), dtype), normal((depth, 8), dtype, 1)
    one_by_one = np.cumsum(np.float32(a)[:, :, None] * np.float32(b)[None], axis=1)[:, -1]
    assert aj.verify_matmul(one_by_one, a, b)
    assert aj.verify_matmul(one_by_one.astype(dtype), a, b)
    assert aj.verify_matmul(aj.matmul(a, b), a, b)
    assert not aj.verify_matmul(one_by_one * np.float32(1.001), a, b)
    assert not aj.verify_matmul(float32_product(a[:, 1:], b[1:]).astype(dtype), a, b)


@pytest.mark.parametrize("standard", [None, "exact"])
@pytest.mark.parametrize("shapes", [((2, 1, 5, 40), (3, 40, 4)), ((2, 5, 40), (2, 40, 4))])
def test_under_jit(shapes, standard):
    a, b, bias = normal(shapes[0], "float16"), normal(shapes[1], "float16", 1), normal(4, "float32")
    right = (a.astype(float) @ b.astype(float) + bias).astype("float16")
    verify = jax.jit(lambda actual: aj.verify_matmul(actual, a, b, bias, standard=standard))
    assert verify(right)
    assert not verify(stepped(right, 2))


def test_hf32_is_told_from_float32():
    a, b = normal((16, 512), "float32"), normal((512, 16), "float32", 1)
    for ran, judged in np.ndindex(2, 2):
        result = aj.matmul(a, b, hf32=bool(ran))
        assert bool(aj.verify_matmul(result, a, b, hf32=bool(judged))) == (ran == judged)


@pytest.mark.parametrize(("dtype", "c0"), [("float16", 16), ("float32", 16), ("float32", 8)])
def test_nz(dtype, c0):
    a, b = normal((2, 20, 40), "float16"), normal((40, 24), "float16", 1)
    right = float32_product(a, b).astype(dtype)
    result = aj.convert_format(right, "ND", "NZ", c0=c0)
    assert aj.verify_matmul(result, a, layouts.store(b, "NZ", 16), b_shape=b.shape)
    right[1, 19, 23] += 1
    wrong = aj.verify_matmul(aj.convert_format(right, "ND", "NZ", c0=c0), a, b).wrong
    assert np.argwhere(wrong).tolist() == [[1, 19, 23]]
    with refused("or in NZ"):
        aj.verify_matmul(right[0], a, b)


def test_errors_are_placed_by_tile():
    a, b = normal((2, 200, 16), "float16"), normal((16, 150), "float16", 1)
    bias = normal(150, "float16", 2)
    right = np.array(aj.matmul(a, b, bias))
    actual = right.copy()
    actual[1, 64:128, 32:64] *= 2
    result = aj.verify_matmul(actual, a, b, bias, tile=(64, 32))
    assert "one tile batch=[1] m=64..127 n=32..63" in result.causes()["one_tile"]
    assert "In 1 of 40 tiles" in result.explain()

    actual = right.copy()
    actual[:, :, 128:] = 0
    causes = aj.verify_matmul(actual, a, b, bias, tile=(64, 32)).causes()
    assert list(causes) == ["never_written", "tail_tiles"]
    assert list(aj.verify_matmul(aj.matmul(a, b), a, b, bias).causes()) == ["bias_missing"]
    with refused(r"must be \(M, N\)"):
        aj.verify_matmul(right, a, b, tile=(64,))


def int8_case():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape).astype("int8") for shape in ((6, 2000), (2000, 5)))
    return a, b, a.astype(np.int64) @ b.astype(np.int64), np.float32(rng.uniform(0.001, 0.01, 5))


@pytest.mark.parametrize("door", [lambda f: f, jax.jit], ids=["host", "jit"])
def test_int8_is_exact_but_for_one_step_on_the_fixpipe(door):
    a, b, sums, scale = int8_case()
    bias = np.arange(5) * 999
    for right, given, keywords, steps in (
        (np.int32(sums + bias), np.int32(bias), {}, 0),
        (scaling.vector(sums, scale, bias, "float16"), np.float32(bias), {"scale": scale}, 0),
        (
            scaling.fixpipe(sums, scale, bias, "float16"),
            np.int32(bias),
            {"scale": aj.pack_scale(scale)},
            1,
        ),
    ):
        verify = door(lambda actual, v=given, k=keywords: aj.verify_matmul(actual, a, b, v, **k))
        assert verify(right).warnings == []
        assert verify(stepped(right, steps))
        assert verify(stepped(right, steps + 1)).figures["wrong"] == 1


def test_a_result_that_mostly_overflows_gets_a_warning():
    a, b, _, _ = int8_case()
    for saturate in (False, True):
        result = aj.matmul(a, b, scale=1.0, saturate=saturate)
        (warning,) = aj.verify_matmul(result, a, b, scale=1.0, saturate=saturate).warnings
        assert "tests little" in warning


@pytest.mark.parametrize("cases", [3, 70])
def test_stacks(cases):
    a, b = normal((cases, 6, 50), "float16"), normal((7, 50), "float16", 1)
    actual = float32_product(a, b.T)
    actual[2, 5, 6] *= 1.001
    result = aj.validate_batch("matmul", a, actual, b=b, transpose_b=True, tile=(4, 4))
    assert result.elements.tolist() == [[2, 5, 6]]
    assert "tile m=4..5 n=4..6" in result.explain()


def test_stacks_of_int8():
    a, b, sums, scale = int8_case()
    right = scaling.fixpipe(sums, scale, None, "float16")
    actual = np.stack([right, stepped(right, 1), stepped(right, 2)])
    packed = np.asarray(aj.pack_scale(scale))
    result = aj.validate_batch(aj.matmul, np.stack([a] * 3), actual, b=b, scale=packed)
    assert result.failing.tolist() == [2]


def test_the_rule_ulp_by_itself():
    golden = np.float16([1, 0, 65504, np.nan, np.inf])
    assert aj.verify(np.float16([1.001, -6e-8, np.inf, -np.nan, np.inf]), golden, "ulp")
    wrong = aj.verify(np.float16([1.002, 1.2e-7, 65000, np.inf, np.nan]), golden, "ulp").wrong
    assert wrong.all()
    assert aj.verify(np.float16([1.002]), golden[:1], "ulp", ulps=2)
    assert aj.verify(np.float16([6e-8]), np.float16([6e-8]), "ulp").warnings
    with refused("ulp is for"):
        aj.verify(np.int32([1]), np.int32([1]), "ulp")
