"""The roundings around a convolution that a layer and an emulated function share."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import ml_dtypes
from jax import Array

from ascendjax.conv.bilinear import as_multiplied
from ascendjax.core.bits import straight_through
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import CubeMode


@dataclasses.dataclass(frozen=True)
class Numerics:
    precision: CubeMode
    saturate: bool = False
    backward: str = "float32"

    def __post_init__(self) -> None:
        if self.backward not in ("float32", "device"):
            raise AscendError(f'backward={self.backward!r} is unknown; use "float32" or "device".')

    def around(
        self, convolve: Callable[[Array, Array, Array], Array], x: Array, weight: Array, bias: Array
    ) -> Array:
        """`convolve` rounds its operands and its result, and has gradients that are not rounded."""
        if self.saturate:
            x, weight, bias = (straight_through(self._clamped, each) for each in (x, weight, bias))
        if self.backward == "float32":
            out = convolve(x, weight, bias)
        elif self.precision.item_bytes == 2:
            out = self._rounding_gradient(
                convolve(*map(self._rounding_gradient, (x, weight, bias)))
            )
        else:
            # float32 gradients stay as they are. Only what the cube reads may be shortened.
            out = self._rounding_gradient(convolve(x, weight, bias))
        return straight_through(self._clamped, out) if self.saturate else out

    def _clamped(self, values: Array) -> Array:
        """To the limits of the cube's type, whatever the type that holds the values."""
        largest = min(
            float(ml_dtypes.finfo(each).max) for each in (self.precision.dtype, values.dtype)
        )
        return jnp.where(jnp.isnan(values), 0, values.clip(-largest, largest))

    def _rounding_gradient(self, values: Array) -> Array:
        return _with_gradient_rounded(self, values)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_gradient_rounded(numerics: Numerics, values: Array) -> Array:
    return values


def _round_gradient(numerics: Numerics, _: None, gradient: Array) -> tuple[Array]:
    bounded = numerics._clamped(gradient) if numerics.saturate else gradient
    return (as_multiplied(bounded, numerics.precision).astype(gradient.dtype),)


_with_gradient_rounded.defvjp(lambda numerics, values: (values, None), _round_gradient)
