import ast
import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.runs.replay_folder import safe_name
from ascendjax.runs.pool.row_runner import RowRunner
from tests.cli.tables import dump_goldens, files
from tests.reference import conv, layouts
from tests.support import DATA

SAMPLE = (DATA / "cases.csv").read_text()


def tensor(folder, stem, shape=-1):
    (path,) = Path(folder).glob(f"{stem}_*")
    name = path.stem.split("_")[2]
    return None if name == "none" else np.fromfile(path, name).reshape(shape)


def rows(path):
    with open(path, newline="") as table:
        parsed = lambda text: ast.literal_eval(text) if text[:1] in ("(", "{") else text
        return [{k: parsed(v) for k, v in row.items()} for row in csv.DictReader(table)]


def reference(row, folder):
    inputs = (
        tensor(folder, f"input_{slot}", shape) for slot, shape in enumerate(row["input_shapes"][:3])
    )
    steps = row["attributes"]
    sums = conv.conv3d(*inputs, steps["strides"][2:], steps["pads"], steps["dilations"][2:])
    return sums.astype(row["output_dtypes"][0])


def test_the_kits_table_from_golden_to_report(run):
    Path("t.csv").write_text(SAMPLE.replace("dilated,", "[red]<a&b>,"))
    text = run("golden t.csv --out g")
    assert "skipped eight_bit: hifloat8" in text
    assert "6 written, 0 kept, 0 error, 1 skipped" in text
    assert sorted(os.listdir("g/bf16_bias")) == [
        "golden_0_bfloat16__shape_2x17x3x5x5.bin",
        *(f"input_{slot}_bfloat16.bin" for slot in range(3)),
        *(f"input_{slot}_none.bin" for slot in (3, 4, 5)),
    ]
    Path("out").mkdir()
    for row in rows("t.csv")[:6]:
        reference(row, f"g/{safe_name(row['testcase_name'])}").tofile(
            f"out/{row['testcase_name']}_dyn_output_0.bin"
        )
    assert "6 judged by bound (slack=4)" in run("validate t.csv g --outputs out")
    assert "by close (rtol=0.001, atol=1e-08, ptol=0.01)" in run(
        "validate t.csv g --outputs out --standard close --threshold ptol=0.01"
    )

    os.truncate("out/strided_dyn_output_0.bin", 100)
    os.remove("out/[red]<a&b>_dyn_output_0.bin")
    row = rows("t.csv")[0]
    wrong = reference(row, "g/plain_fp16")
    wrong[:, :, 2] += 9
    wrong.tofile("out/plain_fp16_dyn_output_0.bin")
    aj.write_tiling("out/plain_fp16_dyn_tiling_data.bin", *aj.read_tilings(DATA / "tiling.log"))
    text = run("validate t.csv g --outputs out", status=1)
    for part in (
        "has 100 bytes",
        "failed [red]<a&b>: the output",
        "confined to one core's work: block n=0 d=2",
    ):
        assert part in text
        assert part in Path("report/summary.txt").read_text()
    assert json.loads(Path("report/results.json").read_text())["counts"] == {
        "passed": 3,
        "failed": 3,
        "error": 0,
        "skipped": 1,
    }
    failed = ElementTree.parse("report/junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["plain_fp16", "strided", "[red]<a&b>"]


@pytest.mark.slow
def test_a_thousand_shapes_compile_nothing_and_hold_bit_for_bit(run, caplog):
    run("cases --out t.csv --count 1000 --data integer")
    jax.clear_caches()
    jax.config.update("jax_log_compiles", True)
    try:
        run("golden t.csv --out g --workers 1")
        jax.jit(lambda x: x + 1)(1)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert caplog.text.count("Finished XLA compilation") == 1
    table = rows("t.csv")
    assert len({row["input_shapes"] for row in table}) == 1000
    for row in table[:120]:
        folder = f"g/{row['testcase_name']}"
        assert tensor(folder, "golden_0").tobytes() == reference(row, folder).tobytes()


@pytest.mark.slow
def test_a_large_case_in_the_device_layouts(run):
    x, weight = (1, 20, 6, 190, 190), (17, 20, 1, 2, 2)
    cells = {
        "testcase_name": "big",
        "op_name": "Conv3DV2",
        "input_dtypes": ("float16",),
        "input_formats": ("NDC1HWC0", "FRACTAL_Z_3D"),
        "input_shapes": ((1, 6, 2, 190, 190, 16), (8, 2, 16, 16)),
        "input_ori_shapes": (x, weight),
        "input_distributions": ("integer",),
    }
    with open("t.csv", "w", newline="") as table:
        csv.writer(table).writerows([cells, cells.values()])
    run("golden t.csv --out g")
    logical = [
        np.asarray(
            aj.convert_format(
                tensor("g/big", f"input_{slot}", cells["input_shapes"][slot]),
                cells["input_formats"][slot],
                "NCDHW",
                shape=shape,
            )
        )
        for slot, shape in enumerate((x, weight))
    ]
    assert (
        tensor("g/big", "golden_0").tobytes()
        == layouts.store(np.float16(conv.conv3d(*logical)), "NDC1HWC0").tobytes()
    )
    dump_goldens("g")
    assert "bound (slack=0)" in run("validate t.csv g --outputs out")


@pytest.mark.parametrize(
    "options",
    [
        "--ops trans_data,compare,pack --soc 350",
        "--ops compare,conv3d",
        "--ops cast,compares,select,gather_mask",
        "--ops cast,compares,select,gather_mask --soc 350",
    ],
)
@pytest.mark.slow
def test_other_rows_match_their_functions(run, options):
    run(f"cases --out t.csv --count 24 {options}")
    run("golden t.csv --out g")
    for row in (row for row in rows("t.csv") if row["op_name"] != "conv3dv2"):
        folder = f"g/{row['testcase_name']}"
        function = getattr(aj.reg if row["op_name"] == "pack" else aj, row["op_name"])
        inputs = (
            tensor(folder, f"input_{slot}", shape) for slot, shape in enumerate(row["input_shapes"])
        )
        result = function(*inputs, **row["attributes"])
        for index, expected in enumerate(result if isinstance(result, tuple) else [result]):
            assert tensor(folder, f"golden_{index}").tobytes() == np.asarray(expected).tobytes()
    dump_goldens("g")
    assert "24 passed" in run("validate t.csv g --outputs out")


def test_a_second_output_is_judged_too(run):
    run("cases --out t.csv --count 1 --ops gather_mask")
    run("golden t.csv --out g")
    dump_goldens("g")
    np.int32(-1).tofile("out/gather_mask_00000_dyn_output_1.bin")
    assert "output 1 (count): FAILED" in run("validate t.csv g --outputs out", status=1)


def test_data_depends_only_on_the_seed_and_name_and_a_killed_run_resumes(run, monkeypatch):
    header, *lines = SAMPLE.splitlines(keepends=True)
    Path("t.csv").write_text(SAMPLE)
    Path("reversed.csv").write_text(header + "".join(reversed(lines)))
    run("golden t.csv --out whole")
    rename = Path.rename

    def killed(path, target):
        if Path(target).name == "plain_fp16":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", killed)
        assert "will resume" in run("golden reversed.csv --out g", status=130, stream="stderr")
    assert not Path("g/plain_fp16").exists()
    assert "1 written, 5 kept" in run("golden reversed.csv --out g")
    assert files("g") == files("whole")

    os.truncate("g/dilated/input_0_float16.bin", 2)
    Path("t.csv").write_text(SAMPLE.replace("((0, 1), (0, 1), (0, 1))", "((0, 2),)"))
    dump_goldens("g")
    printed = run("validate t.csv g --outputs out", status=2, stream="stdout")
    assert "error plain_fp16: the row has changed" in printed
    assert "0 failed, 6 error" in run("validate t.csv out --outputs g", status=2, stream="stdout")
    assert "2 written, 4 kept" in run("golden t.csv --out g --changed redraw")
    assert "6 written, 0 kept" in run("golden t.csv --out g --seed 1")
    assert (
        files("g")["strided/input_0_float16.bin"] != files("whole")["strided/input_0_float16.bin"]
    )


def test_a_killed_validation_resumes_and_sees_changed_outputs(run, monkeypatch):
    Path("t.csv").write_text(SAMPLE)
    run("golden t.csv --out g")
    dump_goldens("g")
    run_rows = RowRunner.run
    seen = []

    def watched(self, rows, work):
        seen.append(rows[0].name)
        if rows[0].name == "eight_bit" and seen.count("eight_bit") == 1:
            raise KeyboardInterrupt
        return run_rows(self, rows, work)

    monkeypatch.setattr(RowRunner, "run", watched)
    run("validate t.csv g --outputs out", status=130)
    os.truncate("out/strided_dyn_output_0.bin", 2)
    assert "5 passed, 1 failed" in run("validate t.csv g --outputs out", status=1)
    assert sorted(seen[7:]) == ["eight_bit", "strided"]


def test_a_folder_stored_in_format_1_is_kept(run):
    shutil.copytree(DATA / "replay_v1", "g")
    assert "0 written, 1 kept" in run("golden g/table.csv --out g")
    run("golden g/table.csv --out fresh")
    assert files("fresh") == files("g")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "[1, 1, 2, 1, 3]",
            "[2, 1, 3]",
            "line 5, column attributes: strides=[2, 1, 3] must have five",
        ),
        ("[1, 1, 2, 1, 3]", "open('x', 'w')", "line 5, column attributes: "),
        ("[1, 1, 2, 1, 3]", "[" * 5000, "over the limit of 4096"),
        ("((3, 16, 4, 10, 5),)", "((3, 16, 4, 10, 6),)", "line 5, column output_shapes"),
        (
            "(3, 33, 7, 11, 13)",
            "(3, 33, 7000, 11000, 13)",
            "line 5, column input_shapes: an input takes",
        ),
        ("((0, 1), (0, 1), (0, 1))", "((1, 0),)", "line 2, column input_data_ranges"),
        ("strided,", "docs,", "docs exists and is not a replay folder"),
    ],
)
def test_a_malformed_row_does_not_stop_the_rest(run, old, new, message):
    Path("t.csv").write_text(SAMPLE.replace(old, new))
    Path("docs").mkdir()
    Path("docs/notes.txt").write_text("mine")
    printed = run("golden t.csv --out .", status=2, stream="stdout")
    assert message in printed
    assert "5 written, 0 kept, 1 error" in printed
    assert Path("docs/notes.txt").exists()
    assert not Path("x").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="file names are always Unicode elsewhere")
