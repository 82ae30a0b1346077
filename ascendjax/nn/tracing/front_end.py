"""The front end for JAX. `nn/front_ends.py` says what each of its functions does."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ascendjax.nn.comparison import Comparison
from ascendjax.nn.kernels import Emulation
from ascendjax.nn.sites import Role, Scope, Site
from ascendjax.nn.tracing.interpreter import Interpreter, Rules
from ascendjax.nn.tracing.site_reader import TracedSite
from ascendjax.nn.tracing.trace import Trace, trace_call


def sites(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Site]:
    return list(trace_call(fn, args, kwargs).program.sites())


def emulated(
    emulation: Emulation, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Site]]:
    trace = trace_call(fn, args, kwargs)
    found = list(trace.program.sites())
    emulation.require_kept_among([site.layer for site in found])
    under_rules = [site.name for site in found if site.has_own_gradient and emulation.takes(site)]
    if under_rules and emulation.rounds_gradients:
        warnings.warn(
            f'emulate: backward="device" does not round the gradient of {under_rules[0]}, which '
            "comes from a custom rule. Emulate the whole of jax.grad(loss) to round it.",
            stacklevel=3,
        )
    outputs = _interpreter_for(emulation).run(trace.program, *trace.arguments)
    return trace.as_result(outputs), list(found)


@functools.lru_cache(maxsize=32)
def _interpreter_for(emulation: Emulation) -> Interpreter:
    """One interpreter serves every call, so that a `jit` inside the model compiles only once."""
    return Interpreter(_emulating(emulation))


def _emulating(emulation: Emulation) -> Rules:
    return Rules(
        takes=emulation.takes,
        replace=functools.partial(_emulate_site, emulation),
        rounding=emulation.round_other if emulation.scope is Scope.MODEL else None,
        rounds_gradients=emulation.rounds_gradients,
    )


def _emulate_site(
    emulation: Emulation, site: TracedSite, a: Array, b: Array, bias: Array | None
) -> Array:
    """Compute one site as the chip would, or in float32 if it is kept."""
    if emulation.keeps(site.layer):
        out = _in_float32(site, a, b, bias)
    elif site.role is Role.FORWARD:
        out = emulation.compute(site, a, b, bias)
    else:
        out = emulation.gradient(site, lambda a, b: _in_float32(site, a, b, None), a, b)
    return out.astype(site.dtype)


def _in_float32(site: TracedSite, a: Array, b: Array, bias: Array | None) -> Array:
    """Run a site as it was traced, but with every digit of float32."""
    highest = (lax.Precision.HIGHEST,) * 2
    params = site.equation.params | {"precision": highest, "preferred_element_type": None}
    out = site.equation.primitive.bind(jnp.float32(a), jnp.float32(b), **params)
    if bias is None or site.bias is None:
        return out
    return out + lax.broadcast_in_dim(jnp.float32(bias), out.shape, (site.bias.result_axis,))


def compare(
    comparison: Comparison, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Site]:
    """Each site reports to the host as it runs, which works inside any loop or branch."""
    emulation = comparison.emulation
    trace = trace_call(fn, args, kwargs)
    found: list[Site] = list(trace.program.sites())
    emulation.require_kept_among([site.layer for site in found])

    def plain_site(site: TracedSite, a: Array, b: Array, bias: Array | None) -> Array:
        plain = _in_float32(site, a, b, bias)
        on_the_chip = _emulate_site(emulation, site, a, b, bias)
        report = functools.partial(comparison.plain_call, site)
        jax.debug.callback(report, (a, b), plain, on_the_chip)
        return plain

    def emulated_site(site: TracedSite, a: Array, b: Array, bias: Array | None) -> Array:
        out = _emulate_site(emulation, site, *lax.stop_gradient((a, b, bias)))
        jax.debug.callback(functools.partial(comparison.emulated_call, site), (a, b), out)
        # Nothing before a weight can be blamed, and its gradient is slow to compute.
        b = lax.stop_gradient(b) if site.is_convolution and site.has_weight else b
        report = functools.partial(comparison.add_blame, site)
        return _blamed(report, _in_float32(site, a, b, bias), jnp.float32(out)).astype(site.dtype)

    plain_rules = Rules(takes=emulation.takes, replace=plain_site, widens=True, opens_rules=True)
    plain = _finished(_float_outputs(trace, plain_rules, *_float_inputs(trace)))
    # Gradients are pulled back in float32, whatever the model's own are rounded to.
    rounding = dataclasses.replace(emulation, backward="float32").round_other
    rules = dataclasses.replace(_emulating(emulation), replace=emulated_site, opens_rules=True)
    if rules.rounding is not None:
        rules = dataclasses.replace(rules, rounding=rounding)
    run = functools.partial(_float_outputs, trace, rules)
    try:
        outputs, pull_back = jax.vjp(run, *_float_inputs(trace))
        gradients = comparison.outputs(plain, _finished(outputs))
        if gradients is not None:
            _finished(pull_back(list(map(jnp.asarray, gradients))))
    except (ValueError, TypeError, NotImplementedError) as error:
        # A while loop, for one, has no backward pass.
        comparison.outputs(plain, _finished(run(*_float_inputs(trace))))
        comparison.why_no_blame = f"JAX cannot go backwards through it: {str(error).split('.')[0]}"
    return found


def _is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(value), jnp.floating))


def _float_inputs(trace: Trace) -> list[Array]:
    inputs = (*trace.program.consts, *trace.arguments)
    return [jnp.asarray(value) for value in inputs if _is_float(value)]


def _float_outputs(trace: Trace, rules: Rules, *float_inputs: Array) -> list[Array]:
    """Run a trace with these in place of its float inputs, and return its floats as float32."""
    replacements = iter(float_inputs)
    inputs = [
        next(replacements) if _is_float(value) else value
        for value in (*trace.program.consts, *trace.arguments)
    ]
    outputs = Interpreter(rules).run_open(trace.program, inputs)
    return [jnp.float32(output) for output in outputs if _is_float(output)]


def _finished(outputs: Any) -> Any:
    """Wait until every report has arrived."""
    jax.block_until_ready(outputs)
    jax.effects_barrier()
    return outputs


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _blamed(report: Callable[[Array], None], plain: Array, emulated: Array) -> Array:
    """Return `emulated`, with the derivative of `plain`. The backward pass reports the blame."""
    return emulated


def _keep_the_error(report: object, plain: Array, emulated: Array) -> tuple[Array, Array]:
    return emulated, jnp.where(emulated == plain, 0, emulated - plain)


def _report_the_blame(
    report: Callable[[Array], None], error: Array, gradient: Array
) -> tuple[Array, None]:
    jax.debug.callback(report, (error * gradient).sum())
    return gradient, None


_blamed.defvjp(_keep_the_error, _report_the_blame)
