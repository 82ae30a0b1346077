"""Generating random legal rows of the chip's four convolution operators."""

import random
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.core.args import Shape
from ascendjax.ops import random_rows
from ascendjax.ops.conv_rows.covering_layers import covering_layer
from ascendjax.ops.conv_rows.kernel import Operator
from ascendjax.ops.conv_rows.random_layers import small_layer
from ascendjax.ops.random_rows import Distribution
from ascendjax.ops.record import Cells, GeneratorOptions
from ascendjax.ops.reference_spec import shape_for_role


class _Tensor(NamedTuple):
    """What a row says about one tensor. All three are None for an absent one."""

    dtype: str | None = None
    shape: Shape | None = None
    data_format: str | None = None


def generate_row(operator: Operator, rng: random.Random, options: GeneratorOptions) -> Cells:
    """Return a random row of the operator, but for the names of the case and of the operation."""
    return _row_of(operator, small_layer(operator, rng, options), rng, options)


def generate_covering_row(
    operator: Operator, rng: random.Random, options: GeneratorOptions, turn: int
) -> Cells:
    """Return such a row with a layer that reaches some of a kernel's loops. `turn` picks which."""
    return _row_of(operator, covering_layer(operator, rng, options, turn), rng, options)


def _row_of(
    operator: Operator, problem: Conv3DProblem, rng: random.Random, options: GeneratorOptions
) -> Cells:
    """Spell a layer out as a row of the operator, and pick distributions for its inputs."""
    inputs, output = _tensors(operator, problem, blocked=options.device_layout)
    cells: Cells = {
        "input_dtypes": tuple(tensor.dtype for tensor in inputs),
        "input_shapes": tuple(tensor.shape for tensor in inputs),
        "input_formats": tuple(tensor.data_format for tensor in inputs),
        "output_dtypes": (output.dtype,),
        "output_shapes": (output.shape,),
        "output_formats": (output.data_format,),
        "attributes": attributes_of(operator, problem),
    }
    if options.device_layout:
        plain_inputs, plain_output = _tensors(operator, problem, blocked=False)
        cells["input_ori_shapes"] = tuple(tensor.shape for tensor in plain_inputs)
        cells["input_ori_formats"] = tuple(tensor.data_format for tensor in plain_inputs)
        cells["output_ori_shapes"] = (plain_output.shape,)
        cells["output_ori_formats"] = (plain_output.data_format,)
    return cells | random_rows.distribution_cells(_distributions(operator, rng, options.data))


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
    inputs += [_Tensor()] * operator.unmodelled_inputs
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


def attributes_of(operator: Operator, problem: Conv3DProblem) -> Cells:
    """Spell out a layer's stride, padding and so on, as the operator's attributes."""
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
