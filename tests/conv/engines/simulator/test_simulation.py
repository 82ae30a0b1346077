import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import ascendjax as aj
from tests.conv.cases import (
    blocked,
    golden,
    integer_data,
    random_case,
    random_tiling,
    tiled_problems,
)
from tests.reference import loop_nest
from tests.support import assert_same_bits, refused

PROBLEM = aj.Conv3DProblem(
    (2, 20, 3, 7, 6), (40, 20, 2, 3, 3), padding=(1, 0, 1, 1, 1, 1), bias=True
)
TILING = dataclasses.replace(
    aj.get_tiling(PROBLEM),
    singleCoreDo=2,
    singleCoreCo=32,
    singleCoreM=42,
    mL0=32,
    kL0=48,
    nL0=16,
    mAL1=32,
    kAL1=144,
    kBL1=288,
    nBL1=32,
    al1FullLoad=0,
    bl1FullLoad=0,
    pBufferFlag=0,
)
X, WEIGHT, BIAS = integer_data(PROBLEM)
TENSORS = blocked(X, WEIGHT)


def simulate(tiling=TILING, **keywords):
    return aj.simulate_conv3d(*TENSORS, tiling, BIAS, **keywords)


@given(tiled_problems)
def test_the_schedule_is_the_loop_nest(case):
    problem, tiling = case
    columns = aj.tile_schedule(tiling, batch=problem.batch, soc="Ascend910B3")
    assert list(zip(*columns, strict=True)) == loop_nest.schedule(tiling, problem.batch, 20)


