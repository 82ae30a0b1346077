"""Every way to sum a contraction, for all three tensors, against oracles that share no code."""

from fractions import Fraction

import jax
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.cube.contraction import Contraction, Placement, subscript
from ascendjax.cube.mode import FLOAT32
from ascendjax.cube.reference import Reference, bulk
from ascendjax.layout.view import TensorView
from tests.conv.cases import exact, operator_problem, random_problem, reference_of
from tests.reference import conv
from tests.support import assert_same_bits

RESULTS = ["output", "input", "weight"]


def whole_number_case(seed, result):
    """A random layer's reference, and its sums from the oracle."""
    rng = np.random.default_rng(seed)
    problem = (operator_problem if seed % 2 else random_problem)(rng, 20)
    shapes = problem.input_shape, problem.weight_shape, problem.output_shape
    x, weight, grad = (rng.integers(-9, 10, shape).astype(problem.dtype) for shape in shapes)
    if result == "output":
        return reference_of(problem, x, weight), exact(problem, x, weight, None)
    of_x, of_weight = conv.gradients(
        x, weight, grad, problem.stride, problem.padding, problem.dilation
    )
    if result == "input":
        return reference_of(problem, grad, weight, result=result), of_x
    return reference_of(problem, x, grad, result=result), of_weight


def joined(shape, pieces):
    pieces = list(pieces)
    whole = np.zeros(shape, pieces[0][1].dtype)
    times_written = np.zeros(shape, int)
    for box, piece in pieces:
        whole[box] = piece
        times_written[box] += 1
    assert (times_written == 1).all()
    return whole


def in_bulk(reference, part=lambda sums: sums.readings[0]):
    return joined(reference.shape, ((box, part(sums)) for box, sums in reference.pieces()))


def every_point(shape):
    return np.argwhere(np.ones(shape, bool))


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("seed", range(30))
def test_in_bulk_in_pieces_of_any_size(monkeypatch, seed, result):
    if seed % 3:
        monkeypatch.setattr(bulk, "HOST_LIMITS", bulk.Limits(a=3000, b=4000, out=100, k=40))
        monkeypatch.setattr(bulk, "_FEWEST_ROWS", 20)
        monkeypatch.setattr(bulk, "_FEWEST_COLUMNS", 3)
    reference, expected = whole_number_case(seed, result)
    np.testing.assert_array_equal(in_bulk(reference), expected)


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("seed", range(10))
def test_at_points(monkeypatch, seed, result):
    if seed % 3 == 0:
        monkeypatch.setattr("ascendjax.cube.reference.points._MOST_PRODUCTS", 50)
    reference, expected = whole_number_case(seed, result)
    points = np.random.default_rng(seed).integers(0, reference.shape, (20, 5))
    np.testing.assert_array_equal(reference.at(points).readings[0], expected[*points.T])


@pytest.mark.slow
@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("seed", range(4))
def test_under_jit(seed, result):
    reference, expected = whole_number_case(seed, result)
    sums, sizes, golden = jax.jit(
        lambda r: ((s := r.traced_sums()).readings[0], s.sizes, r.traced_golden())
    )(reference)
    np.testing.assert_array_equal(sums, expected)
    # A size may be a square root, which float32 rounds.
    np.testing.assert_allclose(sizes, in_bulk(reference, lambda sums: sums.sizes), rtol=2.0**-22)
    assert_same_bits(golden, (expected + 0.0).astype(reference.dtype))


@pytest.mark.slow
@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_way_agrees_on_nans_and_infinities(result, dtype):
    problem = aj.Conv3DProblem((1, 20, 1, 5, 4), (20, 4, 1, 3, 2), (1, 2, 1), 1, 1, dtype, groups=5)
    roles = [role for role in ("input", "output", "weight") if role != result]
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, getattr(problem, f"{r}_shape")).astype(dtype) for r in roles)
    a[0, 1, 0, 1, 1] = np.inf
    b[-1, -1, 0, 0, 0] = -np.inf
    reference = reference_of(problem, a, b, result=result)
    expected = in_bulk(reference)
    assert 0.3 < np.isfinite(expected).mean() < 1

    at_points = reference.at(every_point(reference.shape))
    traced, golden = jax.jit(lambda r: (r.traced_sums(), r.traced_golden()))(reference)
    for sums in (at_points.readings[0].reshape(expected.shape), traced.readings[0], golden):
        np.testing.assert_array_equal(sums, expected)
    if result != "weight":
        allowed = in_bulk(reference, lambda sums: sums.nan_allowed)
        assert (allowed & np.isfinite(expected)).any()
        assert not allowed.all()
        np.testing.assert_array_equal(at_points.nan_allowed, allowed.ravel())
        np.testing.assert_array_equal(traced.nan_allowed, allowed)


