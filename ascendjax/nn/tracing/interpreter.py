"""Running a `Program` with something else in place of each site, and with other results rounded."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun

from ascendjax.core.snapshots import snapshots
from ascendjax.nn.sites import Site
from ascendjax.nn.tracing.bias import array_type
from ascendjax.nn.tracing.operators import MOVES, is_in_an_operator
from ascendjax.nn.tracing.program import (
    CHECKPOINTS,
    CUSTOM_RULES,
    SEEN_THROUGH,
    Program,
    is_body,
    manual_axes,
)
from ascendjax.nn.tracing.site_reader import TracedSite

_NARROW = (jnp.float16, jnp.bfloat16)
_TYPE_PARAMETERS = ("new_dtype", "dtype", "preferred_element_type")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """How a program is to be run."""

    takes: Callable[[Site], bool]
    replace: Callable[[TracedSite, Array, Array, Array | None], Array]
    """Computes a site that is taken, from its operands and any bias, one for each channel."""
    rounding: Callable[[Array], Array] | None = None
    """If there is one, it gets the floats that go into and come out of every other operator."""
    rounds_gradients: bool = False
    """Whether that holds for the operators of a backward pass too."""
    widens: bool = False
    """Whether to run in float32 what was traced in 16 bits."""
    opens_rules: bool = False
    """Whether a function with a custom derivative is run, and differentiated, as its body is."""


class Interpreter:
    """Runs programs by some rules."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        # The new bodies are kept by the old, so that a `jit` inside compiles only once.
        self.new_bodies = weakref.WeakKeyDictionary[Any, dict[object, ClosedJaxpr]]()

    def run(self, program: Program, *arguments: Any) -> list[Any]:
        """Return a program's outputs for these inputs."""
        return self.run_open(program, (*program.consts, *arguments))

    def run_open(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        """Do as `run` does, given the program's constants in front of its inputs."""
        jaxpr = program.jaxpr
        # The caller's NumPy arguments may be among them.
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), snapshots(tuple(inputs)), strict=True))
        # These were computed here, and so need no rounding when an operator reads them.
        computed: set[Var] = set()

        def read(atoms: Sequence[Any]) -> list[Any]:
            operands = [values[atom] if isinstance(atom, Var) else atom.val for atom in atoms]
            return list(map(_widened, operands)) if self.rules.widens else operands

        # A bias may be computed only after its layer. So the layer, and the moves that follow it,
        # wait for the addition and then run in its place.
        postponed = set()
        by_addition = {}
        for index, step in program.steps.items():
            if isinstance(step, Site) and step.bias is not None and self.rules.takes(step):
                postponed.update([index, *step.bias.moves])
                by_addition[step.bias.addition] = step

        for index, equation in enumerate(jaxpr.eqns):
            if index in postponed:
                continue
            if index in by_addition:
                results = self._run_with_bias(program, by_addition[index], read)
            else:
                results = self._run_equation(program, index, read(equation.invars), computed)
            values.update(zip(equation.outvars, results, strict=True))
            sources = [atom for atom in equation.invars[:1] if isinstance(atom, Var)]
            if equation.primitive.name not in MOVES or computed.issuperset(sources):
                computed.update(equation.outvars)
        return read(jaxpr.outvars)

    def _run_with_bias(
        self, program: Program, site: TracedSite, read: Callable[[Sequence[Any]], list[Any]]
    ) -> list[Any]:
        """Run a site together with its bias, and then the moves that lay between them."""
        assert site.bias is not None
        x, weight, bias = read([*site.equation.invars, site.bias.variable])
        results = [self.rules.replace(site, x, weight, site.bias.per_channel(bias))]
        for index in site.bias.moves:
            results = _run_unchanged(program, program.jaxpr.eqns[index], results)
        return results

    def _run_equation(
        self, program: Program, index: int, operands: list[Any], computed: set[Var]
    ) -> list[Any]:
        """Run one equation, and replace the site that it is, or any that it holds."""
        equation = program.jaxpr.eqns[index]
        step = program.steps.get(index)
        if isinstance(step, Site) and self.rules.takes(step):
            return [self.rules.replace(step, operands[0], operands[1], None)]
        if isinstance(step, list) and self._enters(equation, step):
            return self._run_bodies(program, equation, step, operands)
        if self.rules.widens:
            return _run_widened(program, equation, operands, has_bodies=isinstance(step, list))

        if self.rules.rounding is None or isinstance(step, Site):
            return _run_unchanged(program, equation, operands)
        if program.context_of(equation).is_gradient and not self.rules.rounds_gradients:
            return _run_unchanged(program, equation, operands)
        return _run_rounded(program, equation, operands, computed, self.rules.rounding)

    def _enters(self, equation: JaxprEqn, bodies: list[Program]) -> bool:
        """Tell whether anything in the bodies of a call, loop or branch is to run otherwise."""
        kind = equation.primitive.name
        if any(self.rules.takes(site) for body in bodies for site in body.sites()):
            return True
        if kind not in SEEN_THROUGH:
            return False
        if self.rules.widens:
            return any(map(_has_narrow_floats, bodies))
        # A function with a derivative of its own is one operator, as is one of a library's.
        is_one_operator = kind in CUSTOM_RULES or (
            kind in ("jit", "pjit") and is_in_an_operator(equation)
        )
        return self.rules.rounding is not None and not is_one_operator

    def _run_bodies(
        self, program: Program, equation: JaxprEqn, bodies: list[Program], operands: list[Any]
    ) -> list[Any]:
        """Run a call, loop or branch with its bodies run by this interpreter."""
        kind = equation.primitive.name
        params = equation.params
        body = functools.partial(self.run, bodies[0])
        if kind in CUSTOM_RULES and self.rules.opens_rules:
            return body(*operands)
        if kind in CUSTOM_RULES:
            # The values are ours. The user's rule gives the derivatives, at the same inputs.
            replaced = body(*map(lax.stop_gradient, operands))
            plain = _run_unchanged(program, equation, operands)
            return [_with_tangent_of(*pair) for pair in zip(plain, replaced, strict=True)]
        if kind in CHECKPOINTS:
            prevent_cse = bool(params["prevent_cse"])
            return jax.checkpoint(body, prevent_cse=prevent_cse, policy=params["policy"])(*operands)
        if kind == "shard_map":
            out_specs: Any = list(params["out_specs"])
            sharded = jax.shard_map(
                body,
                mesh=params["mesh"],
                in_specs=tuple(params["in_specs"]),
                out_specs=out_specs,
                axis_names=manual_axes(equation),
                check_vma=params["check_vma"],
            )
            return sharded(*operands)
        # For the rest, a new body with the same types can take the old one's place.
        return _run_unchanged(program, self._with_new_bodies(equation, bodies), operands)

    def _with_new_bodies(self, equation: JaxprEqn, bodies: list[Program]) -> JaxprEqn:
        """Copy an equation, with each of its bodies traced again through this interpreter."""
        new_bodies = {id(body.traced): self._trace_again(body) for body in bodies}

        def swap(value: Any) -> Any:
            if is_body(value):
                return new_bodies[id(value)]
            if isinstance(value, tuple) and any(map(is_body, value)):
                return tuple(map(swap, value))
            return value

        params = {name: swap(value) for name, value in equation.params.items()}
        return equation.replace(params=params)

    def _trace_again(self, body: Program) -> ClosedJaxpr:
        """Trace what this interpreter does with a body, unless that was done before."""
        # JAX shares one trace among the calls of a jitted function, whose layers may differ.
        key = (body.context.is_gradient, *(site.layer for site in body.sites()))
        known = {} if self.rules.opens_rules else self.new_bodies.setdefault(body.traced, {})
        if key not in known:
            types = [variable.aval for variable in body.jaxpr.invars]
            if self.rules.widens:
                types = [
                    each.update(dtype=np.dtype("float32")) if _is_narrow(each) else each
                    for each in types
                ]
            known[key] = jax.make_jaxpr(functools.partial(self.run, body))(*types)
        return known[key]


