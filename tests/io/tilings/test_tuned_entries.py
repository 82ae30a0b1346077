"""A tuned entry has the key that the operator looks for, or says why it would not act."""

import dataclasses
import json
import shutil
import warnings

import pytest
from typer.testing import CliRunner

import ascendjax as aj
from ascendjax.cli import app
from ascendjax.conv.tiling.heuristic import plain_tiling
from ascendjax.io.tilings.file import read_stored
from tests.support import DATA, refused
from tests.test_stored_files import TUNED_LAYER

NAME = "Ascend910B1_24_AiCore_Conv3D_runtime_kb.json"
X = (1, 32, 2, 4, 4)
WEIGHT = (32, 32, 1, 3, 3)


def write_entry(path, problem):
    """Write an entry with the smallest tiles, and return the warnings."""
    smallest = plain_tiling(problem)
    tiling = dataclasses.replace(smallest, kBL1=smallest.kAL1, nBL1=16)
    with warnings.catch_warnings(record=True, action="always") as caught:
        aj.write_tiling(path, tiling, problem)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("dtype", "bias", "code"),
    [("float16", False, 0), ("float16", True, 1), ("bf16", True, 0), ("float32", True, 0)],
)
def test_the_key_of_a_grouped_layer_and_of_its_bias(tmp_path, dtype, bias, code):
    problem = aj.Conv3DProblem(X, (32, 8, 1, 3, 3), dtype=dtype, bias=bias, groups=4)
    assert write_entry(tmp_path / NAME, problem) == []
    key = json.loads((tmp_path / NAME).read_text())["info_dict"]
    assert (key["bShapeC"], key["groups"], key["biasDtype"]) == (32, 4, code)


def test_a_released_entry_with_a_wrong_key_is_replaced(tmp_path):
    path = tmp_path / NAME
    shutil.copy(DATA / "tuned_v1_runtime_kb.json", path)
    write_entry(path, TUNED_LAYER)
    assert json.loads(path.read_text())["info_dict"]["biasDtype"] == 0

    grouped = aj.Conv3DProblem(X, (32, 16, 1, 3, 3), groups=2)
    path.unlink()
    write_entry(path, grouped)
    right = path.read_text()
    path.write_text(right.replace('"bShapeC": 32', '"bShapeC": 16'))
    # That wrong key is the right one of a narrower layer, which must not take its place.
    write_entry(path, aj.Conv3DProblem((1, 16, 2, 4, 4), (32, 8, 1, 3, 3), groups=2))
    write_entry(path, grouped)
    first, _ = path.read_text().splitlines(keepends=True)
    assert first == right


@pytest.mark.parametrize(
    ("name", "problem", "reason"),
    [
        ("my_runtime_kb.json", aj.Conv3DProblem(X, WEIGHT), NAME),
        (NAME.replace("_24_", "_20_"), aj.Conv3DProblem(X, WEIGHT), NAME),
        (NAME, aj.Conv3DProblem(X, WEIGHT, dtype="float32", hf32=True), "true float32"),
        (NAME, aj.Conv3DProblem(X, (32, 32, 1, 1, 1)), "pointwise"),
        (NAME, aj.Conv3DProblem(X, (32, 32, 2, 4, 4)), "matrix product"),
        (NAME, aj.Conv3DProblem(X, (32, 32, 1, 1, 1), stride=2), None),
        (NAME, aj.Conv3DProblem((1, 32, 16, 64, 64), (32, 32, 1, 1, 1)), None),
        (NAME, aj.Conv3DProblem(X, (32, 32, 2, 4, 4), padding=1), None),
    ],
)
def test_an_entry_that_would_not_act_says_why(tmp_path, name, problem, reason):
    messages = write_entry(tmp_path / name, problem)
    assert [reason in message for message in messages] == ([] if reason is None else [True])


def test_an_entry_never_bypasses_l1(tmp_path):
    path = tmp_path / NAME
    problem = aj.Conv3DProblem(X, WEIGHT)
    with refused("bypass L1"):
        aj.write_tiling(path, plain_tiling(problem), problem)
    assert not path.exists()

    write_entry(path, problem)
    entry = json.loads(path.read_text())
    entry["knowledge"] |= {"kBL1": 0, "nBL1": 0, "bl1BypassFlag": 1}
    path.write_text(json.dumps(entry))
    assert "kBL1 is 0" in read_stored(path)[0].note


@pytest.mark.slow
def test_the_operators_preset_bypasses_l1_only_if_it_must(tmp_path):
    path = tmp_path / "my_runtime_kb.json"
    layer = "--input-shape 1,3,16,32,32 --weight-shape 1152,3,2,14,14 --stride 2,14,14"
    line = ["tiling", "search", *layer.split(), "--preset", "operator", "--json", "--out", path]
    result = CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False)
    (warning,) = json.loads(result.stdout)["warnings"]
    assert NAME in warning
    assert aj.read_tilings(path)[0].kBL1 > 0

    problem = aj.Conv3DProblem(X, WEIGHT)
    assert aj.search_tiling(problem, preset="operator", pin={"kBL1": 0}).best.kBL1 == 0
    vast_kernel = aj.Conv3DProblem((1, 16, 1, 33, 33), (16, 16, 1, 32, 32))
    assert aj.search_tiling(vast_kernel, preset="operator").best.kBL1 == 0
