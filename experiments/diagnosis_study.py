"""How often a planted bug gets its own name, on seeded random layers, tilings and data.

Usage: python -m experiments.diagnosis_study [FIRST SEED]
"""

import collections
import dataclasses
import sys
import time

import numpy as np

import ascendjax as aj
from ascendjax.core.places import PLACES
from experiments.common import print_header, print_row
from experiments.stand_in_kernel import BUGS, Kernel

NOISES = ("noise everywhere", "noise in one place", "noise of one step")
NOT_NAMES = {*PLACES, "never_written"}
"""A kernel that leaves out all of K does write nothing but zeros."""
OUTCOMES = ("own name", "another's", "none")


def random_layer(rng: np.random.Generator) -> aj.Conv3DProblem:
    kernel, stride, dilation = (
        rng.choice(sizes, 3) for sizes in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    span = (kernel - 1) * dilation + 1
    padding = rng.integers(0, np.repeat(span, 2))
    sizes = span + rng.integers(1, [5, 14, 14])
    groups = int(rng.choice([1, 1, 1, 2, 4, 24]))
    ci, co = rng.integers(1, max(70 // groups, 2) + 1, 2).tolist()
    dtype, hf32 = [("float16", False), ("bfloat16", False), ("float32", False), ("float32", True)][
        rng.integers(4)
    ]
    shapes = (int(rng.integers(1, 3)), ci * groups, *sizes), (co * groups, ci, *kernel)
    has_bias = rng.random() < 0.5
    return aj.Conv3DProblem(
        *shapes, stride, padding, dilation, dtype, has_bias, groups=groups, hf32=hf32
    )


def random_tiling(rng: np.random.Generator, problem: aj.Conv3DProblem) -> aj.TConv3DApiTiling:
    t, c0 = aj.get_tiling(problem), 32 // problem.dtype.itemsize
    unit, positions = t.kernelH * t.kernelW * c0, t.orgHo * t.orgWo
    m, n = (16 * rng.integers(1, 4, 2)).tolist()
    return dataclasses.replace(
        t,
        mL0=m,
        mAL1=2 * m,
        nL0=n,
        nBL1=n,
        kAL1=unit,
        kBL1=unit,
        kL0=int(rng.choice([k for k in range(c0, unit + 1, c0) if unit % k == 0])),
        singleCoreM=int(rng.choice([positions, -(-positions // 2)])),
        iterateMNOrder=int(rng.integers(2)),
        al1FullLoad=0,
        bl1FullLoad=0,
    )


def with_noise(rng: np.random.Generator, right: np.ndarray, kind: str) -> np.ndarray:
    if kind == "noise of one step":
        bits = right.view(f"i{right.itemsize}")
        return (
            (bits + rng.integers(-1, 2, bits.shape) * (right != 0))
            .astype(bits.dtype)
            .view(right.dtype)
        )
    noise = (
        rng.normal(size=right.shape) * np.abs(np.float32(right)).mean() * 10 ** rng.uniform(-3, 0.5)
    )
    if kind == "noise in one place":
        noise[1:] = noise[:, 16:] = noise[:, :, 1:] = noise[:, :, :, 2:] = 0
    return (np.float32(right) + noise).astype(right.dtype)


def trial(seed: int, bug: str) -> tuple[set[str], float] | None:
    """The names that were given, and the seconds. None if the bug did no harm that can be seen."""
    rng = np.random.default_rng([seed, (BUGS + NOISES).index(bug)])
    problem = random_layer(rng)
    if bug == "precision_mode" and problem.dtype != "float32":
        return None
    t, low = random_tiling(rng, problem), rng.choice([-1, 0])
    x, weight = (
        rng.uniform(low, 1, s).astype(problem.dtype)
        for s in (problem.input_shape, problem.weight_shape)
    )
    bias = rng.uniform(low, 1, t.orgCo).astype(problem.bias_dtype) if problem.bias else None
    kernel = Kernel(t, problem.dtype, problem.hf32, bug, rng)
    stored = kernel.store(x, weight)
    out = kernel.run(*stored, bias)
    if bug in NOISES:
        out = with_noise(rng, out, bug)
    # The output is stored as an input is. Half of the time, the diagnosis gets no tiling.
    actual = Kernel(t, problem.dtype, False, None, rng).store(out, weight)[0]
    result = aj.verify_conv3d(actual, *stored, t if seed % 2 else problem, bias, hf32=problem.hf32)
    if result.passed:
        return None
    start = time.perf_counter()
    return result.causes().keys() - NOT_NAMES, time.perf_counter() - start


def study(count: int, first_seed: int = 0) -> dict[str, collections.Counter]:
    """`count` failures of each kind."""
    table = collections.defaultdict(collections.Counter)
    for bug in BUGS + NOISES:
        seed = first_seed
        while table[bug]["cases"] < count:
            with np.errstate(over="ignore", invalid="ignore"):
                found, seed = trial(seed, bug), seed + 1
            if found is not None:
                names, seconds = found
                outcome = "none" if not names else "own name" if names == {bug} else "another's"
                table[bug].update({"cases": 1, outcome: 1, "seconds": seconds})
    return table


def readme_layer() -> dict[str, float]:
    """Seconds to explain a tile that lost a step, and noise, against which all is tried in vain."""
    rng, problem = (
        np.random.default_rng(0),
        aj.Conv3DProblem((1, 64, 16, 56, 56), (128, 64, 3, 3, 3), 1, 1),
    )
    x, weight = (
        np.float16(rng.uniform(-1, 1, s)) for s in (problem.input_shape, problem.weight_shape)
    )
    right, times = np.array(aj.conv3d_ncdhw(x, weight, padding=1)), {}
    lost, fewer = right.copy(), weight.copy()
    fewer[:, 16:32, 1, 1] = 0
    lost[:, :32, 5, :2] = aj.conv3d_ncdhw(x, fewer, padding=1)[:, :32, 5, :2]
    for name, out in {"k_missing": lost, "noise": with_noise(rng, right, NOISES[0])}.items():
        result = aj.verify_conv3d(out, x, weight, aj.get_tiling(problem), data_format="NCDHW")
        start = time.perf_counter()
        assert (name in result.causes()) == (name in BUGS)
        times[name] = time.perf_counter() - start
    return times


def main(first_seed: int = 10_000) -> None:
    table = study(100, first_seed)
    rows = {f"`{bug}`": table[bug] for bug in BUGS}
    rows["**All bugs**"] = sum(rows.values(), collections.Counter())
    rows["Random noise"] = sum((table[noise] for noise in NOISES), collections.Counter())
    print_header("Planted", "Failures", *map(str.capitalize, OUTCOMES), "ms each")
    for name, found in rows.items():
        shares = (f"{found[outcome] / found['cases']:.1%}" for outcome in OUTCOMES)
        print_row(
            [name, found["cases"], *shares, f"{1000 * found['seconds'] / found['cases']:.0f}"]
        )
    print(
        "\nThe README's layer, seconds:", {name: round(s, 2) for name, s in readme_layer().items()}
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
