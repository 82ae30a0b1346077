"""A traced function, as a tree with its convolutions and matrix products at the leaves."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from ascendjax.conv.bilinear import BILINEAR
from ascendjax.conv.forward import CONVOLUTION
from ascendjax.core.dtypes import is_float
from ascendjax.nn.general import GeneralConv, GeneralProduct, reason_to_leave
from ascendjax.nn.sites import Role, Site
from ascendjax.nn.tracing.bias import BiasAddition, BiasFinder, array_type
from ascendjax.nn.tracing.operators import MOVES, inner_values

CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "custom_vmap_call")
CHECKPOINTS = ("checkpoint", "remat", "remat2")
SEEN_THROUGH = ("jit", "pjit", "scan", "while", "cond", "shard_map", *CHECKPOINTS, *CUSTOM_RULES)
"""The primitives inside which the interpreter can replace a site."""
_ON_THE_CUBE = ("conv_general_dilated", "dot_general")
_REMARKS = {
    "while": "in a while loop, counted once",
    "cond": "in a branch, counted as taken",
    "shard_map": "in a shard_map, counted for one device",
}

_LIBRARIES = ("jax", "equinox", "flax", "haiku", "ascendjax", "jaxtyping", "beartype")
_LIBRARY_FILE = re.compile(
    rf"[/\\]({'|'.join(_LIBRARIES)})[/\\](?!tests|experiments)|^<(?!stdin|ipython)"
)
"""Matches the files of those libraries, and generated code, but not a prompt or a notebook."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TracedSite(Site):
    """A site with its equation."""

    equation: JaxprEqn
    bias: BiasAddition | None = None
    """Any bias that is added straight afterwards."""
    has_weight: bool = False
    """Whether its second operand comes from the model's parameters alone."""
    has_own_gradient: bool = False
    """Whether it lies under a custom derivative rule."""

    @property
    def dtype(self) -> np.dtype:
        """The type of its result in the trace."""
        return array_type(self.equation.outvars[0]).dtype


class Context(NamedTuple):
    """What the loops, branches and calls around an equation mean for it."""

    repeats: int = 1
    remark: str = ""
    reason: str = ""
    is_gradient: bool = False
    has_own_gradient: bool = False


class Origin(NamedTuple):
    """Where a value comes from."""

    name: str = ""
    """The layer of a parameter that went into it."""
    is_weight: bool = False
    """Whether nothing but parameters did."""


