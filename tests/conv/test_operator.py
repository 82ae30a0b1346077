"""float32, HF32 and groups, through every engine."""

import dataclasses

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.cube.mode import hf32_mode
from ascendjax.io.tilings.file import read_stored
from tests.conv.cases import blocked, exact, golden, integer_data, operator_case
from tests.reference import conv
from tests.support import random_bits


def seeds(quick, total):
    return [pytest.param(s, marks=[pytest.mark.slow] * (s >= quick)) for s in range(total)]


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_the_executor_and_the_simulator_are_exact_on_whole_numbers(seed):
    problem, t = operator_case(seed)
    x, weight, bias = integer_data(problem)
    device, expected = blocked(x, weight, fill=7), golden(problem, x, weight, bias)
    out = aj.conv3d(*device, t, bias, hf32=problem.hf32)
    assert (out.shape, out.tobytes()) == (expected.shape, expected.tobytes())
    run = aj.simulate_conv3d(*blocked(x, weight), t, bias, hf32=problem.hf32)
    assert run.output.tobytes() == expected.tobytes()
    # The model only estimates the first, the input's rows.
    assert tuple(map(int, run.traffic[1:])) == aj.estimate(t, problem).traffic[1:]


@pytest.mark.parametrize("seed", range(40))
def test_the_default_tiling_is_legal_and_its_buffers_are_the_formulas(seed):
    problem, random = operator_case(seed, most_channels=200)
    default, bias = aj.get_tiling(problem), problem.bias * problem.bias_dtype.itemsize
    assert aj.check_tiling(default, problem).ok
    for t in (default, random):
        check, sizes = (
            aj.check_tiling(t, problem),
            conv.buffer_bytes(t, bias, problem.dtype.itemsize),
        )
        assert {name: check.buffers[name] for name in sizes} == sizes
        assert not [rule for rule, _ in check.violations if rule.startswith("R")]
        assert "needs the Conv3DV2 operator" in check.explain()
        assert "api" in dict(aj.check_tiling(t, problem, strict=True).violations)


def test_a_worked_float32_example():
    problem = aj.Conv3DProblem((1, 64, 3, 130, 130), (64, 64, 3, 3, 3), dtype="float32")
    tiles = {"mAL1": 256, "kAL1": 288, "kBL1": 288, "nBL1": 64, "mL0": 256, "kL0": 24, "nL0": 64}
    t = dataclasses.replace(
        aj.get_tiling(problem),
        **tiles,
        pBufferFlag=27,
        singleCoreM=1024,
        singleCoreCo=64,
        al1FullLoad=0,
        bl1FullLoad=0,
    )
    check = aj.check_tiling(t, problem)
    sizes = [check.buffers[name] for name in ("AL1", "BL1", "L0A", "L0B", "L0C")]
    assert (bool(check.ok), sizes) == (True, [199680, 147456, 49152, 12288, 65536])


def test_strict_keeps_the_apis_limits():
    problem, t = operator_case(0)
    with pytest.raises(aj.AscendError, match="API"):
        aj.get_tiling(problem, strict=True)
    with pytest.raises(aj.AscendError, match="API"):
        aj.conv3d(*blocked(*integer_data(problem)[:2]), t, strict=True)


@pytest.mark.parametrize("bits", [10, 11])
def test_hf32_rounds_to_nearest_even_at_every_exponent(bits):
    ties = (np.arange(2**20, dtype="uint32") << 12 | 1 << 22 - bits).view("float32")
    values = np.hstack([random_bits(2**18, "float32"), ties])
    expected, is_nan = conv.hf32(values, bits), np.isnan(values)
    for rounding in (hf32_mode(bits).round_operand, jax.jit(hf32_mode(bits).round_operand)):
        rounded = np.asarray(rounding(values))
        assert rounded[~is_nan].tobytes() == expected[~is_nan].tobytes()
        assert np.isnan(rounded[is_nan]).all()


def test_hf32_rounds_both_operands_and_neither_the_bias_nor_the_result():
    x = np.uint32([0x3F800800, 0x3F801800, 0x3F800801]).view("float32").reshape(1, 1, 1, 1, 3)
    weight, bias = np.uint32([0x3F801001]).view("float32"), np.float32([2**-22])
    out = aj.conv3d_ncdhw(x, weight.reshape((1,) * 5), bias, hf32=True).ravel()
    assert out.tolist() == [(1 + k * 2**-11) * (1 + 2**-11) + 2**-22 for k in (0, 2, 1)]
    with pytest.raises(aj.AscendError, match="hf32=True is for float32"):
        aj.Conv3DProblem(x.shape, (1,) * 5, hf32=True)


