"""`golden` as a whole process against a PyTorch script, and `validate_batch` against loops."""

import filecmp
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row, race

OURS = [sys.executable, "-m", "ascendjax"]
PEER = [sys.executable, str(Path(__file__).with_name("torch_golden.py"))]
RNG = np.random.default_rng(0)
# A child's peak starts from its parent's, so a small process has to do the launching.
MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*command: Any) -> str:
    """Its messages are shown only if it fails, as they would break up the tables."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def golden_speed(folder: Path) -> None:
    fresh = (folder / f"run{index}" for index in itertools.count())
    table = folder / "cases.csv"
    run(*OURS, "cases", "--force", "--out", table, "--count", 100, "--data", "integer")
    run(*OURS, "golden", table, "--out", ours := next(fresh))
    run(*PEER, table, theirs := next(fresh))
    for case in theirs.iterdir():
        names = sorted(os.listdir(case))
        assert filecmp.cmpfiles(ours / case.name, case, names, shallow=False)[0] == names

    print_header("`golden`, cases", "s", "x PyTorch", "Peak, MB")
    for count in (1000, 5000, 10_000):
        run(*OURS, "cases", "--force", "--out", table, "--count", count)
        peak = int(
            run(sys.executable, "-c", MEASURED, *OURS, "golden", table, "--out", next(fresh))
        )
        timing = ["", ""]
        if count <= 5000:
            times = race(
                lambda: run(*OURS, "golden", table, "--out", next(fresh)),
                lambda: run(*PEER, table, next(fresh)),
            )
            timing = [f"{times[0]:.1f}", f"{times[1] / times[0]:.2f}"]
        print_row([count, *timing, peak // (10**6 if sys.platform == "darwin" else 1000)])


def validate_speed(folder: Path, count: int = 5000) -> None:
    """PyTorch's results stand in for the device's, so that some differ from the goldens."""
    fresh = (folder / f"again{index}" for index in itertools.count())
    table, goldens, outputs = folder / "cases.csv", folder / "goldens", folder / "outputs"
    run(*OURS, "cases", "--force", "--out", table, "--count", count)
    run(*OURS, "golden", table, "--out", goldens)
    run(*PEER, table, outputs)
    for result in list(outputs.glob("*/golden_0_*")):
        shutil.copy(result, outputs / f"{result.parent.name}_dyn_output_0.bin")
        shutil.rmtree(result.parent)
    judging, writing = race(
        lambda: run(
            *OURS, "validate", table, goldens, "--outputs", outputs, "--report", next(fresh)
        ),
        lambda: run(*OURS, "golden", table, "--out", next(fresh)),
    )
    print_header("`validate`, cases", "s", "x `golden`")
    print_row([count, f"{judging:.1f}", f"{writing / judging:.2f}"])


def in_chunks(
    golden_of: Callable[..., Any], inputs: list[np.ndarray], actual: np.ndarray, agree: Any
) -> np.ndarray:
    """The peer: a vectorised script, in chunks that fit the cache."""
    step, flags = max(2**22 // inputs[0][0].nbytes, 1), []
    for at in range(0, len(actual), step):
        same = agree(golden_of(*(x[at : at + step] for x in inputs)), actual[at : at + step])
        flags.append(same.reshape(len(same), -1).all(axis=1))
    return np.flatnonzero(~np.concatenate(flags))


def stacks() -> Iterator[tuple[str, str, list[np.ndarray], dict[str, Any], Callable[..., Any]]]:
    def halves(*shape: int) -> np.ndarray:
        return RNG.standard_normal(shape, np.float32).astype("float16")

    def packed(registers: np.ndarray) -> np.ndarray:
        return np.pad(registers.astype("uint16"), [(0, 0), (0, 64)])

    def convolved(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        cases, *sizes = x.shape
        flat = (
            torch.from_numpy(x)
            .float()[:, 0]
            .permute(0, 2, 5, 1, 3, 4)
            .reshape(1, -1, sizes[1], *sizes[3:5])
        )
        taps = (
            torch.from_numpy(weight)
            .float()
            .permute(0, 5, 6, 2, 7, 1, 3, 4)
            .reshape(-1, 16, 3, 3, 3)
        )
        out = torch.conv3d(flat, taps, padding=1, groups=cases).half()
        return out.reshape(cases, 1, 1, 16, 4, 8, 8).permute(0, 1, 4, 2, 5, 6, 3).numpy()

    def less(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.packbits(a < b, axis=-1, bitorder="little")

    def blocked(x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, 1, 2, 16, 2, 4, 4).transpose(0, 1, 4, 2, 5, 6, 3)

    yield "compare", "128 float16", [halves(10**6, 128), halves(10**6, 128)], {"mode": "LT"}, less
    yield (
        "compare",
        "64 float32",
        list(RNG.random((2, 10**6, 64), np.float32)),
        {"mode": "LT"},
        less,
    )
    formats = {"src_format": "NCDHW", "dst_format": "NDC1HWC0", "shape": (1, 32, 2, 4, 4)}
    yield "trans_data", "1x32x2x4x4", [halves(10**5, 1, 32, 2, 16)], formats, blocked
    yield "pack", "64 int32", [RNG.integers(0, 2**31, (10**6, 64), np.int32)], {}, packed
    tiling = aj.get_tiling(aj.Conv3DProblem((1, 16, 4, 8, 8), (16, 16, 3, 3, 3), padding=1))
    tensors = [halves(2000, 1, 4, 1, 8, 8, 16), halves(2000, 3, 1, 3, 3, 1, 16, 16)]
    yield "conv3d", "16x4x8x8 by 16x3x3x3", tensors, {"tiling": tiling}, convolved


def batch_row(
    op: str, size: str, inputs: list[np.ndarray], arguments: dict[str, Any], golden_of: Any
) -> None:
    actual = np.ascontiguousarray(golden_of(*inputs))
    actual[7].flat[0] += 3

    def agree(golden: np.ndarray, got: np.ndarray) -> np.ndarray:
        if op == "conv3d":
            return torch.isclose(
                torch.from_numpy(got).float(), torch.from_numpy(golden).float(), 2**-9, 2**-9
            ).numpy()
        return golden.view(f"u{golden.itemsize}") == got.view(f"u{got.itemsize}")

    contenders = (
        lambda: aj.validate_batch(op, inputs, actual, **arguments).failing,
        lambda: in_chunks(golden_of, inputs, actual, agree),
    )
    assert all(work().tolist() == [7] for work in contenders)
    ours, peer = race(*contenders)
    print_row([f"`{op}`, {size}", len(actual), f"{len(actual) / ours:,.0f}", f"{peer / ours:.2f}"])


def main() -> None:
    print_machine("torch")
    print_header("`validate_batch`", "Cases", "Cases a second", "x peer")
    for stack in stacks():
        batch_row(*stack)
    print()
    with tempfile.TemporaryDirectory() as folder:
        golden_speed(Path(folder))
        print()
        validate_speed(Path(folder))


if __name__ == "__main__":
    main()
