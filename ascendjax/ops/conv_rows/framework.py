"""The rows of the convolution that frameworks call, and of its backward pass.

Their attributes have PyTorch's meaning. A 1-D or 2-D row is a volume with its first sizes 1.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem, transposed_problem
from ascendjax.core.args import Shape, as_flag, as_int, as_ints
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, FLOAT32, MODES, CubeMode
from ascendjax.io.tables.description import CaseDescription, InputSpec, Unmodelled
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.conv_rows.recipes import Recipe, case_of, hf32_of, require_floats, slot_of
from ascendjax.ops.record import Case, Output, Slot, TableOperation

_PLAIN_FORMATS = ("NONE", "ND", "NCL", "NCW", "NCHW", "NCDHW")
_ATTRIBUTES = (
    *("stride", "padding", "dilation", "transposed", "outputPadding", "output_padding", "groups"),
    *("cubeMathType", "biasSizes", "outputMask", "enable_hf32"),
)
"""`enable_hf32` stands in some rows, but no call takes it."""
_KEEP_DTYPE, _ALLOW_DOWN_PRECISION, _USE_FP16, _USE_HF32, _USE_FP32_ADD = range(5)


class _Layer(NamedTuple):
    problem: Conv3DProblem
    """For a transposed layer, the convolution whose input gradient it is."""
    is_transposed: bool
    precisions: tuple[CubeMode, ...]
    rank: int

    @property
    def result_shape(self) -> Shape:
        return self.problem.input_shape if self.is_transposed else self.problem.output_shape

    @property
    def cast_types(self) -> tuple[np.dtype, ...]:
        """Those of the operands on the cube, the golden's first."""
        return tuple(dict.fromkeys(precision.dtype for precision in self.precisions))

    def in_table(self, volume: Shape) -> Shape:
        return volume[:2] + volume[7 - self.rank :]


def parse_forward(operation: TableOperation, description: CaseDescription) -> Case:
    x, weight, bias = _inputs(description, "an input and a weight", required=2)
    assert x is not None
    assert weight is not None
    layer = _layer(description, x, weight)
    wanted = "input" if layer.is_transposed else "output"
    recipe = Recipe(
        "x", "weight", "bias", layer.problem, wanted, layer.precisions, layer.cast_types
    )
    slots = [_slot("x", x), _slot("weight", weight), bias and slot_of("bias", bias)]
    output = _output(layer.in_table(layer.result_shape), layer.problem.dtype)
    with description.blaming("input_shapes"):
        return case_of(slots, [recipe], [output])


def parse_backward(operation: TableOperation, description: CaseDescription) -> Case:
    grad, x, weight = _inputs(description, "gradOutput, an input and a weight", required=3)
    assert grad is not None
    assert x is not None
    assert weight is not None
    layer = _layer(description, x, weight, grad)
    if description.attributes.get("cubeMathType") == _USE_FP32_ADD:
        raise Unmodelled("the vendor's backward pass refuses cubeMathType 4")
    if grad.shape != (expected := layer.in_table(layer.result_shape)):
        raise description.error("input_shapes", f"gradOutput must be {expected}, not {grad.shape}")
    with description.blaming("attributes"):
        mask = as_ints(description.attributes.get("outputMask", [1] * 3), "outputMask")
        if len(mask) != 3:
            raise AscendError(f"outputMask={list(mask)} must have three entries")

    of_bias = StoredTensor(DataFormat.NCDHW, (), (grad.shape[1], 1, 1, 1, 1), grad.dtype)
    outputs = [
        _output(x.shape, x.dtype),
        _output(weight.shape, weight.dtype),
        Output(grad.dtype, [grad.shape[1:2]], of_bias),
    ]
    recipes = _gradients(layer, _volume(x.shape), [output.dtype for output in outputs])
    slots = [_slot("grad", grad), _slot("x", x), _slot("weight", weight)]
    with description.blaming("input_shapes"):
        return case_of(
            slots,
            [
                recipe if is_wanted else None
                for recipe, is_wanted in zip(recipes, mask, strict=True)
            ],
            [
                output if is_wanted else None
                for output, is_wanted in zip(outputs, mask, strict=True)
            ],
        )


def _gradients(layer: _Layer, x_shape: Shape, dtypes: Sequence[np.dtype]) -> list[Recipe]:
    """Of the input, the weight and the bias. One may also have passed through the cube's type."""
    problem, is_transposed, precisions, _ = layer
    narrower = [dtype for dtype in layer.cast_types if dtype != problem.dtype]
    of_x, of_weight, of_bias = ((dtype, *narrower) for dtype in dtypes)
    # A transposed layer's input is its convolution's output, so the two trade places.
    wanted, (left, right) = ("output", ("grad", "x")) if is_transposed else ("input", ("x", "grad"))
    # The bias's gradient is summed off the cube, so HF32 does not touch it.
    n, channels, *sizes = layer.result_shape
    summing = Conv3DProblem((n, 1, *sizes), (channels, 1, 1, 1, 1), dtype=problem.dtype)
    off_the_cube = tuple(MODES[dtype] for dtype in (problem.dtype, *narrower))
    return [
        Recipe("grad", "weight", None, problem, wanted, precisions, of_x, x_shape),
        Recipe(left, right, None, problem, "weight", precisions, of_weight),
        Recipe(None, "grad", None, summing, "weight", off_the_cube, of_bias),
    ]


