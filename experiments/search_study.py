"""For every workload: the default tiling against the searched one, and how fast the search is."""

import dataclasses
import functools
import statistics
import timeit

import jax
import numpy as np

import ascendjax as aj
from ascendjax.conv.tiling.planner import plan_tiling
from experiments.common import (
    peak_gb,
    print_header,
    print_machine,
    print_row,
    race,
    random_layers,
    seconds,
    workloads,
)

CANDIDATES = 2**16


def scoring_rate(problem: aj.Conv3DProblem, every_field: bool) -> float:
    """Millions of tilings a second through `vmap(estimate)`, keeping all of its figures."""
    rng, tiling = np.random.default_rng(0), aj.get_tiling(problem)
    fields = {k: np.full(CANDIDATES, v) for k, v in vars(tiling).items() if every_field}
    fields |= {k: 16 * rng.integers(1, 17, CANDIDATES) for k in ("mL0", "kL0", "nL0", "mAL1")}
    batch = jax.device_put(dataclasses.replace(tiling, **fields))
    score = jax.jit(jax.vmap(functools.partial(aj.estimate, problem=problem)))
    return CANDIDATES / race(lambda: score(batch))[0] / 1e6


def on_random_layers() -> None:
    layers, found = random_layers(1000, seed=2026), []
    together = seconds(lambda: found.extend(aj.search_tilings(layers)))
    in_a_loop = seconds(lambda: [aj.search_tiling(problem) for problem in layers])
    print(f"1,000 random layers: {together:.1f} s together, {in_a_loop:.1f} s in a loop.")
    default = np.array([aj.estimate(aj.get_tiling(p), p).cycles for p in layers])
    best = np.array([each.cost.cycles for each in found])
    for name, less in (("with", 0), ("without", aj.get_soc("A2").pipes.startup)):
        ratios = (default - less) / (best - less)
        print(f"Default / best, {name} start-up: {ratios.mean():.2f}, worst {ratios.max():.2f}.")


def main() -> None:
    print_machine()
    layers = workloads()
    first = seconds(lambda: aj.search_tiling(next(iter(layers.values()))))
    titles = "Default, us", "Searched, us", "Ratio", "Bottleneck", "`api` preset, us", "Search, s"
    print_header("Layer", *titles)
    ratios, plan_seconds = [], []
    for name, problem in layers.items():
        default = aj.estimate(aj.get_tiling(problem), problem)
        best, preset = (aj.search_tiling(problem, preset=preset).cost for preset in (None, "api"))
        ratios.append(default.cycles / best.cycles)
        plan = functools.partial(aj.get_tiling, problem)
        plan_seconds.append(
            statistics.median(timeit.repeat(plan, plan_tiling.cache_clear, number=1, repeat=200))
        )
        times = [f"{cost.microseconds:.1f}" for cost in (default, best, preset)]
        search_seconds = seconds(functools.partial(aj.search_tiling, problem))
        print_row(
            [
                name,
                *times[:2],
                f"{ratios[-1]:.2f}",
                best.bottleneck,
                times[2],
                f"{search_seconds:.2f}",
            ]
        )
    print_row(
        ["**Geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}**", "", "", ""]
    )
    print(f"\nFirst search, with compilation: {first:.1f} s. Peak memory: {peak_gb():.2f} GB.")
    print(f"get_tiling: at most {max(plan_seconds) * 1e3:.2f} ms.")
    on_random_layers()
    some, every = (scoring_rate(layers["C3D conv2"], every) for every in (False, True))
    print(f"vmap(estimate), millions a second: {some:.1f} (4 array fields), {every:.1f} (all 39).")


if __name__ == "__main__":
    main()
