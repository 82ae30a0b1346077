"""From a table's row to a case: the inputs to draw, and how to compute and judge the output."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape, as_enum, as_ints
from ascendjax.core.dtypes import as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.case_table import Row, Unmodelled
from ascendjax.io.conv_files import require_modest
from ascendjax.io.tensor_file import require_size
from ascendjax.layout.convert import logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.sweep import operations
from ascendjax.sweep.case_data import DISTRIBUTIONS, Slot

_CONV_NAMES = ("conv3dv2", "conv3d_v2", "conv3d")
_UNMODELLED_TYPES = ("hifloat", "float8", "fp8", "float4", "int4", "complex")
_NEUTRAL_ATTRIBUTES = {"groups": 1, "offset_x": 0, "pad_mode": "SPECIFIC"}


@dataclasses.dataclass(frozen=True)
class Case:
    slots: list[Slot | None]
    operation: operations.Operation


def parse_case(row: Row) -> Case:
    """Raises `Unmodelled` with the reason, or an `AscendError` that names the line and column."""
    if row.fault:
        raise AscendError(row.fault)
    return _Parser(row).case()


class _Parser:
    def __init__(self, row: Row) -> None:
        self.row = row

    @contextlib.contextmanager
    def blaming(self, column: str) -> Iterator[None]:
        try:
            yield
        except Unmodelled:
            raise
        except AscendError as error:
            raise (
                error if str(error).startswith("line ") else self.row.error(column, error)
            ) from None

    def per_slot(
        self, column: str, count: int, convert: Callable[[Any], Any] = lambda v: v
    ) -> list[Any]:
        """A cell's entries. A single one applies to every slot, and absent ones are None."""
        value = self.row.literal(column)
        if isinstance(value, str) or value is None:
            value = (value,)
        if not isinstance(value, tuple | list):
            raise self.row.error(
                column, f"{value!r} must be a tuple, with an entry for each tensor"
            )
        entries = [*value] * count if len(value) == 1 else [*value, *[None] * count]
        with self.blaming(column):
            return [None if entry is None else convert(entry) for entry in entries[:count]]

    def shapes(self, column: str) -> list[Shape | None]:
        value = self.row.literal(column) or ()
        if not isinstance(value, tuple | list):
            raise self.row.error(column, f"{value!r} must be a tuple of shapes")
        with self.blaming(column):
            shapes = [None if shape is None else as_ints(shape, "a shape") for shape in value]
        sizes = [size for shape in shapes if shape for size in shape]
        if min(sizes, default=0) < 0 or max(map(len, filter(None, shapes)), default=0) > 16:
            raise self.row.error(column, "a shape has a negative size, or over 16 axes")
        if 0 in sizes:
            raise Unmodelled("empty tensors are not modelled")
        return shapes

    def case(self) -> Case:
        row, op = self.row, self.row.text("op_name").lower()
        if not op:
            raise row.error("op_name", "the cell is empty")
        if op not in (*_CONV_NAMES, *operations.VECTOR_OPERATIONS):
            raise Unmodelled(f"the operator {op!r} is not modelled")
        if row.text("manual_input_binaries") not in ("", "()", "None"):
            raise Unmodelled("the row names its own input files")
        attributes = row.literal("attributes") or {}
        if not isinstance(attributes, dict):
            raise row.error("attributes", f"{attributes!r} must be a dict")
        slots = self.slots()
        if op in _CONV_NAMES:
            slots, operation = self.convolution(slots, attributes)
        else:
            with self.blaming("attributes"):
                operation = operations.vector_operation(op, [s for s in slots if s], attributes)
        self.check_output(operation)
        return Case(slots, operation)

    def slots(self) -> list[Slot | None]:
        shapes = self.shapes("input_shapes")
        if not any(shapes):
            raise self.row.error("input_shapes", "the case has no input")
        names = self.per_slot("input_dtypes", len(shapes))
        ranges = self.per_slot("input_data_ranges", len(shapes))
        kinds = self.per_slot("input_distributions", len(shapes), _distribution)
        slots: list[Slot | None] = []
        for shape, name, limits, kind in zip(shapes, names, ranges, kinds, strict=True):
            if not shape:
                slots.append(None)
                continue
            if any(word in str(name).lower() for word in _UNMODELLED_TYPES):
                raise Unmodelled(f"{name} is not modelled")
            with self.blaming("input_dtypes"):
                dtype = as_dtype(name)
            with self.blaming("input_shapes"):
                require_size("an input", shape, dtype)
            with self.blaming("input_data_ranges"):
                slots.append(
                    Slot(dtype, shape, None, *_range(limits, dtype, kind), kind or "uniform")
                )
        return slots

    def storage(self, side: str, index: int, shape: Shape | None, dtype: np.dtype) -> StoredTensor:
        """How the row stores a volume. Only a blocked format needs the `ori` columns."""
        stored = (
            self.per_slot(f"{side}_formats", index + 1, _volume_format)[index] or DataFormat.NCDHW
        )
        plain, column = stored, f"{side}_shapes"
        if LAYOUTS[stored].is_blocked:
            column = f"{side}_ori_shapes"
            plain = (
                self.per_slot(f"{side}_ori_formats", index + 1, _volume_format)[index]
                or DataFormat.NCDHW
            )
            shape = [*self.shapes(column), *[None] * 2][index]
        if shape is None or len(shape) != 5:
            raise self.row.error(
                column, f"tensor {index} needs five sizes in {plain.name}, not {shape}"
            )
        with self.blaming(column):
            return StoredTensor(stored, (), logical_shape("the row", shape, plain), dtype)

    def convolution(
        self, slots: list[Slot | None], attributes: dict[str, Any]
    ) -> tuple[list[Slot | None], operations.Operation]:
        x, weight, bias, *others = (*slots, None, None)
        if x is None or weight is None:
            raise self.row.error("input_shapes", "a convolution needs an input and a filter")
        _require_modelled(x, weight, bias, others, attributes)
        stored = []
        for index, slot in enumerate((x, weight)):
            storage = self.storage("input", index, slot.shape, slot.dtype)
            if slot.shape not in storage.shapes:
                raise self.row.error(
                    "input_shapes",
                    f"tensor {index} is {storage.shape} in its format, not {slot.shape}",
                )
            stored.append(storage)
        with self.blaming("attributes"):
            steps = _conv_geometry(attributes)
        with self.blaming("input_shapes"):
            problem = Conv3DProblem(
                stored[0].logical, stored[1].logical, **steps, dtype=x.dtype, bias=bias is not None
            )
            require_modest(problem)
            if bias is not None and bias.shape != problem.weight_shape[:1]:
                raise AscendError(
                    f"the bias has shape {bias.shape}, not {problem.weight_shape[:1]}"
                )
        output_format = (
            self.per_slot("output_formats", 1, _volume_format)[0] or stored[0].data_format
        )
        output = StoredTensor(output_format, (), problem.output_shape, x.dtype)
        inputs = [x._replace(storage=stored[0]), weight._replace(storage=stored[1]), *slots[2:]]
        return inputs, operations.Convolution(
            problem, output, _sums_are_exact(x, weight, bias, problem)
        )

    def check_output(self, operation: operations.Operation) -> None:
        name = self.per_slot("output_dtypes", 1)[0]
        with self.blaming("output_dtypes"):
            if name is not None and not operation.accepts(as_dtype(name)):
                raise Unmodelled(
                    f"{name} output is not modelled; this case gives {operation.dtype}"
                )
        shape = [*self.shapes("output_shapes"), None][0]
        if shape is not None and shape not in operation.shapes:
            raise self.row.error(
                "output_shapes", f"the inputs give {operation.shapes[0]}, not {shape}"
            )
        operation.dtype = operation.dtype if name is None else as_dtype(name)
        operation.shapes.sort(key=lambda option: option != shape)


