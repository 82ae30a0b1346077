"""validate_batch: many results of one operation and one shape."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax.tree_util import Partial

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, TensorLike, as_tensor, is_torch
from ascendjax.ops import operations
from ascendjax.ops.calls import with_defaults
from ascendjax.ops.record import Arguments, Operation, Rule
from ascendjax.runs.stacks.batch_result import BatchResult
from ascendjax.runs.stacks.stacks import as_stack, judge_stacks
from ascendjax.verification.api import verify
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification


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
            one case. None means that `inputs` holds the goldens, and then any control results.
        inputs: a stack of cases for each of the function's tensors that is not among `arguments`.
        actual: the stack to judge. For an operation with several outputs, a tuple of stacks.
        standard: the pass rule. By default the error bound for a convolution, `exact` for this
            package's other functions, and else that of `verify`.
        chunk: cases per step, rounded up to a multiple of the devices; by default about 4 MiB.
        options: keywords for `verify` or `verify_conv3d`, such as thresholds.
        **arguments: what all cases share, such as a mode, a tiling or a weight. Any that the
            function does not take join `options`.

    Returns:
        Whether all `.passed`, the `.failing` cases, their wrong `.elements`, and `.explain()`.
    """
    operation, fixed = _resolve(op)
    function = op if operation is None else operation.function
    own, others = _split_keywords(function, fixed | arguments)
    tensors = (name for name, v in own.items() if isinstance(v, np.ndarray) or is_torch(v))
    shared = own | {name: as_tensor(own[name], name) for name in tensors}
    sources = [as_stack(x) for x in (inputs if isinstance(inputs, tuple | list) else [inputs])]
    keywords = others | dict(options or {})
    if operation is None:
        # Only convolutions round in an order that is not known, and they have records.
        inner = getattr(op, "func", op)
        is_ours = inspect.isfunction(inner) and inner.__module__.startswith("ascendjax.")
        rule = Rule(standard or ("exact" if is_ours else None), keywords)
        judge = Partial(_judge_any_function, op, shared, rule)
        return judge_stacks(judge, [as_stack(actual), *sources], chunk)

    rule = Rule(standard or operation.standard, keywords)
    judge = Partial(_judge_operation, operation, shared, rule)
    result = judge_stacks(
        judge,
        [*_outputs(operation, actual), *sources],
        chunk,
        on_the_host=operation.judges_on_the_host,
        screen=Partial(_screen_operation, operation, shared, rule),
    )

    def diagnose(verdict: Diagnosis, index: int) -> Diagnosis:
        case = [stack[index] for stack in sources]
        return operation.diagnose(verdict, lambda: _call(operation, case, shared))

    return dataclasses.replace(result, _diagnose=diagnose)


def _goldens(golden: Tensor, control: Tensor | None = None) -> Tensor:
    return golden


def _judge_goldens(
    operation: Operation, actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    return [verify(actuals[0], standard=rule.standard, **(arguments | rule.options))]


_GOLDENS = Operation(
    name="validate_batch",
    function=_goldens,
    tensors=("golden", "control"),
    standard=None,
    judge=_judge_goldens,
    screen=lambda *call: None,
)


def _resolve(op: str | Callable[..., object] | None) -> tuple[Operation | None, Arguments]:
    """The operation's record, if it has one, and the arguments that a `partial` of it fixes."""
    if op is None:
        return _GOLDENS, {}
    if isinstance(op, str):
        names = [name for name, operation in operations().items() if operation.tensors]
        if op not in names:
            known = listed(names, "or")
            raise AscendError(f"validate_batch: op={op!r} is unknown; use {known}.")
        return operations()[op], {}
    call = functools.partial(op)  # merges with a partial that is given
    for operation in operations().values():
        if operation.function is call.func:
            leading = zip(inspect.signature(call.func).parameters, call.args, strict=False)
            return operation, dict(leading) | call.keywords
    return None, {}


def _split_keywords(function: object, keywords: Arguments) -> tuple[Arguments, Arguments]:
    """Those that the function takes, and the others."""
    if not callable(function):
        raise AscendError(f"validate_batch: op={function!r} must be a function, a name or None.")
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-in functions have none
        return keywords, {}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return keywords, {}
    own = {name: value for name, value in keywords.items() if name in parameters}
    return own, {name: value for name, value in keywords.items() if name not in own}


def _outputs(operation: Operation, actual: TensorLike | Sequence[TensorLike]) -> list[Tensor]:
    if len(operation.outputs) == 1:
        return [as_stack(actual)]
    if not isinstance(actual, tuple | list) or len(actual) != len(operation.outputs):
        raise AscendError(
            f"validate_batch: {operation.name} gives {listed(operation.outputs)}; give `actual` as "
            "a tuple, with a stack for each."
        )
    return [as_stack(stack) for stack in actual]


def _call(operation: Operation, inputs: Sequence[Tensor], shared: Arguments) -> Arguments:
    tensors = zip(operation.parameters_for(len(inputs), shared), inputs, strict=True)
    return with_defaults(operation.function, shared | dict(tensors))


def _judge_operation(
    operation: Operation, shared: Arguments, rule: Rule, *case: Tensor
) -> list[Verification]:
    actuals, inputs = case[: len(operation.outputs)], case[len(operation.outputs) :]
    return operation.judge(operation, actuals, _call(operation, inputs, shared), rule)


def _screen_operation(
    operation: Operation, shared: Arguments, rule: Rule, *case: Tensor
) -> jax.Array | None:
    actuals, inputs = case[: len(operation.outputs)], case[len(operation.outputs) :]
    return operation.screen(operation, actuals, _call(operation, inputs, shared), rule)


def _judge_any_function(
    function: Callable[..., Tensor], shared: Arguments, rule: Rule, actual: Tensor, *inputs: Tensor
) -> list[Verification]:
    return [verify(actual, function(*inputs, **shared), rule.standard, **rule.options)]