def test_the_cube_is_twice_as_fast_in_hf32():
    problem = aj.Conv3DProblem((1, 256, 4, 64, 64), (256, 256, 3, 3, 3), dtype="float32")
    t = aj.get_tiling(problem)
    cost = aj.estimate(t, problem)
    steps = cost.traffic.cube_steps / cost.core_blocks * cost.rounds
    overhead = steps * aj.get_soc("A2").pipes.cube_step_overhead
    whole, short = (aj.estimate(t, dtype="float32", hf32=h).pipe_cycles["cube"] for h in (0, 1))
    assert whole - short == pytest.approx(short - overhead, rel=0.03)


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_the_bound_on_the_host_and_under_jit(seed):
    problem, _ = operator_case(seed)
    rng = np.random.default_rng(seed)
    x, weight, bias = jax.tree.map(
        lambda a: rng.normal(size=a.shape).astype(a.dtype), integer_data(problem)
    )
    right = exact(problem, x, weight, bias).astype(problem.dtype)
    wrong = right.copy()
    wrong.flat[np.abs(right).argmax()] += 0.02 * np.abs(right).max() + 1e-3
    check = lambda y: aj.verify_conv3d(y, x, weight, problem, bias, data_format="NCDHW").figures[
        "wrong"
    ]
    for judge in (check, jax.jit(check)):
        assert (judge(right), judge(wrong)) == (0, 1)


def test_hf32_and_float32_are_told_apart_and_a_rounded_bias_passes():
    rng = np.random.default_rng(0)
    x, weight, bias = (
        rng.normal(size=s).astype("float32") for s in ((1, 4, 2, 5, 5), (6, 4, 1, 2, 2), 6)
    )
    short = aj.Conv3DProblem(x.shape, weight.shape, dtype="float32", bias=True, hf32=True)
    whole = dataclasses.replace(short, hf32=False)
    results = [
        exact(whole, x, weight, bias),
        *(exact(short, x, weight, b) for b in (bias, conv.hf32(bias))),
    ]
    for problem, verdicts in ((whole, [True, False, False]), (short, [False, True, True])):
        check = lambda y, p=problem: (
            aj.verify_conv3d(y, x, weight, p, bias, data_format="NCDHW").passed
        )
        for judge in (check, jax.jit(check)):
            assert [bool(judge(y.astype("float32"))) for y in results] == verdicts


def test_an_infinity_may_spoil_its_merged_group_and_no_other():
    problem = aj.Conv3DProblem((1, 20, 1, 1, 6), (20, 1, 1, 1, 2), groups=20)
    x, weight = np.ones(problem.input_shape, "float16"), np.ones(problem.weight_shape, "float16")
    x[0, 3, 0, 0, 2] = np.inf
    true = np.full(problem.output_shape, 2, "float16")
    true[0, 3, 0, 0, 1:3] = np.inf
    chip = np.array(aj.conv3d_ncdhw(x, weight, groups=20))
    assert np.isnan(chip).sum() == 15 * 2
    too_far = chip.copy()
    too_far[0, 16, 0, 0, 2] = too_far[0, 4, 0, 0, 3] = np.nan
    check = lambda y: aj.verify_conv3d(y, x, weight, problem, data_format="NCDHW").figures["wrong"]
    for judge in (check, jax.jit(check)):
        results = chip, true, too_far
        assert list(map(judge, results)) == [0, 0, 2]


@pytest.mark.parametrize("name", ["t.json", "t.bin"])
@pytest.mark.parametrize("seed", range(8))
def test_tiling_files_keep_the_groups_and_tell_float32(tmp_path, name, seed):
    problem, t = operator_case(seed)
    aj.write_tiling(tmp_path / name, t, problem)
    ((tiling, setting, *_),) = read_stored(tmp_path / name)
    assert tiling == t
    assert (setting.get("dtype") == "float32") == (problem.dtype == "float32")
    assert setting.get("hf32", False) == problem.hf32
