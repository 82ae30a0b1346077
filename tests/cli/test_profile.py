"""Profiles, as the profiler and spreadsheets write them. The sample's times are made up."""

import csv
import io
import json
import tracemalloc
from pathlib import Path

import pytest

import ascendjax as aj
from ascendjax.conv.problem import storage_of
from ascendjax.io.profiles.kernels import LayerFinder
from ascendjax.io.profiles.rows import Signature, read_profile
from tests.support import DATA, refused

SAMPLE = DATA / "kernel_details.csv"
TEXT = SAMPLE.read_text()


def test_each_cube_kernel_stands_beside_the_models_best(run):
    found = aj.price_profile(SAMPLE)
    stem, product, mine = found.kernels
    assert (found.soc.cube_cores, found.soc.mhz, found.conversion_share) == (20, 1650, 0.05)
    layer = aj.Conv3DProblem((8, 3, 224, 224), (64, 3, 7, 7), 2, 3, bias=True)
    assert (stem.problem, stem.measured_pipe, stem.line) == (layer, "mte2", 3)
    assert stem.best_microseconds == aj.search_tiling(layer, soc=found.soc).cost.microseconds
    assert (product.calls, product.microseconds, product.measured_pipe) == (2, 20, "cube")
    assert product.problem.weight_shape[:2] == (2048, 1024)
    assert "no shapes" in mine.reason
    assert "inferred: kernel 7,7, stride 2,2, padding 3,3" in run(f"profile {SAMPLE}")
    assert json.loads(run(f"profile {SAMPLE} --json"))["kernels"][0]["saving"] == stem.saving


def test_calibrate_and_search_take_a_profile(run):
    Path("p.csv").write_text(TEXT.replace("410.5", "41050"))
    assert "p.csv, line 3: the model cannot fit" in " ".join(run("tiling calibrate p.csv").split())
    assert aj.get_soc("chip.json").mhz == 1650
    printed = run(f"tiling search --layers {SAMPLE}")
    assert "Conv2D line 3 (inferred)" in printed
    assert "MatMulV2 line 5 x 2" in printed


def resaved(delimiter, change=lambda cell: cell):
    out = io.StringIO()
    rows = ([change(cell) for cell in row] for row in csv.reader(TEXT.splitlines()))
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue()


def op_summary():
    header, rest = TEXT.split("\n", 1)
    renamed = {"Name": "Op Name", "Type": "OP Type", "Accelerator Core": "Task Type"}
    renamed |= {"Duration(us)": "Task Duration(us)", "Block Dim": "Block Num"}
    return ",".join(renamed.get(title, title) for title in header.split(",")) + "\n" + rest


@pytest.mark.parametrize(
    "data",
    [
        op_summary().encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        resaved("\t").encode("utf-16"),
        resaved(";", lambda cell: cell.replace(".", ",")).encode(),
        resaved(",", lambda cell: cell.strip('"')).encode(),
        (TEXT + ",,,,,600\n,,,\n" + TEXT.split("\n")[0]).encode(),
        TEXT.replace("relu", "激活函数").encode("gbk"),
    ],
)
def test_other_spellings_give_the_same(data, tmp_path):
    (tmp_path / "p.csv").write_bytes(data)
    assert read_profile(tmp_path / "p.csv") == read_profile(SAMPLE)


def test_a_table_of_one_operator_and_a_profile_without_shapes(tmp_path):
    path = tmp_path / "MatMulV2.csv"
    path.write_text(
        "\ufeffOP State,Accelerator Core,Input Shapes,Input Data Types,Input Formats,Output Shapes,"
        'Average Duration(us)\nstatic,AI_CORE,"""8,64;32,64""",DT_BF16;DT_BF16,ND;ND,"""8,32""",5\n'
    )
    (signature,) = read_profile(path).kernels
    assert LayerFinder([]).layer(signature).problem.weight_shape[:2] == (32, 64)
    path.write_text("Name,Type,Accelerator Core,Duration(us)\nmm,N/A,AI_CORE,5\n")
    assert "level 1" in aj.price_profile(path).kernels[0].reason


@pytest.mark.parametrize(
    "layer",
    [
        aj.Conv3DProblem((2, 32, 224, 224), (48, 32, 16, 16), 16),
        aj.Conv3DProblem((2, 32, 56, 56), (48, 32, 1, 1), 2),
        aj.Conv3DProblem((2, 32, 17, 17), (48, 32, 3, 3), 2),
        aj.Conv3DProblem((2, 48, 28, 28), (48, 1, 5, 5), 1, 2, groups=48),
        aj.Conv3DProblem((1, 32, 8, 28, 28), (48, 32, 3, 3, 3), (1, 2, 2), 1),
    ],
)
def test_a_layer_is_inferred_from_its_stored_shapes(layer):
    x, weight, y = (list(storage_of(layer, role).shape) for role in ("input", "weight", "output"))
    kind, data, fractal = "Conv3D", "NDC1HWC0", "FRACTAL_Z_3D"
    if x[1] == 1:
        kind, data, fractal = "Conv2D", "NC1HWC0", "FRACTAL_Z"
        del x[1], y[1]
    x, weight, y = (",".join(map(str, shape)) for shape in (x, weight, y))
    formats = f"{data};{fractal}:{layer.groups}"
    signature = Signature(kind, f"{x};{weight}", "FLOAT16", formats, y, data, "", "")
    assert LayerFinder([]).layer(signature).problem == layer


def test_memory_does_not_grow_with_the_rows(tmp_path):
    header, rest = TEXT.split("\n", 1)
    (tmp_path / "p.csv").write_text(f"{header}\n{rest * 3000}")
    tracemalloc.start()
    totals = read_profile(tmp_path / "p.csv")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (totals.rows, len(totals.kernels)) == (18_000, 3)
    assert peak < (tmp_path / "p.csv").stat().st_size / 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "is no kernel_details.csv"),
        (TEXT.split("\n")[0], "has no row with a duration"),
        (TEXT.replace("410.5", "slow"), r"line 3: Duration\(us\) is 'slow'"),
        (TEXT.replace("410.5", "410,5"), "line 3 has more cells than columns"),
    ],
)
def test_refusals(text, message, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with refused(message):
        aj.price_profile(tmp_path / "p.csv")
