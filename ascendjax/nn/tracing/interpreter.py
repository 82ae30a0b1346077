"""Running a `Program` with something else in place of each convolution."""

import functools
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun

from ascendjax.nn.tracing.program import (
    CHECKPOINTS,
    CUSTOM_RULES,
    Program,
    Site,
    is_body,
    manual_axes,
)

Replacement = Callable[[Site, Array, Array, Array | None], Array]
"""From a convolution's input, weight and any bias, one for each channel, to its result."""


class Interpreter:
    def __init__(
        self, replace: Replacement, bodies: MutableMapping[Any, ClosedJaxpr] | None = None
    ) -> None:
        """`bodies` keeps what was traced anew, so that a `jit` inside compiles only once."""
        self.replace, self.bodies = replace, {} if bodies is None else bodies

    def run(self, program: Program, *arguments: Any) -> list[Any]:
        jaxpr = program.jaxpr
        values = dict(
            zip((*jaxpr.constvars, *jaxpr.invars), (*program.consts, *arguments), strict=True)
        )

        def read(variables: Sequence[Any]) -> list[Any]:
            return [values[each] if isinstance(each, Var) else each.val for each in variables]

        # A bias may be made only after its convolution, which therefore waits for the addition.
        sites = {i: s for i, s in program.steps.items() if isinstance(s, Site) and s.general}
        fused = {site.bias.addition: site for site in sites.values() if site.bias}
        waiting = {i for at, s in sites.items() if s.bias for i in (at, *s.bias.moves)}
        for index, equation in enumerate(jaxpr.eqns):
            step = program.steps.get(index)
            if index in waiting:
                continue
            if (site := fused.get(index)) and site.bias:
                moves, _, variable, axis = site.bias
                (bias,) = read([variable])
                bias = bias[tuple(slice(None) if at == axis else 0 for at in range(bias.ndim))]
                x, weight = read(site.equation.invars)
                results = [self.replace(site, x, weight, bias)]
                for move in moves:
                    results = _as_it_is(program, jaxpr.eqns[move], results)
            elif index in sites:
                x, weight = read(equation.invars)
                results = [self.replace(sites[index], x, weight, None)]
            elif isinstance(step, list) and any(s.general for body in step for s in body.sites()):
                results = self._through(program, equation, step, read(equation.invars))
            else:
                results = _as_it_is(program, equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _through(
        self, program: Program, equation: JaxprEqn, bodies: list[Program], operands: list[Any]
    ) -> list[Any]:
        kind, given, body = (
            equation.primitive.name,
            equation.params,
            functools.partial(self.run, bodies[0]),
        )
        if kind in CUSTOM_RULES:
            # The user's rule gives the derivatives, at the same inputs.
            ours = body(*map(lax.stop_gradient, operands))
            return list(map(_with_tangent_of, _as_it_is(program, equation, operands), ours))
        if kind in CHECKPOINTS:
            return jax.checkpoint(
                body, prevent_cse=bool(given["prevent_cse"]), policy=given["policy"]
            )(*operands)
        if kind == "shard_map":
            specs: dict[str, Any] = {
                "in_specs": tuple(given["in_specs"]),
                "out_specs": list(given["out_specs"]),
            }
            options = {"axis_names": manual_axes(equation), "check_vma": given["check_vma"]}
            return jax.shard_map(body, mesh=given["mesh"], **specs, **options)(*operands)

        # For the rest, a body with the same types can take the old one's place.
        retraced = (self._retraced(each) for each in bodies)

        def renewed(value: Any) -> Any:
            if isinstance(value, tuple) and any(map(is_body, value)):
                return tuple(map(renewed, value))
            return next(retraced) if is_body(value) else value

        renewed_equation = equation.replace(
            params={name: renewed(value) for name, value in given.items()}
        )
        return _as_it_is(program, renewed_equation, operands)

    def _retraced(self, body: Program) -> ClosedJaxpr:
        if body.traced not in self.bodies:
            types = (variable.aval for variable in body.jaxpr.invars)
            self.bodies[body.traced] = jax.make_jaxpr(functools.partial(self.run, body))(*types)
        return self.bodies[body.traced]


def _as_it_is(program: Program, equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """As a program of one equation, which JAX knows how to run whatever its primitive is."""
    inputs = {
        v: value for v, value in zip(equation.invars, operands, strict=True) if isinstance(v, Var)
    }
    alone = program.jaxpr.replace(
        constvars=[],
        invars=[*inputs],
        outvars=equation.outvars,
        eqns=[equation],
        debug_info=program.jaxpr.debug_info.with_unknown_names(),
    )
    return jaxpr_as_fun(ClosedJaxpr(alone, []))(*inputs.values())


@jax.custom_jvp
def _with_tangent_of(plain: Array, ours: Array) -> Array:
    return ours


_with_tangent_of.defjvp(lambda primals, tangents: (_with_tangent_of(*primals), tangents[0]))