@pytest.mark.slow
def test_a_name_that_the_locale_cannot_spell_is_a_malformed_row(run):
    Path("t.csv").write_text(SAMPLE.replace("strided,", "schr\u00e4g,"), encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = [sys.executable, "-m", "ascendjax", "golden", "t.csv", "--out", "g"]
    done = subprocess.run(line, env=ascii_only, capture_output=True)
    assert done.returncode == 2
    assert b"cannot be a file name in this locale" in done.stdout
    assert b"5 written, 0 kept, 1 error" in done.stdout


def test_a_run_that_judged_nothing_is_no_success(run):
    header, *lines = SAMPLE.splitlines(keepends=True)
    Path("t.csv").write_text(header + lines[-1])
    assert "every row was skipped" in run("validate t.csv . --outputs .", status=2)


@pytest.mark.slow
def test_workers_write_and_judge_the_same(run):
    run("cases --out t.csv --count 40 --ops conv3d,compare")
    run("golden t.csv --out alone --workers 1")
    assert "40 written" in run("golden t.csv --out g --workers 2")
    assert files("g") == files("alone")
    dump_goldens("g")
    os.truncate(sorted(Path("out").iterdir())[3], 1)
    for workers in (1, 2):
        run(f"validate t.csv g --outputs out --report r{workers} --workers {workers}", status=1)
    alone, shared = (json.loads(Path(name, "results.json").read_text()) for name in ("r1", "r2"))
    shared["run"]["date"] = alone["run"]["date"]
    assert shared == alone


@pytest.mark.slow
def test_workers_end_with_a_killed_run_which_then_resumes(run):
    run("cases --out t.csv --count 400")
    line = [sys.executable, "-m", "ascendjax", "golden", "t.csv", "--out", "g", "--workers", "2"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path("g/conv3d_00040").exists():
            time.sleep(0.005)
        process.kill()
        # The workers share the pipe, so it closes only when they too are gone.
        assert process.communicate(timeout=60)[0] == b""
    counts = json.loads(run("golden t.csv --out g --json"))["counts"]
    assert min(counts["written"], counts["kept"]) > 0
    run("golden t.csv --out whole")
    assert files("g") == files("whole")


@pytest.mark.slow
def test_two_processes_on_loopback(run):
    def together(*command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        line = [
            sys.executable,
            "-m",
            "ascendjax",
            *command,
            "--coordinator",
            address,
            "--processes",
            "2",
        ]
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
            "JAX_PLATFORMS": "cpu"
        }
        running = [subprocess.Popen([*line, "--process-index", i], env=env) for i in "01"]
        try:
            return [process.wait(120) for process in running]
        finally:
            for process in running:
                process.kill()

    run("cases --out t.csv --count 7")
    run("golden t.csv --out alone")
    assert together("golden", "t.csv", "--out", "g") == [0, 0]
    assert files("g") == files("alone")
    dump_goldens("g")
    os.remove("out/conv3d_00003_dyn_output_0.bin")
    assert together("validate", "t.csv", "g", "--outputs", "out") == [1, 0]
    cases = json.loads(Path("report/results.json").read_text())["cases"]
    assert [case["status"] for case in cases] == ["passed"] * 3 + ["failed"] + ["passed"] * 3


@pytest.mark.slow
def test_sigterm_stops_a_coordinated_run(run):
    run("cases --out t.csv --count 1500")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        alone = f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --processes 1 --process-index 0"
    line = [sys.executable, "-m", "ascendjax", "golden", "t.csv", "--out", "g", *alone.split()]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    # A command picks the CPU itself, whatever the environment asks for.
    with subprocess.Popen(line, env=env | {"JAX_PLATFORMS": "cuda"}) as process:
        while process.poll() is None and not Path("g/conv3d_00010").exists():
            time.sleep(0.005)
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    resumed = run("golden t.csv --out g --json --workers 1 --only conv3d_000*")
    assert json.loads(resumed)["counts"]["kept"] >= 10
