import dataclasses
import itertools
import math
import os
import statistics
import subprocess
import sys

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.conv.tiling.heuristic import smallest_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.search import space
from tests.conv.cases import blocked, golden, integer_data, operator_problem, random_problem
from tests.reference.layouts import merged_groups
from tests.search.scoring import score_function
from tests.support import assert_same_bits, published_tiling, refused, workloads

# Buffers this small make every capacity bind on problems that brute force can cover.
TINY = dataclasses.replace(
    aj.get_soc("A2"),
    name="tiny",
    cube_cores=3,
    l1_bytes=9000,
    l0a_bytes=3072,
    l0b_bytes=3072,
    l0c_bytes=6144,
    bias_table_bytes=128,
)
SMALL = [
    aj.Conv3DProblem((1, 20, 2, 6, 8), (40, 20, 1, 2, 1), bias=True),
    aj.Conv3DProblem(
        (2, 16, 3, 9, 6), (32, 16, 2, 1, 1), stride=(1, 2, 1), padding=(1, 0, 0, 0, 0, 0)
    ),
    aj.Conv3DProblem((1, 64, 1, 11, 4), (20, 64, 1, 1, 1), dtype="bf16", bias=True),
    aj.Conv3DProblem((1, 20, 2, 5, 8), (24, 20, 1, 1, 1), dtype="float32", bias=True),
    aj.Conv3DProblem((1, 40, 2, 6, 7), (80, 8, 2, 1, 1), groups=5),
    aj.Conv3DProblem((2, 20, 1, 7, 6), (80, 1, 1, 2, 1), dtype="float32", groups=20, hf32=True),
]
LAYER = workloads()[1]


def every_tiling(problem):
    """All sizes and flags, legal or not, with even splits, as one batch."""
    co, ci, kd, kh, kw = problem.weight_shape
    do, ho, wo = problem.output_shape[2:]
    even = lambda whole: {math.ceil(whole / parts) for parts in range(1, whole + 1)}
    aligned = lambda whole: {min(16 * size, whole) for size in even(math.ceil(whole / 16))}
    fractals = lambda most: range(16, most + 16, 16)
    c0 = 32 // problem.dtype.itemsize
    co = co // problem.groups
    together, _ = merged_groups(ci, co, problem.groups, c0)
    co = together * co
    unit = kh * kw * c0
    k_blocks = range(unit, kd * math.ceil(together * ci / c0) * unit + 1, unit)
    groups = {
        ("singleCoreDo",): [(size,) for size in even(do)],
        ("singleCoreCo",): [(size,) for size in aligned(co)],
        ("singleCoreM",): [(size,) for size in even(ho * wo) | aligned(ho * wo)],
        ("mL0", "mAL1"): list(itertools.combinations_with_replacement(fractals(ho * wo), 2)),
        ("kL0", "kAL1", "kBL1", "nL0", "nBL1"): [
            (k, k_a, k_b, n, n_b)
            for k_a, k, n in itertools.product(
                k_blocks, range(c0, k_blocks[-1] + 1, c0), fractals(co)
            )
            for k_b, n_b in [(0, 0), *itertools.product(k_blocks, fractals(co))]
            if k_a % k == k_b % k == 0 and (n_b == 0 or n <= n_b)
        ],
        ("iterateMNOrder", "biasFullLoadFlag"): list(
            itertools.product([0, 1], range(1 + problem.bias))
        ),
        ("pBufferFlag",): [(flag,) for flag in range(32)],
    }
    picks = np.indices([len(rows) for rows in groups.values()], np.int16).reshape(len(groups), -1)
    fields = {"al1FullLoad": 0, "bl1FullLoad": 0}
    for (names, rows), pick in zip(groups.items(), picks, strict=True):
        fields |= dict(zip(names, np.int32(rows)[pick].T, strict=True))
    return dataclasses.replace(aj.get_tiling(problem), **fields)


def brute_force(problem, soc):
    """Return every tiling as one batch, and the cycles of each, which are infinite if illegal."""

    def check_and_price(t):
        return aj.check_tiling(t, problem, soc=soc).ok, aj.estimate(t, problem, soc=soc).cycles

    tilings = every_tiling(problem)
    is_legal, cycles = jax.jit(jax.vmap(check_and_price))(tilings)
    return tilings, np.where(is_legal, cycles, np.inf)


@pytest.mark.parametrize("soc", [TINY, "A2"], ids=["tiny", "A2"])
@pytest.mark.parametrize("problem", SMALL)
@pytest.mark.slow
def test_it_finds_what_brute_force_finds(problem, soc):
    t, cycles = brute_force(problem, soc)
    subsets = [
        ({}, True),
        ({"preset": "api"}, (t.kBL1 == 0) & (t.pBufferFlag & 3 == 0)),
        ({"pin": {"mL0": 32, "iterateMNOrder": 1}}, (t.mL0 == 32) & (t.iterateMNOrder == 1)),
        ({"pin": {"nBL1": 32, "pBufferFlag": 20}}, (t.nBL1 == 32) & (t.pBufferFlag == 20)),
        (
            {"pin": {"singleCoreM": int(t.singleCoreM.max()), "mAL1": 32}},
            (t.singleCoreM == t.singleCoreM.max()) & (t.mAL1 == 32),
        ),
    ]
    for keywords, subset in subsets:
        result = aj.search_tiling(problem, soc=soc, **keywords)
        assert result.cost.cycles == pytest.approx(np.where(subset, cycles, np.inf).min(), rel=1e-5)
        assert aj.check_tiling(result.best, problem, soc=soc).ok
        assert vars(result.best).items() >= keywords.get("pin", {}).items()


