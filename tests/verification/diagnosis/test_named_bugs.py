"""Bugs get their own names and parameters, and nothing else gets any."""

import collections
import dataclasses

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.verification.result import diagnose
from experiments import diagnosis_study
from tests.conv.cases import blocked, exact
from tests.reference import conv, layouts

PROBLEM = aj.Conv3DProblem((1, 20, 4, 12, 12), (48, 20, 2, 3, 3), (1, 1, 2), (0, 1, 1), bias=True)
TILES = {"singleCoreDo": 3, "singleCoreCo": 48, "singleCoreM": 72, "mL0": 32, "mAL1": 96, "nL0": 16}
TILING = dataclasses.replace(aj.get_tiling(PROBLEM), **TILES, nBL1=48, kL0=48)
RNG = np.random.default_rng(0)
X, WEIGHT, BIAS = (
    np.float16(RNG.normal(size=s)) for s in (PROBLEM.input_shape, PROBLEM.weight_shape, 48)
)
RIGHT = exact(PROBLEM, X, WEIGHT, BIAS)


def diagnosed(sums, standard=None, tiling=TILING):
    actual = np.float16(sums)
    return diagnose(
        aj.verify_conv3d(actual, X, WEIGHT, tiling, BIAS, data_format="NCDHW", standard=standard)
    )


def in_one_tile(sums):
    out = RIGHT.reshape(48, 3, 72).copy()
    out[16:32, 1, 32:64] = sums.reshape(48, 3, 72)[16:32, 1, 32:64]
    return out.reshape(RIGHT.shape)


def without_a_step():
    weight = WEIGHT.copy()
    weight[:, :16, 1, 2] = 0
    return in_one_tile(exact(PROBLEM, X, weight, BIAS))


def never_cleared():
    return np.cumsum(RIGHT.reshape(3, 16, 3, 72), axis=0).reshape(RIGHT.shape)


def with_steps(stride=PROBLEM.stride, padding=PROBLEM.padding):
    return conv.conv3d(X, WEIGHT, BIAS, stride, padding)


@pytest.mark.parametrize(
    ("sums", "code", "details"),
    [
        (
            without_a_step(),
            "k_missing",
            {"k": [384, 432], "first_step": [1, 0, 2, 0], "last_step": [1, 0, 2, 2]},
        ),
        (2 * RIGHT - without_a_step(), "wrong_k_step", {"k": [384, 432]}),
        (never_cleared(), "stale_accumulator", {}),
        (
            with_steps(padding=(0, 0, 0, 2, 1, 1)),
            "padding_shifted",
            {"padding": [0, 0, 0, 2, 1, 1]},
        ),
        (
            with_steps((1, 2, 1), (0, 0, 1, 12, 1, 1))[..., :6],
            "strides_swapped",
            {"stride": [1, 2, 1]},
        ),
        (exact(PROBLEM, X, WEIGHT[..., ::-1, ::-1], BIAS), "kernel_flipped", {"axes": ["H", "W"]}),
        (
            exact(PROBLEM, X, layouts.store(WEIGHT, "NDHWC").reshape(WEIGHT.shape), BIAS),
            "weight_layout",
            {"stored_as": "NDHWC", "read_as": "NCDHW"},
        ),
        (RIGHT + exact(PROBLEM, np.ones_like(X), np.ones_like(WEIGHT), None) / 40, "pad_lanes", {}),
    ],
)
@pytest.mark.parametrize(("standard", "tiling"), [(None, TILING), ("close", PROBLEM)])
def test_one_cause_with_its_parameters(sums, code, details, standard, tiling):
    found = diagnosed(sums, standard, tiling)
    assert list(found.causes) == [code]
    assert found.details.items() >= details.items()


def test_a_stale_tile_and_its_source_are_both_named():
    found = diagnosed(in_one_tile(RIGHT + np.roll(RIGHT, 16, axis=1)))
    assert found.causes["stale_accumulator"] == (
        "L0C was not cleared: tile n=0 d=1 c=16..31 m=32..63 started from the sums of tile n=0 d=1 "
        "c=0..15 m=32..63."
    )


def test_nan_in_the_inputs_pad_lanes():
    x, weight = blocked(X, WEIGHT, fill=np.nan)[0], blocked(X, WEIGHT)[1]
    actual = layouts.store(np.float16(RIGHT * np.nan), "NDC1HWC0")
    assert diagnose(aj.verify_conv3d(actual, x, weight, TILING, BIAS)).details == {
        "operands": ["input"]
    }


