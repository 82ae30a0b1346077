"""Fit the time of TransData to published times, and score it on those that it did not see.

Usage: python -m experiments.conversion_times MEASURED_TIMES.csv
"""

import math
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from ascendjax.search.conversion import ConversionRates, conversion_microseconds
from experiments.measured_times import chip_of, dtype_of, is_held_out, read_rows, shapes


def errors(rows: list[dict[str, str]], rates: ConversionRates) -> np.ndarray:
    found = []
    for row in rows:
        elements = sum(
            math.prod(shapes(row[side])[0]) for side in ("input_shapes", "output_shapes")
        )
        is_weight = "FRACTAL_Z" in row["input_formats"] + row["output_formats"]
        size = elements * np.dtype(dtype_of(row)).itemsize
        found.append(
            conversion_microseconds(size, is_weight, chip_of(row), rates) / float(row["us"])
        )
    return np.array(found) - 1


def main(table: str) -> None:
    rows = [row for row in read_rows(Path(table)) if row["op_type"] == "TransData"]
    fitted = [row for row in rows if not is_held_out(row)]
    held_out = [row for row in rows if is_held_out(row)]
    logs = least_squares(
        lambda logs: np.log1p(errors(fitted, ConversionRates(*np.exp(logs)))),
        np.log([10, 2, 0.2, 0.6]),
        loss="soft_l1",
        f_scale=0.1,
    ).x
    print("Fitted:", ConversionRates(*np.exp(logs).round(2).tolist()))
    for name, part in (("fitted", fitted), ("held out", held_out)):
        sizes = np.abs(errors(part, ConversionRates()))
        print(f"{len(part)} {name}: median error {np.median(sizes):.0%}, worst {sizes.max():.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