def _distribution(name: Any) -> str:
    if name not in DISTRIBUTIONS:
        raise AscendError(f"{name!r} is unknown; use {listed(DISTRIBUTIONS, 'or')}")
    return name


def _volume_format(name: Any) -> DataFormat | None:
    data_format = as_enum(DataFormat, name, "a format")
    if data_format is not DataFormat.ND and len(LAYOUTS[data_format].axes) != 5:
        raise AscendError(f"{data_format.name} is not a format for volumes")
    return None if data_format is DataFormat.ND else data_format


def _range(limits: Any, dtype: np.dtype, distribution: str | None) -> tuple[float, float]:
    """By default -1 to 1 for floats, and everything for integers."""
    is_whole = not is_float(dtype) or distribution in ("integer", "special")
    least: float
    most: float
    if dtype.kind in "iu":
        least, most = defaults = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif is_float(dtype):
        most = min(float(ml_dtypes.finfo(dtype).max), 2**24 if is_whole else 3e38)
        least, defaults = -most, (-1, 1)
    else:
        raise Unmodelled(f"{dtype} is not modelled")
    limits = (None, None) if limits is None else limits
    if (
        not isinstance(limits, tuple | list)
        or len(limits) != 2
        or not all(isinstance(v, int | float | None) for v in limits)
    ):
        raise AscendError(f"{limits!r} must be a pair (low, high), within a tuple of pairs")
    low, high = (
        min(max(d if v is None else v, least), most) for v, d in zip(limits, defaults, strict=True)
    )
    low, high = (math.ceil(low), math.floor(high)) if is_whole else (low, high)
    if low > high:
        raise AscendError(f"{limits!r} holds no value")
    return low, high


