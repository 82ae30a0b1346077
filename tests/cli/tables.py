"""Small case tables, and stand-ins for a device's dumps."""

import csv
import shutil
from pathlib import Path

CONV = {
    "testcase_name": "c",
    "op_name": "conv3dv2",
    "input_dtypes": ("float16",),
    "input_shapes": ((1, 16, 4, 6, 6), (8, 16, 3, 3, 3)),
}


def write_table(*rows, path="t.csv"):
    with open(path, "w", newline="") as table:
        writer = csv.DictWriter(table, list({column: 0 for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)


def dump_goldens(folder="g"):
    Path("out").mkdir(exist_ok=True)
    for path in Path(folder).glob("*/golden_*"):
        shutil.copy(path, f"out/{path.parent.name}_dyn_output_{path.name.split('_')[1]}.bin")


def files(folder="g"):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).glob("[!.]*/*")}
