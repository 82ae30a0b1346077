"""The vendor's convolution tables in plain PyTorch. It shares no code with the package."""

import ast
import csv
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import torch

TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
KERNELS = {
    "conv3dv2": (("x", "weight", "bias"), [0]),
    "conv3d_transpose_v2": ((None, "x", "weight", "bias"), [0]),
    "conv3d_backprop_input_v2": ((None, "weight", "grad"), [0]),
    "conv3d_backprop_filter_v2": (("x", None, "grad"), [1]),
}


@dataclasses.dataclass
class Layer:
    """One row. `outputs` gives, for each output's number, which of PyTorch's results it is."""

    name: str
    inputs: dict[str, tuple[int, tuple[int, ...], torch.dtype]]
    """Each tensor's number, shape and type."""
    outputs: dict[int, int]
    steps: tuple
    """The stride, padding, dilation, transposed, output padding and groups."""
    rounding: str = ""
    """Of float32 operands: "hf32" or "float16"."""
    shapes: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    """Of the tensors whose values no result needs."""

    def load(self, folder: Path) -> dict[str, torch.Tensor]:
        tensors = {}
        for name, (number, shape, dtype) in self.inputs.items():
            (path,) = folder.glob(f"input_{number}_*")
            tensors[name] = torch.from_file(
                str(path), size=torch.Size(shape).numel(), dtype=dtype
            ).view(shape)
        return tensors

    def operand(self, name: str, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if tensor.dtype == torch.float32 and self.rounding == "float16":
            tensor = tensor.half()
        if tensor.dtype == torch.float32 and self.rounding == "hf32" and name != "bias":
            mantissa, exponent = torch.frexp(tensor)
            tensor = torch.ldexp(torch.round(mantissa * 2**12), exponent - 12)
        return tensor.to(dtype)

    def run(self, tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[int, torch.Tensor]:
        """The outputs, unrounded."""
        wide = {name: self.operand(name, tensor, dtype) for name, tensor in tensors.items()}
        wide |= {
            name: torch.zeros((), dtype=dtype).expand(shape) for name, shape in self.shapes.items()
        }
        if "grad" not in wide:
            return {0: torch.convolution(wide["x"], wide["weight"], wide.get("bias"), *self.steps)}
        mask = [0 in self.outputs.values(), 1 in self.outputs.values(), False]
        results = [None, None]
        if any(mask):
            operands = wide["grad"], wide["x"], wide["weight"]
            results = torch.ops.aten.convolution_backward(*operands, None, *self.steps, mask)
        return {
            number: results[which]
            if which < 2
            else tensors["grad"].sum([0, *range(2, wide["grad"].ndim)], dtype=dtype)
            for number, which in self.outputs.items()
        }

    def one_element(self, tensors: dict[str, torch.Tensor], number: int, at: list[int]) -> float:
        """Of an output, by its definition, in float64."""
        stride, padding, dilation, transposed, _, groups = self.steps
        wanted = ("x", "weight", "bias")[self.outputs[number]] if "grad" in tensors else "grad"
        if wanted == "bias":
            return tensors["grad"][:, at[0]].double().sum().item()
        # A transposed layer's input has the part of a convolution's output.
        near, far = ("grad", "x") if transposed else ("x", "grad")
        shapes = self.shapes | {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        index = {name: [] for name in (near, "weight", far)}
        for axis, kernel in enumerate(shapes["weight"][2:]):
            taps, here = torch.arange(kernel), at[2 + axis]
            if wanted == near:
                reach = here + padding[axis] - taps * dilation[axis]
                outputs = torch.where(reach % stride[axis] == 0, reach // stride[axis], -1)
            else:
                outputs = (
                    torch.tensor(here) if wanted == far else torch.arange(shapes[far][2 + axis])
                )
                taps = taps if wanted == far else torch.tensor(here)
            outputs, taps = torch.broadcast_tensors(outputs, taps)
            places = {
                near: outputs * stride[axis] - padding[axis] + taps * dilation[axis],
                "weight": taps,
                far: outputs,
            }
            inside = [
                (v >= 0) & (v < shapes[k][2 + axis]) for k, v in places.items() if k != wanted
            ]
            for name, place in places.items():
                index[name].append(place[inside[0] & inside[1]])
        co, ci = shapes["weight"][0] // groups, shapes["weight"][1]
        group = {near: at[1] // ci, far: at[1] // co, "weight": at[0] // co}[wanted]
        ins, outs = slice(group * ci, (group + 1) * ci), slice(group * co, (group + 1) * co)
        leads = {
            far: {near: (at[0], ins), "weight": (at[1],)},
            near: {far: (at[0], outs), "weight": (outs, at[1] % ci)},
            "weight": {near: (slice(None), group * ci + at[1]), far: (slice(None), at[0])},
        }[wanted]
        left, right = (
            self.operand(
                name,
                tensors[name][lead][:, *torch.meshgrid(index[name], indexing="ij")],
                torch.float64,
            )
            for name, lead in leads.items()
        )
        bias = (
            self.operand("bias", tensors["bias"][at[1]], torch.float64) if "bias" in tensors else 0
        )
        return ((left * right).sum() + bias).item()


def read_layers(path: Path) -> Iterator[Layer]:
    if path.suffix == ".json":
        return map(_from_atk, json.loads(path.read_text(encoding="utf-8")))
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return (_from_kernel(row) if "op_name" in row else _from_framework(row) for row in rows)


def _inputs(names: tuple, shapes: list, dtypes: list) -> dict:
    numbered = enumerate(zip(names, shapes, dtypes, strict=False))
    return {
        name: (number, tuple(shape), getattr(torch, TYPES.get(dtype, dtype)))
        for number, (name, shape, dtype) in numbered
        if name and shape
    }


def _layer(name: str, shapes: list, dtypes: list, given: dict) -> Layer:
    mask = given.get("outputMask")
    inputs = _inputs(("grad", "x", "weight") if mask else ("x", "weight", "bias"), shapes, dtypes)
    outputs = {number: number for number, is_wanted in enumerate(mask or [True]) if is_wanted}
    extra = given.get("outputPadding") or given["output_padding"]
    steps = (
        *(given[key] for key in ("stride", "padding", "dilation", "transposed")),
        extra,
        given["groups"],
    )
    return Layer(
        name, inputs, outputs, steps, ("", "hf32", "float16", "hf32")[given.get("cubeMathType", 3)]
    )


def _from_atk(entry: dict) -> Layer:
    tensors = [
        item for item in entry["inputs"] if isinstance(item, dict) and item["type"] == "tensor"
    ]
    given = {}
    for item in entry["inputs"]:
        if isinstance(item, list):
            given[item[0]["name"]] = [part["range_values"] for part in item]
        else:
            given[item["name"]] = item["range_values"]
    shapes, dtypes = ([tensor[key] for tensor in tensors] for key in ("shape", "dtype"))
    return _layer(f"{entry['aclnn_name']}_{entry['id']}", shapes, dtypes, given)


def _from_framework(row: dict[str, str]) -> Layer:
    cells = (
        ast.literal_eval(row[key]) for key in ("tensor_view_shapes", "tensor_dtypes", "attributes")
    )
    return _layer(row["testcase_name"], *cells)


def _from_kernel(row: dict[str, str]) -> Layer:
    """Its padding must be the same at both ends of an axis."""
    shapes, dtypes, given = (
        ast.literal_eval(row[key]) for key in ("input_shapes", "input_dtypes", "attributes")
    )
    names, (which,) = KERNELS[row["op_name"]]
    transposed, extra = "output_padding" in given, given.get("output_padding", [0] * 5)
    steps = (
        given["strides"][2:],
        given["pads"][::2],
        given["dilations"][2:],
        transposed,
        extra[2:],
        given["groups"],
    )
    unneeded = {
        name: given[key]
        for name, key in (("x", "input_size"), ("weight", "filter_size"))
        if key in given and not transposed
    }
    rounding = "hf32" if given.get("enable_hf32") else ""
    return Layer(
        row["testcase_name"], _inputs(names, shapes, dtypes), {0: which}, steps, rounding, unneeded
    )
