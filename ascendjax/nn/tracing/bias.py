"""Telling a bias that is added straight after a convolution, as Flax and Equinox do it."""

import collections
import math
from typing import NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Var

from ascendjax.nn.tracing.atoms import array_type

_KEEPING_ORDER = ("reshape", "squeeze", "broadcast_in_dim")


class BiasAddition(NamedTuple):
    moves: list[int]
    """The equations between the convolution and the addition, which only rearrange its result."""
    addition: int
    bias: Var
    axis: int
    """Along which the bias varies."""


class BiasFinder:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self.equations = jaxpr.eqns
        self.readers = collections.defaultdict[Var, list[int | None]](list)
        self.makers = {variable: each for each in jaxpr.eqns for variable in each.outvars}
        reads = [
            *((index, each.invars) for index, each in enumerate(jaxpr.eqns)),
            (None, jaxpr.outvars),
        ]
        for index, variables in reads:
            for variable in (each for each in variables if isinstance(each, Var)):
                self.readers[variable].append(index)

    def after(self, convolution: JaxprEqn) -> BiasAddition | None:
        """Nothing else may read the result on its way to the addition."""
        value, moves = convolution.outvars[0], list[int]()
        axis: int | None = convolution.params["dimension_numbers"].out_spec[1]
        while (
            axis is not None and len(self.readers[value]) == 1 and (index := self.readers[value][0])
        ):
            reader = self.equations[index]
            if reader.primitive.name == "add":
                other = reader.invars[reader.invars[0] is value]
                is_whole = array_type(reader.outvars[0]).shape == array_type(value).shape
                if is_whole and isinstance(other, Var) and self._is_per_channel(other, axis, value):
                    return BiasAddition(moves, index, other, axis)
                return None
            axis, value = _axis_after(reader, axis), reader.outvars[0]
            moves.append(index)
        return None

    def _is_per_channel(self, bias: Var, axis: int, out: Var) -> bool:
        shape, channels, maker = (
            array_type(bias).shape,
            array_type(out).shape[axis],
            self.makers.get(bias),
        )
        if len(shape) != array_type(out).ndim or shape[axis] != channels:
            return False
        if maker is not None and maker.primitive.name == "broadcast_in_dim":
            sizes = zip(
                maker.params["broadcast_dimensions"], array_type(maker.invars[0]).shape, strict=True
            )
            return all(size == 1 or place == axis for place, size in sizes)
        return math.prod(shape) == channels


def _axis_after(move: JaxprEqn, axis: int) -> int | None:
    """Where the channels go. None if the equation does more than rearrange, or splits them."""
    if move.primitive.name == "transpose":
        return move.params["permutation"].index(axis)
    is_reordering = move.primitive.name == "reshape" and move.params["dimensions"] is not None
    if move.primitive.name not in _KEEPING_ORDER or is_reordering:
        return None
    before, after = array_type(move.invars[0]).shape, array_type(move.outvars[0]).shape
    wanted = math.prod(before), before[axis], math.prod(before[axis + 1 :])
    places = range(len(after))
    return next(
        (
            at
            for at in places
            if (math.prod(after), after[at], math.prod(after[at + 1 :])) == wanted
        ),
        None,
    )