def _inputs(description: CaseDescription, needs: str, required: int) -> list[InputSpec | None]:
    specs = [*description.inputs, None, None, None][:3]
    if not all(specs[:required]) or any(description.inputs[3:]):
        raise description.error("input_shapes", f"the inputs must be {needs}, and three at most")
    require_floats(*specs)
    for stored_as in [s.stored_as for s in specs if s] + [s.stored_as for s in description.outputs]:
        if (name := str(stored_as.data_format).upper()) not in _PLAIN_FORMATS:
            raise Unmodelled(f"the format {name} is not modelled here; use NCL, NCHW or NCDHW")
    return specs


def _layer(
    description: CaseDescription, x: InputSpec, weight: InputSpec, *others: InputSpec
) -> _Layer:
    attributes, rank = description.attributes, len(x.shape)
    if not 3 <= rank == len(weight.shape) <= 5:
        message = f"the input {x.shape} and the weight {weight.shape} need 3, 4 or 5 axes each"
        raise description.error("input_shapes", message)
    dtypes = {spec.dtype for spec in (x, weight, *others)}
    dtype = x.dtype if len(dtypes) == 1 else FLOAT32.dtype
    with description.blaming("attributes"):
        if unknown := [repr(name) for name in attributes if name not in _ATTRIBUTES]:
            raise AscendError(f"unknown attribute {listed(unknown)}; use {listed(_ATTRIBUTES)}")
        stride, dilation = (_per_axis(attributes, key, rank, 1) for key in ("stride", "dilation"))
        padding = _per_axis(attributes, "padding", rank, 0, may_be_pairs=True)
        key = "outputPadding" if "outputPadding" in attributes else "output_padding"
        is_transposed = as_flag(attributes.get("transposed", False), "transposed")
        extra = _per_axis(attributes, key, rank, 0) if is_transposed else ()
        groups = as_int(attributes.get("groups", 1), "groups", low=1)
        precisions = _precisions(description, dtype)
    with description.blaming("input_shapes"):
        shapes = _volume(x.shape), _volume(weight.shape)
        if is_transposed:
            problem = transposed_problem(
                *shapes, stride, padding, extra, dilation, dtype, groups, False
            )
        else:
            problem = Conv3DProblem(*shapes, stride, padding, dilation, dtype, groups=groups)
    return _Layer(problem, is_transposed, precisions, rank)


def _precisions(description: CaseDescription, dtype: np.dtype) -> tuple[CubeMode, ...]:
    own, hf32 = MODES[dtype], hf32_of(description.soc)
    if "cubeMathType" not in description.attributes:
        # PyTorch allows HF32 unless it was told otherwise, which a table does not record.
        return (hf32, own) if own is FLOAT32 else (own,)
    mode = as_int(
        description.attributes["cubeMathType"], "cubeMathType", _KEEP_DTYPE, _USE_FP32_ADD
    )
    if mode == _USE_FP16 and own is not FLOAT16:
        # For bfloat16 the vendor calls this unsupported, and still tests it.
        return (FLOAT16,) if own is FLOAT32 else (own, FLOAT16)
    return (hf32,) if own is FLOAT32 and mode in (_ALLOW_DOWN_PRECISION, _USE_HF32) else (own,)


def _per_axis(
    attributes: Mapping[str, object], key: str, rank: int, neutral: int, may_be_pairs: bool = False
) -> Shape:
    """For D, H and W, from one entry for all of the row's axes or one for each."""
    given, axes = attributes.get(key, neutral), rank - 2
    values = as_ints([given] if isinstance(given, int) else given, key)
    if may_be_pairs and len(values) == 2 * axes:
        return (neutral,) * (6 - len(values)) + values
    if len(values) not in (1, axes):
        raise AscendError(f"{key}={list(values)} must have an entry for each of {axes} axes")
    return (neutral,) * (3 - axes) + values * (axes // len(values))


def _volume(shape: Shape) -> Shape:
    return shape[:2] + (1,) * (5 - len(shape)) + shape[2:]


def _slot(name: str, spec: InputSpec) -> Slot:
    return slot_of(name, spec, StoredTensor(DataFormat.NCDHW, (), _volume(spec.shape), spec.dtype))


def _output(shape: Shape, dtype: np.dtype) -> Output:
    return Output(dtype, [shape], StoredTensor(DataFormat.NCDHW, (), _volume(shape), dtype))
