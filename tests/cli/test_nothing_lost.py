"""A user's files are never lost, and damage to ours is never the device's failure."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ascendjax.io.runs.journal import locked
from tests.cli.tables import CONV, dump_goldens, files, write_table
from tests.reference import conv
from tests.support import DATA

GOLDEN, VALIDATE = "golden t.csv --out g", "validate t.csv g --outputs out"
X = Path("g/c/input_0_float16.bin")
MINE = np.full(CONV["input_shapes"][0], 0.23, "float16")


@pytest.fixture
def error(run):
    return lambda line: run(line, status=2, stream="output")


@pytest.fixture
def written(run):
    write_table(CONV | {"input_distributions": ("integer",)})
    run(GOLDEN)
    dump_goldens()
    return files()


@pytest.mark.parametrize("flags", ["", "--changed redraw"])
def test_a_folder_of_the_kits_own_is_untouched(error, flags):
    write_table(CONV)
    X.parent.mkdir(parents=True)
    MINE.tofile(X)
    assert "which `golden` did not write" in error(f"{GOLDEN} {flags}")
    assert files() == {"c/input_0_float16.bin": MINE.tobytes()}


def test_a_missing_file_is_bad_input_and_is_restored(run, error, written):
    X.unlink()
    assert "lacks input_0_float16.bin" in error(VALIDATE)
    run(GOLDEN)
    assert files() == written


@pytest.mark.parametrize("pattern", ["input_1*", "golden*"])
@pytest.mark.parametrize("damage", [lambda data: data[:-2], lambda data: b"\1\1" + data[2:]])
def test_a_changed_file_is_bad_input_and_needs_a_flag(run, error, written, pattern, damage):
    (path,) = X.parent.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    damaged = files()
    assert f"{path.name} in g/c has changed" in error(VALIDATE)
    assert "--changed adopt" in error(GOLDEN) + error(f"{GOLDEN} --seed 1")
    assert files() == damaged
    run(f"{GOLDEN} --changed redraw")
    assert files() == written


def test_adopted_inputs_get_their_golden_and_stay(run, error, written):
    MINE.tofile(X)
    run(f"{GOLDEN} --changed adopt")
    weight = np.fromfile("g/c/input_1_float16.bin", "float16").reshape(CONV["input_shapes"][1])
    dump_goldens()
    right = conv.conv3d(MINE, weight).astype("float16")
    assert Path("out/c_dyn_output_0.bin").read_bytes() == right.tobytes()
    # The row's integers would have needed no slack.
    assert "bound (slack=4)" in run(VALIDATE)
    assert "1 kept" in run(f"{GOLDEN} --seed 5")
    write_table(CONV | {"attributes": {"pads": [1] * 6}})
    assert "is your own, and the row changed" in error(GOLDEN)
    assert X.read_bytes() == MINE.tobytes()


def test_an_input_of_the_wrong_size_is_not_adopted(error, written):
    os.truncate(X, 10)
    assert "input_0_float16.bin of 4608 bytes" in error(f"{GOLDEN} --changed adopt")


def test_only_cells_that_affect_the_data_count(run, written):
    extra = {"remark": "new", "precision_tolerances": ((0.1, 0.1),)}
    write_table(CONV | {"input_distributions": '( "integer", )'} | extra)
    run(VALIDATE)
    assert "1 kept" in run(GOLDEN)


@pytest.mark.parametrize("name", ["input_0_float16.bin", "golden_0_float16__shape_1x2x2x2x2.bin"])
def test_a_folder_without_checksums_is_checked_by_drawing_again(run, error, name):
    shutil.copytree(DATA / "replay_v1", "g")
    header, row = Path("g/table.csv").read_text().splitlines()
    Path("t.csv").write_text(f"{header},remark\n{row},new\n")
    dump_goldens()
    run(VALIDATE)
    shutil.copy("g/table.csv", "t.csv")
    (path := Path("g/tiny", name)).write_bytes(path.read_bytes()[::-1])
    assert f"{name} in g/tiny has changed" in error(VALIDATE)
    assert "--changed adopt" in error(GOLDEN)


@pytest.mark.parametrize("flags", ["--standard nothing", "--threshold x", "--label commit"])
def test_no_report_outlives_a_run_that_stopped(run, error, written, flags):
    run(VALIDATE)
    error(f"{VALIDATE} {flags}")
    assert os.listdir("report") == [".ascendjax"]


def test_another_tools_report_is_not_overwritten(error, written):
    Path("junit.xml").write_text("<testsuites/>")
    assert "junit.xml is not a report of ours" in error(f"{VALIDATE} --report .")
    assert Path("junit.xml").read_text() == "<testsuites/>"


@pytest.mark.parametrize(("line", "folder"), [(GOLDEN, "g"), (VALIDATE, "report")])
def test_a_second_run_is_told_who_holds_the_folder(run, error, written, line, folder):
    with locked(Path(folder), line.split()[0]):
        assert f"process {os.getpid()} on" in error(line)
    run(line)


def test_the_disk_is_checked_first_and_a_full_one_is_named(run, error, monkeypatch):
    write_table(CONV)
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(".")._replace(free=1000)
        patch.setattr(shutil, "disk_usage", lambda path: usage)
        assert "need 28.7 kB more of disk, and g has 1.0 kB free" in error(GOLDEN)
    with monkeypatch.context() as patch:

        def full(path, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        patch.setattr(Path, "write_bytes", full)
        assert "cannot write g/c: No space left" in error(GOLDEN)
    assert files() == {}
    assert "28.7 kB" in run(GOLDEN, stream="stderr")


def test_a_part_of_a_table(run):
    run("cases --out t.csv --count 12")
    assert "3 written" in run(f"{GOLDEN} --only '*1?' --only conv3d_00003")
    dump_goldens()
    assert "2 passed, 0 failed, 0 error" in run(f"{VALIDATE} --only '*1?'")


def test_cases_replaces_another_table_only_if_told_to(run, error):
    for _ in range(2):
        assert "needs --device-layout" in run("cases --out t.csv --count 2")
    before = Path("t.csv").read_text()
    assert "t.csv exists" in error("cases --out t.csv --count 3")
    assert Path("t.csv").read_text() == before
    run("cases --out t.csv --count 3 --force")
