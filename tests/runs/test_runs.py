import shutil

import pytest

import ascendjax as aj
from tests.support import DATA, in_a_fresh_process, refused

TABLE = DATA / "cases.csv"


@pytest.fixture
def goldens(tmp_path):
    assert aj.write_goldens(TABLE, tmp_path / "g").passed
    (tmp_path / "out").mkdir()
    for path in tmp_path.glob("g/*/golden_0*"):
        shutil.copy(path, tmp_path / "out" / f"{path.parent.name}_dyn_output_0.bin")
    return tmp_path / "g"


def test_a_table_from_python(goldens, tmp_path):
    steps = []
    kept = aj.write_goldens(str(TABLE), goldens, progress=lambda *step: steps.append(step))
    assert repr(kept).startswith("<RunResult: 0 written, 6 kept")
    assert steps[-1] == (7, 7)
    assert aj.validate_table(TABLE, goldens, tmp_path / "out")

    (tmp_path / "out" / "strided_dyn_output_0.bin").unlink()
    result = aj.validate_table(TABLE, goldens, tmp_path / "out")
    assert not result.passed
    assert [case.name for case in result.cases if case.status == "failed"] == ["strided"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "out"]


def test_processes_need_a_report_to_merge_in(goldens):
    with refused("give it"):
        aj.validate_table(TABLE, goldens, goldens, distributed=True)


@pytest.mark.slow
def test_a_process_that_only_hands_out_rows_never_imports_jax(goldens, tmp_path):
    paths = [str(path) for path in (TABLE, goldens, tmp_path / "out", tmp_path / "report")]
    in_a_fresh_process(
        f"import sys, ascendjax as aj; *given, report = {paths};"
        "assert aj.write_goldens(*given[:2], workers=2);"
        "assert aj.validate_table(*given, report=report, workers=2);"
        "assert 'jax' not in sys.modules"
    )
