"""Fit the cost model's constants to published runs, score each run left out, and check the rest."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

import ascendjax as aj
from ascendjax.search.calibration import FITTED, Fit, Measured
from experiments.common import print_header, print_row

Run = dict[str, Any]

SIZE = 8192
PUBLISHED = {"gm_rate": 160.0, "gm_shared_rate": 80.0, "gm_copy_overhead": 170.0}
"""From the vendor's figures for single copies and for all cores together."""
GUESSED = {"cube_step_overhead": 20.0, "l0_load_overhead": 20.0, "startup": 5.0 * 1850}
CONVOLUTIONS = json.loads(Path(__file__).with_name("conv_timings.json").read_text())


def problem_of(row: Run) -> aj.Conv3DProblem:
    remarks = ("tiling", "us", "percent_busy", "calls")
    return aj.Conv3DProblem(**{key: value for key, value in row.items() if key not in remarks})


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


def runs() -> dict[str, Measured]:
    """The matmuls, but for one whose kBL1 is unpublished; then the convolutions."""
    found = {}
    for row in json.loads(Path(__file__).with_name("matmul_timings.json").read_text())["rows"]:
        if row["kBL1"] is not None:
            name = f"{'basic API' if 'basic' in row['source'] else 'Matmul API'} {row['case']}"
            tiling, problem = as_convolution(row)
            found[name] = Measured(problem, tiling, {"total": row["task_us"]})
    for row in CONVOLUTIONS["runs"]:
        problem = problem_of(row)
        tiling = dataclasses.replace(
            aj.get_tiling(problem), **row["tiling"], al1FullLoad=0, bl1FullLoad=0
        )
        pipes = {pipe: row["us"] * share / 100 for pipe, share in row["percent_busy"].items()}
        found[f"Conv2D, {tiling.orgCi} channels"] = Measured(
            problem, tiling, pipes | {"total": row["us"]}
        )
    return found


def fit() -> Fit:
    """The A3 of the convolutions has the cores and the clock of the matmuls' A2."""
    chip = aj.get_soc("Ascend910B1")
    pipes = dataclasses.replace(chip.pipes, **PUBLISHED, **GUESSED)
    pulls = np.array([0.5 if name in PUBLISHED else 0.1 for name in FITTED])
    return Fit(list(runs().values()), dataclasses.replace(chip, pipes=pipes), pulls)


def whole_operators() -> list[float]:
    """The default tiling's modelled time, as a share of a time that includes other kernels."""
    problems = {problem_of(row): row["us"] for row in CONVOLUTIONS["whole_operators"]}
    return [
        float(aj.estimate(aj.get_tiling(problem, soc="910B2"), problem, soc="910B2").microseconds)
        / us
        for problem, us in problems.items()
    ]


def main() -> None:
    fitted, errors = fit().pipes(), fit().left_out_errors()
    print("Fitted:", {name: round(getattr(fitted, name)) for name in FITTED}, end="\n\n")
    print_header("Run", "Measured, us", "Total", "Cube", "MTE2", "MTE1")
    for index, (name, run) in enumerate(runs().items()):
        shares = (column[index] for column in (errors.total, errors.cube, errors.mte2, errors.mte1))
        cells = ("" if np.isnan(share) else f"{share:+.1%}" for share in shares)
        print_row([name, f"{run.microseconds['total']:.0f}", *cells])
    matmuls = np.abs(errors.total[:10])
    print(f"\nMatmuls: median {np.median(matmuls):.1%}, worst {matmuls.max():.1%}")
    print("Shares of whole operators:", ", ".join(f"{share:.0%}" for share in whole_operators()))
    for network in CONVOLUTIONS["networks"]:
        layers = network["layers"]
        found = aj.search_tilings(map(problem_of, layers), soc="910B2", preset="operator")
        total = sum(
            row["calls"] * each.cost.microseconds for row, each in zip(layers, found, strict=True)
        )
        print(f"{network['name']}: {total / 1000:.0f} ms, measured {network['us'] / 1000:.0f}")


if __name__ == "__main__":
    main()
