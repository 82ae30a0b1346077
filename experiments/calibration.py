"""Fit the cost model's constants to published times, and score it on those that it did not see.

Usage: python -m experiments.calibration MEASURED_TIMES.csv [--fit] [--figure CHART.png]
Without --fit, it scores the constants that the package has. No time in that table comes with its
tiling, so the model's best stands in. The fit therefore searches and adjusts in turn.
"""

import argparse
import collections
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import ascendjax as aj
from ascendjax.core.chips import SHARES, PipeRates
from ascendjax.search.calibration import Fit, Measured
from experiments.common import print_header, print_row
from experiments.measured_times import Time, read_times

Run = dict[str, Any]

SIZE = 8192
FIRST_GUESS = {
    **{"gm_rate": 133, "gm_shared_rate": 82, "gm_copy_overhead": 178, "startup": 8000},
    **{"cube_step_overhead": 32, "l0_load_overhead": 20, "scalar_step": 150},
    **{"fixpipe_rate": 65, "fixpipe_overhead": 80, "fixpipe_burst_overhead": 16},
    **{"memory_slowdown": 0.1, "cold_stall": 0.5, "warm_input": 0.5, "warm_weights": 0.05},
    **{"reread_misses": 0.05, "write_misses": 0.5},
}
PULL = 0.25
"""Toward the first guess, so that a constant about which the times say little stays near it."""
WEIGHTS = {"product": 1, "convolution": 4, "tiling": 6}
"""The few times that say most count for more: those of convolutions, and those with a tiling."""
ROUNDS = 3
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


def with_best_tilings(
    times: list[Time], pipes: PipeRates
) -> dict[aj.Soc, list[tuple[Time, Measured]]]:
    by_chip = collections.defaultdict(list)
    for time in times:
        by_chip[dataclasses.replace(time.chip, pipes=pipes)].append(time)
    paired = {}
    for chip, its_times in by_chip.items():
        found = aj.search_tilings([time.problem for time in its_times], soc=chip)
        paired[chip] = [
            (time, Measured(time.problem, each.best, time.microseconds))
            for time, each in zip(its_times, found, strict=True)
        ]
    return paired


def published_errors(pipes: PipeRates) -> Any:
    """The A3 of the convolutions has the cores and the clock of the matmuls' A2."""
    return Fit(list(runs().values()), aj.get_soc("Ascend910B1")).errors(pipes)


def fit(times: list[Time]) -> PipeRates:
    def pipes_at(log_factors: np.ndarray) -> PipeRates:
        values = np.array([*FIRST_GUESS.values()]) * np.exp(log_factors)
        return PipeRates(**dict(zip(FIRST_GUESS, values.tolist(), strict=True)))

    def residuals(log_factors: np.ndarray, parts: list[tuple[Fit, np.ndarray]]) -> np.ndarray:
        errors = [np.log1p(np.array(each.errors(pipes_at(log_factors)))) * w for each, w in parts]
        return np.concatenate([*(each[np.isfinite(each)] for each in errors), PULL * log_factors])

    # A pipe's busy time includes its waits, so it counts for less than a total.
    by_pipe = np.array([0.5, 0.2, 0.3, 0.2, 1])[:, None]
    published = Fit(list(runs().values()), aj.get_soc("Ascend910B1"))
    published_weights = np.tile(by_pipe * WEIGHTS["tiling"], len(runs()))
    # The last two runs have every pipe's time, and are long enough to trust them.
    published_weights[:, -2:] = 3 * WEIGHTS["tiling"]
    highest = [-np.log(value) if name in SHARES else 3 for name, value in FIRST_GUESS.items()]
    log_factors = np.zeros(len(FIRST_GUESS))
    for _ in range(ROUNDS):
        parts = [(published, published_weights)]
        for chip, pairs in with_best_tilings(times, pipes_at(log_factors)).items():
            weights = np.array([WEIGHTS[time.kind] for time, _ in pairs])
            parts.append((Fit([run for _, run in pairs], chip), by_pipe * weights))
        log_factors = least_squares(
            residuals,
            log_factors,
            bounds=(-5, highest),
            loss="soft_l1",
            f_scale=0.05,
            args=(parts,),
        ).x
    return pipes_at(log_factors)


