import hashlib
import shutil

import pytest

import ascendjax as aj
from ascendjax.io.tables.rows import read_table
from ascendjax.runs.tables.settings import JudgeSettings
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


def test_a_fingerprint_is_the_one_that_stored_journals_hold(tmp_path):
    def sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    soc = aj.get_soc("A2")
    settings = JudgeSettings(
        goldens=tmp_path,
        outputs=tmp_path,
        standard="close",
        thresholds={"rtol": "0.01"},
        saturate=False,
        soc=soc,
        by_both_rules=True,
    )
    released_chip = (
        "Soc(name='Ascend910B1', cube_cores=24, mhz=1850, l1_bytes=524288, l1_reserved_bytes=256, "
        "l0a_bytes=65536, l0b_bytes=65536, l0c_bytes=131072, ub_bytes=196608, "
        "bias_table_bytes=1024, l2_bytes=201326592, memory_rate=32, l2_read_rate=110, "
        "l2_write_rate=86, pipes=PipeRates(gm_rate=133.0, gm_shared_rate=82.0, "
        "gm_copy_overhead=178.0, cube_step_overhead=32.0, l0_load_overhead=20.0, startup=24060.0, "
        "l0b_rate=128.0, bypass_rate=120.0, bypass_overhead=200.0, fixpipe_rate=65.0, "
        "fixpipe_overhead=80.0))"
    )
    released_text = (
        f"Validator(goldens={tmp_path!a}, outputs={tmp_path!a}, standard='close', "
        f"thresholds={{'rtol': '0.01'}}, saturate=False, soc={released_chip}, "
        "by_both_rules=True, tiling=None)"
    )
    row = read_table(TABLE)[0]
    dump = tmp_path / f"{row.name}_dyn_output_0.bin"
    dump.write_bytes(b"1234")
    stamps = [(dump.name, 4, dump.stat().st_mtime_ns, dump.stat().st_ctime_ns)]
    expected = sha256(ascii((sha256(released_text), row.line, row.fault, row.digest, stamps)))
    assert settings.fingerprint(row) == expected
