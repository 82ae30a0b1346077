"""Compile every operation with XLA's real TPU or GPU compiler. No device is needed; nothing runs.

Usage: python -m experiments.compilers tpu|gpu, with `jax[tpu]` or `jax[cuda13]` installed.
It fails if an operation is slow to compile, or a convolution is costlier than a plain one.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# Before JAX starts. Without the second, the TPU library asks a cloud metadata address.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-4"

import jax
from jax.experimental.topologies import get_topology_desc
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from experiments import compiled_calls as calls
from experiments.common import print_header, print_machine, print_row

MOST_SECONDS = 15
MOST_CYCLES_OVER_PLAIN = 1.5


class Program(NamedTuple):
    text: str
    seconds: float
    temporary_mb: float

    def count(self, pattern: str) -> int:
        return len(re.findall(pattern, self.text))

    @property
    def loops(self) -> int:
        return self.count(r" while\(")

    @property
    def cycles(self) -> int:
        """The TPU compiler's estimate. It counts a loop's body once."""
        return sum(map(int, re.findall(r'"estimated_cycles":"(\d+)"', self.text)))


def absent_device(platform: str) -> jax.Device:
    """A TPU v5e, or an H100."""
    if platform == "tpu":
        return get_topology_desc("v5e:2x2", "tpu").devices[0]
    target = Path(__file__).with_name("h100.txtpb").read_text(encoding="utf-8")
    return get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices[0]


def compiled(device: jax.Device, function: Callable[..., Any], *arguments: Any) -> Program:
    sharding = NamedSharding(Mesh([device], ("tiles",)), PartitionSpec())
    leaves, tree = jax.tree.flatten(arguments)
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding) for leaf in leaves]

    def of_leaves(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))

    # Autotuning would have to run kernels.
    options = {} if device.platform == "tpu" else {"xla_gpu_autotune_level": 0}
    start = time.perf_counter()
    program = jax.jit(of_leaves).lower(*shapes).compile(options)
    seconds = time.perf_counter() - start
    return Program(program.as_text(), seconds, program.memory_analysis().temp_size_in_bytes / 1e6)


def compile_everything(device: jax.Device) -> list[str]:
    """Prints a row for each size, and returns what went wrong."""
    print_header("Size", "Programs", "Median, s", "Longest, s", "The longest")
    faults = []
    for size, named_calls in calls.by_size(device).items():
        seconds = {}
        for name, call in named_calls.items():
            with jax.enable_x64(name == calls.LAUNCH and device.platform != "tpu"):
                seconds[name] = compiled(device, *call).seconds
        faults += [f"{name}, {size}: {s:.0f} s" for name, s in seconds.items() if s > MOST_SECONDS]
        ranked = sorted(seconds, key=seconds.__getitem__)
        figures = (f"{seconds[name]:.1f}" for name in (ranked[len(ranked) // 2], ranked[-1]))
        print_row([size, len(seconds), *figures, ranked[-1]])
    return faults


def compare_convolutions(device: jax.Device) -> list[str]:
    on_tpu, faults = device.platform == "tpu", []
    cost = "Cycles" if on_tpu else "cuDNN calls"
    print_header("Work", "Loops", cost, f"{cost}, plain", "Temporary MB", "Temporary MB, plain")
    for name, pair in calls.beside_plain_convolutions().items():
        ours, plain = (compiled(device, *call) for call in pair)
        costs = [p.cycles if on_tpu else p.count('target="__cudnn') for p in (ours, plain)]
        print_row([name, ours.loops, *costs, *(f"{p.temporary_mb:.0f}" for p in (ours, plain))])
        # With no loop, there is none to multiply out.
        if ours.loops or not 0 < costs[0] <= MOST_CYCLES_OVER_PLAIN * costs[1]:
            faults.append(f"{name}: {ours.loops} loops; {cost}: {costs[0]} against {costs[1]}")
    return faults


if __name__ == "__main__":
    if sys.argv[1:] not in (["tpu"], ["gpu"]):
        sys.exit(__doc__)
    print_machine()
    device = absent_device(sys.argv[1])
    faults = compare_convolutions(device)
    print()
    faults += compile_everything(device)
    sys.exit("\n".join(faults) or None)
