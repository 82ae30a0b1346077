"""Conv3D's two gradients, and the transposed convolution."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ascendjax.conv import gradient_api as api
from ascendjax.conv.reference import Reference
from ascendjax.core.arith import AnyArray
from ascendjax.core.errors import AscendError
from ascendjax.core.words import described
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.conv_rows import generating, kernel, recipes
from ascendjax.ops.record import Arguments, Operation, Rule, TableOperation
from ascendjax.verification.conv import verify_on_the_host
from ascendjax.verification.result import Verification
from ascendjax.verification.standards import BOUND, rule_for_sums


def _judge(
    plan: Callable[..., object],
    wanted: str,
    operation: Operation,
    actuals: Sequence[AnyArray],
    arguments: Arguments,
    rule: Rule,
) -> list[Verification]:
    call = jax.tree.map(np.asarray, plan(**arguments))
    left, right, bias, problem = call[0], call[1], getattr(call, "bias", None), call.problem
    reference, (actual,) = Reference(left, right, bias, problem, wanted), actuals
    storage = StoredTensor(DataFormat.NCDHW, (), reference.shape, reference.types[0])
    if (actual.shape, actual.dtype) != (storage.shape, storage.dtype):
        raise AscendError(
            f"{operation.name}: the result is {described(actual)}, but should be "
            f"{storage.dtype}{list(storage.shape)}."
        )
    of_sums = rule_for_sums(rule.standard, storage.dtype, rule.options)
    return [verify_on_the_host(actual, storage, reference, of_sums, saturate=False)]


def _operation(
    function: Callable[..., jax.Array],
    plan: Callable[..., object],
    tensors: tuple[str, ...],
    kind: kernel.Kind,
) -> TableOperation:
    return TableOperation(
        name=function.__name__,
        op_names=(f"{function.__name__}_v2", f"{function.__name__.replace('_', '')}v2"),
        function=function,
        tensors=tensors,
        standard=BOUND,
        judge=functools.partial(_judge, plan, kind.wanted),
        judges_on_the_host=True,
        parse=functools.partial(kernel.parse, kind),
        references=recipes.references,
        generate=functools.partial(generating.generate, kind),
        is_on=lambda product: product.conv3d,
    )


BACKPROP_INPUT = _operation(
    api.conv3d_backprop_input,
    api.plan_backprop_input,
    ("grad_output", "weight"),
    kernel.BACKPROP_INPUT,
)
BACKPROP_FILTER = _operation(
    api.conv3d_backprop_filter,
    api.plan_backprop_filter,
    ("x", "grad_output"),
    kernel.BACKPROP_FILTER,
)
TRANSPOSE = _operation(
    api.conv3d_transpose, api.plan_transpose, ("x", "weight", "bias"), kernel.TRANSPOSE
)
