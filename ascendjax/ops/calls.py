"""Rows whose attributes are the function's own keywords, and running such calls on the host."""

import dataclasses
import functools
import inspect
from collections.abc import Callable

import jax
import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.core.words import as_tensor
from ascendjax.io.tables.description import CaseDescription
from ascendjax.io.tensors.file import require_size
from ascendjax.ops.record import Arguments, Case, Output, Slot, TableOperation
from ascendjax.vector.lanes import Form

_SMALLEST_BUCKET, _LARGEST_BUCKET = 2**12, 2**22
_signature = functools.cache(inspect.signature)


def call_parser(
    outputs_of: Callable[[Arguments], list[Output]],
) -> Callable[[TableOperation, CaseDescription], Case]:
    """`outputs_of` checks a call whose tensors are stand-ins, and says what it would give."""

    def parse(operation: TableOperation, description: CaseDescription) -> Case:
        attributes, present = dict(description.attributes), list(filter(None, description.inputs))
        with description.blaming("attributes"):
            parameters = iter(operation.parameters_for(len(present), attributes))
            slots = [
                None
                if spec is None
                else Slot(next(parameters), spec.dtype, spec.shape, spec.values)
                for spec in description.inputs
            ]
            stand_ins = {
                slot.parameter: np.broadcast_to(np.zeros((), slot.dtype), slot.shape)
                for slot in filter(None, slots)
            }
            arguments = with_defaults(operation.function, attributes | stand_ins)
            if arguments.get("dst") is not None:
                raise AscendError("a row takes no dst: the device's output starts as zeros")
            outputs = outputs_of(arguments)
            for output in outputs:
                require_size("the output", output.shapes[0], output.dtype)
                if 0 in output.shapes[0]:
                    raise AscendError("the call writes nothing")
        keywords = {name: value for name, value in arguments.items() if name not in stand_ins}
        traits = (
            f"{name}={value}" if isinstance(value, str | bool) else f"a {name}"
            for name, value in attributes.items()
        )
        return Case(slots, keywords, outputs, traits=tuple(traits))

    return parse


def with_defaults(function: Callable[..., object], arguments: Arguments) -> Arguments:
    try:
        bound = _signature(function).bind(**arguments)
    except TypeError as error:
        raise AscendError(f"the inputs and keywords do not fit the function: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def form_of(arguments: Arguments) -> Form:
    return Form(**{field.name: arguments[field.name] for field in dataclasses.fields(Form)})


def in_buckets(function: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    """A jitted function that treats each row alike, run on only a few numbers of rows.

    The rows are padded to a power of four, or cut into the largest bucket, so that few sizes are
    ever compiled.
    """
    rows, row_size = len(arrays[0]), arrays[0][0].size
    bucket = max(_SMALLEST_BUCKET // row_size, 1)
    while bucket < rows and bucket * row_size < _LARGEST_BUCKET:
        bucket *= 4

    def run(start: int) -> np.ndarray:
        parts = [np.zeros((bucket, *array.shape[1:]), array.dtype) for array in arrays]
        for part, array in zip(parts, arrays, strict=True):
            part[: rows - start] = array[start : start + bucket]
        return np.asarray(function(*(as_tensor(part, "a row") for part in parts)))[: rows - start]

    return np.concatenate([run(start) for start in range(0, rows, bucket)])
