"""The rows of the four operators: forward, the two gradients, and transposed."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem, Padding, transposed_problem
from ascendjax.core.args import Shape, as_enum, as_flag, as_int, as_ints
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.tables.description import CaseDescription, InputSpec, StoredAs, Unmodelled
from ascendjax.layout.convert import checked_groups, logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat, default_c0
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.conv_rows.recipes import Recipe, case_of, hf32_of, require_floats, slot_of
from ascendjax.ops.record import Case, Output, Slot, TableOperation

_ATTRIBUTES = (
    *("strides", "pads", "dilations", "data_format", "enable_hf32"),
    *("groups", "offset_x", "pad_mode", "padding"),
)


class Kind(NamedTuple):
    """One operator. Its tensors go by their parts in the forward convolution."""

    inputs: tuple[str, ...]
    """In the table's order. "sizes" holds the result's shape, and so does the first attribute."""
    wanted: str
    own_attributes: tuple[str, ...] = ()

    @property
    def operands(self) -> list[str]:
        """In the order of a `Reference`."""
        order = ("output", "weight") if self.wanted == "input" else ("input", "weight", "output")
        return [name for name in order if name != self.wanted]


FORWARD = Kind(("input", "weight", "bias"), "output")
BACKPROP_INPUT = Kind(("sizes", "weight", "output"), "input", ("input_size",))
BACKPROP_FILTER = Kind(("input", "sizes", "output"), "weight", ("filter_size",))
TRANSPOSE = Kind(("sizes", "output", "weight", "bias"), "input", ("input_size", "output_padding"))


def parse(kind: Kind, operation: TableOperation, description: CaseDescription) -> Case:
    specs, attributes = _inputs(kind, description), description.attributes
    with description.blaming("attributes"):
        if unknown := [repr(k) for k in attributes if k not in _ATTRIBUTES + kind.own_attributes]:
            known = listed(_ATTRIBUTES + kind.own_attributes)
            raise AscendError(f"unknown attribute {listed(unknown)}; use {known}")
        groups = as_int(attributes.get("groups", 1), "groups", low=1)
    stored = {
        name: _input_storage(
            description, kind.inputs.index(name), specs[name], groups if name == "weight" else 1
        )
        for name in kind.operands
    }
    problem, sizes = _problem(kind, description, stored, groups)
    output = _output_storage(kind, description, problem, stored[kind.operands[0]])

    slots: list[Slot | None] = [None] * len(description.inputs)
    for name, spec in specs.items():
        slot = slot_of(name, spec, stored.get(name))
        slots[kind.inputs.index(name)] = slot._replace(contents=sizes) if name == "sizes" else slot
    precision = hf32_of(description.soc) if problem.hf32 else problem.precision
    left, right = kind.operands
    recipe = Recipe(left, right, "bias", problem, kind.wanted, (precision,))
    with description.blaming("input_shapes"):
        return case_of(slots, [recipe], [Output(output.dtype, output.shapes, output)])


def _inputs(kind: Kind, description: CaseDescription) -> dict[str, InputSpec]:
    specs = {k: spec for k, spec in zip(kind.inputs, description.inputs, strict=False) if spec}
    if not specs.keys() >= set(kind.operands):
        needs = "an input and a filter" if kind is FORWARD else f"{len(kind.inputs[:3])} inputs"
        raise description.error("input_shapes", f"this convolution needs {needs}")
    left, right, bias = (specs.get(name) for name in (*kind.operands, "bias"))
    assert left is not None
    assert right is not None
    require_floats(left, right)
    if (offset := description.attributes.get("offset_x", 0)) != 0:
        raise Unmodelled(f"offset_x={offset!r} is not modelled")
    if left.dtype != right.dtype:
        raise Unmodelled(f"Conv3D of {left.dtype} with {right.dtype} is not modelled")
    if bias is not None and bias.dtype not in (left.dtype, np.float32):
        raise Unmodelled(f"a {bias.dtype} bias with {left.dtype} data is not modelled")
    if any(description.inputs[len(kind.inputs) :]):
        raise Unmodelled("scale and offset inputs are not modelled")
    if "sizes" in specs and (specs["sizes"].shape != (5,) or specs["sizes"].dtype.kind != "i"):
        raise description.error("input_shapes", f"{kind.own_attributes[0]} must be five integers")
    return specs


def _problem(
    kind: Kind, description: CaseDescription, stored: Mapping[str, StoredTensor], groups: int
) -> tuple[Conv3DProblem, Shape]:
    """The forward convolution, and what the tensor of sizes holds."""
    attributes, dtype = description.attributes, stored[kind.operands[0]].dtype
    shapes, sizes = {name: storage.logical for name, storage in stored.items()}, Shape()
    with description.blaming("attributes"):
        stride, dilation = (_along_dhw(attributes, key, 1) for key in ("strides", "dilations"))
        padding, extra = _padding(attributes), _along_dhw(attributes, "output_padding", 0)
        hf32 = as_flag(attributes.get("enable_hf32", False), "enable_hf32") and dtype == np.float32
        if kind is not FORWARD:
            name = kind.own_attributes[0]
            sizes = as_ints(attributes.get(name), name)
            if len(sizes) != 5:
                raise AscendError(f"{name}={list(sizes)} must have five entries")
            shapes[kind.wanted] = logical_shape(name, sizes, _format_of_sizes(kind, description))
    with description.blaming("input_shapes"):
        problem = Conv3DProblem(
            shapes["input"],
            shapes["weight"],
            stride,
            padding,
            dilation,
            dtype,
            groups=groups,
            hf32=hf32,
        )
        given = shapes.get("output", problem.output_shape)
        steps = stride, problem.padding, extra, dilation, dtype, groups, hf32
        fits = given == problem.output_shape or (
            kind is TRANSPOSE and transposed_problem(given, shapes["weight"], *steps) == problem
        )
        if not fits:
            index = kind.inputs.index("output")
            raise AscendError(
                f"the other sizes make tensor {index} {problem.output_shape}, not {given}"
            )
    return problem, sizes


def _format_of_sizes(kind: Kind, description: CaseDescription) -> DataFormat:
    """The result's format before it was blocked."""
    stored_as = description.output(0).stored_as
    by_attribute = description.attributes.get("data_format") if kind.wanted == "input" else None
    formats = map(_volume_format, (stored_as.data_format, stored_as.original_format, by_attribute))
    return next((f for f in formats if f and not LAYOUTS[f].is_blocked), DataFormat.NCDHW)


