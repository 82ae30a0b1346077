"""PyTorch's operators that run on the cube, each as two operands, a bias and a description."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from jax import lax

from ascendjax.nn.general import GeneralConv, GeneralProduct, reason_to_leave
from ascendjax.nn.sites import Role

Tensor: TypeAlias = Any
aten = torch.ops.aten

_MATRICES = (((1,), (0,)), ((), ()))
_BATCHES = (((2,), (1,)), ((0,), (0,)))
_PRODUCTS = {
    aten.mm.default: _MATRICES,
    aten.mv.default: _MATRICES,
    aten.dot.default: (((0,), (0,)), ((), ())),
    aten.bmm.default: _BATCHES,
}
"""Each has the dimension numbers of `lax.dot_general`."""
_WITH_AN_ADDEND = {
    aten.addmm.default: aten.mm.default,
    aten.addmv.default: aten.mv.default,
    aten.baddbmm.default: aten.bmm.default,
}


class Call(NamedTuple):
    """One convolution or product."""

    a: Tensor
    b: Tensor
    bias: Tensor | None
    general: GeneralConv | GeneralProduct | None
    native: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    """Computes it in PyTorch, from operands like these."""
    flops: float
    is_convolution: bool = False
    role: Role | None = None
    """It is None where the operator itself does not tell."""
    reason: str = ""
    as_general: Callable[[Tensor], Tensor] = lambda b: b
    """Rearranges `b` as `general` expects it."""


def run_operator(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[Call], Tensor]
) -> Any:
    """Compute an operator, with `run` for its parts on the cube. It may give `NotImplemented`."""
    if operator is aten.convolution.default:
        return run(_convolution(*args))
    if operator is aten.convolution_backward.default:
        return _convolution_backward(run, *args)
    if operator in _PRODUCTS:
        return run(_product(operator, args[0], args[1], None))
    if operator not in _WITH_AN_ADDEND:
        return NotImplemented
    addend, a, b = args
    alpha = kwargs.get("alpha", 1)
    beta = kwargs.get("beta", 1)
    product = _WITH_AN_ADDEND[operator]
    if product is aten.mm.default and addend.shape == b.shape[1:] and alpha == beta == 1:
        return run(_product(product, a, b, addend))
    out = alpha * run(_product(product, a, b, None))
    return out + beta * addend if beta else out


def _why_not(a: Tensor, b: Tensor) -> str:
    if not a.is_floating_point():
        return f"it is of {str(a.dtype).removeprefix('torch.')}, and only floats are modelled."
    if a.layout != torch.strided or b.layout != torch.strided:
        return "it is sparse."
    return "" if a.numel() and b.numel() else "it is empty."


def _product(operator: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Call:
    general = GeneralProduct(
        numbers=_PRODUCTS[operator], a_shape=tuple(a.shape), b_shape=tuple(b.shape)
    )

    def native(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        return operator(a, b) if bias is None else torch.addmm(bias, a, b)

    return Call(a, b, bias, general, native, general.flops, reason=_why_not(a, b))


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *steps: Any) -> Call:
    """`steps` are the stride, padding, dilation, transposed, output padding and groups."""
    rank = x.ndim - 2
    stride, padding, dilation, extra = (
        tuple(steps[index]) * (rank // len(steps[index])) for index in (0, 1, 2, 4)
    )
    is_transposed = steps[3]
    groups = steps[5]
    sides = [(size, size) for size in padding]
    weight_shape = tuple(weight.shape)
    if is_transposed:
        # That is a convolution of the dilated input, with the kernel mirrored.
        spans = [step * (size - 1) for step, size in zip(dilation, weight_shape[2:], strict=True)]
        sides = [(s - p, s - p + e) for s, p, e in zip(spans, padding, extra, strict=True)]
        weight_shape = (weight_shape[1] * groups, weight_shape[0] // groups, *weight_shape[2:])

    def as_general(weight: Tensor) -> Tensor:
        if not is_transposed:
            return weight
        by_group = weight.flip(list(range(2, weight.ndim))).unflatten(0, (groups, -1))
        return by_group.transpose(1, 2).flatten(0, 1)

    axes = tuple(range(x.ndim))
    params = {
        "dimension_numbers": lax.ConvDimensionNumbers(axes, axes, axes),
        "window_strides": (1,) * rank if is_transposed else stride,
        "padding": sides,
        "lhs_dilation": stride if is_transposed else (1,) * rank,
        "rhs_dilation": dilation,
        "feature_group_count": groups,
    }
    reason = _why_not(x, weight) or reason_to_leave(tuple(x.shape), weight_shape, params)
    general = None if reason else GeneralConv.from_params(tuple(x.shape), weight_shape, params)
    return Call(
        a=x,
        b=weight,
        bias=bias,
        general=general,
        native=lambda *operands: aten.convolution(*operands, *steps),
        flops=0 if general is None else general.flops,
        is_convolution=True,
        role=Role.FORWARD,
        reason=reason,
        as_general=as_general,
    )


def _convolution_backward(
    run: Callable[[Call], Tensor], gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    """Compute the gradients that are wanted of the input, the weight and the bias."""
    bias_sizes, *steps, wanted = rest
    is_transposed = steps[3]
    groups = steps[5]

    def native(which: int, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        mask = [index == which for index in range(3)]
        operands = (gradient, x.to(gradient.dtype), weight.to(gradient.dtype))
        return aten.convolution_backward(*operands, bias_sizes, *steps, mask)[which]

    forward = _convolution(x, weight, None, *steps)
    opposite = _convolution(gradient, weight, None, *steps[:3], not is_transposed, [0], groups)
    for_the_input = opposite._replace(
        native=lambda gradient, weight, _: native(0, gradient, x, weight),
        flops=forward.flops,
        role=Role.INPUT_GRADIENT,
    )
    positions = (x if is_transposed else gradient).numel() // max(len(weight), 1)
    sizes = (groups, math.prod(weight.shape[1:]), positions, len(weight) // groups)
    for_the_weight = for_the_input._replace(
        b=x,
        general=GeneralProduct.of_sizes(*sizes),
        native=lambda gradient, x, _: native(1, gradient, x, weight),
        role=Role.WEIGHT_GRADIENT,
    )
    return (
        run(for_the_input) if wanted[0] else None,
        run(for_the_weight) if wanted[1] else None,
        native(2, gradient, x, weight) if wanted[2] else None,
    )
