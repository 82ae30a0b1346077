"""The cube's matrix product, for kernels that hold their operands widened to float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_matmul = functools.partial(
    jnp.matmul, precision=lax.Precision.HIGHEST, preferred_element_type=jnp.float32
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def exact_matmul(a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Of float32 values that `dtype` holds exactly, which is how an accelerator is given them."""
    return lax.platform_dependent(
        a, b, cpu=_matmul, default=lambda a, b: _matmul(a.astype(dtype), b.astype(dtype))
    )


@exact_matmul.defjvp
def _tangent(
    dtype: np.dtype, primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    return exact_matmul(*primals, dtype), jax.jvp(_matmul, primals, tangents)[1]