def _along_dhw(attributes: Mapping[str, object], key: str, neutral: int) -> Shape:
    order = str(attributes.get("data_format", "NCDHW")).upper()
    if sorted(order) != sorted("NCDHW"):
        raise AscendError(f"data_format={order!r} must be NCDHW or NDHWC")
    values = as_ints(attributes.get(key, [neutral] * 5), key)
    by_axis = dict(zip(order, values, strict=False))
    if len(values) != 5 or not by_axis["N"] == by_axis["C"] == min(values) == neutral:
        raise AscendError(
            f"{key}={list(values)} must have five {'positive ' * neutral}entries in {order} order, "
            f"{neutral} for N and C"
        )
    return tuple(by_axis[axis] for axis in "DHW")


def _padding(attributes: Mapping[str, object]) -> Padding:
    mode = str(attributes.get("pad_mode") or attributes.get("padding") or "SPECIFIC").upper()
    if mode in ("SAME", "SAME_UPPER", "SAME_LOWER", "VALID"):
        return mode.removesuffix("_UPPER")
    if mode not in ("SPECIFIC", "EXPLICIT"):
        raise Unmodelled(f"pad_mode={mode!r} is not modelled")
    pads = as_ints(attributes.get("pads", [0] * 6), "pads")
    if len(pads) != 6 or min(pads) < 0:
        raise AscendError(f"pads={list(pads)} must have six entries, 0 or more")
    return pads


def _volume_format(name: object) -> DataFormat | None:
    """None if the table leaves it open."""
    data_format = DataFormat.ND if name is None else as_enum(DataFormat, name, "a format")
    if data_format is not DataFormat.ND and len(LAYOUTS[data_format].axes) != 5:
        raise AscendError(f"{data_format.name} is not a format for volumes")
    return None if data_format is DataFormat.ND else data_format


def _lanes(dtype: np.dtype, shape: Shape | None, usual: int) -> int:
    """Tables give float32 blocks of either 8 or 16."""
    return shape[-1] if dtype == np.float32 and shape and shape[-1] in (8, 16) else usual


def _input_storage(
    description: CaseDescription, index: int, spec: InputSpec, groups: int
) -> StoredTensor:
    stored_as: StoredAs = spec.stored_as
    with description.blaming("input_formats"):
        stored = plain = _volume_format(stored_as.data_format) or DataFormat.NCDHW
    shape: Shape | None = spec.shape
    part = "input_shapes"
    if LAYOUTS[stored].is_blocked:
        with description.blaming("input_ori_formats"):
            plain = _volume_format(stored_as.original_format) or DataFormat.NCDHW
        shape, part = stored_as.original_shape, "input_ori_shapes"
    lanes = _lanes(spec.dtype, spec.shape, default_c0(spec.dtype))
    with description.blaming(part):
        if shape is None or len(shape) != 5:
            raise AscendError(f"tensor {index} needs five sizes in {plain.name}, not {shape}")
        storage = _storage(
            stored, logical_shape("the row", shape, plain), spec.dtype, lanes, groups
        )
    if spec.shape not in storage.shapes:
        message = f"tensor {index} is {storage.shape} in its format, not {spec.shape}"
        raise description.error("input_shapes", message)
    return storage


def _output_storage(
    kind: Kind, description: CaseDescription, problem: Conv3DProblem, left: StoredTensor
) -> StoredTensor:
    """By default, in the format of the first operand."""
    _, shape, stored_as = description.output(0)
    usual, dtype, groups = left.data_format, problem.dtype, 1
    is_blocked = LAYOUTS[usual].is_blocked
    if kind.wanted == "weight":
        usual = DataFormat.FRACTAL_Z_3D if is_blocked else DataFormat.NCDHW
        dtype, groups = np.dtype("float32"), problem.groups
    lanes = _lanes(dtype, shape, left.lanes if is_blocked else problem.precision.c0)
    with description.blaming("output_formats"):
        data_format = _volume_format(stored_as.data_format) or usual
        return _storage(data_format, getattr(problem, f"{kind.wanted}_shape"), dtype, lanes, groups)


def _storage(
    data_format: DataFormat, shape: Shape, dtype: np.dtype, lanes: int, groups: int
) -> StoredTensor:
    plain = StoredTensor(data_format, (), shape, dtype)
    if data_format is DataFormat.FRACTAL_Z_3D:
        plain = dataclasses.replace(
            plain, groups=checked_groups("the row", groups, [data_format], shape, lanes)
        )
    return dataclasses.replace(plain, c0=lanes) if LAYOUTS[data_format].is_blocked else plain
