"""The vendor's tables, unedited: our goldens against PyTorch, and PyTorch through `validate`.

Usage: python -m experiments.vendor_tables [--every N] TABLE...
Cases run one at a time, and each one's files are removed before the next.
"""

import argparse
import collections
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row
from experiments.torch_tables import Layer, Row, read_layers

SAMPLES = 64
MOST_WHOLE = 2**27
"""Values in PyTorch's float64 patches, up to which every output is checked."""
COLUMNS = ("Rows", "Written", "Equal float64", "Of those, sampled", "Judged", "Passed")
TIMES = ("golden", "PyTorch script", "validate")


def read_goldens(folder: Path) -> dict[int, torch.Tensor]:
    goldens = {}
    for path in folder.glob("golden_*"):
        _, number, dtype, *_, sizes = path.stem.split("_")
        shape = [int(size) for size in sizes.split("x")]
        goldens[int(number)] = torch.from_file(
            str(path), size=math.prod(shape), dtype=getattr(torch, dtype)
        ).view(shape)
    return goldens


def result_type(layer: Row, golden: torch.Tensor) -> torch.dtype:
    is_narrowed = layer.rounding == "float16" and "grad" not in layer.inputs
    return torch.float16 if is_narrowed and golden.dtype == torch.float32 else golden.dtype


def is_rounding_of(golden: torch.Tensor, true: torch.Tensor, dtype: torch.dtype) -> bool:
    """Up to the order of float64's additions, which can tip a tie."""
    is_finite = true.isfinite()
    if not torch.equal(golden[~is_finite].double().nan_to_num(), true[~is_finite].nan_to_num()):
        return False
    golden, true = golden[is_finite], true[is_finite]
    if not true.numel():
        return True
    slack = 1e-12 * true.abs().max() + (dtype == torch.bfloat16) * 2**-24 * true.abs()
    ends = ((true + side * slack).numpy() for side in (-1, 1))
    # PyTorch would round to float16 through float32.
    narrow = "float16" if dtype == torch.float16 else "float32"
    with np.errstate(over="ignore"):
        low, high = (torch.from_numpy(end.astype(narrow)).to(dtype) for end in ends)
    return bool(((low <= golden) & (golden <= high)).all())


def is_large(layer: Row, tensors: dict, goldens: dict[int, torch.Tensor]) -> bool:
    if not isinstance(layer, Layer):
        return False
    shapes = layer.shapes | {name: tensor.shape for name, tensor in tensors.items()}
    largest = max(tensor.numel() for tensor in (*tensors.values(), *goldens.values()))
    return largest * math.prod(shapes["weight"][2:]) > MOST_WHOLE


def check_goldens(layer: Row, tensors: dict, goldens: dict[int, torch.Tensor]) -> tuple[bool, bool]:
    """Whether they agree with float64, and whether on a sample only."""
    if not is_large(layer, tensors, goldens):
        true = layer.run(tensors, torch.float64)
        return all(
            is_rounding_of(g, true[k], result_type(layer, g)) for k, g in goldens.items()
        ), False
    rng, agree = np.random.default_rng(0), True
    for number, golden in goldens.items():
        points = rng.integers(0, golden.shape, (SAMPLES, golden.ndim))
        points[:2] = np.zeros(golden.ndim), np.subtract(golden.shape, 1)
        true = [layer.one_element(tensors, number, at) for at in points.tolist()]
        agree &= is_rounding_of(
            golden[*points.T], torch.tensor(true, dtype=torch.float64), result_type(layer, golden)
        )
    return agree, True


def save(tensor: torch.Tensor, path: Path) -> None:
    tensor.contiguous().view(-1).view(torch.uint8).numpy().tofile(path)


def torch_script(layer: Row, tensors: dict, goldens: dict[int, torch.Tensor], out: Path) -> None:
    """Draws and writes inputs as a script would, but computes on ours, so as to be judged."""
    for tensor in tensors.values():
        save(torch.empty(tensor.shape).uniform_(-1, 1).to(tensor.dtype), out / "input.bin")
    for number, result in layer.run(tensors, torch.float32).items():
        rounded = result.to(result_type(layer, goldens[number])).to(goldens[number].dtype)
        save(rounded, out / f"{layer.name}_dyn_output_{number}.bin")


def run_case(table: Path, layer: Row, root: Path) -> collections.Counter:
    found, clock = collections.Counter(Rows=1), time.perf_counter()

    def lap(name: str) -> None:
        nonlocal clock
        found[name], clock = time.perf_counter() - clock, time.perf_counter()

    (case,) = aj.write_goldens(table, root / "goldens", only=layer.name).cases
    lap("golden")
    if case.status == "written":
        folder = next((root / "goldens").glob("[!.]*"))
        tensors, goldens = layer.load(folder), read_goldens(folder)
        torch_script(layer, tensors, goldens, root)
        lap("PyTorch script")
        (case,) = aj.validate_table(table, root / "goldens", root, only=layer.name).cases
        lap("validate")
        found.update(Written=1, Judged=case.status != "skipped", Passed=case.status == "passed")
        if goldens:
            found["Equal float64"], found["Of those, sampled"] = check_goldens(
                layer, tensors, goldens
            )
            if not found["Equal float64"]:
                print(f"{layer.name}: the golden differs from float64", file=sys.stderr)
    if case.status != "passed":
        print(f"{layer.name}: {case.status}: {case.message}", file=sys.stderr)
    return found


def run_table(table: Path, every: int) -> collections.Counter:
    totals = collections.Counter()
    for layer in list(read_layers(table))[::every]:
        with tempfile.TemporaryDirectory() as root:
            totals.update(run_case(table, layer, Path(root)))
    return totals


def main(tables: list[Path], every: int) -> None:
    def show(name: str, found: collections.Counter) -> None:
        print_row([name, *(int(found[k]) for k in COLUMNS), *(f"{found[k]:.1f}" for k in TIMES)])

    print_machine("torch")
    print_header("Table", *COLUMNS, *(f"{name}, s" for name in TIMES))
    totals = collections.Counter()
    for table in tables:
        show(table.name, found := run_table(table, every))
        totals.update(found)
    show("**All**", totals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="Take only every so-manyth row.")
    main(**vars(parser.parse_args()))
