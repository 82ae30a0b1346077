"""`validate_batch` with a user's own function, and with stacks that are refilled afterwards."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.runs.stacks import api, kept_cases
from tests.support import refused

X = np.random.default_rng(0).standard_normal((12, 64), np.float32)


def relu_then_cast(x, mode="RINT"):
    positive = aj.compares(x, 0.0, "GT")
    return aj.cast(aj.select(positive, x, 0.0), "float16", mode)


def test_other_bits_than_those_of_bit_exact_apis_get_a_warning():
    right = np.asarray(relu_then_cast(X))
    truncated = right.copy()
    truncated[:5] = relu_then_cast(X, "TRUNC")[:5]
    result = aj.validate_batch(relu_then_cast, X, truncated)
    assert result.passed
    ((text, count),) = result.warnings.items()
    assert count == 5
    assert 'standard="exact"' in text
    assert text in result.explain()
    assert not aj.validate_batch(relu_then_cast, X, right).warnings
    assert len(aj.validate_batch(relu_then_cast, X, truncated, standard="exact").failing) == 5


def test_a_bit_exact_api_under_a_tolerance_warns_too():
    truncated = np.array(aj.cast(X, "float16", "RINT"))
    truncated[:5] = aj.cast(X, "float16", "TRUNC")[:5]
    result = aj.validate_batch("cast", X, truncated, dtype="float16", standard="mixed")
    assert result.passed
    assert list(result.warnings.values()) == [5]


@pytest.mark.parametrize(
    ("function", "warns"),
    [
        (lambda x: aj.gather_mask(x, 1)[0], True),
        (lambda x: aj.fake_cast(x, "bfloat16")[::-1], True),
        (lambda x: aj.reg.squeeze(x, aj.reg.create_mask("float32", "M3")), True),
        (lambda x: aj.convert_format(x.reshape(1, 4, 1, 4, 4), "NCDHW", "NDC1HWC0"), True),
        (lambda x: aj.cast(x * x, "float16"), False),
        (jnp.tanh, False),
    ],
)
def test_only_a_function_without_float_arithmetic_warns(function, warns):
    actual = np.stack([function(x) for x in X[:2]])
    actual.flat[0] = np.nextafter(actual.flat[0], actual.dtype.type(99))
    result = aj.validate_batch(function, X[:2], actual)
    assert result.passed
    assert bool(result.warnings) == warns


def in_place(x):
    x[x < 0] = 0
    return x


def with_a_branch(x):
    return x if x[0] > 0 else -x


def in_float64(x):
    return ((x.astype(np.float64) + 1e6) - 1e6).astype(np.float32)


def centred(x):
    return x - np.mean(x)


@pytest.mark.parametrize(
    "function", [np.tanh, np.sort, in_place, with_a_branch, in_float64, centred, np.cumsum]
)
@pytest.mark.parametrize("chunk", [None, 5])
def test_a_numpy_function(function, chunk):
    x = X.copy()
    actual = np.stack([function(row.copy()) for row in x])
    actual[[3, 11], [5, 0]] += 1
    result = aj.validate_batch(function, x, actual, standard="exact", chunk=chunk)
    assert result.elements.tolist() == [[3, 5], [11, 0]]
    assert "Case 3: FAILED" in result.explain()
    assert result.case(7).passed
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_actual_tells_which_librarys_type_is_meant(dtype):
    places = X.argmax(axis=1).astype(dtype)
    places[4] += 1
    assert aj.validate_batch(lambda x: x.argmax(), X, places).failing.tolist() == [4]


def test_methods_of_jax_arrays_stay_in_jax():
    x = jnp.asarray(X)
    assert aj.validate_batch(lambda x: x.cumsum(), x, x.cumsum(axis=1), standard="exact").passed


def test_plain_arithmetic_is_not_called_for_each_case():
    calls = []

    def function(x):
        calls.append(x)
        return x * x - x

    assert aj.validate_batch(function, X, X * X - X, standard="exact").passed
    assert len(calls) < len(X)


def test_a_numpy_function_gets_numpy_arrays_with_all_their_bits():
    def shifted(x, by):
        assert type(x) is type(by) is np.ndarray
        return x + by

    x = np.int64([[1, 2**40], [3, 2**50]])
    by = np.int64([2**33, 1])
    actual = x + by
    actual[1, 1] -= 2**50
    assert aj.validate_batch(shifted, x, actual, by=by).elements.tolist() == [[1, 1]]


def test_a_functions_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        aj.validate_batch(lambda x: np.tanh(x)[1 // 0], X, X)
    with refused("one shape and type for all cases"):
        aj.validate_batch(lambda x: x[x > 0], X, X)


@pytest.mark.parametrize("module", [np, jnp])
def test_a_function_with_several_outputs(module):
    def function(x):
        return module.maximum(x, 0), module.argmax(x).astype("int32")

    values = np.maximum(X, 0)
    places = X.argmax(axis=1).astype("int32")
    assert aj.validate_batch(function, X, (values, places)).passed
    values[2, 9] = -1
    places[4] += 1
    result = aj.validate_batch(function, X, (values, places))
    assert result.elements.tolist() == [[2, 0, 9], [4, 1, 0]]
    assert result.case(4).standard == "exact"
    for actual in (values, (values, places, places)):
        with refused("has 2 output.* a stack for each"):
            aj.validate_batch(function, X, actual)


def test_a_list_of_cases_is_one_stack():
    assert aj.validate_batch(np.tanh, X[:2], list(np.tanh(X[:2]))).passed


def compare_stacks():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 9, 64), np.int32)
    masks = np.packbits(a < b, axis=1, bitorder="little")
    masks[[4, 6]] = np.packbits(a == b, axis=1, bitorder="little")[[4, 6]]
    return "compare", (a, b), masks, {"mode": "LT", "soc": "350"}


def function_stacks():
    actual = np.tanh(X)
    actual[[4, 6], 1] = 9
    return np.tanh, (X.copy(),), actual, {}


def gradient_stacks():
    dy = np.ones((9, 1, 2, 1, 2, 2), "float16")
    actual = np.full((9, 1, 3, 1, 2, 2), 2, "float16")
    actual[[4, 6], 0, 1] = 1
    keywords = {"weight": np.ones((2, 3, 1, 1, 1), "float16"), "input_shape": actual.shape[1:]}
    return "conv3d_backprop_input", (dy,), actual, keywords


@pytest.mark.parametrize("make", [compare_stacks, function_stacks, gradient_stacks])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_report_is_about_what_was_judged(make, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(api, "_MOST_BYTES_COPIED", 0)
    op, inputs, actual, keywords = make()
    result = aj.validate_batch(op, inputs, actual, chunk=4, **keywords)
    before = (result.explain(), result.case(6).explain(), result.case(0).explain())
    assert result.failing.tolist() == [4, 6]

    for array in (*inputs, actual, keywords.get("weight", actual)):
        array[...] = 3
    assert (result.explain(), result.case(6).explain(), result.case(0).explain()) == before
    if is_large:
        with refused("case 2 has changed since it was judged"):
            result.case(2)
    else:
        assert result.case(2).passed


def test_a_mapped_stack_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_cases, "MAX_BYTES_KEPT", 2**16)
    shape = (2048, 4096)
    goldens = np.memmap(tmp_path / "goldens", "int32", "w+", shape=shape)
    actual = np.memmap(tmp_path / "actual", "int32", "w+", shape=shape)
    actual[:, 0] = 1
    aj.validate_batch(None, goldens[:64], actual[:64], chunk=64)

    tracemalloc.start()
    result = aj.validate_batch(None, goldens, actual, chunk=64)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < goldens.nbytes / 4
    assert len(result.failing) == 2048
    assert int(result.case(-1).figures["wrong"]) == 1
