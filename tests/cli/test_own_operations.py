"""Operations that the user adds: `--operations FILE.py` and `operations=`."""

import functools
import json
import shutil
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.ops.user_defined.digest import function_digest
from tests.cli.tables import CONV, dump_goldens, files, write_table
from tests.support import refused

SOURCE = '''\
"""Two operations. 两个算子。"""
import numpy as np
from numpy import tanh
import ascendjax as aj

FLOOR = 0


def _clipped(x):
    return np.maximum(x, FLOOR)


def relu16(x, scale=1):
    print("called")
    return aj.cast(_clipped(x) * np.float32(scale), "float16", "RINT")


def Extremes(x, y):
    return np.minimum(x, y), np.maximum(x, y), (x < y).sum()
'''
OWN = "--operations ops.py"


def row(name, operation="f", shapes=((4, 64),), **cells):
    return {
        "testcase_name": name,
        "op_name": operation,
        "input_shapes": shapes,
        "input_dtypes": ("float32",),
        **cells,
    }


def write(function, **keywords):
    return aj.write_goldens("t.csv", "g", operations={"f": function}, **keywords)


def validate(function, **keywords):
    return aj.validate_table("t.csv", "g", "out", operations={"f": function}, **keywords)


def statuses(result):
    return [case.status for case in result.cases]


def flip_last_bit(path):
    data = np.fromfile(path, "uint8")
    data[0] ^= 1
    data.tofile(path)


@pytest.fixture
def from_a_file(run):
    Path("ops.py").write_text(SOURCE, "utf-8")
    write_table(
        row("r", "relu16", attributes={"scale": 3}, output_dtypes=("float16",)),
        row("e", "extremes", shapes=((64,), (64,))),
        CONV,
    )
    run(f"golden t.csv --out g {OWN}")
    dump_goldens()


def test_a_files_functions_are_judged_bit_for_bit(run, from_a_file):
    x = np.fromfile("g/r/input_0_float32.bin", "float32")
    golden = np.fromfile("g/r/golden_0_float16__shape_4x64.bin", "float16")
    np.testing.assert_array_equal(golden, (np.maximum(x, 0) * 3).astype("float16"))
    assert "Passed: 3 of 3" in run(f"validate t.csv g --outputs out {OWN} --strict")
    stored = json.loads(Path("report/results.json").read_text())
    assert list(stored["run"]["operations"]) == ["relu16", "extremes"]
    assert "Own operations" in Path("report/report.html").read_text()

    flip_last_bit("out/e_dyn_output_1.bin")
    assert "output 1: " in run(f"validate t.csv g --outputs out {OWN}", 1)
    assert "e: failed" in run(f"explain t.csv g e --outputs out {OWN}", 1)


def test_only_the_option_runs_code(run, from_a_file):
    write_table(*(row(f"c{i}", name) for i, name in enumerate(["tanh", "_clipped", "ops.relu16"])))
    assert set(statuses(aj.write_goldens("t.csv", "g", operations="ops.py"))) == {"skipped"}
    write_table(row("r", "relu16"), row("s", "relu61"))
    assert set(statuses(aj.write_goldens("t.csv", "g"))) == {"skipped"}
    assert "'relu16'?" in aj.write_goldens("t.csv", "g", operations="ops.py").cases[1].message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_as_editors_save_it(run, from_a_file, encoding):
    Path("ops.py").write_text(f"# A new comment.\n{SOURCE}", encoding, newline="\r\n")
    assert set(statuses(aj.write_goldens("t.csv", "g", operations="ops.py"))) == {"kept"}


def test_a_changed_constant_makes_just_its_goldens_stale(run, from_a_file):
    run(f"validate t.csv g --outputs out {OWN}")
    before = files()
    Path("ops.py").write_text(SOURCE.replace("FLOOR = 0", "FLOOR = 1"), "utf-8")
    run(f"validate t.csv g --outputs out {OWN} --rerun-failed", 2)
    assert "stale, as the function relu16 has changed" in Path("report/summary.txt").read_text()
    result = aj.write_goldens("t.csv", "g", operations="ops.py")
    assert statuses(result) == ["written", "kept", "kept"]
    changed = [name for name, data in files().items() if data != before[name]]
    assert changed == ["r/golden_0_float16__shape_4x64.bin"]
    run(f"validate t.csv g --outputs out {OWN}", 1)


