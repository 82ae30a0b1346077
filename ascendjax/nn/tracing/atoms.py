"""The values of a traced program."""

from typing import cast

from jax.core import ShapedArray
from jax.extend.core import Literal, Var


def array_type(atom: Var | Literal) -> ShapedArray:
    """Of a value that is known to be an array, as all those of arithmetic are."""
    return cast("ShapedArray", atom.aval)
