"""Reading the rows of the convolution that frameworks call, and of its backward pass.

Their attributes have PyTorch's meaning. A 1-D or 2-D row is computed as a volume whose depth, and
perhaps height, is 1.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem, as_volume, transposed_problem
from ascendjax.core.args import Shape, as_flag, as_int, as_ints
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import FLOAT32, MODES, CubeMode
from ascendjax.io.tables.description import CaseDescription, InputSpec, Unmodelled
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops import cube_rows
from ascendjax.ops.conv_rows.case import convolution_case
from ascendjax.ops.record import Case, Input, Output, TableOperation
from ascendjax.ops.reference_spec import ReferenceSpec, shape_for_role

_PLAIN_FORMATS = ("NONE", "ND", "NCL", "NCW", "NCHW", "NCDHW")
_ATTRIBUTES = (
    "stride",
    "padding",
    "dilation",
    "transposed",
    "outputPadding",
    "output_padding",
    "groups",
    "cubeMathType",
    "biasSizes",
    "outputMask",
    "enable_hf32",  # Some rows have this, though no call takes it.
)


class _Layer(NamedTuple):
    """A framework's layer, which takes a tensor x and gives a tensor y."""

    problem: Conv3DProblem
    """The convolution. For a transposed layer, it is the one whose input gradient the layer is."""
    is_transposed: bool
    modes: tuple[CubeMode, ...]
    """The modes in which the device may run it. The golden follows the first."""
    rank: int
    """The number of axes that its tensors have in the table."""

    @property
    def x_role(self) -> str:
        """The role that x has in `problem`. A transposed layer runs that backwards."""
        return "output" if self.is_transposed else "input"

    @property
    def y_role(self) -> str:
        """The role that y has in `problem`."""
        return "input" if self.is_transposed else "output"

    @property
    def y_volume(self) -> Shape:
        """The shape of y, with five axes."""
        return shape_for_role(self.problem, self.y_role)

    @property
    def y_shape(self) -> Shape:
        """The shape of y, with the table's number of axes."""
        items, channels, *sizes = self.y_volume
        spatial_axes = self.rank - 2
        return (items, channels, *sizes[-spatial_axes:])

    @property
    def operand_dtypes(self) -> tuple[np.dtype, ...]:
        """The types that the operands may have on the cube, with the golden's first."""
        return tuple(dict.fromkeys(mode.operand_dtype for mode in self.modes))


