"""No command writes over a file that it reads, and a wrong count of cases gets a message."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import DATA

LAYER = "--input-shape 1,16,1,4,4 --weight-shape 16,16,1,2,2"


@pytest.fixture
def files(run):
    """Fill the folder with inputs, and return a function that reads them all."""
    for name in ("a.bin", "b.bin", "a.png"):
        np.ones(128, "float16").tofile(name)
    os.link("a.bin", "linked.bin")
    Path("pointer.bin").symlink_to("a.bin")
    save_file({"x": np.ones(128, "float16")}, "named.safetensors")
    for name in ("t.json", "t.svg"):
        shutil.copy(DATA / "tuned_v1.json", name)
    shutil.copy(DATA / "chip_v1.json", "chip.json")
    Path("times.csv").write_text("tiling,microseconds\nt.json,20\n")
    Path("k.log").write_text("DumpTensor: desc=1, data_type=half, dump_size=2\n[1.0, 2.0]\n")
    Path("net.json").write_text(json.dumps([]))
    return lambda: {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "compare a.bin b.bin --mode LT --dtype half --out b.bin",
        "compare a.bin b.bin --mode LT --dtype half --out linked.bin",
        "compare a.bin b.bin --mode LT --dtype half --out pointer.bin",
        "compare a.bin b.bin --mode LT --dtype half --soc chip.json --out chip.json",
        "compare named.safetensors:x b.bin --mode LT --out named.safetensors",
        "pack a.bin --dtype int32 --out ./a.bin",
        "convert k.log k.log --from ND --to NZ --shape 1,2",
        f"conv3d {LAYER} --input a.bin --out a.bin",
        f"conv3d {LAYER} --weight a.bin --out a.bin",
        f"conv3d {LAYER} --bias a.bin --out a.bin",
        "conv3d --tiling t.json --out t.json",
        "verify a.png b.bin --dtype half --error-map a.png",
        "explain times.csv goldens case --outputs out --tiling t.svg --error-map t.svg",
        "tiling plot t.svg --out t.svg",
        "tiling search --layers net.json --out net.json",
        f"tiling search {LAYER} --soc chip.json --out chip.json",
        "tiling calibrate t.json --out t.json",
        "tiling calibrate times.csv --out t.json",
        "tiling calibrate times.csv --soc chip.json",
    ],
)
def test_an_output_that_is_an_input_is_refused(run, files, line):
    before = files()
    assert "would overwrite the input" in run(line, status=2)
    assert files() == before


def test_an_earlier_output_may_be_replaced(run, files):
    run("compare a.bin a.bin --mode EQ --dtype half --out b.bin")
    assert Path("b.bin").read_bytes() == b"\xff" * 16


def test_cases_must_divide_the_values(run, files):
    line = "verify a.bin b.bin --dtype half --cases"
    for cases in (200, 3):
        assert f"--cases {cases} does not divide the 128 values" in run(f"{line} {cases}", status=2)
    assert "128 of 128 cases pass" in run(f"{line} 128")
    for options in ("--shape 4", "--shape 1,4 --format ND", "--shape 4 --row-pitch 32"):
        assert "a.bin" in run(f"{line} 200 {options}", status=2)
    np.save("c.npy", np.ones((8, 4, 4), "float16"))
    assert "--cases 200" in run("verify c.npy c.npy --cases 200", status=2)
    assert "--cases 200" in run("verify c.npy c.npy --format ND --cases 200", status=2)
    assert "--cases 200" in run("verify c.npy c.npy --row-pitch 8 --cases 200", status=2)
    assert "8 of 8 cases pass" in run("verify c.npy c.npy --format ND --cases 8")
