"""The tiled convolution with a derivative rule: float32 throughout, and blind to the tiling."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from ascendjax.conv.executor import tiled_conv
from ascendjax.conv.geometry import C0
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.conv.wide import wide_conv
from ascendjax.core.bits import kept_whole, move_bits, narrowed, straight_through
from ascendjax.layout.convert import Conversion
from ascendjax.layout.formats import LAYOUTS, DataFormat

PLAIN = DataFormat.NCDHW


@dataclasses.dataclass(frozen=True)
class Convolution:
    """A checked convolution, and the formats in which its caller holds the tensors."""

    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    data_format: DataFormat = DataFormat.NDC1HWC0
    weight_format: DataFormat = DataFormat.FRACTAL_Z_3D

    def conversion(self, tensor: str, other: DataFormat) -> Conversion:
        """From the caller's format to `other`, or for the output from `other` to the caller's."""
        held = self.weight_format if tensor == "weight" else self.data_format
        src, dst = (other, held) if tensor == "output" else (held, other)
        shape = getattr(self.problem, f"{tensor}_shape")
        return Conversion(LAYOUTS[src], LAYOUTS[dst], (), shape, C0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable_conv(conv: Convolution, x: Array, weight: Array, bias: Array) -> Array:
    """Round the operands to the problem's types, convolve, and return the type of `x`.

    Every rounding has the derivative of the identity, so float32 operands get float32 gradients
    that never pass through 16 bits.
    """
    problem = conv.problem

    def move(tensor: str, array: Array) -> Array:
        conversion = conv.conversion(tensor, DEVICE_FORMATS[tensor])
        return array if conversion.src == conversion.dst else move_bits(conversion, array)

    out = tiled_conv(
        move("input", narrowed(x, problem.dtype)),
        move("weight", narrowed(weight, problem.dtype)),
        narrowed(bias, problem.bias_dtype).astype(jnp.float32),
        conv.tiling,
    )
    return move("output", out).astype(x.dtype)


def _tangent(
    conv: Convolution, primals: tuple[Array, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    problem, out = conv.problem, kept_whole(functools.partial(differentiable_conv, conv), *primals)

    def plain(tensor: str, array: Array) -> Array:
        return conv.conversion(tensor, PLAIN)(array.astype(jnp.float32))

    def seen(array: Array) -> Array:
        return straight_through(lambda a: narrowed(a, problem.dtype).astype(np.float32), array)

    # Leaving out what is held constant spares its half of the work.
    pairs = dict(zip(("input", "weight"), zip(primals, tangents, strict=True), strict=False))
    values = {name: plain(name, kept_whole(seen, value)) for name, (value, _) in pairs.items()}
    changes = {name: plain(name, d) for name, (_, d) in pairs.items() if _is_live(d)}

    def convolve(moving: dict[str, Array]) -> Array:
        operands = values | moving
        return wide_conv(operands["input"], operands["weight"], problem)

    terms = []
    if changes:
        terms.append(jax.jvp(convolve, ({name: values[name] for name in changes},), (changes,))[1])
    if _is_live(tangents[2]):
        per_channel = tangents[2].astype(jnp.float32).reshape(1, -1, 1, 1, 1)
        terms.append(jnp.broadcast_to(per_channel, problem.output_shape))
    # A plain move: the bitcasts of `move_bits` have no transpose.
    return out, conv.conversion("output", PLAIN)(functools.reduce(jnp.add, terms)).astype(out.dtype)


def _is_live(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero)


differentiable_conv.defjvp(_tangent, symbolic_zeros=True)
