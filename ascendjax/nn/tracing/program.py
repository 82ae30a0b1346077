"""A traced function, as a tree with its convolutions at the leaves."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from ascendjax.conv.bilinear import BILINEAR
from ascendjax.conv.forward import CONVOLUTION, ConvPlan
from ascendjax.nn.tracing.bias import BiasAddition, BiasFinder
from ascendjax.nn.tracing.general import GeneralConv, array_type, count_flops, reason_to_leave

CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "custom_vmap_call")
CHECKPOINTS = ("checkpoint", "remat", "remat2")
_SEEN_THROUGH = ("jit", "pjit", "scan", "while", "cond", "shard_map", *CHECKPOINTS, *CUSTOM_RULES)
"""The primitives inside which the interpreter can replace a convolution."""
_REMARKS = {"while": "in a while loop, counted once", "cond": "in a branch, counted as taken"}

_LIBRARIES = ("jax", "equinox", "flax", "haiku", "ascendjax", "jaxtyping", "beartype")
_LIBRARY_FILE = re.compile(
    rf"[/\\]({'|'.join(_LIBRARIES)})[/\\](?!tests|experiments)|^<(?!stdin|ipython)"
)
"""Matches the files of those libraries, and generated code, but not a prompt or a notebook."""

_Value = TypeVar("_Value")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Site:
    """One convolution in the trace. Exactly one of `plan`, `general` and `reason` is set."""

    name: str
    """The place of its weight in the model, or else its `source`."""
    source: str
    """The file and line from which it was called."""
    equation: JaxprEqn
    repeats: int
    """How often it runs, as far as that is known while tracing."""
    flops: float
    """The work of one call."""
    remark: str
    """What was assumed in counting `repeats`."""
    plan: ConvPlan | None = None
    """Set for a convolution that this package already computes."""
    general: GeneralConv | None = None
    """Set for a `lax` convolution that can be replaced."""
    bias: BiasAddition | None = None
    """Any bias that is added straight after such a one."""
    reason: str = ""
    """Set for a `lax` convolution that cannot be replaced, to say why."""

    @property
    def dtype(self) -> np.dtype:
        """The type of its result in the trace."""
        return array_type(self.equation.outvars[0]).dtype


class Context(NamedTuple):
    """What the loops, branches and calls around a body mean for each `Site` in it."""

    repeats: int = 1
    remark: str = ""
    reason: str = ""


class Program:
    """One body of a trace, with the convolutions that were found in it."""

    def __init__(
        self,
        traced: ClosedJaxpr | Jaxpr,
        input_names: Sequence[str],
        constant_names: Mapping[int, str],
        context: Context,
    ) -> None:
        """Search a body. `constant_names` holds the names of known arrays under their `id`."""
        self.traced = traced
        self.jaxpr = traced if isinstance(traced, Jaxpr) else traced.jaxpr
        self.consts = getattr(traced, "consts", [])
        self.steps: dict[int, Site | list[Program]] = {}
        """By an equation's index: its convolution, or its bodies if any of them holds one."""
        self.product_flops = 0.0
        """The work of the matrix products and the gradient operators, here and in all bodies."""

        names = self._first_names(input_names, constant_names)
        biases = BiasFinder(self.jaxpr)
        for index, equation in enumerate(self.jaxpr.eqns):
            operand_names = [
                names.get(atom, "") if isinstance(atom, Var) else "" for atom in equation.invars
            ]
            primitive = equation.primitive
            if primitive is CONVOLUTION or primitive.name == "conv_general_dilated":
                weight_name = operand_names[1]
                self.steps[index] = _make_site(equation, weight_name, biases, context)
            elif primitive is BILINEAR or primitive.name == "dot_general":
                self.product_flops += context.repeats * _product_flops(equation)
            else:
                inner = _context_inside(equation, context)
                bodies = [
                    Program(body, operand_names, constant_names, inner)
                    for body in _bodies_of(equation)
                ]
                self.product_flops += sum(body.product_flops for body in bodies)
                if any(body.steps for body in bodies):
                    self.steps[index] = bodies
                else:
                    # What is computed from a weight, such as its transpose, keeps its name.
                    name = next((name for name in operand_names if name), "")
                    names.update(dict.fromkeys(equation.outvars, name))

    def _first_names(
        self, input_names: Sequence[str], constant_names: Mapping[int, str]
    ) -> dict[Var, str]:
        """Name the body's inputs and constants."""
        # A call's last operands are its body's last inputs, whatever comes before them.
        names = dict(zip(reversed(self.jaxpr.invars), reversed(input_names), strict=False))
        for variable, constant in zip(self.jaxpr.constvars, self.consts, strict=False):
            # JAX may have wrapped a NumPy array.
            array = getattr(constant, "val", constant)
            names[variable] = constant_names.get(id(array), "")
        return names

    def sites(self) -> Iterator[Site]:
        """Yield the convolutions, here and in all bodies, in the order in which they run."""
        for step in self.steps.values():
            if isinstance(step, Site):
                yield step
            else:
                for body in step:
                    yield from body.sites()

    def left(self) -> dict[str, str]:
        """Return the reason for each convolution that cannot be replaced, by its name."""
        return unique_names([(site.name, site.reason) for site in self.sites() if site.reason])


