"""The tiled convolution with a derivative rule: float32 throughout, and blind to the tiling."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from ascendjax.conv.backward.gradients import as_multiplied
from ascendjax.conv.backward.specials import change_of_products
from ascendjax.conv.forward.executor import tiled_conv
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem, storage_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.bits import call_keeping_rule, move_bits, narrowed
from ascendjax.core.chips import Soc
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat

PLAIN = DataFormat.NCDHW


@dataclasses.dataclass(frozen=True)
class ConvPlan:
    """A checked convolution, and the formats in which its caller holds the tensors."""

    problem: Conv3DProblem
    tiling: Tiling
    data_format: DataFormat = DataFormat.NDC1HWC0
    weight_format: DataFormat = DataFormat.FRACTAL_Z_3D
    soc: Soc | None = None
    """Of a layer, which is priced for that chip."""
    has_own_tiling: bool = True

    def conversion(self, tensor: str, other: DataFormat) -> Conversion:
        """From the caller's format to `other`, or for the output from `other` to the caller's."""
        held = self.weight_format if tensor == "weight" else self.data_format
        src, dst = (other, held) if tensor == "output" else (held, other)
        stored = storage_of(self.problem, tensor)
        return Conversion(
            LAYOUTS[src], LAYOUTS[dst], (), stored.logical, stored.lanes, stored.groups
        )


PLANS: dict[str, ConvPlan] = {}
"""By the name of their call in a trace, where `nn` must take each for one finished convolution."""


def _labelled(plan: ConvPlan) -> Callable[..., Array]:
    def convolve(x: Array, weight: Array, bias: Array) -> Array:
        return tiled_conv(x, weight, bias, plan.tiling, plan.problem.precision)

    convolve.__name__ = f"ascendjax_conv3d_{hashlib.sha256(repr(plan).encode()).hexdigest()[:16]}"
    PLANS[convolve.__name__] = plan
    return jax.jit(convolve)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable_conv(plan: ConvPlan, x: Array, weight: Array, bias: Array) -> Array:
    """Round the operands as the cube does, convolve, and return the type of `x`.

    Every rounding has the derivative of the identity, so float32 operands get float32 gradients
    that never pass through 16 bits.
    """
    precision = plan.problem.precision

    def move(tensor: str, array: Array) -> Array:
        conversion = plan.conversion(tensor, DEVICE_FORMATS[tensor])
        return array if conversion.src == conversion.dst else move_bits(conversion, array)

    out = _labelled(plan)(
        move("input", precision.round_operand(x)),
        move("weight", precision.round_operand(weight)),
        narrowed(bias, precision.bias_dtype).astype(jnp.float32),
    )
    return move("output", out).astype(x.dtype)


def _tangent(
    plan: ConvPlan, primals: tuple[Array, ...], tangents: tuple[Array | SymbolicZero, ...]
) -> tuple[Array, Array]:
    problem = plan.problem
    out = call_keeping_rule(functools.partial(differentiable_conv, plan), *primals)

    def in_ncdhw(tensor: str, array: Array) -> Array:
        return plan.conversion(tensor, PLAIN)(array.astype(jnp.float32))

    rounded = functools.partial(as_multiplied, precision=problem.precision)
    values, changes = {}, {}
    for name, value, change in zip(("input", "weight"), primals, tangents, strict=False):
        values[name] = in_ncdhw(name, call_keeping_rule(rounded, value))
        # Leaving out what is held constant spares its half of the work.
        if not isinstance(change, SymbolicZero):
            changes[name] = in_ncdhw(name, change)

    terms = []
    if changes:
        terms.append(change_of_products(values, changes, problem))
    if not isinstance(bias_change := tangents[2], SymbolicZero):
        per_channel = bias_change.astype(jnp.float32).reshape(1, -1, 1, 1, 1)
        terms.append(jnp.broadcast_to(per_channel, problem.output_shape))
    # A plain move: the bitcasts of `move_bits` have no transpose.
    out_change = plan.conversion("output", PLAIN)(functools.reduce(jnp.add, terms))
    return out, out_change.astype(out.dtype)


differentiable_conv.defjvp(_tangent, symbolic_zeros=True)
