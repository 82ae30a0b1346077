"""validate_batch: many results of one operation and one shape."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.snapshots import snapshot, snapshots
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor, is_torch, to_numpy
from ascendjax.ops import operations
from ascendjax.ops.calls import with_defaults
from ascendjax.ops.record import Arguments, Operation, Rule
from ascendjax.runs.stacks.chunks import count_cases, judge_in_chunks, judge_one_by_one
from ascendjax.runs.stacks.result import BatchResult
from ascendjax.runs.stacks.user_function import UserFunction
from ascendjax.verification.api import verify
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification

_MOST_BYTES_COPIED = 2**20
"""A stack up to this size is copied whole, so that the result can show any of its cases later."""


def validate_batch(
    op: str | Callable[..., object] | None,
    inputs: TensorLike | Sequence[TensorLike],
    actual: TensorLike | Sequence[TensorLike],
    *,
    standard: str | None = None,
    chunk: int | None = None,
    options: Mapping[str, object] | None = None,
    **arguments: object,
) -> BatchResult:
    """Judge `actual[i]` against `op(*(x[i] for x in inputs), **arguments)`, for every i.

    Arrays may be memory-mapped: only a chunk is read at a time.

    Args:
        op: one of this package's functions, or its name, such as "compare"; or any function of
            one case. A JAX function runs under `vmap`, but under `jit` only if you wrap it so. A
            NumPy function is called for each case. None means that `inputs` holds the goldens, and
            then any control results.
        inputs: a stack of cases for each of the function's tensors that is not among `arguments`.
        actual: the stack to judge. For several outputs, a tuple with a stack for each.
        standard: the pass rule. By default the error bound for a convolution, `exact` for this
            package's other functions, and else that of `verify`.
        chunk: cases per step, rounded up to a multiple of the devices; by default about 4 MiB.
        options: keywords for `verify` or `verify_conv3d`, such as thresholds.
        **arguments: what all cases share, such as a mode, a tiling or a weight. Any that the
            function does not take join `options`.

    Returns:
        Whether all `.passed`, the `.failing` cases, their wrong `.elements`, and `.explain()`.
    """
    operation, fixed_arguments = _find_operation(op)
    function = op if operation is None else operation.function
    if not callable(function):
        raise AscendError(f"validate_batch: op={function!r} must be a function, a name or None.")
    keywords = _split_keywords(function, fixed_arguments | arguments)
    options = snapshots(keywords.others | dict(options or {}))
    if isinstance(inputs, tuple | list):
        input_stacks = [_as_stack(stack) for stack in inputs]
    else:
        input_stacks = [_as_stack(inputs)]

    if operation is None:
        rule = Rule(standard or _default_standard(function), options)
        user_function = UserFunction(function, keywords.own)
        return _validate_function(user_function, actual, input_stacks, rule, chunk)
    rule = Rule(standard or operation.standard, options)
    actual_stacks = _output_stacks(operation, actual)
    return _validate_operation(operation, keywords.own, actual_stacks, input_stacks, rule, chunk)


def _validate_function(
    function: UserFunction,
    actual: TensorLike | Sequence[TensorLike],
    inputs: list[Tensor],
    rule: Rule,
    chunk: int | None,
) -> BatchResult:
    """Judge a stack for each output against a function of the user's."""
    if inputs:
        count_cases(inputs)
    parts = actual if isinstance(actual, tuple | list) else [actual]
    actuals = [_as_stack(part) for part in parts]
    function.recognise_numpy_code(inputs, {stack.dtype for stack in actuals})
    if isinstance(actual, tuple | list) and not _has_several_outputs(function, inputs):
        actuals = [_as_stack(actual)]
    stacks = actuals + inputs
    count_cases(stacks)

    def with_goldens(parts: list[Tensor]) -> list[Tensor]:
        actual_parts = parts[: len(actuals)]
        goldens = function.goldens(parts[len(actuals) :], cases=parts[0].shape[0])
        if len(goldens) != len(actuals):
            raise AscendError(
                f"validate_batch: the function has {len(goldens)} output(s), but `actual` has "
                f"{len(actuals)}; give it as a tuple, with a stack for each."
            )
        return actual_parts + goldens

    return judge_in_chunks(
        Partial(_judge_by_goldens, rule),
        stacks,
        chunk=chunk,
        prepare=with_goldens,
        should_be_exact=rule.standard != "exact" and function.is_bit_exact(inputs),
    )


def _has_several_outputs(function: UserFunction, inputs: list[Tensor]) -> bool:
    """Try the function on one case, since a list of arrays could also be a list of cases."""
    first_case = [as_tensor(stack[:1], "validate_batch") for stack in inputs]
    return len(function.goldens(first_case, cases=1)) > 1


def _judge_by_goldens(rule: Rule, *case: Tensor) -> list[Verification]:
    """Judge one case, which holds its outputs and then their goldens."""
    outputs = len(case) // 2
    pairs = zip(case[:outputs], case[outputs:], strict=True)
    return [verify(actual, golden, rule.standard, **rule.options) for actual, golden in pairs]


