"""Files that a release wrote still open whole. The samples in `tests/data` are never rewritten."""

import json
import re
import shutil
from pathlib import Path

import pytest

import ascendjax as aj
from ascendjax.io.runs.journal import Journal
from tests.cli.tables import files
from tests.support import DATA

TABLE = "goldens/table.csv"
TUNED_LAYER = aj.Conv3DProblem((1, 64, 8, 28, 28), (64, 64, 3, 3, 3), padding=1)


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "replay_v1_checksums", "goldens")
    shutil.copytree(DATA / "report_v1_full", "report")


def without_date_and_version(page):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC|ascendjax \d[\w.]*", "", page)


def test_goldens_with_checksums_are_kept_and_would_be_written_alike(stored_run):
    assert aj.write_goldens(TABLE, "goldens", seed=3).counts["kept"] == 5
    aj.write_goldens(TABLE, "fresh", seed=3)
    assert files("fresh") == files("goldens")
    for record in Path("goldens/.ascendjax").glob("*.json"):
        fresh = Path("fresh/.ascendjax", record.name)
        assert json.loads(fresh.read_text()) == json.loads(record.read_text())


def test_a_stored_checksum_finds_damage(stored_run):
    damaged = Path("goldens/forward/input_0_float16.bin")
    damaged.write_bytes(damaged.read_bytes()[::-1])
    (case,) = aj.validate_table(TABLE, "goldens", "report/outputs", only="forward").cases
    assert case.status == "error"
    assert "has changed" in case.message


@pytest.mark.parametrize("folder", ["report_v1", "report_v1_full"])
def test_results_and_their_journal_open_whole(folder):
    stored = json.loads((DATA / folder / "results.json").read_text())["cases"]
    records = [aj.CaseRecord(**case) for case in stored]
    assert {"passed", "failed"} <= {record.status for record in records}
    assert list(Journal(DATA / folder, "validate").read().values()) == records


def test_stored_reports_are_known_for_ours_and_the_same_run_gives_them_again(stored_run):
    aj.validate_table(TABLE, "goldens", "report/outputs", report="report")
    assert not list(Path("report").glob("ascendjax-*"))
    for name in ("summary.txt", "junit.xml", "cases.csv", "report.html"):
        new = Path("report", name).read_text(encoding="utf-8")
        old = (DATA / "report_v1_full" / name).read_text(encoding="utf-8")
        assert without_date_and_version(new) == without_date_and_version(old), name

    # The last digits of a figure depend on the order in which the machine's BLAS adds.
    def read(path):
        return json.loads(path.read_text(), parse_float=lambda text: f"{float(text):.5g}")

    assert read(Path("report/results.json")) == read(DATA / "report_v1_full" / "results.json")


def test_a_chip_file_gives_the_price_that_it_gave():
    chip = aj.get_soc(DATA / "chip_v1.json")
    assert (chip.name, len(chip.errors), len(chip.errors_before)) == ("Ascend910B3", 4, 4)
    tiling = aj.get_tiling(TUNED_LAYER, soc="910B3")
    assert aj.estimate(tiling, TUNED_LAYER, soc=chip).microseconds == pytest.approx(23.21344)


@pytest.mark.filterwarnings("ignore:The operator will not load")
@pytest.mark.parametrize("name", ["tuned_v1.json", "tuned_v1_runtime_kb.json", "tuned_v1.h"])
def test_a_tuned_tiling_is_read_and_written_as_before(name, tmp_path):
    (tiling,) = aj.read_tilings(DATA / "tuned_v1_runtime_kb.json")
    aj.write_tiling(tmp_path / name, tiling, TUNED_LAYER, soc="910B3")
    # The operator would not have found the released key, which gave a type to an absent bias.
    expected = (DATA / name).read_text().replace('"biasDtype": 1', '"biasDtype": 0')
    assert (tmp_path / name).read_text() == expected
