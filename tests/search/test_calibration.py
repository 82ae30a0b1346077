import dataclasses
import json

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.chips import chip_document
from experiments import calibration
from experiments.measured_times import read_times
from tests.conv.cases import random_case
from tests.support import ROOT, refused

A2 = aj.get_soc("A2")


@pytest.mark.slow
def test_times_that_the_fit_did_not_see_are_predicted():
    table = ROOT.parent / "shared" / "data" / "measured_times.csv"
    if not table.exists():
        pytest.skip("the table of published times is not distributed with this project")
    times = [each for each in read_times(table) if each.is_held_out and each.chip.mhz == 1800]
    products = [
        each for each in times if each.kind == "product" and each.problem.dtype == "bfloat16"
    ]
    pairs = calibration.scored(products, A2.pipes)
    measured, modelled = np.transpose([(time.microseconds["total"], us) for time, us in pairs])
    errors = np.abs(modelled / measured - 1)
    assert np.median(errors) < 0.1
    assert np.median(errors[measured < 10]) < 0.25


def test_runs_with_a_published_tiling_are_met():
    errors = calibration.published_errors(A2.pipes)
    assert np.median(np.abs(errors.total[:10])) <= 0.053
    assert np.abs(errors.total[:10]).max() <= 0.243
    for pipe in (errors.total, errors.cube, errors.mte1, errors.mte2):
        assert np.abs(pipe[-2:]).max() <= 0.08
    for problem, tiling, _ in list(calibration.runs().values())[-2:]:
        assert aj.estimate(tiling, problem).bottleneck == "cube"


def test_a_small_layer_is_limited_by_its_start_up():
    problem = aj.Conv3DProblem((1, 64, 1, 4, 16), (64, 64, 1, 1, 1))
    tiling = aj.get_tiling(problem)
    cost = aj.estimate(tiling, problem)
    assert (cost.limit, cost.bottleneck) == ("start-up", "mte2")
    assert "start-up" in cost.explain()
    with pytest.warns(UserWarning, match="a batch of 1 is assumed"):
        stack = aj.estimate(aj.stack_tilings([tiling] * 2))
    assert stack.limit.tolist() == ["start-up"] * 2


def test_no_modelled_kernel_takes_longer_than_its_whole_operator():
    assert max(calibration.whole_operators()) < 1


def test_known_constants_are_recovered_from_noisy_times(tmp_path):
    true = {"gm_rate": 90, "gm_copy_overhead": 400, "cube_step_overhead": 60, "startup": 3000}
    chip = dataclasses.replace(A2, pipes=dataclasses.replace(A2.pipes, **true))
    rng = np.random.default_rng(0)
    cases = [random_case(seed, most_channels=400) for seed in range(150)]
    times = [aj.estimate(t, p, soc=chip).microseconds * rng.normal(1, 0.02) for p, t in cases]
    times[0] *= 10
    with pytest.warns(UserWarning, match="measurement 0: the model cannot fit"):
        found = aj.calibrate((p, t, time) for (p, t), time in zip(cases, times, strict=True))
    assert {name: getattr(found.pipes, name) for name in true} == pytest.approx(true, rel=0.15)
    assert np.median(np.abs(found.errors)) < 0.025 < 0.1 < np.median(np.abs(found.errors_before))
    (tmp_path / "chip.json").write_text(json.dumps(chip_document(found)))
    assert aj.get_soc(tmp_path / "chip.json") == found
    problem, tiling = cases[1]
    cost = aj.estimate(tiling, problem, soc=str(tmp_path / "chip.json"))
    assert cost.microseconds == pytest.approx(times[1], rel=0.08)
    assert "as calibrated" in cost.explain()


def test_one_time_moves_the_constants_only_so_far():
    problem, tiling = random_case(0)
    found = aj.calibrate([(problem, tiling, aj.estimate(tiling, problem).microseconds * 1.1)])
    assert vars(found.pipes) == pytest.approx(vars(A2.pipes), rel=0.2)
    assert found.errors == pytest.approx([1 / 1.1 - 1])


@pytest.mark.parametrize("time", [0, -1, np.nan, "3", None])
def test_a_time_must_be_a_positive_number(time):
    with refused("measurement 0 has microseconds"):
        aj.calibrate([(*random_case(0), time)])
