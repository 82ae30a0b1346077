"""Reading the rows of the chip's four operators: forward, the two gradients, and transposed.

Tensors go by their roles in the forward convolution, as `reference_spec.py` explains.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem, Padding, mode_of, transposed_problem
from ascendjax.core.args import Shape, as_enum, as_flag, as_int, as_ints
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import MODES
from ascendjax.io.tables.description import CaseDescription, InputSpec, TableError, Unmodelled
from ascendjax.layout.convert import checked_groups, logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat, default_c0
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops import cube_rows
from ascendjax.ops.conv_rows.axis_order import AxisOrder, order_by_attribute, order_by_tensors
from ascendjax.ops.conv_rows.case import convolution_case
from ascendjax.ops.record import Case, Input, Output, TableOperation
from ascendjax.ops.reference_spec import OPERAND_ROLES, ReferenceSpec, shape_for_role

_COMMON_ATTRIBUTES = (
    "strides",
    "pads",
    "dilations",
    "data_format",
    "enable_hf32",
    "groups",
    "offset_x",
    "pad_mode",
    "padding",
)


class Operator(NamedTuple):
    """The form of one operator's rows."""

    inputs: tuple[str, ...]
    """The roles of its inputs, in the table's order. "sizes" is a tensor of the result's shape."""
    result: str
    """The role of its output."""
    sizes_attribute: str | None = None
    """The attribute that gives the result's shape, since a table has no values for "sizes"."""
    is_transposed: bool = False
    unmodelled_inputs: int = 0
    """How many scales and offsets follow `inputs`. The kit wants them listed even when absent."""

    @property
    def operands(self) -> tuple[str, str]:
        """The roles of the two tensors that it multiplies."""
        return OPERAND_ROLES[self.result]

    @property
    def attributes(self) -> list[str]:
        """The names of all attributes that its rows may have."""
        names = list(_COMMON_ATTRIBUTES)
        if self.sizes_attribute is not None:
            names.append(self.sizes_attribute)
        if self.is_transposed:
            names.append("output_padding")
        return names


FORWARD = Operator(inputs=("input", "weight", "bias"), result="output", unmodelled_inputs=3)
BACKPROP_INPUT = Operator(
    inputs=("sizes", "weight", "output"), result="input", sizes_attribute="input_size"
)
BACKPROP_FILTER = Operator(
    inputs=("input", "sizes", "output"), result="weight", sizes_attribute="filter_size"
)
TRANSPOSE = Operator(
    inputs=("sizes", "output", "weight", "bias"),
    result="input",
    sizes_attribute="input_size",
    is_transposed=True,
    unmodelled_inputs=1,
)