def parse_forward(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of the forward call, and make a case of it."""
    cube_rows.require_float_modes(description.inputs, "a convolution")
    return forward_case(description)


def forward_case(description: CaseDescription) -> Case:
    """Make a case of a forward row, whose types the cube is known to take."""
    x, weight = _required_inputs(description, "an input and a weight", count=2)
    bias = description.inputs[2] if len(description.inputs) > 2 else None
    layer = _layer(description, x, weight)

    parameters = {layer.x_role: "x", "weight": "weight"}
    bias_input = None
    if bias is not None:
        parameters["bias"] = "bias"
        bias_input = Input.from_spec("bias", bias)
    spec = ReferenceSpec(
        problem=layer.problem,
        result=layer.y_role,
        parameters=parameters,
        modes=layer.modes,
        output_dtypes=layer.operand_dtypes,
    )
    inputs = [_volume_input("x", x), _volume_input("weight", weight), bias_input]
    output = _volume_output(layer.y_shape, layer.problem.dtype, spec)
    with description.blaming("input_shapes"):
        return convolution_case(inputs, [output])


def parse_backward(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of the backward call, and make a case of it."""
    cube_rows.require_float_modes(description.inputs, "a gradient")
    grad, x, weight = _required_inputs(description, "gradOutput, an input and a weight", count=3)
    layer = _layer(description, x, weight, grad)
    if description.attributes.get("cubeMathType") == cube_rows.USE_FP32_ADD:
        raise Unmodelled("the vendor's backward pass refuses cubeMathType 4")
    if grad.shape != layer.y_shape:
        message = f"gradOutput must be {layer.y_shape}, not {grad.shape}"
        raise description.error("input_shapes", message)
    with description.blaming("attributes"):
        mask = as_ints(description.attributes.get("outputMask", [1] * 3), "outputMask")
        if len(mask) != 3:
            raise AscendError(f"outputMask={list(mask)} must have three entries")

    inputs = [_volume_input("grad", grad), _volume_input("x", x), _volume_input("weight", weight)]
    gradients = _gradient_outputs(layer, grad, x, weight)
    outputs = [
        gradient if is_wanted else None for gradient, is_wanted in zip(gradients, mask, strict=True)
    ]
    with description.blaming("input_shapes"):
        return convolution_case(inputs, outputs)


def _gradient_outputs(
    layer: _Layer, grad: InputSpec, x: InputSpec, weight: InputSpec
) -> list[Output]:
    """Describe the gradients for x, for the weight and for the bias."""
    problem = layer.problem
    # Where the operands are cast for the cube, a gradient may have passed through that type too.
    cast_dtypes = [dtype for dtype in layer.operand_dtypes if dtype != problem.dtype]
    x_spec = ReferenceSpec(
        problem=problem,
        result=layer.x_role,
        parameters={layer.y_role: "grad", "weight": "weight"},
        modes=layer.modes,
        output_dtypes=(x.dtype, *cast_dtypes),
        shape=as_volume(x.shape),
    )
    weight_spec = ReferenceSpec(
        problem=problem,
        result="weight",
        parameters={layer.x_role: "x", layer.y_role: "grad"},
        modes=layer.modes,
        output_dtypes=(weight.dtype, *cast_dtypes),
    )

    # The bias's gradient is that of a 1x1x1 weight, for an input of one channel of ones. The chip
    # adds it up off the cube, so HF32 does not touch it.
    items, channels, *sizes = layer.y_volume
    bias_volume = (channels, 1, 1, 1, 1)
    bias_spec = ReferenceSpec(
        problem=Conv3DProblem((items, 1, *sizes), bias_volume, dtype=problem.dtype),
        result="weight",
        parameters={"output": "grad"},
        modes=tuple(MODES[dtype] for dtype in (problem.dtype, *cast_dtypes)),
        output_dtypes=(grad.dtype, *cast_dtypes),
    )
    bias_storage = StoredTensor(DataFormat.NCDHW, (), bias_volume, grad.dtype)
    return [
        _volume_output(x.shape, x.dtype, x_spec),
        _volume_output(weight.shape, weight.dtype, weight_spec),
        Output(grad.dtype, [(channels,)], bias_storage, reference_spec=bias_spec),
    ]


def _required_inputs(description: CaseDescription, needs: str, count: int) -> list[InputSpec]:
    """Return the first `count` inputs, after checking the formats of all tensors."""
    required = [spec for spec in description.inputs[:count] if spec is not None]
    if len(required) < count or any(description.inputs[3:]):
        raise description.error("input_shapes", f"the inputs must be {needs}, and three at most")
    formats = [spec.stored_as.data_format for spec in description.inputs if spec is not None]
    formats += [spec.stored_as.data_format for spec in description.outputs]
    for data_format in formats:
        name = str(data_format).upper()
        if name not in _PLAIN_FORMATS:
            raise Unmodelled(f"the format {name} is not modelled here; use NCL, NCHW or NCDHW")
    return required


def _layer(
    description: CaseDescription, x: InputSpec, weight: InputSpec, grad: InputSpec | None = None
) -> _Layer:
    """Read the layer from the row's attributes, and from its tensors' shapes and types."""
    attributes = description.attributes
    rank = len(x.shape)
    if rank not in (3, 4, 5) or len(weight.shape) != rank:
        message = f"the input {x.shape} and the weight {weight.shape} need 3, 4 or 5 axes each"
        raise description.error("input_shapes", message)
    # Tensors of mixed types are all widened to float32.
    dtypes = {spec.dtype for spec in (x, weight, grad) if spec is not None}
    dtype = x.dtype if len(dtypes) == 1 else FLOAT32.operand_dtype

    with description.blaming("attributes"):
        cube_rows.require_known_attributes(attributes, _ATTRIBUTES)
        stride = _along_dhw(attributes, "stride", rank, default=1)
        dilation = _along_dhw(attributes, "dilation", rank, default=1)
        padding = _along_dhw(attributes, "padding", rank, default=0, may_be_pairs=True)
        is_transposed = as_flag(attributes.get("transposed", False), "transposed")
        output_padding: Sequence[int] = ()
        if is_transposed:
            name = "outputPadding" if "outputPadding" in attributes else "output_padding"
            output_padding = _along_dhw(attributes, name, rank, default=0)
        groups = as_int(attributes.get("groups", 1), "groups", low=1)
        modes = _possible_modes(description, dtype)

    with description.blaming("input_shapes"):
        if is_transposed:
            problem = transposed_problem(
                as_volume(x.shape),
                as_volume(weight.shape),
                stride=stride,
                padding=padding,
                output_padding=output_padding,
                dilation=dilation,
                dtype=dtype,
                groups=groups,
                hf32=False,
            )
        else:
            problem = Conv3DProblem(
                as_volume(x.shape),
                as_volume(weight.shape),
                stride=stride,
                padding=padding,
                dilation=dilation,
                dtype=dtype,
                groups=groups,
            )
    return _Layer(problem=problem, is_transposed=is_transposed, modes=modes, rank=rank)


def _possible_modes(description: CaseDescription, dtype: np.dtype) -> tuple[CubeMode, ...]:
    """Return the modes in which the cube may run a convolution of this type."""
    if dtype == np.float32 and "cubeMathType" not in description.attributes:
        # PyTorch allows HF32 unless it was told otherwise, which a table does not record.
        return (cube_rows.hf32_mode_of(description.soc), FLOAT32)
    return cube_rows.modes_by_math_type(description, dtype)


def _along_dhw(
    attributes: Mapping[str, object], name: str, rank: int, default: int, may_be_pairs: bool = False
) -> Shape:
    """Return an attribute's entries for D, H and W. An axis that the row lacks gets `default`.

    The row gives one entry for all its axes, one for each, or if `may_be_pairs`, two for each.
    """
    given = attributes.get(name, default)
    values = as_ints([given] if isinstance(given, int) else given, name)
    axes = rank - 2
    absent_axes = 3 - axes
    if may_be_pairs and len(values) == 2 * axes:
        return (default, default) * absent_axes + values
    if len(values) == 1:
        values *= axes
    if len(values) != axes:
        raise AscendError(f"{name}={list(values)} must have an entry for each of {axes} axes")
    return (default,) * absent_axes + values


def _volume_input(parameter: str, spec: InputSpec) -> Input:
    """Describe an input whose file has the table's shape, and which is read as a volume."""
    storage = StoredTensor(DataFormat.NCDHW, (), as_volume(spec.shape), spec.dtype)
    return cube_rows.cube_input(parameter, spec, storage)


def _volume_output(shape: Shape, dtype: np.dtype, spec: ReferenceSpec) -> Output:
    """Describe an output whose file has the table's shape, and which is computed as a volume."""
    storage = StoredTensor(DataFormat.NCDHW, (), as_volume(shape), dtype)
    return Output(dtype, [shape], storage, reference_spec=spec)
