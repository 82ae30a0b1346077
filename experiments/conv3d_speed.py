"""The convolutions against PyTorch: on seeded random layers, and on the named ones.

Usage: python -m experiments.conv3d_speed [SEED]. The code was tuned on seed 0.
"""

import statistics
import sys
from collections.abc import Callable

import jax

import ascendjax as aj
from experiments import conv_contests as contests
from experiments import network_layers as kinds
from experiments.common import print_header, print_machine, print_row, workloads
from experiments.network_layers import described, draw_layers, is_dense

Maker = Callable[[aj.Conv3DProblem], contests.Contest]

OTHER_WORK = {
    "First layers, with no tiling": (kinds.first_layer, contests.plain_forward),
    "bfloat16": (kinds.bfloat16, contests.forward),
    "bfloat16, input gradient": (kinds.bfloat16, contests.input_gradient),
    "bfloat16, weight gradient": (kinds.bfloat16, contests.weight_gradient),
    "float32": (kinds.float32, contests.forward),
    "Depthwise": (kinds.depthwise, contests.forward),
    "2 to 8 groups": (kinds.grouped, contests.forward),
    "Input gradient": (kinds.ordinary, contests.input_gradient),
    "Weight gradient": (kinds.ordinary, contests.weight_gradient),
    "Transposed": (kinds.upsampling, contests.transposed),
}


def measured(make: Maker, problem: aj.Conv3DProblem) -> float:
    contest = make(problem)
    assert contest.agrees(), problem
    ratio = contest.ratio(budget=0.6)
    jax.clear_caches()
    return ratio


def summarise(name: str, ratios: dict[aj.Conv3DProblem, float]) -> None:
    values, slowest = ratios.values(), min(ratios, key=ratios.__getitem__)
    figures = statistics.median(values), statistics.geometric_mean(values), min(values), max(values)
    print_row([name, len(ratios), *(f"{figure:.2f}" for figure in figures), described(slowest)])


def random_layers(seed: int) -> None:
    print_header(
        "Work", "Layers", "Median", "Geometric mean", "Lowest", "Highest", "The lowest's layer"
    )
    layers = list(draw_layers(kinds.ordinary, 60, seed))
    for name, make in (
        ("`conv3d`, with its tiling", contests.forward),
        ("`conv3d_ncdhw`, with no tiling", contests.plain_forward),
    ):
        ratios = {problem: measured(make, problem) for problem in layers}
        summarise(name, ratios)
        summarise("Of those, dense", {p: ratio for p, ratio in ratios.items() if is_dense(p)})
    dense = [problem for problem in layers if is_dense(problem)][:20]
    shares = {problem: contests.share_of_one_product(problem) for problem in dense}
    summarise("Dense, as a share of XLA's own product", shares)
    for name, (kind, make) in OTHER_WORK.items():
        summarise(name, {p: measured(make, p) for p in draw_layers(kind, 20, seed)})


def named_layers() -> None:
    print_header("Layer", "GFLOP", "x PyTorch")
    ratios = []
    for name, problem in workloads().items():
        if (gflop := problem.flops / 1e9) < 100:
            ratios.append(measured(contests.forward, problem))
            print_row([name, f"{gflop:.1f}", f"{ratios[-1]:.2f}"])
    print_row(["**Geometric mean**", "", f"**{statistics.geometric_mean(ratios):.2f}**"])


if __name__ == "__main__":
    print_machine("torch")
    random_layers(int(sys.argv[1]) if sys.argv[1:] else 1)
    print()
    named_layers()
