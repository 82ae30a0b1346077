"""The vendor's tables in plain PyTorch. It shares no code with the package."""

import ast
import csv
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
KERNELS = {
    "conv3dv2": (("x", "weight", "bias"), [0]),
    "conv2dv2": (("x", "weight", "bias"), [0]),
    "conv3d_transpose_v2": ((None, "x", "weight", "bias"), [0]),
    "conv3d_backprop_input_v2": ((None, "weight", "grad"), [0]),
    "conv3d_backprop_filter_v2": (("x", None, "grad"), [1]),
}


PRODUCTS = ("Matmul", "Mm", "BatchMatMul", "torch.matmul", "torch.mm", "torch.bmm")
ROUNDINGS = ("", "hf32", "float16", "hf32")
"""What each cubeMathType does to float32 operands."""


@dataclasses.dataclass(kw_only=True)
class Row:
    name: str
    inputs: dict[str, tuple[int, tuple[int, ...], torch.dtype]]
    """Each tensor's number, shape and type."""
    rounding: str = ""
    """Of float32 operands: "hf32" or "float16"."""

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


@dataclasses.dataclass(kw_only=True)
class Call(Row):
    """A row that is one function of its inputs, which it takes by name."""

    function: Callable[..., list[torch.Tensor]]

    def run(self, tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[int, torch.Tensor]:
        """The outputs, unrounded."""
        wide = {name: self.operand(name, tensor, dtype) for name, tensor in tensors.items()}
        return dict(enumerate(self.function(**wide)))


@dataclasses.dataclass(kw_only=True)
class Layer(Row):
    """A row that is a convolution or its gradients."""

    outputs: dict[int, int]
    """For each output's number, which of PyTorch's results it is."""
    steps: tuple
    """The stride, padding, dilation, transposed, output padding and groups."""
    shapes: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    """Of the tensors whose values no result needs."""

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


def read_layers(path: Path) -> Iterator[Row]:
    """Yield a table's rows. One of a call that is not written here comes as a bare `Row`."""
    if path.suffix == ".json":
        return map(_from_atk, json.loads(path.read_text(encoding="utf-8")))
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return (_from_kernel(row) if "op_name" in row else _from_framework(row) for row in rows)


def _inputs(names: tuple, shapes: list, dtypes: list) -> dict:
    numbered = enumerate(zip(names, shapes, dtypes, strict=False))
    return {
        name: (number, tuple(shape), getattr(torch, TYPES.get(dtype, dtype), None))
        for number, (name, shape, dtype) in numbered
        if name and shape
    }


def _call(api: str, name: str, shapes: list, dtypes: list, given: dict) -> Row:
    """Make a row of a framework's call."""
    api = api.removeprefix("aclnn")
    # PyTorch allows HF32 in convolutions by default, but not in products.
    rounding = ROUNDINGS[given.get("cubeMathType", 0 if api in PRODUCTS else 3)]

    def call(names: tuple[str, ...], function: Callable) -> Call:
        inputs = _inputs(names, shapes, dtypes)
        return Call(name=name, inputs=inputs, rounding=rounding, function=function)

    if api in PRODUCTS:
        return call(("a", "b"), lambda a, b: [a @ b])
    if api == "ConvTbc":
        return call(
            ("x", "weight", "bias"),
            lambda x, weight, bias: [torch.conv_tbc(x, weight, bias, given["pad"])],
        )
    if api == "ConvTbcBackward":
        return call(("grad", "x", "weight", "bias"), functools.partial(_tbc_backward, given["pad"]))
    if api == "QuantConvolution":
        inputs = _inputs(("x", "weight", "bias", "scale"), shapes, dtypes)
        return Call(name=name, inputs=inputs, function=functools.partial(_scaled_sums, given))
    if api == "ConvDepthwise2d":
        given = given | {"transposed": False, "outputPadding": [0, 0], "groups": shapes[0][1]}
    elif "convolution" not in api.lower():
        return Row(name=name, inputs={})

    mask = given.get("outputMask")
    inputs = _inputs(("grad", "x", "weight") if mask else ("x", "weight", "bias"), shapes, dtypes)
    outputs = {number: number for number, is_wanted in enumerate(mask or [True]) if is_wanted}
    extra = given.get("outputPadding") or given["output_padding"]
    steps = (
        *(given[key] for key in ("stride", "padding", "dilation", "transposed")),
        extra,
        given["groups"],
    )
    return Layer(name=name, inputs=inputs, outputs=outputs, steps=steps, rounding=rounding)


def _tbc_backward(
    pad: int, grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> list[torch.Tensor]:
    return list(torch.ops.aten.conv_tbc_backward(grad, x, weight, bias, pad))


def _scaled_sums(
    given: dict, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, scale: torch.Tensor
) -> list[torch.Tensor]:
    """float64 holds every sum of int8 products. The scale and the bias then round in turn."""
    steps = [given[key] for key in ("stride", "padding", "dilation")]
    # A few channels at a time keep PyTorch's patches small. These rows have no groups.
    parts = zip(x.split(4, dim=1), weight.split(4, dim=1), strict=True)
    sums = sum(torch.conv3d(a.double(), b.double(), None, *steps) for a, b in parts)
    scaled = sums.float() * scale.float().view(-1, 1, 1, 1)
    return [(scaled + bias.float().view(-1, 1, 1, 1)).to(x.dtype)]


def _from_atk(entry: dict) -> Row:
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
    api = entry["aclnn_name"]
    return _call(api, f"{api}_{entry['id']}", shapes, dtypes, given)


def _from_framework(row: dict[str, str]) -> Row:
    cells = (
        ast.literal_eval(row[key]) for key in ("tensor_view_shapes", "tensor_dtypes", "attributes")
    )
    return _call(row["api_name"], row["testcase_name"], *cells)


def _from_kernel(row: dict[str, str]) -> Row:
    """Its padding must be the same at both ends of an axis."""
    shapes, dtypes, given = (
        ast.literal_eval(row[key]) for key in ("input_shapes", "input_dtypes", "attributes")
    )
    if "mat_mul" in row["op_name"]:
        return _product(row, shapes, dtypes, given)
    names, (which,) = KERNELS[row["op_name"]]
    transposed, extra = "output_padding" in given, given.get("output_padding", [0] * len(shapes[0]))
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
        name=row["testcase_name"],
        inputs=_inputs(names, shapes, dtypes),
        outputs={0: which},
        steps=steps,
        rounding=rounding,
        shapes=unneeded,
    )


def _product(row: dict[str, str], shapes: list, dtypes: list, given: dict) -> Call:
    def multiply(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | int = 0) -> list:
        if "NZ" in row["input_formats"]:
            rows, columns = ast.literal_eval(row["input_ori_shapes"])[1]
            b = b.permute(1, 2, 0, 3).flatten(2).flatten(0, 1)[:rows, :columns]
        if given.get("transpose_x1") or given.get("adj_x1"):
            a = a.mT
        if given.get("transpose_x2") or given.get("adj_x2"):
            b = b.mT
        return [a @ b + bias]

    is_hf32 = given.get("enable_hf32") or given.get("opImplMode") == 64
    return Call(
        name=row["testcase_name"],
        inputs=_inputs(("a", "b", "bias"), shapes, dtypes),
        rounding="hf32" if is_hf32 else "",
        function=multiply,
    )
