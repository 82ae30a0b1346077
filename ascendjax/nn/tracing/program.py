"""A traced function, as a tree with its convolutions at the leaves."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from ascendjax.conv.bilinear import PRODUCTS
from ascendjax.conv.forward import PLANS, ConvPlan
from ascendjax.conv.problem import DEVICE_FORMATS, storage_of
from ascendjax.nn.tracing.atoms import array_type
from ascendjax.nn.tracing.bias import BiasAddition, BiasFinder
from ascendjax.nn.tracing.general import GeneralConv, flops_of, reason_to_leave
from ascendjax.nn.tracing.names import enclosed_names, layer_name, source_line

CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "custom_vmap_call")
CHECKPOINTS = ("checkpoint", "remat", "remat2")
_SEEN_THROUGH = ("jit", "pjit", "scan", "while", "cond", "shard_map", *CHECKPOINTS, *CUSTOM_RULES)
_REMARKS = {"while": "in a while loop, counted once", "cond": "in a branch, counted as taken"}


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """One convolution in the trace."""

    name: str
    source: str
    repeats: int
    flops: float
    """Of one call."""
    equation: JaxprEqn
    remark: str = ""
    reason: str = ""
    """Why it cannot be taken, if so."""
    general: GeneralConv | None = None
    bias: BiasAddition | None = None
    plan: ConvPlan | None = None
    """In place of `general`, for one that this package already computes."""


class _Context(NamedTuple):
    repeats: int = 1
    remark: str = ""
    reason: str = ""


class Program:
    def __init__(
        self,
        traced: ClosedJaxpr | Jaxpr,
        input_names: Sequence[str],
        enclosed: Mapping[int, str],
        context: _Context,
    ) -> None:
        self.traced, self.consts = traced, getattr(traced, "consts", [])
        self.jaxpr = traced if isinstance(traced, Jaxpr) else traced.jaxpr
        self.steps: dict[int, Site | list[Program]] = {}
        """The equations that are convolutions, or have some inside."""
        self.product_flops = 0.0
        """Of the matrix products, here and inside."""
        # A call's last operands are its body's last inputs, whatever comes before them.
        names = dict(zip(self.jaxpr.invars[::-1], input_names[::-1], strict=False))
        for variable, value in zip(self.jaxpr.constvars, self.consts, strict=False):
            names[variable] = enclosed.get(id(getattr(value, "val", value)), "")
        biases = BiasFinder(self.jaxpr)
        for index, equation in enumerate(self.jaxpr.eqns):
            operands = [names.get(v, "") if isinstance(v, Var) else "" for v in equation.invars]
            kind, plan = equation.primitive.name, PLANS.get(str(equation.params.get("name")))
            if kind == "conv_general_dilated" or plan:
                self.steps[index] = _site(equation, operands[1], plan, biases, context)
            elif kind == "dot_general":
                self.product_flops += context.repeats * _product_flops(equation)
            elif equation.primitive is PRODUCTS:
                self.product_flops += context.repeats * equation.params["form"].problem.flops
            else:
                inside = _within(equation, context)
                bodies = [Program(body, operands, enclosed, inside) for body in bodies_of(equation)]
                self.product_flops += sum(body.product_flops for body in bodies)
                if any(body.steps for body in bodies):
                    self.steps[index] = bodies
                    continue
                # What is computed from a weight, such as its transpose, keeps its name.
                names |= dict.fromkeys(equation.outvars, next(filter(None, operands), ""))

    def sites(self) -> Iterator[Site]:
        """In the order in which they run."""
        for step in self.steps.values():
            yield from (
                [step] if isinstance(step, Site) else (s for body in step for s in body.sites())
            )

    def left(self) -> dict[str, str]:
        return unique_names([(site.name, site.reason) for site in self.sites() if site.reason])


def unique_names(named: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in named:
        found[f"{name} ({len(found) + 1})" if name in found else name] = value
    return found


def is_body(value: object) -> bool:
    return isinstance(value, ClosedJaxpr | Jaxpr)


def bodies_of(equation: JaxprEqn) -> list[ClosedJaxpr | Jaxpr]:
    values = (
        v
        for value in equation.params.values()
        for v in (value if isinstance(value, tuple) else [value])
    )
    return list(filter(is_body, values))


def _within(equation: JaxprEqn, context: _Context) -> _Context:
    kind = equation.primitive.name
    repeats = equation.params["length"] if kind == "scan" else 1
    if kind == "shard_map":
        repeats = math.prod(equation.params["mesh"].shape[axis] for axis in manual_axes(equation))
    reason = "" if kind in _SEEN_THROUGH else f"it is inside {kind}, which is not seen through."
    return _Context(
        context.repeats * repeats, _REMARKS.get(kind, context.remark), context.reason or reason
    )


def manual_axes(equation: JaxprEqn) -> frozenset[str]:
    given = equation.params
    return frozenset(
        given.get("newly_manual_axes") or given.get("manual_axes") or given["mesh"].axis_names
    )


def _site(
    equation: JaxprEqn, name: str, plan: ConvPlan | None, biases: BiasFinder, context: _Context
) -> Site:
    source = source_line(equation)
    if plan is not None:
        flops = plan.problem.flops * batching_of(equation, plan)
        return Site(
            name or source, source, context.repeats, flops, equation, context.remark, plan=plan
        )
    site = Site(
        name or source, source, context.repeats, flops_of(equation), equation, context.remark
    )
    if reason := context.reason or reason_to_leave(equation):
        return dataclasses.replace(site, reason=reason)
    return dataclasses.replace(site, general=GeneralConv.of(equation), bias=biases.after(equation))


def batching_of(equation: JaxprEqn, plan: ConvPlan) -> int:
    """By how much `vmap` has multiplied one of this package's own convolutions."""
    one = storage_of(plan.problem, "output", blocked=plan.data_format is DEVICE_FORMATS["output"])
    return array_type(equation.outvars[0]).size // math.prod(one.shape)


