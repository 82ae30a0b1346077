"""From many failures to their causes, one case's hunt, and the reports."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import CONV, dump_goldens, write_table
from tests.cli.test_table_commands import rows, tensor
from tests.reference import conv

HOSTILE = "=cmd|<img src=x onerror=alert(1)>&{{7}}"


def run_a_kernel_that_drops_the_last_channels(table):
    """Those of the last block, if that is not full."""
    Path("out").mkdir()
    for row in rows(table):
        name, given = row["testcase_name"], row["attributes"]
        x, weight, bias = (
            tensor(f"g/{name}", f"input_{i}", row["input_shapes"][i]) for i in range(3)
        )
        if x.shape[1] > 16 and x.shape[1] % 16:
            weight[:, x.shape[1] // 16 * 16 :, -1] = 0
        sums = conv.conv3d(
            x, weight, bias, given["strides"][2:], given["pads"], given["dilations"][2:]
        )
        sums.astype(x.dtype).tofile(f"out/{name}_dyn_output_0.bin")


@pytest.mark.slow
def test_one_bug_is_one_group_on_one_screen(run):
    run("cases --count 80 --out cases.csv")
    run("golden cases.csv --out g")
    run_a_kernel_that_drops_the_last_channels("cases.csv")
    table = Path("cases.csv").read_bytes()
    text = run("validate cases.csv g --outputs out --report .", 1)
    assert len(text.splitlines()) <= 30
    results = json.loads(Path("results.json").read_text())
    group = results["groups"][0]
    assert group["cause"] == "k_missing"
    assert len(group["cases"]) >= 0.9 * results["counts"]["failed"] > 15
    assert "Cin above 16" in group["in_common"]
    assert "Cin not a multiple of 16" in group["in_common"]
    sizes = {case["name"]: case["elements"] for case in results["cases"]}
    assert f"failed {min(group['cases'], key=sizes.get)}:" in text
    # The table has the name of a report, and must survive a second run too.
    run("validate cases.csv g --outputs out --report . --only conv3d_00000", 0, "stdout")
    assert Path("cases.csv").read_bytes() == table
    assert len(Path("ascendjax-cases.csv").read_text().splitlines()) == 2


@pytest.mark.slow
def test_explain_leads_to_the_step_and_its_script_stops_there(run):
    write_table(CONV | {"input_shapes": ((1, 32, 3, 10, 10), (32, 32, 2, 3, 3))})
    run("golden t.csv --out g")
    x, weight = (
        tensor("g/c", "input_0", (1, 32, 3, 10, 10)),
        tensor("g/c", "input_1", (32, 32, 2, 3, 3)),
    )
    tiles = {
        "singleCoreDo": 1,
        "singleCoreCo": 32,
        "singleCoreM": 64,
        "mL0": 32,
        "nL0": 16,
        "kL0": 48,
    }
    pins = tiles | {"iterateMNOrder": 0, "mAL1": 64, "nBL1": 32, "kAL1": 144, "kBL1": 144}
    aj.write_tiling(
        "t.json", aj.search_tiling(aj.Conv3DProblem(x.shape, weight.shape), pin=pins).best
    )
    fewer, out = weight.copy(), conv.conv3d(x, weight)
    fewer[:, 16:, 0, 1] = 0
    out[0, 16:, 1, :4] = conv.conv3d(x, fewer)[0, 16:, 1, :4]
    Path("out").mkdir()
    np.float16(out).tofile("out/c_dyn_output_0.bin")

    line = "explain t.csv g c --outputs out --tiling t.json"
    assert "block 1, its tile 2, K step 4" in run(f"{line} --error-map e.png", 1)
    assert Path("e.png").exists()
    found, names = json.loads(run(f"{line} --json", 1)), {}
    assert [tile["wrong"] > 450 for tile in found["tiles"]] == [True]
    exec(found["script"], names)
    lost = np.float32(names["run"].l0a) @ np.float32(names["run"].l0b)
    missing = (conv.conv3d(x, weight) - out)[0, 16:, 1, :4].reshape(16, 32).T
    np.testing.assert_allclose(lost, missing, atol=1e-4)
    np.testing.assert_array_equal(names["run"].al1[0, :10], np.moveaxis(x[0, 16:, 1], 0, -1))
    np.testing.assert_array_equal(
        names["run"].bl1, weight[:, 16:, 0].transpose(2, 3, 1, 0).reshape(144, 32)
    )

    assert "by get_tiling's" in run("explain t.csv g c --outputs out", 1)
    assert "no case's name matches" in run("explain t.csv g d --outputs out", 2)
    dump_goldens()
    assert "c: passed" in run(line)


def test_users_text_stays_text_in_the_page_and_the_spreadsheet(run):
    write_table(CONV, CONV | {"testcase_name": HOSTILE})
    run("golden t.csv --out g --seed 7")
    dump_goldens()
    run("validate t.csv g --outputs out", 1)
    with open("report/cases.csv", encoding="utf-8-sig", newline="") as file:
        passed, failed = csv.DictReader(file)
    assert (passed["verdicts"], failed["name"]) == ("bound passed; mixed passed", f"'{HOSTILE}")
    page = Path("report/report.html").read_text()
    assert "<img" not in page
    assert "<dd>7</dd>" in page