def test_a_changed_function_may_give_other_outputs(run):
    write_table(row("a"))
    write(lambda x: x)
    dump_goldens()

    def changed(x):
        return x.astype("float16"), x[0]

    assert statuses(validate(changed)) == ["error"]
    assert statuses(write(changed)) == ["written"]
    dump_goldens()
    assert validate(changed).passed
    assert len(files()) == 3


def test_a_rewritten_function_with_the_same_results_keeps_its_goldens(run):
    write_table(row("a"))
    write(lambda x: x + x)
    dump_goldens()
    assert validate(lambda x: 2 * x).passed
    assert statuses(write(lambda x: 2 * x)) == ["kept"]


def logged(x):
    with open("calls", "a") as log:
        log.write(".")
    return x


def test_a_function_runs_once_for_each_row(run):
    write_table(row("a"), row("b"))
    write(logged)
    assert statuses(write(logged)) == ["kept", "kept"]
    dump_goldens()
    assert validate(logged).passed
    assert Path("calls").read_text() == ".."


def test_a_change_that_no_digest_sees_is_not_blamed_on_the_device_alone(run):
    def scaled(x):
        return x * int(Path("scale").read_text())

    write_table(row("a"))
    Path("scale").write_text("2")
    write(scaled)
    dump_goldens()
    flip_last_bit("out/a_dyn_output_0.bin")
    assert not validate(scaled).warnings
    Path("scale").write_text("3")
    assert "no longer gives the stored golden" in validate(scaled).cases[0].warnings[0]


def test_a_folder_without_its_record_is_judged_by_the_function_as_it_is(run):
    write_table(row("a"))
    write(np.abs)
    dump_goldens()
    shutil.rmtree("g/.ascendjax")
    assert validate(np.abs, strict=True).passed
    assert statuses(validate(np.negative)) == ["failed"]
    assert statuses(validate(lambda x: x[:2])) == ["failed"]


def scaled_by(factor):
    return lambda x: x * factor


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


@pytest.mark.parametrize(
    "make",
    [
        scaled_by,
        Scale,
        lambda factor: Scale(factor).__call__,
        lambda factor: scaled_by(np.full(3, factor)),
        lambda factor: jax.jit(scaled_by(jnp.float32(factor))),
        lambda factor: jax.vmap(scaled_by(factor)),
        lambda factor: functools.partial(np.multiply, factor),
        lambda factor: lambda x, by=factor: x * by,
        lambda factor: [np.sin, np.cos][factor],
        lambda factor: [jnp.sin, jnp.cos][factor],
    ],
)
def test_the_digest_follows_what_a_function_holds(make):
    assert function_digest(make(0)) == function_digest(make(0)) != function_digest(make(1))


@pytest.mark.parametrize("late", [False, True])
def test_a_changed_module_beside_the_file(run, late):
    name = f"helper_{late}"
    lines = [f"import {name}", "def f(x):", f"    return {name}.g(x)"]
    if late:
        lines[:2] = ["def f(x):", f"    import {name}"]
    Path("ops.py").write_text("\n".join(lines))
    Path(f"{name}.py").write_text("def g(x): return x")
    write_table(row("a"))
    aj.write_goldens("t.csv", "g", operations="ops.py")
    __import__(name).g = np.abs
    assert statuses(aj.write_goldens("t.csv", "g", operations="ops.py")) == ["written"]


def fails_on_small_inputs(x):
    if x.size < 10:
        raise KeyError("too small")
    return x


