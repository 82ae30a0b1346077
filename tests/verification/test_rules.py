import jax
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.verification.differences import float32_bits
from ascendjax.verification.driver import judge_at_once
from ascendjax.verification.golden import Golden
from ascendjax.verification.rules import resolve_standard
from tests.reference import layouts
from tests.support import BF16, random_bits, refused

FLOAT_RULES = ["close", "mixed", "relative", "cosine", "dual_thousandth", "cross_check"]
ONES = np.ones(2000, "float16")


def judged(actual, golden, rule, **thresholds):
    control = golden.astype(actual.dtype) if rule == "cross_check" else None
    return aj.verify(actual, golden, rule, control=control, **thresholds)


def spoiled(count, value, base=ONES):
    actual = base.copy()
    actual[:count] = value
    return actual


@pytest.mark.parametrize(
    ("rule", "passes", "fails"),
    [
        ("close", spoiled(2, 9), spoiled(3, 9)),
        ("close", spoiled(2000, 1 + 2**-10), spoiled(2000, 1 + 2**-9)),
        ("mixed", spoiled(20, 1.05), spoiled(21, 1.05)),
        ("mixed", spoiled(1, 1.09), spoiled(1, 1.11)),
        ("mixed", spoiled(2000, 1 + 4 * 2**-10), spoiled(2000, 1 + 5 * 2**-10)),
        ("relative", spoiled(1, 1 + 9 * 2**-10), spoiled(1, 1 + 11 * 2**-10)),
        ("relative", spoiled(990, 1 + 2**-9), spoiled(1010, 1 + 2**-9)),
        ("dual_thousandth", spoiled(19, 1.02), spoiled(21, 1.02)),
        ("dual_thousandth", spoiled(1, 7), spoiled(1, 8)),
        ("cross_check", spoiled(1, 1 + 2 * 2**-10), spoiled(1, 1 + 3 * 2**-10)),
        ("cross_check", spoiled(1100, 1 + 2**-10), spoiled(1200, 1 + 2**-10)),
    ],
)
@pytest.mark.slow
def test_each_rule_at_its_limits(rule, passes, fails):
    assert judged(passes, ONES, rule).passed
    result = judged(fails, ONES, rule)
    assert not result.passed
    assert result.explain().startswith(f"FAILED {rule} (")


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_figures_match_float64_under_vmap_and_on_the_host(x64):
    rng = np.random.default_rng(0)
    golden = rng.normal(size=(3, 500))
    actual, control = (
        np.float32(golden * (1 + size * rng.normal(size=golden.shape))) for size in (3e-3, 1e-3)
    )
    errors = [np.abs(side - golden) for side in (actual, control)]
    relative = [error / (np.abs(golden) + 1e-7) for error in errors]
    rms = [np.sqrt((error**2).mean(1)) for error in errors]
    expected = {
        "relative": {
            "mere": relative[0].mean(1),
            "mare": relative[0].max(1),
            "max_abs_error": errors[0].max(1),
        },
        "cross_check": {
            "mere_ratio": relative[0].mean(1) / relative[1].mean(1),
            "rmse_ratio": rms[0] / rms[1],
        },
    }
    for rule, figures in expected.items():
        other = control if rule == "cross_check" else None
        with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
            one = lambda a, g, c, rule=rule: aj.verify(a, g, rule, control=c)
            result = jax.jit(jax.vmap(one))(actual, aj.Words64(golden), other)
        standard = resolve_standard(rule, actual.dtype, {})
        expected = Golden(golden[0], standard, None if other is None else other[0])
        on_host, _ = judge_at_once(actual[0], expected)
        for name, value in figures.items():
            np.testing.assert_allclose(result.figures[name], value, rtol=2e-3)
            np.testing.assert_allclose(on_host.figures[name], value[0], rtol=2e-3)
        assert result.explain().startswith("0 of 3 cases pass")


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_float64_golden_narrows_as_numpy_does():
    wide = np.concatenate(
        [
            random_bits(4000, "float64"),
            np.float64(random_bits(4000, "float32")) * 1.001,
            [0, -np.inf],
        ]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(float32_bits(wide).view("float32"), wide.astype("float32"))


@pytest.mark.parametrize("rule", FLOAT_RULES)
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.slow
def test_one_nan_or_infinity_is_never_averaged_away(rule):
    specials = spoiled(3, [np.nan, np.inf, -np.inf])
    assert judged(specials, specials, rule).passed
    assert judged(0 * ONES, 0 * ONES, rule).passed
    assert (
        judged(spoiled(1, np.inf), spoiled(1, 1e5, np.float32(ONES)), rule).figures[
            "nan_or_inf_mismatches"
        ]
        == 0
    )
    for got, wanted in [
        (np.nan, 1),
        (1, np.nan),
        (np.inf, -np.inf),
        (65504, np.inf),
        (np.inf, np.nan),
    ]:
        # `close` counts each as one more wrong element, and allows two of these 2,000.
        count = 3 if rule == "close" else 1
        assert not judged(spoiled(count, got), spoiled(count, wanted), rule).passed


@pytest.mark.parametrize("dtype", ["float32", BF16])
def test_subnormals_are_not_lost(dtype):
    one, three = (np.array([n], f"u{np.dtype(dtype).itemsize}").view(dtype) for n in (1, 3))
    assert aj.verify(one, one, "close", atol=0).passed
    result = aj.verify(one, three, "close", atol=0)
    assert not result.passed
    assert np.asarray(result.figures["max_abs_error"]) == 2 * np.float64(one[0])


def test_defaults_and_overrides_are_reported():
    assert aj.verify(ONES.view("int16"), ONES.view("int16")).standard == "exact"
    assert aj.verify(ONES, ONES).thresholds == {
        "rtol": 2**-9,
        "atol": 2**-9,
        "cap": 0.1,
        "ptol": 0.01,
    }
    assert "cap=9" in aj.verify(spoiled(1, 5), ONES, cap=9).explain()
    assert aj.verify(spoiled(1, 5), ONES, cap=9).passed
    assert judged(ONES, ONES, "cross_check", level="L2").thresholds["mare_ratio"] == 2


def test_exact_compares_every_bit():
    assert not aj.verify(np.float32([0.0]), np.float32([-0.0]), "exact").passed
    assert not aj.verify(np.int64([2**40]), np.int64([0])).passed
    assert aj.verify(nans := random_bits(999, BF16), nans, "exact").passed


@pytest.mark.parametrize(
    ("name", "store", "figure", "count"),
    [
        (
            "NDC1HWC0",
            lambda x, fill: layouts.store(x, "NDC1HWC0", fill=fill),
            "nonzero_pad_lanes",
            12 * 30,
        ),
        ("NCDHW", layouts.pad_hw, "nonzero_tail", 40),
    ],
)
def test_padding_is_judged_apart(name, store, figure, count):
    golden = np.ones((1, 20, 2, 3, 5), "float16")
    actual, keywords = golden.copy(), {"data_format": name, "shape": golden.shape}
    result = aj.verify(store(actual, np.nan), store(golden, 0), **keywords)
    assert (result.passed, result.figures[figure]) == (True, count)
    actual[0, 17, 1, 2, 3] = 5
    assert (
        "(0, 17, 1, 2, 3): 5.0, expected 1.0"
        in aj.verify(store(actual, 0), store(golden, 0), **keywords).explain()
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"standard": "sine"}, "is unknown"),
        ({"standard": "cross_check"}, "go together"),
        ({"rtoll": 1}, "no threshold 'rtoll'"),
        ({"rtol": -1}, "0 or more"),
        ({"golden": ONES[:1]}, r"golden \(1,\)"),
        ({"actual": ONES[:0], "golden": ONES[:0]}, "nothing to judge"),
        ({"golden": np.float32(ONES), "standard": "exact"}, "compares bits"),
        ({"actual": np.int16(ONES), "standard": "mixed"}, "no default for int16"),
        ({"shape": (1, 2)}, "belong with data_format"),
    ],
)
def test_refusals(keywords, message):
    with refused(message):
        aj.verify(**{"actual": ONES, "golden": ONES} | keywords)


