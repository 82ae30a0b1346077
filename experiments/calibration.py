"""Fit the cost model's constants to published A2 matmul runs, and score each run left out."""

import dataclasses
import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import ascendjax as aj
from experiments.common import print_header, print_row

Run = dict[str, Any]

SIZE = 8192
PRIORS = {"gm_rate": 160.0, "gm_shared_rate": 80.0, "gm_copy_overhead": 170.0}
"""From the vendor's figures for single copies and for all cores together."""
PRIOR_WEIGHT = 0.5
"""Moving a constant by 20% costs as much as a 10% error on one run."""


def runs() -> list[Run]:
    """All but the one whose kBL1 is unpublished."""
    rows = json.loads(Path(__file__).with_name("matmul_timings.json").read_text())["rows"]
    return [row for row in rows if row["kBL1"] is not None]


def as_convolution(run: Run) -> tuple[aj.TConv3DApiTiling, aj.Conv3DProblem]:
    """A 1x1x1 convolution whose rows are one fractal wide, so that img2col is a plain load."""
    problem = aj.Conv3DProblem((1, SIZE, 1, SIZE // 16, 16), (SIZE, SIZE, 1, 1, 1))
    tiling = dataclasses.replace(
        aj.get_tiling(problem),
        singleCoreM=run["singleCoreM"],
        singleCoreCo=run["singleCoreN"] + -run["singleCoreN"] % 16,
        **dict.fromkeys(("mL0", "mAL1"), run["baseM"]),
        **dict.fromkeys(("nL0", "nBL1"), run["baseN"]),
        kL0=run["baseK"],
        kAL1=run["kAL1"],
        kBL1=run["kBL1"],
        pBufferFlag=0b11011 if run["l1_double_buffer"] else 0b00011,
    )
    return tiling, problem


def predict(run: Run, constants: dict[str, float]) -> aj.Estimate:
    chip = aj.get_soc("Ascend910B1")
    chip = dataclasses.replace(chip, pipes=dataclasses.replace(chip.pipes, **constants))
    return aj.estimate(*as_convolution(run), soc=chip)


def error(run: Run, constants: dict[str, float]) -> float:
    return float(predict(run, constants).microseconds) / run["task_us"] - 1


def fit(rows: list[Run]) -> dict[str, float]:
    # The two issue overheads come straight from the cube's and MTE1's own published times, in the
    # runs where MTE1 does not share L1 with an incoming copy.
    serial = [run for run in rows if not run["l1_double_buffer"]]
    bare = {"cube_step_overhead": 0.0, "l0_load_overhead": 0.0}

    def excess_per_step(run: Run, column: str, pipe: str) -> float:
        """The pipe columns are means over the cores, like the model's totals here."""
        cost = predict(run, bare)
        steps = cost.traffic.cube_steps / run["cores"]
        balance = SIZE**3 / 4096 / run["cores"] / cost.cube_cycles
        return (run[column] * 1850 - cost.pipe_cycles[pipe] * balance) / steps

    overheads = {
        "cube_step_overhead": statistics.median(
            excess_per_step(r, "mac_us", "cube") for r in serial
        ),
        "l0_load_overhead": statistics.median(excess_per_step(r, "mte1_us", "mte1") for r in serial)
        / 2,
    }

    def constants(logs: np.ndarray) -> dict[str, float]:
        scaled = (prior * np.exp(log) for prior, log in zip(PRIORS.values(), logs, strict=True))
        return {
            k: float(v) for k, v in (dict(zip(PRIORS, scaled, strict=True)) | overheads).items()
        }

    def residuals(logs: np.ndarray) -> list[float]:
        return [*(np.log1p(error(run, constants(logs))) for run in rows), *(PRIOR_WEIGHT * logs)]

    return constants(least_squares(residuals, np.zeros(len(PRIORS))).x)


def left_out_errors() -> list[float]:
    rows = runs()
    return [error(run, fit([other for other in rows if other is not run])) for run in rows]


def main() -> None:
    print("Fitted:", {name: round(value) for name, value in fit(runs()).items()}, end="\n\n")
    print_header("Run", "Cores", "Tile", "L1 buffers", "Measured, us", "Error, left out")
    errors = left_out_errors()
    for run, share in zip(runs(), errors, strict=True):
        name = f"{'basic API' if 'basic' in run['source'] else 'Matmul API'} {run['case']}"
        tile = f"{run['baseM']}x{run['baseK']}x{run['baseN']}"
        buffers = 2 if run["l1_double_buffer"] else 1
        print_row([name, run["cores"], tile, buffers, f"{run['task_us']:.0f}", f"{share:+.1%}"])
    print(f"\nMedian {np.median(np.abs(errors)):.1%}, worst {np.max(np.abs(errors)):.1%}")


if __name__ == "__main__":
    main()
