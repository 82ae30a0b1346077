"""The rows of int8 convolutions with a scale: reading them, and generating random ones.

Each is read as a row of the plain forward convolution, to which the scale is then added.
"""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ascendjax.conv.quantised import padding_value
from ascendjax.core.args import as_int
from ascendjax.core.chips import get_soc
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import listed
from ascendjax.cube.mode import BFLOAT16, FLOAT16, INT8
from ascendjax.cube.scaling import integer_bias_types, scaled_mode
from ascendjax.io.tables.description import CaseDescription, InputSpec, OutputSpec, Unmodelled
from ascendjax.ops import cube_rows, random_rows
from ascendjax.ops.conv_rows import framework, kernel
from ascendjax.ops.conv_rows.case import convolution_case
from ascendjax.ops.conv_rows.generate import attributes_of
from ascendjax.ops.conv_rows.random_layers import small_layer
from ascendjax.ops.record import Case, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.ops.reference_spec import ReferenceSpec

_IGNORED_ATTRIBUTES = (
    "roundMode",
    "round_mode",
    "dtype",
    "input_dtype",
    "weight_dtype",
    "output_dtype",
    "outputPadding",
)
"""These act only on types that are not modelled, or repeat what the row's columns say."""
_OFFSET_ATTRIBUTES = ("offsetx", "offset_x")
_E2E_SPELLINGS = {"strides": "stride", "pads": "padding", "dilations": "dilation"}