def _is_narrow(value: Any) -> bool:
    return getattr(value, "dtype", None) in _NARROW


def _widened(value: Any) -> Any:
    return jnp.asarray(value, np.float32) if _is_narrow(value) else value


def _has_narrow_floats(program: Program) -> bool:
    atoms = [*program.jaxpr.invars, *(atom for each in program.jaxpr.eqns for atom in each.outvars)]
    bodies = [body for step in program.steps.values() if isinstance(step, list) for body in step]
    return any(_is_narrow(atom.aval) for atom in atoms) or any(map(_has_narrow_floats, bodies))


def _run_widened(
    program: Program, equation: JaxprEqn, operands: list[Any], has_bodies: bool
) -> list[Any]:
    """Run an equation on operands that were widened, and let it give float32 for 16-bit floats."""
    step_depends_on_types = "plan" in equation.params or "bitcast" in equation.primitive.name
    if has_bodies or step_depends_on_types or any(map(is_body, equation.params.values())):
        declared = [
            jnp.asarray(operand, array_type(atom).dtype) if _is_narrow(atom.aval) else operand
            for atom, operand in zip(equation.invars, operands, strict=True)
        ]
        return _run_unchanged(program, equation, declared)
    wide = {
        name: np.dtype("float32")
        for name in _TYPE_PARAMETERS
        if equation.params.get(name) in _NARROW
    }
    results = equation.primitive.bind(*operands, **equation.params | wide)
    return list(results) if equation.primitive.multiple_results else [results]