def _product_flops(equation: JaxprEqn) -> float:
    (summed, _), _ = equation.params["dimension_numbers"]
    depth = math.prod(array_type(equation.invars[0]).shape[axis] for axis in summed)
    return 2.0 * array_type(equation.outvars[0]).size * depth


class Trace(NamedTuple):
    program: Program
    arguments: list[Any]
    as_result: Callable[[Sequence[Any]], Any]
    """From the program's outputs to what the function returned."""


def trace_in_place(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Trace:
    """The function gets its arguments as they are, so it never updates a mere copy's state."""
    return _trace(lambda: function(*args, **kwargs), [], [], {})


def trace_with_names(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Trace:
    """On copies of the function and its arguments, whose arrays may be `jax.ShapeDtypeStruct`s."""
    leaves, structure = jax.tree.flatten((function, args, dict(kwargs)))
    paths = [
        path
        for tree in (function, *args, *dict(sorted(kwargs.items())).values())
        for path, _ in jax.tree.leaves_with_path(tree)
    ]
    traced = [
        at
        for at, leaf in enumerate(leaves)
        if eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
    ]

    def call(*arrays: Any) -> Any:
        given = dict(zip(traced, arrays, strict=True))
        own, own_args, own_kwargs = jax.tree.unflatten(
            structure, [given.get(at, leaf) for at, leaf in enumerate(leaves)]
        )
        return own(*own_args, **own_kwargs)

    names = [layer_name(paths[at]) for at in traced]
    return _trace(call, [leaves[at] for at in traced], names, enclosed_names(function))


def _trace(
    call: Callable[..., Any], arrays: list[Any], names: list[str], enclosed: Mapping[int, str]
) -> Trace:
    traced, shapes, others = eqx.filter_make_jaxpr(call)(*arrays)
    structure = jax.tree.structure(shapes)
    program = Program(traced, names, enclosed, _Context())
    return Trace(
        program, arrays, lambda outputs: eqx.combine(jax.tree.unflatten(structure, outputs), others)
    )
