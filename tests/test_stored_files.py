"""Files that a release wrote still open whole. The samples in `tests/data` are never rewritten."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import ascendjax as aj
from ascendjax.core.chips import VERSION_1_PIPES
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


def test_stored_reports_are_known_for_ours_and_the_same_run_still_gives_their_facts(stored_run):
    aj.validate_table(TABLE, "goldens", "report/outputs", report="report")
    assert not list(Path("report").glob("ascendjax-*"))
    old, new = DATA / "report_v1_full", Path("report")

    # Scripts read these two files, so each key and each column is still there.
    before, after = (json.loads((folder / "results.json").read_text()) for folder in (old, new))
    for key in ("format_version", "counts"):
        assert after[key] == before[key]
    for stored, fresh in zip(before["groups"], after["groups"], strict=True):
        assert {key: fresh[key] for key in stored} == stored
    for stored, fresh in zip(before["cases"], after["cases"], strict=True):
        assert stored.keys() <= fresh.keys()
        assert stored.get("figures", {}).keys() <= fresh.get("figures", {}).keys()
        for key in stored.keys() - {"figures", "explanation"}:
            assert fresh[key] == stored[key], key

    def lines_of(folder):
        return list(csv.reader((folder / "cases.csv").read_text("utf-8-sig").splitlines()))

    for stored, fresh in zip(lines_of(old), lines_of(new), strict=True):
        assert fresh[:9] == stored[:9]
    assert lines_of(new)[0][:13] == lines_of(old)[0]


def test_stored_results_can_be_run_again_and_compared(stored_run):
    old = DATA / "report_v1_full" / "results.json"
    stored = json.loads(old.read_text())["cases"]
    passed = [case["name"] for case in stored if case["status"] == "passed"]
    (golden,) = Path("goldens/no_bias").glob("golden_*")
    shutil.copy(golden, "report/outputs/no_bias_dyn_output_0.bin")

    run = aj.validate_table(TABLE, "goldens", "report/outputs", report="report", rerun_failed=True)
    assert [case.name for case in run.cases if case.carried_from] == passed
    (warning,) = run.warnings
    assert "no checksums" in warning
    changes = aj.diff_results(old, "report")
    assert (list(changes.fixed), changes.worse) == (["no_bias"], [])


def test_stored_results_under_another_rule_are_not_carried_over(stored_run):
    run = aj.validate_table(
        TABLE, "goldens", "report/outputs", report="report", rerun_failed=True, standard="exact"
    )
    assert not any(case.carried_from for case in run.cases)


def test_a_chip_file_gives_the_price_that_it_gave():
    chip = aj.get_soc(DATA / "chip_v1.json")
    assert (chip.name, len(chip.errors), len(chip.errors_before)) == ("Ascend910B3", 4, 4)
    tiling = aj.get_tiling(TUNED_LAYER, soc=dataclasses.replace(chip, pipes=VERSION_1_PIPES))
    assert aj.estimate(tiling, TUNED_LAYER, soc=chip).microseconds == pytest.approx(23.21344)


def test_a_chip_file_of_version_2_keeps_its_clock_and_its_later_terms():
    chip = aj.get_soc(DATA / "chip_v2.json")
    assert (chip.name, chip.mhz, chip.pipes.cold_stall) == ("Ascend910B3", 1650, 0.371)


@pytest.mark.filterwarnings("ignore:The operator will not load")
@pytest.mark.parametrize("name", ["tuned_v1.json", "tuned_v1_runtime_kb.json", "tuned_v1.h"])
def test_a_tuned_tiling_is_read_and_written_as_before(name, tmp_path):
    (tiling,) = aj.read_tilings(DATA / "tuned_v1_runtime_kb.json")
    aj.write_tiling(tmp_path / name, tiling, TUNED_LAYER, soc="910B3")
    # The operator would not have found the released key, which gave a type to an absent bias.
    expected = (DATA / name).read_text().replace('"biasDtype": 1', '"biasDtype": 0')
    assert (tmp_path / name).read_text() == expected