@pytest.mark.parametrize(
    ("dtype", "first"), [("float16", 65520), (ml_dtypes.bfloat16, 511 * 2.0**119)]
)
def test_infinity_is_right_only_from_where_the_golden_rounds_to_it(dtype, first):
    goldens = np.nextafter(np.float32([first]), 0), np.float32([first])
    assert [bool(aj.verify(np.array([np.inf], dtype), g)) for g in goldens] == [False, True]


def test_the_bound_stays_finite_when_the_sizes_overflow():
    x, weight = (
        np.array(v, ml_dtypes.bfloat16).reshape(1, 2, 1, 1, 1) for v in ([3e38, -2e38], [1, 1])
    )
    problem = aj.Conv3DProblem(x.shape, weight.shape, dtype="bfloat16")
    right = x.sum(axis=1, keepdims=True)
    judge = lambda y: bool(aj.verify_conv3d(y, x, weight, problem, data_format="NCDHW"))
    assert [judge(y) for y in (right, np.zeros_like(right), np.full_like(right, -np.inf))] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"dtype": "bfloat16"}, "should be bfloat16"), ({"bias": True}, "give the bias")],
)
def test_a_problem_that_disagrees_with_the_tensors_is_refused(keywords, message):
    one = np.ones((1,) * 5, "float16")
    problem = aj.Conv3DProblem(one.shape, one.shape, **keywords)
    with refused(message):
        aj.verify_conv3d(one, one, one, problem, data_format="NCDHW")