@pytest.mark.parametrize("seed", range(18))
def test_no_bound_exceeds_the_cost_of_a_tiling_under_it(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 200) if seed % 2 else workloads()[rng.integers(20)]
    problem = operator_problem(rng, 100) if seed >= 12 else problem
    setting = resolve_setting("test", problem, "A2")
    base = smallest_tiling("test", problem, setting)
    score = score_function(base, setting)
    tree = space.build_space(base, setting, {})
    nodes = tree.root
    highest = np.zeros(1)
    for choices in tree.levels:
        choices = choices[..., rng.permutation(choices.shape[-1])[:1000]]
        bounds = score(nodes, choices)
        parent, choice = rng.permutation(np.argwhere(np.isfinite(bounds)))[:2000].T
        nodes = np.maximum(nodes[..., parent], choices[..., choice])
        highest = np.maximum(highest[parent], bounds[parent, choice])
    cycles = score(nodes)
    assert np.isfinite(cycles).sum() > 100
    assert (highest <= cycles * (1 + 1e-6)).all()


@pytest.mark.slow
def test_every_workload_is_searched_by_one_program_and_the_default_comes_close(caplog):
    aj.search_tiling(SMALL[0])
    ratios = []
    with jax.log_compiles():
        for problem in workloads():
            result = aj.search_tiling(problem)
            assert aj.check_tiling(result.best, problem).ok
            ratios.append(aj.estimate(aj.get_tiling(problem), problem).cycles / result.cost.cycles)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text
    assert min(ratios) >= 1
    assert statistics.geometric_mean(ratios) <= 1.15


def test_it_matches_or_beats_the_vendors_tuned_tiling():
    problem = aj.Conv3DProblem((16, 64, 22, 130, 130), (64, 64, 3, 3, 3), dtype="bf16", bias=True)
    assert aj.search_tiling(problem).cost.cycles <= aj.estimate(published_tiling(), problem).cycles


def test_the_winner_runs_unchanged():
    x, weight, bias = integer_data(SMALL[0])
    result = aj.conv3d(*blocked(x, weight), aj.search_tiling(SMALL[0]).best, bias)
    assert_same_bits(result, golden(SMALL[0], x, weight, bias))


def test_runners_up_are_distinct_ordered_and_repeatable():
    result = aj.search_tiling(LAYER, top_k=20)
    cycles = [cost.cycles for cost in result.costs]
    assert len(set(result.tilings)) == 20
    assert cycles == sorted(cycles)
    assert cycles[0] == pytest.approx(aj.search_tiling(LAYER).cost.cycles, rel=1e-5)
    assert result.tilings == aj.search_tiling(LAYER, top_k=20).tilings


@pytest.mark.slow
def test_six_devices_give_the_same_answer():
    code = (
        "import jax, ascendjax as aj; assert jax.local_device_count() == 6;"
        "print(aj.search_tiling(aj.Conv3DProblem((1, 64, 4, 28, 28), (64, 64, 3, 3, 3))).best)"
    )
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "6", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True
    )
    problem = aj.Conv3DProblem((1, 64, 4, 28, 28), (64, 64, 3, 3, 3))
    assert printed.stdout.strip() == str(aj.search_tiling(problem).best)


@pytest.mark.parametrize(
    "pin",
    [
        {"singleCoreM": 1000, "singleCoreDo": 5},
        {"al1FullLoad": 1},
        {"bl1FullLoad": 1, "kL0": 16},
        {"nL0": 256, "orgCo": 128},
        {"mAL1": 4096, "kAL1": 144},
    ],
)
def test_any_field_can_be_pinned(pin):
    best = aj.search_tiling(LAYER, pin=pin).best
    assert vars(best).items() >= pin.items()
    assert aj.check_tiling(best, LAYER).ok


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"pin": {"ml0": 16}}, "cannot pin 'ml0'"),
        ({"pin": {"mL0": 20}}, "multiple of 16"),
        ({"pin": {"kAL1": 432}}, "one of 144, 288, 576, 1152 or 1728"),
        ({"pin": {"kL0": 80}}, "divides no possible kAL1"),
        ({"pin": {"orgCo": 64}}, "both 128 and 64"),
        ({"pin": {"singleCoreDo": 17}}, "at most 16"),
        ({"pin": {"mL0": 1024, "nL0": 64}}, "no legal tiling has mL0=1024 and nL0=64"),
        ({"pin": {"kBL1": 144}, "preset": "api"}, "both 0 and 144"),
        ({"preset": "vendor"}, "use api"),
        ({"top_k": 0}, "at least 1"),
        ({"soc": "350"}, "it is on A2 and A3"),
        ({"problem": aj.Conv3DProblem((1, 1, 1, 9000, 1000), (1,) * 5)}, "at most 8388608"),
    ],
)
def test_refusals(keywords, message):
    with refused(message):
        aj.search_tiling(**({"problem": LAYER} | keywords))
