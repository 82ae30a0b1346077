"""The saturation and the rounding of gradients that a layer and an emulated function share."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array

from ascendjax.conv.bilinear import as_multiplied
from ascendjax.core.bits import straight_through
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import CubeMode


@dataclasses.dataclass(frozen=True)
class Numerics:
    """How a model's layers round. `saturate` and `backward` are as for `emulate`."""

    mode: CubeMode
    saturate: bool = False
    backward: str = "float32"

    def __post_init__(self) -> None:
        # A model's floats could become integers only with a scale, which nothing here has.
        if self.mode.adds_exactly:
            raise AscendError(
                f"{self.mode.name} is not modelled in a whole model; use a floating-point type."
            )
        if self.backward not in ("float32", "device"):
            raise AscendError(f'backward={self.backward!r} is unknown; use "float32" or "device".')

    def apply(
        self, convolve: Callable[[Array, Array, Array], Array], x: Array, weight: Array, bias: Array
    ) -> Array:
        """Call `convolve`, which rounds its operands and its result, but none of its gradients."""
        operands = [self.clamped(operand) for operand in (x, weight, bias)]
        # The chip's backward kernels give gradients in the operands' type.
        out = convolve(*map(self.with_its_gradient, operands))
        # Under HF32 too, the cube shortens the gradient that it reads.
        if self.backward == "device":
            out = _with_rounded_gradient(self, out)
        return self.clamped(out)

    def clamped(self, values: Array) -> Array:
        """Apply any saturation."""
        if not self.saturate:
            return values
        return straight_through(functools.partial(_clamp, dtype=self.mode.operand_dtype), values)

    def with_its_gradient(self, values: Array) -> Array:
        """Have the gradient of some values rounded, if the device would keep it in 16 bits."""
        if self.backward == "device" and self.mode.operand_dtype != self.mode.accumulator_dtype:
            return _with_rounded_gradient(self, values)
        return values


def _clamp(values: Array, dtype: np.dtype) -> Array:
    """Clamp to the finite limits of `dtype` and of the values' own type, and turn NaN into 0."""
    largest = min(float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(values.dtype).max))
    return jnp.where(jnp.isnan(values), 0, values.clip(-largest, largest))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_rounded_gradient(numerics: Numerics, values: Array) -> Array:
    """Return the values as they are. Their gradient is rounded as an operand of the cube is."""
    return values


def _forward_pass(numerics: Numerics, values: Array) -> tuple[Array, None]:
    """Return the values, and keep nothing for the backward pass."""
    return values, None


def _backward_pass(numerics: Numerics, kept: None, gradient: Array) -> tuple[Array]:
    """Round the gradient, and return it in the type that it came in."""
    if numerics.saturate:
        gradient = _clamp(gradient, numerics.mode.operand_dtype)
    return (as_multiplied(gradient, numerics.mode).astype(gradient.dtype),)


_with_rounded_gradient.defvjp(_forward_pass, _backward_pass)
