"""A traced function, as a tree with its convolutions and matrix products at the leaves."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from ascendjax.conv.bilinear import BILINEAR
from ascendjax.conv.forward import CONVOLUTION
from ascendjax.nn.sites import Site
from ascendjax.nn.tracing.operators import inner_values
from ascendjax.nn.tracing.site_reader import Context, Origin, SiteReader, TracedSite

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
        reader = SiteReader(self.jaxpr)
        for index, equation in enumerate(self.jaxpr.eqns):
            origins = [self._origin(atom) for atom in equation.invars]
            if (
                equation.primitive in (CONVOLUTION, BILINEAR)
                or equation.primitive.name in _ON_THE_CUBE
            ):
                self.steps[index] = reader.site(equation, origins, self.context_of(equation))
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
