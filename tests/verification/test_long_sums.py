"""The bound at every K, from both sides: correct sums pass in any order, and small faults fail."""

from pathlib import Path

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.verification.measurement import WIDE_ALLOWANCE
from ascendjax.verification.second_look import widest_swings
from experiments import long_sums
from experiments.long_sums import correct_results, draw, faulty_results, judge
from tests.cli.tables import write_table
from tests.test_doors import SCREENED, by_command, by_table


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rejected(trial, results):
    return [name for name, sums in results.items() if not judge(trial, sums).passed]


@pytest.mark.parametrize("kind", long_sums.MIXED_SIGNS + long_sums.ONE_SIGNED)
@pytest.mark.parametrize(
    ("operator", "depth", "dtype"),
    [
        ("forward", 1, "float32"),
        ("forward", 4096, "float32"),
        ("input gradient", 1000, "float32"),
        ("filter gradient", 3, "float16"),
        ("filter gradient", 2**16, "float16"),
    ],
)
def test_correct_sums_pass_in_every_order(operator, depth, dtype, kind):
    trial = draw(1, operator, depth, kind, dtype)
    assert rejected(trial, correct_results(trial)) == []


@pytest.mark.parametrize("kind", long_sums.ZERO_MEAN)
@pytest.mark.parametrize("operator", long_sums.OPERATORS)
@pytest.mark.parametrize("depth", [1, 1000, 16384])
def test_small_faults_fail_on_zero_mean_data(depth, operator, kind):
    trial = draw(2, operator, depth, kind, "float32")
    faults = faulty_results(trial)
    assert rejected(trial, faults) == list(faults)


@pytest.mark.slow
def test_a_sum_of_two_million_products_is_told_from_its_faults():
    trial = draw(3, "filter gradient", 2**21, "ReLU", "float16")
    faults = faulty_results(trial)
    assert rejected(trial, faults) == list(faults)
    products = (np.float32(row) * long_sums.flat(trial.b) for row in long_sums.flat(trial.a))
    result = judge(trial, np.stack([long_sums.one_by_one(each) for each in products]))
    assert result.passed
    assert result.warnings == []


def test_a_filter_gradient_that_skips_one_plane_of_128_fails():
    rng = np.random.default_rng(4)
    x, grad = rng.standard_normal((2, 8, 2, 16, 112, 112), np.float32).astype("float16")
    planes = np.einsum("nodhw,nidhw->ndoi", np.float64(grad), np.float64(x), optimize=True)
    right = planes.sum(axis=(0, 1))
    actual = np.float32([right, right - planes[5, 11], right * 1.02]).reshape(3, 2, 2, 1, 1, 1)
    stacks = [np.broadcast_to(each, (3, *each.shape)) for each in (x, grad)]
    result = aj.validate_batch(
        "conv3d_backprop_filter", stacks, actual, weight_shape=actual.shape[1:]
    )
    assert result.failing.tolist() == [1, 2]


def test_a_swing_is_found_along_any_axis():
    # The signs alternate along the last axis, so only an order that takes it first swings far.
    terms = np.broadcast_to([1.0, -1.0], (1, 50, 40, 2))
    assert widest_swings(terms).tolist() == [2000]
    assert widest_swings(terms.reshape(1, -1)).tolist() == [1]


def test_a_drift_beyond_the_promised_length_fails_with_a_slack_that_is_enough():
    trial = draw(5, "filter gradient", 2**17, "constant", "float16")
    sums = correct_results(trial)["one by one"]
    result = judge(trial, sums)
    assert not result.passed
    assert list(result.causes()) == ["summation_error"]
    slack = int(result.explain().split("slack=")[-1].split()[0])
    assert judge(trial, sums, slack=slack).passed
    assert not judge(trial, sums, slack=slack / 2).passed
    # A real fault on the same data is not excused.
    assert "summation_error" not in judge(trial, sums * 1.05).causes()


def test_a_wide_allowance_comes_with_a_warning():
    swinging = draw(6, "forward", 2**16, "sorted by sign", "float32")
    result = judge(swinging, correct_results(swinging)["one by one"])
    assert result.passed
    assert result.warnings == [WIDE_ALLOWANCE]

    ordinary = draw(6, "forward", 4096, "zero mean", "float32")
    sums = correct_results(ordinary)["one by one"]
    share = float(judge(ordinary, sums).figures["allowance_share"])
    slack_at_the_limit = 4 * 0.002 / share
    assert judge(ordinary, sums, slack=0.95 * slack_at_the_limit).warnings == []
    assert judge(ordinary, sums, slack=1.05 * slack_at_the_limit).warnings == [WIDE_ALLOWANCE]


