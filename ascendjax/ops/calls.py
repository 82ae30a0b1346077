"""Rows whose attributes are a function's own keywords, and running such calls on the host."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping

import jax
import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.core.words import as_tensor
from ascendjax.io.tables.description import CaseDescription
from ascendjax.io.tensors.size_limit import require_size
from ascendjax.ops.record import Arguments, Case, Input, Output, TableOperation
from ascendjax.vector.lanes import CallForm

_SMALLEST_BUCKET_ELEMENTS = 2**12
_LARGEST_BUCKET_ELEMENTS = 2**22

_signature = functools.cache(inspect.signature)


def parse_call(
    plan_outputs: Callable[[Arguments], list[Output]],
    operation: TableOperation,
    description: CaseDescription,
) -> Case:
    """Make a case of a row whose attributes are the keywords of the operation's function.

    `plan_outputs` checks the call and says what it would give. Its tensors have no real values.
    """
    attributes = dict(description.attributes)
    with description.blaming("attributes"):
        inputs = _named_inputs(operation, description, attributes)
        placeholders = {
            spec.parameter: np.broadcast_to(np.zeros((), spec.dtype), spec.shape)
            for spec in inputs
            if spec is not None
        }
        arguments = with_defaults(operation.function, attributes | placeholders)
        if arguments.get("dst") is not None:
            raise AscendError("a row takes no dst: the device's output starts as zeros")
        outputs = plan_outputs(arguments)
        for output in outputs:
            require_size("the output", output.shape, output.dtype)
            if 0 in output.shape:
                raise AscendError("the call writes nothing")
    keywords = {name: value for name, value in arguments.items() if name not in placeholders}
    traits = attribute_traits(attributes)
    return Case(inputs=inputs, outputs=outputs, keywords=keywords, traits=traits)


def _named_inputs(
    operation: TableOperation, description: CaseDescription, attributes: Arguments
) -> list[Input | None]:
    """Give each of the row's inputs the next parameter of the function that is still free."""
    present = [spec for spec in description.inputs if spec is not None]
    parameters = iter(operation.parameters_for(len(present), attributes))
    return [
        None if spec is None else Input.from_spec(next(parameters), spec)
        for spec in description.inputs
    ]


def attribute_traits(attributes: Mapping[str, object]) -> tuple[str, ...]:
    """Put the attributes in words. Numbers are left out, because few cases would share them."""
    return tuple(
        f"{name}={value}" if isinstance(value, str | bool) else f"a {name}"
        for name, value in attributes.items()
    )


def with_defaults(function: Callable[..., object], arguments: Arguments) -> Arguments:
    """Return a value for every parameter of the function, or refuse arguments that do not fit."""
    try:
        bound = _signature(function).bind(**arguments)
    except TypeError as error:
        raise AscendError(f"the inputs and keywords do not fit the function: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def outputs_of(result: object) -> list[object]:
    """Split a function's result into its outputs. A list of plain numbers is a single one."""
    if isinstance(result, tuple):
        return list(result)
    if isinstance(result, list) and any(hasattr(item, "shape") for item in result):
        return result
    return [result]


def form_of(arguments: Arguments) -> CallForm:
    """Pick out the keywords that Compare, Compares, Select and Cast share."""
    return CallForm(**{field.name: arguments[field.name] for field in dataclasses.fields(CallForm)})


def run_in_buckets(function: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    """Apply a jitted function that treats each row alike, and compile it for only a few sizes.

    A bucket is one of the few numbers of rows that the function ever sees, each four times the
    last. The rows are padded to fill one, or cut into several of the largest.
    """
    rows = len(arrays[0])
    row_size = arrays[0][0].size
    bucket = max(_SMALLEST_BUCKET_ELEMENTS // row_size, 1)
    while bucket < rows and bucket * row_size < _LARGEST_BUCKET_ELEMENTS:
        bucket *= 4

    results = []
    for start in range(0, rows, bucket):
        used = min(bucket, rows - start)
        operands = []
        for array in arrays:
            padded = np.zeros((bucket, *array.shape[1:]), array.dtype)
            padded[:used] = array[start : start + used]
            operands.append(as_tensor(padded, "a row"))
        results.append(np.asarray(function(*operands))[:used])
    return np.concatenate(results)
