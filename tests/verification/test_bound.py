"""The exactly rounded result passes, whatever the data and wherever the sums are taken."""

import functools
import math
from fractions import Fraction

import jax
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from tests.conv.cases import exact, random_problem
from tests.support import BF16

KINDS = ("constant", "one-signed", "cancelling", "subnormal", "any size", "special")


def drawn(rng, kind, shape, dtype, is_weight):
    limits, values = ml_dtypes.finfo(dtype), rng.random(shape)
    if kind == "constant":
        values[...] = rng.random()
    elif kind == "cancelling":
        values = (1 + values / 64) * (-1) ** (np.arange(shape[1]) * is_weight)[:, None, None, None]
    elif kind == "subnormal":
        values *= float(limits.max) / 4 if is_weight else float(limits.smallest_normal)
    elif kind == "any size":
        values = (values - 0.5) * 2.0 ** rng.integers(limits.minexp - 8, limits.maxexp, shape)
    elif kind == "special":
        edges = [np.nan, np.inf, -np.inf, 0, float(limits.max), float(limits.smallest_subnormal)]
        values = np.where(
            rng.random(shape) < 0.4 / shape[1], rng.choice(edges, shape), values - 0.5
        )
    return values.astype(dtype)


def exactly_rounded(products, dtype):
    """In rational arithmetic. Each product is exact in float64."""
    if not np.isfinite(products).all():
        return np.array(products[~np.isfinite(products)].sum()).astype(dtype)
    total, limits = sum(map(Fraction, products.tolist())), ml_dtypes.finfo(dtype)
    exponent = max(math.frexp(total)[1] - 1, int(limits.minexp))
    step = Fraction(2) ** (exponent - int(limits.nmant))
    return np.array(float(round(total / step) * step)).astype(dtype)


@functools.cache
def judges(problem):
    eager = lambda y, x, w: aj.verify_conv3d(y, x, w, problem, data_format="NCDHW").passed
    batched = jax.jit(jax.vmap(eager))
    return eager, lambda *tensors: batched(*(tensor[None] for tensor in tensors))[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("depth", [4, 1728])
@settings(max_examples=30)
@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 2**32))
def test_the_exactly_rounded_result_passes(dtype, depth, kind, seed):
    rng = np.random.default_rng(seed)
    problem = aj.Conv3DProblem((1, depth, 1, 1, 3), (2, depth, 1, 1, 1), dtype=dtype)
    x = drawn(rng, kind, problem.input_shape, problem.dtype, False)
    weight = drawn(rng, kind, problem.weight_shape, problem.dtype, True)
    products = np.float64(weight).reshape(2, 1, depth) * np.float64(x).reshape(depth, 3).T
    right = [exactly_rounded(terms, problem.dtype) for terms in products.reshape(6, depth)]
    right = np.stack(right).reshape(problem.output_shape)
    for judge in judges(problem):
        assert judge(right, x, weight)
        if kind in KINDS[:2] or (kind == "subnormal" and dtype == "bfloat16"):
            assert not judge((np.float64(right) * 1.05).astype(problem.dtype), x, weight)


def test_a_long_sum_of_equal_products():
    problem = aj.Conv3DProblem((1, 64, 6, 8, 8), (16, 64, 3, 3, 3))
    x, w = np.full(problem.input_shape, 0.23, "f2"), np.full(problem.weight_shape, 0.31, "f2")
    right = exact(problem, x, w, None).astype("float16")
    assert all(judge(right, x, w) for judge in judges(problem))


@pytest.mark.parametrize(
    ("x", "weight", "right", "wrong"),
    [
        ([2**-130], [2.0**100], [2**-30, 0], [2**-29, 2**-31]),
        ([2**-130], [np.inf], [np.inf, np.nan], [0, -np.inf]),
        ([3e38, 3e38, -3e38], [1, 1, 1], [3e38, np.inf], [0, -np.inf, np.nan]),
        ([3e38, 3e38], [2, -2], [0, np.nan, np.inf, -np.inf], [1e38]),
        ([3e38], [3e38], [np.inf], [0, 3e38, np.nan]),
    ],
)
def test_what_flushing_and_the_order_of_addition_decide_is_left_open(x, weight, right, wrong):
    x, weight = (np.array(values, BF16).reshape(1, -1, 1, 1, 1) for values in (x, weight))
    for judge in judges(aj.Conv3DProblem(x.shape, weight.shape, dtype=BF16)):
        verdicts = [bool(judge(np.full((1,) * 5, y, BF16), x, weight)) for y in right + wrong]
        assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_layers_on_the_host_and_traced(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng)
    shapes = problem.input_shape, problem.weight_shape
    x, w = (rng.standard_normal(shape).astype(problem.dtype) for shape in shapes)
    bias = rng.standard_normal(len(w)).astype(problem.bias_dtype) if problem.bias else None
    result = exact(problem, x, w, bias).astype(problem.dtype)
    result.flat[-1] += 9
    wrong = lambda y: aj.verify_conv3d(y, x, w, problem, bias, data_format="NCDHW").wrong
    for each in (wrong, jax.jit(wrong)):
        assert np.flatnonzero(each(result)).tolist() == [result.size - 1]


def test_the_figures_count_nans():
    x, weight = np.ones((1, 2, 1, 1, 9), "float16"), np.ones((1, 2, 1, 1, 1), "float16")
    actual = np.float16([2] + [np.nan] * 8).reshape(1, 1, 1, 1, 9)
    problem = aj.Conv3DProblem(x.shape, weight.shape)
    figures = aj.verify_conv3d(actual, x, weight, problem, data_format="NCDHW").figures
    assert (figures["finite_compared"], figures["nan_or_inf_mismatches"]) == (1, 8)
