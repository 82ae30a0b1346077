"""Rows that are plain convolutions in other words: depthwise, time-first, and 2-D kernel rows.

Each is restated as a row that `framework.py` or `kernel.py` reads. Its tensors then get back the
shapes that the table gave them.
"""

import dataclasses
from collections.abc import Sequence

from ascendjax.conv.problem import as_volume
from ascendjax.core.args import Shape, as_ints
from ascendjax.core.errors import AscendError
from ascendjax.io.tables.description import CaseDescription, InputSpec, OutputSpec, StoredAs
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.conv_rows import framework, kernel
from ascendjax.ops.cube_rows import require_known_attributes
from ascendjax.ops.record import Case, Input, Output, TableOperation


def parse_depthwise(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of aclnnConvDepthwise2d, which has a group for each of the input's channels."""
    x = description.inputs[0] if description.inputs else None
    if x is None or len(x.shape) != 4:
        raise description.error("input_shapes", "the input must have the axes N, C, H and W")
    # The weight's shape gives the kernel's size already.
    attributes = {
        name: value for name, value in description.attributes.items() if name != "kernelSize"
    }
    grouped = dataclasses.replace(description, attributes=attributes | {"groups": x.shape[1]})
    return framework.parse_forward(operation, grouped)


# Tbc stands for the axes of the data: time, batch and channels. Its weight is (K, Cin, Cout).

_DATA = DataFormat.DHWNC
_WEIGHT = DataFormat.DHWCN
_TO_CHANNELS_FIRST = {_DATA: (1, 2, 0), _WEIGHT: (2, 1, 0)}


def parse_tbc(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of aclnnConvTbc."""
    formats = (_DATA, _WEIGHT)
    case = framework.parse_forward(operation, _channels_first(description, formats))
    return _time_first(case, formats, output_formats=(_DATA,))


def parse_tbc_backward(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of aclnnConvTbcBackward, which always gives all three gradients."""
    formats = (_DATA, _DATA, _WEIGHT)
    restated = _channels_first(description, formats)
    case = framework.parse_backward(
        operation, dataclasses.replace(restated, inputs=restated.inputs[:3])
    )
    # The bias is an input too, although no gradient depends on it.
    unread = [
        None if spec is None else Input.from_spec("bias", spec) for spec in description.inputs[3:4]
    ]
    case = dataclasses.replace(case, inputs=[*case.inputs, *unread])
    return _time_first(case, formats, output_formats=(_DATA, _WEIGHT))


def _channels_first(description: CaseDescription, formats: Sequence[DataFormat]) -> CaseDescription:
    """Restate a Tbc row, whose first inputs are in these formats, as one of a 1-D convolution."""
    inputs = list(description.inputs)
    specs = [spec for spec in inputs[: len(formats)] if spec is not None and len(spec.shape) == 3]
    if len(specs) < len(formats):
        raise description.error(
            "input_shapes", f"the first {len(formats)} inputs need three axes each"
        )
    for number, (spec, data_format) in enumerate(zip(specs, formats, strict=True)):
        shape = tuple(spec.shape[axis] for axis in _TO_CHANNELS_FIRST[data_format])
        inputs[number] = spec._replace(shape=shape)

    attributes = dict(description.attributes)
    with description.blaming("attributes"):
        require_known_attributes(attributes, ("pad", "cubeMathType"))
    attributes["padding"] = attributes.pop("pad", 0)
    return dataclasses.replace(description, inputs=inputs, attributes=attributes)


def _time_first(
    case: Case,
    input_formats: Sequence[DataFormat],
    output_formats: Sequence[DataFormat],
) -> Case:
    """Store the first inputs and outputs of a 1-D convolution's case in these formats."""
    inputs = list(case.inputs)
    for number, data_format in enumerate(input_formats):
        tensor = inputs[number]
        assert tensor is not None
        storage = StoredTensor(data_format, (), as_volume(tensor.shape), tensor.dtype)
        inputs[number] = tensor._replace(shape=storage.shape[2:], storage=storage)
    outputs = list(case.outputs)
    for number, data_format in enumerate(output_formats):
        output = outputs[number]
        assert output is not None
        storage = StoredTensor(data_format, (), as_volume(output.shape), output.dtype)
        outputs[number] = output._replace(shapes=[storage.shape[2:]], storage=storage)
    return dataclasses.replace(case, inputs=inputs, outputs=outputs)


# The 2-D kernel.

_VOLUME_FORMATS = {
    "NCHW": ("NCDHW", 2),
    "NHWC": ("NDHWC", 1),
    "HWCN": ("DHWCN", 0),
    "NC1HWC0": ("NDC1HWC0", 1),
    "FRACTAL_Z": ("FRACTAL_Z_3D", None),
}
"""Each format of pictures, with that of volumes and the place at which it has its axis D."""


def parse_conv2dv2(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of the 2-D operator."""
    inputs = list(description.inputs)
    for number, spec in enumerate(inputs[:2]):
        if spec is not None:
            shape, stored_as = _as_a_volume(description, spec.shape, spec.stored_as)
            inputs[number] = spec._replace(shape=shape, stored_as=stored_as)
    stated = description.output(0)
    outputs = []
    if stated.stored_as.data_format is not None:
        _, stored_as = _as_a_volume(description, (), stated.stored_as)
        outputs.append(OutputSpec(stated.dtype, stored_as=stored_as))
    with description.blaming("attributes"):
        attributes = _attributes_of_a_volume(description)
    restated = dataclasses.replace(
        description, inputs=inputs, outputs=outputs, attributes=attributes
    )
    case = kernel.parse_row(kernel.FORWARD, operation, restated)

    with_own_shapes = [
        None if tensor is None or spec is None else tensor._replace(shape=spec.shape)
        for tensor, spec in zip(case.inputs, description.inputs, strict=True)
    ]
    (output,) = case.outputs
    assert output is not None
    return dataclasses.replace(case, inputs=with_own_shapes, outputs=[_as_a_picture(output)])


def _volume_format(description: CaseDescription, name: object) -> tuple[str, int | None]:
    spelling = "NCHW" if name is None or str(name).upper() == "ND" else str(name).upper()
    if spelling not in _VOLUME_FORMATS:
        raise description.error("input_formats", f"{spelling} is not a format for pictures")
    return _VOLUME_FORMATS[spelling]


def _as_a_volume(
    description: CaseDescription, shape: Shape, stored_as: StoredAs
) -> tuple[Shape, StoredAs]:
    """Give a 2-D tensor an axis D of size 1."""
    data_format, place = _volume_format(description, stored_as.data_format)
    original_format, original_place = _volume_format(description, stored_as.original_format)
    original_shape = stored_as.original_shape
    if original_shape is not None:
        original_shape = _inserted(original_shape, original_place, 1)
    return _inserted(shape, place, 1), StoredAs(data_format, original_format, original_shape)


def _inserted(values: Shape, place: int | None, value: int) -> Shape:
    return values if place is None else (*values[:place], value, *values[place:])


def _attributes_of_a_volume(description: CaseDescription) -> dict[str, object]:
    """Give each attribute of a 2-D row an entry for D."""
    attributes = dict(description.attributes)
    data: InputSpec | None = description.inputs[0]
    given = attributes.get("data_format")
    if given is None and data is not None:
        given = data.stored_as.original_format or data.stored_as.data_format
    attributes["data_format"], place = _VOLUME_FORMATS[
        "NHWC" if str(given).upper() == "NHWC" else "NCHW"
    ]
    for name in ("strides", "dilations", "pads"):
        if name not in attributes:
            continue
        values = as_ints(attributes[name], name)
        if len(values) != 4:
            raise AscendError(f"{name}={list(values)} must have four entries")
        attributes[name] = (0, 0, *values) if name == "pads" else _inserted(values, place, 1)
    return attributes


def _as_a_picture(output: Output) -> Output:
    """Take the axis D out of the shape in which an output's file holds it."""
    assert output.storage is not None
    place = dict(_VOLUME_FORMATS.values())[output.storage.data_format.name]
    assert place is not None
    return output._replace(shapes=[output.shape[:place] + output.shape[place + 1 :]])