class Program:
    """One body of a trace, with the sites that were found in it."""

    def __init__(
        self,
        traced: ClosedJaxpr | Jaxpr,
        inputs: Sequence[Origin],
        constant_names: Mapping[int, str],
        context: Context,
    ) -> None:
        """Search a body. `constant_names` holds the names of known arrays under their `id`."""
        self.traced = traced
        self.jaxpr = traced if isinstance(traced, Jaxpr) else traced.jaxpr
        self.consts = getattr(traced, "consts", [])
        self.context = context
        self.steps: dict[int, TracedSite | list[Program]] = {}
        """By an equation's index: its site, or its bodies if it has any."""

        self._origins = self._first_origins(inputs, constant_names)
        self._biases = BiasFinder(self.jaxpr)
        self._forward_layers: dict[Var, tuple[str, bool]] = {}
        """For each operand of a forward site: its layer, and whether it is the weight."""
        for index, equation in enumerate(self.jaxpr.eqns):
            origins = [self._origin(atom) for atom in equation.invars]
            if (
                equation.primitive in (CONVOLUTION, BILINEAR)
                or equation.primitive.name in _ON_THE_CUBE
            ):
                self.steps[index] = self._site(equation, origins)
                continue
            inner = _context_inside(equation, self.context_of(equation))
            bodies = [
                Program(body, origins, constant_names, inner) for body in _bodies_of(equation)
            ]
            sites = [site for body in bodies for site in body.sites()]
            if sites and equation.params.get("name") == "_matmul":
                # This package's own product has a branch for each platform.
                self.steps[index] = dataclasses.replace(sites[0], is_own=True, remark="", bias=None)
            elif bodies:
                self.steps[index] = bodies
            if not sites:
                # What is computed from a weight, such as its transpose, keeps its name.
                name = next((origin.name for origin in origins if origin.name), "")
                origin = Origin(name, all(origin.is_weight for origin in origins))
                self._origins.update(dict.fromkeys(equation.outvars, origin))

    def _origin(self, atom: Any) -> Origin:
        return self._origins.get(atom, Origin()) if isinstance(atom, Var) else Origin("", True)

    def _first_origins(
        self, inputs: Sequence[Origin], constant_names: Mapping[int, str]
    ) -> dict[Var, Origin]:
        """Name the body's inputs and constants."""
        # A call's last operands are its body's last inputs, whatever comes before them.
        origins = dict(zip(reversed(self.jaxpr.invars), reversed(inputs), strict=False))
        for variable, constant in zip(self.jaxpr.constvars, self.consts, strict=False):
            # JAX may have wrapped a NumPy array.
            array = getattr(constant, "val", constant)
            origins[variable] = Origin(constant_names.get(id(array), ""), is_weight=True)
        return origins

    def context_of(self, equation: JaxprEqn) -> Context:
        """Return the body's context, with whether this equation belongs to a backward pass."""
        # JAX notes in each equation the transformations that made it.
        made_by = str(equation.source_info.name_stack)
        is_gradient = self.context.is_gradient or "transpose(" in made_by
        return self.context._replace(is_gradient=is_gradient and "rematted_comp" not in made_by)

    @functools.cached_property
    def inner_values(self) -> set[Var]:
        """The values that never leave the operator of a framework that computes them."""
        return inner_values(self.jaxpr)

    def sites(self) -> Iterator[TracedSite]:
        """Yield the sites, here and in all bodies, in the order in which they run."""
        for step in self.steps.values():
            if isinstance(step, Site):
                yield step
            else:
                for body in step:
                    yield from body.sites()

    def _site(self, equation: JaxprEqn, origins: list[Origin]) -> TracedSite:
        """Describe a convolution or a product, ours or `lax`'s."""
        context = self.context_of(equation)
        source = _source_line(equation)
        is_convolution = equation.primitive.name != "dot_general"
        first, second = origins[:2]
        weights = [each.name for each in (second, first) if each.is_weight and each.name]
        layer = (
            second.name if is_convolution and not context.is_gradient else next(iter(weights), "")
        )
        site = TracedSite(
            layer=layer or source,
            source=source,
            is_convolution=is_convolution,
            flops=_count_flops(equation),
            repeats=context.repeats,
            remark=context.remark,
            equation=equation,
            has_weight=second.is_weight,
            has_own_gradient=context.has_own_gradient,
        )
        if equation.primitive in (CONVOLUTION, BILINEAR):
            plan = equation.params["plan"] if equation.primitive is CONVOLUTION else None
            return dataclasses.replace(site, plan=plan, is_own=True)
        if context.is_gradient:
            site = self._as_a_gradient(site)
        else:
            has_weight_first = not is_convolution and first.is_weight and not second.is_weight
            for place, atom in enumerate(equation.invars):
                if isinstance(atom, Var):
                    self._forward_layers[atom] = (site.layer, place != has_weight_first)
        reason = context.reason or _reason_to_leave(site)
        if reason:
            return dataclasses.replace(site, reason=reason)
        return self._with_general(site, first.is_weight and not second.is_weight)

    def _as_a_gradient(self, site: TracedSite) -> TracedSite:
        """Find which gradient a site computes, by the operand that it shares with its layer."""
        first, second = site.equation.invars
        writer = self._biases.writers.get(second) if isinstance(second, Var) else None
        # JAX mirrors the kernel for an input's gradient, and puts x first for a weight's.
        is_for_a_weight = site.is_convolution and (writer is None or writer.primitive.name != "rev")
        shared: Any = first if is_for_a_weight else second
        while isinstance(shared, Var) and shared not in self._forward_layers:
            writer = self._biases.writers.get(shared)
            shared = writer.invars[0] if writer and writer.primitive.name in MOVES else None
        layer, is_the_weight = site.layer, site.has_weight
        if isinstance(shared, Var):
            layer, is_the_weight = self._forward_layers[shared]
        if not site.is_convolution:
            is_for_a_weight = not is_the_weight
        return dataclasses.replace(
            site,
            layer=layer,
            role=Role.WEIGHT_GRADIENT if is_for_a_weight else Role.INPUT_GRADIENT,
            gradient_operand=int(site.is_convolution and is_for_a_weight),
        )

    def _with_general(self, site: TracedSite, has_weight_first: bool) -> TracedSite:
        """Add what the cube computes for a site, and any bias."""
        params = site.equation.params
        a, b = (array_type(atom).shape for atom in site.equation.invars)
        out = array_type(site.equation.outvars[0]).shape
        numbers = params["dimension_numbers"]
        general: GeneralConv | GeneralProduct
        if not site.is_convolution:
            general = GeneralProduct(
                numbers=tuple(tuple(map(tuple, pair)) for pair in numbers),  # type: ignore[arg-type]
                a_shape=a,
                b_shape=b,
                has_weight_first=has_weight_first,
                out_sharding=params.get("out_sharding"),
            )
            # What is added to a batch of products, such as attention's mask, is no bias.
            last_of_a = len(a) - len(numbers[0][0]) - 1
            axes = [] if numbers[1][0] else [len(out) - 1, last_of_a]
        elif site.role is Role.WEIGHT_GRADIENT:
            groups = params["batch_group_count"] * params["feature_group_count"]
            channels = out[numbers.out_spec[1]]
            sizes = (math.prod(out) // channels, math.prod(b) // channels, channels // groups)
            general = GeneralProduct.of_sizes(groups, *sizes)
        else:
            general = GeneralConv.from_params(a, b, params)
            axes = [numbers.out_spec[1]]

        bias = None
        if site.role is Role.FORWARD:
            found = (self._biases.find_after(site.equation, axis) for axis in axes if axis >= 0)
            bias = next(filter(None, found), None)
        if bias is not None and isinstance(general, GeneralProduct):
            general = dataclasses.replace(general, bias_axis=bias.result_axis)
        return dataclasses.replace(site, general=general, bias=bias, has_bias=bias is not None)


def _reason_to_leave(site: TracedSite) -> str:
    """Say why the cube cannot run a site. The text is empty if it can."""
    a, b, out = map(array_type, (*site.equation.invars, *site.equation.outvars))
    if not all(is_float(tensor.dtype) for tensor in (a, b, out)):
        return f"it is of {a.dtype}, and only floats are modelled."
    if 0 in (a.size, b.size, out.size):
        return "it is empty, or reads only padding."
    if not site.is_convolution or site.role is Role.WEIGHT_GRADIENT:
        return ""
    return reason_to_leave(a.shape, b.shape, site.equation.params)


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
    reason = outer.reason
    if not reason and kind not in SEEN_THROUGH:
        reason = f"it is inside {kind}, which is not seen through."
    return outer._replace(
        repeats=repeats,
        remark=_REMARKS.get(kind, outer.remark),
        reason=reason,
        has_own_gradient=outer.has_own_gradient or kind in CUSTOM_RULES,
    )


def _source_line(equation: JaxprEqn) -> str:
    """Return the file and line of the user's code that made an equation."""
    traceback = equation.source_info.traceback
    frames: Sequence[Any] = traceback.frames if traceback else ()
    for frame in frames:
        if not _LIBRARY_FILE.search(frame.file_name):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return "layer"


def _count_flops(equation: JaxprEqn) -> float:
    """Count a site's work, without the products with the zeros of an input dilation."""
    params = equation.params
    if "plan" in params:
        return params["plan"].problem.flops * math.prod(
            stack.size for stack in params["plan"].stacks
        )
    a, b, out = map(array_type, (*equation.invars, *equation.outvars))
    if equation.primitive.name == "dot_general":
        (summed_axes, _), _ = params["dimension_numbers"]
        return 2.0 * out.size * math.prod(a.shape[axis] for axis in summed_axes)
    output_channels = b.shape[params["dimension_numbers"].rhs_spec[0]]
    return 2 * out.size * b.size / max(output_channels, 1) / math.prod(params["lhs_dilation"])
