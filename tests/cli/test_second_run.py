"""`--rerun-failed` and `diff`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import CONV, dump_goldens, write_table
from tests.support import refused

VALIDATE = "validate t.csv g --outputs out"
ROWS = [CONV | {"testcase_name": name} for name in "abcd"]


def dump(name):
    return Path(f"out/{name}_dyn_output_0.bin")


def spoil(name):
    (np.fromfile(dump(name), "float16") + 1).tofile(dump(name))


def rerun(**keywords):
    return aj.validate_table("t.csv", "g", "out", report="report", rerun_failed=True, **keywords)


def judged_now(result):
    return "".join(case.name for case in result.cases if not case.carried_from)


@pytest.fixture
def first_run(run):
    """Cases a and b pass, and c and d fail."""
    write_table(*ROWS)
    run("golden t.csv --out g")
    dump_goldens()
    spoil("c")
    spoil("d")
    run(f"{VALIDATE} --label commit=old", 1)
    shutil.copy("report/results.json", "old.json")


def test_only_failures_are_judged_and_the_report_stays_whole(run, first_run):
    totals = set()
    result = rerun(progress=lambda done, total: totals.add(total))
    assert (totals, judged_now(result), result.passed) == ({2}, "cd", False)

    dump_goldens()
    dump("a").unlink()
    text = run(f"{VALIDATE} --rerun-failed --strict --label commit=new")
    assert "Passed: 4 of 4 rows judged" in text
    for report in (text, Path("report/report.html").read_text()):
        assert "2 carried over from the run of" in report
        assert "(commit=old)" in report
    assert judged_now(rerun()) == ""


def test_a_pass_is_judged_again_if_its_dump_has_changed(first_run):
    dump_goldens()
    spoil("a")
    result = rerun()
    assert judged_now(result) == "acd"
    assert [case.name for case in result.cases if case.status == "failed"] == ["a"]


def test_a_pass_is_judged_again_if_its_row_or_its_golden_has_changed(run, first_run):
    write_table(
        CONV | {"testcase_name": "new"}, ROWS[0] | {"attributes": {"pads": [1] * 6}}, *ROWS[1:]
    )
    assert judged_now(rerun()) == "newacd"
    run("golden t.csv --out g --seed 1 --only b")
    assert "b" in judged_now(rerun())


@pytest.mark.parametrize(
    "setting",
    [{"standard": "exact"}, {"thresholds": {"slack": 0}}, {"soc": "910B3"}, {"saturate": True}],
)
def test_nothing_is_carried_over_to_other_settings(first_run, setting):
    result = rerun(**setting)
    assert judged_now(result) == "abcd"
    assert "carried nothing over" in result.summary()


def test_failures_that_only_leaves_out_stay_failures(first_run):
    dump_goldens()
    result = rerun(only="c")
    assert judged_now(result) == "c"
    assert [case.status for case in result.cases] == ["passed", "passed", "passed", "failed"]


def test_a_run_that_stopped_does_not_lose_the_last_results(run, first_run):
    run(f"{VALIDATE} --rerun-failed --standard nothing", 2)
    assert judged_now(rerun()) == "cd"


def test_there_must_be_a_last_run(run, first_run):
    assert "holds no results.json" in run(f"{VALIDATE} --rerun-failed --report other", 2)
    with refused("give it"):
        aj.validate_table("t.csv", "g", "out", rerun_failed=True)


def test_diff_lists_what_was_fixed_what_broke_and_what_changed_its_cause(run, first_run):
    assert "2 still fail" in run("diff old.json report")
    dump_goldens()
    spoil("a")
    dump("d").unlink()
    run(f"{VALIDATE} --label commit=new", 1)
    text = run("diff old.json report/results.json", 1)
    assert "1 broke\n  a: passed -> failed" in text
    assert "Labels: commit=old -> commit=new" in text
    found = json.loads(run("diff old.json report --json", 1))
    lists = [list(found[kind]) for kind in ("broke", "fixed", "changed_cause")]
    assert (lists, found["unchanged"]) == ([["a"], ["c"], ["d"]], 1)

    dump_goldens()
    changes = aj.diff_results("old.json", aj.validate_table("t.csv", "g", "out"))
    assert changes
    assert list(changes.fixed) == ["c", "d"]


def test_skipping_a_case_fixes_nothing_and_loses_a_pass(first_run):
    write_table(ROWS[0] | {"is_enabled": False}, ROWS[1], ROWS[2] | {"is_enabled": False})
    changes = aj.diff_results("old.json", aj.validate_table("t.csv", "g", "out"))
    assert (changes.worse, changes.fixed) == (["a"], {})
    assert (list(changes.failures_skipped), list(changes.missing)) == (["c"], ["d"])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"cases": []}',
        '{"format_version": 1, "cases": [{"name": "a"}]}',
        '{"format_version": 1, "cases": [{"name": "a", "line": 2, "status": "kept"}]}',
        '{"format_version": 1, "cases": [{"name": 1, "line": 2, "status": "passed"}]}',
    ],
)
def test_diff_refuses_other_files(run, text):
    Path("x.json").write_text(text)
    assert "x.json is not a results.json" in run("diff x.json x.json", 2)
