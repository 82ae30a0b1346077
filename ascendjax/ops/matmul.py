"""The records of Matmul, and of the calls by which frameworks ask for it."""

from collections.abc import Sequence

import jax

from ascendjax.core.arith import AnyArray
from ascendjax.core.dtypes import as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.words import described
from ascendjax.matrix.api import matmul
from ascendjax.ops.matmul_rows import reading
from ascendjax.ops.matmul_rows.generate import generate_row
from ascendjax.ops.record import Arguments, Operation, Rule, TableOperation
from ascendjax.verification.matmul import CheckedProduct, checked_call
from ascendjax.verification.result import Verification
from ascendjax.verification.rules import BOUND


def _judge(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> list[Verification]:
    return [_checked(actuals[0], arguments, rule).verify()]


def _screen(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> jax.Array | None:
    return _checked(actuals[0], arguments, rule).screen()


def _checked(actual: AnyArray, arguments: Arguments, rule: Rule) -> CheckedProduct:
    """Turn the arguments of `matmul` into a call of `verify_matmul`."""
    keywords = arguments | rule.options
    out_dtype = keywords.pop("out_dtype")
    call = checked_call(actual, **keywords, standard=rule.standard)
    if out_dtype is not None and as_dtype(out_dtype, "matmul: out_dtype") != actual.dtype:
        raise AscendError(f"matmul: the result is {described(actual)}, but out_dtype={out_dtype}.")
    return call


MATMUL = TableOperation(
    name="matmul",
    table_names=("mat_mul_v3", "batch_mat_mul_v3", "matmulv3", "batchmatmulv3"),
    function=matmul,
    tensors=("a", "b", "bias", "scale"),
    standard=BOUND,
    judge=_judge,
    judges_one_by_one=True,
    screen=_screen,
    parse=reading.parse_kernel_row,
    generate=generate_row,
)

# The calls that frameworks make have no function here, so only tables can hold them.
FRAMEWORK_MATMUL = TableOperation(
    name="aclnnmatmul",
    table_names=("aclnnmm", "aclnnbatchmatmul", "torch.matmul", "torch.mm", "torch.bmm"),
    standard=BOUND,
    parse=reading.parse_framework_row,
)
