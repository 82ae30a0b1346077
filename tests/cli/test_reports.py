"""Every report says what was judged, what was not, and what should give a reader pause."""

import dataclasses
import hashlib
import itertools
import json
import re
import shutil
import types
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.cli import report
from ascendjax.io.reports.rule_texts import RULE_TEXTS
from ascendjax.io.tables.near_misses import column_warnings
from ascendjax.io.tables.rows import read_table
from ascendjax.verification import measurement, rules
from tests.cli.tables import CONV, dump_goldens, write_table
from tests.support import DATA

VALIDATE = "validate t.csv g --outputs out"
REPORTS = ("summary.txt", "results.json", "junit.xml", "cases.csv", "report.html")
DUMP = Path("out/c_dyn_output_0.bin")
PROBLEM = aj.Conv3DProblem(*CONV["input_shapes"])
FRAMEWORK = {
    "testcase_name": "c",
    "api_name": "aclnnConvolution",
    "tensor_view_shapes": ((1, 2, 6), (3, 2, 3), None, (1, 3, 4)),
    "tensor_dtypes": ("float16",),
    "attributes": {"stride": [1], "padding": [0], "dilation": [1], "groups": 1},
}


def prepare(*rows):
    write_table(*rows)
    aj.write_goldens("t.csv", "g")
    dump_goldens()


def results():
    return json.loads(Path("report/results.json").read_text())


def reports_lacking(words, terminal):
    texts = {name: Path("report", name).read_text(encoding="utf-8") for name in REPORTS}
    return [name for name, text in (texts | {"terminal": terminal}).items() if words not in text]


def require_a_warning_everywhere(run, words):
    terminal = run(VALIDATE)
    assert reports_lacking(words, terminal) == []
    assert reports_lacking("Passed with warnings", terminal) == []
    terminal = run(f"{VALIDATE} --strict", 1)
    assert reports_lacking("Failed under --strict", terminal) == []
    assert 'failures="1"' in Path("report/junit.xml").read_text()
    assert results()["passed"] is False
    assert aj.validate_table("t.csv", "g", "out")
    assert not aj.validate_table("t.csv", "g", "out", strict=True)