def _require_modelled(
    x: Slot, weight: Slot, bias: Slot | None, others: Sequence[Any], attributes: dict[str, Any]
) -> None:
    for name, neutral in _NEUTRAL_ATTRIBUTES.items():
        if attributes.get(name, neutral) != neutral:
            raise Unmodelled(f"{name}={attributes[name]!r} is not modelled")
    if x.dtype.name not in ("float16", "bfloat16") or weight.dtype != x.dtype:
        raise Unmodelled(f"Conv3D of {x.dtype} with {weight.dtype} is not modelled")
    if bias is not None and bias.dtype.name not in (x.dtype.name, "float32"):
        raise Unmodelled(f"a {bias.dtype} bias with {x.dtype} data is not modelled")
    if any(others):
        raise Unmodelled("scale and offset inputs are not modelled")


def _conv_geometry(attributes: dict[str, Any]) -> dict[str, Any]:
    known = ("strides", "pads", "dilations", "data_format", "enable_hf32", *_NEUTRAL_ATTRIBUTES)
    if unknown := [repr(name) for name in attributes if name not in known]:
        raise AscendError(f"unknown attribute {listed(unknown)}; use {listed(known)}")
    order = str(attributes.get("data_format", "NCDHW")).upper()
    if sorted(order) != sorted("NCDHW"):
        raise AscendError(f"data_format={order!r} must be NCDHW or NDHWC")
    steps: dict[str, Any] = {"padding": as_ints(attributes.get("pads", [0] * 6), "pads")}
    for key, name in (("strides", "stride"), ("dilations", "dilation")):
        values = as_ints(attributes.get(key, [1] * 5), key)
        by_axis = dict(zip(order, values, strict=False))
        if len(values) != 5 or (by_axis["N"], by_axis["C"]) != (1, 1) or min(values) < 1:
            raise AscendError(
                f"{key}={list(values)} must have five positive entries in {order} order, 1 for N "
                "and C"
            )
        steps[name] = [by_axis[axis] for axis in "DHW"]
    if len(steps["padding"]) != 6 or min(steps["padding"]) < 0:
        raise AscendError(f"pads={list(steps['padding'])} must have six entries, 0 or more")
    return steps


def _sums_are_exact(x: Slot, weight: Slot, bias: Slot | None, problem: Conv3DProblem) -> bool:
    """Whether the inputs are whole numbers so small that any float32 sum of them is exact."""
    slots = [slot for slot in (x, weight, bias) if slot]
    largest = [max(-slot.low, slot.high) for slot in slots]
    worst = math.prod(problem.weight_shape[1:]) * largest[0] * largest[1] + sum(largest[2:])
    return worst < 2**23 and all(slot.distribution == "integer" for slot in slots)
