"""Published times of kernels and operators, read from a table that is not part of this project.

Its columns are those that are used below. Shapes are as a profiler gives them.
"""

import csv
import dataclasses
import json
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import ascendjax as aj

PIPE_COLUMNS = {"cube": "mac_ratio", "mte2": "mte2_ratio", "fixpipe": "fixpipe_ratio"}


class Time(NamedTuple):
    kind: str
    """It is "product", "convolution" for a kernel, or "operator"."""
    problem: aj.Conv3DProblem
    chip: aj.Soc
    microseconds: dict[str, float]
    is_held_out: bool


def shapes(text: str) -> list[tuple[int, ...]]:
    return [tuple(map(int, shape.split(","))) for shape in text.split(";") if shape]


def chip_of(row: dict[str, str]) -> aj.Soc:
    if "1650" in row["chip"]:
        return dataclasses.replace(aj.get_soc("910B3"), mhz=1650)
    return aj.get_soc("910B1" if row["chip"].endswith("B1") else "910B2")


def dtype_of(row: dict[str, str]) -> str:
    return (
        "float16" if row["dtypes"].startswith("16-bit") else row["dtypes"].split(";")[0].split()[0]
    )


def product_of(row: dict[str, str]) -> aj.Conv3DProblem:
    """Restate a product as a 1x1x1 convolution, with M folded to a width of 16."""
    a, b, *bias = shapes(row["input_shapes"])
    if row["output_shapes"]:
        m, n = shapes(row["output_shapes"])[0][-2:]
    else:
        m, n = a[-2], b[-1]
    k = a[-2] * a[-1] // m
    width = min(m, 16)
    input_shape = (math.prod(a[:-2]), k, 1, -(-m // width), width)
    return aj.Conv3DProblem(input_shape, (n, k, 1, 1, 1), dtype=dtype_of(row), bias=bool(bias))


def layer_of(row: dict[str, str]) -> aj.Conv3DProblem:
    given = json.loads(row["attributes"])
    dtype = dtype_of(row)
    # PyTorch runs float32 convolutions as HF32 unless it is told otherwise.
    return aj.Conv3DProblem(
        given.pop("x"), given.pop("w"), **given, dtype=dtype, hf32=dtype == "float32"
    )


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def is_held_out(row: dict[str, str]) -> bool:
    """A third of the rows take no part in any fit."""
    return zlib.crc32(row["input_shapes"].encode()) % 3 == 0


def read_times(path: Path) -> list[Time]:
    """Read the products and the forward convolutions. A kernel's chip has the cores it used."""
    times = []
    for row in read_rows(path):
        chip = chip_of(row)
        measured = {"total": float(row["us"])}
        if "MatMul" in row["op_type"]:
            times.append(Time("product", product_of(row), chip, measured, is_held_out(row)))
        elif row["op_type"] in ("Conv2D", "Conv3D") and row["scope"] == "operator":
            times.append(Time("operator", layer_of(row), chip, measured, is_held_out=True))
        elif row["op_type"] in ("Conv2D", "Conv3D"):
            chip = dataclasses.replace(chip, cube_cores=int(row["block_dim"] or chip.cube_cores))
            for pipe, column in PIPE_COLUMNS.items():
                if row[column]:
                    measured[pipe] = float(row[column]) * float(row["aicore_us"])
            times.append(Time("convolution", layer_of(row), chip, measured, is_held_out(row)))
    return times