def _run_rounded(
    program: Program,
    equation: JaxprEqn,
    operands: list[Any],
    computed: set[Var],
    rounding: Callable[[Array], Array],
) -> list[Any]:
    """Run an equation as a part of an operator whose operands and result are rounded."""

    def is_float(atom: Any) -> bool:
        return isinstance(atom, Var) and jnp.issubdtype(array_type(atom).dtype, jnp.floating)

    is_a_move = equation.primitive.name in MOVES
    if not is_a_move:
        # Parameters and inputs are rounded as they are read. A framework keeps scalars wide.
        operands = [
            rounding(value) if is_float(atom) and atom not in computed and np.ndim(value) else value
            for atom, value in zip(equation.invars, operands, strict=True)
        ]
    elif not any(atom in program.inner_values for atom in filter(is_float, equation.invars)):
        return _run_unchanged(program, equation, operands)
    results = _run_unchanged(program, equation, operands)
    return [
        rounding(value) if is_float(atom) and atom not in program.inner_values else value
        for atom, value in zip(equation.outvars, results, strict=True)
    ]


def _run_unchanged(program: Program, equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Run an equation as a program of its own, which JAX can do whatever the primitive is."""
    pairs = zip(equation.invars, operands, strict=True)
    inputs = {atom: value for atom, value in pairs if isinstance(atom, Var)}
    alone = program.jaxpr.replace(
        constvars=[],
        invars=list(inputs),
        outvars=equation.outvars,
        eqns=[equation],
        debug_info=program.jaxpr.debug_info.with_unknown_names(),
    )
    return jaxpr_as_fun(ClosedJaxpr(alone, []))(*inputs.values())


@jax.custom_jvp
def _with_tangent_of(plain: Array, replaced: Array) -> Array:
    """Return the value of `replaced`, with the derivative of `plain`."""
    return replaced


@_with_tangent_of.defjvp
def _with_tangent_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Pass on the tangent of `plain`."""
    plain_tangent, _ = tangents
    return _with_tangent_of(*primals), plain_tangent