def test_a_clean_run_passes_strictly_and_records_what_was_signed(run):
    prepare(CONV, CONV | {"testcase_name": "d", "remark": "mine"})
    terminal = run(f"{VALIDATE} --strict --label commit=3fa1 --label 'cann=8.2, x=<b>'")
    assert reports_lacking("Passed: 2 of 2 rows judged", terminal) == []

    def sha256(data):
        return hashlib.sha256(data).hexdigest()

    dumps = sorted(Path("out").iterdir())
    listing = "".join(f"{sha256(path.read_bytes())}  {path.name}\n" for path in dumps)
    facts = results()["run"]
    assert facts["outputs_sha256"] == sha256(listing.encode())
    assert facts["table_sha256"] == sha256(Path("t.csv").read_bytes())
    assert facts["labels"] == {"commit": "3fa1", "cann": "8.2, x=<b>"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", facts["date"])
    page = Path("report/report.html").read_text()
    for text in (facts["outputs_sha256"], facts["table_sha256"], facts["date"], "x=&lt;b&gt;"):
        assert text in page
    assert "its running sums" in page


@pytest.mark.parametrize("soc", [None, "A2"])
def test_a_chip_is_assumed_only_if_none_is_given(run, soc):
    prepare(CONV)
    run(f"{VALIDATE} --soc {soc}" if soc else VALIDATE)
    assert results()["run"]["soc_assumed"] is (soc is None)
    assert ("(assumed" in Path("report/report.html").read_text()) is (soc is None)
    keywords = {"soc": soc} if soc else {}
    summary = aj.validate_table("t.csv", "g", "out", **keywords).summary()
    assert ("(assumed" in summary) is (soc is None)


@pytest.mark.parametrize("flags", ["--label a", "--label =1", "--label a=1 --label a=2"])
def test_a_bad_label_is_refused(run, flags):
    prepare(CONV)
    assert "--label" in run(f"{VALIDATE} {flags}", 2)


def test_every_rule_has_a_sentence():
    assert set(RULE_TEXTS) == {rules.BOUND, *rules.NAMES}


def test_misspelt_operations_are_counted_and_named(run):
    misspelt = [CONV | {"testcase_name": f"m{i}", "op_name": "con3dv2"} for i in range(9)]
    prepare(CONV, *misspelt)
    terminal = run(VALIDATE)
    assert reports_lacking("Passed in part: 1 of 10 rows judged", terminal) == []
    assert reports_lacking("did you mean", terminal) == []
    assert results()["cases"][1]["message"].endswith("did you mean 'conv3dv2'?")
    assert "9 skipped" in run(f"{VALIDATE} --strict", 1)


def test_a_misspelt_column_is_a_warning(run):
    prepare(CONV | {"attribute": {"pads": [1] * 6}})
    assert "misspelling of 'attributes'" in run("golden t.csv --out g")
    require_a_warning_everywhere(run, "was not read, and may be a misspelling of")


@pytest.mark.parametrize(
    ("column", "meant"),
    [
        ("attrs", "attributes"),
        ("enabled", "is_enabled"),
        ("input_data_range", "input_data_ranges"),
        ("ouput_shapes", "output_shapes"),
        ("manual_golden_binaries", None),
        ("owner", None),
        ("attributes3", None),
    ],
)
def test_which_columns_are_near_misses(run, column, meant):
    write_table(CONV | {column: "1"}, CONV | {"testcase_name": "empty"})
    filled, empty = map(column_warnings, read_table(Path("t.csv")))
    assert [text.split()[-1] for text in filled] == ([repr(meant)] if meant else [])
    assert empty == []


def test_a_partial_run_says_so_and_one_that_matches_nothing_deletes_nothing(run):
    prepare(CONV, CONV | {"testcase_name": "d"})
    terminal = run(f"{VALIDATE} --only c")
    assert reports_lacking("1 of 2 rows judged", terminal) == []
    assert reports_lacking("This run is partial", terminal) == []
    before = [Path("report", name).read_bytes() for name in REPORTS]
    assert "no case's name matches" in run(f"{VALIDATE} --only e", 2)
    assert [Path("report", name).read_bytes() for name in REPORTS] == before
    assert "left out by --only" in run(f"{VALIDATE} --only c --strict", 1)


def test_a_disagreement_between_the_rules_is_a_warning(run):
    prepare(CONV)
    values = np.fromfile(DUMP, "float16")
    values.view("uint16")[np.abs(values).argmax()] += 2
    values.tofile(DUMP)
    terminal = run(f"{VALIDATE} --standard mixed")
    assert reports_lacking("the rules disagree: mixed passes and bound fails", terminal) == []
    run(f"{VALIDATE} --standard mixed --strict", 1)

    (values + 1).tofile(DUMP)
    terminal = run(f"{VALIDATE} --threshold slack=1e6")
    assert reports_lacking("the rules disagree: bound passes and mixed fails", terminal) == []


def test_a_warning_of_the_judge_and_its_figure_reach_every_report(run):
    prepare(CONV)
    terminal = run(f"{VALIDATE} --threshold slack=2e4")
    assert reports_lacking(measurement.WIDE_ALLOWANCE, terminal) == []
    assert reports_lacking("allowance_share", terminal) == ["summary.txt", "terminal"]
    run(f"{VALIDATE} --threshold slack=2e4 --strict", 1)


def test_nan_in_pad_lanes_is_a_warning(run):
    prepare(CONV | {"output_formats": ("NDC1HWC0",)})
    run(f"{VALIDATE} --strict")
    blocked = np.fromfile(DUMP, "float16").reshape(-1, 16)
    blocked[3, 8:] = np.nan
    blocked.tofile(DUMP)
    require_a_warning_everywhere(run, "pad lanes that are not zero")


def test_a_golden_that_does_not_follow_from_its_inputs_is_a_warning(run):
    prepare(CONV)
    shutil.rmtree("g/.ascendjax")
    (golden,) = Path("g/c").glob("golden_*")
    golden.write_bytes(bytes(golden.stat().st_size))
    require_a_warning_everywhere(run, "the stored golden does not follow")


@pytest.mark.parametrize("prefix", ["../c", "a/../../c", "..\\c", "/c"])
def test_dumps_are_never_read_from_outside_their_folder(run, prefix):
    prepare(CONV | {"dump_file_prefix": prefix})
    shutil.copy(DUMP, ".")
    assert "must name files inside --outputs" in run(VALIDATE, 2, "stdout")


@pytest.mark.parametrize(
    "line",
    [
        "cases --out chip.json --soc chip.json --force",
        "golden t.csv --out t.csv",
        f"{VALIDATE} --report t.csv",
    ],
)
def test_an_output_may_not_name_an_input(run, line):
    prepare(CONV)
    shutil.copy(DATA / "chip_v1.json", "chip.json")
    assert "would overwrite the input" in run(line, 2)


@pytest.mark.parametrize(
    "name",
    [
        "c_output_0.bin",
        "c_dyn_output_0.bin",
        "c/output_0_float16.bin",
        "c/output_eager_0_float16.bin",
        "c/output_graph_aclgraph_0_float16.bin",
    ],
)
def test_dumps_of_the_framework_runners_are_judged(run, name):
    prepare(FRAMEWORK)
    Path("out/c").mkdir()
    dump = DUMP.rename(Path("out", name))
    run(VALIDATE)
    (np.fromfile(dump, "float16") + 1).tofile(dump)
    assert "elements are wrong" in run(VALIDATE, 1)
    dump.unlink()
    assert "c_output_0.bin is missing" in run(VALIDATE, 1)


@pytest.mark.parametrize("row", [CONV, FRAMEWORK])
def test_a_name_that_ends_like_a_mode_keeps_its_own_dump(run, row):
    prepare(row, row | {"testcase_name": "c_dyn"})
    if row is FRAMEWORK:
        DUMP.rename("out/c_output_0.bin")
        Path("out/c_dyn_dyn_output_0.bin").rename(DUMP)
    run(VALIDATE)


@pytest.mark.parametrize("suffix", ["bin", "npy", "pt", "json"])
def test_a_dumped_tiling_gives_the_paths_and_locates_errors(run, suffix):
    prepare(CONV)
    # One core takes both output planes.
    tiling = dataclasses.replace(aj.get_tiling(PROBLEM), singleCoreDo=2)
    written = Path("t.json" if suffix == "json" else "t.bin")
    aj.write_tiling(written, tiling)
    written.rename(f"out/c_dyn_tiling_data.{suffix}")
    terminal = run(VALIDATE)
    assert results()["paths"]["covered"]["planes"] == 1
    assert "m_tiles" in results()["paths"]["never_taken"]
    assert reports_lacking("get_tiling", terminal) == [*REPORTS, "terminal"]
    (np.fromfile(DUMP, "float16") + 1).tofile(DUMP)
    run(VALIDATE, 1)
    assert results()["cases"][0]["tiles"]


def test_without_a_usable_tiling_the_paths_are_ours_with_a_remark(run):
    prepare(CONV)
    terminal = run(VALIDATE)
    assert reports_lacking("Never taken: m_tiles", terminal) == ["results.json"]
    assert reports_lacking("get_tiling", terminal) == []
    assert "planes" in results()["paths"]["never_taken"]

    other = aj.Conv3DProblem((1, 32, 4, 6, 6), (8, 32, 3, 3, 3))
    aj.write_tiling("out/c_dyn_tiling_data.bin", aj.get_tiling(other))
    assert "is for another convolution" in run(VALIDATE)
    assert results()["cases"][0]["paths_from"] == "get_tiling"


@pytest.mark.slow
def test_a_covering_table_leaves_no_path_untaken(run):
    run("cases --cover --count 24 --out t.csv")
    run("golden t.csv --out g")
    dump_goldens()
    assert "Tiling paths covered: 16 of 16." in run(VALIDATE)


def test_a_pipe_gets_a_line_on_progress_now_and_then(monkeypatch, capsys):
    seconds = itertools.count()
    monkeypatch.setattr(report, "time", types.SimpleNamespace(monotonic=lambda: next(seconds)))
    assert list(report.progress(range(40), "Cases")) == list(range(40))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines() == [
        "Cases: 5 of 40 after 0:00:05",
        "Cases: 15 of 40 after 0:00:15",
        "Cases: 35 of 40 after 0:00:35",
    ]