def has_a_tiling(time: Time) -> bool:
    try:
        aj.get_tiling(time.problem, soc=time.chip)
    except aj.AscendError:
        return False
    return True


def scored(times: list[Time], pipes: PipeRates) -> list[tuple[Time, float]]:
    """Pair each time with the model's."""
    return [
        (time, float(aj.estimate(run.tiling, run.problem, soc=chip).microseconds))
        for chip, pairs in with_best_tilings(times, pipes).items()
        for time, run in pairs
    ]


def print_scores(pairs: list[tuple[Time, float]]) -> None:
    def show(name: str, kind: str, shortest: float = 0, longest: float = np.inf) -> None:
        cells = []
        for is_held_out in (False, True):
            errors = [
                modelled / time.microseconds["total"] - 1
                for time, modelled in pairs
                if (time.kind, time.is_held_out) == (kind, is_held_out)
                and shortest <= time.microseconds["total"] < longest
            ]
            cells += [len(errors), f"{np.median(np.abs(errors)):.1%}" if errors else ""]
        print_row([name, *cells])

    print_header("Times", "Fitted", "Median error", "Held out", "Median error")
    show("Matrix products", "product")
    show("Of those, under 10 us", "product", longest=10)
    show("Of those, from 100 us", "product", shortest=100)
    show("Convolution kernels", "convolution")
    for kind in ("convolution", "operator"):
        shares = sorted(us / time.microseconds["total"] for time, us in pairs if time.kind == kind)
        listed = ", ".join(f"{share:.0%}" for share in shares)
        print(f"\nThe model as a share of each {kind}: {listed}")


def draw(pairs: list[tuple[Time, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 6), layout="constrained")
    axes = figure.subplots()
    groups = {
        "products in the fit": ("product", (False,), ".", "0.7"),
        "products held out": ("product", (True,), ".", "tab:blue"),
        "convolution kernels": ("convolution", (False, True), "o", "tab:red"),
        "whole operators, against their kernel alone": ("operator", (True,), "x", "tab:orange"),
    }
    for label, (kind, parts, marker, colour) in groups.items():
        chosen = [(t, us) for t, us in pairs if t.kind == kind and t.is_held_out in parts]
        points = np.transpose([(time.microseconds["total"], us) for time, us in chosen])
        axes.loglog(*points, marker, color=colour, label=label)
    axes.axline((1, 1), (10, 10), color="0.3", linewidth=0.8)
    axes.set(xlabel="measured, us", ylabel="modelled, us")
    axes.legend()
    figure.savefig(path, dpi=90)


def whole_operators() -> list[float]:
    """The default tiling's modelled time, as a share of a time that includes other kernels."""
    problems = {problem_of(row): row["us"] for row in CONVOLUTIONS["whole_operators"]}
    return [
        float(aj.estimate(aj.get_tiling(problem, soc="910B2"), problem, soc="910B2").microseconds)
        / us
        for problem, us in problems.items()
    ]


def main(table: Path, is_fitting: bool, figure: Path | None) -> None:
    times = read_times(table)
    pipes = PipeRates()
    if is_fitting:
        pipes = fit([time for time in times if not time.is_held_out])
        print("Fitted:", {name: float(f"{getattr(pipes, name):.3g}") for name in FIRST_GUESS})
    pairs = scored([time for time in times if has_a_tiling(time)], pipes)
    print_scores(pairs)
    if figure is not None:
        draw(pairs, figure)

    errors = published_errors(pipes)
    print()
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
    parser = argparse.ArgumentParser()
    parser.add_argument("table", type=Path)
    parser.add_argument("--fit", dest="is_fitting", action="store_true")
    parser.add_argument("--figure", type=Path)
    main(**vars(parser.parse_args()))
