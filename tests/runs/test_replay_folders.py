"""Replay folders hold what the kit reads, and a golden with no record is not trusted."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tables.rows import read_table
from ascendjax.runs.tables.case_files import CaseFiles
from ascendjax.runs.tables.provenance import folder_warnings
from tests.cli.tables import CONV, dump_goldens, files, write_table
from tests.support import DATA

STORED = DATA / "replay_v1_framework"
TABLE = STORED / "table.csv"
FILLERS = {
    "e2e/input_3_float16.bin": bytes(24),
    "masked/input_3_float16.bin": bytes(20),
    "masked/input_4_float16.bin": bytes(24),
    "masked/input_5_none.bin": b"",
    "masked/golden_0_none.bin": b"",
    "masked/golden_2_none.bin": b"",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def statuses(result):
    return [case.status for case in result.cases]


def test_a_framework_row_has_a_file_for_every_tensor_and_goldens_without_a_gap():
    assert statuses(aj.write_goldens(TABLE, "g")) == ["written"] * 3
    expected = files(STORED) | FILLERS
    # The output is tensor 0 here, so the same inputs are tensors 1 to 3.
    for slot in (3, 2, 1):
        older = expected[f"output_first/input_{slot - 1}_float16.bin"]
        expected[f"output_first/input_{slot}_float16.bin"] = older
    expected["output_first/input_0_float16.bin"] = bytes(24)
    assert files() == expected
    assert statuses(aj.write_goldens(TABLE, "g")) == ["kept"] * 3
    dump_goldens()
    assert statuses(aj.validate_table(TABLE, "g", "out")) == ["passed"] * 3


def test_stored_folders_validate_and_gain_only_what_they_lack():
    shutil.copytree(STORED, "g")
    dump_goldens()
    assert statuses(aj.validate_table(TABLE, "g", "out")) == ["passed"] * 3
    result = aj.write_goldens(TABLE, "g")
    assert statuses(result) == ["written", "written", "kept"]
    assert "numbers these inputs otherwise" in result.cases[2].warnings[0]
    assert files() == files(STORED) | FILLERS
    assert statuses(aj.write_goldens(TABLE, "g")) == ["kept"] * 3
    assert statuses(aj.validate_table(TABLE, "g", "out")) == ["passed"] * 3

    shutil.rmtree("g/output_first")
    assert aj.write_goldens(TABLE, "g").cases[2].warnings == []
    assert Path("g/output_first/input_3_float16.bin").exists()


def test_an_outputs_input_file_is_restored_and_one_of_the_users_is_never_lost():
    def write(**options):
        return aj.write_goldens(TABLE, "g", only="e2e", **options).cases[0].status

    write()
    dump_goldens()
    filler = Path("g/e2e/input_3_float16.bin")
    filler.unlink()
    assert aj.validate_table(TABLE, "g", "out", only="e2e").passed
    assert write() == "written"
    assert filler.read_bytes() == bytes(24)

    filler.write_bytes(b"1" * 24)
    assert [write(), write(changed="adopt"), write()] == ["error", "written", "kept"]
    assert filler.read_bytes() == b"1" * 24
    filler.unlink()
    assert [write(), write()] == ["written", "kept"]
    assert filler.read_bytes() == bytes(24)


def test_an_edited_mask_leaves_no_file_of_the_old_one():
    aj.write_goldens(TABLE, "g")
    edited = TABLE.read_text().replace("False, True, False", "True, False, False")
    Path("t.csv").write_text(edited)
    dump_goldens()
    assert statuses(aj.validate_table("t.csv", "g", "out")) == ["passed", "error", "passed"]
    assert statuses(aj.write_goldens("t.csv", "g")) == ["kept", "written", "kept"]
    aj.write_goldens("t.csv", "fresh")
    assert files() == files("fresh")


def vector_row(name, dtype, inputs):
    return {
        "testcase_name": "c",
        "op_name": name,
        "input_dtypes": (dtype,),
        "input_shapes": ((128,),) * inputs,
        "input_data_ranges": (-9, 9),
    }


CAST = vector_row("cast", "float32", inputs=1)
FILTER_GRADIENT = CONV | {
    "op_name": "conv3d_backprop_filter_v2",
    "input_dtypes": ("float16", "int32", "float16"),
    "input_shapes": ((1, 2, 4, 4, 4), (5,), (1, 2, 4, 4, 4)),
}
FRONT = {"pads": [1, 0] * 3}
BACK = {"pads": [0, 1] * 3}
SIZES = {"filter_size": [2] * 5}


@pytest.mark.parametrize(
    ("row", "before", "after", "standard"),
    [
        (
            CAST,
            {"dtype": "int32", "round_mode": "FLOOR"},
            {"dtype": "int32", "round_mode": "CEIL"},
            None,
        ),
        (vector_row("compare", "float16", inputs=2), {"mode": "LT"}, {"mode": "GT"}, None),
        (CONV, FRONT, BACK, None),
        (CONV, FRONT, BACK, "mixed"),
        (FILTER_GRADIENT, FRONT | SIZES, BACK | SIZES, "exact"),
    ],
)
def test_without_a_record_a_golden_is_computed_again(row, before, after, standard):
    def judge():
        (case,) = aj.validate_table("t.csv", "g", "out", standard=standard).cases
        (parsed,) = read_table(Path("t.csv"))
        warnings = folder_warnings(CaseFiles(parsed, Path("g"), aj.get_soc("A2")))
        return case.status, len(warnings)

    write_table(row | {"attributes": before})
    aj.write_goldens("t.csv", "g")
    shutil.rmtree("g/.ascendjax")
    dump_goldens()
    assert judge() == ("passed", 0)

    write_table(row | {"attributes": after})
    assert judge() == ("failed", 1)
    aj.write_goldens("t.csv", "right")
    dump_goldens("right")
    assert judge() == ("passed", 1)


def test_the_newer_kits_name_for_a_golden_is_read_and_its_rounding_brings_no_warning():
    write_table(CONV)
    aj.write_goldens("t.csv", "g")
    dump_goldens()
    shutil.rmtree("g/.ascendjax")
    (path,) = Path("g/c").glob("golden_*")
    golden = np.fromfile(path, "float16")
    # Float32 sums may move the last bit of a result that is near zero.
    golden.view("uint16")[np.abs(golden).argmin()] ^= 1
    path.unlink()
    golden.tofile(str(path).replace("__", "_"))
    assert aj.validate_table("t.csv", "g", "out", standard="exact").passed
    (parsed,) = read_table(Path("t.csv"))
    assert folder_warnings(CaseFiles(parsed, Path("g"), aj.get_soc("A2"))) == []