@pytest.mark.parametrize(
    ("function", "cells", "message"),
    [
        (fails_on_small_inputs, {}, "f raised KeyError: 'too small' (test_own_operations.py, line"),
        (lambda x: x if x.size > 9 else exit(3), {}, "SystemExit"),
        (lambda x: x if x.size > 9 else None, {}, "array of numbers, but is None"),
        (lambda x: x[4:] if x.ndim == 1 else x, {}, "is empty"),
        (lambda x: x if x.size > 9 else (x,) * 17, {}, "17 outputs"),
        (lambda x: x, {"attributes": {"axis": 1}}, "unexpected keyword argument 'axis'"),
        (lambda x: x, {"output_dtypes": ("float16",)}, "as float32, not float16"),
        (lambda x: x, {"output_shapes": ((5,),)}, "the shape (4,), not (5,)"),
        (lambda x: x, {"output_dtypes": ("float32",) * 2}, "gives only 1"),
    ],
)
def test_a_fault_is_one_rows_error(run, function, cells, message):
    write_table(row("a", shapes=((4,),), **cells), row("b"))
    result = write(function)
    assert statuses(result) == ["error", "written"]
    assert message in result.cases[0].message
    assert not Path("g/a").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(x:", "SyntaxError"),
        ("\nimport no_such_module", "(ops.py, line 2)"),
        ("from numpy import tanh", "no public function"),
        ("def cast(x): return x", "is built in"),
        ("def f(x): return x\ndef F(x): return x", "cannot tell 'f' and 'F' apart"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(run, source, message):
    Path("ops.py").write_text(source)
    write_table(row("a"))
    assert message in " ".join(run(f"golden t.csv --out g {OWN}", 2).split())
    assert not Path("g").exists()


def test_inputs_are_the_functions_own_and_absent_ones_are_none(run):
    def function(x, absent, y, offsets):
        assert absent is None
        x += y + offsets.pop()
        return x

    write_table(row("a", shapes=((8,), None, (8,)), attributes={"offsets": [1]}))
    assert write(function).passed
    x, y = (np.fromfile(f"g/a/input_{i}_float32.bin", "float32") for i in (0, 2))
    golden = np.fromfile("g/a/golden_0_float32__shape_8.bin", "float32")
    np.testing.assert_array_equal(golden, x + (y + 1))


@pytest.mark.parametrize(
    "dtype", ["bool", "int64", "float64", "complex64", ">f4", ml_dtypes.bfloat16]
)
def test_every_type_of_output(run, dtype):
    def function(x):
        return (100 * x.T).astype(dtype)

    write_table(row("a"))
    write(function)
    dump_goldens()
    assert validate(function).passed
    flip_last_bit("out/a_dyn_output_0.bin")
    assert validate(function).cases[0].first_wrong == [[0, 0]]


def test_a_named_rule_widens_the_floats_only(run):
    def function(x):
        return jnp.exp(x), x.argmax(axis=1), x, x, x

    write_table(row("a"))
    write(function)
    dump_goldens()
    flip_last_bit("out/a_dyn_output_4.bin")
    assert not validate(function).passed
    assert validate(function, standard="mixed", report="report").passed
    assert not validate(function, standard="close", thresholds={"rtol": 0, "atol": 0}).passed
    flip_last_bit("out/a_dyn_output_1.bin")
    assert not validate(function, standard="mixed").passed

    dump_goldens()
    validate(function, report="report")
    flip_last_bit("out/a_dyn_output_4.bin")
    assert not validate(function, report="report", rerun_failed=True).passed


def test_failures_are_diagnosed(run):
    write_table(row("a"))
    write(np.exp)
    dump_goldens()
    values = np.fromfile("out/a_dyn_output_0.bin", "float32")
    values[-64:] = 0
    values.tofile("out/a_dyn_output_0.bin")
    assert "never_written" in validate(np.exp).cases[0].causes


def test_a_framework_table(run):
    cells = {"tensor_view_shapes": ((8,), (8,)), "tensor_dtypes": ("float16",)}
    write_table({"testcase_name": "a", "api_name": "f", "output_tensor_indexes": (0,), **cells})
    assert write(np.abs).passed
    assert len(files()) == 3
    dump_goldens()
    assert validate(np.abs).passed


@pytest.mark.slow
def test_workers_take_files_and_closures(run, from_a_file):
    before = files()
    assert aj.write_goldens("t.csv", "again", operations="ops.py", workers=2).passed
    assert files("again") == before

    write_table(row("a"), row("b"))
    assert write(jax.jit(scaled_by(3)), workers=2).passed
    assert statuses(write(jax.jit(scaled_by(3)))) == ["kept", "kept"]
    with refused("cannot be sent to workers"):
        write(scaled_by(threading.Lock()), workers=2)