def unique_names(named: Sequence[tuple[str, _Value]]) -> dict[str, _Value]:
    """Make a dict of (name, value) pairs. A name that comes again gets its place added."""
    values: dict[str, _Value] = {}
    for name, value in named:
        key = f"{name} ({len(values) + 1})" if name in values else name
        values[key] = value
    return values


def is_body(value: object) -> bool:
    """Say whether a parameter of an equation is a traced function."""
    return isinstance(value, ClosedJaxpr | Jaxpr)


def manual_axes(shard_map: JaxprEqn) -> frozenset[str]:
    """Return the mesh axes that a `shard_map` splits. Versions of JAX name them differently."""
    params = shard_map.params
    named = params.get("newly_manual_axes") or params.get("manual_axes")
    return frozenset(named or params["mesh"].axis_names)


def _bodies_of(equation: JaxprEqn) -> list[ClosedJaxpr | Jaxpr]:
    """List the traced functions among an equation's parameters. Branches come in a tuple."""
    bodies = []
    for value in equation.params.values():
        candidates = value if isinstance(value, tuple) else (value,)
        bodies += [candidate for candidate in candidates if is_body(candidate)]
    return bodies


def _context_inside(equation: JaxprEqn, outer: Context) -> Context:
    """Return the context of an equation's bodies."""
    kind = equation.primitive.name
    repeats = outer.repeats
    if kind == "scan":
        repeats *= equation.params["length"]
    elif kind == "shard_map":
        repeats *= math.prod(equation.params["mesh"].shape[axis] for axis in manual_axes(equation))
    reason = outer.reason
    if not reason and kind not in _SEEN_THROUGH:
        reason = f"it is inside {kind}, which is not seen through."
    return Context(repeats=repeats, remark=_REMARKS.get(kind, outer.remark), reason=reason)


def _make_site(equation: JaxprEqn, weight_name: str, biases: BiasFinder, context: Context) -> Site:
    """Describe a convolution, ours or `lax`'s."""
    source = _source_line(equation)
    plan = equation.params["plan"] if equation.primitive is CONVOLUTION else None
    site = Site(
        name=weight_name or source,
        source=source,
        equation=equation,
        repeats=context.repeats,
        flops=count_flops(equation) if plan is None else plan.problem.flops * plan.cases,
        remark=context.remark,
        plan=plan,
    )
    if plan is not None:
        return site
    reason = context.reason or reason_to_leave(equation)
    if reason:
        return dataclasses.replace(site, reason=reason)
    general = GeneralConv.from_equation(equation)
    return dataclasses.replace(site, general=general, bias=biases.find_after(equation))


def _source_line(equation: JaxprEqn) -> str:
    """Return the file and line of the user's code that made an equation."""
    traceback = equation.source_info.traceback
    frames: Sequence[Any] = traceback.frames if traceback else ()
    for frame in frames:
        if not _LIBRARY_FILE.search(frame.file_name):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return "convolution"


def _product_flops(equation: JaxprEqn) -> float:
    """Count the work of a matrix product, or of one of this package's gradients."""
    if equation.primitive is BILINEAR:
        plan = equation.params["plan"]
        return plan.problem.flops * math.prod(stack.size for stack in plan.stacks)
    (summed_axes, _), _ = equation.params["dimension_numbers"]
    first_shape = array_type(equation.invars[0]).shape
    k = math.prod(first_shape[axis] for axis in summed_axes)
    return 2.0 * array_type(equation.outvars[0]).size * k