@pytest.mark.parametrize("kind", ["zero mean", "sorted by sign", "constant"])
def test_the_share_of_the_bound_is_at_most_1_exactly_when_a_result_passes(kind):
    trial = draw(7, "forward", 4096, kind, "float32")
    sums = correct_results(trial)["one by one"]
    verdicts = set()
    for power in range(8, 22):
        result = judge(trial, sums * np.float32(1 + 2.0**-power))
        assert (result.figures["max_share_of_bound"] <= 1) == result.passed
        verdicts.add(bool(result.passed))
    assert verdicts == {False, True}


def test_a_late_bias_counts_as_within_the_bound():
    rng = np.random.default_rng(8)
    x = rng.standard_normal((1, 16, 3, 6, 6)).astype("float16")
    weight = rng.standard_normal((16, 8, 2, 2, 2)).astype("float16")
    bias = rng.uniform(-9, 9, 8).astype("float16")
    late = np.asarray(aj.conv3d_transpose(x, weight)) + bias.reshape(-1, 1, 1, 1)
    batch = aj.validate_batch("conv3d_transpose", x[None], late[None], weight=weight, bias=bias)
    assert batch.passed
    assert batch.case(0).figures["max_share_of_bound"] <= 1


@pytest.mark.parametrize("kind", ["zero mean", "sorted by sign", "constant"])
def test_every_door_gives_one_verdict(kind):
    trial = draw(9, "forward", 8192, kind, "float32")
    problem = long_sums.problem_of(trial)
    results = correct_results(trial)["one by one"], faulty_results(trial)["scaled by 1.005"]
    # Beside its swing, a sorted sum is too small for a fault of half a percent to show.
    stack = np.stack([results[0], results[1] * (2 if kind == "sorted by sign" else 1)])
    stack = stack.reshape(2, *problem.output_shape)

    row = {"testcase_name": "c", "op_name": "conv3dv2", "attributes": {"enable_hf32": False}}
    shapes = (trial.a.shape, trial.b.shape)
    write_table(row | {"input_shapes": shapes, "input_dtypes": ("float32",) * 2})
    Path("g/c").mkdir(parents=True)
    trial.a.tofile("g/c/input_0_float32.bin")
    trial.b.tofile("g/c/input_1_float32.bin")
    assert aj.write_goldens("t.csv", "g", changed="adopt").passed
    listed = ",".join(map(str, trial.a.shape))
    line = (
        "--input g/c/input_0_float32.bin --weight g/c/input_1_float32.bin "
        f"--input-shape {listed} --weight-shape {listed}"
    )

    def passes(actual):
        return aj.verify_conv3d(actual, trial.a, trial.b, problem, data_format="NCDHW").passed

    assert [by_table(actual, "bound") for actual in stack] == [True, False]
    assert [by_command(actual, "bound", line) for actual in stack] == [True, False]
    assert [passes(actual) for actual in stack] == [True, False]
    many = stack[[0] * (SCREENED - 1) + [1]]
    xs = np.broadcast_to(trial.a, (SCREENED, *trial.a.shape))
    batch = aj.validate_batch("conv3d_ncdhw", xs, many, weight=trial.b)
    assert batch.failing.tolist() == [SCREENED - 1]

    traced = jax.jit(jax.vmap(passes))(stack).tolist()
    assert traced == [kind == "zero mean", False]


@pytest.mark.parametrize("kind", ["ReLU", "outliers", "sorted by sign"])
def test_under_jit_a_swing_in_the_cubes_own_order_passes_and_faults_fail(kind):
    # With one axis of K, the cube's order is the only one.
    a, b = (
        each.reshape(8, -1, 1, 1, 1) for each in draw(10, "forward", 2**14, kind, "float32")[1:]
    )
    trial = long_sums.Trial("forward", a, b)
    passes = jax.jit(lambda sums: judge(trial, sums).passed)
    assert all(map(passes, correct_results(trial).values()))
    faults = faulty_results(trial)
    assert not passes(faults["a thousandth of K dropped"])
    if kind in long_sums.ZERO_MEAN:
        assert not any(map(passes, faults.values()))


def test_a_correct_sum_that_fails_under_jit_is_explained():
    trial = draw(11, "forward", 8192, "constant", "float32")
    result = jax.jit(lambda sums: judge(trial, sums))(correct_results(trial)["one by one"])
    assert not result.passed
    assert list(result.causes()) == ["summation_error"]
