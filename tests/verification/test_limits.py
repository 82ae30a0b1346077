"""Each limit on which a verdict rests, with one value just inside it and one just outside."""

import hashlib
import math
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import CONV, dump_goldens, write_table

ROUNDOFF = 2.0**-24


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cancelling(depth, dtype):
    """Operands of size 1 whose products add up to 0, so that an output is its own error."""
    ones = np.ones((1, depth, 1, 1, 1), dtype)
    signs = np.resize([1, -1], depth).reshape(ones.shape).astype(dtype)
    return ones, signs


def allowance(depth, dtype, hf32=False, slack=4):
    """The bound as the manual states it. The norm of so many ones is the root of their number."""
    rounds_products = dtype == "float32" and not hf32
    return (slack * math.sqrt(depth + 1) + rounds_products) * ROUNDOFF * math.sqrt(depth)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("depth", "dtype", "hf32", "slack"),
    [
        (2, "float32", False, 4),
        (2, "float32", True, 4),
        (1024, "float16", False, 4),
        (1024, "bfloat16", False, 9),
        (2**16, "float32", False, 4),
    ],
)
def test_the_width_of_the_bound(depth, dtype, hf32, slack, is_traced):
    x, weight = cancelling(depth, dtype)
    problem = aj.Conv3DProblem(x.shape, weight.shape, dtype=dtype, hf32=hf32)

    def passes(actual):
        return aj.verify_conv3d(actual, x, weight, problem, data_format="NCDHW", slack=slack).passed

    judge = jax.jit(passes) if is_traced else passes
    allowed = allowance(depth, dtype, hf32, slack)
    for share, is_right in [(0.98, True), (-0.98, True), (1.02, False), (-1.02, False)]:
        assert judge(np.full((1,) * 5, share * allowed, dtype)) == is_right


@pytest.mark.parametrize("is_traced", [False, True])
def test_the_bias_is_one_more_term_of_the_bound(is_traced):
    x, weight = cancelling(2, "float32")
    weight[0, 0] = -101
    bias = np.float32([102])
    problem = aj.Conv3DProblem(x.shape, weight.shape, dtype="float32", bias=True)

    def passes(actual):
        return aj.verify_conv3d(actual, x, weight, problem, bias, data_format="NCDHW").passed

    judge = jax.jit(passes) if is_traced else passes
    # The products swing by 102, and the bias adds as much.
    allowed = (4 * math.sqrt(3) + 1) * ROUNDOFF * 204
    assert judge(np.full((1,) * 5, 0.98 * allowed, "float32"))
    assert not judge(np.full((1,) * 5, 1.02 * allowed, "float32"))


def test_the_width_of_the_bound_for_each_gradient():
    def failing(operation, inputs, depth, **arguments):
        shares = np.float32([0.98, 1.02, -0.98, -1.02]).reshape(4, 1, 1, 1, 1, 1)
        stacks = [np.stack([tensor] * 4) for tensor in inputs]
        actual = shares * np.float32(allowance(depth, "float32"))
        return aj.validate_batch(operation, stacks, actual, **arguments).failing.tolist()

    ones, signs = cancelling(64, "float32")
    by_item = ones.swapaxes(0, 1), signs.swapaxes(0, 1)
    assert failing("conv3d_backprop_filter", by_item, 64, weight_shape=(1,) * 5) == [1, 3]
    by_channel = ones, signs.swapaxes(0, 1)
    assert failing("conv3d_backprop_input", by_channel, 64, input_shape=(1,) * 5) == [1, 3]


