"""docs/architecture.md is true: its paths exist, and each of its recipes works.

A recipe is applied to a copy of the source. Its check, a function here, then runs on that copy in
a process of its own.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import CONV, dump_goldens, write_table
from tests.conv.cases import blocked
from tests.reference import conv, layouts
from tests.support import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^### ([^\n]+).*?^```diff\n(.*?)^```", PAGE, re.M | re.S))
LAYER = aj.Conv3DProblem((2, 40, 3, 6, 5), (24, 40, 2, 3, 3), padding=1)


def drawn(dtype, draw):
    return (draw(shape).astype(dtype) for shape in (LAYER.input_shape, LAYER.weight_shape))


def a_chip():
    tiling = aj.get_tiling(LAYER, soc="910B9")
    assert aj.get_soc("Ascend910B9").cube_cores == 12
    assert aj.check_tiling(tiling, LAYER, soc="910B9").ok
    assert aj.estimate(tiling, LAYER, soc="910B9").cycles > 0


def conv3d_on_another_product_line():
    x, weight = drawn("float32", np.random.default_rng(0).standard_normal)
    problem = aj.Conv3DProblem(x.shape, weight.shape, padding=1, dtype="float32", hf32=True)
    out = aj.conv3d_ncdhw(x, weight, padding=1, hf32=True, soc="350")
    with_10_bits = conv.conv3d(conv.hf32(x, 10), conv.hf32(weight, 10), padding=(1,) * 6)
    np.testing.assert_allclose(out, with_10_bits, atol=2e-4)
    assert aj.verify_conv3d(out, x, weight, problem, data_format="NCDHW", soc="350")
    assert not aj.verify_conv3d(out, x, weight, problem, data_format="NCDHW", soc="A2")
    assert aj.check_tiling(aj.get_tiling(problem, soc="350"), problem, soc="350").ok


def a_mode_of_the_cube():
    rng = np.random.default_rng(0)
    x, weight = drawn("int16", lambda shape: rng.integers(-300, 300, shape))
    # float32 cannot hold these, so a sum that passed through it would show.
    bias = rng.integers(2**29, 2**30, len(weight)).astype("int32")
    problem = aj.Conv3DProblem(x.shape, weight.shape, padding=1, dtype="int16", bias=True)
    expected = conv.conv3d(x, weight, bias, padding=(1,) * 6).astype("int32")
    np.testing.assert_array_equal(
        aj.conv3d_ncdhw(x, weight, bias, padding=1), expected, strict=True
    )

    tiling = aj.get_tiling(problem)
    run = aj.simulate_conv3d(*blocked(x, weight), tiling, bias)
    np.testing.assert_array_equal(run.output, layouts.store(expected, "NDC1HWC0", 8), strict=True)
    assert aj.check_tiling(tiling, problem).ok
    assert aj.estimate(tiling, problem).traffic.l0c_to_gm == run.traffic.l0c_to_gm

    def verify(actual, described_by=problem):
        return aj.verify_conv3d(actual, x, weight, described_by, bias, data_format="NCDHW")

    off_by_one = expected.copy()
    off_by_one[1, 2, 3, 4, 4] += 1
    for door in (verify, jax.jit(verify), lambda actual: verify(actual, tiling)):
        assert door(expected)
        assert "FAILED exact: 1 of" in door(off_by_one).explain()

    write_table(CONV | {"input_dtypes": ("int16",), "input_data_ranges": ((-300, 300),)})
    assert aj.write_goldens("t.csv", "g").passed
    inputs = zip(sorted(Path("g/c").glob("input_*")), CONV["input_shapes"], strict=False)
    right = conv.conv3d(*(np.fromfile(path, "int16").reshape(shape) for path, shape in inputs))
    Path("out").mkdir()
    for error in (0, 1):
        (right + error).astype("int32").tofile("out/c_dyn_output_0.bin")
        assert aj.validate_table("t.csv", "g", "out").passed == (error == 0)


def an_operator_on_the_cube():
    from ascendjax.verification.linear import verify_linear

    rng = np.random.default_rng(0)
    x, weight, bias = (rng.standard_normal(s).astype("float16") for s in [(9, 70), (5, 70), 5])
    right = (x.astype(float) @ weight.astype(float).T + bias[None]).astype("float16")
    for standard in (None, "exact"):
        verify = lambda actual, s=standard: verify_linear(actual, x, weight, bias, s)
        for door in (verify, jax.jit(verify)):
            assert door(right)
            assert "FAILED" in door(right - bias[None]).explain()


def an_operation_for_stacks_and_tables():
    x = np.arange(12, dtype="int32").reshape(3, 4)
    assert aj.validate_batch("negate", x, np.where(x == 5, x, -x)).elements.tolist() == [[1, 1]]
    write_table(CONV | {"op_name": "negate", "input_shapes": ((8,),)})
    assert aj.write_goldens("t.csv", "g").passed
    (source,) = Path("g/c").glob("input_*")
    Path("out").mkdir()
    for sign in (-1, 1):
        (sign * np.fromfile(source, "float16")).tofile("out/c_dyn_output_0.bin")
        assert aj.validate_table("t.csv", "g", "out").passed == (sign == -1)


def a_cause():
    x, weight = drawn("float16", np.random.default_rng(0).standard_normal)
    signs = np.float16([1, -1]).reshape(2, 1, 1)
    out = aj.conv3d_ncdhw(x, weight * signs[None, None], padding=1)
    result = aj.verify_conv3d(out, x, weight, LAYER, data_format="NCDHW")
    assert list(result.causes()) == ["subtracted"]


def a_dialect_of_table():
    write_table({"kernel" if column == "op_name" else column: CONV[column] for column in CONV})
    assert aj.write_goldens("t.csv", "g").cases[0].status == "written"
    dump_goldens()
    assert aj.validate_table("t.csv", "g", "out").passed


def a_public_name():
    from tests.surface import surface

    assert aj.default_c0(np.dtype("float16")) == 16
    assert "aj.default_c0(dtype)" in surface()


def apply(patch, root):
    """Each file's lines are one change: what is kept or removed must occur in the file once."""
    for name, body in re.findall(r"^--- (\S+)\n((?:[-+ ](?!-- ).*\n)+)", patch, re.M):
        lines = body.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] != "+")
        new = "".join(line[1:] for line in lines if line[0] != "-")
        path = root / name
        text = path.read_text(encoding="utf-8") if old else ""
        assert text.count(old) == 1, f"{name} does not have these lines once:\n{old}"
        path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_works(title, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "ascendjax", source / "ascendjax")
    apply(RECIPES[title], source)
    check = "_".join(title.lower().split())
    program = f"from tests.test_recipes import {check}; {check}()"
    search_path = os.pathsep.join([str(source), str(ROOT)])
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_every_path_that_the_page_names_exists():
    assert len(RECIPES) == PAGE.count("\n### ")
    existing = [
        f"{path.as_posix()}{'/' * path.is_dir()}" for path in (ROOT / "ascendjax").rglob("*")
    ]
    named = re.findall(r"`([\w/]+(?:/|\.py|\.pyi|\.txt))`", PAGE)
    assert len(named) > 50
    for name in named:
        assert (ROOT / name).exists() or any(path.endswith(f"/{name}") for path in existing), name
