"""The planner restates part of the checker and of the cost model. The two forms must agree."""

import dataclasses

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.heuristic import smallest_tiling
from ascendjax.conv.tiling.planner import Candidates, Choices, Layer, WeightPolicy
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.search.counts import count_work
from experiments.common import random_layers
from tests.conv.cases import operator_problem, random_problem

SMALL_BUFFERS = {"l1_bytes": 40000, "l0a_bytes": 8192, "l0b_bytes": 6144, "l0c_bytes": 12288}
SMALL_CHIP = dataclasses.replace(aj.get_soc("A2"), cube_cores=3, **SMALL_BUFFERS)


def candidates_for(problem, soc):
    setting = resolve_setting("test", problem, soc)
    base = smallest_tiling("test", problem, setting)
    layer = Layer(base, setting)
    choices = Choices(
        n_tile_limits=(32, 128),
        m_tile_shares=(1, 0.25),
        policies=tuple(WeightPolicy),
        k_blocks=geometry.k_block_sizes(base, setting.mode, 65535),
    )
    return Candidates(layer, layer.core_splits(), choices)


def sample_indices(rng, is_wanted, count):
    return [tuple(index) for index in rng.permutation(np.argwhere(is_wanted))[:count]]


def test_a_candidate_has_a_finite_cost_just_if_it_is_legal():
    verdicts = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        problem = random_problem(rng, 200) if seed % 2 else operator_problem(rng, 60)
        candidates = candidates_for(problem, SMALL_CHIP)
        is_finite = np.isfinite(candidates.cycles())
        for index in sample_indices(rng, np.ones_like(is_finite), 20):
            check = aj.check_tiling(candidates.tiling_at(index), problem, soc=SMALL_CHIP)
            assert is_finite[index] == bool(check), check.explain()
            verdicts.append(bool(check))
    assert 0.2 < np.mean(verdicts) < 0.8


def evenly_cut_problem(rng):
    """Return a layer with no padding and sizes that are powers of two, so that tiles are full."""
    depth, height, width = 2 ** rng.integers(0, 6, 3)
    in_channels, out_channels = 16 * 2 ** rng.integers(0, 5, 2)
    kernel = rng.integers(1, 4, 3)
    stride = rng.integers(1, 3, 3)
    sizes = (np.array([depth, height, width]) - 1) * stride + kernel
    dtype = rng.choice(["float16", "float32"])
    return aj.Conv3DProblem(
        (2, in_channels, *sizes), (out_channels, in_channels, *kernel), stride, dtype=dtype
    )


def test_with_full_tiles_both_count_the_same_copies():
    compared = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        problem = evenly_cut_problem(rng)
        candidates = candidates_for(problem, "A2")
        cycles = candidates.cycles()
        inputs = candidates.input_copies()
        weights = candidates.weight_copies()
        for index in sample_indices(rng, np.isfinite(cycles), 20):
            t = candidates.tiling_at(index)
            k = geometry.k_total(t, problem.precision)
            has_short_tiles = t.singleCoreM % t.mL0 or t.singleCoreCo % t.nL0 or k % t.kAL1
            # The planner takes weights that it streams as copied for each tile, even in one block.
            streams_one_block = t.iterateMNOrder == 1 and t.kBL1 == k
            if has_short_tiles or streams_one_block:
                continue
            work = count_work(t, problem.precision, problem.batch, 0).largest_block
            for rough, exact in ((inputs, work.input), (weights, work.weight)):
                size = np.broadcast_to(rough.bytes, cycles.shape)[index]
                number = np.broadcast_to(rough.number, cycles.shape)[index]
                assert (size, number) == pytest.approx((exact.bytes, exact.copies))
            compared += 1
    assert compared > 200


def test_the_rough_time_is_near_the_estimate():
    rng = np.random.default_rng(0)
    startup = aj.get_soc("A2").pipes.startup
    ratios = []
    for problem in random_layers(60, seed=6):
        candidates = candidates_for(problem, "A2")
        cycles = candidates.cycles()
        for index in sample_indices(rng, np.isfinite(cycles), 10):
            estimate = aj.estimate(candidates.tiling_at(index), problem)
            ratios.append(cycles[index] / (estimate.cycles - startup))
    errors = np.abs(np.log(ratios))
    assert np.median(errors) < 0.02
    assert errors.max() < 0.4