def parse_row(operator: Operator, operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of one of the four operators, and make a case of it."""
    specs = _input_specs(operator, description)
    with description.blaming("attributes"):
        cube_rows.require_known_attributes(description.attributes, operator.attributes)
        groups = as_int(description.attributes.get("groups", 1), "groups", low=1)

    storages = {}
    for role in operator.operands:
        index = operator.inputs.index(role)
        own_groups = groups if role == "weight" else 1
        storages[role] = _input_storage(description, index, specs[role], own_groups)
    problem, sizes = _read_in_a_fitting_order(operator, description, storages, groups)

    # The operators have no function that names their inputs, so each is named for its role.
    inputs: list[Input | None] = [None] * len(description.inputs)
    for role, spec in specs.items():
        tensor = cube_rows.cube_input(role, spec, storages.get(role))
        if role == "sizes":
            tensor = tensor._replace(fixed_values=sizes)
        inputs[operator.inputs.index(role)] = tensor
    reference_spec = ReferenceSpec(
        problem=problem,
        result=operator.result,
        parameters={role: role for role in specs if role != "sizes"},
        modes=(mode_of(problem, description.soc),),
    )
    storage = _output_storage(operator, description, problem, storages[operator.operands[0]])
    output = Output(storage.dtype, storage.shapes, storage, reference_spec=reference_spec)
    with description.blaming("input_shapes"):
        return convolution_case(inputs, [output])


def _input_specs(operator: Operator, description: CaseDescription) -> dict[str, InputSpec]:
    """Return the row's inputs by role, after checking that they are complete and modelled."""
    specs = {
        role: spec
        for role, spec in zip(operator.inputs, description.inputs, strict=False)
        if spec is not None
    }
    if any(role not in specs for role in operator.operands):
        needs = "an input and a filter" if operator is FORWARD else "3 inputs"
        raise description.error("input_shapes", f"this convolution needs {needs}")

    first, second = (specs[role] for role in operator.operands)
    # Only the forward convolution takes integers.
    if operator is not FORWARD or first.dtype not in MODES or first.dtype != second.dtype:
        cube_rows.require_float_modes([first, second], "a convolution")
    offset = description.attributes.get("offset_x", 0)
    if offset != 0:
        raise Unmodelled(f"offset_x={offset!r} is not modelled")
    if first.dtype != second.dtype:
        raise Unmodelled(f"Conv3D of {first.dtype} with {second.dtype} is not modelled")
    bias = specs.get("bias")
    bias_types = (
        (first.dtype, np.float32) if is_float(first.dtype) else (MODES[first.dtype].bias_dtype,)
    )
    if bias is not None and bias.dtype not in bias_types:
        raise Unmodelled(f"a {bias.dtype} bias with {first.dtype} data is not modelled")
    if any(description.inputs[len(operator.inputs) :]):
        raise Unmodelled("scale and offset inputs are not modelled")
    sizes = specs.get("sizes")
    if sizes is not None and (sizes.shape != (5,) or sizes.dtype.kind != "i"):
        raise description.error("input_shapes", f"{operator.sizes_attribute} must be five integers")
    return specs


def _read_in_a_fitting_order(
    operator: Operator,
    description: CaseDescription,
    storages: Mapping[str, StoredTensor],
    groups: int,
) -> tuple[Conv3DProblem, Shape]:
    """Read the row in the first order of axes under which its attributes fit its tensors."""
    orders = _axis_orders(operator, description)
    if len(orders) == 1:
        return _problem_and_sizes(operator, description, storages, groups, orders[0])

    stated_shape = description.output(0).shape
    readings = []
    errors = []
    for order in orders:
        try:
            problem, sizes = _problem_and_sizes(operator, description, storages, groups, order)
        except TableError as error:
            errors.append(error)
            continue
        output = _output_storage(operator, description, problem, storages[operator.operands[0]])
        if stated_shape is None or stated_shape in output.shapes:
            return problem, sizes
        readings.append((problem, sizes))
    if not readings:
        raise errors[0]
    # Only the output's shape is at odds with this one, which the caller reports.
    return readings[0]


def _axis_orders(operator: Operator, description: CaseDescription) -> list[AxisOrder]:
    """List the orders in which a row's attributes may be meant, with the operator's own first."""
    index = operator.inputs.index(operator.operands[0])
    data = description.inputs[index]
    assert data is not None
    result = description.output(0).stored_as
    attribute = description.attributes.get("data_format")
    if attribute is not None and sorted(str(attribute).upper()) != sorted("NCDHW"):
        message = f"data_format={str(attribute).upper()!r} must be NCDHW or NDHWC"
        raise description.error("attributes", message)
    has_datas_layout = operator.result != "weight"
    by_attribute = order_by_attribute(attribute, result, has_datas_layout)
    by_tensors = order_by_tensors(attribute, data.stored_as, result, has_datas_layout)
    if by_attribute == by_tensors:
        return [by_attribute]
    if operator is not FORWARD:
        return [by_tensors, by_attribute]
    if attribute is None:
        return [by_attribute, by_tensors]
    return [by_attribute]


def _problem_and_sizes(
    operator: Operator,
    description: CaseDescription,
    storages: Mapping[str, StoredTensor],
    groups: int,
    order: AxisOrder,
) -> tuple[Conv3DProblem, Shape]:
    """Return the forward convolution behind the row, and the values of its tensor of sizes."""
    attributes = description.attributes
    dtype = storages[operator.operands[0]].dtype
    shapes = {role: storage.logical for role, storage in storages.items()}
    sizes: Shape = ()
    with description.blaming("attributes"):
        stride = _along_dhw(attributes, "strides", order.steps, default=1)
        dilation = _along_dhw(attributes, "dilations", order.steps, default=1)
        padding = _padding(attributes)
        output_padding = _along_dhw(attributes, "output_padding", order.steps, default=0)
        allows_hf32 = as_flag(attributes.get("enable_hf32", False), "enable_hf32")
        hf32 = allows_hf32 and dtype == np.float32
        name = operator.sizes_attribute
        if name is not None:
            sizes = as_ints(attributes.get(name), name)
            if len(sizes) != 5:
                raise AscendError(f"{name}={list(sizes)} must have five entries")
            shapes[operator.result] = logical_shape(name, sizes, order.sizes)

    with description.blaming("input_shapes"):
        problem = Conv3DProblem(
            shapes["input"],
            shapes["weight"],
            stride=stride,
            padding=padding,
            dilation=dilation,
            dtype=dtype,
            groups=groups,
            hf32=hf32,
        )
        given = shapes.get("output", problem.output_shape)
        fits = given == problem.output_shape
        if not fits and operator.is_transposed:
            # Output padding can make the result so large that more outputs would fit in it.
            fits = problem == transposed_problem(
                given,
                problem.weight_shape,
                stride=stride,
                padding=problem.padding,
                output_padding=output_padding,
                dilation=dilation,
                dtype=dtype,
                groups=groups,
                hf32=hf32,
            )
        if not fits:
            index = operator.inputs.index("output")
            raise AscendError(
                f"the other sizes make tensor {index} {problem.output_shape}, not {given}"
            )
    return problem, sizes


def _along_dhw(attributes: Mapping[str, object], name: str, order: str, default: int) -> Shape:
    """Return the entries for D, H and W of an attribute that has one for each of five axes.

    Those for N and C must be `default`, and no entry may be less.
    """
    values = as_ints(attributes.get(name, [default] * 5), name)
    if len(values) == 5:
        by_axis = dict(zip(order, values, strict=True))
        if by_axis["N"] == default and by_axis["C"] == default and min(values) >= default:
            return by_axis["D"], by_axis["H"], by_axis["W"]
    entries = "positive entries" if default > 0 else "entries"
    raise AscendError(
        f"{name}={list(values)} must have five {entries} in {order} order, {default} for N and C"
    )


def _padding(attributes: Mapping[str, object]) -> Padding:
    """Return the row's padding as `Conv3DProblem` takes it: a name, or a size for each side."""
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
    """Return the five-axis format that a table names, or None if it gives none or ND."""
    if name is None:
        return None
    data_format = as_enum(DataFormat, name, "a format")
    if data_format is DataFormat.ND:
        return None
    if len(LAYOUTS[data_format].axes) != 5:
        raise AscendError(f"{data_format.name} is not a format for volumes")
    return data_format


def _c0(dtype: np.dtype, stored_shape: Shape | None, default: int) -> int:
    """Return the channels in a block. Tables give float32 blocks of either 8 or 16."""
    if dtype == np.float32 and stored_shape and stored_shape[-1] in (8, 16):
        return stored_shape[-1]
    return default


def _input_storage(
    description: CaseDescription, index: int, spec: InputSpec, groups: int
) -> StoredTensor:
    """Work out the format and the logical shape of the row's input number `index`."""
    with description.blaming("input_formats"):
        data_format = _volume_format(spec.stored_as.data_format) or DataFormat.NCDHW
    if LAYOUTS[data_format].is_blocked:
        # A blocked shape hides the real sizes, so they come from the "original" columns.
        with description.blaming("input_ori_formats"):
            plain_format = _volume_format(spec.stored_as.original_format) or DataFormat.NCDHW
        plain_shape = spec.stored_as.original_shape
        shape_column = "input_ori_shapes"
    else:
        plain_format = data_format
        plain_shape = spec.shape
        shape_column = "input_shapes"

    c0 = _c0(spec.dtype, spec.shape, default_c0(spec.dtype))
    with description.blaming(shape_column):
        if plain_shape is None or len(plain_shape) != 5:
            raise AscendError(
                f"tensor {index} needs five sizes in {plain_format.name}, not {plain_shape}"
            )
        shape = logical_shape("the row", plain_shape, plain_format)
        storage = _storage(data_format, shape, spec.dtype, c0, groups)
    if spec.shape not in storage.shapes:
        message = f"tensor {index} is {storage.shape} in its format, not {spec.shape}"
        raise description.error("input_shapes", message)
    return storage


def _output_storage(
    operator: Operator, description: CaseDescription, problem: Conv3DProblem, first: StoredTensor
) -> StoredTensor:
    """Work out how the output is stored. Unless the row says, it is like the `first` operand."""
    is_blocked = LAYOUTS[first.data_format].is_blocked
    if operator.result == "weight":
        default_format = DataFormat.FRACTAL_Z_3D if is_blocked else DataFormat.NCDHW
        dtype = np.dtype("float32")
        groups = problem.groups
    else:
        default_format = first.data_format
        dtype = problem.precision.output_dtype
        groups = 1

    spec = description.output(0)
    keeps_lanes = is_blocked and is_float(first.dtype)
    c0 = _c0(dtype, spec.shape, first.lanes if keeps_lanes else problem.precision.output_c0)
    with description.blaming("output_formats"):
        data_format = _volume_format(spec.stored_as.data_format) or default_format
        return _storage(data_format, shape_for_role(problem, operator.result), dtype, c0, groups)


def _storage(
    data_format: DataFormat, shape: Shape, dtype: np.dtype, c0: int, groups: int
) -> StoredTensor:
    """Describe a tensor, with `c0` and `groups` only where its format depends on them."""
    storage = StoredTensor(data_format, (), shape, dtype)
    if data_format is DataFormat.FRACTAL_Z_3D:
        groups = checked_groups("the row", groups, [data_format], shape, c0)
        storage = dataclasses.replace(storage, groups=groups)
    if LAYOUTS[data_format].is_blocked:
        storage = dataclasses.replace(storage, c0=c0)
    return storage
