"""The time and memory of `verify`, `golden` and `validate`, at two sizes ten times apart.

Needs Linux, and 12 GB of disk.
"""

import csv
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from experiments.common import print_header, print_row

PLANE = (32, 512, 512)
"""(C, H, W): 16 MiB of float16."""
DEPTHS = (13, 128)


def measured(line: str, folder: Path, status: int = 0) -> list[str]:
    """Seconds, and the peak of the memory that is not a mapped file."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "ascendjax", *line.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        while process.poll() is None:
            rows = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(row.split()[1]) for row in rows if row.startswith("RssAnon"))])
            time.sleep(0.01)
    assert process.returncode == status, line
    return [f"{time.perf_counter() - start:.1f}", f"{peak * 1024 / 1e9:.2f}"]


def spoil(path: Path, elements: slice) -> None:
    values = np.memmap(path, np.uint16, mode="r+")
    values[elements] ^= 0x8400
    values.flush()


def study(depth: int, folder: Path) -> dict[str, list[str]]:
    channels, height, width = PLANE
    shape, weight = (1, channels, depth, height, width), (channels, channels, 1, 1, 3)
    row = {
        "testcase_name": "c",
        "op_name": "conv3dv2",
        "input_dtypes": ("float16",),
        "input_formats": ("NDC1HWC0", "NCDHW"),
        "input_shapes": ((1, depth, channels // 16, height, width, 16), weight),
        "input_ori_shapes": (shape, weight),
        "attributes": {"pads": [0, 0, 0, 0, 1, 1]},
    }
    with (folder / "t.csv").open("w", newline="") as table:
        csv.writer(table).writerows([row, row.values()])
    found = {"`golden`": measured("golden t.csv --out g", folder)}
    (golden,), dump = folder.glob("g/c/golden*"), folder / "c_dyn_output_0.bin"
    shutil.copy(golden, dump)
    sizes = ",".join(map(str, shape))
    lines = {
        "`verify`": f"verify {dump} {golden} --dtype half --format NDC1HWC0 --shape {sizes}",
        "`validate`": "validate t.csv g --outputs .",
    }
    two = slice(5, None, math.prod(shape) // 2 + 1)
    for outcome, elements in {
        "passing": slice(0),
        "two wrong": two,
        "all wrong": slice(None),
    }.items():
        spoil(dump, elements)
        for name, line in lines.items():
            found[f"{name}, {outcome}"] = measured(line, folder, int(outcome != "passing"))
    return dict(sorted(found.items()))


def main() -> None:
    columns = []
    for depth in DEPTHS:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(study(depth, Path(folder)))
    sizes = [f"{2 * math.prod(PLANE) * depth >> 20} MiB" for depth in DEPTHS]
    print_header("Command", *(f"{size}: {unit}" for size in sizes for unit in ("s", "GB")))
    for name in columns[0]:
        print_row([name, *(cell for column in columns for cell in column[name])])


if __name__ == "__main__":
    main()
