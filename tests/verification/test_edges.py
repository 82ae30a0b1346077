"""The named rules on the very edge of each threshold, and which elements each calls wrong.

Values and thresholds are powers of two, so that float32 reaches an edge exactly.
"""

import numpy as np
import pytest

import ascendjax as aj

BIG = 1024.0
"""Beside a golden this large, the 1e-7 that a relative error adds to it is lost."""


def judged(errors, rule, golden=BIG, control_errors=None, **thresholds):
    """The verdict, and the places that are wrong."""
    golden = np.broadcast_to(np.float32(golden), len(errors))
    control = None if control_errors is None else golden + np.float32(control_errors)
    result = aj.verify(golden + np.float32(errors), golden, rule, control=control, **thresholds)
    assert result.figures["wrong"] == result.wrong.sum()
    return bool(result.passed), np.flatnonzero(result.wrong).tolist()


def test_close():
    limits = {"rtol": 2**-10, "atol": 1}
    assert judged([2, -2, 0, 0], "close", **limits, ptol=0) == (True, [])
    assert judged([2, -2.25, 0, 0], "close", **limits, ptol=0) == (False, [1])
    assert judged([2, -2.25, 0, 0], "close", **limits, ptol=0.25) == (True, [1])
    assert judged([3, -2.25, 0, 0], "close", **limits, ptol=0.25) == (False, [0, 1])


def test_mixed_looks_at_its_cap_only_where_the_error_is_largest():
    # The cap is 0.01, or 32 steps: 0.25 at the first golden, and less than 0.01 at the others.
    golden = [2.0**16, 1, 1, 1]
    assert judged([0.25, 0, 0, 0], "mixed", golden, ptol=1) == (True, [])
    assert judged([0.5, 0, 0, 0], "mixed", golden, ptol=1) == (False, [0])
    assert judged([0, 0.125, 0, 0], "mixed", golden, ptol=1) == (False, [1])
    assert judged([0.25, 0.125, 0, 0], "mixed", golden, ptol=1) == (True, [1])
    assert judged([0.25, 0.25, 0, 0], "mixed", golden, ptol=1) == (False, [1])
    assert judged([0.25, 0.125, 0, 0], "mixed", golden, ptol=0) == (False, [1])


def test_relative():
    one_in_big = {"threshold": 2**-10}
    assert judged([1, 1, 1, 0.5], "relative", **one_in_big) == (True, [])
    assert judged([1, 2, 1, 0], "relative", **one_in_big) == (False, [0, 1, 2])
    zeros = [0] * 30
    assert judged([9.5, 2, *zeros], "relative", **one_in_big) == (True, [])
    assert judged([10, 2, *zeros], "relative", **one_in_big) == (False, [0])
    assert judged([9.5, 9.5, 9.5, 4, *zeros[2:]], "relative", **one_in_big) == (False, [0, 1, 2, 3])


def test_cosine():
    assert judged([0, 0, 0, 0], "cosine", cosine=1) == (True, [])
    assert judged([300, 0, 0, 0], "cosine", cosine=0.75) == (True, [])
    assert judged([-4 * BIG, 257, 256, 0], "cosine", cosine=0.75) == (False, [0, 1])


def test_dual_thousandth():
    limits = {"atol": 1, "fail_level": 0.25, "warn_level": 0.125}

    def verdict_and_warning(errors, golden=BIG, **changes):
        golden = np.full(8, golden, "float32")
        actual = golden + np.float32([*errors, *[0] * (8 - len(errors))])
        result = aj.verify(actual, golden, "dual_thousandth", **limits | {"cosine": 0.5} | changes)
        return bool(result.passed), bool(result.figures["warning"])

    assert verdict_and_warning([], cosine=1) == (False, False)
    assert verdict_and_warning([127]) == (True, False)
    assert verdict_and_warning([128]) == (True, True)
    assert verdict_and_warning([256, 255]) == (True, True)
    assert verdict_and_warning([256, 256]) == (False, False)
    # Errors under atol pass with no warning, however large they are beside the golden.
    assert verdict_and_warning([0.75, 0.75], golden=2) == (True, False)
    assert verdict_and_warning([0.75, 1], golden=2) == (False, False)
    assert judged([256, 255, 0, 0], "dual_thousandth", **limits)[1] == [0]


def test_cross_check():
    def check(errors, control_errors, golden=BIG, **changes):
        ratios = dict.fromkeys(("mare_ratio", "mere_ratio", "rmse_ratio", "small_ratio"), 100)
        limits = ratios | {"small_value": 2**-14, "small_error": 2**-20} | changes
        return judged(errors, "cross_check", golden, control_errors, **limits)

    for ratio in ("mare_ratio", "mere_ratio", "rmse_ratio"):
        assert check([2, 0, 2, 0], [1, 1, 0, 0], **{ratio: 2}) == (True, [])
        assert check([2.5, 1, 2, 0], [1, 1, 0, 0], **{ratio: 2}) == (False, [0, 2])

    # A small value counts only as a stray, and a control without strays counts as having one.
    stray = 2.0**-19
    small = [2.0**-15] * 3 + [BIG]
    assert check([stray, stray, stray / 2, 0], [0] * 4, small, small_ratio=2) == (True, [])
    assert check([stray, stray, stray, 0], [0] * 4, small, small_ratio=2) == (False, [0, 1, 2])
    assert check([stray, 0, 0, 1], [0] * 4, small, mare_ratio=2) == (False, [3])
    assert check([stray] * 4, [stray] * 4, 2.0**-14, small_ratio=0) == (True, [])


@pytest.mark.parametrize("rule", ["close", "mixed", "relative", "cosine", "dual_thousandth"])
def test_only_the_same_special_value_matches(rule):
    golden = np.float32([1, np.inf, -np.inf, np.nan, 65520, 65519, np.inf, np.nan, np.inf, 1])
    actual = np.float16([1, np.inf, -np.inf, np.nan, np.inf, np.inf, -np.inf, np.inf, np.nan, 1])
    assert aj.verify(actual[:5], golden[:5], rule)
    result = aj.verify(actual, golden, rule)
    assert not result
    assert np.flatnonzero(result.wrong).tolist() == [5, 6, 7, 8]
    assert (result.figures["nan_or_inf_mismatches"], result.figures["finite_compared"]) == (4, 2)
