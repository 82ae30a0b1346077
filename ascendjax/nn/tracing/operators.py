"""Which equations of a trace a framework would run as one operator, and so round only once.

A trace has only primitives. But softmax, a mean or a normalisation is one operator in a framework,
which works in float32 inside. Those are known by the library code from which they were called.
"""

import re
from collections.abc import Hashable

from jax.extend.core import Jaxpr, JaxprEqn, Var

MOVES = frozenset(
    [
        *("reshape", "transpose", "squeeze", "expand_dims", "rev", "broadcast_in_dim", "copy"),
        *("slice", "dynamic_slice", "split", "stop_gradient", "convert_element_type"),
    ]
)
"""These compute no new values."""

_ONE_OPERATOR = re.compile(
    r"jax/_src/(nn/functions|numpy/reductions|ops/special|scipy/special|random\w*(/\w+)?)\.py"
    r"|flax/.*/normalization\.py|equinox/nn/_(normalisation|batch_norm)\.py"
    r"|ascendjax/(conv|matrix|vector|layout|reg)/|ascendjax/nn/conv\.py"
)


def operator_of(equation: JaxprEqn) -> Hashable:
    """Return something that is equal for the equations of one operator, and for no others."""
    traceback = equation.source_info.traceback
    if traceback is None:
        return id(equation)
    codes, offsets = traceback.raw_frames()
    # The frames run from the innermost out, so the last match is the call that the model made.
    for depth in reversed(range(len(codes))):
        if _ONE_OPERATOR.search(codes[depth].co_filename.replace("\\", "/")):
            # The frames of a jitted function may end with its own.
            return tuple(codes[depth + 1 :][:1]), tuple(offsets[depth + 1 :][:1])
    return id(equation)


def is_in_an_operator(equation: JaxprEqn) -> bool:
    """Tell whether an equation was made by one of the functions that count as one operator."""
    return operator_of(equation) != id(equation)


def inner_values(jaxpr: Jaxpr) -> set[Var]:
    """Return the values that never leave the operator that computes them."""
    writers: dict[Var, Hashable] = {}
    leaving = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
    for equation in jaxpr.eqns:
        operator = operator_of(equation)
        for atom in equation.invars:
            if isinstance(atom, Var) and writers.get(atom) != operator:
                leaving.add(atom)
        writers.update(dict.fromkeys(equation.outvars, operator))
    return set(writers) - leaving
