"""The record of an operation that is one of the user's functions."""

import contextlib
import copy
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ascendjax.core.dtypes import as_dtype, is_numeric
from ascendjax.core.errors import AscendError
from ascendjax.core.words import to_numpy
from ascendjax.io.python_file import exception_text
from ascendjax.io.runs.dumps import MAX_OUTPUTS
from ascendjax.io.tables.description import CaseDescription
from ascendjax.io.tensors.size_limit import require_size
from ascendjax.ops.calls import attribute_traits, outputs_of
from ascendjax.ops.record import Arguments, Case, Input, TableOperation

_ONE_CALL_AT_A_TIME = threading.Lock()
"""Rows that share an accelerator run in threads, which the user's code need not expect."""


def user_operation(name: str, function: Callable[..., Any], digest: str) -> TableOperation:
    """Return the record of a function of a row's inputs, with its attributes as keywords."""
    golden = functools.partial(_goldens, name, function)
    return TableOperation(
        name=name, parse=_parse, golden=golden, takes_narrow_types=True, function_digest=digest
    )


def _parse(operation: TableOperation, description: CaseDescription) -> Case:
    """Make a case of a row. It has no outputs yet, as only running the function tells them."""
    if not any(description.inputs):
        raise description.error("input_shapes", "the case has no input")
    parameters = [f"input {number}" for number in range(len(description.inputs))]
    inputs = [
        None if spec is None else Input.from_spec(parameter, spec)
        for parameter, spec in zip(parameters, description.inputs, strict=True)
    ]
    return Case(
        inputs=inputs,
        outputs=[],
        keywords={"parameters": parameters, "attributes": description.attributes},
        traits=attribute_traits(description.attributes),
    )


def _goldens(name: str, function: Callable[..., Any], arguments: Arguments) -> list[np.ndarray]:
    # These are copies, as the function may write into its arguments.
    inputs = [
        np.array(arguments[parameter]) if parameter in arguments else None
        for parameter in arguments["parameters"]
    ]
    keywords = copy.deepcopy(arguments["attributes"])
    try:
        # Standard output is kept for a command's JSON.
        with _ONE_CALL_AT_A_TIME, contextlib.redirect_stdout(sys.stderr):
            result = function(*inputs, **keywords)
            # JAX may raise its errors only once a result is read.
            outputs = [to_numpy(output) for output in outputs_of(result)]
    except (Exception, SystemExit) as error:
        raise AscendError(f"{name} raised {exception_text(error, _file_of(function))}") from None

    if not 1 <= len(outputs) <= MAX_OUTPUTS:
        raise AscendError(f"{name} gave {len(outputs)} outputs; it may give 1 to {MAX_OUTPUTS}.")
    return [_as_golden(f"output {index} of {name}", each) for index, each in enumerate(outputs)]


def _as_golden(what: str, output: np.ndarray) -> np.ndarray:
    """Check that an output can be stored and judged. A single number gets the shape (1,)."""
    if not is_numeric(output.dtype):
        raise AscendError(f"{what} must be an array of numbers, but is {output.tolist()!r:.60}.")
    if output.size == 0:
        raise AscendError(f"{what} is empty, so there is nothing to judge.")
    require_size(what, output.shape, output.dtype)
    # This is a copy, as the function may use the same buffer for its next result.
    return np.array(output, as_dtype(output.dtype.name), order="C", ndmin=1)


def _file_of(function: Callable[..., Any]) -> str | None:
    """Return the file that defines a function, behind any decorators, if that can be told."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return None if code is None else code.co_filename
