"""A derivative that is right for NaN and infinities too.

`banded_conv` computes a few products that no output uses, and its transposes multiply those by
zero. That would turn an infinity into NaN, in gradients that it has no part in. So operands that
hold such values are convolved here instead, slowly.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ascendjax.conv.backward.banded import banded_conv
from ascendjax.conv.problem import Conv3DProblem, over_groups
from ascendjax.core.arith import varying_zeros
from ascendjax.core.batches import any_in_batch


def change_of_products(
    values: dict[str, Array], changes: dict[str, Array], problem: Conv3DProblem
) -> Array:
    """Of the unrounded convolution, for changes of its "input", its "weight" or both."""
    # A change of one operand meets the values of the other.
    met = [values["weight" if name == "input" else "input"] for name in changes]
    has_specials = any_in_batch(~jnp.stack([jnp.isfinite(each).all() for each in met]).all())

    def change(convolve: Callable[..., Array]) -> Callable[..., Array]:
        # Without the checkpoint, each branch would keep its own copies of the operands.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def branch(values: dict[str, Array], changes: dict[str, Array]) -> Array:
            def of(changing: dict[str, Array]) -> Array:
                both = values | changing
                return convolve(both["input"], both["weight"], problem)

            return jax.jvp(of, ({name: values[name] for name in changes},), (changes,))[1]

        return branch

    carefully = change(functools.partial(over_groups, _tap_by_tap))
    return lax.cond(has_specials, carefully, change(banded_conv), values, changes)


def _tap_by_tap(x: Array, weight: Array, problem: Conv3DProblem) -> Array:
    reach = [(axis.out - 1) * axis.stride + 1 for axis in problem.axes]

    @jax.checkpoint
    def products(tap: Array) -> Array:
        padded = jnp.pad(x, [(0, 0), (0, 0), *((a.before, a.after) for a in problem.axes)])
        corner = jnp.pad(tap * np.array(problem.dilation, np.int32), (2, 0))
        window = lax.dynamic_slice(padded, list(corner), (*x.shape[:2], *reach))
        window = lax.slice(window, (0,) * 5, window.shape, (1, 1, *problem.stride))
        return jnp.einsum("ncdhw,oc->nodhw", window, weight[:, :, *tap], precision="highest")

    taps = np.indices(weight.shape[2:], np.int32).reshape(3, -1).T
    zeros = varying_zeros((x, weight), problem.output_shape, np.float32)
    return lax.scan(lambda total, tap: (total + products(tap), None), zeros, taps)[0]
