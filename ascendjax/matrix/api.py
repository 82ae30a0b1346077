"""matmul: check in Python, then call one jitted body."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.args import as_flag
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.processors import processor_for
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import ArrayLike, TensorLike, as_array
from ascendjax.cube.mode import saturated
from ascendjax.cube.scaling import FEWEST_TERMS_TO_OVERFLOW, leaving_the_cube
from ascendjax.matrix.problem import MatmulCall, MatmulProblem, checked_matmul


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    scale: TensorLike | None = None,
    out_dtype: DTypeLike | None = None,
    hf32: bool = False,
    saturate: bool = False,
    soc: SocLike = "A2",
) -> jax.Array:
    """Compute `a @ b + bias` as the cube does.

    Floats are summed in float32 and rounded once, to nearest even. The result is bit-exact wherever
    those sums are. int8 is summed exactly in int32, which saturates. Gradients are summed in
    float32, with each rounding treated as the identity.

    Args:
        a: (..., M, K), as float16, bfloat16, float32 or int8. Leading axes broadcast, and a vector
            is treated as by `np.matmul`.
        b: (..., K, N), of the same type.
        bias: N values, added to every row: any of the three floats, or for int8, int32. With a
            float32 `scale` it is float32 or of the result's type.
        transpose_a: `a` is stored as (..., K, M).
        transpose_b: `b` is stored as (..., N, K).
        scale: for int8, one value or one for each column. A float32 one gives
            `sum * scale + bias`, and one from `pack_scale` gives `(sum + bias) * scale`.
        out_dtype: float16, bfloat16 or float32; by default the operands' type. int8 gives int32,
            or with a scale, float16 or bfloat16.
        hf32: round float32 operands first: on A2, to 11 mantissa bits.
        saturate: turn infinities into the finite limits and NaN into 0.
        soc: the chip, which decides the width of HF32.

    Returns:
        (..., M, N).

    >>> a, b = np.float16([[2048, 1, 1]]), np.ones((3, 1), "float16")
    >>> matmul(a, b).tolist()
    [[2050.0]]
    """
    a = as_array(a, "matmul: a")
    b = as_array(b, "matmul: b")
    problem = MatmulProblem(
        a_shape=a.shape,
        b_shape=b.shape,
        transpose_a=as_flag(transpose_a, "matmul: transpose_a"),
        transpose_b=as_flag(transpose_b, "matmul: transpose_b"),
    )
    call = checked_matmul("matmul", a, b, bias, scale, problem, out_dtype, hf32, soc)
    return _matmul(call, bool(saturate))


@functools.partial(jax.jit, static_argnames="saturate")
@on_any_mesh
def _matmul(call: MatmulCall, saturate: bool) -> jax.Array:
    """Compute a checked product."""
    problem = call.problem
    mode = call.mode
    a = mode.round_operand(_as_matrices(call, "a"))
    b = mode.round_operand(_as_matrices(call, "b"))
    sums = _product(a, b, mode.accumulator_dtype)

    def along_columns(values: jax.Array | np.ndarray | None) -> jax.Array | None:
        return None if values is None else jnp.expand_dims(values, range(sums.ndim - 1))

    bias = along_columns(call.bias)
    if mode.adds_exactly:
        estimate = None
        if problem.k >= FEWEST_TERMS_TO_OVERFLOW:
            estimate = _product(jnp.float32(a), jnp.float32(b), np.dtype(np.float32))
        out = leaving_the_cube(sums, estimate, bias, along_columns(call.factors), mode)
    else:
        if bias is not None:
            sums += bias.astype(sums.dtype)
        out = straight_through(functools.partial(narrowed, dtype=mode.output_dtype), sums)
    out = out.reshape(problem.shape)
    return saturated(out) if saturate else out


def _as_matrices(call: MatmulCall, name: str) -> jax.Array:
    """Give operand "a" as (..., M, K) or "b" as (..., K, N)."""
    problem = call.problem
    operand, is_transposed = (
        (call.a, problem.transpose_a) if name == "a" else (call.b, problem.transpose_b)
    )
    storage = problem.storage(name, operand.dtype)
    matrices = jnp.reshape(operand, storage.shape)
    return matrices.mT if is_transposed else matrices


def _product(a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Multiply with every digit, adding in `dtype`."""

    def on(platform: str, a: jax.Array, b: jax.Array) -> jax.Array:
        operands = map(processor_for(platform).as_multiplied, (a, b))
        # Batch axes are meant to broadcast, whatever the caller has set.
        with jax.numpy_rank_promotion("allow"):
            return jnp.matmul(*operands, precision="highest", preferred_element_type=dtype)

    on_a_cpu = functools.partial(on, "cpu")
    return lax.platform_dependent(a, b, cpu=on_a_cpu, default=functools.partial(on, "other"))