def nearest(value, dtype):
    """Round a fraction to a float type by arithmetic, with ties to even."""
    info = ml_dtypes.finfo(dtype)
    exponent = info.minexp
    while abs(value) >= Fraction(2) ** (exponent + 1):
        exponent += 1
    step = Fraction(2) ** (exponent - info.nmant)
    rounded = round(abs(value) / step) * step
    size = np.inf if rounded > Fraction(float(info.max)) else float(rounded)
    return np.array(-size if value < 0 else size).astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_the_traced_golden_is_the_exact_sum_rounded_once(dtype):
    rows, columns, depth = 24, 6, 300
    problem = aj.Conv3DProblem((rows, depth, 1, 1, 1), (columns, depth, 1, 1, 1), dtype=dtype)
    info = ml_dtypes.finfo(problem.dtype)
    traced_golden = jax.jit(Reference.traced_golden)
    rng = np.random.default_rng(0)
    tiny = (info.minexp - info.nmant) // 2
    huge = info.maxexp // 2
    for low, high in [(-2, 2), (tiny - 4, tiny + 4), (huge - 5, huge - 2), (2 * tiny, 4)]:

        def draw(*shape, low=low, high=high):
            values = rng.standard_normal(shape) * 2.0 ** rng.integers(low, high, shape)
            return values.astype(problem.dtype)

        x, weight = draw(rows, depth), draw(columns, depth)
        # Half of these rows cancel but for their last product, and one cancels altogether.
        weight[:, 149:298] = weight[:, :149]
        x[:12, 149:298] = -x[:12, :149]
        x[0, 298:] = 0
        bias = (draw(columns) * (np.arange(columns) % 2)).astype(problem.bias_dtype)

        fractions = np.vectorize(lambda value: Fraction(float(value)), [object])
        sums = fractions(x) @ fractions(weight).T + fractions(bias)
        expected = np.array([nearest(each, problem.dtype) for each in sums.ravel()])
        tensors = x.reshape(problem.input_shape), weight.reshape(problem.weight_shape)
        assert_same_bits(traced_golden(reference_of(problem, *tensors, bias)).ravel(), expected)


@pytest.mark.parametrize(
    ("last_term", "expected"), [(2.0**-30, 258), (0, 256), (-(2.0**-30), 256), (2.0**-9, 258)]
)
def test_a_bfloat16_golden_is_rounded_once(last_term, expected):
    x = np.array([256, 1, last_term]).astype("bfloat16").reshape(1, 3, 1, 1, 1)
    reference = reference_of(aj.Conv3DProblem(x.shape, x.shape, dtype=x.dtype), x, np.ones_like(x))
    assert joined(reference.shape, reference.golden()).item() == expected
    assert reference.traced_golden().item() == expected


def test_a_kernel_that_is_nearly_all_padding_takes_little_memory():
    problem = aj.Conv3DProblem((1, 16, 4, 4, 4), (16, 16, 3, 3, 3), padding=255, dilation=255)
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, problem.input_shape).astype("float16")
    weight = rng.integers(-3, 4, problem.weight_shape).astype("float16")
    centre = np.einsum("ncdhw,oc->nodhw", x.astype(float), weight[:, :, 1, 1, 1].astype(float))
    np.testing.assert_array_equal(in_bulk(reference_of(problem, x, weight)), centre)


def test_a_contraction_that_is_no_convolution():
    """A batch of matrix products, with b transposed."""
    plain = lambda shape, *names: Placement(shape, tuple(subscript(**{n: 1}) for n in names))
    contraction = Contraction(
        sizes=(("batch", 3), ("row", 5), ("column", 7), ("depth", 20)),
        groups=("batch",),
        m=("row",),
        n=("column",),
        k=("depth",),
        a=plain((3, 5, 20), "batch", "row", "depth"),
        b=plain((3, 7, 20), "batch", "column", "depth"),
        out=plain((3, 5, 7), "batch", "row", "column"),
        mode=FLOAT32,
    )
    rng = np.random.default_rng(0)
    a = rng.integers(-9, 10, (3, 5, 20)).astype("float32")
    b = rng.integers(-9, 10, (3, 7, 20)).astype("float32")
    bias = np.arange(7, dtype="float32")
    expected = a @ b.swapaxes(1, 2) + bias[None, None]
    reference = Reference(contraction, TensorView(a), TensorView(b), bias)
    np.testing.assert_array_equal(in_bulk(reference), expected)
    np.testing.assert_array_equal(
        reference.at(every_point((3, 5, 7))).readings[0], expected.ravel()
    )
    np.testing.assert_array_equal(reference.traced_sums().readings[0], expected)
    np.testing.assert_array_equal(reference.traced_golden(), expected)
