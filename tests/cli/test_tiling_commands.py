import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import image

import ascendjax as aj
from tests.conv.cases import exact, integer_data
from tests.support import DATA, ROOT, assert_same_bits, published_tiling

LAYER = "--input-shape 2,24,4,9,9 --weight-shape 40,24,3,3,3 --padding 1"
PROBLEM = aj.Conv3DProblem((2, 24, 4, 9, 9), (40, 24, 3, 3, 3), padding=1)


def test_check_takes_the_setting_from_the_file_unless_told_otherwise(run):
    report = json.loads(run(f"tiling check {DATA}/published_tiling.json --json"))
    assert (report["buffers"]["L1"]["used"], report["batch"], report["assumed"]) == (487680, 16, [])
    text = run(f"tiling check {DATA}/published_tiling.json --no-bias --batch 2 --soc 910B3")
    assert "Ascend910B3, batch 2, bfloat16, no bias\n" in text
    assert "(batch, dtype and bias assumed)" in run(f"tiling check {DATA}/tiling.log")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kL0": 64}, "L0A needs 131072 B of 65536"),
        ({"mL0": 0}, "R1: mL0=0"),
        ({"strideD": 0}, "R7: strideD=0"),
    ],
)
def test_check_exits_1_for_an_illegal_tiling(run, change, reason):
    both = [published_tiling(), dataclasses.replace(published_tiling(), **change)]
    Path("t.json").write_text(json.dumps([vars(tiling) for tiling in both]))
    assert reason in run("tiling check t.json", status=1)
    report = json.loads(run("tiling check t.json --json", status=1))
    assert [tiling["ok"] for tiling in report["tilings"]] == [True, False]
    assert "pick one with --index" in run("tiling plot t.json", status=2)


@pytest.mark.parametrize("name", ["t.json", "t.bin"])
@pytest.mark.slow
def test_a_searched_tiling_is_checked_and_run(run, name):
    text = run(
        f"tiling search {LAYER} --pin mL0=32 --pin kAL1=144 --preset api --top-k 3 --out {name}"
    )
    assert "No. 3" in text
    expected = aj.search_tiling(PROBLEM, pin={"mL0": 32, "kAL1": 144}, preset="api", top_k=3).best
    assert aj.read_tilings(name) == [expected]
    assert "legal" in run(f"tiling check {name}")
    x, weight, _ = integer_data(PROBLEM)
    np.save("x", x)
    weight.tofile("w.bin")
    assert "kAL1=144" in run(f"conv3d --tiling {name} --input x.npy --weight w.bin --out y.npy")
    assert_same_bits(np.load("y.npy"), exact(PROBLEM, x, weight, None).astype("float16"))
    assert "another convolution" in run(f"conv3d --tiling {name} --stride 2", status=2)


def test_reports_are_tiling_files(run):
    for command in ("tiling search", "conv3d"):
        Path("report").write_text(run(f"{command} {LAYER} --json"))
        assert aj.check_tiling(*aj.read_tilings("report"), PROBLEM).ok


def test_a_network(run):
    layers = json.loads((ROOT / "experiments" / "workloads.json").read_text())[:3]
    layers[0]["layer"] = "[bold]\x1b"
    Path("net.json").write_text(json.dumps(layers))
    text = run("tiling search --layers net.json --out found.json")
    found = json.loads(Path("found.json").read_text())
    total = sum(layer["estimate"]["microseconds"] for layer in found["tilings"])
    assert r"C3D [bold]\x1b" in text
    assert f"{total:.1f}" in text
    assert [tiling.orgCo for tiling in aj.read_tilings("found.json")] == [64, 128, 512]


@pytest.mark.parametrize("source", ["tiling.log", "published_tiling.json"])
@pytest.mark.slow
def test_plot(run, source):
    run(f"tiling plot {DATA}/{source}")
    run(f"tiling plot {DATA}/{source} --out t.svg")
    assert image.imread("tiling.png").std() > 0.1
    assert "M first" in Path("t.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search", "give --input-shape and --weight-shape, or --layers"),
        (f"search {LAYER} --pin mL0=big", "as in mL0=128"),
        (f"search {LAYER} --layers x.json", "--layers gives every shape"),
        ("search --layers x.json --out t.bin", "holds one tiling"),
        (f"check {DATA}/tiling.log --soc 350", "it is on A2 and A3"),
        (f"plot {DATA}/tiling.log --out t.gif", "must end in .png"),
    ],
)
def test_bad_input(run, line, message):
    assert message in run(f"tiling {line}", status=2)
