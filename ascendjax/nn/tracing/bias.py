"""Finding a bias that is added straight after a layer, as Flax and Equinox add theirs."""

import collections
import math
from typing import NamedTuple, cast

from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim")
"""These keep the order of the elements, so long as they keep their number."""


def array_type(atom: Var | Literal) -> ShapedArray:
    """Return the shape and dtype of a traced value that is known to be an array."""
    return cast("ShapedArray", atom.aval)


class BiasAddition(NamedTuple):
    """Where a layer's bias is added. Equations are given by their index."""

    moves: list[int]
    """The equations between the layer and the addition, which only rearrange its result."""
    addition: int
    variable: Var
    """The addition's other operand, which is the bias with as many axes as the sum."""
    axis: int
    """The axis along which the bias varies."""
    result_axis: int
    """The same axis in the layer's own result, before the moves."""

    def per_channel(self, value: Array) -> Array:
        """Reduce the value of `variable` to one element for each channel."""
        index = tuple(slice(None) if axis == self.axis else 0 for axis in range(value.ndim))
        return value[index]


class BiasFinder:
    """Knows which equations of one body write and read each variable."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.equations = jaxpr.eqns
        self.outputs = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
        self.writers: dict[Var, JaxprEqn] = {}
        self.readers = collections.defaultdict[Var, list[int]](list)
        for index, equation in enumerate(jaxpr.eqns):
            self.writers.update(dict.fromkeys(equation.outvars, equation))
            for atom in equation.invars:
                if isinstance(atom, Var):
                    self.readers[atom].append(index)

    def find_after(self, layer: JaxprEqn, result_axis: int) -> BiasAddition | None:
        """Follow a layer's result to a bias along one of its axes. Return None if it has none."""
        value = layer.outvars[0]
        axis: int | None = result_axis
        moves: list[int] = []
        while axis is not None:
            # Any other reader needs the result without the bias.
            if len(self.readers[value]) != 1 or value in self.outputs:
                return None
            (index,) = self.readers[value]
            reader = self.equations[index]
            if reader.primitive.name == "add":
                bias = self._bias_in(reader, value, axis)
                if bias is None:
                    return None
                return BiasAddition(moves, index, bias, axis, result_axis)
            moves.append(index)
            axis = _channel_axis_after(reader, axis)
            if axis is not None:
                (value,) = reader.outvars
        return None

    def _bias_in(self, addition: JaxprEqn, result: Var, axis: int) -> Var | None:
        """Return what an addition adds to the result, if that is one value for each channel."""
        (other,) = [atom for atom in addition.invars if atom is not result]
        shape = array_type(result).shape
        broadcasts_the_result = array_type(addition.outvars[0]).shape != shape
        if broadcasts_the_result or not isinstance(other, Var):
            return None
        other_shape = array_type(other).shape
        has_the_channels = len(other_shape) == len(shape) and other_shape[axis] == shape[axis]
        if has_the_channels and self._varies_only_along(other, axis):
            return other
        return None

    def _varies_only_along(self, variable: Var, axis: int) -> bool:
        """Say whether a variable's other axes have size 1, or were broadcast from that size."""
        writer = self.writers.get(variable)
        if writer is not None and writer.primitive.name == "broadcast_in_dim":
            places = writer.params["broadcast_dimensions"]
            sizes = array_type(writer.invars[0]).shape
            pairs = zip(places, sizes, strict=True)
            return all(size == 1 for place, size in pairs if place != axis)
        shape = array_type(variable).shape
        return math.prod(shape) == shape[axis]


def _channel_axis_after(move: JaxprEqn, axis: int) -> int | None:
    """Return where an equation puts the channels, or None if it splits them or computes."""
    kind = move.primitive.name
    if kind == "transpose":
        return move.params["permutation"].index(axis)
    also_transposes = kind == "reshape" and move.params["dimensions"] is not None
    if kind not in _RESHAPES or also_transposes:
        return None
    before = array_type(move.invars[0]).shape
    after = array_type(move.outvars[0]).shape
    if math.prod(after) != math.prod(before):
        return None
    # The channels stay whole on an axis of their size that has as many elements behind it.
    pitch = math.prod(before[axis + 1 :])
    for place, size in enumerate(after):
        if size == before[axis] and math.prod(after[place + 1 :]) == pitch:
            return place
    return None