@settings(max_examples=6)
@given(tiled_problems)
@pytest.mark.slow
def test_it_equals_conv3d_and_the_reference_on_integers(case):
    problem, tiling = case
    x, weight, bias = integer_data(problem)
    run = aj.simulate_conv3d(*blocked(x, weight), tiling, bias)
    assert_same_bits(run.output, golden(problem, x, weight, bias))
    assert_same_bits(run.output, np.asarray(aj.conv3d(*blocked(x, weight), tiling, bias)))
    reserved = aj.check_tiling(tiling, problem).buffers
    assert all(run.peak_bytes[name] <= size for name, size in reserved.items())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_one_program_runs_a_batch_of_tilings_whose_counts_the_cost_model_predicts(seed):
    problem, rng = random_case(seed)[0], np.random.default_rng(seed)
    tilings = [random_tiling(rng, problem) for _ in range(12)]
    x, weight, bias = integer_data(problem)
    bounds, batch = aj.bounding_tiling(tilings), aj.stack_tilings(tilings)
    run_one = lambda t: aj.simulate_conv3d(*blocked(x, weight), t, bias, bounds=bounds)
    runs, costs = jax.lax.map(run_one, batch), jax.vmap(aj.estimate, (0, None))(batch, problem)
    assert_same_bits(runs.output, np.stack([golden(problem, x, weight, bias)] * len(tilings)))
    for index, t in enumerate(tilings):
        counted = jax.tree.map(lambda column, i=index: float(column[i]), runs.traffic)
        cost = aj.estimate(t, problem)
        assert cost.traffic[1:] == counted[1:]
        assert costs.cycles[index] == pytest.approx(cost.cycles, rel=1e-5)
        loads = aj.tile_schedule(t, batch=problem.batch).loads_input.sum()
        row_bytes = t.kernelD * -(-t.orgCi // 16) * t.orgWi * 32
        allowed = loads * (t.strideH + t.padUp + t.padDown) * row_bytes
        assert abs(cost.traffic.gm_to_l1_input - counted.gm_to_l1_input) <= allowed


@pytest.mark.parametrize("m_block", [48, 96])
@pytest.mark.slow
def test_input_bytes_are_exact_for_whole_planes_and_for_unpadded_whole_rows(m_block):
    padding = (1, 2, 0, 0, 1, 1) if m_block == 48 else (1, 2, 1, 2, 1, 1)
    problem = aj.Conv3DProblem((1, 8, 3, 12, 12), (8, 8, 3, 3, 3), (2, 2, 1), padding)
    m = problem.output_shape[3] * 12
    tiling = dataclasses.replace(
        aj.get_tiling(problem), singleCoreM=m, mL0=16, mAL1=m_block, al1FullLoad=0
    )
    counted = aj.simulate_conv3d(*blocked(*integer_data(problem)[:2]), tiling).traffic
    assert aj.estimate(tiling, problem).traffic.gm_to_l1 == pytest.approx(float(counted.gm_to_l1))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_under_vmap_a_bad_tiling_spoils_only_itself(x64):
    changes = [
        {},
        {"kL0": 16, "iterateMNOrder": 1, "kBL1": 0, "nBL1": 0},
        {"kL0": 0},
        {"mL0": 64, "mAL1": 64},
    ]
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        batch = aj.stack_tilings(dataclasses.replace(TILING, **change) for change in changes)
        runs = jax.vmap(lambda t: simulate(t, bounds=TILING))(batch)
    assert runs.ok.tolist() == [True, True, False, False]
    assert_same_bits(runs.output[:2], np.stack([golden(PROBLEM, X, WEIGHT, BIAS)] * 2))
    assert np.isnan(runs.output[2:]).all()
    assert runs.traffic.cube_steps.tolist() == [432, 1296, 0, 0]


@pytest.mark.slow
def test_flags_act_on_the_counts():
    run = lambda **change: jax.tree.map(
        lambda leaf: leaf[0],
        jax.vmap(lambda t: simulate(t, bounds=TILING))(
            aj.stack_tilings([dataclasses.replace(TILING, **change)])
        ),
    )
    single, double = run(biasFullLoadFlag=0), run(biasFullLoadFlag=1, pBufferFlag=31)
    peaks = {
        "AL1": 7 * 6 * 32,
        "BL1": 288 * 32 * 2,
        "L0A": 32 * 48 * 2,
        "L0B": 48 * 16 * 2,
        "L0C": 2048,
    }
    assert {name: single.peak_bytes[name] for name in peaks} == peaks
    assert all(double.peak_bytes[name] == 2 * size for name, size in peaks.items())
    assert (single.traffic.gm_to_l1_bias, double.traffic.gm_to_l1_bias) == (36 * 32, 4 * 96)


@pytest.mark.slow
def test_one_block_alone():
    expected = np.zeros_like(full := golden(PROBLEM, X, WEIGHT, BIAS))
    expected[1, :2, 2] = full[1, :2, 2]
    assert_same_bits(simulate(block=5).output, expected)


@pytest.mark.slow
def test_stopping_shows_the_l0_buffers():
    padded = np.pad(X[0], [(0, 12), (1, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded[:, :2], (3, 3), axis=(2, 3))
    a = windows.reshape(2, 16, 2, 42, 3, 3).transpose(3, 2, 0, 4, 5, 1).reshape(42, -1)
    b = TENSORS[1].transpose(0, 1, 2, 3, 6, 4, 5).reshape(576, -1)
    run = simulate(stop_after=12 + 8)  # the eighth of twelve steps of the second tile
    assert_same_bits(run.l0a, a[:32, 336:384])
    assert_same_bits(run.l0b, b[336:384, 16:32])
    np.testing.assert_array_equal(run.l0c, np.float32(a[:32, :384]) @ b[:384, 16:32] + BIAS[16:32])
    assert (run.traffic.cube_steps, run.traffic.l0c_to_gm) == (20, 32 * 16 * 2)
    assert run.output[0, 0, 0].any()
    assert not run.output[0, 0, 1].any()


@pytest.mark.slow
def test_pad_lanes_are_multiplied_and_overflow_may_saturate():
    spoiled = blocked(X, WEIGHT, fill=np.nan)[0], TENSORS[1], TILING, BIAS
    assert np.isnan(aj.simulate_conv3d(*spoiled).output).all()
    assert not aj.simulate_conv3d(*spoiled, saturate=True).output.any()


@pytest.mark.slow
def test_gradients_equal_conv3ds():
    cotangent = np.random.default_rng(0).integers(-1, 2, (2, 3, 3, 7, 6, 16)).astype("float16")
    cotangent[:, :, 2, ..., 8:] = 0
    runners = (lambda *args: aj.simulate_conv3d(*args).output), aj.conv3d
    slow, fast = (
        jax.grad(lambda x, w, b, run=run: jnp.sum(run(x, w, TILING, b) * cotangent), (0, 1, 2))(
            *TENSORS, BIAS
        )
        for run in runners
    )
    jax.tree.map(np.testing.assert_array_equal, slow, fast)


def test_refusals():
    with refused("needs vmap and bounds"):
        jax.vmap(simulate)(aj.stack_tilings([TILING]))
    with refused("R3"):
        simulate(dataclasses.replace(TILING, kL0=80))
    with refused("block=8 must be at most 7"):
        simulate(block=8)
    with refused("a buffer takes"):
        simulate(dataclasses.replace(TILING, mL0=2**24, mAL1=2**24))
    with refused("all of the same problem"):
        aj.bounding_tiling([TILING, random_case(0)[1]])
    with refused("the limit is"):
        aj.tile_schedule(TILING, batch=10**7)
