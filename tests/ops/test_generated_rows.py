"""Generated rows are ones that the kit and the chip accept, and under `cover` reach every path."""

import collections
import dataclasses
import hashlib
import math

import pytest

import ascendjax as aj
from ascendjax.conv.tiling.paths import KernelPath
from ascendjax.io.tables.rows import write_table
from ascendjax.ops.record import GeneratorOptions
from ascendjax.runs.tables.generate import generate_rows, generated_columns
from tests.reference.paths import walked_paths

A2 = aj.get_soc("A2")
GRADIENTS = ["conv3d_backprop_input", "conv3d_backprop_filter", "conv3d_transpose"]


def rows_of(names, count, seed=0, soc=A2, **options):
    return list(generate_rows(count, seed, names, GeneratorOptions("L1", soc, **options)))


def plain_shapes(row):
    return row.get("input_ori_shapes", row["input_shapes"])


def forward_problem(row):
    x, weight, bias = plain_shapes(row)[:3]
    attributes = row["attributes"]
    return aj.Conv3DProblem(
        x,
        weight,
        stride=attributes["strides"][2:],
        padding=attributes["pads"],
        dilation=attributes["dilations"][2:],
        dtype=row["input_dtypes"][0],
        bias=bias is not None,
        groups=attributes["groups"],
        hf32=attributes.get("enable_hf32", False),
    )


def mean_elements(rows):
    shapes = [shape for row in rows for shape in row["input_shapes"] + row["output_shapes"]]
    return sum(math.prod(shape) for shape in shapes if shape) / len(rows)


@pytest.mark.parametrize(
    ("names", "count", "digest"),
    [
        (["conv3d"], 200, "3d23e3be123b7f47"),
        (["conv3d_backprop_filter", "cast", "conv3d"], 90, "26e3fff779868f82"),
        # None of these first rows has a depth stride that the chip refuses.
        (["conv3d_backprop_input"], 5, "0de4172697f0c617"),
    ],
)
def test_rows_that_the_chip_always_accepted_stay_as_they_were(names, count, digest, tmp_path):
    options = GeneratorOptions("L1", A2, device_layout=True, operator=True)
    path = tmp_path / "t.csv"
    write_table(path, generated_columns(options), generate_rows(count, 5, names, options))
    assert hashlib.sha256(path.read_bytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize(
    ("count", "options"), [(200, {}), (200, {"device_layout": True}), (24, {"cover": True})]
)
def test_input_gradients_and_transposed_rows_suit_the_kit_and_the_chip(count, options):
    depth_strides = set()
    for row in rows_of(["conv3d_transpose", "conv3d_backprop_input"], count, **options):
        is_transposed = "transpose" in row["op_name"]
        for column in ("shapes", "dtypes", "formats", "ori_shapes", "ori_formats"):
            entries = row.get(f"input_{column}", row["input_shapes"])
            assert entries[3:] == ((None, None) if is_transposed else ())
        kernel_depth = plain_shapes(row)[2 if is_transposed else 1][2]
        depth_stride = row["attributes"]["strides"][2]
        assert depth_stride <= kernel_depth
        depth_strides.add(depth_stride)
    assert depth_strides >= {1, 2}


@pytest.mark.parametrize(
    ("soc", "count", "options"),
    [
        (A2, 60, {}),
        (aj.get_soc("910B3"), 30, {"device_layout": True, "operator": True}),
        (dataclasses.replace(A2, cube_cores=7), 18, {}),
        (dataclasses.replace(A2, cube_cores=64), 18, {"device_layout": True}),
    ],
)
def test_every_path_is_taken_by_a_sixth_of_the_covering_rows(soc, count, options):
    rows = rows_of(["conv3d"], count, seed=count, soc=soc, cover=True, **options)
    counts = collections.Counter()
    for problem in map(forward_problem, rows):
        counts.update(walked_paths(aj.get_tiling(problem, soc=soc), problem, soc.cube_cores))
    assert {path for path in KernelPath if counts[path] < count / 6} == set()
    assert mean_elements(rows) < 10**6


def test_other_operations_in_the_table_take_no_goal_from_the_forward_rows():
    names = ["conv3d", "cast", "compare", "select", "compares", "gather_mask"]
    rows = rows_of(names, 36, cover=True)
    problems = map(forward_problem, rows[::6])
    taken = [walked_paths(aj.get_tiling(problem), problem, 24) for problem in problems]
    assert set().union(*taken) == set(KernelPath)
    assert rows[1::6] == rows_of(names, 36)[1::6]
    assert rows[:13] == rows_of(names, 13, cover=True)


def test_a_goal_that_a_chip_cannot_meet_gets_the_nearest_layer():
    one_core = dataclasses.replace(A2, cube_cores=1)
    row_for_rounds = rows_of(["conv3d"], 5, soc=one_core, cover=True)[4]
    problem = forward_problem(row_for_rounds)
    taken = walked_paths(aj.get_tiling(problem, soc=one_core), problem, 1)
    assert taken & {"rounds", "round_tail"} == {"rounds"}


def test_covering_gradients_are_as_large_as_forward_rows_and_all_get_goldens(tmp_path):
    options = GeneratorOptions("L1", A2, device_layout=True, cover=True)
    rows = list(generate_rows(24, 0, ["conv3d", *GRADIENTS], options))
    for start in (1, 2, 3):
        assert 1 / 5 < mean_elements(rows[start::4]) / mean_elements(rows[::4]) < 5
    write_table(tmp_path / "t.csv", generated_columns(options), rows)
    assert aj.write_goldens(tmp_path / "t.csv", tmp_path / "g").counts["written"] == 24
