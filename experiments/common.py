"""Timing and printing that the experiments share."""

import os
import platform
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
    return dict(read_layers(WORKLOADS))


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
