import json
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.conv.cases import blocked, exact, golden, integer_data
from tests.support import BF16, assert_same_bits

SHAPES = "--input-shape 1,20,3,5,6 --weight-shape 18,20,2,3,3"
PROBLEM = aj.Conv3DProblem((1, 20, 3, 5, 6), (18, 20, 2, 3, 3), (1, 2, 1), 1, dtype=BF16, bias=True)
LAYER = "--stride 1,2,1 --padding 1"


def test_the_main_job(run):
    text = run("conv3d --input-shape 1,64,16,56,56 --weight-shape 128,64,3,3,3 --padding 1")
    for part in ("-> 1,128,16,56,56", "kAL1=", "L0C", "compile", "GFLOP/s", "passed"):
        assert part in text


@pytest.mark.slow
def test_seeded_data_depends_only_on_the_seed(run):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        report = json.loads(run(f"conv3d {SHAPES} --seed {seed} --out {name}.bin --json"))
    a, b, c = (Path(f"{name}.bin").read_bytes() for name in "abc")
    assert a == b != c
    assert aj.check_tiling(aj.TConv3DApiTiling(**report["fields"])).ok
    assert 0 < report["error"]["max_share_of_bound"] <= 1


def test_users_npy_files(run):
    data = integer_data(PROBLEM)
    for name, array in zip("xwb", data, strict=True):
        np.save(name, array)
    line = f"conv3d --input x.npy --weight w.npy --bias b.npy {LAYER} --out y.npy"
    assert "give --dtype" in run(line, status=2)
    run(f"{line} --dtype bf16")
    assert_same_bits(np.load("y.npy").view(BF16), exact(PROBLEM, *data).astype(BF16))


def test_dumps_in_the_device_layouts(run):
    x, weight, bias = integer_data(PROBLEM)
    for name, array in zip("xwb", (*blocked(x, weight), bias), strict=True):
        array.tofile(name)
    line = f"conv3d {SHAPES} {LAYER} --dtype bf16 --input x --weight w --bias b --out y"
    assert "fits the format NDC1HWC0" in run(line, status=2)
    run(f"{line} --device-layout")
    assert Path("y").read_bytes() == golden(PROBLEM, x, weight, bias).tobytes()


@pytest.mark.parametrize("flag", ["", "--saturate"])
def test_overflow_and_nan_in_users_data_are_not_errors(run, flag):
    x = np.full(PROBLEM.input_shape, 60000, "float16")
    x[0, 0, 0, 0, 0], x[0, 1, -1, -1, -1] = np.nan, np.inf
    np.save("x", x)
    assert "passed" in run(f"conv3d {SHAPES} --input x.npy {flag}")


def test_a_wrong_result_exits_1(run, monkeypatch):
    right = aj.conv3d
    wrong = lambda *args, **keywords: right(*args, **keywords) * 1.01
    monkeypatch.setattr("ascendjax.runs.file_jobs.conv3d.conv3d", wrong)
    assert "FAILED" in run(f"conv3d {SHAPES}", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "give --input-shape"),
        ("--input-shape 1,2,three --weight-shape 1", "must be whole numbers"),
        ("--input-shape 999,512,64,512,512 --weight-shape 1,512,1,1,1", "the limit is 2147483648"),
        ("--input-shape 1,512,8,256,256 --weight-shape 512,512,5,7,7 --padding 3", "TFLOP"),
        (f"{SHAPES} --soc 350", "it is on A2 and A3"),
        (f"{SHAPES} --input missing.bin", "missing.bin: No such file"),
        (f"{SHAPES} --out nowhere/y.bin", "does not exist"),
    ],
)
def test_bad_input_is_one_line(run, line, message):
    error = run(f"conv3d {line}", status=2)
    assert message in error
    assert error.count("\n") == 1