def test_the_cap_of_mixed_grows_to_32_steps_unless_it_is_given():
    golden = np.full(2000, 1800, "float16")
    assert aj.verify(golden + 1, golden, "mixed").passed
    assert not aj.verify(golden + 1, golden, "mixed", cap=0.1).passed
    assert [bool(aj.verify(spoiled(1, v, golden), golden)) for v in (1832, 1833)] == [True, False]


def test_close_counts_a_nan_as_one_wrong_element():
    assert aj.verify(spoiled(2, np.nan), ONES, "close").figures["nan_or_inf_mismatches"] == 2
    assert aj.verify(spoiled(2, np.nan), ONES, "close").passed


def test_under_cross_check_a_special_value_may_match_the_control():
    verdict = lambda actual, control: bool(aj.verify(actual, ONES, "cross_check", control=control))
    assert verdict(spoiled(1, np.inf), spoiled(1, np.inf))
    assert not verdict(spoiled(1, np.inf), spoiled(1, np.nan))


def test_the_kits_names():
    names = {"mix_tolerance": "mixed", "stat_rel_err": "relative", "isclose": "close"}
    assert {name: aj.verify(ONES, ONES, name).standard for name in names} == names
    nans = np.uint16([0x7E00, 0xFFFF]).view("float16")
    assert [bool(aj.verify(nans, nans[::-1], rule)) for rule in ("binary", "exact")] == [
        True,
        False,
    ]
    assert [bool(aj.verify(spoiled(1, v), ONES, "cosine")) for v in (7, 8)] == [True, False]


@pytest.mark.parametrize("rule", ["exact", *FLOAT_RULES])
def test_a_pass_that_says_nothing_says_so(rule):
    assert judged(ONES, ONES, rule).warnings == []
    assert "2000 finite values compared" in judged(ONES, ONES, rule).explain()
    assert "all zeros would also" in judged(0 * ONES, 0 * ONES, rule).explain()
    assert "no finite value" in repr(judged(ONES * np.nan, ONES * np.nan, rule))


def test_zeros_against_a_tiny_golden_pass_with_a_warning():
    tiny = (ONES / 1024)[None]
    assert aj.verify(0 * tiny, tiny).warnings == ["a result of all zeros would also have passed"]
    assert "Warning: in 1, a result of all zeros" in aj.validate_batch(None, tiny, tiny).summary()