@pytest.mark.parametrize("record", ["absent", "from a TPU"])
def test_a_golden_that_may_not_be_exact_vouches_for_nothing(record):
    write_table(CONV)
    aj.write_goldens("t.csv", "g")
    (path,) = Path("g/c").glob("golden_*")
    right = path.read_bytes()
    wrong = np.frombuffer(right, "float16").copy()
    wrong[np.argsort(np.abs(wrong))[wrong.size // 2]] *= np.float16(1.01)
    wrong.tofile(path)
    if record == "absent":
        shutil.rmtree("g/.ascendjax")
    else:
        stored = Path("g/.ascendjax/c.json")
        text = stored.read_text().replace('"cpu"', '"tpu"')
        digests = [hashlib.sha256(data).hexdigest() for data in (right, wrong.tobytes())]
        stored.write_text(text.replace(*digests))

    dump_goldens()
    assert aj.validate_table("t.csv", "g", "out").cases[0].status == "failed"
    Path("out/c_dyn_output_0.bin").write_bytes(right)
    assert aj.validate_table("t.csv", "g", "out").passed


@pytest.mark.parametrize(
    ("other_row", "passes"),
    [
        ({"input_shapes": ((1, 16, 4, 6, 6), (8, 15, 3, 3, 3))}, False),
        ({"op_name": "softmax"}, True),
    ],
    ids=["error", "skipped"],
)
def test_a_row_in_error_fails_the_run_and_a_skipped_one_does_not(other_row, passes):
    write_table(CONV, CONV | {"testcase_name": "other"} | other_row)
    assert aj.write_goldens("t.csv", "g").passed == passes
    dump_goldens()
    run = aj.validate_table("t.csv", "g", "out")
    assert run.cases[0].status == "passed"
    assert run.passed == bool(run) == passes
    assert not aj.validate_table("t.csv", "g", "out", only="other").passed


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_resumed_run_sees_a_dump_that_changed_and_kept_its_size(keeps_its_time):
    write_table(CONV, CONV | {"testcase_name": "d"})
    aj.write_goldens("t.csv", "g")
    dump_goldens()

    def interrupt(done, total):
        raise KeyboardInterrupt

    def rows_left_to_judge():
        totals = []
        run = aj.validate_table(
            "t.csv", "g", "out", report="r", progress=lambda done, total: totals.append(total)
        )
        return totals[0], run.passed

    with pytest.raises(KeyboardInterrupt):
        aj.validate_table("t.csv", "g", "out", report="r", progress=interrupt)
    assert rows_left_to_judge() == (1, True)

    with pytest.raises(KeyboardInterrupt):
        aj.validate_table("t.csv", "g", "out", report="r", progress=interrupt)
    dump = Path("out/c_dyn_output_0.bin")
    before = dump.stat()
    dump.write_bytes(dump.read_bytes()[::-1])
    if keeps_its_time:
        os.utime(dump, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rows_left_to_judge() == (2, False)


@pytest.mark.parametrize(
    ("largest_bias", "distribution", "slack"),
    [(255, "integer", 0), (256, "integer", 4), (255, "uniform", 4)],
)
def test_whole_numbers_get_no_slack_only_while_their_sums_stay_under_2_to_the_23(
    largest_bias, distribution, slack
):
    # 256 products of up to 217 x 151 come to 2**23 - 256.
    row = {
        "input_dtypes": ("float32",),
        "input_shapes": ((1, 256, 1, 2, 2), (2, 256, 1, 1, 1), (2,)),
        "input_distributions": (distribution,),
        "input_data_ranges": ((-217, 5), (-3, 151), (0, largest_bias)),
    }
    write_table(CONV | row)
    aj.write_goldens("t.csv", "g")
    dump_goldens()
    dump = "out/c_dyn_output_0.bin"
    (np.fromfile(dump, "uint32") + np.uint32(1)).tofile(dump)
    (case,) = aj.validate_table("t.csv", "g", "out").cases
    assert case.thresholds["slack"] == slack
    assert case.status == ("passed" if slack else "failed")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_partial_sum_may_overflow_only_if_its_terms_come_within_rounding_of_the_limit(sign):
    problem = aj.Conv3DProblem((1, 3, 1, 1, 1), (1, 3, 1, 1, 1), dtype="float32")
    x = np.ones(problem.input_shape, "float32")
    overflowed = np.full((1,) * 5, sign * np.inf, "float32")
    for share, is_right in [(1 - 2.0**-23, True), (1 - 2.0**-18, False)]:
        half = np.finfo("float32").max / 2 * share
        weight = sign * np.float32([half, half, -half]).reshape(x.shape)
        result = aj.verify_conv3d(overflowed, x, weight, problem, data_format="NCDHW")
        assert result.passed == is_right


def test_tiny_values_count_for_no_more_than_their_size_in_the_cosine():
    golden = np.float32([1, 2, 1e-20, 1e-20])
    actual = np.float32([1, 2, -1e-20, -1e-20])
    assert aj.verify(actual, golden, "cosine").figures["cosine"] == pytest.approx(1)
    assert aj.verify(golden, actual, "cosine").figures["cosine"] == pytest.approx(1)
    assert aj.verify(actual[2:], golden[2:], "cosine").figures["cosine"] == pytest.approx(-1)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_infinite_term_is_not_outweighed_by_an_overflow_the_other_way(sign):
    problem = aj.Conv3DProblem((1, 3, 1, 1, 1), (1, 3, 1, 1, 1), dtype="float32")
    x = np.ones(problem.input_shape, "float32")
    weight = sign * np.float32([np.inf, -3e38, -3e38]).reshape(x.shape)
    for value, is_right in [(sign * np.inf, True), (np.nan, True), (-sign * np.inf, False)]:
        actual = np.full((1,) * 5, value, "float32")
        assert aj.verify_conv3d(actual, x, weight, problem, data_format="NCDHW").passed == is_right


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_under_binary_a_nan_equals_only_another_nan(dtype):
    golden = np.array([np.nan, np.nan, 1, 1], dtype)
    actual = np.array([-np.nan, 1, np.nan, 1], dtype)
    assert aj.verify(actual, golden, "binary").wrong.tolist() == [False, True, True, False]


def test_a_named_rule_needs_no_tiling_to_judge_a_convolution():
    x, weight = cancelling(3, "float32")
    problem = aj.Conv3DProblem(x.shape, weight.shape, dtype="float32")
    for value, is_right in [(1, True), (1 + 2.0**-23, False)]:
        actual = np.full((1,) * 5, value, "float32")
        result = aj.verify_conv3d(actual, x, weight, problem, data_format="NCDHW", standard="exact")
        assert result.passed == is_right


def test_float64_is_told_apart_into_finite_values_infinities_and_nans():
    golden = np.array([1.5, np.inf, np.nan, np.nan, -2.0])
    actual = np.array([1.5, np.inf, -np.nan, np.inf, -3.0])
    result = aj.verify(actual, golden, "binary")
    assert result.wrong.tolist() == [False, False, False, True, True]
    assert result.figures["finite_compared"] == 2


def test_the_absolute_limit_of_dual_thousandth_holds_for_tiny_values():
    golden = np.float32([1, 1e-20, 2e-20])
    actual = np.float32([1, 2e-20, 1e-20])
    assert aj.verify(actual, golden, "dual_thousandth", atol=2e-20, epsilon=0)
    assert not aj.verify(actual, golden, "dual_thousandth", atol=0.5e-20, epsilon=0)


def test_the_largest_finite_sum_counts_as_compared():
    x = np.ones((1,) * 5, "float16")
    largest = x * np.float16(65504)
    problem = aj.Conv3DProblem(x.shape, x.shape)
    result = aj.verify_conv3d(largest, x, largest, problem, data_format="NCDHW")
    assert result.figures["finite_compared"] == 1
    assert result.warnings == []


def test_a_product_that_may_be_flushed_is_within_its_allowance():
    x = np.full((1,) * 5, 2.0**-70, "float32")
    problem = aj.Conv3DProblem(x.shape, x.shape, dtype="float32")
    result = aj.verify_conv3d(np.zeros_like(x), x, x, problem, data_format="NCDHW")
    assert result.passed
    assert 0 < result.figures["max_share_of_bound"] < 1
