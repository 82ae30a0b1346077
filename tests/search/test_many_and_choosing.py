"""Many layers at once, distinct candidates, the operator's splits, and the default tiling."""

import math

import numpy as np
import pytest

import ascendjax as aj
from experiments.common import random_layers
from tests.search.test_search import SMALL, TINY, brute_force
from tests.support import refused

pytestmark = pytest.mark.slow


def test_together_they_get_what_each_gets_alone():
    layers = [*random_layers(70, seed=3), *SMALL[:4]]
    found = aj.search_tilings([*layers, layers[0]], top_k=2)
    assert [each.tilings for each in found[:-1:3]] == [
        aj.search_tiling(p, top_k=2).tilings for p in layers[::3]
    ]
    assert found[-1].best == found[0].best
    assert aj.search_tilings([]) == []
    with refused("problem 1: .*no tiling exists"):
        aj.search_tilings([SMALL[0], aj.Conv3DProblem((1, 8, 1, 99, 99), (8, 8, 1, 1, 1), 64)])


def test_the_default_is_near_the_optimum_on_random_layers():
    """Without the start-up, which would flatter small layers."""
    layers = random_layers(120, seed=4)
    startup = aj.get_soc("A2").pipes.startup
    ratios = [
        (aj.estimate(aj.get_tiling(p), p).cycles - startup) / (found.cost.cycles - startup)
        for p, found in zip(layers, aj.search_tilings(layers), strict=True)
    ]
    assert np.mean(ratios) <= 1.1
    assert max(ratios) <= 1.5


def test_distinct_and_the_operators_preset_against_brute_force():
    problem = SMALL[0]
    t, cycles = brute_force(problem, TINY)
    is_useful = (t.mL0 < t.singleCoreM + 16) & (t.nL0 < t.singleCoreCo + 16)
    shapes = t.mL0 * 10**6 + t.kL0 * 10**3 + t.nL0
    best = sorted(cycles[is_useful & (shapes == s)].min(initial=np.inf) for s in np.unique(shapes))
    found = aj.search_tiling(problem, soc=TINY, top_k=4, distinct=True)
    assert len({(each.mL0, each.kL0, each.nL0) for each in found.tilings}) == 4
    assert [cost.cycles for cost in found.costs] == pytest.approx(best[:4], rel=1e-5)

    d = -(-t.orgDo // t.singleCoreDo)
    n = -(-t.orgCo // t.singleCoreCo)
    m = -(-40 // t.singleCoreM)
    runs = (d * n * m <= 3) & (t.singleCoreM == -(-40 // m)) & (n != 2) & (t.kBL1 > 0)
    found = aj.search_tiling(problem, soc=TINY, preset="operator")
    assert found.cost.cycles == pytest.approx(cycles[runs].min(), rel=1e-5)


def test_the_operator_gives_each_core_one_block_of_even_chunks():
    layers = random_layers(30, seed=5)
    for problem, found in zip(
        layers, aj.search_tilings(layers, preset="operator", soc="910B3"), strict=True
    ):
        t = found.best
        split = found.cost.setting.split
        assert math.prod(split) <= 20
        assert t.singleCoreDo == math.ceil(t.orgDo / split.doDim)
        assert t.singleCoreM == math.ceil(t.orgHo * t.orgWo / split.mDim)
        assert t.singleCoreCo == (
            t.orgCo if split.nDim == 1 else math.ceil(t.orgCo / 16) * 16 / split.nDim
        )
        assert found.cost.rounds == math.ceil(problem.batch / split.batchDim)
        assert found.cost.cycles == aj.estimate(t, problem, soc="910B3").cycles
