"""Generating random legal rows of the chip's four convolution operators."""

import random
from typing import NamedTuple

from ascendjax.conv.axis import live_taps
from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.ops import random_rows
from ascendjax.ops.conv_rows.kernel import FORWARD, Operator
from ascendjax.ops.random_rows import Distribution, random_size
from ascendjax.ops.record import Cells, GeneratorOptions
from ascendjax.ops.reference_spec import shape_for_role

_MAX_CHANNELS = 48
_MAX_DHW = (8, 24, 24)
_FORWARD_INPUT_COUNT = 6
"""The kit's forward rows also list the scale and the offsets, though these are absent."""


class _Tensor(NamedTuple):
    """What a row says about one tensor. All three are None for an absent one."""

    dtype: str | None = None
    shape: Shape | None = None
    data_format: str | None = None


def generate_row(operator: Operator, rng: random.Random, options: GeneratorOptions) -> Cells:
    """Return a random row of the operator, but for the names of the case and of the operation."""
    problem = _random_problem(rng, options.soc)
    while _gives_only_zeros(operator, problem):
        problem = _random_problem(rng, options.soc)
    if options.operator or operator is not FORWARD:
        problem = _with_operator_features(rng, problem)

    inputs, output = _tensors(operator, problem, blocked=options.device_layout)
    cells: Cells = {
        "input_dtypes": tuple(tensor.dtype for tensor in inputs),
        "input_shapes": tuple(tensor.shape for tensor in inputs),
        "input_formats": tuple(tensor.data_format for tensor in inputs),
        "output_dtypes": (output.dtype,),
        "output_shapes": (output.shape,),
        "output_formats": (output.data_format,),
        "attributes": _attributes(operator, problem),
    }
    if options.device_layout:
        plain_inputs, plain_output = _tensors(operator, problem, blocked=False)
        cells["input_ori_shapes"] = tuple(tensor.shape for tensor in plain_inputs)
        cells["input_ori_formats"] = tuple(tensor.data_format for tensor in plain_inputs)
        cells["output_ori_shapes"] = (plain_output.shape,)
        cells["output_ori_formats"] = (plain_output.data_format,)
    return cells | random_rows.distribution_cells(_distributions(operator, rng, options.data))


def _gives_only_zeros(operator: Operator, problem: Conv3DProblem) -> bool:
    """Return whether the kernel meets only padding, so that a device which did nothing passes."""
    if operator is FORWARD and problem.bias:
        return False
    return not all(live_taps(axis) for axis in problem.axes)


def _distributions(operator: Operator, rng: random.Random, data_mode: str) -> list[Distribution]:
    """Pick a distribution for each of the operator's inputs."""
    # The first operand's mean may be 100. With the rest as large, most float16 sums would overflow.
    small = random_rows.SMALL_INTEGERS if data_mode == "integer" else Distribution("uniform", -1, 1)
    by_role = {
        "sizes": random_rows.FULL_RANGE,
        operator.operands[0]: random_rows.float_distribution(rng, data_mode),
    }
    return [by_role.get(role, small) for role in operator.inputs]


def _tensors(
    operator: Operator, problem: Conv3DProblem, blocked: bool
) -> tuple[list[_Tensor], _Tensor]:
    """Describe the operator's inputs and its output, in blocked formats or in NCDHW."""
    inputs = [_tensor(operator, problem, role, blocked) for role in operator.inputs]
    if operator is FORWARD:
        inputs += [_Tensor()] * (_FORWARD_INPUT_COUNT - len(inputs))
    return inputs, _tensor(operator, problem, operator.result, blocked)


def _tensor(operator: Operator, problem: Conv3DProblem, role: str, blocked: bool) -> _Tensor:
    """Describe the tensor that has one role in the operator."""
    if role == "sizes":
        return _Tensor("int32", (5,), "ND")
    if role == "bias":
        if not problem.bias:
            return _Tensor()
        channels = shape_for_role(problem, operator.result)[1]
        return _Tensor(problem.bias_dtype.name, (channels,), "ND")
    storage = storage_of(problem, role, blocked)
    is_weight_gradient = role == "weight" and operator.result == "weight"
    dtype = "float32" if is_weight_gradient else problem.dtype.name
    # Of the shapes that a format can have, tables use the last.
    return _Tensor(dtype, storage.shapes[-1], storage.data_format.name)


def _attributes(operator: Operator, problem: Conv3DProblem) -> Cells:
    attributes: Cells = {
        "strides": [1, 1, *problem.stride],
        "pads": list(problem.padding),
        "dilations": [1, 1, *problem.dilation],
        "groups": problem.groups,
        "data_format": "NCDHW",
    }
    if operator.sizes_attribute is not None:
        attributes[operator.sizes_attribute] = list(shape_for_role(problem, operator.result))
    if operator.is_transposed:
        unreached = [axis.padded - axis.reach(axis.out) for axis in problem.axes]
        attributes["output_padding"] = [0, 0, *unreached]
    if problem.hf32:
        attributes["enable_hf32"] = True
    return attributes


def _random_problem(rng: random.Random, soc: Soc) -> Conv3DProblem:
    """Pick a convolution that the Conv3D API can run: of 16-bit data, and with one group."""
    sizes = []
    kernels = []
    strides = []
    dilations = []
    pads = []
    for largest in _MAX_DHW:
        kernel = rng.choice((1, 2, 3, 3, 3))
        stride = rng.choice((1, 1, 1, 2, 3))
        dilation = rng.choice((1, 1, 1, 2))
        span = (kernel - 1) * dilation + 1
        before = rng.randrange(span)
        after = rng.randrange(span)
        # With its padding, the input must be large enough to hold the kernel.
        sizes.append(max(random_size(rng, largest), span - before - after))
        kernels.append(kernel)
        strides.append(stride)
        dilations.append(dilation)
        pads += [before, after]

    input_channels = random_size(rng, _MAX_CHANNELS)
    output_channels = random_size(rng, _MAX_CHANNELS)
    dtype = rng.choice([name for name in soc.product.conv3d if name != "float32"])
    has_bias = rng.random() < 0.5
    batch = rng.choice((1, 1, 2))
    return Conv3DProblem(
        (batch, input_channels, *sizes),
        (output_channels, input_channels, *kernels),
        stride=strides,
        padding=pads,
        dilation=dilations,
        dtype=dtype,
        bias=has_bias,
    )


def _with_operator_features(rng: random.Random, problem: Conv3DProblem) -> Conv3DProblem:
    """Make half of all problems float32 or HF32, and give half of them groups."""
    unchanged = (problem.dtype.name, False)
    dtype, hf32 = rng.choice([unchanged, unchanged, ("float32", False), ("float32", True)])
    groups = 1
    if rng.random() >= 0.5:
        many = max(random_size(rng, _MAX_CHANNELS), 2)
        groups = rng.choice((2, 3, 4, many))

    output_channels, input_channels, *kernel = problem.weight_shape
    inputs_per_group = max(input_channels // groups, 1)
    outputs_per_group = max(output_channels // groups, 1)
    return Conv3DProblem(
        (problem.batch, groups * inputs_per_group, *problem.input_shape[2:]),
        (groups * outputs_per_group, inputs_per_group, *kernel),
        stride=problem.stride,
        padding=problem.padding,
        dilation=problem.dilation,
        dtype=dtype,
        bias=problem.bias,
        groups=groups,
        hf32=hf32,
    )
