"""The tiled convolution with a derivative rule: float32 throughout, and blind to the tiling."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from ascendjax.conv.bilinear import Products, as_multiplied
from ascendjax.conv.engines.library import forward_sums
from ascendjax.conv.engines.tiled.executor import tiled_conv
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem, storage_of
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.bits import call_keeping_rule, narrowed
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.convert import Conversion, move
from ascendjax.layout.formats import LAYOUTS, DataFormat

PLAIN = DataFormat.NCDHW


@dataclasses.dataclass(frozen=True)
class ConvPlan:
    """A checked convolution, and the formats in which its caller holds the tensors."""

    problem: Conv3DProblem
    mode: CubeMode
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
        return lax.platform_dependent(
            x,
            weight,
            bias,
            cpu=functools.partial(_in_tiles, plan),
            cuda=functools.partial(_at_once, plan, "cuda"),
            tpu=functools.partial(_at_once, plan, "tpu"),
            default=functools.partial(_at_once, plan, "other"),
        )

    convolve.__name__ = f"ascendjax_conv3d_{hashlib.sha256(repr(plan).encode()).hexdigest()[:16]}"
    PLANS[convolve.__name__] = plan
    return jax.jit(convolve)


def _moved(plan: ConvPlan, tensor: str, other: DataFormat, array: Array) -> Array:
    conversion = plan.conversion(tensor, other)
    return array if conversion.src == conversion.dst else move(array, conversion)


def _in_tiles(plan: ConvPlan, x: Array, weight: Array, bias: Array) -> Array:
    x = _moved(plan, "input", DEVICE_FORMATS["input"], x)
    weight = _moved(plan, "weight", DEVICE_FORMATS["weight"], weight)
    out = tiled_conv(x, weight, bias, plan.tiling, plan.mode)
    return _moved(plan, "output", DEVICE_FORMATS["output"], out)


def _at_once(plan: ConvPlan, platform: str, x: Array, weight: Array, bias: Array) -> Array:
    x, weight = _moved(plan, "input", PLAIN, x), _moved(plan, "weight", PLAIN, weight)
    sums = forward_sums(x, weight, bias, plan.problem, platform)
    return _moved(plan, "output", PLAIN, narrowed(sums, x.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable_conv(plan: ConvPlan, x: Array, weight: Array, bias: Array) -> Array:
    """Round the operands as the cube does, convolve, and return the type of `x`.

    Every rounding has the derivative of the identity, so float32 operands get float32 gradients
    that never pass through 16 bits.
    """
    precision = plan.mode
    out = _labelled(plan)(
        precision.round_operand(x),
        precision.round_operand(weight),
        narrowed(bias, precision.bias_dtype).astype(jnp.float32),
    )
    return out.astype(x.dtype)


def _tangent(
    plan: ConvPlan, primals: tuple[Array, ...], tangents: tuple[Array | SymbolicZero, ...]
) -> tuple[Array, Array]:
    problem = plan.problem
    out = call_keeping_rule(functools.partial(differentiable_conv, plan), *primals)

    def value(tensor: str, array: Array) -> Array:
        rounded = functools.partial(as_multiplied, precision=plan.mode)
        return plan.conversion(tensor, PLAIN)(call_keeping_rule(rounded, array))

    # Leaving out what is held constant spares its half of the work.
    (x, weight, _), (x_change, weight_change, bias_change) = primals, tangents
    products, terms = Products(problem, "output", kept_as=out.dtype), []
    if not isinstance(x_change, SymbolicZero):
        terms.append(products(plan.conversion("input", PLAIN)(x_change), value("weight", weight)))
    if not isinstance(weight_change, SymbolicZero):
        terms.append(products(value("input", x), plan.conversion("weight", PLAIN)(weight_change)))
    if not isinstance(bias_change, SymbolicZero):
        per_channel = bias_change.astype(jnp.float32).reshape(1, -1, 1, 1, 1)
        terms.append(jnp.broadcast_to(per_channel, problem.output_shape))
    # A plain move: the bitcasts of `move_bits` have no transpose.
    out_change = plan.conversion("output", PLAIN)(functools.reduce(jnp.add, terms))
    return out, out_change.astype(out.dtype)


differentiable_conv.defjvp(_tangent, symbolic_zeros=True)
