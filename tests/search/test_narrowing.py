"""The search restates the rules for ranges of tilings. On single tilings the two must agree."""

import dataclasses

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.heuristic import smallest_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.search import space
from tests.conv.cases import random_problem
from tests.search.scoring import score_function

SMALL_BUFFERS = {"l1_bytes": 40000, "l0a_bytes": 8192, "l0b_bytes": 6144, "l0c_bytes": 12288}
CHIP = dataclasses.replace(aj.get_soc("A2"), name="small", bias_table_bytes=128, **SMALL_BUFFERS)


def random_points(rng, base, mode, count):
    """Sizes that obey R1 and R2 and do not pass the core's share. Nothing else is assured."""
    pick = lambda options: rng.choice(options, count)
    m = base.orgHo * base.orgWo
    n = base.orgCo
    core_m = pick([m, -(-m // 2)])
    up_to = lambda most, granules: 16 * np.minimum(pick(granules), -(-most // 16))
    k_blocks = geometry.k_block_sizes(base, mode, 2**16)
    k_b = pick([0, *k_blocks])
    return {
        **{name: pick([0, 1]) for name in space.FLAGS},
        **{name: pick([0, 0, 0, 0, 1]) for name in space.FULL_LOADS},
        "singleCoreDo": pick([1]),
        "singleCoreCo": pick([n]),
        "singleCoreM": core_m,
        "mL0": up_to(core_m, [1, 1, 2, 4]),
        "mAL1": up_to(core_m, [1, 2, 3, 4, 99]),
        "nL0": up_to(n, [1, 1, 2, 3]),
        "nBL1": np.where(k_b, up_to(n, [1, 2, 3, 99]), 0),
        "kL0": mode.c0 * pick([1, 1, 2, 3, 9]),
        "kAL1": pick(k_blocks),
        "kBL1": k_b,
    }


@pytest.mark.parametrize("seed", range(8))
def test_a_single_tiling_has_a_finite_bound_just_if_it_is_legal(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 90)
    setting = resolve_setting("test", problem, CHIP)
    base = smallest_tiling("test", problem, setting)
    points = random_points(rng, base, setting.mode, 1000)
    everything = space.make_boxes(mL0=([0], [space.MAX_SIZE]))
    bounds = score_function(base, setting)(everything, space.make_boxes(**points))[0]
    tilings = space.tiling_at(base, [points[name] for name in space.VARIABLES])
    is_legal = np.asarray(aj.check_tiling(tilings, problem, soc=CHIP).ok)
    assert 20 < is_legal.sum() < 980
    np.testing.assert_array_equal(np.isfinite(bounds), is_legal)