def parse_conv3dv2(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of the forward operator, which has a scale if its data is int8."""
    has_scale = len(description.inputs) > 3 and description.inputs[3] is not None
    first = description.inputs[0]
    if first is None or first.dtype != INT8.operand_dtype or not has_scale:
        return kernel.parse_row(kernel.FORWARD, operation, description)
    return _parse(operation, description, ("bias", "scale"), _read_kernel_row)


def parse_quant_conv3d(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of the 950's quantised operator, whose scale comes before its bias."""
    return _parse(operation, description, ("scale", "bias"), _read_kernel_row)


def parse_aclnn(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of aclnnQuantConvolution."""
    return _parse(operation, description, ("bias", "scale"), _read_framework_row)


def parse_e2e(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of PyTorch's quantised 2-D convolution."""
    attributes = {
        _E2E_SPELLINGS.get(name, name): value for name, value in description.attributes.items()
    }
    renamed = dataclasses.replace(description, attributes=attributes)
    return _parse(operation, renamed, ("scale", "bias"), _read_framework_row)


def _read_kernel_row(operation: TableOperation, description: CaseDescription) -> Case:
    # With a scale, A2 takes blocked inputs and still gives a plain result.
    stored_as = description.output(0).stored_as
    stored_as = stored_as._replace(data_format=stored_as.data_format or "NCDHW")
    plain = dataclasses.replace(description, outputs=[OutputSpec(stored_as=stored_as)])
    return kernel.parse_row(kernel.FORWARD, operation, plain)


def _read_framework_row(operation: TableOperation, description: CaseDescription) -> Case:
    if description.attributes.get("transposed"):
        raise Unmodelled("a transposed convolution of int8 is not modelled")
    return framework.forward_case(description)


def _parse(
    operation: TableOperation,
    description: CaseDescription,
    order: Sequence[str],
    read_plain: Callable[[TableOperation, CaseDescription], Case],
) -> Case:
    """Make a case of a row. `order` names the two inputs that follow the data and the weight."""
    operands = description.inputs[:2]
    others = dict(zip(order, description.inputs[2:], strict=False))
    scale = others.get("scale")
    bias = others.get("bias")
    if len(operands) < 2 or None in operands or scale is None:
        raise description.error("input_shapes", "the inputs must be data, a weight and a scale")
    for spec in operands:
        if spec is not None and spec.dtype != INT8.operand_dtype:
            raise Unmodelled(f"a quantised convolution of {spec.dtype} is not modelled")

    left_out = _IGNORED_ATTRIBUTES + _OFFSET_ATTRIBUTES
    attributes = {
        name: value for name, value in description.attributes.items() if name not in left_out
    }
    plain = read_plain(
        operation, dataclasses.replace(description, inputs=operands, attributes=attributes)
    )
    (sums,) = plain.outputs
    assert sums is not None

    is_from_a_framework = read_plain is _read_framework_row
    output = _scaled_output(description, sums, scale, bias, is_from_a_framework)
    inputs = list(plain.inputs[:2])
    with description.blaming("input_shapes"):
        for number, spec in enumerate(description.inputs[2:]):
            # An offset may follow. It is drawn and stored, but no operator reads it.
            role = order[number] if number < len(order) else f"offset {number}"
            if spec is None:
                inputs.append(None)
            elif role == "scale":
                channels = _logical_channels(sums)
                inputs.append(cube_rows.scale_input(spec, channels, is_from_a_framework))
            else:
                inputs.append(cube_rows.cube_input(role, spec))
        return convolution_case(inputs, [output])


def _logical_channels(output: Output) -> int:
    assert output.storage is not None
    return output.storage.logical[1]


def _scaled_output(
    description: CaseDescription,
    sums: Output,
    scale: InputSpec,
    bias: InputSpec | None,
    is_from_a_framework: bool,
) -> Output:
    """Turn the output of the plain convolution into that of the scaled one."""
    spec = sums.reference_spec
    assert isinstance(spec, ReferenceSpec)
    assert sums.storage is not None
    dtype = _output_dtype(description, bias)
    # For anything but a volume, a framework packs a float32 scale itself.
    is_packed = not is_float(scale.dtype) or (is_from_a_framework and len(sums.shape) < 5)
    mode = scaled_mode("the row", is_packed, dtype)
    if bias is not None and bias.dtype not in integer_bias_types(mode):
        known = listed(integer_bias_types(mode), "or")
        raise Unmodelled(
            f"with this scale, a {bias.dtype} bias is not modelled, but one of {known}"
        )

    with description.blaming("attributes"):
        offset = _offset_x(description.attributes)
    parameters = {**spec.parameters, "scale": "scale"}
    if bias is not None:
        parameters["bias"] = "bias"
    scaled = dataclasses.replace(
        spec,
        parameters=parameters,
        modes=(mode,),
        output_dtypes=(),
        padding_value=padding_value(mode, offset),
    )
    storage = dataclasses.replace(sums.storage, dtype=dtype, c0=None)
    shapes = sums.shapes if is_from_a_framework else storage.shapes
    return Output(dtype, shapes, storage, reference_spec=scaled)


def _output_dtype(description: CaseDescription, bias: InputSpec | None) -> np.dtype:
    """Return the type that the row states. ATK's state none, and are told apart by their bias."""
    stated = description.output(0).dtype
    if stated is None:
        has_bfloat16_bias = bias is not None and bias.dtype == BFLOAT16.output_dtype
        return (BFLOAT16 if has_bfloat16_bias else FLOAT16).output_dtype
    if stated not in (FLOAT16.output_dtype, BFLOAT16.output_dtype):
        raise Unmodelled(f"scaling int8 sums to {stated} is not modelled")
    return stated


def _offset_x(attributes: Mapping[str, object]) -> int:
    for name in _OFFSET_ATTRIBUTES:
        if name in attributes:
            return as_int(attributes[name], name, low=-128, high=127)
    return 0


def generate_row(rng: random.Random, options: GeneratorOptions) -> Cells:
    """Return a random row of `quant_conv3d` in NCDHW, with scales under which nothing overflows."""
    scale_dtype, bias_dtype, result_dtype = cube_rows.random_scaling(rng)
    is_packed = scale_dtype == "uint64"
    # Only the fixpipe path has groups, and can do without a bias. The shapes suit any chip.
    layer_options = options._replace(soc=get_soc("A2"), operator=is_packed)
    layer = small_layer(kernel.FORWARD, rng, layer_options)
    problem = dataclasses.replace(layer, dtype=as_dtype("int8"), hf32=False)
    has_bias = problem.bias or not is_packed

    attributes = attributes_of(kernel.FORWARD, problem)
    if is_packed:
        attributes["offset_x"] = rng.choice((0, rng.randint(-128, 127)))
    channels = (problem.weight_shape[0],)
    distributions = [
        random_rows.FULL_RANGE,
        random_rows.FULL_RANGE,
        cube_rows.scale_distribution(math.prod(problem.weight_shape[1:])),
        cube_rows.integer_bias_distribution(bias_dtype),
    ]
    return {
        "input_dtypes": ("int8", "int8", scale_dtype, bias_dtype if has_bias else None, None),
        "input_shapes": (
            problem.input_shape,
            problem.weight_shape,
            channels,
            channels if has_bias else None,
            None,
        ),
        "input_formats": ("NCDHW", "NCDHW", "ND", "ND", "ND"),
        "output_dtypes": (result_dtype,),
        "output_shapes": (problem.output_shape,),
        "output_formats": ("NCDHW",),
        "attributes": attributes,
        **random_rows.distribution_cells(distributions),
    }
