"""Check a GPU or TPU in under eight minutes: exactness first, then speed against PyTorch.

Usage: python -m experiments.accelerator [TABLE.md], from a plain checkout. On a GPU, PyTorch calls
cuDNN. It fails if a check fails or runs out of time. On a CPU it is a rehearsal.
"""

import contextlib
import io
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

# Before JAX starts. The checks' processes and PyTorch share the device's memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"

ROOT = Path(__file__).parents[1]
CHECKS_END_S, CONTESTS_END_S = 340, 440
MOST_PROCESSES = 8
LAYERS_OF_A_KIND = 20

CHECKS = {
    "Conv3D, any tiling": (
        "tests/conv/engines/tiled -k 'exact or unusual or rounding or saturation'"
    ),
    "Conv3D, the accelerator's lowering": "tests/conv/test_accelerated.py",
    "Gradients and transposed": "tests/conv/backward/test_operators.py",
    "Sums for `--device`": "tests/cube",
    "The bound": "tests/verification/test_bound.py tests/verification/test_screening.py",
    "Layouts": "tests/layout -k pattern",
    "Compare": "tests/vector/test_compare.py",
    "Cast": "tests/vector/test_cast.py",
    "Select, GatherMask and Pack": (
        "tests/vector/test_select.py tests/vector/test_gather_mask.py tests/reg"
    ),
    "Every operation, against the CPU": "tests/test_portability.py -k bits_of_the_cpu",
}
"""Arguments for pytest."""


class Row(NamedTuple):
    work: str
    result: str
    is_sound: bool = True
    speed: str = ""


def check(name: str, deadline: float) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "--full-compile", "-p", "no:cacheprovider", f"--junitxml={report}"]
        try:
            run = subprocess.run(
                [sys.executable, "-m", "pytest", *options, *shlex.split(CHECKS[name])],
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            return Row(name, "**out of time**", is_sound=False)
        if run.returncode:
            print(run.stdout, file=sys.stderr)
        if not report.exists():
            return Row(name, "**crashed**", is_sound=False)
        counts = ElementTree.parse(report).getroot()[0].attrib
    failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
    result = f"{int(counts['tests']) - failed - skipped} passed"
    result += f", {skipped} skipped" if skipped else ""
    result += f", **{failed} failed**" if failed else ""
    return Row(name, result, is_sound=run.returncode == 0)


def exactness(deadline: float) -> list[Row]:
    # A TPU belongs to one process at a time.
    has_tpu = any(Path("/dev").glob("accel*")) or Path("/dev/vfio/0").exists()
    with ThreadPoolExecutor(1 if has_tpu else min(os.cpu_count() or 1, MOST_PROCESSES)) as pool:
        return list(pool.map(lambda name: check(name, deadline), CHECKS))


def speed(deadline: float) -> Iterator[Row]:
    """The kinds of work take turns, each with its next seeded layer, until time is up."""
    # Imported only now, so that this process holds no device during the checks.
    from experiments import conv_contests as contests
    from experiments.conv3d_speed import OTHER_WORK
    from experiments.network_layers import draw_layers, ordinary

    kinds = {
        "`conv3d`, tiled": (ordinary, contests.forward),
        "`conv3d_ncdhw`, with no tiling": (ordinary, contests.plain_forward),
        **OTHER_WORK,
    }
    layers = {
        name: draw_layers(kind, LAYERS_OF_A_KIND, seed=1) for name, (kind, _) in kinds.items()
    }
    ratios: dict[str, list[float]] = {name: [] for name in kinds}
    equal = dict.fromkeys(kinds, 0)
    for name in list(kinds) * LAYERS_OF_A_KIND:
        if time.monotonic() > deadline:
            break
        contest = kinds[name][1](next(layers[name]))
        equal[name] += contest.agrees()
        ratios[name].append(contest.ratio(budget=0.3))
    for name, values in ratios.items():
        if not values:
            yield Row(name, "**out of time**", is_sound=False)
            continue
        # A difference is no verdict: cuDNN may be the inexact one.
        result = f"{equal[name]} of {len(values)} layers equal PyTorch's"
        yield Row(name, result, speed=f"{statistics.geometric_mean(values):.2f}")


def main(path: Path) -> bool:
    start = time.monotonic()
    rows = exactness(start + CHECKS_END_S)
    rows += speed(start + CONTESTS_END_S)

    from experiments.common import print_header, print_machine, print_row

    with contextlib.redirect_stdout(table := io.StringIO()):
        print_machine("torch")
        print_header("Work", "Result", "x PyTorch")
        for row in rows:
            print_row([row.work, row.result, row.speed])
    print(table.getvalue())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(table.getvalue(), encoding="utf-8")
    print(f"Wrote {path} after {time.monotonic() - start:.0f} s.")
    return all(row.is_sound for row in rows)


if __name__ == "__main__":
    is_sound = main(Path(sys.argv[1] if sys.argv[1:] else "build/accelerator.md"))
    sys.exit(0 if is_sound else 1)
