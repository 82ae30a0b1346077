"""Running a `Program` with something else in place of each convolution."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun

from ascendjax.core.snapshots import snapshots
from ascendjax.nn.tracing.program import (
    CHECKPOINTS,
    CUSTOM_RULES,
    Program,
    Site,
    is_body,
    manual_axes,
)

Replacement = Callable[[Site, Array, Array, Array | None], Array]
"""Computes a convolution from its input, its weight and any bias, which is one for each channel."""


class Interpreter:
    """Runs programs, with `replace` in place of each `lax` convolution that can be replaced."""

    def __init__(self, replace: Replacement) -> None:
        self.replace = replace
        # The new bodies are kept by the old, so that a `jit` inside compiles only once.
        self.new_bodies = weakref.WeakKeyDictionary[Any, ClosedJaxpr]()

    def run(self, program: Program, *arguments: Any) -> list[Any]:
        """Return a program's outputs for these inputs."""
        jaxpr = program.jaxpr
        variables = (*jaxpr.constvars, *jaxpr.invars)
        # The caller's NumPy arguments are among the constants.
        values = dict(zip(variables, snapshots((*program.consts, *arguments)), strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [values[atom] if isinstance(atom, Var) else atom.val for atom in atoms]

        # A bias may be computed only after its convolution. So the convolution, and the moves that
        # follow it, wait for the addition and then run in its place.
        postponed = set()
        by_addition = {}
        for index, step in program.steps.items():
            if isinstance(step, Site) and step.bias is not None:
                postponed.update([index, *step.bias.moves])
                by_addition[step.bias.addition] = step

        for index, equation in enumerate(jaxpr.eqns):
            if index in postponed:
                continue
            if index in by_addition:
                results = self._run_with_bias(program, by_addition[index], read)
            else:
                results = self._run_equation(program, index, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _run_with_bias(
        self, program: Program, site: Site, read: Callable[[Sequence[Any]], list[Any]]
    ) -> list[Any]:
        """Run a convolution together with its bias, and then the moves that lay between them."""
        assert site.bias is not None
        x, weight, bias = read([*site.equation.invars, site.bias.variable])
        results = [self.replace(site, x, weight, site.bias.per_channel(bias))]
        for index in site.bias.moves:
            results = _run_unchanged(program, program.jaxpr.eqns[index], results)
        return results

    def _run_equation(self, program: Program, index: int, operands: list[Any]) -> list[Any]:
        """Run one equation, and replace the convolution that it is, or any that it holds."""
        equation = program.jaxpr.eqns[index]
        step = program.steps.get(index)
        if isinstance(step, Site) and step.general is not None:
            x, weight = operands
            return [self.replace(step, x, weight, None)]
        if isinstance(step, list) and any(site.general for body in step for site in body.sites()):
            return self._run_bodies(program, equation, step, operands)
        return _run_unchanged(program, equation, operands)

    def _run_bodies(
        self, program: Program, equation: JaxprEqn, bodies: list[Program], operands: list[Any]
    ) -> list[Any]:
        """Run a call, loop or branch that has convolutions to replace in its bodies."""
        kind = equation.primitive.name
        params = equation.params
        body = functools.partial(self.run, bodies[0])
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
        if body.traced not in self.new_bodies:
            types = [variable.aval for variable in body.jaxpr.invars]
            self.new_bodies[body.traced] = jax.make_jaxpr(functools.partial(self.run, body))(*types)
        return self.new_bodies[body.traced]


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
