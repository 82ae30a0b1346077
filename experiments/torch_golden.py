"""The peer of `ascendjax golden`: a plain PyTorch script that writes the same Conv3D files.

Usage: python experiments/torch_golden.py TABLE DIR
"""

import ast
import csv
import hashlib
import sys
from pathlib import Path

import numpy as np
import torch


def draw(
    name: str, slot: int, shape: tuple[int, ...], kind: str, low: float, high: float
) -> np.ndarray:
    seed = hashlib.sha256(f"0/{slot}/{name}".encode()).digest()[:16]
    rng = np.random.default_rng(int.from_bytes(seed))
    if kind == "integer":
        return rng.integers(low, high, shape, np.int32, endpoint=True).astype(np.float32)
    if kind == "normal":
        return rng.standard_normal(shape, np.float32) * ((high - low) / 6) + (low + high) / 2
    share = rng.random(shape, np.float32)
    values = share * high + (1 - share) * low
    if kind == "outliers":
        values[rng.random(shape, np.float32) < 0.001] *= 1000
    return values


def save(tensor: torch.Tensor, path: Path) -> None:
    tensor.contiguous().view(torch.uint8).numpy().tofile(path)


def write_case(row: dict[str, str], root: Path) -> None:
    name, attributes = row["testcase_name"], ast.literal_eval(row["attributes"])
    columns = ("shapes", "dtypes", "distributions", "data_ranges")
    shapes, dtypes, kinds, ranges = (ast.literal_eval(row[f"input_{column}"]) for column in columns)
    (folder := root / name).mkdir(parents=True, exist_ok=True)
    inputs = []
    for slot, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
        if shape is None:
            (folder / f"input_{slot}_none.bin").touch()
            continue
        tensor = torch.from_numpy(draw(name, slot, shape, kinds[slot], *ranges[slot])).to(
            getattr(torch, dtype)
        )
        save(tensor, folder / f"input_{slot}_{dtype}.bin")
        inputs.append(tensor.float())
    pads = attributes["pads"]
    inputs[0] = torch.nn.functional.pad(inputs[0], pads[4:] + pads[2:4] + pads[:2])
    out = torch.conv3d(
        *inputs, stride=attributes["strides"][2:], dilation=attributes["dilations"][2:]
    )
    sizes = "x".join(map(str, out.shape))
    save(out.to(getattr(torch, dtypes[0])), folder / f"golden_0_{dtypes[0]}__shape_{sizes}.bin")


if __name__ == "__main__":
    with open(sys.argv[1], newline="", encoding="utf-8") as table:
        for case in csv.DictReader(table):
            write_case(case, Path(sys.argv[2]))