def test_noise_is_set_aside_and_the_worst_tile_comes_first():
    actual = np.float16(without_a_step())
    actual.view("int16")[..., ::5] += 2
    actual[0, 0, 0, 0, 0] = 99
    result = aj.verify(actual, np.float16(RIGHT), "close", data_format="NCDHW").with_tiling(TILING)
    assert "set aside" in result.explain()
    assert "In 2 of 27 tiles:\n  tile n=0 d=1 c=16..31 m=32..63" in result.explain()
    worst = diagnose(result).wrong_tiles[0]
    assert (worst["plane"], worst["n_start"], worst["m_start"], worst["m_size"]) == (1, 16, 32, 32)


def test_most_of_the_tiles_are_no_place():
    tiling = dataclasses.replace(TILING, mL0=48, singleCoreM=72, nL0=32, nBL1=64)
    sums = RIGHT.reshape(48, 3, 72) + RNG.normal(size=(48, 3, 72))
    sums[:32, :, :48] = RIGHT.reshape(48, 3, 72)[:32, :, :48]
    assert diagnosed(sums.reshape(RIGHT.shape), tiling=tiling).causes == {}


def test_a_diagnosis_compiles_nothing(caplog):
    result = aj.verify_conv3d(np.float16(RIGHT + 1), X, WEIGHT, TILING, BIAS, data_format="NCDHW")
    with jax.log_compiles():
        assert result.causes() == {}
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_the_study_on_random_layers():
    table = diagnosis_study.study(8, first_seed=500)
    bugs = sum((table[bug] for bug in diagnosis_study.BUGS), collections.Counter())
    assert bugs["own name"] >= 0.95 * bugs["cases"]
    assert bugs["another's"] <= 1
    assert all(table[noise]["none"] == 8 for noise in diagnosis_study.NOISES)


WIDE = RNG.integers(-300, 300, 500)
HALVES = RNG.integers(-99, 99, 200) / 2
MATRIX = np.float16(RNG.normal(size=(32, 64)))
NZ = layouts.store(MATRIX, "NZ")


def at_pitch(rows, pitch):
    return (
        np.pad(rows, [(0, 0), (0, pitch - rows.shape[1])]).ravel()[: rows.size].reshape(rows.shape)
    )


@pytest.mark.parametrize(
    ("actual", "golden", "code", "text"),
    [
        (
            np.int8(np.where(abs(WIDE) > 127, -1, WIDE)),
            np.int8(WIDE.clip(-128, 127)),
            "saturation",
            "clamp",
        ),
        (WIDE.astype("int8"), np.int8(WIDE.clip(-128, 127)), "saturation", "clamp"),
        (np.float16([1, 65504, 3]), np.float16([1, np.inf, 3]), "saturation", "clamped"),
        (
            np.int32(np.trunc(HALVES + np.sign(HALVES) / 2)),
            np.int32(np.rint(HALVES)),
            "rounding_mode",
            "ties away",
        ),
        (np.int32(np.floor(WIDE / 7)), np.int32(np.rint(WIDE / 7)), "rounding_mode", "rounds down"),
        (
            at_pitch(MATRIX.reshape(-1, 8), 16),
            MATRIX.reshape(-1, 8),
            "misplaced",
            "16 bytes were written at a pitch of 32",
        ),
        (
            np.stack([layouts.store(half, "NZ") for half in np.split(MATRIX, 2)]).reshape(NZ.shape),
            NZ,
            "misplaced",
            "512 bytes were read at a pitch of 1024",
        ),
        (
            np.resize(NZ, (4, 3, 16, 16))[:, :2],
            NZ,
            "misplaced",
            "1024 bytes were read at a pitch of 1536",
        ),
    ],
)
def test_causes_from_a_golden_alone(actual, golden, code, text):
    causes = aj.verify(actual, golden, "exact").causes()
    assert list(causes) == [code]
    assert text in causes[code]


@pytest.mark.parametrize("seed", range(10))
def test_noise_and_offsets_get_no_cause_from_a_golden(seed):
    rng = np.random.default_rng(seed)
    golden = rng.integers(-100, 100, (16, 40)).astype("int8")
    for actual in (
        golden + 1,
        rng.permuted(golden),
        golden + rng.integers(-1, 2, golden.shape, "int8"),
    ):
        assert aj.verify(actual, golden).causes() == {}