def _validate_operation(
    operation: Operation,
    shared: Arguments,
    actuals: list[Tensor],
    inputs: list[Tensor],
    rule: Rule,
    chunk: int | None,
) -> BatchResult:
    """Judge stacks as an operation's record says. `shared` holds what all cases have in common."""
    stacks = actuals + inputs
    judge = Partial(_call_on_case, operation.judge, operation, shared, rule)
    if operation.judges_one_by_one:
        screen = None
        if operation.screen is not None:
            screen = Partial(_call_on_case, operation.screen, operation, shared, rule)
        result = judge_one_by_one(judge, stacks, chunk=chunk, screen=screen)
    else:
        should_be_exact = operation.standard == "exact" and rule.standard != "exact"
        result = judge_in_chunks(judge, stacks, chunk=chunk, should_be_exact=should_be_exact)

    def diagnose(diagnosis: Diagnosis, tensors: list[Tensor]) -> Diagnosis:
        case = tensors[len(actuals) :]
        return operation.diagnose(diagnosis, lambda: _arguments_of(operation, case, shared))

    return dataclasses.replace(result, _diagnose=diagnose)


def _call_on_case(
    method: Callable[..., object],
    operation: Operation,
    shared: Arguments,
    rule: Rule,
    *case: Tensor,
) -> object:
    """Call an operation's `judge` or `screen` on one case: its outputs, and then its inputs."""
    outputs = len(operation.outputs)
    arguments = _arguments_of(operation, case[outputs:], shared)
    return method(operation, case[:outputs], arguments, rule)


def _arguments_of(operation: Operation, inputs: Sequence[Tensor], shared: Arguments) -> Arguments:
    """Give every argument of the call for one case."""
    parameters = operation.parameters_for(len(inputs), shared)
    tensors = dict(zip(parameters, inputs, strict=True))
    return with_defaults(operation.function, shared | tensors)


def _given_golden(golden: Tensor, control: Tensor | None = None) -> Tensor:
    return golden


def _judge_given_golden(
    operation: Operation, actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    return [verify(actuals[0], standard=rule.standard, **(arguments | rule.options))]


_GIVEN_GOLDENS = Operation(
    name="validate_batch",
    function=_given_golden,
    tensors=("golden", "control"),
    standard=None,
    judge=_judge_given_golden,
)
"""Stands for `op=None`, where the inputs are the goldens themselves."""


def _find_operation(op: str | Callable[..., object] | None) -> tuple[Operation | None, Arguments]:
    """Give the operation's record, if it has one, and the arguments that a `partial` has fixed."""
    if op is None:
        return _GIVEN_GOLDENS, {}
    if isinstance(op, str):
        names = [name for name, operation in operations().items() if operation.tensors]
        if op not in names:
            raise AscendError(f"validate_batch: op={op!r} is unknown; use {listed(names, 'or')}.")
        return operations()[op], {}
    call = op if isinstance(op, functools.partial) else None
    function = op if call is None else call.func
    for operation in operations().values():
        if operation.function is not function:
            continue
        if call is None:
            return operation, {}
        positional = zip(inspect.signature(function).parameters, call.args, strict=False)
        return operation, dict(positional) | call.keywords
    return None, {}


def _default_standard(function: Callable[..., object]) -> str | None:
    """Give `exact` for a function of this package, and None, which is `verify`'s, for any other.

    Only convolutions round in an order that is not known, and they have records of their own.
    """
    inner = function.func if isinstance(function, functools.partial) else function
    is_ours = inspect.isfunction(inner) and inner.__module__.startswith("ascendjax.")
    return "exact" if is_ours else None


class _Keywords(NamedTuple):
    own: Arguments
    """Those that the operation's function takes."""
    others: Arguments
    """Those that are left for `verify`."""


def _split_keywords(function: Callable[..., object], given: Arguments) -> _Keywords:
    """Tell the function's keywords from `verify`'s, and read the tensors among the former."""
    keywords = _Keywords({}, {})
    for name, value in given.items():
        if not _takes_keyword(function, name):
            keywords.others[name] = value
        elif isinstance(value, np.ndarray) or is_torch(value):
            keywords.own[name] = as_tensor(value, name)
        else:
            keywords.own[name] = snapshots(value)
    return keywords


def _takes_keyword(function: Callable[..., object], name: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        # Some built-in functions have no signature.
        return True
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return takes_any or name in parameters


def _output_stacks(operation: Operation, actual: TensorLike | Sequence[TensorLike]) -> list[Tensor]:
    """Give a stack for each of the operation's outputs."""
    if len(operation.outputs) == 1:
        return [_as_stack(actual)]
    if not isinstance(actual, tuple | list) or len(actual) != len(operation.outputs):
        raise AscendError(
            f"validate_batch: {operation.name} gives {listed(operation.outputs)}; give `actual` as "
            "a tuple, with a stack for each."
        )
    return [_as_stack(stack) for stack in actual]


def _as_stack(values: object) -> Tensor:
    """Copy a small array. Leave a large one as it is, so that a mapped file is not read."""
    if isinstance(values, jax.Array | Words64):
        return values
    array = to_numpy(values)
    return snapshot(array) if array.nbytes <= _MOST_BYTES_COPIED else array
