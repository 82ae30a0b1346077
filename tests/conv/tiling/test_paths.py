"""The paths of a tiling, against what a walk through its tiles meets."""

import collections
import dataclasses

import numpy as np

import ascendjax as aj
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.paths import KernelPath, paths_taken
from tests.conv.cases import operator_problem, random_problem, random_tiling
from tests.reference.paths import walked_paths

A2 = aj.get_soc("A2")


def test_random_tilings_take_the_paths_that_a_walk_meets():
    rng = np.random.default_rng(0)
    counts = collections.Counter()
    trials = 300
    for trial in range(trials):
        problem = operator_problem(rng) if trial % 3 == 0 else random_problem(rng, 80)
        tiling = random_tiling(rng, problem)
        cores = int(rng.choice([1, 2, 4, 24]))
        soc = dataclasses.replace(A2, cube_cores=cores)
        taken = paths_taken(tiling, problem, soc)
        assert taken == walked_paths(tiling, problem, cores), (problem, tiling, cores)
        counts.update(taken)
    # Every path was seen both taken and not taken.
    assert all(0 < counts[path] < trials for path in KernelPath), counts


def test_under_the_operators_split_rounds_are_a_cores_own_items():
    problem = aj.Conv3DProblem((16, 16, 1, 4, 4), (16, 16, 1, 1, 1))
    tiling = aj.get_tiling(problem)

    def rounds(split):
        return paths_taken(tiling, problem, A2, split) & {"rounds", "round_tail"}

    assert rounds(None) == set()
    assert rounds(CoreSplit(16, 1, 1, 1, 1)) == set()
    assert rounds(CoreSplit(12, 1, 1, 1, 1)) == {"rounds"}
    assert rounds(CoreSplit(3, 1, 1, 1, 1)) == {"rounds", "round_tail"}


def test_each_path_has_a_sentence_of_its_own():
    assert len({path.sentence for path in KernelPath}) == len(KernelPath)
