"""Conv3D, in the device's layouts and in NCDHW."""

import functools
from collections.abc import Sequence

import jax

from ascendjax.conv.api import conv3d, conv3d_ncdhw
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.core.arith import AnyArray
from ascendjax.ops.conv_rows import generating, kernel, recipes
from ascendjax.ops.record import Arguments, Operation, Rule, TableOperation
from ascendjax.verification.conv import screen_conv3d, verify_conv3d
from ascendjax.verification.result import Verification
from ascendjax.verification.standards import BOUND, is_bound


def _for_blocked(operation: Operation, arguments: Arguments, rule: Rule) -> Arguments:
    """The keywords of `verify_conv3d`."""
    # `verify` needs these two beside a blocked format. Here the tiling gives them.
    options = {name: value for name, value in rule.options.items() if name not in ("shape", "c0")}
    keywords = {name: value for name, value in (arguments | options).items() if name != "strict"}
    return keywords | {"standard": rule.standard}


def _for_ncdhw(operation: Operation, arguments: Arguments, rule: Rule) -> Arguments:
    arguments = dict(arguments)
    x, weight, tiling = arguments["x"], arguments["weight"], arguments["tiling"]
    steps = {
        name: arguments.pop(name) for name in ("stride", "padding", "dilation", "groups", "hf32")
    }
    problem = Conv3DProblem(
        x.shape, weight.shape, **steps, dtype=x.dtype, bias=arguments["bias"] is not None
    )
    # A named rule compares with the function's own result, and so needs its tiling.
    if tiling is not None or not is_bound(rule.standard):
        tiling = tiling_for(operation.name, problem, tiling, arguments["soc"])
    arguments |= {"tiling": tiling or problem, "data_format": "NCDHW"}
    return _for_blocked(operation, arguments, rule)


def _keywords(operation: Operation, arguments: Arguments, rule: Rule) -> Arguments:
    translate = _for_blocked if operation.function is conv3d else _for_ncdhw
    return translate(operation, arguments, rule)


def _judge(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> list[Verification]:
    return [verify_conv3d(actuals[0], **_keywords(operation, arguments, rule))]


def _screen(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> jax.Array | None:
    return screen_conv3d(actuals[0], **_keywords(operation, arguments, rule))


CONV3D = TableOperation(
    name="conv3d",
    op_names=("conv3dv2", "conv3d_v2"),
    function=conv3d,
    tensors=("x", "weight", "bias"),
    standard=BOUND,
    judge=_judge,
    screen=_screen,
    parse=functools.partial(kernel.parse, kernel.FORWARD),
    references=recipes.references,
    generate=functools.partial(generating.generate, kernel.FORWARD),
    is_on=lambda product: product.conv3d,
)

CONV3D_NCDHW = Operation(
    name="conv3d_ncdhw",
    function=conv3d_ncdhw,
    tensors=CONV3D.tensors,
    standard=BOUND,
    judge=_judge,
    screen=_screen,
)
