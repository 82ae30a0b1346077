"""Random legal rows of the four operators."""

import random
from typing import NamedTuple

from ascendjax.conv.axis import live_taps
from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.ops.conv_rows.kernel import FORWARD, TRANSPOSE, Kind
from ascendjax.ops.random_rows import ANY_BITS, Data, data_cells, edgy_size, float_data
from ascendjax.ops.record import Cells, Wishes

_MOST_CHANNELS, _MOST_DEPTH, _MOST_SIDE = 48, 8, 24
_SLOTS_OF_FORWARD = 6


class _Tensor(NamedTuple):
    dtype: str | None = None
    shape: Shape | None = None
    data_format: str | None = None


def generate(kind: Kind, rng: random.Random, wishes: Wishes) -> Cells:
    problem = _random_problem(rng, wishes.soc)
    # A kernel that meets only padding gives zeros, and so does one that writes nothing.
    while not (problem.bias and kind is FORWARD) and not all(map(live_taps, problem.axes)):
        problem = _random_problem(rng, wishes.soc)
    if wishes.operator or kind is not FORWARD:
        problem = _beyond_the_api(rng, problem)
    # Weights stay near 1: with the input's mean of up to 100 they would overflow most float16 sums.
    small: Data = ("integer", (-4, 4)) if wishes.data == "integer" else ("uniform", (-1, 1))
    data = {"sizes": ANY_BITS, kind.operands[0]: float_data(rng, wishes.data)}
    cells = _tensor_cells(kind, problem, wishes.device_layout) | {
        "attributes": _attributes(kind, problem)
    }
    if wishes.device_layout:
        plain = _tensor_cells(kind, problem, blocked=False)
        cells |= {k.replace("put_", "put_ori_"): v for k, v in plain.items() if "dtypes" not in k}
    return cells | data_cells(*(data.get(name, small) for name in kind.inputs))


def _tensor_cells(kind: Kind, problem: Conv3DProblem, blocked: bool) -> Cells:
    """The blocked layouts are the only ones of the operators on A2 and A3."""

    def tensor(name: str) -> _Tensor:
        if name == "sizes":
            return _Tensor("int32", (5,), "ND")
        if name == "bias":
            channels = getattr(problem, f"{kind.wanted}_shape")[1]
            return (
                _Tensor(problem.bias_dtype.name, (channels,), "ND") if problem.bias else _Tensor()
            )
        stored = storage_of(problem, name, blocked)
        dtype = "float32" if name == kind.wanted == "weight" else problem.dtype.name
        return _Tensor(dtype, stored.shapes[-1], stored.data_format.name)

    inputs = [tensor(name) for name in kind.inputs]
    if kind is FORWARD:
        inputs += [_Tensor()] * (_SLOTS_OF_FORWARD - len(inputs))
    return {
        f"{side}_{part}": column
        for side, tensors in (("input", inputs), ("output", [tensor(kind.wanted)]))
        for part, column in zip(
            ("dtypes", "shapes", "formats"), zip(*tensors, strict=True), strict=True
        )
    }


def _attributes(kind: Kind, problem: Conv3DProblem) -> Cells:
    attributes: Cells = {
        "strides": [1, 1, *problem.stride],
        "pads": list(problem.padding),
        "dilations": [1, 1, *problem.dilation],
        "groups": problem.groups,
        "data_format": "NCDHW",
    }
    if kind is not FORWARD:
        attributes[kind.own_attributes[0]] = list(getattr(problem, f"{kind.wanted}_shape"))
    if kind is TRANSPOSE:
        attributes["output_padding"] = [0, 0, *(a.padded - a.reach(a.out) for a in problem.axes)]
    return attributes | {"enable_hf32": True} if problem.hf32 else attributes


def _random_problem(rng: random.Random, soc: Soc) -> Conv3DProblem:
    sizes, kernel, stride, dilation, pads = [], [], [], [], []
    for most in (_MOST_DEPTH, _MOST_SIDE, _MOST_SIDE):
        kernel.append(rng.choice((1, 2, 3, 3, 3)))
        stride.append(rng.choice((1, 1, 1, 2, 3)))
        dilation.append(rng.choice((1, 1, 1, 2)))
        span = (kernel[-1] - 1) * dilation[-1] + 1
        pads += [rng.randrange(span), rng.randrange(span)]
        sizes.append(max(edgy_size(rng, most), span - pads[-1] - pads[-2]))
    ci, co = edgy_size(rng, _MOST_CHANNELS), edgy_size(rng, _MOST_CHANNELS)
    dtype, has_bias = (
        rng.choice([t for t in soc.product.conv3d if t != "float32"]),
        rng.random() < 0.5,
    )
    input_shape = (rng.choice((1, 1, 2)), ci, *sizes)
    return Conv3DProblem(input_shape, (co, ci, *kernel), stride, pads, dilation, dtype, has_bias)


def _beyond_the_api(rng: random.Random, problem: Conv3DProblem) -> Conv3DProblem:
    """The same geometry, half of the time in float32 or HF32, and half of the time with groups."""
    dtype, hf32 = rng.choice(
        [(problem.dtype.name, False)] * 2 + [("float32", False), ("float32", True)]
    )
    (n, _, *sizes), (co, ci, *kernel) = problem.input_shape, problem.weight_shape
    groups = (
        1 if rng.random() < 0.5 else rng.choice((2, 3, 4, max(edgy_size(rng, _MOST_CHANNELS), 2)))
    )
    ci, co = max(ci // groups, 1), max(co // groups, 1)
    shapes = (n, groups * ci, *sizes), (groups * co, ci, *kernel)
    steps = problem.stride, problem.padding, problem.dilation
    return Conv3DProblem(*shapes, *steps, dtype, problem.bias, groups=groups, hf32=hf32)
