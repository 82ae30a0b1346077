"""What the primitives of `forward` and `bilinear` need in order to act like JAX's own."""

import functools
from collections.abc import Callable

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxtyping import Array

from ascendjax.core.arith import varying_zeros

_PLATFORMS = ("cpu", "cuda", "tpu")


def register_computation(primitive: Primitive, compute: Callable[..., Array]) -> None:
    """Make a primitive run as `compute(*operands, plan=plan, platform=platform)`.

    The platform is "cpu", "cuda", "tpu" or "other". It is known only when a program is lowered, so
    only the engine that will run is ever traced.
    """
    jitted = jax.jit(compute, static_argnames=("plan", "platform"))

    def on_platform(platform: str, **params: object) -> Callable[..., Array]:
        return functools.partial(jitted, platform=platform, **params)

    for platform in _PLATFORMS:
        lowering = mlir.lower_fun(on_platform(platform), multiple_results=False)
        mlir.register_lowering(primitive, lowering, platform)
    mlir.register_lowering(primitive, mlir.lower_fun(on_platform("other"), multiple_results=False))

    # Binding the primitive again under `jit` would never end under `jax.disable_jit`.
    @primitive.def_impl
    def run_eagerly(*operands: Array, plan: object) -> Array:
        branches = {platform: on_platform(platform, plan=plan) for platform in _PLATFORMS}
        default = on_platform("other", plan=plan)
        return lax.platform_dependent(*operands, default=default, **branches)


def varying_alike(*operands: Array) -> list[Array]:
    """Return the same values, each varying over every `shard_map` axis over which any does.

    A primitive's result can then take its type from its first operand alone.
    """
    # Subtracting zero keeps -0, where adding it would not. XLA drops the subtraction.
    return [operand - varying_zeros(operands, (), operand.dtype) for operand in operands]
