"""From a search to a kernel's files, comparing, and calibrating."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tilings.measurements import read_measurements
from tests.cli.tables import CONV, dump_goldens, write_table
from tests.conv.cases import random_case
from tests.io.tilings.test_operator_files import operator_struct

LAYER = {"N": 2, "Cin": 32, "D": 4, "H": 14, "W": 14, "Cout": 64, "kernel": 3, "pad": 1}


@pytest.mark.slow
def test_a_network_goes_out_as_entries_or_a_header_and_counts_weigh_its_total(run):
    Path("net.json").write_text(
        json.dumps([LAYER | {"layer": "a", "count": 5}, LAYER | {"Cout": 96}])
    )
    found = json.loads(run("tiling search --layers net.json --json"))
    first, second = (each["estimate"]["microseconds"] for each in found["tilings"])
    assert found["total"]["microseconds"] == pytest.approx(5 * first + second)
    assert "No NPU has loaded" in run("tiling search --layers net.json --out my_runtime_kb.json")
    assert run("tiling check my_runtime_kb.json").count("batchDim=") == 2
    run("tiling search --layers net.json --out net.h")
    assert "constexpr Tiling k_a =" in Path("net.h").read_text()
    assert "net.txt, as JSON" in run("tiling search --layers net.json --out net.txt")


def test_compare_says_why(run):
    problem = aj.Conv3DProblem((1, 64, 8, 56, 56), (128, 64, 3, 3, 3), padding=1)
    good = aj.get_tiling(problem)
    changes = {
        "good": {},
        "single": {"pBufferFlag": good.pBufferFlag & ~8},
        "idle": {
            "singleCoreDo": 8,
            "singleCoreM": 1568,
            "singleCoreCo": 128,
            "al1FullLoad": 0,
            "bl1FullLoad": 0,
        },
        "narrow": {"nL0": 16, "kAL1": 144, "kL0": 16, "al1FullLoad": 0},
    }
    for name, fields in changes.items():
        aj.write_tiling(f"{name}.json", dataclasses.replace(good, **fields), problem)
    found = json.loads(run("tiling compare single.json good.json idle.json narrow.json --json"))
    assert found["fastest"] == "good.json"
    for reason, words in zip(
        found["reasons"], ("AL1 is single", "22 of its cores idle", "reads the input"), strict=True
    ):
        assert words in reason
    text = run("tiling compare good.json --soc A2,910B4")
    assert "20 cores against 24" in text
    assert "1500 MHz against 1850" in text
    assert "not 1" in run("tiling compare good.json", 2)


def test_times_in_a_spreadsheet_give_a_chip_file(run):
    a2, lines = aj.get_soc("910B3"), ["Tiling;Microseconds"]
    chip = dataclasses.replace(a2, pipes=dataclasses.replace(a2.pipes, startup=5000))
    for seed in range(12):
        problem, tiling = random_case(seed)
        aj.write_tiling(f"t{seed}.json", tiling, problem, soc=a2)
        lines.append(f"t{seed}.json;{aj.estimate(tiling, problem, soc=chip).microseconds}")
    Path("times.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert "Ascend910B3, from 12 measurements" in run("tiling calibrate times.csv --out chip.json")
    checked = json.loads(
        run("tiling compare t11.json --soc chip.json,910B3 --json", stream="stdout")
    )
    time = checked["tilings"][0]["estimate"]["microseconds"]
    assert time == pytest.approx(float(lines[-1].split(";")[1]), rel=0.03)
    Path("times.csv").write_text("tiling;microseconds\nt0.json;1,5")
    assert "line 2: microseconds is '1,5'" in run("tiling calibrate times.csv", 2)
    Path("times.csv").write_text("tiling,index,microseconds\nt0.json,0.0,15\nt1.json,,16")
    assert [time for *_, time in read_measurements(Path("times.csv"))[0]] == [15, 16]
    Path("times.csv").write_text("tiling,index,microseconds\nt0.json,0.5,15")
    assert "give an index from 0" in run("tiling calibrate times.csv", 2)
    assert "is not a chip file" in run("tiling check t0.json --soc t0.json", 2)


def test_validate_locates_errors_by_the_operators_dump(run):
    shapes = (4, 16, 4, 6, 6), (8, 16, 3, 3, 3)
    write_table(CONV | {"input_shapes": shapes})
    run("golden t.csv --out g")
    dump_goldens()
    out = np.fromfile("out/c_dyn_output_0.bin", "float16").reshape(4, 8, 2, 16)
    out[3, :, 1] = 77
    out.tofile("out/c_dyn_output_0.bin")
    tiling = dataclasses.replace(
        aj.get_tiling(aj.Conv3DProblem(*shapes)), singleCoreDo=1, singleCoreM=16
    )
    split = {"batchDim": 2, "groupDim": 1, "doDim": 2, "nDim": 1, "mDim": 1}
    Path("out/c_dyn_tiling_data.bin").write_bytes(operator_struct(tiling, 608, 4, split))
    assert "block n=3 d=1 c=0..7 m=0..15 (core 3): 128 wrong" in run(
        "validate t.csv g --outputs out", 1
    )
    Path("out/c_dyn_tiling_data.bin").write_bytes(bytes(range(156)) * 2)
    assert "dumped tiling could not be used" in run("validate t.csv g --outputs out", 1)


@pytest.mark.slow
def test_distinct_candidates_are_saved_to_be_timed(run):
    search = "tiling search --input-shape 1,32,2,12,12 --weight-shape 48,32,1,3,3 --top-k 3"
    run(f"{search} --out best.json")
    run(f"{search} --distinct --out three.json")
    run(f"{search} --distinct --out three.h")
    three = aj.read_tilings("three.json")
    assert aj.read_tilings("best.json") == three[:1]
    assert len({(t.mL0, t.kL0, t.nL0) for t in three}) == 3
    assert Path("three.h").read_text().count("constexpr Tiling k_candidate_") == 3
    assert "three.json[2]" in run("tiling compare three.json")
    assert "cannot read the chip file chip.json" in run(f"{search} --soc chip.json", status=2)
