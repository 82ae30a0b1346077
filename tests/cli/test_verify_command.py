import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import image

import ascendjax as aj
from ascendjax.conv.tiling.heuristic import plain_tiling
from tests.conv.cases import blocked, exact, golden, integer_data
from tests.reference import layouts, vector
from tests.support import DATA

PROBLEM = aj.Conv3DProblem((1, 24, 4, 9, 9), (40, 24, 3, 3, 3), padding=1, bias=True)
X, WEIGHT, BIAS = integer_data(PROBLEM)
RIGHT = exact(PROBLEM, X, WEIGHT, BIAS).astype("float16")
TILING = f"--tiling {DATA}/tiling.log"


@pytest.fixture(autouse=True)
def _files(run):
    wrong = RIGHT.copy()
    wrong.reshape(40, 4, 81)[:, 1, 48:] = 0
    for name, array in {"x": X, "w": WEIGHT, "b": BIAS, "right": RIGHT, "wrong": wrong}.items():
        array.tofile(name)


def test_a_blocked_result_against_a_golden_in_logical_order(run):
    np.save("golden", np.float32(RIGHT))
    spoiled = RIGHT.copy()
    spoiled[0, 33, 2, 4, 5] = 9999
    line = "golden.npy --dtype half --format NDC1HWC0 --shape 1,40,4,9,9"
    for name, array in (("good", RIGHT), ("bad", spoiled)):
        layouts.store(array, "NDC1HWC0").tofile(name)
    assert run(f"verify good {line}").startswith("Passed")
    assert "n=0, c=33, d=2, h=4, w=5" in run(f"verify bad {line} --error-map m.png", status=1)


def test_a_forgotten_padding_is_mentioned(run):
    shapes = "--input-shape 1,24,4,9,9 --weight-shape 40,24,3,3,3"
    assert "padding (0, 0" in run(f"verify right --input x --weight w {shapes}", status=2)


@pytest.mark.slow
def test_against_a_golden(run):
    assert run("verify right right --dtype half").startswith("Passed mixed (rtol=")
    text = run(f"verify wrong right --dtype half {TILING} --error-map map.png", status=1)
    assert "confined to one tile n=0 d=1 c=0..39 m=48..80" in text
    red, green = np.moveaxis(image.imread("map.png")[..., :2], -1, 0)
    assert (red > green + 0.3).mean() > 0.1
    np.save("wide", np.float64(RIGHT))
    report = json.loads(
        run(
            "verify right wide.npy --dtype half --standard cross_check --control right --threshold "
            "level=L2 --json"
        )
    )
    assert (report["standard"], report["thresholds"]["mare_ratio"]) == ("cross_check", 2)


@pytest.mark.slow
def test_against_the_inputs(run):
    assert "Passed bound" in run(f"verify right --input x --weight w --bias b {TILING}")
    assert "never written" in run(f"verify wrong --input x --weight w --bias b {TILING}", status=1)
    for name, array in zip(
        ("x", "w", "y"), (*blocked(X, WEIGHT), golden(PROBLEM, X, WEIGHT, None)), strict=True
    ):
        array.tofile(name)
    line = f"verify y --input x --weight w --bias b {TILING} --device-layout"
    assert "if the bias is missing" in run(line, status=1)
    assert "FAILED mixed" in run(f"{line} --standard mixed", status=1)


def test_stacked_files(run):
    np.stack([RIGHT] * 3).tofile("goldens")
    np.stack([RIGHT, RIGHT, RIGHT + 1]).tofile("results")
    np.stack([X] * 3).tofile("xs")
    assert "2 of 3 cases pass mixed" in run(
        "verify results goldens --dtype half --cases 3", status=1
    )
    line = f"verify results --input xs --weight w --bias b {TILING} --cases 3 --json"
    assert json.loads(run(line, status=1))["failing"] == [2]


def test_the_tail_and_compares_sources(run):
    layouts.pad_hw(RIGHT, 7).tofile("dirty")
    layouts.pad_hw(RIGHT).tofile("clean")
    assert "H*W tail are not zero" in run(
        "verify dirty clean --dtype half --shape 1,40,4,9,9 --pad-hw"
    )
    a, b = np.random.default_rng(0).integers(0, 3, (2, 128), "int32")
    for name, array in {
        "a": a,
        "b": b,
        "lt": vector.compare(a, b, "LT", True),
        "eq": vector.compare(a, b, "EQ", True),
    }.items():
        array.tofile(name)
    assert "that of EQ" in run(
        "verify eq lt --dtype uint8 --sources a b --source-dtype int32", status=1
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("right", "give a golden"),
        ("right right --input x", "either a golden"),
        ("x right --dtype half", "has 15552 bytes"),
        (f"right --input x --weight w {TILING} --threshold rtol=1", "it has slack"),
        ("right right --dtype half --threshold shape=1", "no threshold 'shape'"),
    ],
)
def test_bad_input(run, line, message):
    assert message in run(f"verify {line}", status=2)


def test_a_result_is_exact_under_the_tiling_that_made_it(run):
    rng = np.random.default_rng(0)
    problem = aj.Conv3DProblem((1, 64, 3, 8, 8), (32, 64, 3, 3, 3), padding=1)
    np.save("x", rng.standard_normal(problem.input_shape).astype("float16"))
    np.save("w", rng.standard_normal(problem.weight_shape).astype("float16"))
    aj.write_tiling("t.json", plain_tiling(problem))
    tensors = "--input x.npy --weight w.npy --tiling t.json"
    run(f"conv3d {tensors} --out y.npy")
    assert run(f"verify y.npy {tensors} --standard exact").startswith("Passed exact")


def test_an_input_too_wide_for_any_tiling_is_still_judged(run):
    problem = aj.Conv3DProblem((1, 1, 1, 5, 4200), (1, 1, 1, 3, 3))
    x, weight, _ = integer_data(problem)
    for name, array in {"x": x, "w": weight, "y": exact(problem, x, weight, None)}.items():
        np.save(name, array.astype("float16"))
    assert "Passed exact" in run("verify y.npy --input x.npy --weight w.npy --standard exact")


def test_a_bfloat16_bias_is_widened(run):
    problem = dataclasses.replace(PROBLEM, dtype="bfloat16")
    x, weight, bias = integer_data(problem)
    for name, array in {"x": x, "w": weight, "b": bias.astype(x.dtype)}.items():
        array.tofile(name)
    tensors = f"--input x --weight w --bias b --dtype bf16 {TILING}"
    run(f"conv3d {tensors} --out y")
    assert Path("y").read_bytes() == exact(problem, x, weight, bias).astype(x.dtype).tobytes()
    assert "Passed bound" in run(f"verify y {tensors}")
