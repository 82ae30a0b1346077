import dataclasses

import jax
import numpy as np
import pytest

import ascendjax as aj
from experiments import fault_study
from tests.conv.cases import blocked, exact, integer_data
from tests.reference import layouts, vector
from tests.support import random_bits, refused

PROBLEM = aj.Conv3DProblem((1, 20, 4, 10, 10), (48, 20, 3, 3, 3), padding=1, bias=True)
# kL0 breaks R3, and a diagnosis must not mind.
TILING = dataclasses.replace(
    aj.get_tiling(PROBLEM),
    singleCoreDo=2,
    singleCoreCo=48,
    singleCoreM=100,
    mL0=32,
    mAL1=64,
    nL0=16,
    nBL1=48,
    kL0=80,
)
X, WEIGHT, BIAS = integer_data(PROBLEM)
RIGHT = exact(PROBLEM, X, WEIGHT, BIAS)


def judged(sums, stored_as="NDC1HWC0", c0=16):
    actual = layouts.store(sums.astype("float16"), stored_as, c0).reshape(1, 4, 3, 10, 10, 16)
    return aj.verify_conv3d(actual, *blocked(X, WEIGHT), TILING, BIAS)


def off_at(c=slice(None), d=slice(None), m=slice(None), to=None):
    sums = RIGHT.reshape(48, 4, 100).copy()
    sums[c, d, m] = sums[c, d, m] + 999 if to is None else to
    return sums.reshape(RIGHT.shape)


@pytest.mark.parametrize(
    ("sums", "causes"),
    [
        (off_at(3, 1, 55), set()),
        (RIGHT + 999 * (np.random.default_rng(0).random(RIGHT.shape) < 0.1), set()),
        (RIGHT * 2, {"scaled"}),
        (off_at(slice(16, 32), 1, slice(32, 64)), {"one_tile"}),
        (off_at(d=slice(2, 4)), {"one_core"}),
        (off_at(m=slice(96, 100), to=0), {"tail_tiles", "never_written", "border"}),
        (off_at(m=slice(0, 10)), {"border"}),
        (RIGHT - BIAS[:, None, None, None], {"bias_missing"}),
        (RIGHT + BIAS[:, None, None, None], {"bias_doubled"}),
        (RIGHT * np.nan, {"never_written"}),
    ],
)
def test_a_cause_is_named_just_when_it_explains_the_data(sums, causes):
    result = judged(sums)
    assert not result.passed
    assert set(result.causes()) == causes


@pytest.mark.parametrize(
    ("name", "c0", "text"), [("NCDHW", 16, "format NCDHW"), ("NDC1HWC0", 8, "C0=8")]
)
def test_a_wrong_layout(name, c0, text):
    assert text in judged(RIGHT, name, c0).causes()["layout"]


def test_a_failure_is_located():
    assert judged(RIGHT).explain().startswith("Passed bound (slack=4, K=540)")
    text = judged(off_at(17, 3, 70)).explain()
    for part in (
        "(0, 17, 3, 7, 0)",
        "block n=0 d=2..3 c=0..47 m=0..99 (core 1, if",
        "tile n=0 d=3 c=16..31 m=64..95",
    ):
        assert part in text


@pytest.mark.slow
def test_it_works_under_vmap_with_overflow_and_saturation():
    x, weight = blocked(X * np.float16(64), WEIGHT)
    tiling = aj.get_tiling(PROBLEM)
    results = np.stack([aj.conv3d(x, weight, tiling, saturate=flag) for flag in (False, True)])
    assert np.isinf(results[0]).any()
    for saturate in (False, True):
        one = lambda y, flag=saturate: aj.verify_conv3d(y, x, weight, tiling, saturate=flag)
        assert jax.jit(jax.vmap(one))(results).passed.tolist() == [not saturate, saturate]
    with refused("the output is float16.*but should be"):
        aj.verify_conv3d(results, x, weight, tiling)


def test_bitmask_and_register_faults():
    a, b = np.random.default_rng(0).integers(0, 4, (2, 256)).astype("int32")
    golden = vector.compare(a, b, "LT", True)
    faults = {
        "bit_order": np.packbits(a < b),
        "eq_for_ordering": vector.compare(a, b, "EQ", True),
        "tail_repeat": np.append(golden[:24], np.zeros(8, "uint8")),
    }
    for cause, actual in faults.items():
        assert list(aj.verify(actual, golden).causes(sources=(a, b))) == [cause]
    assert aj.verify(~golden, golden).causes(sources=(a, b)) == {}
    low, high = (vector.pack(random_bits(64, "int32"), part) for part in ("LOWEST", "HIGHEST"))
    assert list(aj.verify(high, low).causes()) == ["halves_swapped"]


@pytest.mark.slow
def test_the_bound_raises_no_false_alarm_and_catches_planted_faults():
    table = fault_study.study(seeds=1, channels=(3, 128))
    assert not table.pop("Correct, in any order")[:, 0].any()
    assert len(table) == 6
    assert np.concatenate(list(table.values()))[:, 0].mean() >= 0.99
