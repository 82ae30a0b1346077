"""Tables, folders and dumps mean what they mean to the vendor's kit."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import CONV, dump_goldens, files, write_table
from tests.support import DATA

GOLDEN, VALIDATE = "golden t.csv --out g", "validate t.csv g --outputs out"


def tensor(pattern, dtype="float16"):
    (path,) = Path("g").glob(pattern)
    return np.fromfile(path, dtype)


@pytest.mark.parametrize(
    "name",
    [
        "c_cst_output_0.bin",
        "c_bin_output_0.npy",
        "c/output_dyn_0_float16.bin",
        "c/output_cst_0_f16.npy",
    ],
)
def test_every_dump_is_found_and_judged(run, name):
    write_table(CONV)
    run(GOLDEN)
    Path("out/c").mkdir(parents=True)
    save = lambda values: (
        np.save(f"out/{name}", values) if "npy" in name else values.tofile(f"out/{name}")
    )
    save(tensor("c/golden*"))
    run(VALIDATE)
    dump_goldens()
    save(tensor("c/golden*") + 1)
    assert f"{Path(name).name}: FAILED" in run(VALIDATE, status=1)


def test_a_name_gets_its_safe_folder_and_a_prefix_names_the_dump(run):
    write_table(CONV | {"testcase_name": "a b(1)", "dump_file_prefix": "p"})
    run(GOLDEN)
    folder = f"a_b_1-{hashlib.sha256(b'a b(1)').hexdigest()[:12]}"
    Path("out").mkdir()
    tensor(f"{folder}/golden*").tofile("out/p_dyn_output_0.bin")
    run(VALIDATE)
    os.rename(f"g/{folder}", "g/a b(1)")
    os.rename(f"g/.ascendjax/{folder}.json", "g/.ascendjax/a b(1).json")
    run(VALIDATE)
    assert "the kit will not look in" in run(GOLDEN)


def test_a_tiling_that_appears_before_a_run_resumes_is_used(run):
    shutil.copy(DATA / "cases.csv", "t.csv")
    run(GOLDEN)
    dump_goldens()
    (tensor("plain_fp16/golden*") + 9).tofile("out/plain_fp16_dyn_output_0.bin")

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        aj.validate_table("t.csv", "g", "out", report="report", progress=interrupt)
    aj.write_tiling("out/plain_fp16_dyn_tiling_data.bin", *aj.read_tilings(DATA / "tiling.log"))
    assert "core blocks" in run(VALIDATE, status=1)


def test_later_attributes_win_and_types_count_bits(run):
    pads = {"attributes": {"pads": [2] * 6, "@own": 1}, "attributes1": {"pads": [1] * 6}}
    cast = {"testcase_name": "v", "op_name": "cast", "input_shapes": (64,), "input_dtypes": ("u8",)}
    write_table(CONV | pads | {"input_dtypes": ("f16",)}, cast | {"attributes": {"dtype": "half"}})
    run(GOLDEN)
    assert {"c/golden_0_float16__shape_1x8x4x6x6.bin", "v/input_0_uint8.bin"} <= files().keys()


@pytest.mark.parametrize(
    ("cells", "flags", "runs"),
    [
        ({"is_enabled": "FALSE"}, "", False),
        ({"is_enabled": "True"}, "", True),
        ({"soc_series": "('Ascend950',)"}, "", False),
        ({"soc_series": "('Ascend950',)"}, "--soc 950PR", True),
        ({"soc_series": "Ascend910B,ascend910_93"}, "--soc 910B3", True),
        ({"soc_series": "-Ascend910B"}, "", False),
        ({"soc_series": "-Ascend310P"}, "", True),
    ],
)
def test_rows_that_the_kit_skips(run, cells, flags, runs):
    write_table(CONV | cells, CONV | {"testcase_name": "other"})
    run(f"{GOLDEN} {flags}")
    assert Path("g/c").exists() == runs


@pytest.mark.parametrize(
    ("cell", "holds"),
    [
        ("((None, None),)", lambda x: x.min() < -1.9 < 1.9 < x.max() <= 2),
        ("(3, 4)", lambda x: 3 <= x.min() < x.max() <= 4),
        ("((5,),)", lambda x: (x == 5).all()),
        ("((-inf, -inf),)", lambda x: (x == -np.inf).all()),
        ("((0, 1, 7, nan),)", lambda x: (x == 7).sum() == np.isnan(x).sum() == 1),
    ],
)
def test_ranges(run, cell, holds):
    write_table(CONV | {"input_data_ranges": cell})
    run(GOLDEN)
    assert holds(tensor("c/input_0*"))


def test_special_data_leaves_most_outputs_finite(run):
    shapes = (1, 16, 6, 12, 12), (16, 16, 3, 3, 3), (16,)
    write_table(CONV | {"input_shapes": shapes, "input_distributions": ("special",)})
    run(GOLDEN)
    assert 0.5 < np.isfinite(tensor("c/golden*")).mean() < 1
    dump_goldens()
    run(VALIDATE)
    (dump := Path("out/c_dyn_output_0.bin")).write_bytes(b"\xff" * dump.stat().st_size)
    run(VALIDATE, status=1)


def test_a_case_with_no_finite_output_is_no_plain_pass(run):
    write_table(CONV | {"input_data_ranges": "((nan,),)"})
    run(GOLDEN)
    dump_goldens()
    assert "warning: in 1, no finite value was compared: c" in run(VALIDATE)
    for name in ("summary.txt", "results.json", "junit.xml"):
        assert "no finite value" in Path("report", name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--count 200",
        "--count 300 --data integer",
        "--count 400 --ops cast,compare,compares,select,gather_mask --soc 350",
    ],
)
def test_every_generated_case_can_fail(run, options):
    run(f"cases --out t.csv {options}")
    run(GOLDEN)
    dump_goldens()
    for path in Path("out").glob("*_0.bin"):
        path.write_bytes(bytes(path.stat().st_size))
    assert json.loads(run(f"{VALIDATE} --json", status=1))["counts"]["passed"] == 0


def test_rows_in_the_devices_layouts_hold_the_same_data(run):
    run("cases --out t.csv --count 6 --ops conv3d,compare,trans_data --device-layout")
    run("cases --out plain.csv --count 6 --ops conv3d,compare,trans_data")
    assert Path("t.csv").read_text().count("FRACTAL_Z_3D', ") >= 2
    run(GOLDEN)
    run("golden plain.csv --out p")
    (plain,), (blocked,) = (Path(root).glob("conv3d_00003/golden*") for root in "pg")
    shape, dtype = [*map(int, plain.stem.split("_")[-1].split("x"))], plain.name.split("_")[2]
    expected = aj.convert_format(np.fromfile(plain, dtype).reshape(shape), "NCDHW", "NDC1HWC0")
    assert blocked.read_bytes() == np.asarray(expected).tobytes()
