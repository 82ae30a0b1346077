"""The records of every convolution: Conv3D, its gradients, and the calls that frameworks make.

This file says how `validate_batch` judges each. `conv_rows/` reads and generates their rows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import numpy as np

from ascendjax.conv import gradient_api
from ascendjax.conv.api import conv3d, conv3d_ncdhw
from ascendjax.conv.engines.choice import engine_named
from ascendjax.conv.gradient_api import FilterGradientCall, InputGradientCall
from ascendjax.conv.problem import Conv3DProblem, as_volume
from ascendjax.conv.quantised import quant_conv3d
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.core.arith import AnyArray
from ascendjax.core.dtypes import as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.words import described
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.ops.conv_rows import framework, kernel, quantised, restated
from ascendjax.ops.conv_rows.generate import generate_covering_row, generate_row
from ascendjax.ops.record import Arguments, Operation, Rule, TableOperation
from ascendjax.ops.reference_spec import ReferenceSpec
from ascendjax.verification.conv import CheckedCall, checked_call
from ascendjax.verification.judge import verify_against_inputs
from ascendjax.verification.result import Verification
from ascendjax.verification.rules import BOUND, is_bound, rule_for_sums

_GradientCall: TypeAlias = InputGradientCall | FilterGradientCall


def _judge_forward(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> list[Verification]:
    (actual,) = actuals
    return [_checked(operation, actual, arguments, rule).verify()]


def _screen_forward(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> jax.Array | None:
    (actual,) = actuals
    return _checked(operation, actual, arguments, rule).screen()


def _checked(
    operation: Operation, actual: AnyArray, arguments: Arguments, rule: Rule
) -> CheckedCall:
    """Turn the arguments of `conv3d` or of `conv3d_ncdhw` into a call of `verify_conv3d`."""
    keywords = dict(arguments)
    if operation.function is conv3d_ncdhw:
        keywords = _from_ncdhw_call(operation.name, arguments, rule)
    for name, value in rule.options.items():
        # `verify` needs these two beside a blocked format, but here the tiling gives them.
        if name not in ("shape", "c0"):
            keywords[name] = value
    keywords.pop("strict", None)
    keywords["standard"] = rule.standard
    has_tiling = arguments["tiling"] is not None
    engine = engine_named(operation.name, keywords.pop("engine"), has_tiling)
    return checked_call(actual, **keywords)._replace(engine=engine)


def _from_ncdhw_call(api: str, arguments: Arguments, rule: Rule) -> Arguments:
    """Replace the stride, padding and so on of `conv3d_ncdhw` with a tiling or a problem."""
    keywords = dict(arguments)
    problem = Conv3DProblem(
        keywords["x"].shape,
        keywords["weight"].shape,
        stride=keywords.pop("stride"),
        padding=keywords.pop("padding"),
        dilation=keywords.pop("dilation"),
        dtype=keywords["x"].dtype,
        bias=keywords["bias"] is not None,
        groups=keywords.pop("groups"),
        hf32=keywords.pop("hf32"),
    )
    if keywords["tiling"] is None and is_bound(rule.standard):
        keywords["tiling"] = problem
    else:
        # A named rule compares with the function's own result, and so needs its tiling.
        keywords["tiling"] = tiling_for(api, problem, keywords["tiling"], keywords["soc"])
    keywords["data_format"] = "NCDHW"
    return keywords


def _judge_quantised(
    operation: Operation, actuals: Sequence[AnyArray], arguments: Arguments, rule: Rule
) -> list[Verification]:
    """Turn the arguments of `quant_conv3d` into a call of `verify_conv3d`."""
    (actual,) = actuals
    keywords = arguments | rule.options
    if actual.dtype != as_dtype(keywords.pop("out_dtype")):
        raise AscendError(
            f"{operation.name}: the result is {described(actual)}; give that type as out_dtype."
        )
    del keywords["strict"]
    geometry = {name: keywords.pop(name) for name in ("stride", "padding", "dilation", "groups")}
    x = keywords["x"]
    problem = Conv3DProblem(x.shape, keywords["weight"].shape, dtype=x.dtype, **geometry)
    call = checked_call(
        actual, tiling=problem, data_format="NCDHW", standard=rule.standard, **keywords
    )
    return [call.verify()]


def _judge_gradient(
    plan: Callable[..., _GradientCall],
    operation: Operation,
    actuals: Sequence[AnyArray],
    arguments: Arguments,
    rule: Rule,
) -> list[Verification]:
    """Judge one gradient or transposed convolution. `plan` checks its arguments."""
    (actual,) = actuals
    call = plan(**arguments)
    tensors = {
        name: tensor.reshape(as_volume(tensor.shape)) if np.ndim(tensor) > 1 else tensor
        for name, tensor in call._asdict().items()
    }
    reference = _gradient_spec(call).build(tensors)
    storage = StoredTensor(DataFormat.NCDHW, (), reference.shape, reference.dtype)
    if actual.shape not in storage.accepted_shapes or actual.dtype != storage.dtype:
        raise AscendError(
            f"{operation.name}: the result is {described(actual)}, but should be "
            f"{storage.dtype}{list(storage.shape)}."
        )
    pass_rule = rule_for_sums(rule.standard, storage.dtype, rule.options)
    return [verify_against_inputs(TensorView(actual, storage), reference, pass_rule)]


def _gradient_spec(call: _GradientCall) -> ReferenceSpec:
    """Say which fields of a checked call hold the tensors that its sums read."""
    if isinstance(call, FilterGradientCall):
        result = "weight"
        fields = {"input": "x", "output": "grad_output"}
    else:
        result = "input"
        fields = {"output": "grad_output", "weight": "weight", "bias": "bias"}
    return ReferenceSpec(problem=call.problem, result=result, parameters=fields, modes=(call.mode,))


def _gradient_operation(
    function: Callable[..., jax.Array],
    plan: Callable[..., _GradientCall],
    tensors: tuple[str, ...],
    operator: kernel.Operator,
) -> TableOperation:
    """Return the record of a gradient, or of the transposed convolution."""
    name = function.__name__
    return TableOperation(
        name=name,
        table_names=(f"{name}_v2", f"{name.replace('_', '')}v2"),
        function=function,
        tensors=tensors,
        standard=BOUND,
        judge=functools.partial(_judge_gradient, plan),
        judges_one_by_one=True,
        parse=functools.partial(kernel.parse_row, operator),
        generate=functools.partial(generate_row, operator),
        generate_covering=functools.partial(generate_covering_row, operator),
        is_available_on=lambda product: product.conv3d,
    )


CONV3D = TableOperation(
    name="conv3d",
    table_names=("conv3dv2", "conv3d_v2"),
    function=conv3d,
    tensors=("x", "weight", "bias"),
    standard=BOUND,
    judge=_judge_forward,
    judges_one_by_one=True,
    screen=_screen_forward,
    parse=quantised.parse_conv3dv2,
    generate=functools.partial(generate_row, kernel.FORWARD),
    generate_covering=functools.partial(generate_covering_row, kernel.FORWARD),
    is_available_on=lambda product: product.conv3d,
)

CONV3D_NCDHW = Operation(
    name="conv3d_ncdhw",
    function=conv3d_ncdhw,
    tensors=CONV3D.tensors,
    standard=BOUND,
    judge=_judge_forward,
    judges_one_by_one=True,
    screen=_screen_forward,
)

QUANT_CONV3D = TableOperation(
    name="quant_conv3d",
    function=quant_conv3d,
    tensors=("x", "weight", "scale", "bias"),
    standard=BOUND,
    judge=_judge_quantised,
    judges_one_by_one=True,
    parse=quantised.parse_quant_conv3d,
    generate=quantised.generate_row,
    is_available_on=lambda product: product.scale_paths,
)

BACKPROP_INPUT = _gradient_operation(
    function=gradient_api.conv3d_backprop_input,
    plan=gradient_api.plan_backprop_input,
    tensors=("grad_output", "weight"),
    operator=kernel.BACKPROP_INPUT,
)

BACKPROP_FILTER = _gradient_operation(
    function=gradient_api.conv3d_backprop_filter,
    plan=gradient_api.plan_backprop_filter,
    tensors=("x", "grad_output"),
    operator=kernel.BACKPROP_FILTER,
)

TRANSPOSE = _gradient_operation(
    function=gradient_api.conv3d_transpose,
    plan=gradient_api.plan_transpose,
    tensors=("x", "weight", "bias"),
    operator=kernel.TRANSPOSE,
)

# The rest have no function here, so only tables can hold them.
CONVOLUTION = TableOperation(
    name="aclnnconvolution",
    table_names=("torch.ops.aten.convolution", "torch.ops.aten.convolution.default"),
    standard=BOUND,
    parse=framework.parse_forward,
)

CONVOLUTION_BACKWARD = TableOperation(
    name="aclnnconvolutionbackward",
    outputs=("gradInput", "gradWeight", "gradBias"),
    standard=BOUND,
    parse=framework.parse_backward,
)

DEPTHWISE = TableOperation(
    name="aclnnconvdepthwise2d", standard=BOUND, parse=restated.parse_depthwise
)

TBC = TableOperation(name="aclnnconvtbc", standard=BOUND, parse=restated.parse_tbc)

TBC_BACKWARD = TableOperation(
    name="aclnnconvtbcbackward",
    outputs=CONVOLUTION_BACKWARD.outputs,
    standard=BOUND,
    parse=restated.parse_tbc_backward,
)

CONV2D = TableOperation(
    name="conv2dv2", table_names=("conv2d_v2",), standard=BOUND, parse=restated.parse_conv2dv2
)

QUANT_CONVOLUTION = TableOperation(
    name="aclnnquantconvolution", standard=BOUND, parse=quantised.parse_aclnn
)

QUANT_CONV2D = TableOperation(
    name="torch_npu.npu_quant_conv2d", standard=BOUND, parse=quantised.parse_e2e
)
