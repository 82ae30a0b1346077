"""Timing and printing that the experiments share."""

import os
import platform
import random
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

import ascendjax as aj
from ascendjax.io.tilings.layers import read_layers

WORKLOADS = Path(__file__).with_name("workloads.json")


def workloads() -> dict[str, aj.Conv3DProblem]:
    return {layer.name: layer.problem for layer in read_layers(WORKLOADS)}


def random_layers(count: int, seed: int) -> list[aj.Conv3DProblem]:
    """Like those of real networks, but with any number of channels from 8 to 312."""
    rng, layers = random.Random(seed), []
    for _ in range(count):
        kernel = rng.choice([(1, 1, 1), (1, 3, 3), (3, 1, 1), (3, 3, 3)])
        ci, co = (rng.choice([rng.randint(8, 312), 8 * rng.randint(1, 39)]) for _ in range(2))
        side, stride = rng.choice([7, 14, 28, 56, rng.randint(7, 56)]), rng.choice([1, 1, 2])
        shape = (rng.choice([1, 1, 2, 4, 8]), ci, rng.choice([1, 2, 4, 8, 16]), side, side)
        strides, padding = (rng.choice([1, stride]), stride, stride), [k // 2 for k in kernel]
        layers.append(
            aj.Conv3DProblem(shape, (co, ci, *kernel), strides, padding, bias=rng.random() < 0.5)
        )
    return layers


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(*contenders: Callable[[], Any], budget: float = 3.0) -> list[float]:
    """Each contender's median seconds, taking turns after one warm-up: 3 to 15 rounds."""
    warm_up = sum(map(seconds, contenders))
    rounds = []
    for _ in range(min(max(int(budget / warm_up), 3), 15)):
        rounds.append([])
        for work in contenders:
            # Lets the last contender's worker threads stop spinning.
            time.sleep(0.02)
            rounds[-1].append(seconds(work))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_gb(who: int = resource.RUSAGE_SELF) -> float:
    """Peak resident memory. Needs a Unix."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "numpy", *packages))
    device = jax.devices()[0].device_kind
    print(f"{device}; {os.cpu_count()} {platform.machine()} cores; {versions}\n")


def print_header(*titles: str) -> None:
    print_row(titles)
    print_row(["---"] + ["---:"] * (len(titles) - 1))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
